"""The steps in which every operator is fingerprinted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ....format import events, rounding
from ....format.site import describe_site
from ...core import internals, tensors
from ...core.operators import Invocation
from ...core.places import Place, Places
from ...numerics.precision import precision_of, reduction_length
from ...numerics.samples import Sample
from ...runtime import journal
from . import calls, randomness, sketches
from .graph import Graph
from .position import Position
from .sampling import Sampler

MAX_NOTED_FAULTS = 20
# What GPU kernels hand to their backward pass besides values. It may be uninitialised.
_SCRATCH = {
    "reserveSpace",
    "philox_seed",
    "philox_offset",
    "rng_state",
    "unused",
    "cum_seq_q",
    "cum_seq_k",
    "dropout_state",
}


class Begun(NamedTuple):
    place: Place
    bound: dict[str, Any]
    inputs: list[torch.Tensor]
    values: list[int] | None  # None inside an optimizer, whose operators are checked but are not part of the graph.
    sample: Sample | None
    random_state: str | None
    is_partial: bool


class Window:
    def __init__(self, position: Position, draws_on_cpu: bool, is_alone: Callable[[], bool]) -> None:
        self._is_alone = is_alone
        self.sampler = Sampler()
        self.places = Places()
        self.optimizer_fault: dict[str, Any] | None = None
        self._position = position
        self._draws_on_cpu = draws_on_cpu
        self._faults: set[Any] = set()

    def before(self, graph: Graph, invocation: Invocation) -> Begun | None:
        position, info, args, kwargs = self._position, invocation.info, invocation.args, invocation.kwargs
        if info.is_view or info.allocates or _arrives_later(invocation):
            return None
        named = info.inputs(args, kwargs)
        given = [value for name, value in named if isinstance(value, torch.Tensor) and name not in _SCRATCH]
        inputs = [tensor for tensor in given if sketches.is_readable(tensor)]
        is_inside = position.is_inside() or (info.random and position.awaits_backward)
        if not is_inside and not any(map(graph.follows, inputs)):
            return None
        sample = self.sampler.choose(invocation, inputs, position.is_updating)
        if position.is_updating and sample is None:
            return None
        bound, place = info.bind(args, kwargs), self.places.of(position, info)
        values = None if position.is_updating else [graph.read(tensor, place) for tensor in inputs]
        state = self._random_state(bound) if info.random else None
        is_partial = sum(tensor.numel() > 0 for tensor in given if not tensor.is_nested) != len(inputs)
        return Begun(place, bound, inputs, values, sample, state, is_partial)

    def after(self, graph: Graph, invocation: Invocation, begun: Begun | None) -> None:
        info, args, kwargs, output = invocation.info, invocation.args, invocation.kwargs, invocation.output
        if invocation.grad and not internals.in_engine():
            self.places.note_forward(self._position, info)
        if info.is_view:
            return
        if _arrives_later(invocation):
            found = [one for one in tensors.inside([args, output]) if sketches.is_readable(one)]
            graph.note_in_flight(found, [one for one in found if info.collective or one.is_cpu])
        elif info.allocates:
            if self._position.is_inside() and info.stem != "resize" and sketches.is_readable(output):
                graph.note_allocated(output)
        elif begun is None or begun.values is None:
            if begun is not None:
                self._note_optimizer_fault(self._describe(graph, invocation, begun, _results(invocation, begun)))
            for tensor in filter(sketches.is_readable, info.targets(args, kwargs)):
                graph.forget(tensor)
        elif results := _results(invocation, begun):
            graph.add(self._describe(graph, invocation, begun, results), begun.place, begun.values, results)

    def _describe(self, graph: Graph, invocation: Invocation, begun: Begun, results: list[Any]) -> dict[str, Any]:
        info, bound = invocation.info, begun.bound
        node: dict[str, Any] = {"op": info.name, "args": calls.arguments_of(info, bound)}
        if not results:
            return node
        node["shapes"] = [list(tensor.shape) for tensor in begun.inputs]
        node["precision"] = precision = precision_of(info, begun.inputs, results)
        length = reduction_length(info, bound, begun.inputs, results[0])
        node["limit"] = rounding.limit(info.name, precision or "", length, results[0].is_cuda)
        if begun.is_partial:
            node["partial"] = True
        has_dropout = bound.get("dropout_p") or (bound.get("dropout") and bound.get("train"))
        if begun.random_state is not None and (has_dropout or self._random_state(bound) != begun.random_state):
            node["random"] = begun.random_state
        elif begun.sample is not None and precision is not None and not has_dropout:
            outcome = self.sampler.check(begun.sample, invocation, precision, length, node["limit"])
            # Another thread may have changed the inputs, as a learner does an actor's weights.
            if outcome is not None and (outcome.get("repeats", True) or self._is_alone()):
                node["check"] = outcome
                if outcome.get("wrong"):
                    self._note_fault(graph.step, node, begun.place, results[0].device)
        return node

    def _random_state(self, bound: dict[str, Any]) -> str:
        device = torch.device("cpu") if self._draws_on_cpu else randomness.device_of(bound)
        return randomness.state_of(device, bound.get("generator"))

    def _note_optimizer_fault(self, node: dict[str, Any]) -> None:
        if self.optimizer_fault is None and node.get("check", {}).get("wrong"):
            self.optimizer_fault = {**node["check"], "op": node["op"]}

    def _note_fault(self, step: int, node: dict[str, Any], place: Place, device: torch.device) -> None:
        key = (node["op"], place.site, node["check"]["repeats"])
        if key not in self._faults and len(self._faults) < MAX_NOTED_FAULTS:
            self._faults.add(key)
            about = {name: node[name] for name in ("op", "shapes", "precision", "check")}
            where = {**place._asdict(), "site": describe_site(place.site)}
            journal.write(events.WrongResult, step=step, device=str(device), place=where, **about)


def _arrives_later(invocation: Invocation) -> bool:
    transfer = invocation.transfer()
    return invocation.info.collective or (transfer is not None and transfer.to_host and transfer.non_blocking)


def _results(invocation: Invocation, begun: Begun) -> list[torch.Tensor]:
    info, args, kwargs, output = invocation.info, invocation.args, invocation.kwargs, invocation.output
    results = [tensor for tensor in info.results(output, args, kwargs) if sketches.is_readable(tensor)]
    if info.written or info.updates_statistics:
        return results
    # Some operators return a view although their schema does not say so.
    given = {internals.storage_address(tensor) for tensor in begun.inputs}
    return [tensor for tensor in results if internals.storage_address(tensor) not in given]
