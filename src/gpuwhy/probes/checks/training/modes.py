"""Follows the results of calls that ran with dropout or batch statistics, to see whether they train or evaluate."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

import torch

from ....format import events
from ....format.site import Site, describe_site
from ...core import internals, modules, tensors
from ...core.check import Backward, Call, Update
from ...core.context import Context
from ...core.identity_table import IdentityTable
from ...core.operators import Invocation
from ...core.session import Session
from ...core.storage_table import StorageTable
from ...runtime import journal, sites
from .ledger import Ledger, TrainingCheck, is_training

MAX_PATHS, FOLLOWED_CALLS = 256, 64
READS_TO_BE_SURE, EVAL_MODE_PASSES = 32, 8
_COMPARES = re.compile(r"eq|ne|sub|isclose|nll_loss.*|mse_loss|smooth_l1_loss|huber_loss|binary_cross_entropy.*")
_DROPOUT = (torch.nn.Dropout, torch.nn.Dropout1d, torch.nn.Dropout2d, torch.nn.Dropout3d, torch.nn.AlphaDropout)


@dataclass(eq=False)
class _Caller:
    """One place from which a model is called."""

    model: str
    site: Site | None
    functions: list[str]
    layers: list[str] = field(default_factory=list)  # Those in training mode that depend on it.
    forced_at: Site | None = None  # Dropout that ran although the model was in evaluation mode.
    calls: int = 0
    reads: int = 0
    trains: bool = False  # Its results reach a backward pass.
    compared_at: Site | None = None
    read_at: Site | None = None
    is_sampled: bool = False  # Several of its results are averaged.
    repeats: int = 0  # Calls in a row on one input.
    given: Any = None
    is_training_batch: bool = False
    is_in_every_step: bool = True  # Once, on an input of the training batch's shape.
    step: int = 0  # Of its latest call.
    precedes_training: bool = False
    asks_for_mode: bool = False  # Its own function calls train(), and not eval().
    has_grad: bool = False
    is_written: bool = False
    eval_passes: int = 0


class _Taint(NamedTuple):
    calls: dict[_Caller, Any]  # Each with its number and its input.
    compared_at: Site | None = None


class ModeCheck(TrainingCheck):
    name = "the check of training and evaluation modes"

    def __init__(self, session: Session, ledger: Ledger) -> None:
        super().__init__(session, ledger)
        self.follow(torch.nn.Module, "eval", self._after_eval)

    def start(self) -> None:
        self._callers: dict[Any, _Caller] = {}
        self._taints: StorageTable[_Taint] = StorageTable()
        self._evals = IdentityTable[Any]()
        self._evaluated = IdentityTable[bool]()  # Since its last eval().
        self._in_eval_mode: dict[_Caller, tuple[Site | None, bool]] = {}  # Its eval(), and if it evaluated since.
        # Backward passes in that mode count only once an update follows. Others are for saliency, or an attack.
        self._unapplied: dict[_Caller, tuple[Site | None, int]] = {}
        self._forced_at: Site | None = None
        self._last_trained: Any = None

    def after_call(self, context: Context, call: Call) -> None:
        forced_at, self._forced_at = self._forced_at, None
        if not call.has_returned:
            return
        taint = (
            self._taint_of(context, (call.args, call.kwargs), isinstance(call.callee, internals.Loss))
            if self._taints
            else None
        )
        if call.kind == "module" and self.ledger.models.get(call.callee):
            caller = self._caller_of(context, call, forced_at)
            if caller is not None:
                has_loss = any(one.dim() == 0 for one in tensors.inside(call.output) if tensors.is_checked(one))
                calls = {**(taint.calls if taint else {}), caller: (caller.calls, caller.given)}
                taint = _Taint(calls, (taint and taint.compared_at) or (caller.site if has_loss else None))
        if taint is not None:
            self._mark(call.output, taint)

    def after_operator(self, context: Context, invocation: Invocation, begun: None) -> None:
        info = invocation.info
        if context.depth:
            if info.random and context.root is not None and not is_training(context.root) and not context.in_backward:
                self._forced_at = self._forced_at or _forced_dropout(context, invocation)
        elif self._taints and not info.is_view and not invocation.error:
            if info.reads_number:
                self.on_read(context, invocation.args[0])
            elif taint := self._taint_of(
                context, (invocation.args, invocation.kwargs), bool(_COMPARES.fullmatch(info.stem)), info.stem
            ):
                self._mark(invocation.results(), taint)

    def on_read(self, context: Context, tensor: torch.Tensor, array: Any = None) -> None:
        taint = self._taints.get(tensor) if self._taints and tensors.has_memory(tensor) else None
        for caller in taint.calls if taint else ():
            caller.reads, caller.read_at = caller.reads + 1, caller.read_at or context.site()
            caller.compared_at = caller.compared_at or taint.compared_at  # type: ignore[union-attr]
            if caller.reads == READS_TO_BE_SURE and caller.compared_at and not caller.has_grad:
                self._write(context, caller)

    def before_backward(self, context: Context, backward: Backward) -> None:
        taint = self._taint_of(context, backward.roots, False) if self._taints else None
        for caller in taint.calls if taint else ():
            caller.trains = True
        for caller, (switched_at, has_evaluated) in self._in_eval_mode.items() if backward.accumulates else ():
            if has_evaluated:
                self._unapplied[caller] = switched_at, self._unapplied.get(caller, (None, 0))[1] + 1
        self._in_eval_mode = {}

    def after_update(self, context: Context, update: Update) -> None:
        while self._unapplied:
            caller, (switched_at, passes) = self._unapplied.popitem()
            caller.eval_passes += passes
            if caller.eval_passes - passes < EVAL_MODE_PASSES <= caller.eval_passes:
                facts: dict[str, Any] = {"site": describe_site(caller.site), "switched": describe_site(switched_at)}
                journal.write(events.EvalMode, step=context.step, model=caller.model, layers=caller.layers, **facts)
        if self._taints:
            self._conclude(context, goes_on=True)
            self._taints = (
                StorageTable()
                if all(one.trains or one.is_written for one in self._callers.values() if one.layers)
                else self._taints
            )

    def close(self, context: Context) -> None:
        self._conclude(context, goes_on=False)

    def _after_eval(self, context: Context, result: Any, args: Any, kwargs: Any) -> None:
        self._evals.set(args[0], context.site())
        self._evaluated.discard(modules.unwrapped(args[0]))

    def _caller_of(self, context: Context, call: Call, forced_at: Site | None) -> _Caller | None:
        """None unless this call's result is worth following."""
        root, key = modules.unwrapped(call.callee), (call.path, id(call.callee), call.grad)
        caller, in_training = self._callers.get(key), is_training(root)
        if call.grad:
            self._last_trained = _input_of(call)
        if not in_training:
            self._note_eval_mode(call, root, caller)
        elif caller is not None:
            self._in_eval_mode.pop(caller, None)
            self._unapplied.pop(caller, None)
        if caller is None:
            if not (in_training or forced_at) or len(self._callers) >= MAX_PATHS:
                return None
            codes = [frame.f_code for frame in sites.stack() if sites.is_user_frame(frame)][:4]
            functions = [code.co_name for code in codes]
            caller = self._callers[key] = _Caller(type(root).__name__, context.site(), functions, has_grad=call.grad)
            named = next((code.co_names for code in codes if not code.co_name.startswith("<")), ())
            caller.asks_for_mode = "train" in named and "eval" not in named
            weights = modules.parameters(root)
            is_real = call.grad or any(self.ledger.trained.get(one) or self.ledger.loaded.get(one) for one in weights)
            caller.layers, caller.forced_at = (
                (_layers_of(root) if in_training else ["dropout"]) if is_real else [],
                forced_at,
            )
            if not is_real:  # It may be trained later.
                del self._callers[key]
        if (
            caller.trains
            or not caller.layers
            or caller.calls >= FOLLOWED_CALLS
            or not (in_training or caller.forced_at)
        ):
            return None
        given = _input_of(call)
        caller.repeats = max(caller.repeats, 1) + (given is not None and given == caller.given)
        caller.is_training_batch |= in_training and not call.grad and given == self._last_trained
        if caller.is_in_every_step:
            shapes = [other.given[2] for other in self._callers.values() if other.trains and other.given]
            is_next = not caller.calls or context.step == caller.step + 1
            caller.is_in_every_step = in_training and is_next and given is not None and given[2] in shapes
        caller.calls, caller.given, caller.step = caller.calls + 1, given, context.step
        caller.precedes_training = not self.ledger.updates
        return caller

    def _note_eval_mode(self, call: Call, root: Any, caller: _Caller | None) -> None:
        """An eval() that leads straight into training freezes those layers on purpose."""
        has_evaluated = bool(self._evaluated.get(root))
        if not has_evaluated and (caller is None or not caller.trains or caller in self._in_eval_mode):
            has_evaluated = self._evaluated.set(root, True)
        if caller and caller.trains and caller.layers and call.grad and not caller.forced_at:
            self._in_eval_mode[caller] = self._evals.get(root) or self._evals.get(call.callee), has_evaluated

    def _taint_of(self, context: Context, values: Any, compares: bool, stem: str = "") -> _Taint | None:
        found = [self._taints.get(one) for one in tensors.inside(values) if tensors.has_memory(one)]
        taints = [taint for taint in found if taint is not None]
        if not taints:
            return None
        calls, compared_at = dict(taints[0].calls), next((one.compared_at for one in taints if one.compared_at), None)
        for caller, (number, given) in (item for taint in taints[1:] for item in taint.calls.items()):
            first = calls.setdefault(caller, (number, given))
            caller.is_sampled |= not compared_at and number != first[0] and (stem != "cat" or given == first[1])
        return _Taint(calls, compared_at or (context.site() if compares and None in found else None))

    def _mark(self, values: Any, taint: _Taint) -> None:
        for tensor in filter(tensors.has_memory, tensors.inside(values)):
            self._taints.set(tensor, taint)

    def _conclude(self, context: Context, goes_on: bool) -> None:
        for caller in self._callers.values():
            if goes_on and caller.has_grad and caller.precedes_training:  # A look at the first loss.
                caller.reads = 0
            in_step = caller.is_training_batch or (caller.is_in_every_step and caller.calls > 1)
            is_open = caller.is_in_every_step and not in_step and context.step <= caller.step + 1
            if caller.reads and not (goes_on and is_open):
                self._write(context, caller, in_step=goes_on and in_step)

    def _write(self, context: Context, caller: _Caller, in_step: bool = False) -> None:
        if (
            caller.trains
            or caller.is_written
            or (caller.has_grad and not len(self.ledger.trained) + len(self.ledger.loaded))
        ):
            return
        caller.is_written, caller.trains = True, in_step
        journal.write(
            events.Evaluation,
            step=context.step,
            **{
                name: getattr(caller, name)
                for name in ("model", "layers", "functions", "calls", "repeats", "is_sampled", "asks_for_mode")
            },
            in_step=in_step,
            site=describe_site(caller.site),
            forced_at=describe_site(caller.forced_at),
            compared_at=describe_site(caller.compared_at),
            read_at=describe_site(caller.read_at),
        )


def _input_of(call: Call) -> Any:
    first = next(tensors.inside((call.args, call.kwargs)), None)
    return tensors.geometry(first) if tensors.has_memory(first) else None


def _layers_of(root: Any) -> list[str]:
    found = set()
    for part in modules.parts(root):
        settings = vars(part)
        if not settings.get("training"):
            continue
        if isinstance(part, internals.BatchNorm) and settings["track_running_stats"]:
            found.add("batch statistics")
        elif (
            settings["p"]
            if isinstance(part, _DROPOUT)
            else isinstance(part, (torch.nn.RNNBase, torch.nn.MultiheadAttention)) and settings["dropout"]
        ):
            found.add("dropout")
    return sorted(found)


def _forced_dropout(context: Context, invocation: Invocation) -> Site | None:
    """Unless a layer of the model was switched to training by itself, as for Monte Carlo dropout."""
    is_dropout = "dropout" in invocation.info.stem or "attention" in invocation.info.stem
    is_dropout = is_dropout or any(map(_drops, sites.stack()))
    if not is_dropout or not invocation.draws() or sites.in_library() is not None:
        return None
    if any(vars(part).get("training") for part in modules.parts(context.root)):
        return None
    return context.site()


def _drops(frame: FrameType) -> bool:
    """Attention without a fused kernel draws its mask by a plain operator."""
    if sites.is_user_frame(frame):
        return "scaled_dot_product_attention" in frame.f_code.co_names
    return "dropout" in frame.f_code.co_name and sites.owner_name(frame) == "torch"
