"""Which samples of a dataset the last batches held."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from ...format.site import Site, describe_site
from ..runtime import sites
from . import borrowed, collation, tensors, variables
from .internals import loaders

MAX_BYTES, MAX_FIELD_BYTES = 32 << 20, 8 << 20
MAX_TENSORS = 64  # A large one from a worker keeps a file descriptor open.
KEPT_STEPS = 3
MAX_LISTED = 64


@dataclass
class Batch:
    step: int
    site: Site | None
    loader: loaders.Loader
    number: int  # In its epoch.
    indices: list[Any] | None
    fields: dict[str, torch.Tensor]
    iterator: Callable[[], Any]  # Weakly, since its collate function may hold a model.
    is_in_order: bool = True  # Its rows are in the order of its indices.

    def place_of(self, row: int) -> tuple[Any, Any]:
        """The dataset behind any Subset, and the row's index there if that is known."""
        dataset = self.loader.dataset()
        is_lost = dataset is None and self.loader.dataset_type is torch.utils.data.Subset
        is_known = row < len(self.indices or ()) and self.is_in_order and not is_lost
        return behind_subsets(dataset, self.indices[row]) if self.indices and is_known else (None, None)

    def stored(self, row: int) -> list[torch.Tensor]:
        """That sample in the tensors that the dataset holds, found without running any of its code."""
        dataset, index = self.place_of(row)
        if type(index) is not int:
            return []
        if type(dataset) in (list, tuple):
            return [one for _, one in fields_of(dataset[index], "") if tensors.has_memory(one)]
        held = (one for _, one in fields_of(variables.attributes_of(dataset), "") if tensors.has_memory(one))
        return [one[index] for one in held if one.dim() and 0 <= index < len(one)]

    def describe(self, row: int, field: str | None = None) -> dict[str, Any]:
        facts = {**describe_sample(*self.place_of(row)), "row": row, "field": field, "site": describe_site(self.site)}
        if not self.is_in_order and 0 < len(self.indices or ()) <= MAX_LISTED:
            ordered = replace(self, is_in_order=True)
            among = [ordered.place_of(row)[1] for row in range(len(self.indices or ()))]
            facts |= {} if None in among else {"among": among}
        return facts


def behind_subsets(dataset: Any, index: Any) -> tuple[Any, Any]:
    while type(dataset) is torch.utils.data.Subset:
        index, dataset = dataset.indices[index], dataset.dataset
    return dataset, index if isinstance(index, (int, str)) else int(index) if hasattr(index, "__index__") else None


def describe_sample(dataset: Any, index: Any) -> dict[str, Any]:
    """With the last line of its `__getitem__`, if that is the user's."""
    reader: Any = getattr(type(dataset), "__getitem__", None)
    code = reader.__code__ if sites.is_user_function(reader) else None
    site = code and Site(code.co_filename, max(line or 0 for *_, line in code.co_lines()), code.co_name)
    return {"index": index, "read": describe_site(site)}


class Batches:
    def __init__(self) -> None:
        self.recent: collections.deque[Batch] = collections.deque()
        self._drawn: weakref.WeakKeyDictionary[Any, collections.deque[Any]] = weakref.WeakKeyDictionary()
        self._in_order: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()

    def draw(self, iterator: Any, indices: Any) -> None:
        """Workers get theirs some batches ahead."""
        self._drawn.setdefault(iterator, collections.deque(maxlen=4096)).append(indices)

    def restart(self, iterator: Any) -> None:
        self._drawn.pop(iterator, None)

    def take_indices(self, iterator: Any) -> Any:
        waiting = self._drawn.get(iterator)
        return waiting.popleft() if waiting else None

    def find(self, step: int, is_bad: Callable[[torch.Tensor], Any]) -> tuple[Batch, int, str] | None:
        """The first row and field with a bad element, in that step's batches. A loader may fetch one step ahead."""
        for batch in (batch for batch in self.recent if step - 1 <= batch.step <= step):
            for name, values in batch.fields.items():
                is_by_sample = (
                    values.dim() and (not batch.indices or len(values) == len(batch.indices)) and values.numel()
                )
                if values.is_cpu and is_by_sample and (bad := is_bad(values)) is not False and bad.any():
                    return batch, tensors.first_true(bad)[0], name
        return None

    def add(self, iterator: Any, indices: Any, data: Any, step: int, site: Site | None) -> Batch:
        loader = loaders.describe(iterator)
        listed = indices if loader.is_indexed and type(indices) is list else None
        fields = {name: value for name, value in fields_of(data, "") if tensors.has_memory(value)}
        number = loaders.batches_given(iterator) - 1
        if (is_in_order := self._in_order.get(iterator)) is None:
            is_in_order = self._in_order[iterator] = not collation.may_reorder(loaders.collate_of(iterator))
        self.recent.append(Batch(step, site, loader, number, listed, fields, weakref.ref(iterator), is_in_order))
        return self.recent[-1]

    def trim(self, step: int) -> None:
        """Once the checks have seen the newest batch whole."""
        last = self.recent[-1]
        last.fields = {
            name: borrowed.keepable(one) for name, one in last.fields.items() if one.nbytes <= MAX_FIELD_BYTES
        }
        room = min(MAX_BYTES, borrowed.shared_room()) if last.loader.workers else MAX_BYTES
        while len(self.recent) > 1:
            held = [one.nbytes for batch in self.recent for one in batch.fields.values()]
            is_small = sum(held) <= room and max(len(held), len(self.recent)) <= MAX_TENSORS
            if is_small and self.recent[0].step > step - KEPT_STEPS:
                return
            self.recent.popleft()


def fields_of(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, (list, tuple)):
        for number, item in enumerate(value[:16]):
            yield from fields_of(item, f"{name}[{number}]")
    elif isinstance(value, (dict, collections.UserDict)):
        for key, item in list(dict.items(value.data if isinstance(value, collections.UserDict) else value))[:16]:
            yield from fields_of(item, f"{name}[{key!r}]" if isinstance(key, (str, int)) else name)
