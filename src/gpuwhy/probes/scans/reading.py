"""The sizes of many tensors, from one fused kernel a device, to be read now or later."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .. import internals, tensors
from . import squares

_side_streams: dict[int, Any] = {}


class _Part(NamedTuple):
    positions: list[int]
    vector: torch.Tensor
    squared: int  # How many of its first values are squares of norms.


class Reading:
    """The norm of each of `measured`, then the value of each of `scalars`. Launching it does not wait for the GPU."""

    def __init__(
        self,
        measured: Sequence[torch.Tensor],
        scalars: Sequence[torch.Tensor] = (),
        late: bool = False,
        uniform: int = 0,
    ) -> None:
        """The first `uniform` tensors are known to have one device and dtype."""
        self._count = len(measured) + len(scalars)
        groups: dict[Any, tuple[list[int], list[torch.Tensor], list[torch.Tensor]]] = {}
        if uniform:
            groups[measured[0].get_device(), measured[0].dtype] = (list(range(uniform)), list(measured[:uniform]), [])
        for position, tensor in enumerate([*measured[uniform:], *scalars], uniform):
            positions, members, numbers = groups.setdefault((tensor.get_device(), tensor.dtype), ([], [], []))
            positions.append(position)
            (members if position < len(measured) else numbers).append(tensor)
        self._parts = [_launch(*group, *kind) for kind, group in groups.items()]
        self._ready = {p.vector.get_device(): _mark(p.vector) for p in self._parts if late and p.vector.is_cuda}

    @property
    def is_late(self) -> bool:
        return bool(self._ready)

    def values(self) -> list[float]:
        values = [0.0] * self._count
        for positions, vector, squared in self._parts:
            found = self._read(vector)
            found[:squared] = map(math.sqrt, found[:squared])
            if len(found) == self._count:
                return found
            for position, value in zip(positions, found):
                values[position] = value
        return values

    def _read(self, vector: torch.Tensor) -> list[float]:
        device = vector.get_device()
        if device not in self._ready:
            return list(vector.tolist())
        # On a stream of its own, the copy waits for this reading alone and not for the work queued since.
        side = _side_streams.get(device) or _side_streams.setdefault(device, torch.cuda.Stream(device))
        side.wait_event(self._ready[device])
        with torch.cuda.stream(side):
            return list(vector.tolist())


def _launch(
    positions: list[int], members: list[torch.Tensor], scalars: list[torch.Tensor], device: int, dtype: Any
) -> _Part:
    if len(members) >= squares.MIN_TENSORS and squares.is_offered(device, dtype):
        vector = squares.launch(members, scalars, device)
        if vector is not None:
            return _Part(positions, vector, len(members))
    numbers = [scalar.reshape(()) if scalar.dim() else scalar for scalar in scalars]
    return _Part(positions, torch.stack([*(_norms(members) if members else ()), *numbers]), 0)


def _mark(vector: torch.Tensor) -> Any:
    return torch.cuda.current_stream(vector.device).record_event()


def _norms(members: list[torch.Tensor]) -> Sequence[torch.Tensor]:
    if members[0].dtype is torch.float16 and internals.FOREACH_NORM_TAKES_DTYPE:
        return internals.foreach_norm(members, 2, torch.float32)
    return internals.foreach_norm(members)


def nonfinite_among(measured: Sequence[torch.Tensor], norms: Sequence[float] | None = None) -> list[int]:
    """The positions of the non-finite tensors. A norm can overflow by itself, so each suspect gets a second look."""
    norms = Reading(measured).values() if norms is None else norms
    if math.isfinite(sum(norms)):
        return []
    return [i for i, norm in enumerate(norms) if not math.isfinite(norm) and tensors.is_nonfinite(measured[i])]


def readable(values: Sequence[Any]) -> list[torch.Tensor]:
    stored = [internals.stored_values(value) for value in values if value is not None]
    return [value for value in stored if tensors.is_checked(value)]
