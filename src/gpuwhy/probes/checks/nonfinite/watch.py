"""Keeps one thread's tape, and checks every operator in the iterations that are inspected."""

from __future__ import annotations

import functools
import linecache
import math
import re
import traceback
import weakref
from typing import Any

import torch

from ...core import execution, internals, tensors
from ...core.check import Backward, Call
from ...core.context import ALL_OPERATORS, NO_OPERATORS, TOP_LEVEL, Context
from ...core.execution import RandomState
from ...core.operators import Invocation
from ...runtime import journal, sites
from . import arguments
from .live_tensors import LiveTensors
from .locator import Locator
from .models import Model
from .monitors import Monitors
from .provenance import Iteration, Kind
from .reads import Reads, tested_tensor
from .replay.traces import Recorder
from .sampling import Sampling
from .state import Process, Thread
from .tape import MAX_LENGTH, Entry, Tape
from .tracker import FRUGAL, THOROUGH, Tracker
from .training import Training

LONG_LIST = 32
MAX_EVIDENCE_BYTES = 16 << 20
MAX_SCANNED_BYTES = 256 << 20
_ABOUT_NAN = re.compile(r"\bnans?\b|is_?nan|is_?finite|isinf|non-?finite|invalid values", re.IGNORECASE)
_SAMPLED = (
    "In a long stream of tiny calls without gradients, most operators between the calls, and on a GPU most results."
)

_MOVES_ROWS = {"index", "index_select", "flip", "roll"}


class Watch(Thread):
    def __init__(self, process: Process, context: Context) -> None:
        super().__init__(process, context)
        self.monitors, self.sampling = Monitors(), Sampling()
        self.locator = Locator(self, self.monitors)
        self.live, self.reads = LiveTensors(self, self.locator), Reads(self, self.locator)
        self.training = Training(self, self.locator, self.live, self.reads)
        self.entry: Entry | None = None  # Of the running call or backward pass.
        self._recorder: Recorder | None = None
        self._fingerprint: Any = None
        self._tested: Any = None
        self._begin_iteration()
        context.observe(self, TOP_LEVEL)

    def before_call(self, call: Call) -> None:
        model = self.process.models.of(call.callee) if call.kind == "module" else None
        if self.sampling.leaves_out(model, call.args, call.grad) and self.tracker is None:
            if not self.sampling.is_paused:
                self._pause()
            return
        self.resume()
        if self.reads.awaited is not None and self.reads.awaited == call.path:
            self.reads.abandon()
        self._cut_long_tape()
        entry = self.entry = self._tape_call(call, model)
        key = model or call.callee
        may_trace = (
            self.process.session.settings.replay
            and call.kind in ("module", "function")
            and not (model and model.sharded)
        )
        if may_trace and self.process.traces.wants(key, entry.signature):
            inputs: list[Any] = []
            arguments.take_apart((call.args, call.kwargs), inputs.append, lambda _: None)  # type: ignore[arg-type]
            self._recorder = Recorder(entry.signature, call.callee, inputs)
            self.context.observe(self, ALL_OPERATORS)

    def after_call(self, call: Call) -> None:
        if self.entry is None:
            if not call.has_returned or not self.sampling.is_paused or not self.sampling.is_suspect(call.output):
                return
            self.sampling.is_allowed = False
            self.resume()
            self.entry = self._tape_call(call, self.process.models.of(call.callee))
        entry, recorder, self.entry, self._recorder = self.entry, self._recorder, None, None
        results = list(arguments.tensors_in(call.output))
        self.tape.complete(entry, results)
        if recorder is not None:
            self.context.observe(self, TOP_LEVEL)
            if call.has_returned:
                recorder.trace.problem = "it is compiled" if entry.compiled else recorder.trace.problem
                self.process.traces.add(entry.model or call.callee, recorder.finish(results))
        if entry.model is not None:
            self._after_model(entry, entry.model, call)
        if any(result.requires_grad for result in results):
            self.tape.has_graph = True
        elif entry.phase == "forward" and not self.tape.tracked:
            self.live.note_results(results)

    def on_compiled(self) -> None:
        journal.blind_spot(
            "Code under torch.compile stays compiled: a NaN inside is found by an eager replay, "
            "and the index checks of its generated kernels give no value."
        )
        self._stop_tracking()
        if self.entry is not None:
            self.entry.compiled = True

    def before_operator(self, where: Context, call: Invocation) -> Any:
        info, entry = call.info, None
        if self.tracker is not None and not self.context.inspection.is_on:
            self._stop_tracking()
        if not where.depth and not info.reads_number and not (self.tape.has_gaps and _joins_a_stream(call)):
            entry = self._tape_operator(call)
        traced = self._recorder and self._recorder.before(call, where.function)
        return entry, traced, self.tracker and self.tracker.before(call)

    def after_operator(self, where: Context, call: Invocation, begun: Any) -> None:
        entry, traced, copies = begun
        if entry is not None:
            self.tape.complete(entry, () if call.error else call.results())
        if call.error:
            return
        if traced and self._recorder is not None:
            self._recorder.after(where, call, traced)
        if call.info.reads_number:
            self._after_number(where, call.args[0], call.output)
        elif copies is not None and self.tracker is not None:
            self._note_unreadable(call)
            self.tracker.after(where, call, copies)

    def before_backward(self, backward: Backward) -> None:
        self.resume()
        if not self.context.depth:
            self.entry = Entry(self.context.site(), self.context.phase, True, self.iteration)
            self.entry.is_backward = True
            self.tape.add(self.entry, (*backward.arguments, backward.accumulates), {})

    def after_backward(self, backward: Backward, gradients: Any) -> None:
        entry = None if self.context.depth else self.entry
        if entry is not None:
            self.entry = None
            self.tape.complete(entry, arguments.tensors_in(gradients))
        if backward.accumulates:
            self.tape.backward_passes += [entry or self.entry] if entry or self.entry else []  # type: ignore[list-item]
            self.tape.gradients = functools.cache(self._weights_by_gradient)
            self.training.after_backward(backward, entry.site if entry else self.context.site())

    def after_clipping(self, norm: Any) -> None:
        """Its operators were not seen. It is not finite only if the gradients are not, and those are checked."""
        if tensors.has_memory(norm) and not self.context.depth:
            entry = Entry(self.context.site(), self.context.phase, False, self.iteration)
            entry.refusal = "it is the norm of the gradients"
            self.tape.add(entry, (), {})
            self.tape.complete(entry, [norm])

    def after_step(self) -> None:
        self.training.after_step()
        keeps_tape, self.keeps_tape = self.keeps_tape, False
        if keeps_tape or (self.tape.has_graph and not self.context.clock.trains):
            if self.iteration.skipped:
                self.live.examine_buffers(self.tape)
                self.locator.excuse([tensor for tensor in self.live.nonfinite(self.tape) if not tensor.requires_grad])
            self._begin_iteration(keeps_tape=True)
        elif self.sampling.is_paused:
            self.iteration = Iteration(self.context.step)
        else:
            if not self.context.clock.trains or not self.updates:
                self.live.retire(self.tape)
            self._begin_iteration()

    def on_repeat(self) -> None:
        if self.tape.entries and not self.tape.has_graph:
            self.training.settle()
            self.live.retire(self.tape)
            self._begin_iteration()

    def on_read(self, where: Context, tensor: torch.Tensor, only_tested: bool = False) -> None:
        if where.phase == "optimizer" or where.in_backward or where.parent is not None:
            return
        if not tensors.is_checked(tensor) or tensors.size_in_bytes(tensor) > MAX_SCANNED_BYTES:
            return
        found = tensors.flags(tensor)
        if found.nan or (found.inf and only_tested):
            self.settle()
            if not self.process.has_ruined_weights() and not self.training.scaler_will_skip():
                self.reads.note(tensor, only_tested)

    def on_rejected(self, tensor: torch.Tensor, site: sites.Site | None, op: str, has_crashed: bool) -> None:
        self.settle()
        found = self.process.labels.of([tensor])
        if has_crashed and not self.process.has_ruined_weights():
            found = self.locator.locate(self.tape, tensor, "assert", urgent=True)
        if found is not None:
            self.process.incidents.conclude(found, "assert", "harmed", self.context.step, site, op=op)

    def on_crash(self, error: BaseException) -> None:
        """The program may have died of its own test for NaN, such as `assert torch.isfinite(loss)`."""
        self.settle()
        frames = list(traceback.walk_tb(error.__traceback__))
        nearby = [linecache.getline(f.f_code.co_filename, line - back) for f, line in frames[-1:] for back in range(3)]
        if not _ABOUT_NAN.search(" ".join([str(error)[:2000], *nearby])) or self.process.has_ruined_weights():
            return
        for frame, _ in reversed(frames):
            values = [value for value in frame.f_locals.values() if tensors.is_checked(value)]
            for tensor in filter(tensors.is_nonfinite, sorted(values, key=torch.Tensor.numel)[:200]):
                if self.tape.made(tensor) or self.process.labels.of([tensor]) or tensor.grad_fn:
                    found = self.locator.locate(self.tape, tensor, "crash", urgent=True)
                    if found.origin.kind is not Kind.DELIBERATE:
                        self.process.incidents.conclude(
                            found, "crash", "harmed", self.context.step, sites.in_traceback(frames)
                        )
                        return

    def settle(self) -> None:
        self.training.settle(may_stop=False)
        self.live.settle()

    def resume(self) -> None:
        if self.sampling.is_paused:
            self.sampling.is_paused, self.context.bypass = False, None
            self.context.observe(self, TOP_LEVEL)

    def finish(self) -> None:
        self.training.finish()
        self.live.retire(self.tape)
        self.live.settle()
        self._note_decisions()
        self.reads.finish()

    def _pause(self) -> None:
        journal.blind_spot(_SAMPLED)
        self.training.settle()
        self.live.retire(self.tape)
        self._begin_iteration()
        self.sampling.is_paused = self.tape.has_gaps = True
        self.context.observe(self, NO_OPERATORS)
        self.context.bypass = self.sampling
        self.context.tell("on_stream")

    def _begin_iteration(self, keeps_tape: bool = False) -> None:
        self._note_decisions()
        if self.process.labels.nonfinite:
            self._release_evidence()
        if self.process.pending.cases:
            self.process.pending.retry(self.context)
        self.iteration, self.last_call_trains = Iteration(self.context.step), False
        inspection = self.context.inspection
        if not inspection.is_on or self.process.has_ruined_weights():
            self._stop_tracking()
        else:
            limits = THOROUGH if inspection.is_thorough else FRUGAL
            self.tracker = self.tracker or Tracker(self.process.labels, limits, self.iteration)
            self.tracker.limits, self.tracker.iteration = limits, self.iteration
            self.tracker.next_iteration()
        if not keeps_tape:
            self.monitors.forget()
            self.tape = Tape(self.tracker is not None, self.tape)

    def _stop_tracking(self) -> None:
        self._note_decisions()
        self.tracker, self.tape.tracked = None, False

    def _cut_long_tape(self) -> None:
        if self.tape.length > MAX_LENGTH:
            self.live.retire(self.tape)
            self.tape = Tape(self.tape.tracked, self.tape)

    def _tape_call(self, call: Call, model: Model | None) -> Entry:
        callee, context = call.callee, self.context
        entry = Entry(context.site(), context.phase, call.grad, self.iteration)
        entry.callee = weakref.ref(callee) if model is not None and model.has_weights else lambda: callee
        entry.model, entry.autocast, entry.backends = model, call.autocast, execution.backends()
        with_python = model is None
        if model is not None:
            if model.is_due_for_study():
                self._study(model, callee)
            context.follows_modules = model.sharded
            entry.state, entry.global_numbers = model.state(), model.global_numbers()
            entry.training = getattr(callee, "training", False)  # A frozen script has no mode.
            with_python = model.draws_in_python or self._fingerprint is not None
            if context.phase == "forward" and (model.has_weights or self.last_caller is None):
                self.last_caller, self.last_call_trains = call.path, call.grad and entry.training
        entry.random = RandomState.capture(with_python)
        self.tape.add(entry, call.args, call.kwargs, holds_all=self.process.session.settings.rescue)
        shapes = tuple(source.geometry[2::2] for source in entry.inputs)
        numbers = tuple(
            value for value in (*call.args, *call.kwargs.values()) if type(value) in (bool, int, float, str)
        )
        entry.signature = ((shapes, entry.training, call.grad, call.autocast), numbers)
        return entry

    def _study(self, model: Model, module: torch.nn.Module) -> None:
        self._fingerprint = model.fingerprint()
        if model.sharded:
            self.monitors.choose_parts(module)
        if model.calls == 1 and model.has_weights:
            self.process.pending.make_way_for_another_model()

    def _after_model(self, entry: Entry, model: Model, call: Call) -> None:
        self.context.follows_modules = False
        if model.sharded:
            self.monitors.note(self.context, call.callee, call.output, is_whole=True)
        if self._fingerprint is not None:
            model.learn(self._fingerprint)
            model.draws_in_python |= entry.random is not None and entry.random.python_has_drawn()
            self._fingerprint = None

    def _tape_operator(self, call: Invocation) -> Entry:
        info, args, site = call.info, call.args, self.context.site()
        if self.reads.awaited is not None and self.reads.awaited == (site, info):
            self.reads.abandon()
        self._cut_long_tape()
        entry = Entry(site, self.context.phase, call.grad, self.iteration)
        entry.info = info
        if info.stem in _MOVES_ROWS:
            self.iteration.may_reorder = True
        if info.random:
            entry.random = RandomState.capture()
        if info.written and args and isinstance(args[0], torch.Tensor):
            self.tape.save_overwritten(entry, args[0])
        elif (tested := tested_tensor(info, args)) is not None:
            self._tested = internals.TensorRef(tested)
        self.tape.add(entry, args, call.kwargs, holds_all=False)
        return entry

    def _after_number(self, where: Context, tensor: torch.Tensor, number: Any) -> None:
        if type(number) is bool and self._tested is not None:
            tested, self._tested = self._tested.get(), None
            self.on_read(where, tested, only_tested=True)
        elif type(number) is float and (math.isnan(number) or (math.isinf(number) and tensor.requires_grad)):
            self.on_read(where, tensor, only_tested=math.isinf(number))

    def _note_unreadable(self, call: Invocation) -> None:
        output = call.output
        if isinstance(output, torch.Tensor) and type(output) is not torch.Tensor and internals.has_own_dispatch(output):
            if type(output).__name__ not in ("FakeTensor", "FunctionalTensor"):
                self.context.has_gaps = True
                journal.blind_spot(f"Operators on tensors of the subclass {type(output).__name__}.")

    def _note_decisions(self) -> None:
        for decisions in (self.locator.decisions, self.tracker.decisions if self.tracker else []):
            if decisions:
                self.reads.note_decisions(decisions)

    def _weights_by_gradient(self) -> dict[Any, Any]:
        pairs = [(weight.grad, weight) for weight in self.process.weights() or self.tape.given() if weight.is_leaf]
        return {
            tensors.geometry(g): tensors.geometry(w)
            for g, w in pairs
            if tensors.has_memory(g) and tensors.has_memory(w)
        }

    def _release_evidence(self) -> None:
        for label in self.process.labels.nonfinite.values():
            for origin in (provenance.origin for provenance in label if provenance is not None):
                origin.earlier = ()
                inputs = () if origin.invocation is None else tensors.inside(origin.invocation.args)
                if sum(map(tensors.size_in_bytes, inputs)) > MAX_EVIDENCE_BYTES:
                    origin.invocation = None


def _joins_a_stream(call: Invocation) -> bool:
    """Its parts were made unseen, so taping each would tell nothing."""
    return not call.info.written and bool(call.args) and type(call.args[0]) is list and len(call.args[0]) > LONG_LIST
