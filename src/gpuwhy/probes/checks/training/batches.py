"""Digests of the first batches of a DataLoader's first epochs, where it feeds training."""

from __future__ import annotations

import ctypes
import zlib
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ....format import events
from ....format.site import Site, describe_site
from ...core.batches import Batch
from ...core.check import Update
from ...core.context import Context
from ...runtime import journal, sources
from .ledger import TrainingCheck

MAX_EPOCHS, MAX_LOADERS = 10, 16
LEAST_BATCHES = 8
MAX_BYTES = 4096


@dataclass
class _Epoch:
    first: Batch
    contents: list[int] = field(default_factory=list)
    orders: list[int] = field(default_factory=list)
    optimizer: int | None = None  # The one that updated after its batches.
    is_written: bool = False


class BatchCheck(TrainingCheck):
    name = "the digests of batches"

    def start(self) -> None:
        self._epochs: dict[Any, _Epoch] = {}
        self._counts: dict[Any, int] = {}
        self._last: _Epoch | None = None

    def after_batch(self, context: Context, batch: Batch) -> None:
        key, self._last = (batch.site, id(batch.loader.dataset())), None
        if batch.number == 0:
            self._write(self._epochs.pop(key, None))
            self._counts[key] = (
                self._counts.get(key, 0) + 1 if key in self._counts or len(self._counts) < MAX_LOADERS else 0
            )
            if not self._counts[key]:
                del self._counts[key]
            elif self._counts[key] <= MAX_EPOCHS:
                self._epochs[key] = _Epoch(replace(batch, number=0, fields={}))
        if (epoch := self._epochs.get(key)) is None:
            return
        self._last = epoch
        if len(epoch.contents) < max(LEAST_BATCHES, 2 * batch.loader.workers):
            epoch.contents.append(digest(list(batch.fields.values())) if batch.fields else 0)
            epoch.orders += [zlib.crc32(repr(batch.indices).encode())] if _are_numbers(batch.indices) else []
        elif epoch.optimizer is not None:
            self._write(self._epochs.pop(key))

    def after_update(self, context: Context, update: Update) -> None:
        if self._last is not None and self._last.optimizer is None:
            self._last.optimizer = self.ledger.of(update.optimizer).number

    def close(self, context: Context) -> None:
        for epoch in self._epochs.values():
            self._write(epoch)
        self._epochs, self._last = {}, None

    def _write(self, epoch: _Epoch | None) -> None:
        if epoch is None or epoch.optimizer is None:
            return
        first, loader = epoch.first, epoch.first.loader
        journal.write(
            events.Epoch,
            step=first.step,
            site=describe_site(first.site),
            made=describe_site(first.site and _loader_behind(first.site)),
            dataset=loader.dataset_type.__name__,
            sampler=loader.sampler_type.__name__,
            shuffles=loader.shuffles,
            is_distributed=issubclass(loader.sampler_type, torch.utils.data.DistributedSampler),
            is_indexed=loader.is_indexed,
            workers=loader.workers,
            batch_size=len(first.indices or ()),
            optimizer=epoch.optimizer,
            contents=epoch.contents,
            orders=epoch.orders,
        )


def _loader_behind(loop: Site) -> Site | None:
    """The call that a name on that line is set from, or else the only such call in its file."""
    calls = sources.calls_of(loop.file, ("DataLoader",))
    given = [
        sources.last_assignment(loop.file, name, loop.function, loop.line) for name in sources.names_read(*loop[:2])
    ]
    return next((call for call in calls if call in given), calls[0] if len(calls) == 1 else None)


def digest(found: list[torch.Tensor]) -> int:
    """Of elements from all over each tensor."""
    result = 0
    for tensor in found:
        stride = 1 + tensor.nbytes // MAX_BYTES
        if tensor.is_contiguous():
            values = tensor.detach().view(-1)[::stride]
        else:  # A reshape would copy all of it, and sliding windows can be far larger than their memory.
            places = torch.arange(0, tensor.numel(), stride, device=tensor.device)
            values = tensor.detach()[torch.unravel_index(places, tensor.shape)]
        values = values.to("cpu", copy=True).contiguous()
        result = zlib.crc32(ctypes.string_at(values.data_ptr(), values.nbytes) if values.numel() else b"", result)
    return result


def _are_numbers(indices: Any) -> bool:
    return bool(indices) and all(type(index) is int for index in indices)
