"""A copy of the weights from before an update, so that the wait for the step's reading can come after that update.

The GPU then has the optimizer's kernels to run while the host wakes up, and does not fall idle.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import torch

from .. import internals

# The copy, and the temporaries of the hungriest of torch's optimizers.
ROOM_IN_WEIGHTS = 4
# Copying a few hundred weights takes the host about this long, so a shorter wait is the cheaper of the two.
COPY_SECONDS = 0.001
MAX_COPIES_IN_A_ROW = 100
_size = operator.attrgetter("nbytes")


class Rewind:
    def __init__(self, weights: list[torch.Tensor]) -> None:
        self._weights = weights
        self._versions = internals.versions_of(weights)
        self._values = internals.copies_of(weights)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Inside, the weights are as the step used them. The new ones wait on the host, to leave a replay its room."""
        updated = [weight.to("cpu", copy=True) for weight in self._weights]
        versions = internals.versions_of(self._weights)
        try:
            self._load(self._values, self._versions)
            self._values.clear()
            yield
        finally:
            self._load(updated, versions)

    def _load(self, values: list[torch.Tensor], versions: list[int]) -> None:
        for weight, value in zip(self._weights, values):
            weight.copy_(value)
        internals.set_versions(self._weights, versions)


def copies_worth(wait_seconds: float) -> int:
    """A step with a copy cannot tell how long it would have waited. So a wait, which may be a fluke, pays for few."""
    return min(int(wait_seconds / COPY_SECONDS), MAX_COPIES_IN_A_ROW)


def prepare(optimizer: Any) -> Rewind | None:
    """None where waiting before the update is cheaper, or where the copy could raise the program's peak memory."""
    groups = optimizer.param_groups
    if not internals.CAN_SET_VERSIONS or not internals.has_setup(optimizer) or not _is_behind(groups[0]["params"]):
        return None
    weights = [weight for group in groups for weight in group["params"] if weight.grad is not None]
    if set(map(type, weights)) != {torch.nn.Parameter} or len(set(map(id, weights))) < len(weights):
        return None
    if any(weight.layout is not torch.strided for weight in weights) or not _has_room(weights):
        return None
    try:
        return Rewind(weights)
    except torch.cuda.OutOfMemoryError:
        return None


def _is_behind(weights: list[torch.Tensor]) -> bool:
    """Whether their GPU is still at work on the backward pass."""
    return bool(weights) and weights[0].is_cuda and not torch.cuda.current_stream(weights[0].device).query()


def _has_room(weights: list[torch.Tensor]) -> bool:
    """The activations are gone by now, and the copy takes their place."""
    device, *others = set(map(torch.Tensor.get_device, weights))
    if others:
        return False
    allocated = internals.allocated_bytes(device)
    return bool(allocated["peak"] - allocated["current"] >= ROOM_IN_WEIGHTS * sum(map(_size, weights)))
