"""One kernel that sums the squares of each of many float32 tensors.

torch's own makes a tensor for each result, and on a launch-bound model that alone costs 2% of a step. The kernel is
PTX, which any driver compiles. It is held against torch before its first use, and any failure means torch is used.
"""

from __future__ import annotations

import operator
from array import array
from collections.abc import Sequence
from typing import Any

import torch

from .. import internals
from ..driver_calls import load_kernel
from .tried_kernels import TriedKernels

MIN_TENSORS = 16
_PER_LAUNCH, _BLOCKS, _THREADS, _LOADS = 250, 128, 256, 16
_TILE = 4 * _THREADS * _LOADS
_LOAD = """
  mov.f32 value{i}, 0f00000000;
  setp.gt.s64 inside, left, {offset};
  @inside ld.global.f32 value{i}, [at + {offset}];"""
# The table holds the addresses, then the sizes in bytes. A size of 0 asks for the first element as it is.
PTX = f"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry squares(.param .u64 results, .param .align 8 .b8 table[{16 * _PER_LAUNCH}]) {{
  .reg .pred inside, is_first, is_scalar;
  .reg .b32 thread, block, tensor, lane;
  .reg .b64 entry, result, at, left, offset;
  .reg .f32 sum, other, value<{_LOADS}>;
  .shared .align 4 .f32 total;
  mov.u32 thread, %tid.x;
  mov.u32 block, %ctaid.x;
  mov.u32 tensor, %ctaid.y;
  mov.u64 entry, table;
  mad.wide.u32 entry, tensor, 8, entry;
  ld.param.u64 at, [entry];
  ld.param.u64 left, [entry + {8 * _PER_LAUNCH}];
  ld.param.u64 result, [results];
  mad.wide.u32 result, tensor, 4, result;
  setp.eq.u32 is_first, thread, 0;
  setp.eq.and.u64 is_scalar, left, 0, is_first;
  @is_scalar ld.global.f32 sum, [at];
  @is_scalar st.global.f32 [result], sum;
  mul.wide.u32 offset, block, {_TILE};
  setp.ge.u64 inside, offset, left;
  @inside ret;
  mad.wide.u32 offset, thread, 4, offset;
  add.u64 at, at, offset;
  sub.s64 left, left, offset;
  mov.f32 sum, 0f00000000;
  @is_first st.shared.f32 [total], sum;
TILE:{"".join(_LOAD.format(i=i, offset=4 * _THREADS * i) for i in range(_LOADS))}
  {" ".join(f"fma.rn.f32 sum, value{i}, value{i}, sum;" for i in range(_LOADS))}
  add.u64 at, at, {_TILE * _BLOCKS};
  sub.s64 left, left, {_TILE * _BLOCKS};
  setp.gt.s64 inside, left, 0;
  @inside bra TILE;
  bar.sync 0;
  {" ".join(f"shfl.sync.bfly.b32 other, sum, {step}, 31, -1; add.f32 sum, sum, other;" for step in (16, 8, 4, 2, 1))}
  and.b32 lane, thread, 31;
  setp.eq.u32 inside, lane, 0;
  @inside red.shared.add.f32 [total], sum;
  bar.sync 0;
  @is_first ld.shared.f32 sum, [total];
  @is_first red.global.add.f32 [result], sum;
  ret;
}}
"""
_address, _is_contiguous = torch.Tensor.data_ptr, torch.Tensor.is_contiguous
_size, _dtype = operator.attrgetter("nbytes"), operator.attrgetter("dtype")


class _Kernel:
    def __init__(self) -> None:
        self._launch = load_kernel(PTX, "squares")

    def run(self, measured: Sequence[torch.Tensor], scalars: Sequence[torch.Tensor], stream: int) -> Any:
        if not all(map(_is_contiguous, measured)):
            measured = [tensor if _has_no_gaps(tensor) else tensor.contiguous() for tensor in measured]
        addresses = array("Q", [*map(_address, measured), *map(_address, scalars)])
        if 0 in addresses or set(map(_dtype, measured)) != {torch.float32}:
            return None
        sizes = array("Q", map(_size, measured))
        results = measured[0].new_zeros(len(addresses))
        for start in range(0, len(addresses), _PER_LAUNCH):
            table, count = array("Q", bytes(8 + 16 * _PER_LAUNCH)), min(_PER_LAUNCH, len(addresses) - start)
            own_sizes = sizes[start : start + count]
            table[0], table[1 : 1 + count] = results.data_ptr() + 4 * start, addresses[start : start + count]
            table[1 + _PER_LAUNCH : 1 + _PER_LAUNCH + len(own_sizes)] = own_sizes
            parameters = array("Q", [table.buffer_info()[0], table.buffer_info()[0] + 8])
            if self._launch(_BLOCKS, count, 1, _THREADS, 1, 1, 0, stream, parameters.buffer_info()[0], None):
                return None
        return results

    def agrees_with_torch(self, device: int, stream: int) -> bool:
        ramp = torch.arange(70_001, dtype=torch.float32, device="cpu").sin_()
        ramp[-1] = torch.nan
        samples = [(values[:-1], values[5:8], values[3:], values[4]) for values in (ramp, ramp.to(device))]
        expected = torch.stack([*(sample.square().sum() for sample in samples[0][:3]), ramp[4]])
        found = self.run(samples[1][:3], samples[1][3:], stream)
        return found is not None and bool(torch.allclose(found.cpu(), expected, rtol=1e-3, equal_nan=True))


def _has_no_gaps(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() or (tensor.dim() == 4 and tensor.is_contiguous(memory_format=torch.channels_last))


def _load(device: int, stream: int) -> _Kernel | None:
    kernel = _Kernel()
    return kernel if kernel.agrees_with_torch(device, stream) else None


_kernels = TriedKernels(_load)


def is_offered(device: int, dtype: Any) -> bool:
    if device < 0 or dtype is not torch.float32 or internals.raw_stream(device) is None:
        return False
    return _kernels[device] is not None


def launch(measured: Sequence[torch.Tensor], scalars: Sequence[torch.Tensor], device: int) -> torch.Tensor | None:
    """The sum of squares of each of `measured`, then each of `scalars`. Only where `is_offered`."""
    kernel, stream = _kernels[device], internals.raw_stream(device)
    return None if kernel is None or stream is None else kernel.run(measured, scalars, stream)
