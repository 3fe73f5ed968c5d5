"""Shows the operators of the first forward passes, and of each notably new call, to the measurements beside it."""

from __future__ import annotations

from ....core import internals, tensors
from ....core.batches import Batch
from ....core.check import Backward, Call
from ....core.context import ALL_OPERATORS, NO_OPERATORS, Context
from ....core.operators import Invocation
from ....core.signatures import Novelty
from ..ledger import TrainingCheck
from .axes import Axes
from .casts import Casts
from .dropped import Dropped
from .lineage import Lineage
from .losses import LOSS_OPERATORS, Losses

OPERATORS_AT_FIRST, OPERATORS_A_CALL = 30_000, 10_000
MAX_LATE_CALLS = 12
WINDOW_PASSES = 2  # Some measurements count only if they repeat.


class DataflowCheck(TrainingCheck):
    name = "the check of the forward pass"
    inspects = True

    def start(self) -> None:
        self._lineage = Lineage(self.ledger)
        self._losses, self._axes, self._dropped, self._casts = Losses(self._lineage), Axes(), Dropped(), Casts()
        self._operators_left, self._calls_left = OPERATORS_AT_FIRST, MAX_LATE_CALLS
        self._owner: Context | None = None  # One thread at a time.
        self._passes_left = 0
        self._opener: Call | None = None

    def before_call(self, context: Context, call: Call) -> None:
        self._casts.before_call()
        if self._calls_left and not context.inspection.is_on and self.session.novelty(call) is Novelty.NOTABLE:
            if not isinstance(call.callee, internals.Loss) and not self._passes_left and context.parent is None:
                self._calls_left, self._operators_left, self._owner = self._calls_left - 1, OPERATORS_A_CALL, context
                self._passes_left, self._opener = WINDOW_PASSES, None if call.grad else call
        if self._passes_left and context is self._owner:
            context.observe(self, ALL_OPERATORS)
        if self._is_on(context) and call.kind == "module":
            context.follows_modules = True
            self._axes.before_call(call)

    def after_module(self, context: Context, call: Call) -> None:
        if self._is_on(context) and call.has_returned:
            self._axes.after_module(context, call)
            if len(results := list(tensors.inside(call.output))) > 1:  # A caller may need only some of these.
                self._lineage.returned += filter(None, map(self._lineage.of, results))

    def after_call(self, context: Context, call: Call) -> None:
        if self._is_on(context) and call.kind == "module" and call.has_returned:
            self._axes.after_module(context, call)
            self._axes.judge(context, call.output)
            self._lineage.returned += filter(None, map(self._lineage.of, tensors.inside(call.output)))
        context.follows_modules = False
        if call is self._opener:
            self._close(context)

    def after_batch(self, context: Context, batch: Batch) -> None:
        if self._operators_left > 0 and context.step < 4 * WINDOW_PASSES:
            self._axes.after_batch(batch)

    def after_operator(self, context: Context, invocation: Invocation, begun: None) -> None:
        if invocation.error or context.in_backward or context.phase == "optimizer":
            return
        self._casts.after_operator(context, invocation)
        if not self._is_on(context):
            if not context.depth and context.step < 4 * WINDOW_PASSES and self._operators_left > 0:
                self._axes.after_operator(context, invocation)
            return
        if context.depth or context.clock.trains:
            self._operators_left -= 1
        self._dropped.after_operator(context, invocation)
        self._axes.after_view(context, invocation)
        if invocation.info.is_view and not invocation.info.imports:
            return
        if invocation.info.stem in LOSS_OPERATORS:
            self._axes.judge(context, invocation.args[0])
        self._axes.after_operator(context, invocation)
        self._losses.after_operator(context, invocation, self._lineage.add(context, invocation))
        if self._operators_left <= 0:
            self._close(context)

    def before_backward(self, context: Context, backward: Backward) -> None:
        if self._is_on(context) and backward.accumulates:
            self._losses.before_backward(context, backward.roots)
        if context is self._owner:
            self._passes_left = max(0, self._passes_left - 1)
            context.observe(self, NO_OPERATORS)

    def on_repeat(self, context: Context, call: Call) -> None:
        self._close(context)

    def on_stream(self, context: Context) -> None:
        self._close(context)

    def after_step(self, context: Context) -> None:
        self._lineage.clear()
        self._losses.clear()

    def after_thread(self, context: Context) -> None:
        if context is self._owner:
            self._owner, self._passes_left = None, 0

    def _is_on(self, context: Context) -> bool:
        if self._operators_left <= 0 or context.parent is not None or context.in_backward:
            return False
        if self._owner is None and context.inspection.is_on and context.computes:
            self._owner = context
        return self._owner in (None, context) and (context.inspection.is_on or self._passes_left > 0)

    def _close(self, context: Context) -> None:
        if context is self._owner and self._passes_left:
            self._passes_left, self._opener = 0, None
            context.observe(self, NO_OPERATORS)
