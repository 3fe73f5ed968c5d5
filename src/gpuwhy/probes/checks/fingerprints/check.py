"""Passes a step's model calls, operators, backward passes and updates to the recorder."""

from __future__ import annotations

import functools
from typing import Any

import torch

from ...core import internals, tensors
from ...core.check import Backward, Call, Check, Update
from ...core.context import ALL_OPERATORS, NO_OPERATORS, Context
from ...core.operators import Invocation
from ...core.session import Session
from ...runtime import journal
from . import randomness, sketches
from .budget import MAX_VALUES_IN_A_STEP
from .model_calls import ModelCall
from .recorder import Recorder
from .weights import plain

_COMPILED = (
    "Single operators: torch.compile fuses them, so only modules, gradients and the loss were compared. "
    "Record with TORCHDYNAMO_DISABLE=1 to see them."
)
_GRAPHS = "Single operators, and whatever CUDA graphs replay: that passes no Python."


def _recording(callback: Any) -> Any:
    """Replicas and autograd's threads share the step, and its time counts against the budget."""

    @functools.wraps(callback)
    def recording(check: FingerprintCheck, context: Context, *args: Any) -> Any:
        recorder = check.recorder
        if not recorder.on or internals.is_tracing():
            return None
        with recorder.working():
            result = callback(check, context, *args)
        if not internals.in_engine():
            context.observe(check, ALL_OPERATORS if recorder.wants_operators() else NO_OPERATORS)
        return result

    return recording


class FingerprintCheck(Check):
    name = "the fingerprints"

    def __init__(self, session: Session) -> None:
        self._session, self.recorder = session, Recorder(session)
        if session.settings.seed is not None:
            randomness.seed_everything(session.settings.seed)
        if session.settings.portable_random:
            randomness.unfuse_attention_dropout(session.patches)

    def start(self) -> None:
        """A child of a process that trains must not touch its GPU, or write its steps again."""
        self.recorder.on &= not (self.recorder.has_seen_model or self.recorder.has_trained)

    def on_thread(self, context: Context) -> None:
        context.follows_modules = True
        context.observe(self, ALL_OPERATORS if self.recorder.wants_operators() else NO_OPERATORS)

    @_recording
    def before_call(self, context: Context, call: Call) -> None:
        """The outermost module with weights is a model call, and what it is given is the batch."""
        thread = self.recorder.position.thread
        if call.kind == "module" and thread.root is None:
            thread.call = ModelCall.begin(self.recorder, call)

    @_recording
    def after_call(self, context: Context, call: Call) -> None:
        thread, step = self.recorder.position.thread, self.recorder.step
        is_root = thread.root is call.callee and thread.outermost is call
        if is_root and thread.call is not None and call.has_returned:
            thread.call.end(call.output)
        summary = step and step.summary
        if summary and summary.is_detailed and thread.counts and call.has_returned and not internals.in_engine():
            summary.note_output(call.callee, call.output)
        if is_root:
            thread.root = thread.outermost = thread.call = None
            thread.counts = False

    before_module, after_module = before_call, after_call

    @_recording
    def on_compiled(self, context: Context) -> None:
        self.recorder.give_up_operators(_COMPILED)
        if self._session.settings.portable_random:
            journal.blind_spot("--portable-random does not reach the draws inside compiled code.")

    @_recording
    def before_capture(self, context: Context, graph: Any) -> None:
        journal.blind_spot(_GRAPHS)
        self.recorder.give_up_operators(_GRAPHS)

    def before_operator(self, context: Context, invocation: Invocation) -> Any:
        info, call = invocation.info, self.recorder.position.thread.call
        if info.random and self._session.settings.portable_random and _subclass_in(invocation) is None:
            if randomness.is_portable(info, info.bind(invocation.args, invocation.kwargs)):
                invocation.replacement = lambda _, args, kwargs: randomness.draw_portably(info, args, kwargs)
        is_left_out = info.reads_number or (call is not None and call.is_left_out)
        return None if is_left_out else self._before_operator(context, invocation)

    def after_operator(self, context: Context, invocation: Invocation, begun: Any) -> None:
        if begun is not None and not invocation.error:
            self._after_operator(context, invocation, *begun)

    @_recording
    def before_backward(self, context: Context, backward: Backward) -> None:
        recorder, step = self.recorder, self.recorder.step
        # Where no operator is watched, a model without modules shows its next step only here.
        is_unannounced = backward.accumulates and not recorder.position.awaits_backward and not recorder.has_seen_model
        if step is None or is_unannounced:
            step = recorder.current(None, True)
        recorder.position.caller = context.site()
        for root in backward.roots:
            if isinstance(root, torch.Tensor) and (loss := plain(root)) is not None:
                unscaled = plain(backward.unscaled_loss)
                step.note_loss(loss, loss if unscaled is None else unscaled, backward.accumulates)

    @_recording
    def after_backward(self, context: Context, backward: Backward, gradients: Any) -> None:
        recorder, step, has_optimizer = self.recorder, self.recorder.step, bool(self._session.optimizers)
        # Beside an optimizer or backward(), autograd.grad() serves a penalty or a log, and is not the step's own pass.
        if step is None or not (
            backward.accumulates or not (has_optimizer or recorder.has_accumulated or context.depth)
        ):
            return
        step.backward_passes += 1
        recorder.has_trained = recorder.position.has_gradients = True
        recorder.has_accumulated |= backward.accumulates
        recorder.position.awaits_backward = False
        if not has_optimizer and self._session.is_only_thread():
            step.note_gradients()
        elif not has_optimizer:
            journal.blind_spot("Gradients that no optimizer uses: another thread might free one while it is read.")

    @_recording
    def before_update(self, context: Context, update: Update) -> None:
        if self.recorder.step is not None:
            self.recorder.step.before_update(update.optimizer)
        self.recorder.window.optimizer_fault = None

    @_recording
    def after_update(self, context: Context, update: Update) -> None:
        recorder = self.recorder
        recorder.position.awaits_backward = False
        if recorder.step is not None:
            recorder.has_trained = True
            recorder.step.after_update(update.optimizer, recorder.window.optimizer_fault)

    @_recording
    def after_step(self, context: Context) -> None:
        if self.recorder.step is not None:
            self.recorder.step.is_over = True

    @_recording
    def close(self, context: Context) -> None:
        self.recorder.finish()

    @_recording
    def _before_operator(self, context: Context, invocation: Invocation) -> Any:
        recorder = self.recorder
        if invocation.grad and not recorder.position.is_updating and not internals.in_engine():
            self._meet_weights(invocation.args)
        graph = recorder.step.graph if recorder.step else None
        if graph is None:
            return None
        if recorder.position.is_inside() and (subclass := _subclass_in(invocation)) is not None:
            recorder.give_up_operators(f"Single operators: the model uses tensors of the subclass {subclass.__name__}.")
        elif len(graph.values) > MAX_VALUES_IN_A_STEP:
            recorder.give_up_operators(f"Single operators from step {graph.step} on: it makes too many tensors.")
        else:
            return graph, recorder.window.before(graph, invocation)
        return None

    @_recording
    def _after_operator(self, context: Context, invocation: Invocation, graph: Any, begun: Any) -> None:
        step = self.recorder.step
        if step is not None and step.graph is not None and step.graph is graph:
            self.recorder.window.after(step.graph, invocation, begun)
        elif step is not None and step.graph is not None:
            journal.blind_spot("Some operators: several threads make steps at once, and the record mixes them.")

    def _meet_weights(self, args: Any) -> None:
        """Weights that belong to no module, or are used outside its call."""
        recorder, position = self.recorder, self.recorder.position
        for tensor in tensors.inside(args):
            if not tensor.requires_grad or not tensor.is_leaf or not sketches.is_readable(tensor):
                continue
            step = recorder.step if position.thread.root is not None else recorder.current(None, True)
            if step is not None and (step.graph is None or step.graph.known(tensor) is None):
                step.meet_loose_weight(tensor)
                recorder.note_device(tensor.device)
                position.awaits_backward |= not recorder.has_seen_model


def _subclass_in(invocation: Invocation) -> type | None:
    given = (tensor for tensor in tensors.inside(invocation.args) if type(tensor) is not torch.Tensor)
    return next((type(tensor) for tensor in given if internals.has_own_dispatch(tensor)), None)


make = FingerprintCheck
