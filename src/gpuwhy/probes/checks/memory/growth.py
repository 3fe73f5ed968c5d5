"""The memory in use between steps, and once that keeps growing, the variable that grows with it."""

from __future__ import annotations

import mmap
from pathlib import Path
from time import monotonic
from typing import Any

from ....format import events, trends
from ....format.site import describe_site
from ...runtime import journal
from .holders import Holder, holders

FIRST_SEARCH_BYTES, GROWTH = 48 << 20, 2


def host_bytes() -> int:
    """Without mapped files and shared memory."""
    _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_bytes().split())
    return (resident - shared) * mmap.PAGESIZE


class Growth:
    def __init__(self, device: str, free: Any) -> None:
        self._device, self._free = device, free
        self._series, self._due = trends.Series(64), FIRST_SEARCH_BYTES
        self._first: dict[str, Holder] | None = None
        self._holder: dict[str, Any] | None = None

    def note(self, step: int, used: int, size: int, trains: bool) -> None:
        self._series.add([step, used, round(monotonic(), 3), size])
        rows = self._series.rows
        if rows and used - rows[0][1] >= self._due and trends.keeps_growing([row[1] for row in rows]):
            self._due, found = (used - rows[0][1]) * (GROWTH if self._first else 1.2), holders()
            self._holder = self._grown(found) or self._holder
            self._first = self._first or found
            self.write(trains)

    def write(self, trains: bool) -> None:
        if self._first is not None:
            samples, holder = self._series.rows, self._holder
            journal.write(
                events.Growth, device=self._device, samples=samples, free=self._free(), holder=holder, trains=trains
            )

    def _grown(self, found: dict[str, Holder]) -> dict[str, Any] | None:
        pairs = [(one, first) for name, one in found.items() if (first := (self._first or {}).get(name))]
        grown = [(one, one.bytes - first.bytes) for one, first in pairs if one.count > first.count or one.count <= 1]
        fitting = [(one, more) for one, more in grown if one.device == self._device and (more > 0 or one.count > 1)]
        holder, _ = max(fitting, key=lambda pair: (pair[0].has_graph and pair[0].count > 1, pair[1]), default=(None, 0))
        if holder is None:
            return None
        facts = {name: value for name, value in holder._asdict().items() if name not in ("device", "files")}
        return {**facts, "sites": list(map(describe_site, holder.filled_at()))}
