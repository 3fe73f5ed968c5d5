"""Times the steps after the window, to show how much the observing had slowed them."""

from __future__ import annotations

import itertools
from typing import Any

from . import gpu_clock
from .window import Length

MAX_STEPS = 500
WINDOWS = 2  # These steps cost nothing, and their mean is the figure that is reported.
SHORTEST_NS = 2_000_000_000  # A shared host's speed can change twofold within a second.


class UnobservedSteps:
    """The host may run steps ahead of the GPU, so with one a step ends when the GPU reaches its event.

    The step in which the window closed has no mark here, and so is left out.
    """

    def __init__(self, length: Length) -> None:
        self._length = length._replace(
            steps=min(WINDOWS * length.steps, MAX_STEPS),
            fewest=min(length.fewest, MAX_STEPS),
            shortest_ns=length.shortest_ns and SHORTEST_NS,
        )
        self._device = gpu_clock.busiest_device()
        self._times: list[int] = []
        self._events: list[Any] = []

    def note(self, now: int) -> None:
        if not self._has_enough():
            self._times.append(now)
            if self._device is not None:
                self._events.append(gpu_clock.place_event(self._device))

    def is_complete(self) -> bool:
        return self._has_enough() and all(event.query() for event in self._events[-1:])

    def durations_ns(self) -> list[int]:
        if not self._events:
            return [later - earlier for earlier, later in itertools.pairwise(self._times)]
        try:
            gpu_clock.await_event(self._events[-1])
            reached = itertools.takewhile(lambda event: event.query(), self._events)
            return [round(earlier.elapsed_time(later) * 1e6) for earlier, later in itertools.pairwise(reached)]
        except RuntimeError:  # The program has met a CUDA error.
            return []

    def _has_enough(self) -> bool:
        steps = len(self._times) - 1
        return steps >= MAX_STEPS or (steps > 0 and self._length.is_reached(steps, self._times[-1] - self._times[0]))
