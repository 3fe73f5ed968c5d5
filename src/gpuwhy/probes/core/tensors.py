"""Looks at the values in tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from ..runtime import pages
from . import internals

CHECKED_DTYPES = frozenset(
    {torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128}
)
ATOMS = frozenset({int, float, bool, str, type(None), torch.dtype, torch.device, torch.Size, torch.layout})
_ORDINARY = (torch.Tensor, torch.nn.Parameter)
LONG = 128  # Items, of which only some are looked at if those are plain data.
_PART = 1 << 22


class Flags(NamedTuple):
    nan: bool
    inf: bool


CLEAN = Flags(False, False)


def has_memory(value: Any) -> bool:
    """Whether this is a dense tensor whose elements can be read.

    Those of torch.func wrap another, a zero tensor has no memory, and offloading frees it under a living tensor.
    So does closing the mmap that it was made from, or writing over its file.
    """
    if type(value) not in _ORDINARY and (
        not isinstance(value, torch.Tensor) or torch.nn.parameter.is_lazy(value) or internals.has_own_dispatch(value)
    ):
        return False
    if not (value.is_cuda or value.is_cpu) or value.layout is not torch.strided or value.is_nested:
        return False
    try:
        storage = value.untyped_storage()
        is_whole = value.is_contiguous() and not value.storage_offset()
        end = value.nbytes if is_whole else value.numel() and span(value)[1]
        if value.is_quantized or (end and not (storage.data_ptr() and end <= storage.nbytes())):
            return False
        return not end or value.is_cuda or storage.resizable() or pages.are_readable(storage.data_ptr(), end)
    except RuntimeError:
        return False


def span(tensor: torch.Tensor) -> tuple[int, int]:
    """The bytes of its storage between which a tensor lies."""
    count = tensor.numel()
    if not tensor.is_contiguous():
        count = 1 + sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride()))
    start, size = tensor.storage_offset(), tensor.element_size()
    return start * size, (start + count) * size


def geometry(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Equal for a tensor and what `detach` or `.data` make of it, which no observer sees."""
    return internals.storage_address(tensor), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def view_of(storage: Any, geometry: tuple[Any, ...]) -> torch.Tensor | None:
    """None if it would reach outside, which `set_` would mend by growing the storage."""
    _, offset, shape, stride, dtype = geometry
    end = offset + 1 + sum((length - 1) * step for length, step in zip(shape, stride)) if all(shape) else 0
    if end * dtype.itemsize > storage.nbytes():
        return None
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, shape, stride)


def bytes_of(storage: Any) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def is_checked(value: Any) -> bool:
    return has_memory(value) and value.dtype in CHECKED_DTYPES and value.numel() > 0


def inside(value: Any, depth: int = 8) -> Iterator[torch.Tensor]:
    """The tensors in nested lists, tuples and dicts. A subclass's own `values` is the program's code."""
    if isinstance(value, torch.Tensor):
        yield value
    elif depth and isinstance(value, (list, tuple, dict)) and not is_long_plain_data(value):
        for item in dict.values(value) if isinstance(value, dict) else value:
            if type(item) is torch.Tensor:
                yield item
            elif type(item) not in ATOMS:
                yield from inside(item, depth - 1)


def is_long_plain_data(value: Any) -> bool:
    return type(value) in (list, tuple, dict) and len(value) > LONG and is_plain_data(value)


def is_plain_data(value: Any, depth: int = 3) -> bool:
    """As a vocabulary or a list of edges is, by its first and last items. A whole walk may cost more than a call."""
    if not depth or not isinstance(value, (list, tuple, dict)):
        return type(value) in ATOMS
    items = dict.values(value) if isinstance(value, dict) else value
    ends = itertools.chain(itertools.islice(items, 8), itertools.islice(reversed(items), 1))
    return all(is_plain_data(item, depth - 1) for item in ends)


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to everything in an operator's arguments that is not a container."""
    if isinstance(value, (list, tuple)):
        return [mapped(item, change) for item in value]
    if isinstance(value, dict):
        return {key: mapped(item, change) for key, item in value.items()}
    return change(value)


def size_in_bytes(tensor: torch.Tensor) -> int:
    return int(tensor.numel() * tensor.element_size())


def without_expansion(tensor: torch.Tensor) -> torch.Tensor:
    """Each stored element once, where `expand` has repeated them."""
    if 0 not in tensor.stride():
        return tensor
    return tensor[tuple(slice(0, 1) if stride == 0 else slice(None) for stride in tensor.stride())]


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def surely_finite(tensor: torch.Tensor) -> bool:
    """One kernel and one wait. Large finite values can fail this test too, so `flags` has the last word."""
    widens = tensor.dtype is torch.float16 and tensor.is_cuda  # The CPU would copy the whole tensor for that.
    total = (tensor.sum(dtype=torch.float32) if widens else tensor.sum()).item()
    return bool(total - total == 0)


def norm(tensor: torch.Tensor) -> torch.Tensor:
    """In at least float32. The CPU makes a copy in that dtype, so there it goes by parts."""
    if tensor.itemsize > 2:
        return torch.linalg.vector_norm(tensor)
    if tensor.is_cuda or tensor.numel() <= _PART:
        return torch.linalg.vector_norm(tensor, dtype=torch.float32)
    parts = tensor.chunk(1 + tensor.numel() // _PART, tensor.shape.index(max(tensor.shape)))
    room = parts[0].new_empty(parts[0].numel(), dtype=torch.float32)  # Fresh ones would fragment the heap.
    norms = [torch.linalg.vector_norm(room[: part.numel()].view(part.shape).copy_(part)) for part in parts]
    return torch.linalg.vector_norm(torch.stack(norms))


def flags(tensor: torch.Tensor) -> Flags:
    if surely_finite(tensor):
        return CLEAN
    values = as_real(tensor)
    low, high = values.amin().item(), values.amax().item()
    if math.isnan(low) or math.isnan(high):
        return Flags(True, bool(values.isinf().any()))
    return Flags(False, math.isinf(low) or math.isinf(high))


def is_nonfinite(value: Any) -> bool:
    return is_checked(value) and any(flags(value))


def checksum(value: Any) -> str:
    norms = [torch.linalg.vector_norm(tensor, 1).item() for tensor in inside(value) if is_checked(tensor)]
    return " ".join(f"{norm:.5g}" for norm in norms)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def position(flat_index: int, shape: Any) -> list[int]:
    coordinates = []
    for length in reversed(shape):
        flat_index, coordinate = divmod(flat_index, max(length, 1))
        coordinates.append(coordinate)
    return coordinates[::-1]


def first_true(mask: torch.Tensor) -> list[int]:
    return position(int(mask.reshape(-1).to(torch.uint8).argmax()), mask.shape)


def describe(tensor: torch.Tensor) -> dict[str, Any]:
    """Type, shape, the range of the finite elements, and how many are zero, NaN or infinite."""
    facts: dict[str, Any] = {
        "dtype": dtype_name(tensor.dtype),
        "shape": list(tensor.shape),
        "device": str(tensor.device),
    }
    if not has_memory(tensor) or not tensor.numel() or tensor.dtype is torch.bool:
        return facts
    values = as_real(tensor.detach())
    if tensor.dtype not in CHECKED_DTYPES:
        if values.dtype in (torch.int32, torch.int64):
            facts.update(min=values.amin().item(), max=values.amax().item())
        return facts
    finite = values.isfinite()
    facts.update(nan=int(values.isnan().sum()), inf=int(values.isinf().sum()), zeros=int((values == 0).sum()))
    if finite.any():
        facts["min"] = values.masked_fill(~finite, math.inf).amin().item()
        facts["max"] = values.masked_fill(~finite, -math.inf).amax().item()
    if facts["nan"] or facts["inf"]:
        facts["first_nonfinite"] = first_true(~tensor.isfinite())
    return facts
