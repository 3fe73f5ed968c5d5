"""Divides the run into steps, and passes what happens in each to its record."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from time import perf_counter

import torch

from ....format import events
from ...core.session import Session
from ...core.storage_table import StorageTable
from ...doctor import software
from ...runtime import journal
from .budget import Budget
from .graph import Graph, Memory
from .position import Position
from .step import Step
from .summary import Summary
from .weights import Names
from .window import Window
from .writer import Writer

# A step that nothing ends, as where an optimizer is never used, ends after this many calls or backward passes.
MAX_CALLS = 512


class Recorder:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.settings = settings = session.settings
        self.on = True
        self.has_trained = self.has_accumulated = self.has_seen_model = False
        self.position = Position(session.modules)
        self.window = Window(self.position, settings.portable_random, session.is_only_thread)
        self.budget = Budget(settings)
        self.step: Step | None = None
        self._has_wanted_gradients = self._has_optimizer = False
        self._memories: StorageTable[Memory] = StorageTable()
        self._names = Names()
        self._computed_inputs: set[str] = set()
        self._writer = Writer()
        self._lock = threading.RLock()  # Replicas and autograd's threads share the step.
        self._seconds = 0.0
        self._devices: set[torch.device] = set()

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        with self._lock:
            started = perf_counter()
            yield
            self._seconds += perf_counter() - started

    def wants_operators(self) -> bool:
        """Also where the next step has a graph, since a model without modules begins it with an operator."""
        number = -1 if self.step is None else self.step.number
        is_next = (self.step is None or self._is_over(self.step)) and self.budget.has_graph(number + 1)
        return self.settings.portable_random or (self.on and (is_next or bool(self.step and self.step.graph)))

    def give_up_operators(self, reason: str) -> None:
        if self.budget.has_graph(self.budget.first):
            journal.blind_spot(reason)
        self.budget.close_window()
        if self.step is not None:
            self.step.graph = None

    def current(self, root: torch.nn.Module | None, wants_gradients: bool) -> Step:
        """The step that work on the weights belongs to. A step lasts until the next one's first such work."""
        step = self.step
        if step is not None and self._was_preparation(step, root, wants_gradients):
            self._restart()
            step = None
        self.has_seen_model |= root is not None
        self._has_wanted_gradients |= wants_gradients
        self._has_optimizer |= bool(self.session.optimizers)
        if step is None:
            return self._begin(0)
        if self._is_over(step) or (not self.has_trained and step.roots.get(id(root), 0) >= 8 * MAX_CALLS):
            self._end(step)
            return self._begin(step.number + 1)
        return step

    def note_device(self, device: torch.device) -> None:
        if device not in self._devices:
            self._devices.add(device)
            gpu = torch.cuda.get_device_properties(device) if device.type == "cuda" else None
            about = {"name": gpu.name, "uuid": str(getattr(gpu, "uuid", ""))} if gpu else {}
            journal.write(events.Device, device=str(device), threads=torch.get_num_threads(), **about)

    def finish(self) -> None:
        step = self.step
        if step is None:
            return
        # After a crash, a collective may be stuck on a stream of its own, where the session's wait does not see it.
        if not (hasattr(sys, "last_value") and torch.cuda.is_initialized() and _is_distributed()):
            self._finish(step)
        self.on = False

    def _finish(self, step: Step) -> None:
        is_whole = self._is_over(step) or not self.has_trained
        if is_whole or (step.backward_passes and not hasattr(sys, "last_value")):
            self._end(step)
        self._writer.flush()
        self._note_checks()
        journal.write(events.Software, **software.describe(torch))  # cuDNN and cuBLAS are loaded by now.

    def _was_preparation(self, step: Step, root: torch.nn.Module | None, wants_gradients: bool) -> bool:
        """Whether all so far set up or evaluated the model. One call of another model may be a teacher's."""
        if self.has_trained:
            return False
        begins_training = wants_gradients and not self._has_wanted_gradients
        is_first_model = root is not None and not self.has_seen_model
        has_new_optimizer = bool(self.session.optimizers) and not self._has_optimizer
        if has_new_optimizer and (step.number > 0 or step.is_over):
            return True
        return is_first_model or (begins_training and (step.number > 0 or id(root) in step.roots))

    def _is_over(self, step: Step) -> bool:
        return step.is_over or step.backward_passes >= MAX_CALLS

    def _begin(self, number: int) -> Step:
        self.step = step = Step(number, self.position, self._names, self._computed_inputs)
        self.position.has_gradients = False
        if self.budget.has_summary(number):
            step.summary = Summary(number, self.budget.is_detailed(number) or number == 0)
        if self.budget.has_graph(number):
            step.graph = Graph(number, self._memories)
            self.window.places.next_iteration()
        return step

    def _end(self, step: Step) -> None:
        facts = step.finished()
        if facts is not None:
            if step.number < self.budget.first:
                facts.pop("graph", None)
            self._writer.add(facts)
        self.budget.spend(step.number, len(step.graph.values) if step.graph else 0, self._seconds)
        self._seconds = 0.0
        if step.graph is not None and not self.budget.has_graph(step.number + 1):
            self._note_checks()

    def _restart(self) -> None:
        if self.step is not None and self.step.number:
            self._writer.flush()
            journal.write(events.Restart)
            self.budget = Budget(self.settings)
        self._memories, self._names = StorageTable(), Names()
        self._computed_inputs.clear()

    def _note_checks(self) -> None:
        journal.write(events.Checks, count=self.window.sampler.checked, unchecked=self.window.sampler.unchecked())


def _is_distributed() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())
