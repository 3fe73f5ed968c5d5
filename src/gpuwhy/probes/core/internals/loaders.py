"""The private interfaces of DataLoader."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from torch.utils import data

_ITERATOR = data.dataloader._BaseDataLoaderIter
DRAW, RESTART = (_ITERATOR, "_next_index"), (_ITERATOR, "_reset")
FETCHERS = [(data._utils.fetch._MapDatasetFetcher, "fetch"), (data._utils.fetch._IterableDatasetFetcher, "fetch")]
_SHUFFLERS = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)


class Loader(NamedTuple):
    """It keeps neither the dataset nor the sampler alive, since the program may free or close them."""

    dataset: Callable[[], Any]  # None once it is gone.
    dataset_type: type
    sampler_type: type  # Of the innermost.
    shuffles: bool
    workers: int
    batch_size: int
    is_indexed: bool  # Its batches come in the order of their indices.
    stacks: bool  # Each field has its samples along dimension 0.


def describe(iterator: Any) -> Loader:
    sampler, size = iterator._index_sampler, 0
    for _ in range(4):
        inner = _attributes(sampler)
        size = size or inner.get("batch_size") or 0
        sampler = inner.get("batch_sampler", inner.get("sampler", sampler))
    is_indexed = iterator._dataset_kind == data.dataloader._DatasetKind.Map and getattr(iterator, "_in_order", True)
    stacks = iterator._auto_collation and iterator._collate_fn is data.default_collate
    is_indexed = is_indexed and iterator._auto_collation
    shuffles = isinstance(sampler, _SHUFFLERS) or _attributes(sampler).get("shuffle") is True
    types = type(iterator._dataset), type(sampler)
    return Loader(_weak_dataset(iterator), *types, shuffles, iterator._num_workers, size, is_indexed, stacks)


def _weak_dataset(iterator: Any) -> Callable[[], Any]:
    try:
        return weakref.ref(iterator._dataset)
    except TypeError:  # A list, say, which is then known as long as its iterator is.
        reference = weakref.ref(iterator)
        return lambda: getattr(reference(), "_dataset", None)


def collate_of(iterator: Any) -> Any:
    return iterator._collate_fn


def workers_of(iterator: Any) -> int:
    return int(iterator._num_workers)


def batches_given(iterator: Any) -> int:
    return int(iterator._num_yielded)


def _attributes(value: Any) -> dict[str, Any]:
    return getattr(value, "__dict__", {})
