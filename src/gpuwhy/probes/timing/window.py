"""The steps that are observed: when enough of them have passed, and which beat counts them."""

from __future__ import annotations

from typing import NamedTuple

from .beats import RANKS, Beat

WARM_UP_STEPS, STEPS, FEWEST_STEPS = 3, 15, 2
SHORTEST_NS, ENOUGH_NS, LONGEST_NS = 300_000_000, 5_000_000_000, 300_000_000_000
MAX_STEPS = 20_000


class Length(NamedTuple):
    warm_up: int
    steps: int
    fewest: int  # Of slow steps.
    shortest_ns: int

    @classmethod
    def of(cls, skip: int | None, steps: int | None, workers: int, prefetched: int) -> Length:
        """A loader keeps up while its prefetched batches last, and then stalls once for each round of workers."""
        warm_up = max(WARM_UP_STEPS, prefetched) if skip is None else min(skip, 1)
        if steps is not None:
            return cls(warm_up, steps, steps, 0)
        return cls(warm_up, max(STEPS, 2 * workers), max(FEWEST_STEPS, workers), SHORTEST_NS)

    def is_reached(self, steps: int, took_ns: int) -> bool:
        is_enough = steps >= self.steps and (took_ns >= self.shortest_ns or steps >= MAX_STEPS)
        return is_enough or (steps >= self.fewest and took_ns >= ENOUGH_NS)


class Window:
    def __init__(self, opened: int) -> None:
        self.opened = opened
        self.marks: dict[Beat, list[int]] = {}
        self._last_of_rank = [0] * (max(RANKS.values()) + 1)

    def note(self, beat: Beat) -> None:
        marks = self.marks.setdefault(beat, [])
        if len(marks) <= 2 * MAX_STEPS:
            marks.append(beat.last)
        self._last_of_rank[beat.rank] = beat.last

    def is_complete(self, beat: Beat, length: Length) -> bool:
        marks = self.marks[beat]
        if len(marks) <= length.warm_up + 1:
            return False
        start = marks[length.warm_up]
        is_outranked = any(last > start for last in self._last_of_rank[beat.rank + 1 :])
        return not is_outranked and length.is_reached(len(marks) - length.warm_up - 1, marks[-1] - start)

    def best_beat(self) -> Beat | None:
        """For a window that was cut short."""
        repeated = [beat for beat, marks in self.marks.items() if len(marks) > 1]
        return max(repeated, key=lambda beat: (beat.rank, len(self.marks[beat])), default=None)
