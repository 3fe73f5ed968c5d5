"""Chooses the calls of compiled graphs to audit, and when.

A backward graph is compiled for the way in which it is first run, so the program's own backward pass must come first.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import torch

from .....format import events
from .....format.settings import Settings
from .....format.site import Site, describe_site
from ....core import borrowed, execution, internals, tensors
from ....core.check import Check, Graph, Listeners
from ....core.context import ALL_OPERATORS, Context
from ....core.internals import compiler
from ....core.operators import Invocation
from ....core.places import Place
from ....core.session import Session
from ....numerics import room
from ....runtime import guard, journal
from ....runtime.inspection import Inspection
from .. import experiments
from ..budget import Budget
from ..operators import OperatorAudit
from . import narrowing, outcomes
from .comparison import Comparison, Key, Unfit, nudged
from .eager import OutOfTime, name_of, obstacle
from .outcomes import Inputs, Outcome, outcome_of

SECONDS_AT_FIRST = 2.0
OVERRUN_SECONDS, LEAST_CALLS = 0.5, 6  # A comparison may outlast the budget, and take as long as so many calls.
FIRST_CALLS, GROWTH = 3, 8  # A number that was compiled in by mistake is right in the first call.
MAX_COPIED_BYTES = 16 << 20
CONFIRMATIONS = 2
MAX_FAULTS = 5


@dataclass
class _Pending:
    graph: Graph
    inputs: Inputs
    site: Site | None
    module: str | None
    first_node: int
    hooks: list[Any] = field(default_factory=list)


class _Kernels(Check):
    """Audits the library kernels that compiled code calls, while it runs on the copies. It owns that run's context."""

    def __init__(self, operators: OperatorAudit, outer: Context, pending: _Pending) -> None:
        self._operators, self._outer, self._pending = operators, outer, pending
        self.modules, self.listeners = outer.owner.modules, Listeners([self])
        self.context = Context(self, Inspection(Settings(deep_steps=0)))
        self.context.depth = 1
        self.context.observe(self, ALL_OPERATORS)

    def fail(self, check: Any, error: Exception) -> None:
        raise error

    def before_operator(self, context: Context, invocation: Invocation) -> Any:
        entry = self._operators.entry_of(invocation)
        return entry and (entry, self._operators.prepare(entry, invocation))

    def after_operator(self, context: Context, invocation: Invocation, begun: Any) -> None:
        if begun and begun[1] and invocation.error is None:
            phase = "backward" if context.in_backward else "forward"
            place = Place(invocation.info.name, self._pending.site, self._pending.module, phase)
            self._operators.check(self._outer, begun[0], begun[1], invocation, lambda: place)


class GraphAudit:
    def __init__(self, session: Session, operators: OperatorAudit) -> None:
        self._session, self._operators = session, operators
        self.budget = Budget.of(SECONDS_AT_FIRST, session.settings.deep_from is not None)
        self._seen: weakref.WeakSet[Graph] = weakref.WeakSet()
        self._passed: weakref.WeakSet[Graph] = weakref.WeakSet()
        self._counts = {"graphs": 0, "graphs_audited": 0}
        self._faults = 0

    def totals(self) -> dict[str, Any]:
        return self._counts

    def before(self, context: Context, graph: Graph, values: tuple[Any, ...], site: Site | None) -> None:
        graph.next_call = graph.calls + 1 if graph.calls < FIRST_CALLS else graph.calls * GROWTH
        with self._excused(graph):
            if graph not in self._seen:
                self._seen.add(graph)
                self._counts["graphs"] += 1
                if context.step >= FIRST_CALLS:
                    self.budget.grant()
                if problem := compiler.obstacle_in(graph.options) or obstacle(graph.nodes, graph.parts):
                    raise Unfit(problem)
            if not all(tensors.has_memory(one) or type(one) in (int, float, bool) for one in values):
                raise Unfit("it takes more than plain tensors and numbers")
            if self.budget.left() > 0 and self._faults < MAX_FAULTS and graph not in context.state.setdefault(self, {}):
                where = site, context.module_path(), internals.next_node_number()
                context.state[self][graph] = _Pending(graph, _held(graph, values), *where)

    def after(self, context: Context, graph: Graph, outputs: Any) -> None:
        pending = context.state.get(self, {}).get(graph)
        if pending is None or pending.hooks:
            return
        nodes = {compiler.backward_node(one, pending.first_node) for one in tensors.inside(outputs)} - {None}
        if outputs is None or not nodes:
            del context.state[self][graph]
            if outputs is not None:
                self._audit(context, pending)
            return
        inputs = pending.inputs
        pending.hooks = [node.register_hook(lambda *_: setattr(inputs, "backward", True)) for node in nodes]

    def settle(self, context: Context, only_finished: bool = False) -> None:
        waiting = context.state.get(self, {})
        for graph in [graph for graph, pending in waiting.items() if pending.inputs.backward or not only_finished]:
            self._audit(context, waiting.pop(graph))

    @contextlib.contextmanager
    def _excused(self, graph: Graph) -> Iterator[None]:
        try:
            yield
        except OutOfTime:
            journal.blind_spot("A call of a compiled graph: its eager form took too long. --deep waits for it.")
        except Exception as error:
            guard.pass_on_if_foreign(error)
            if "CUDA error" in str(error):
                raise
            reason = error if isinstance(error, Unfit) else f"running it again raised {type(error).__name__}"
            graph.is_watched = False
            journal.blind_spot(f"The results of a compiled graph: {reason}.")

    def _audit(self, context: Context, pending: _Pending) -> None:
        graph, inputs = pending.graph, pending.inputs
        for hook in pending.hooks:
            hook.remove()
        if self.budget.left() <= 0 or not graph.is_watched:
            return
        with self._excused(graph):
            if not self._session.is_alone(context):
                raise Unfit("another thread shares its random generator")
            if not all(map(tensors.has_memory, inputs.tensors())):
                raise Unfit("its inputs were freed before the backward pass ended")
            fits, fits_wide = _fits(graph, inputs)
            if not fits:
                raise Unfit("there was no room for its eager form")
            with execution.isolated(is_alone=True), execution.borrowed_generators(), _without_benchmark():
                compiled, seconds = self._run_compiled(context, pending)
                deadline = monotonic() + max(self.budget.left() + OVERRUN_SECONDS, LEAST_CALLS * seconds)
                with self.budget.spending():
                    comparison = Comparison(graph, inputs, compiled, fits_wide, deadline)
                if formats := comparison.swapped_formats():
                    self._faults, graph.is_watched = self._faults + 1, False
                    place: Any = {"step": context.step, "site": describe_site(pending.site), "module": pending.module}
                    journal.write(events.GraphDtype, dtype=formats[0], eager_dtype=formats[1], **place)
                elif comparison.gaps:
                    self._examine(context, pending, comparison)
            self._counts["graphs_audited"] += graph not in self._passed
            self._passed.add(graph)

    def _run_compiled(self, context: Context, pending: _Pending) -> tuple[Outcome, float]:
        """Also its time, without the audit of its kernels, which the operators' budget pays for."""
        started, spent = monotonic(), self._operators.budget.spent
        with _Kernels(self._operators, context, pending).context.entered():
            compiled = outcome_of(pending.graph.function, pending.inputs)
        outcomes.norms([*compiled.values()][-1:])  # It waits for the GPU.
        seconds = monotonic() - started - (self._operators.budget.spent - spent)
        self.budget.spent += seconds
        return compiled, seconds

    def _examine(self, context: Context, pending: _Pending, comparison: Comparison) -> None:
        graph, inputs, keys = pending.graph, pending.inputs, set(comparison.gaps)
        for seed in range(CONFIRMATIONS):
            with self.budget.spending(), inputs.surroundings(), torch.no_grad():
                nearby = nudged(inputs, seed)
            keys &= Comparison(graph, nearby, outcome_of(graph.function, nearby), fits_wide=True).gaps.keys()
            if not keys:
                return
        key = min(keys, key=lambda key: (key[0] == "gradient", -comparison.gaps[key].error))
        self._faults, graph.is_watched = self._faults + 1, False
        node, script = _node_of(graph, key), None
        state = execution.RandomState.capture(with_python=True)
        trials = narrowing.trials(graph, inputs, comparison, key)
        with contextlib.suppress(Exception):
            script = narrowing.describe(graph, inputs, key)
        state.restore(with_python=True)
        journal.write(
            events.GraphMismatch,
            step=context.step,
            call=graph.calls,
            site=describe_site(pending.site),
            module=pending.module,
            device=str(comparison.compiled[key].device),
            result=key[0],
            name=compiler.source_name(graph.nodes, key[1]) if key[0] != "output" else None,
            op=name_of(node) if node else None,
            made_at=describe_site(compiler.site_of(node)) if node else None,
            operators=sorted({name_of(one) for one in graph.nodes.nodes if one.op.startswith("call")})[:100],
            wrong_results=len(keys),
            **comparison.gaps[key]._asdict(),
            where=experiments.locate(comparison.compiled[key], comparison.truth[key].double()),
            trials=trials,
            reproducer=script,
        )


def _held(graph: Graph, values: tuple[Any, ...]) -> Inputs:
    """Small inputs are copied, since the graph may overwrite them. Of the others, any later values serve as well."""
    held = [one.detach() if isinstance(one, torch.Tensor) else one for one in values]
    is_copied = [isinstance(one, torch.Tensor) and not (one.requires_grad and one.is_leaf) for one in values]
    if sum(one.nbytes for one, wanted in zip(held, is_copied) if wanted) <= MAX_COPIED_BYTES:
        copies = outcomes.copies_of([one if wanted else None for one, wanted in zip(held, is_copied)])
        held = [copy if wanted else one for one, copy, wanted in zip(held, copies, is_copied)]
    held = [_own(one) if wanted else one for one, wanted in zip(held, is_copied)]
    trained, leaves = ([getattr(one, name, False) for one in values] for name in ("requires_grad", "is_leaf"))
    return Inputs(held, trained, leaves, *graph.modes)


def _own(tensor: torch.Tensor) -> torch.Tensor:
    if not borrowed.is_borrowed(tensor):
        return tensor
    if tensor.untyped_storage().nbytes() >= room.spare(tensor.device):
        raise Unfit("there was no room for a copy of its inputs")
    return outcomes.copies_of([tensor])[0]


def _fits(graph: Graph, inputs: Inputs) -> tuple[bool, bool]:
    """Whether there is room for the eager form, and for that in float64."""
    given = inputs.tensors()
    made = [
        (node.meta["elements"](inputs.values), node.meta["dtype"].itemsize)
        for node in graph.nodes.nodes
        if "elements" in node.meta
    ]
    held = [(one.numel(), one.element_size()) for one in given]
    device = next((one.device for one in given if one.is_cuda), torch.device("cpu"))

    def need(is_wide: bool) -> int:
        results, copies = ([count * (8 if is_wide else size) for count, size in found] for found in (made, held))
        largest = max(results, default=0)
        return (
            5 * sum(copies)
            + 6 * largest
            + (sum(results) * (3 if is_wide else 2) if any(inputs.trained) else 4 * largest)
        )

    return need(False) < room.spare(device), need(True) < room.spare(device)


def _node_of(graph: Graph, key: Key) -> Any:
    """The node that makes an output, or the first that uses an input."""
    nodes = list(graph.nodes.nodes)
    if key[0] == "output":
        return nodes[-1].args[0][key[1]]
    return next(iter([node for node in nodes if node.op == "placeholder"][key[1]].users), None)


@contextlib.contextmanager
def _without_benchmark() -> Iterator[None]:
    """cuDNN would try every algorithm for each convolution of the eager form."""
    before = internals.swap_cudnn_benchmark(False)
    try:
        yield
    finally:
        internals.swap_cudnn_benchmark(before)
