"""The time that the audit may take. Signatures choose what is audited, and this only cuts it short."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from time import monotonic

SHARE = 0.002  # Of the run's time, for operators and again for graphs.
GRANT, MAX_GRANTED = 1.0, 8.0  # Seconds for something notably new, and for all such in one process.


class Budget:
    def __init__(self, at_first: float) -> None:
        self.spent = self._granted = 0.0
        self._at_first, self._started = at_first, monotonic()

    @classmethod
    def of(cls, seconds: float, is_deep: bool) -> Budget:
        return cls(math.inf if is_deep else seconds)

    def left(self) -> float:
        return self._at_first + self._granted + SHARE * (monotonic() - self._started) - self.spent

    def grant(self) -> None:
        self._granted = min(MAX_GRANTED, self._granted + max(0.0, GRANT - self.left()))

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        started = monotonic()
        try:
            yield
        finally:
            self.spent += monotonic() - started
