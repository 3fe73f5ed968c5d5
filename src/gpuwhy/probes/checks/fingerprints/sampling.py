"""Chooses the calls to hold against float64."""

from __future__ import annotations

from collections import Counter
from time import perf_counter
from typing import Any

from ...core import execution, tensors
from ...core.operators import Invocation
from ...numerics import reference
from ...numerics.samples import Sample, has_reference

ALWAYS_ELEMENTS = 1 << 18
REPEAT_EVERY = 16
UPDATES_EVERY = 7
SECONDS = 8.0


class Sampler:
    def __init__(self) -> None:
        self.seconds = 0.0
        self.checked = 0
        self._seen: Counter[Any] = Counter()
        self._asked: set[str] = set()
        self._answered: set[str] = set()

    def unchecked(self) -> list[str]:
        return sorted(self._asked - self._answered)

    def choose(self, invocation: Invocation, inputs: list[Any], is_update: bool) -> Sample | None:
        """Every small call, and now and then one of each larger kind. An optimizer repeats itself for each weight."""
        info, floats = invocation.info, [tensor for tensor in inputs if tensors.is_checked(tensor)]
        if not floats or not all(map(tensors.has_memory, tensors.inside((invocation.args, invocation.kwargs)))):
            return None
        if not info.moves and not info.random:
            self._asked.add(info.name)
        if not has_reference(info, floats) or invocation.transfer():
            return None
        size, kind = sum(tensor.numel() for tensor in floats), (info, *((one.shape, one.dtype) for one in floats[:3]))
        calls = self._seen[kind]
        self._seen[kind] += 1
        is_wanted = calls == 0 or size <= ALWAYS_ELEMENTS or calls % REPEAT_EVERY == 0
        if is_update and not info.foreach:
            self._seen[info] += 1
            is_wanted = self._seen[info] % UPDATES_EVERY == 1
        if is_wanted and self.seconds <= SECONDS * (1.25 if calls == 0 else 1):
            with reference.attempt():
                return Sample(invocation)
        return None

    def check(
        self, sample: Sample, invocation: Invocation, precision: str, length: int, limit: float
    ) -> dict[str, Any] | None:
        started, name, outcomes = perf_counter(), invocation.info.name, []
        with reference.attempt(), execution.isolated(is_alone=False):
            subjects = sample.subjects(invocation)
            outcomes = [reference.check(subject, name, precision, length, limit) for subject, _ in subjects]
        self.seconds += perf_counter() - started
        measured = (one for one in outcomes if "error" in one)
        outcome = max(measured, key=lambda one: ("wrong" in one, one["error"]), default=None)
        if outcome is not None:
            self.checked += 1
            self._answered.add(name)
        return outcome
