"""The sizes of many tensors, to be read now or later.

torch's own kernel makes a tensor for each result, and on a launch-bound model that alone costs 2% of a step. Ours is
PTX, which any driver compiles. It is held against torch before its first use, and any failure means torch is used.
"""

from __future__ import annotations

import ctypes
import itertools
import math
import operator
import threading
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..core import internals, tensors
from . import driver
from .driver import POINTER, SIZE, WORD

_PER_LAUNCH, _BLOCKS, _THREADS, _LOADS = 232, 128, 256, 16
_TILE = _THREADS * _LOADS
_LEAST_KNOWN, _MOST_TABLES = 16, 16
_WORDS, _EVENTS = 1 << 16, 256
_FORMATS, _AS_IT_IS = {torch.float32: 0, torch.bfloat16: 1, torch.float16: 2}, 4
_NOT_YET = b"\xff" * 4  # In place of each result, until the GPU has sent it.
_LOWEST_ADDRESS = 1 << 32  # A tensor whose memory was freed gives only its offset.
_LOAD = """
  mov.b32 value{i}, 0;
  setp.gt.and.s64 inside, left, {element}, is_wide;
  @inside ld.global.b32 value{i}, [at + {wide}];
  setp.gt.and.s64 inside, left, {element}, !is_wide;
  @inside ld.global.u16 value{i}, [at + {narrow}];"""
_ADD = """
  @is_brain shl.b32 value{i}, value{i}, 16;
  cvt.u16.u32 half, value{i};
  @is_half cvt.f32.f16 value{i}, half;
  fma.rn.f32 sum, value{i}, value{i}, sum;"""
# The job holds where the results and the flag lie, then each tensor's address, size in bytes, and format.
PTX = f"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry squares(.param .align 8 .b8 job[{16 + 17 * _PER_LAUNCH}]) {{
  .reg .pred inside, is_first, is_wide, is_brain, is_half, is_scalar;
  .reg .b16 half;
  .reg .b32 thread, block, tensor, lane, format, kind, shift, size, value<{_LOADS}>;
  .reg .b64 base, entry, result, flag, at, left, offset;
  .reg .f32 sum, other;
  .shared .align 4 .f32 total;
  mov.u32 thread, %tid.x;
  mov.u32 block, %ctaid.x;
  mov.u32 tensor, %ctaid.y;
  mov.u64 base, job;
  mad.wide.u32 entry, tensor, 8, base;
  ld.param.u64 at, [entry + 16];
  ld.param.u64 left, [entry + {16 + 8 * _PER_LAUNCH}];
  mad.wide.u32 entry, tensor, 1, base;
  ld.param.u8 format, [entry + {16 + 16 * _PER_LAUNCH}];
  ld.param.u64 result, [job];
  ld.param.u64 flag, [job + 8];
  mad.wide.u32 result, tensor, 4, result;
  and.b32 kind, format, 3;
  setp.eq.u32 is_wide, kind, 0;
  setp.eq.u32 is_brain, kind, 1;
  setp.eq.u32 is_half, kind, 2;
  setp.ge.u32 is_scalar, format, {_AS_IT_IS};
  selp.u32 shift, 2, 1, is_wide;
  selp.u32 size, 4, 2, is_wide;
  shr.u64 left, left, shift;
  setp.eq.u32 is_first, thread, 0;
  mul.wide.u32 offset, block, {_TILE};
  setp.ge.u64 inside, offset, left;
  @inside ret;
  mad.wide.u32 offset, thread, 1, offset;
  sub.s64 left, left, offset;
  shl.b64 offset, offset, shift;
  add.u64 at, at, offset;
  mov.f32 sum, 0f00000000;
  @is_first st.shared.f32 [total], sum;
TILE:{"".join(_LOAD.format(i=i, element=n, wide=4 * n, narrow=2 * n) for i, n in enumerate(range(0, _TILE, _THREADS)))}
  {"".join(_ADD.format(i=i) for i in range(_LOADS))}
  mad.wide.u32 at, size, {_TILE * _BLOCKS}, at;
  sub.s64 left, left, {_TILE * _BLOCKS};
  setp.gt.s64 inside, left, 0;
  @inside bra TILE;
  @is_scalar mov.b32 sum, value0;
  bar.sync 0;
  {" ".join(f"shfl.sync.bfly.b32 other, sum, {step}, 31, -1; add.f32 sum, sum, other;" for step in (16, 8, 4, 2, 1))}
  and.b32 lane, thread, 31;
  setp.eq.u32 inside, lane, 0;
  @inside red.shared.add.f32 [total], sum;
  bar.sync 0;
  @!is_first ret;
  ld.shared.f32 sum, [total];
  red.global.add.f32 [result], sum;
  testp.finite.f32 inside, sum;
  @!inside st.global.u32 [flag], 0x3f800000;
  ret;
}}
"""
_address, _is_contiguous, _device = torch.Tensor.data_ptr, torch.Tensor.is_contiguous, torch.Tensor.get_device
_size, _dtype = operator.attrgetter("nbytes"), operator.attrgetter("dtype")


class Table(NamedTuple):
    """Where some dense tensors on one GPU lie."""

    addresses: array[int]
    sizes: array[int]
    formats: bytes
    device: int


class Tables:
    """torch's allocator soon gives each step's gradients the places of an earlier step's, and one look tells that."""

    def __init__(self) -> None:
        self._known: dict[bytes, Table] = {}

    def of(self, measured: list[Any], device: int) -> Table | None:
        if len(measured) < _LEAST_KNOWN:  # Of a few, other tensors could take just the same places.
            return None
        try:
            addresses = array("Q", map(_address, measured))
        except (TypeError, RuntimeError):  # One is missing or sparse.
            return None
        if (table := self._known.get(key := addresses.tobytes())) is not None:
            return table
        if set(map(type, measured)) != {torch.Tensor} or set(map(_device, measured)) != {device}:
            return None
        formats: list[Any] = list(map(_FORMATS.get, map(_dtype, measured)))
        is_dense = all(map(_is_contiguous, measured)) or all(map(_has_no_gaps, measured))
        if None in formats or not is_dense or min(addresses) < _LOWEST_ADDRESS:
            return None
        if len(self._known) >= _MOST_TABLES:
            self._known.clear()
        return self._known.setdefault(key, Table(addresses, array("Q", map(_size, measured)), bytes(formats), device))


class _Launched(NamedTuple):
    kernel: _Kernel
    start: int  # Among all words that the kernel has ever handed out. The flag comes first.
    count: int  # type: ignore[assignment]
    event: Any


class _Kernel:
    def __init__(self) -> None:
        self._launch = driver.load_kernel(PTX, "squares")
        self._clear = driver.call("cuMemsetD32Async", POINTER, WORD, SIZE, POINTER)
        self._copy = driver.call("cuMemcpyDtoHAsync_v2", POINTER, POINTER, SIZE, POINTER)
        self._record = driver.call("cuEventRecord", POINTER, POINTER)
        self._wait = driver.call("cuEventSynchronize", POINTER)
        events, results = [POINTER() for _ in range(_EVENTS)], POINTER()
        for event in events:
            driver.require(driver.call("cuEventCreate", POINTER, WORD)(ctypes.byref(event), 2))  # Without timing.
        driver.require(driver.call("cuMemAlloc_v2", POINTER, SIZE)(ctypes.byref(results), 4 * _WORDS))
        self._events, self._results = itertools.cycle(events), results.value or 0
        self._host = driver.Pinned.allocate(4 * _WORDS)
        self._values = self._host.memory.cast("f")
        self._used, self._lock = 0, threading.Lock()

    def address_of(self, word: int) -> int:
        return self._results + 4 * (word % _WORDS)

    def launch(
        self, measured: list[torch.Tensor], scalars: int, stream: int, known: Table | None = None
    ) -> _Launched | None:
        """The last `scalars` tensors give their one value. The others, after the `known`, give their sum of squares."""
        if not all(map(_is_contiguous, measured)):
            measured = [tensor if _has_no_gaps(tensor) else _compact(tensor) for tensor in measured]
        formats = list(map(_FORMATS.get, map(_dtype, measured)))
        if None in formats:
            squared = len(measured) - scalars
            measured = [t if t.dtype in _FORMATS else _reduced(t, n < squared) for n, t in enumerate(measured)]
            formats = list(map(_FORMATS.get, map(_dtype, measured)))
        for place in range(len(measured) - scalars, len(measured)):
            formats[place] += _AS_IT_IS  # type: ignore[operator]
        addresses, sizes = array("Q", map(_address, measured)), array("Q", map(_size, measured))
        codes = bytes(formats)  # type: ignore[arg-type]
        if min(addresses, default=_LOWEST_ADDRESS) < _LOWEST_ADDRESS:
            return None
        if known is not None:
            addresses, sizes, codes = known.addresses + addresses, known.sizes + sizes, known.formats + codes
        if (count := len(addresses)) >= _WORDS // 4:
            return None
        with self._lock:
            start = self._used + (-self._used % _WORDS if self._used % _WORDS + count >= _WORDS else 0)
            self._used = start + count + 1
        flag, event, place = self.address_of(start), next(self._events), 4 * (start % _WORDS)
        self._host.memory[place : place + 4 * (count + 1)] = _NOT_YET * (count + 1)
        status = self._clear(flag, 0, count + 1, stream)
        for first in range(0, count, _PER_LAUNCH):
            rows, job = min(_PER_LAUNCH, count - first), array("Q", bytes(16 + 16 * _PER_LAUNCH))
            job[0], job[1], job[2 : 2 + rows] = flag + 4 * (1 + first), flag, addresses[first : first + rows]
            job[2 + _PER_LAUNCH : 2 + _PER_LAUNCH + rows] = sizes[first : first + rows]
            job.frombytes(codes[first : first + rows].ljust(_PER_LAUNCH, b"\0"))
            status = status or self._launch(_BLOCKS, rows, _THREADS, stream, job)
        status = status or self._copy(self._host.host + place, flag, 4 * (count + 1), stream)
        return None if status or self._record(event, stream) else _Launched(self, start, count, event)

    def read(self, launched: _Launched) -> list[float]:
        """The flag, then the results. Those that waited so long that others took their place read as 0."""
        if self._used - launched.start > _WORDS:
            return [0.0] * (launched.count + 1)
        start = launched.start % _WORDS
        values = self._values[start : start + launched.count + 1]
        # Asking the driver takes a tenth of a millisecond, also about an event that has passed.
        if _NOT_YET in values.tobytes() and (status := self._wait(launched.event)):
            raise RuntimeError(f"CUDA error {status}")
        return list(values.tolist())


def _has_no_gaps(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() or (tensor.dim() == 4 and tensor.is_contiguous(memory_format=torch.channels_last))


def _compact(tensor: torch.Tensor) -> torch.Tensor:
    return _reduced(tensor, True) if tensors.has_memory(tensor) else tensor.new_zeros(1)


def _reduced(tensor: torch.Tensor, to_norm: bool) -> torch.Tensor:
    return (tensors.norm(tensor) if to_norm else tensor).float()


def _load(device: int) -> _Kernel | None:
    ramp = torch.arange(70_001, dtype=torch.float32, device="cpu").sin_()
    ramp[-1] = torch.nan
    parts = [ramp[:-1], ramp[5:8], ramp[1:-1].bfloat16(), ramp[2:9000].half(), ramp[3:], ramp[4].bfloat16(), ramp[4]]
    expected = torch.stack([*(part.float().square().sum() for part in parts[:-2]), parts[-2].float(), parts[-1]])
    on_device = [part.to(device) for part in parts]  # First, since it makes the context current on this thread.
    kernel = _Kernel()
    launched = kernel.launch(on_device, 2, internals.raw_stream(device))
    if launched is None:
        return None
    flag, *found = kernel.read(launched)
    agrees = torch.allclose(torch.tensor(found, dtype=torch.float32, device="cpu"), expected, 1e-3, equal_nan=True)
    return kernel if flag and agrees else None


_kernels = driver.TriedKernels(_load)


class Norms:
    """The norm of each of `measured`, then the value of each of `scalars`. Making it does not wait for the GPU."""

    def __init__(
        self, measured: Sequence[torch.Tensor], scalars: Sequence[torch.Tensor] = (), table: Table | None = None
    ) -> None:
        """A table is that of the first of `measured`."""
        everything, self._squared = [*measured, *scalars], len(measured)
        self._values = [0.0] * len(everything)
        self._launched: list[tuple[Sequence[int], _Launched]] = []
        self.has_flagged = False
        if table is not None and (kernel := _kernels[table.device]) is not None:
            rest = everything[len(table.formats) :]
            if set(map(_device, rest)) <= {table.device}:
                with driver.on(table.device):
                    launched = kernel.launch(rest, len(scalars), internals.raw_stream(table.device), table)
                if launched is not None:
                    self._launched.append((range(len(everything)), launched))
                    return
        devices = list(map(_device, everything))
        for device in (distinct := set(devices)):
            is_all = len(distinct) == 1
            places = range(len(devices)) if is_all else [n for n, other in enumerate(devices) if other == device]
            members = everything if is_all else [everything[place] for place in places]
            count = len(scalars) if is_all else sum(place >= self._squared for place in places)
            if device >= 0 and (kernel := _kernels[device]) is not None:
                with driver.on(device):
                    launched = kernel.launch(members, count, internals.raw_stream(device))
                if launched is not None:
                    self._launched.append((places, launched))
                    continue
            for place, value in zip(places, _by_torch(members, count)):
                self._values[place] = value

    @property
    def is_waiting(self) -> bool:
        return bool(self._launched)

    def flag_address(self) -> int | None:
        """Of a word on the GPU that will be set if anything here is not finite. None if there is no one such word."""
        if len(self._launched) != 1 or not math.isfinite(sum(self._values)):
            return None
        launched = self._launched[0][1]
        return launched.kernel.address_of(launched.start)

    def values(self) -> list[float]:
        while self._launched:
            places, launched = self._launched.pop()
            flag, *found = launched.kernel.read(launched)
            self.has_flagged |= bool(flag)
            if len(found) == len(self._values):
                self._values = [*map(math.sqrt, found[: self._squared]), *found[self._squared :]]
                continue
            for place, value in zip(places, found):
                self._values[place] = math.sqrt(value) if place < self._squared else value
        return list(self._values)

    def are_finite(self) -> bool:
        return math.isfinite(sum(self.values()))


def _by_torch(members: list[torch.Tensor], scalars: int) -> list[float]:
    members = [tensor if tensors.has_memory(tensor) else torch.zeros(1, device="cpu") for tensor in members]
    measured = members[: len(members) - scalars]
    dtypes = set(map(_dtype, measured))
    if dtypes == {torch.float32} and len({*map(_device, measured)}) == 1:
        norms = torch.stack(internals.foreach_norm(measured)).tolist()
    else:
        norms = [tensors.norm(tensor).item() for tensor in measured]
    return [*norms, *(scalar.item() for scalar in members[len(measured) :])]


def nonfinite_among(measured: Sequence[torch.Tensor], norms: Sequence[float] | None = None) -> list[int]:
    """The positions of the non-finite tensors. A norm can overflow by itself, so each suspect gets a second look."""
    norms = Norms(measured).values() if norms is None else norms
    if math.isfinite(sum(norms)):
        return []
    return [i for i, norm in enumerate(norms) if not math.isfinite(norm) and tensors.is_nonfinite(measured[i])]


def readable(values: Sequence[Any]) -> list[torch.Tensor]:
    stored = [internals.stored_values(value) for value in values if value is not None]
    return [value for value in stored if tensors.is_checked(value)]
