"""Decides when the audit sees every operator: in inspections, for a new signature, and at intervals."""

from __future__ import annotations

import math
from typing import Any

from ....format import events
from ....format.site import Site
from ...core.check import Backward, Call, Check, Graph
from ...core.context import ALL_OPERATORS, NO_OPERATORS, Context
from ...core.operators import Invocation
from ...core.places import Places
from ...core.session import Session
from ...core.signatures import Novelty
from ...runtime import journal
from ...runtime.inspection import MAX_OPERATORS
from .compiled.graphs import GraphAudit
from .operators import OperatorAudit

ROUND_STEPS = 256
LEAST_SECONDS = 0.25  # Less is not worth the cost of seeing a step's operators.
SECONDS_AN_OPERATOR = 3e-5
MANY_SHAPES = 16


class _Thread:
    def __init__(self) -> None:
        self.places = Places()
        self.operators_left = 0  # While there are any, it sees all.
        self.opener: Call | None = None
        self.has_compiled = False
        self.compiled_at: Site | None = None


class AuditCheck(Check):
    name = "the audit of results"
    inspects = True

    def __init__(self, session: Session) -> None:
        self._session = session

    def start(self) -> None:
        self._operators = OperatorAudit(self._session)
        self._graphs = GraphAudit(self._session, self._operators)
        self._kinds: dict[Any, int] = {}

    def on_thread(self, context: Context) -> None:
        context.state[self] = _Thread()

    def before_call(self, context: Context, call: Call) -> None:
        novelty = self._session.novelty(call)
        if novelty is not Novelty.KNOWN and self._open(context, novelty is Novelty.NOTABLE) and not call.grad:
            self._thread(context).opener = call

    def after_call(self, context: Context, call: Call) -> None:
        if self._thread(context).opener is call:
            self._close(context)

    def on_compiled(self, context: Context) -> None:
        self._thread(context).compiled_at = context.site()
        self._thread(context).has_compiled = True

    def before_graph(self, context: Context, graph: Graph, inputs: tuple[Any, ...]) -> None:
        self._graphs.before(context, graph, inputs, self._thread(context).compiled_at)

    def after_graph(self, context: Context, graph: Graph, outputs: Any) -> None:
        self._graphs.after(context, graph, outputs)

    def before_operator(self, context: Context, invocation: Invocation) -> Any:
        thread = self._thread(context)
        if thread.operators_left and not context.inspection.is_on:
            self._operators.budget.spent += SECONDS_AN_OPERATOR
            thread.operators_left -= 1
            if not thread.operators_left or self._operators.budget.left() <= 0:
                self._close(context)
        entry = self._operators.entry_of(invocation)
        if entry is None:
            return None
        if not context.depth and not thread.operators_left:  # Code outside any module has no call to show it as new.
            count = self._kinds[invocation.info] = self._kinds.get(invocation.info, 0) + 1
            is_new = count == 1
            if count > MANY_SHAPES and count.bit_count() > 1 and not entry.was_skipped and not context.sees_all:
                entry.was_skipped = True  # Such as a growing `cat`, which would use up the time. It may come again.
                return None
            if invocation.grad and any(getattr(value, "requires_grad", False) for value in invocation.args):
                self._open(context, is_new)
        sample = self._operators.prepare(entry, invocation)
        return sample and (entry, sample)

    def after_operator(self, context: Context, invocation: Invocation, begun: Any) -> None:
        places, info = self._thread(context).places, invocation.info
        if invocation.grad and context.sees_all and not context.in_backward:
            places.note_forward(context, info)
        if begun is not None and invocation.error is None:
            self._operators.check(context, begun[0], begun[1], invocation, lambda: places.of(context, info))

    def before_backward(self, context: Context, backward: Backward) -> None:
        if self._thread(context).has_compiled:  # A backward graph is compiled only now, and must not meet the observer.
            self._close(context)

    def after_backward(self, context: Context, backward: Backward, gradients: Any) -> None:
        self._graphs.settle(context, only_finished=True)

    def on_repeat(self, context: Context, call: Call) -> None:
        if not call.grad:
            self._close(context)

    def on_stream(self, context: Context) -> None:
        self._close(context)

    def after_step(self, context: Context) -> None:
        self._close(context)
        self._graphs.settle(context)
        self._thread(context).places.next_iteration()
        operators = self._operators
        operators.step = context.step
        if context.step % ROUND_STEPS == 0 and self._open(context, is_notable=False):
            operators.round += 1
        if context.step >= operators.again_at:
            later = (entry.again_at for entry in operators.entries.values() if entry.again_at > context.step)
            operators.again_at = min(later, default=math.inf)
            if not context.inspection.is_on:
                self._open(context, is_notable=False)

    def after_thread(self, context: Context) -> None:
        self._graphs.settle(context)

    def close(self, context: Context) -> None:
        seconds = self._operators.budget.spent + self._graphs.budget.spent
        journal.write(events.Audit, **self._operators.totals(), **self._graphs.totals(), seconds=seconds)

    def _thread(self, context: Context) -> _Thread:
        return (context.parent or context).state[self]

    def _open(self, context: Context, is_notable: bool) -> bool:
        budget, thread = self._operators.budget, self._thread(context)
        if is_notable and not context.inspection.is_on:
            budget.grant()
        if budget.left() < LEAST_SECONDS or thread.operators_left:
            return False
        thread.operators_left = MAX_OPERATORS
        context.observe(self, ALL_OPERATORS)
        return True

    def _close(self, context: Context) -> None:
        thread = self._thread(context)
        if thread.operators_left or context.sees_all:
            thread.operators_left, thread.opener = 0, None
            context.observe(self, NO_OPERATORS)


make = AuditCheck
