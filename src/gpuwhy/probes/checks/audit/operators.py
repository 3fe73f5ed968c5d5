"""Holds each new signature of an operator against float64, and now and then a known one again."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ....format import events, rounding
from ....format.site import describe_site
from ...core import execution, internals, signatures, tensors
from ...core.context import Context
from ...core.operators import Invocation
from ...core.places import Place
from ...core.session import Session
from ...numerics import reference
from ...numerics.precision import precision_of, reduction_length
from ...numerics.samples import Sample, TooLarge, has_reference
from ...runtime import journal
from . import experiments
from .budget import Budget

SECONDS_AT_FIRST = 2.5
REPEATED_A_ROUND = 64
MAX_MISMATCHES, MAX_EXAMINED = 40, 6
GAPS = (1, 1, 6)  # Steps until a signature whose result was all zeros is tried again.
WAITING, AUDITED, NO_REFERENCE, TOO_LARGE, ONLY_ZEROS, NOT_FINITE = range(6)


@dataclass(slots=True)
class Entry:
    name: str
    number: int
    state: int = WAITING
    round: int = 0
    tries: int = 0
    was_skipped: bool = False
    right_at: int | None = None  # The last step in which it passed.
    again_at: float = math.inf  # The step from which it is due again, since a result was all zeros.


class OperatorAudit:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.budget = Budget.of(SECONDS_AT_FIRST, session.settings.deep_from is not None)
        self.entries: dict[Any, Entry] = {}
        self.step = self.round = self.repeated = 0
        self.again_at = math.inf  # The earliest of the entries'.
        self._mismatches: set[Any] = set()
        self._examined: set[Any] = set()

    def entry_of(self, invocation: Invocation) -> Entry | None:
        """None unless it is due."""
        info = invocation.info
        if info.is_view or info.allocates or info.imports or info.collective or info.reads_number:
            return None
        signature = signatures.of_operator(invocation) if info.reads_inputs else None
        if signature is None:
            return None
        entry = self.entries.get(signature)
        if entry is None:
            if len(self.entries) > signatures.MAX_KNOWN or invocation.transfer():
                return None
            entry = self.entries[signature] = Entry(info.name, len(self.entries))
            inputs = list(tensors.inside((invocation.args, invocation.kwargs)))
            if invocation.draws() or not all(map(tensors.has_memory, inputs)) or not has_reference(info, inputs):
                entry.state = NO_REFERENCE
        if entry.again_at <= self.step:
            return entry
        if entry.state in (AUDITED, ONLY_ZEROS) and entry.round < self.round:
            return None if (entry.number + self.round) % (1 + len(self.entries) // REPEATED_A_ROUND) else entry
        return entry if entry.state == WAITING else None

    def prepare(self, entry: Entry, invocation: Invocation) -> Sample | None:
        if self.budget.left() <= 0:
            return None
        self.repeated += entry.state == AUDITED and entry.round < self.round
        entry.again_at = math.inf
        entry.round, entry.state = self.round, AUDITED if entry.state == AUDITED else NO_REFERENCE
        inputs = list(tensors.inside((invocation.args, invocation.kwargs)))
        with self.budget.spending(), reference.attempt():
            try:
                return Sample(invocation) if all(map(tensors.has_memory, inputs)) and not invocation.draws() else None
            except TooLarge:
                entry.state = TOO_LARGE
        return None

    def check(
        self, context: Context, entry: Entry, sample: Sample, call: Invocation, where: Callable[[], Place]
    ) -> None:
        info, is_alone = call.info, self._session.is_alone(context)
        inputs = [value for _, value in info.inputs(call.args, call.kwargs) if tensors.is_checked(value)]
        results = list(filter(tensors.is_checked, call.results()))
        if not results or not inputs or internals.storage_address(results[0]) in _viewed(call, inputs):
            entry.state, entry.name = NO_REFERENCE, ""  # It computes no floating-point value.
            return
        precision = precision_of(info, inputs, results) or ""
        length = reduction_length(info, info.bind(call.args, call.kwargs), inputs, results[0])
        limit, suspect = rounding.limit(info.name, precision, length, results[0].is_cuda), None
        with self.budget.spending(), reference.attempt(), execution.isolated(is_alone), torch.no_grad():
            try:
                for subject, part in sample.subjects(call):
                    outcome = reference.check(subject, info.name, precision, length, limit)
                    if "error" in outcome:
                        self._note(entry, outcome.get("zeros"))
                    elif "not_finite" in outcome and entry.state == NO_REFERENCE:
                        entry.state = NOT_FINITE
                    if outcome.get("wrong"):
                        suspect = subject, part, outcome
                        break
            except TooLarge:
                entry.state = TOO_LARGE
        if suspect is None:
            entry.right_at = context.step if entry.state == AUDITED else None
            return
        subject, part, outcome = suspect
        place = where()
        key = (info.name, place.site, outcome["repeats"])
        if key in self._mismatches or len(self._mismatches) >= MAX_MISMATCHES:
            return
        if not outcome["repeats"] and (not is_alone or any(map(_others_may_write, inputs))):
            return
        self._mismatches.add(key)
        found = None
        if len(self._examined) < MAX_EXAMINED and (kind := (info.name, precision, key[2])) not in self._examined:
            self._examined.add(kind)
            with execution.isolated(is_alone), torch.no_grad():
                found = experiments.examine(subject, part, outcome, self._session.settings.rescue)
        journal.write(
            events.Mismatch,
            **{**place._asdict(), "site": describe_site(place.site)},
            step=context.step,
            kernel=info.name,
            device=str(results[0].device),
            inputs=[
                _described(name, one) for name, one in info.inputs(call.args, call.kwargs) if tensors.has_memory(one)
            ][:6],
            precision=precision,
            length=length,
            error=outcome["error"],
            amplification=outcome["limit"] / limit,
            repeats=outcome["repeats"],
            right_at=entry.right_at,
            experiments=found,
        )

    def _note(self, entry: Entry, zeros: str | None) -> None:
        """Behind a layer that starts at zero, as in LoRA, the first steps' values or gradients are all zeros."""
        entry.state = ONLY_ZEROS if zeros == "all" and entry.state != AUDITED else AUDITED
        if zeros and entry.tries < len(GAPS) and entry.again_at == math.inf:
            entry.again_at, entry.tries = self.step + GAPS[entry.tries], entry.tries + 1
            self.again_at = min(self.again_at, entry.again_at)

    def totals(self) -> dict[str, Any]:
        entries = [entry for entry in self.entries.values() if entry.name]
        return {
            "signatures": len(entries),
            "audited": sum(entry.state == AUDITED for entry in entries),
            "waiting": sum(entry.state == WAITING for entry in entries),
            "no_reference": sorted({entry.name for entry in entries if entry.state == NO_REFERENCE})[:50],
            "too_large": sorted({entry.name for entry in entries if entry.state == TOO_LARGE})[:50],
            "only_zeros": sorted({entry.name for entry in entries if entry.state == ONLY_ZEROS})[:50],
            "not_finite": sorted({entry.name for entry in entries if entry.state == NOT_FINITE})[:50],
            "repeated": self.repeated,
        }


def _viewed(call: Invocation, inputs: list[torch.Tensor]) -> set[int]:
    """Some operators return a view although their schema does not say so."""
    return set() if call.info.written else set(map(internals.storage_address, inputs))


def _others_may_write(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_cpu and (tensor.is_shared() or (torch.cuda.is_initialized() and tensor.is_pinned())))


def _described(name: str, tensor: torch.Tensor) -> dict[str, Any]:
    facts = {"name": name, "dtype": tensors.dtype_name(tensor.dtype), "shape": list(tensor.shape)}
    return facts if tensor.is_contiguous() else facts | {"stride": list(tensor.stride())}
