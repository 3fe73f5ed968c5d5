"""Decides how much of each step is kept, so that a record stays small and quick however long the run."""

from __future__ import annotations

from time import monotonic

from ....format.settings import Settings
from . import summary

MAX_STEPS = 100
MAX_VALUES = 30_000
MAX_VALUES_IN_A_STEP = 80_000
WINDOW_SECONDS = 12.0
SUMMARY_SECONDS = 4.0
SUMMARY_SHARE = 0.02
EVERY_SUMMARY_UNTIL = 1024
EVERY_DETAIL_UNTIL = 128


class Budget:
    def __init__(self, settings: Settings) -> None:
        self.first = settings.skip or 0
        self._steps = settings.steps
        self._end = self.first + (settings.steps or MAX_STEPS)
        self._started = monotonic()
        self._values = 0
        self._window_seconds = self._summary_seconds = 0.0

    def has_graph(self, step: int) -> bool:
        """The step before the window has one too, which shows what the first one is handed by its predecessor."""
        return self.first - 1 <= step < self._end

    def has_summary(self, step: int) -> bool:
        return self.has_graph(step) or summary.is_kept(step, EVERY_SUMMARY_UNTIL)

    def is_detailed(self, step: int) -> bool:
        has_time = self._summary_seconds < SUMMARY_SECONDS + SUMMARY_SHARE * (monotonic() - self._started)
        return self.has_graph(step) or (has_time and summary.is_kept(step, EVERY_DETAIL_UNTIL))

    def spend(self, step: int, values: int, seconds: float) -> None:
        """Without --steps, the window ends before the step that would pass a limit."""
        if not self.has_graph(step):
            self._summary_seconds += seconds
            return
        self._values += values
        self._window_seconds += seconds
        is_spent = self._values + values > MAX_VALUES or self._window_seconds + seconds / 2 > WINDOW_SECONDS
        if is_spent and self._steps is None and step >= self.first:
            self._end = step + 1

    def close_window(self) -> None:
        self._end = -1
