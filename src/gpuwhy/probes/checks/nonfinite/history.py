"""The loss and gradient size of each step, in bounded memory: all recent steps, and older ones ever more thinly."""

from __future__ import annotations

import math
import statistics
from array import array
from collections import deque
from collections.abc import Sequence
from time import monotonic
from typing import Any, NamedTuple

from ...runtime import journal

RECENT_STEPS = 200
OLDER_STEPS = 200
SAVE_EVERY_SECONDS = 10.0


class Step(NamedTuple):
    step: int
    loss: float | None
    gradient: float
    parameters: tuple[int, ...]
    norms: Sequence[float]


class History:
    def __init__(self) -> None:
        self._recent: deque[Step] = deque()
        self._older: list[Step] = []
        self._stride = 1
        self._retired = 0
        self._saved_at = monotonic()
        self.steps = 0

    def add(self, step: int, loss: float | None, parameters: tuple[int, ...], norms: Sequence[float]) -> None:
        if self._recent and self._recent[-1].parameters == parameters:
            parameters = self._recent[-1].parameters
        self.steps += 1
        self._recent.append(Step(step, loss, math.hypot(*norms), parameters, array("d", norms)))
        if len(self._recent) > RECENT_STEPS:
            self._retire(self._recent.popleft())
        if monotonic() - self._saved_at > SAVE_EVERY_SECONDS:
            self.save()

    def save(self) -> None:
        self._saved_at = monotonic()
        if self._recent:
            rows = [step[:3] for step in (*self._older, *self._recent)]
            journal.save_file("history.json", journal.encode({"columns": ["step", "loss", "gradient"], "rows": rows}))

    def with_names(self, names: dict[int, str]) -> list[dict[str, Any]]:
        """Each step also names the parameter whose gradient stood highest above its own earlier level."""
        steps = [*self._older, *self._recent]
        earlier: dict[int, list[float]] = {}
        for step in steps[: max(1, len(steps) // 2)]:
            for parameter, norm in zip(step.parameters, step.norms):
                if 0 < norm < math.inf:
                    earlier.setdefault(parameter, []).append(norm)
        usual = {parameter: statistics.median_low(norms) for parameter, norms in earlier.items()}
        rows = []
        for step in steps:
            growth = [(n / usual[p], p) for p, n in zip(step.parameters, step.norms) if p in usual and n == n]
            fastest = names.get(max(growth)[1]) if growth else None
            rows.append({"step": step.step, "loss": step.loss, "gradient": step.gradient, "parameter": fastest})
        return rows

    def _retire(self, step: Step) -> None:
        if self._retired % self._stride == 0:
            self._older.append(step)
            if len(self._older) > OLDER_STEPS:
                self._older, self._stride = self._older[::2], self._stride * 2
        self._retired += 1
