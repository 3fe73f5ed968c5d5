"""What a check may ask to be told. It overrides the callbacks that it needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..runtime import sites
from . import internals
from .operators import Invocation


class Call:
    """An outermost call of a module, a custom autograd function, a compiled function or a CUDA graph."""

    __slots__ = ("_path", "args", "autocast", "callee", "grad", "has_returned", "kind", "kwargs", "novelty", "output")

    def __init__(self, kind: str, callee: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.kind, self.callee, self.args, self.kwargs = kind, callee, args, kwargs
        self.grad, self.autocast = torch.is_grad_enabled(), internals.autocast_state()
        self.output: Any = None
        self.has_returned = False
        self.novelty: Any = None  # `Session.novelty` tells it once.
        self._path: Any = None

    @property
    def path(self) -> Any:
        if self._path is None:
            self._path = sites.call_path()
        return self._path


class Backward(NamedTuple):
    roots: Sequence[Any]
    arguments: tuple[Any, ...]  # Roots, their gradients, retain_graph, create_graph and inputs.
    accumulates: bool
    unscaled_loss: torch.Tensor | None  # What a loss scaler was given.


class Update(NamedTuple):
    optimizer: Any
    step: Callable[..., Any]  # Without torch's hooks.


@dataclass(slots=True)
class Launch:
    """Of a kernel that is not torch's own."""

    name: str
    arguments: dict[str, Any]
    source: Any  # A Triton kernel's function.
    again: Callable[[dict[str, Any]], Any]  # With other arguments.
    is_own: bool  # The user's, and not an installed package's.
    output: Any = None
    has_returned: bool = False


class Graph:
    """One that Inductor has compiled. The checks hear of the call `next_call`, and of each with a much other size."""

    def __init__(
        self, nodes: Any, parts: dict[str, Any], function: Callable[..., Any], options: dict[str, Any]
    ) -> None:
        self.nodes, self.parts, self.function, self.options = nodes, parts, function, options
        self.calls, self.next_call, self.is_watched = 0, 1, True
        self.modes: tuple[bool, bool, Any] = (False, False, ())  # Gradients, inference and autocast, in that call.
        self._numbers: list[int] | None = None
        self._sizes: set[Any] = set()

    def is_due(self, inputs: tuple[Any, ...]) -> bool:
        self.calls += 1
        if self._numbers is None:
            self._numbers = [place for place, value in enumerate(inputs) if type(value) is int]
        sizes = tuple(inputs[place].bit_length() for place in self._numbers)
        if not self.is_watched or (self.calls < self.next_call and sizes in self._sizes):
            return False
        self._sizes.add(sizes)
        self.modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), internals.autocast_state()
        return True


class Check:
    """Each callback takes the thread's `Context` first. Its tensor work is hidden, and a failure ends it alone."""

    name = ""  # For the report, should it fail.
    inspects = False  # Whether it wants every operator of the inspection steps.
    sees_workers = False  # Whether it stays on in a DataLoader's worker, where no operator is shown.
    closes_on_host = False  # Its `close` reads no GPU, so it runs also when that is stuck.
    sees_captures = False  # While a CUDA graph is captured, nothing may be launched or read.

    def start(self) -> None:
        """At first, for each new block, and in a forked child."""

    def on_thread(self, context: Any) -> None: ...

    def before_call(self, context: Any, call: Call) -> None: ...

    def after_call(self, context: Any, call: Call) -> None: ...

    def before_module(self, context: Any, call: Call) -> None:
        """Inside an outermost call, if `context.follows_modules`."""

    def after_module(self, context: Any, call: Call) -> None: ...

    def on_compiled(self, context: Any) -> None: ...

    def before_graph(self, context: Any, graph: Graph, inputs: tuple[Any, ...]) -> None: ...

    def after_graph(self, context: Any, graph: Graph, outputs: Any) -> None:
        """They are None if it raised."""

    def on_repeat(self, context: Any, call: Call) -> None:
        """A loop has come round to this call again, with no backward pass in between."""

    def on_stream(self, context: Any) -> None:
        """A long stream of tiny calls has begun, in which every microsecond counts."""

    def before_operator(self, context: Any, invocation: Invocation) -> Any:
        """What it returns goes to `after_operator`."""

    def after_operator(self, context: Any, invocation: Invocation, begun: Any) -> None:
        """Also if it raised, which `invocation.error` then tells."""

    def before_launch(self, context: Any, launch: Launch) -> None: ...

    def after_launch(self, context: Any, launch: Launch) -> None: ...

    def before_backward(self, context: Any, backward: Backward) -> None: ...

    def after_backward(self, context: Any, backward: Backward, gradients: Any) -> None: ...

    def on_optimizer(self, context: Any, optimizer: Any) -> None:
        """It is being made, or has loaded a state."""

    def before_update(self, context: Any, update: Update) -> None:
        """After the closure, if there is one."""

    def after_update(self, context: Any, update: Update) -> None: ...

    def on_scaler_skip(self, context: Any, has_gradients: bool) -> None: ...

    def before_zero_grad(self, context: Any) -> None:
        """Only where no update has used the gradients."""

    def before_clipping(self, context: Any, limit: Any) -> None: ...

    def after_clipping(self, context: Any, norm: Any) -> None: ...

    def after_step(self, context: Any) -> None: ...

    def on_batch(self, context: Any, iterator: Any) -> None: ...

    def after_fetch(self, context: Any) -> None:
        """Also where the loader had no batch left."""

    def before_save(self, context: Any, value: Any, file: str | None) -> None: ...

    def after_save(self, context: Any) -> None: ...

    def after_batch(self, context: Any, batch: Any) -> None: ...

    def on_loss(self, context: Any, step: int, loss: float, site: Any) -> None:
        """A finite one has been read, perhaps a step late."""

    def on_read(self, context: Any, tensor: torch.Tensor, array: Any = None) -> None:
        """It is printed, saved, handed to Python, or handed to NumPy as that array."""

    def on_rejected(self, context: Any, tensor: torch.Tensor, site: Any, op: str, has_crashed: bool) -> None:
        """An operator's assert fails on this tensor's values."""

    def before_capture(self, context: Any, graph: Any) -> None: ...

    def on_join(self, context: Any) -> None:
        """This process has become a rank of a job."""

    def on_worker(self, context: Any, arguments: tuple[Any, ...]) -> None:
        """This process turns out to be a DataLoader's worker. `after_worker` follows, and no `close`."""

    def after_worker(self, context: Any) -> None: ...

    def on_error(self, context: Any, error: BaseException) -> None:
        """It is leaving a watched call. The program may yet catch it."""

    def on_crash(self, context: Any, error: BaseException) -> None: ...

    def on_device_failure(self, context: Any) -> None:
        """Only `close` follows."""

    def after_thread(self, context: Any) -> None: ...

    def close(self, context: Any) -> None: ...


CALLBACKS = [name for name, member in vars(Check).items() if callable(member) and name != "start"]


class Listeners:
    """For each callback, the checks that override it."""

    def __init__(self, checks: Sequence[Check]) -> None:
        def overrides(check: Check, name: str) -> bool:
            return getattr(type(check), name) is not getattr(Check, name)

        for name in CALLBACKS:
            setattr(self, name, [getattr(check, name) for check in checks if overrides(check, name)])
        seeing = [check for check in checks if overrides(check, "after_operator")]
        self.operators = [check.after_operator for check in seeing]
        self.before_operators = [
            (place, check.before_operator) for place, check in enumerate(seeing) if overrides(check, "before_operator")
        ]

    def __getattr__(self, name: str) -> list[Callable[..., Any]]:
        raise AttributeError(f"no such callback: {name}")
