"""The sample of the dataset behind a NaN, and the line of its `__getitem__` that first has one."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any

from ....format import events
from ....format.site import describe_site
from ...core import sample_lines
from ...core.batches import Batch
from ...core.session import Session
from ...runtime import journal
from .provenance import Kind, Origin

MAX_TRACED = 3


class Samples:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._waiting: dict[int, tuple[Any, Any]] = {}

    def behind(self, number: int, origin: Origin, offenders: dict[str, Any]) -> dict[str, Any] | None:
        step = origin.iteration.step
        found = self._session.batches.find(step, lambda values: values.is_floating_point() and ~values.isfinite())
        if found is not None and (origin.kind in (Kind.INCOMING, Kind.UNLOCATED) or origin.place.phase == "input"):
            batch, row, field = found
            if origin.place.phase != "input" or origin.kind is not Kind.COMPUTED:
                self._waiting.setdefault(number, batch.place_of(row))
            return batch.describe(row, field)
        batches = [batch for batch in self._session.batches.recent if batch.step == step]
        is_ahead = "accelerate" in sys.modules  # Its loader fetches the next step's batch.
        return _by_row(batches[0], origin, offenders.get("row")) if len(batches) == 1 and not is_ahead else None

    def trace(self) -> None:
        """Only once the program has ended, since it runs the dataset's Python again."""
        for number, (dataset, index) in list(self._waiting.items())[:MAX_TRACED]:
            if (site := sample_lines.first_line_with(dataset, index, sample_lines.holds_nan)) is not None:
                journal.write(events.SampleLine, id=number, site=describe_site(site))


def _by_row(batch: Batch, origin: Origin, row: int | None) -> dict[str, Any] | None:
    """Where all bad results lie in one row, and only the first dimension can be the batch's."""
    shape, size = origin.facts.get("result", {}).get("shape", []), len(batch.indices or ())
    if origin.place.phase != "forward" or row is None or size < 2 or shape[:1] != [size] or shape[1:2] == [size]:
        return None
    batch = replace(batch, is_in_order=False) if origin.iteration.may_reorder else batch
    return {**batch.describe(row), "by_row": True}
