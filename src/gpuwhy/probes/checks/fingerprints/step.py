"""What the model calls, backward passes and updates of one step leave in its summary and its graph."""

from __future__ import annotations

from collections import Counter
from typing import Any

import torch

from ...core import internals, tensors
from ...core.check import Call
from ...core.modules import weights_of
from . import randomness, sketches, summary, weights
from .graph import Graph
from .position import Position
from .summary import Summary
from .weights import Names, plain


class Step:
    def __init__(self, number: int, position: Position, names: Names, computed_inputs: set[str]) -> None:
        self.number = number
        self.summary: Summary | None = None
        self.graph: Graph | None = None
        self.roots: dict[int, int] = {}  # How often each model was called.
        self.calls_without_gradients: Counter[int] = Counter()
        self.backward_passes = 0
        self.is_updated = self.is_over = False
        self._position, self._names, self._computed_inputs = position, names, computed_inputs
        # Weak, since a program may drop a model to make room for the next.
        self._references: dict[str, internals.TensorRef] = {}
        self._first_values: dict[str, int] = {}
        self._derived: list[int] = []
        self._starts: dict[int, dict[str, list[int]]] = {}  # By optimizer, the values that each update starts from.

    def meet_model(self, root: torch.nn.Module) -> None:
        self.roots[id(root)] = self.roots.get(id(root), 0) + 1
        if self.roots[id(root)] == 1 and (self.graph is not None or (self.summary and self.summary.is_detailed)):
            for path, tensor in weights.named_tensors(self._position.models, root):
                if (local := plain(tensor)) is not None:
                    self._add_weight(self._names.of_slot(root, path, local), tensor, local)

    def meet_loose_weight(self, tensor: torch.Tensor) -> None:
        """After the first step, a new tensor that wants a gradient is more likely an input."""
        if self.number == 0 or isinstance(tensor, torch.nn.Parameter) or self._names.known(tensor):
            self._add_weight(self._names.of_loose(tensor), tensor, tensor)

    def _weights(self) -> dict[str, torch.Tensor]:
        return {name: weight for name, ref in self._references.items() if (weight := ref.get()) is not None}

    def _add_weight(self, name: str, tensor: torch.Tensor, local: torch.Tensor) -> None:
        if name in self._references:
            return
        self._references[name] = internals.TensorRef(tensor)
        if self.graph is not None:
            place = self._position.here("forward")
            self._first_values[name] = self.graph.add_source("weight", local, place, name)
        if self.number == 0 and self.summary is not None and isinstance(tensor, torch.nn.Parameter):
            self.summary.facts.setdefault("initial", {})[name] = sketches.of(local)

    def note_inputs(self, name: str, given: Any, counts: bool) -> None:
        """The batch. An input that the graph has shown to come from the weights, such as a hidden state, is none."""
        named, graph = list(summary.given_tensors(given, name)), self.graph
        for path, tensor in named:
            if graph is not None and graph.is_learned(tensor):
                self._computed_inputs.add(path)
            elif graph is not None and not graph.follows(tensor):
                graph.add_source("data", tensor, self._position.here("input"), path)
        if self.summary is not None and counts:
            batch = [(path, tensor) for path, tensor in named if tensor.grad_fn is None]
            self.summary.note_inputs([entry for entry in batch if entry[0] not in self._computed_inputs])

    def begin_call(self, call: Call, device: torch.device) -> Any:
        if self.summary is None:
            return None
        root = call.callee
        parts = [root, *weights.main_parts(root)] if self.summary.is_detailed else []
        paths = {id(part): self._position.models.path(part, root) or "" for part in parts}
        return self.summary.note_call(call, self._position.caller, paths), device, randomness.state_of(device)

    def end_call(self, name: str, output: Any, begun: Any) -> None:
        if begun is not None:
            call, device, state = begun
            call["device"] = device.type
            if randomness.state_of(device) != state:
                call["random"] = state
        if self.graph is not None:
            outputs = self.graph.ends["output"]
            for path, tensor in list(summary.given_tensors(output, name))[: summary.MAX_INPUTS]:
                if tensor.is_floating_point():
                    count = sum(known.startswith(f"{path} ") for known in outputs)
                    outputs[f"{path} #{count + 1}"] = self.graph.read(tensor, self._position.here("forward"))

    def note_left_out(self, output: Any) -> None:
        if self.graph is not None:
            for _, tensor in summary.given_tensors(output):
                self.graph.forget(tensor, is_learned=True)

    def note_loss(self, loss: torch.Tensor, unscaled: torch.Tensor, accumulates: bool) -> None:
        """What autograd.grad() starts from is the loss only in a step without backward()."""
        if self.graph is not None:
            value, losses = self.graph.read(loss, self._position.here("forward")), self.graph.ends["loss"]
            if accumulates:
                losses[str(len(losses))] = self.graph.read(unscaled, self._position.here("forward"))
            else:
                self._derived.append(value)
        if self.summary is not None and accumulates:
            self.summary.note_loss(unscaled, self._position.caller)

    def note_gradients(self, parameters: list[torch.Tensor] | None = None) -> dict[str, torch.Tensor]:
        """Returns the weights that have one, by name."""
        wanted = None if parameters is None else {id(parameter) for parameter in parameters}
        named = {name: one for name, one in self._weights().items() if wanted is None or id(one) in wanted}
        gradients = {name: plain(one.grad) for name, one in named.items() if one.is_leaf and one.grad is not None}
        if self.graph is not None:
            place = self._position.here("backward")
            found = {name: self.graph.read(one, place) for name, one in gradients.items() if one is not None}
            self.graph.ends["gradient"].update(found)
        if self.summary is not None and self.summary.is_detailed:
            self.summary.note_grouped("gradients", gradients)
        return {name: named[name] for name in gradients}

    def before_update(self, optimizer: Any) -> None:
        parameters = weights_of(optimizer)
        if self.summary is not None:
            self.summary.note_optimizer(optimizer, self._position.site())
            if self.number == 0:
                state = [plain(one) for one in tensors.inside([optimizer.state.get(p) for p in parameters])]
                parts = [sketches.of(one) for one in state if one is not None and one.is_floating_point() and one.dim()]
                self.summary.facts["optimizers"][-1]["state"] = sketches.joined(parts) if parts else None
        named, graph = self.note_gradients(parameters), self.graph
        if graph is None:
            return
        place, gradients = self._position.here("optimizer"), graph.ends["gradient"]
        starts = {name: [graph.read(one, place), gradients[name]] for name, one in named.items() if name in gradients}
        self._starts[id(optimizer)] = starts

    def after_update(self, optimizer: Any, fault: dict[str, Any] | None) -> None:
        """An update is one node for each weight, since its operators depend on the device: single, foreach or fused."""
        self.is_updated, inputs = True, self._starts.pop(id(optimizer), {})
        if self.graph is not None:
            place = self._position.here("optimizer")._replace(op=f"{type(optimizer).__name__}.step")
            weights = self._weights()
            for name in filter(weights.__contains__, inputs):
                node = {"op": "update", "name": name, **({"check": fault} if fault else {})}
                self.graph.add(node, place, inputs[name], [weights[name]])

    def finished(self) -> dict[str, Any] | None:
        if self.summary is None:
            return None
        trained = {name: plain(one) for name, one in self._weights().items() if one.requires_grad}
        has_trained = self.backward_passes or self.is_updated
        if self.summary.is_detailed and has_trained:
            self.summary.note_grouped("weights", trained)
        if self.graph is None:
            return self.summary.facts
        graph, place = self.graph, self._position.here("optimizer")
        for name, tensor in trained.items() if has_trained else ():
            if tensor is not None and (value := graph.read(tensor, place)) != self._first_values[name]:
                graph.ends["weight"][name] = value
        if not graph.ends["loss"]:
            graph.ends["loss"] = {str(number): value for number, value in enumerate(self._derived)}
        return {**self.summary.facts, "graph": graph.finished()}
