"""Where a non-finite value began, and the path that it took."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

import torch

from ...core import tensors
from ...core.operators import Invocation
from ...core.places import Place
from ...core.storage_table import StorageTable
from ...runtime.sites import Site

MAX_HOPS = 6
next_order = itertools.count().__next__


class Kind(Enum):
    """Of an origin, in the order of blame: where two values meet, the one listed first is followed."""

    COMPUTED = "computed"
    UNLOCATED = "unlocated"
    INCOMING = "incoming"
    STORED = "stored"
    UNWRITTEN = "unwritten"
    RECEIVED = "received"
    DELIBERATE = "deliberate"


_RANKS = {kind: rank for rank, kind in enumerate(Kind)}


@dataclass
class Iteration:
    """One training step, or one model call of an inference loop."""

    step: int
    skipped: bool = False
    may_reorder: bool = False  # An operator outside any module has picked or moved rows.


@dataclass(eq=False)
class Origin:
    kind: Kind
    place: Place
    iteration: Iteration
    facts: dict[str, Any] = field(default_factory=dict)
    related: list[tuple[str, Site | None]] = field(default_factory=list)
    # The call with its inputs as they were, and the calls just before it. Large ones are let go after the iteration.
    invocation: Invocation | None = None
    earlier: tuple[Invocation, ...] = ()
    checksum: str = ""
    handled: bool = False  # The program tested for this value, or selected it away.
    found: Provenance | None = None  # For an unlocated one, what a later replay showed.
    order: int = field(default_factory=next_order)

    def has_inputs(self) -> bool:
        """Large inputs are only referred to, and the program may have changed or freed them since."""
        call = self.invocation
        return call is not None and tensors.checksum((call.args, call.kwargs)) == self.checksum


class Provenance(NamedTuple):
    origin: Origin
    hops: tuple[Place, ...] = ()
    used: bool = False  # It took part in arithmetic, and was not only copied around.
    in_model: bool = False

    def extended(self, place: Place, used: bool) -> Provenance:
        hops, last = self.hops, self.hops[-1] if self.hops else self.origin.place
        if (place.site, place.module, place.phase) != (last.site, last.module, last.phase):
            hops = (*hops, place) if len(hops) < MAX_HOPS else (*hops[:3], *hops[4:], place)
        return Provenance(self.origin, hops, self.used or used, self.in_model or place.module is not None)

    def latest(self) -> Provenance:
        found = self.origin.found
        return self if found is None else self._replace(origin=found.origin, hops=(*found.hops, *self.hops)[:MAX_HOPS])

    def blame_order(self) -> tuple[int, int]:
        return _RANKS[self.origin.kind], self.origin.order


class Label(NamedTuple):
    """NaN and Inf are followed apart, so that a mask's -inf and a real NaN can share a tensor."""

    nan: Provenance | None
    inf: Provenance | None

    def worst(self) -> Provenance | None:
        return self.nan or self.inf


class Unchecked(NamedTuple):
    """Memory that something other than a checked operator may have filled."""

    kind: Kind
    place: Place
    by_custom_kernel: bool


class Labels:
    """What is known of the process's memory."""

    def __init__(self) -> None:
        self.nonfinite: StorageTable[Label] = StorageTable()
        self.unchecked: StorageTable[Unchecked] = StorageTable()

    def of(self, targets: list[torch.Tensor]) -> Provenance | None:
        labels = [label for target in targets if (label := self.nonfinite.get(target)) is not None]
        found = [label.nan for label in labels if label.nan] or [label.inf for label in labels if label.inf]
        return min((provenance.latest() for provenance in found), key=Provenance.blame_order, default=None)

    def set(self, targets: list[torch.Tensor], provenance: Provenance) -> None:
        for target in targets:
            self.nonfinite.set(target, Label(provenance, provenance))
