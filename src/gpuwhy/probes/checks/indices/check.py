"""Stands in front of each asserting kernel, and keeps the evidence that its failure would destroy."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch

from ....format import slots
from ...core import internals, operators, tensors
from ...core.check import Check, Launch
from ...core.context import Context, current, local
from ...core.operators import Invocation, OperatorInfo
from ...core.origins import Origins
from ...core.session import Session
from ...runtime import crashes, guard, journal
from ...runtime.patches import transparent
from .evidence import Evidence
from .launch_marks import LaunchMarks
from .limits import LIMITS, Limit
from .sender import Sender

# Guarded although they only call another operator: that one is also what the backward pass calls, or has a worse name.
_WITHOUT_OWN_KERNEL = ("aten::embedding", "aten::index_put", "aten::index_put_")
_SAMPLING = ("multinomial", "assert_async")
_INTEGERS = (torch.int64, torch.int32)
Function = Callable[..., Any]


class _Local(threading.local):
    is_guarding = False  # One operator may call another, as embedding calls index_select.


_local = _Local()


class IndexCheck(Check):
    name = "the index guards"
    sees_workers = True

    def __init__(self, session: Session) -> None:
        self._session = session
        self._guarded: dict[OperatorInfo, Function] = {}
        self._library = torch.library.Library("aten", "IMPL")
        self._of_sampling: Any = torch.library.Library("aten", "IMPL")
        for name, limits in LIMITS.items():
            packet = getattr(torch.ops.aten, name, None)
            for overload in packet.overloads() if packet is not None else ():
                if _is_guardable(name, operator := getattr(packet, overload)):
                    self._guarded[operators.info_of(operator)] = limits
                    self._wrap(operator)

    def start(self) -> None:
        self._origins = Origins()
        self._evidence, self._sender = (
            Evidence(self._origins, self._session),
            Sender(self._session.settings.run_id, self._origins),
        )
        self._marks, self._has_read_ring = LaunchMarks(self._sender), False

    def after_operator(self, context: Context, invocation: Invocation, begun: None) -> None:
        output = invocation.output
        if type(output) is torch.Tensor and output.dtype in _INTEGERS:
            self._origins.note_operator(invocation, context.site())
        elif invocation.error and invocation.info.stem in _SAMPLING and invocation.info in self._guarded:
            self._after_error(context, invocation.info, invocation.args, invocation.kwargs, invocation.error)

    def on_stream(self, context: Context) -> None:
        """On the CPU, guarding a rollout's sampling would cost it a fifth. The observer still sees its errors."""
        if self._session.is_alone(context):
            self._of_sampling = None  # Freeing a library takes its kernels out.

    def before_launch(self, context: Context, launch: Launch) -> None:
        self._marks.begin(context, launch)

    def after_launch(self, context: Context, launch: Launch) -> None:
        self._marks.end(launch)

    def on_crash(self, context: Context, error: BaseException) -> None:
        self._evidence.examine_crash(context, error)

    def on_error(self, context: Context, error: BaseException) -> None:
        """If the program catches it, the dataset may be gone by its end."""
        if "device-side assert" in crashes.message_of(error):
            self.on_device_failure(context)

    def on_device_failure(self, context: Context) -> None:
        ring = self._sender.ring
        if ring is None or self._has_read_ring or (found := slots.first_violation(ring.memory)) is None:
            return
        self._has_read_ring = True
        if "launch" in found[1]:
            kind, fields = slots.as_event(found[1])
            journal.write(kind, **fields)
        else:
            self._evidence.record_from_ring(found[1], *ring.calls[found[0]])

    def close(self, context: Context) -> None:
        if self._sender.ring is not None:
            self._sender.ring.remove_file()

    def _wrap(self, operator: Any) -> None:
        info = operators.info_of(operator)
        if not internals.CAN_WRAP_KERNELS:
            if not info.composite:  # one_hot's parts are guarded.
                internals.precede_kernels(
                    self._library, operator, functools.partial(self._guard, info, may_be_late=True)
                )
            return
        keys = ("CPU", "CUDA") if torch.backends.cuda.is_built() and not info.composite else ("CPU",)
        for key in keys:
            if info.composite or internals.has_kernel(operator, key) or operator.name() in _WITHOUT_OWN_KERNEL:
                guarded = functools.partial(self._guard, info, may_be_late=info.composite or key == "CUDA")
                is_dispensable = key == "CPU" and info.stem in _SAMPLING
                internals.wrap_kernel(self._of_sampling if is_dispensable else self._library, operator, key, guarded)

    @transparent
    def _guard(self, info: OperatorInfo, kernel: Function, may_be_late: bool) -> Function:
        """A GPU fails later, so its values are sent first. The CPU raises at once, and only then are they looked at."""
        before_launch, after_error = [self._before_launch], [self._after_error]
        is_lookup = may_be_late and info.stem in ("index", "embedding")

        def guarded(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            if _local.is_guarding:
                return kernel(keys, *args, **kwargs)
            _local.is_guarding = True
            try:
                is_known = is_lookup and self._sender.repeats_lookup(info, args)
                if may_be_late and not is_known and args[0].is_cuda and (context := self._context()) is not None:
                    context.notify(before_launch, info, args, kwargs)
                return kernel(keys, *args, **kwargs)
            except BaseException as error:
                if isinstance(error, (IndexError, RuntimeError)) and (context := self._context()) is not None:
                    context.notify(after_error, info, args, kwargs, error)
                guard.hide_frames(error)
                raise
            finally:
                _local.is_guarding = False

        return guarded

    def _context(self) -> Context | None:
        if local.is_hidden or not self._session.is_running(self) or _is_builtin_derivative():
            return None
        context = current() or self._session.context()
        return context if context is not None and context.owner is self._session else None

    def _limits(self, info: OperatorInfo, args: Any, kwargs: Any) -> list[Limit]:
        try:
            limits = list(self._guarded[info](info.bind(args, kwargs)))
        except (IndexError, KeyError, TypeError, RuntimeError) as error:
            if "CUDA" in str(error):
                raise
            return []  # The call is malformed, and torch has the better message for that.
        return [limit for limit in limits if tensors.has_memory(limit.values) and limit.values.numel()]

    def _before_launch(self, context: Context, info: OperatorInfo, args: Any, kwargs: Any) -> None:
        for limit in self._limits(info, args, kwargs):
            if not context.inspection.is_on and limit.values.is_cuda:
                self._sender.send(context, info, args, kwargs, limit)
            elif self._evidence.check_now(context, info, args, kwargs, limit, error=None):
                return

    def _after_error(self, context: Context, info: OperatorInfo, args: Any, kwargs: Any, error: BaseException) -> None:
        if "CUDA" not in str(error):
            any(
                self._evidence.check_now(context, info, args, kwargs, limit, error)
                for limit in self._limits(info, args, kwargs)
            )


def _is_guardable(name: str, operator: Any) -> bool:
    schema = str(internals.schema_of(operator))
    composite = internals.has_kernel(operator, "CompositeImplicitAutograd")
    if name.startswith("bernoulli"):  # Dropout's form takes a plain number, and is called often.
        return "float p" not in schema and "Tensor(a!) out" not in schema and internals.is_dispatched(operator)
    takes_a_tensor_first = schema.partition("(")[2].startswith("Tensor")
    return (
        takes_a_tensor_first
        and internals.is_dispatched(operator)
        and "hacked_twin" not in schema
        and composite == (name == "one_hot")
    )


def _is_builtin_derivative() -> bool:
    """Its indices passed in the forward pass."""
    node = internals.current_node()
    return (
        node is not None
        and not torch.is_grad_enabled()
        and not isinstance(node, torch.autograd.function.BackwardCFunction)
    )


make = IndexCheck
