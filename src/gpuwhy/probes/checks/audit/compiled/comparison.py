"""Measures how far a compiled graph is from its eager form, and how far rounding alone may take it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from .....format import rounding
from ....core import tensors
from ....core.check import Graph
from ....core.execution import RandomState
from . import outcomes
from .eager import Eager, units
from .outcomes import Inputs, Outcome, distances, outcome_of

SHAKES = 3
NUDGE = 1 / 64
Key = tuple[str, int]


class Unfit(Exception):
    """Why a graph cannot be judged."""


class Gap(NamedTuple):
    """Distances from float64, relative to a result's size, or for an input to the size of its change."""

    error: float
    eager: float
    shaken: float

    @property
    def is_beyond_rounding(self) -> bool:
        return rounding.is_miscompiled(*self)


class Comparison:
    """The deadline holds until a result is suspect."""

    def __init__(
        self, graph: Graph, inputs: Inputs, compiled: Outcome, fits_wide: bool, deadline: float = math.inf
    ) -> None:
        self._graph, self._inputs, self.compiled = graph, inputs, compiled
        self.gaps: dict[Key, Gap] = {}
        before = RandomState.capture()
        self._eager = self._run(deadline=deadline)
        if before.has_drawn():
            raise Unfit("it draws random numbers, as dropout does")
        self._sizes = self._sizes_of(self._eager)
        apart = distances(compiled, self._eager, compiled)
        least = max(rounding.LEAST_ERROR, 8 * max((unit for _, unit in units(graph.nodes)), default=0.0))
        suspects = [key for key, gap in apart.items() if gap > least * self._sizes[key]]
        if suspects:  # This settles most, in less memory than float64 takes.
            responses = distances(self._run(shake=2, deadline=deadline), self._eager, suspects)
            suspects = [key for key in suspects if apart[key] > responses.get(key, 0.0)]
        if suspects and not fits_wide:
            raise Unfit("it differs from its eager form, and there was no room for float64 to tell why")
        if suspects:
            self._measure(suspects)

    def swapped_formats(self) -> tuple[str, str] | None:
        """Of a result and its eager twin. bfloat16 in place of float16 is too near for the errors to show."""
        pairs = ((one.dtype, self._eager[key].dtype) for key, one in self.compiled.items() if key in self._eager)
        found = next((pair for pair in pairs if {*pair} == {torch.float16, torch.bfloat16}), None)
        return found and (tensors.dtype_name(found[0]), tensors.dtype_name(found[1]))

    def error_of(self, function: Callable[..., Any], key: Key) -> float:
        """Of another form of the graph."""
        return self._relative(distances(outcome_of(function, self._inputs), self.truth, [key]), key)

    def _measure(self, suspects: list[Key]) -> None:
        self.truth = self._run(wide=True)
        errors, eager = (distances(one, self.truth, suspects) for one in (self.compiled, self._eager))
        self.gaps = {key: Gap(self._relative(errors, key), self._relative(eager, key), 0.0) for key in errors}
        for seed in range(SHAKES):
            self.gaps = {key: gap for key, gap in self.gaps.items() if gap.is_beyond_rounding}
            moved = distances(self._run(wide=True, shake=0.5, seed=seed), self.truth, self.gaps) if self.gaps else {}
            for key, gap in self.gaps.items():
                self.gaps[key] = gap._replace(shaken=max(gap.shaken, self._relative(moved, key)))
        self.gaps = {key: gap for key, gap in self.gaps.items() if gap.is_beyond_rounding}

    def _relative(self, found: dict[Key, float], key: Key) -> float:
        return found[key] / max(self._sizes[key], 1e-30)

    def _run(self, wide: bool = False, shake: float = 0, seed: int = 0, deadline: float = math.inf) -> Outcome:
        return outcome_of(Eager(self._graph, wide, shake, seed, deadline), self._inputs, wide, self.compiled)

    def _sizes_of(self, eager: Outcome) -> dict[Key, float]:
        sizes = dict(zip(eager, outcomes.norms(eager.values())))
        given = {key: outcomes.kept(self._inputs.values[key[1]]) for key in eager if key[0] == "input"}
        self.changes = {key: change for key, change in distances(eager, given, given).items() if change}
        return sizes | self.changes


def nudged(inputs: Inputs, seed: int) -> Inputs:
    """Inputs nearby. A fault stays on them, and a comparison that tipped by chance does not."""
    values = outcomes.copies_of(inputs.values)
    for value in values:
        if tensors.is_checked(value) and value.dim() and not value.is_complex():
            stored = tensors.without_expansion(value)
            generator = torch.Generator(value.device).manual_seed(seed)
            stored.mul_(1 - NUDGE * torch.rand(stored.shape, device=value.device, generator=generator))
    return replace(inputs, values=values)
