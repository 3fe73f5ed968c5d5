"""The line of a dataset or collate function that gave the last batch its dtype.

It runs their Python, so it is only for when the program has ended.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from ....format import events
from ....format.site import Site, describe_site
from ...core import batches, sample_lines, side_effects, tensors
from ...core.batches import Batch
from ...core.internals import loaders
from ...runtime import journal

MAX_SAMPLES, MAX_LINES = 512, 64


def tracer(recent: Sequence[Batch]) -> Callable[[], None] | None:
    """Holds on to the last two batches of the last one's line, and to their dataset."""
    pair = [_with_its_dataset(one) for one in recent if one.site == recent[-1].site][-2:]
    if not pair:
        return None
    iterator = pair[-1].iterator()
    return functools.partial(_trace, pair[0], pair[-1], list if iterator is None else loaders.collate_of(iterator))


def _with_its_dataset(batch: Batch) -> Batch:
    dataset = batch.loader.dataset()
    return replace(batch, loader=batch.loader._replace(dataset=lambda: dataset))


def _trace(before: Batch, last: Batch, collate: Callable[[Any], Any]) -> None:
    changed = [name for name, one in last.fields.items() if before.fields.get(name, one).dtype != one.dtype]
    if changed and last.indices and before.indices and len(last.indices) <= MAX_SAMPLES:
        dtype, usual = (tensors.dtype_name(batch.fields[changed[0]].dtype) for batch in (last, before))
        innocent = _lines_with(before, collate, dtype)
        site = next((site for site in _lines_with(last, collate, dtype) if site not in innocent), None)
        sample = _odd_sample(last)
        if site or sample:  # Otherwise the dataset itself has changed since.
            journal.write(events.OddBatch, dtype=dtype, usual=usual, site=describe_site(site), sample=sample)
            return
    if any(one.dtype is torch.float64 for one in last.fields.values()):
        if site := sample_lines.first_line_with(
            *last.place_of(0), functools.partial(sample_lines.has_dtype, "float64")
        ):
            journal.write(events.SampleLine, id=None, site=describe_site(site))


def _samples(batch: Batch) -> list[Any]:
    return [batch.loader.dataset()[index] for index in batch.indices or ()]


def _lines_with(batch: Batch, collate: Callable[[Any], Any], dtype: str) -> list[Site]:
    has_it = functools.partial(sample_lines.has_dtype, dtype)
    return sample_lines.lines_with(lambda: collate(_samples(batch)), has_it, MAX_LINES)


def _odd_sample(batch: Batch) -> dict[str, Any] | None:
    with contextlib.suppress(Exception, side_effects.Refusal), side_effects.forbidden():
        dtypes = [[one.dtype for _, one in batches.fields_of(sample, "")] for sample in _samples(batch)]
        usual = max(dtypes, key=dtypes.count)
        return next((batch.describe(row) for row, own in enumerate(dtypes) if own != usual), None)
    return None
