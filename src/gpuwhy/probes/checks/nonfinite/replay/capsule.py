"""All that a replay needs of one step: its entries, and the memory that they read, as it was."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch

from ....core import internals, modules, tensors
from ....core.modules import weights_of
from ....runtime import host_memory
from .. import arguments
from ..models import Key, tensor_slots
from ..provenance import Labels, next_order
from ..tape import Entry, Source, Tape

MAX_KEPT_BYTES = 4 << 30
MAX_COMPARED, MAX_COMPARED_BYTES = 16, 64 << 20


class Memory:
    """One storage. While the program has not gone on, its own memory serves."""

    def __init__(self, tensor: torch.Tensor, saved: torch.Tensor | None, labels: Labels) -> None:
        self.device, self.is_weight = tensor.device, False
        self.values = tensors.bytes_of(tensor.untyped_storage()) if saved is None else saved
        self.size = self.values.numel()
        self.label, self.unchecked = labels.nonfinite.get(tensor), labels.unchecked.get(tensor)
        self.is_exact = saved is not None
        self.may_have_changed = False
        self._weak: Any = None

    def keep(self) -> None:
        self.values = self.values.to("cpu", copy=True)

    def let_go(self) -> None:
        self._weak = None if self.is_exact else internals.weak_storage(self.values)
        self.values, self.may_have_changed = None, True

    def read(self) -> torch.Tensor | None:
        if self.values is not None:
            return self.values
        storage = None if self._weak is None else internals.strong_storage(self._weak)
        return None if storage is None or storage.nbytes() != self.size else tensors.bytes_of(storage)


class Held(NamedTuple):
    """A module's tensor, or a weight."""

    geometry: Any
    requires_grad: bool
    is_parameter: bool
    real: Any


class Summary(NamedTuple):
    nonfinite: int
    norm: float

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Summary:
        values = tensors.as_real(tensor.detach())
        norm = torch.linalg.vector_norm(values.nan_to_num(0.0, 0.0, 0.0).double()).item()
        return cls(int((~values.isfinite()).sum()), norm)

    def agrees(self, other: Summary) -> bool:
        """A GPU does not repeat its own last digits, and an overflow may then spread a little further."""
        same_norm = self.nonfinite != other.nonfinite or math.isclose(self.norm, other.norm, rel_tol=0.05, abs_tol=1e-6)
        return same_norm and math.isclose(self.nonfinite, other.nonfinite, rel_tol=0.5)


class Capsule:
    def __init__(self, tape: Tape, entries: list[Entry], labels: Labels, weights: list[torch.Tensor]) -> None:
        self.entries, self.has_gaps = entries, tape.has_gaps
        self.memories: dict[int, Memory] = {}
        self.attributes: dict[Key, Held] = {}
        self.states: dict[int, dict[Key, Held]] = {}  # By entry, the attributes that change with each call.
        self.statistics: set[Any] = set()  # Batch norm's, in training.
        self.expected: dict[Source, Summary] = {}
        self.targets: list[Source] = []
        self.gradient_targets: list[Any] = []  # The geometries of weights.
        self.shape_targets: list[Any] = []  # What no entry returns, such as a buffer, is known by its shape and dtype.
        self.labels, self._saved, self._copies = labels, tape.snapshot or {}, tape.held.copies
        self._played = set(map(id, entries))
        self._is_kept, self.order = False, next_order()
        self.weights = [self.hold(weight) for weight in weights if tensors.has_memory(weight)]
        self.stale = _stale_calls(tape)
        self.callees = {id(entry): entry.callee() for entry in entries if entry.callee and entry.model is None}
        self._arguments = [one for entry in entries for one in arguments.referents(entry.arguments)]
        touched = {source.address for entry in entries for source in entry.inputs}
        self.undone = [
            e.overwritten for e in reversed(tape.entries) if e.overwritten and e.overwritten[0][0] in touched
        ]
        for model in {entry.model for entry in entries}:
            if model is not None and not model.sharded and (module := model.module()) is not None:
                self._add_module(module)
        for entry in entries:
            self._add_entry(entry)

    def has_targets(self) -> bool:
        return bool(self.targets or self.gradient_targets or self.shape_targets)

    def expect(self, source: Source | None, tensor: torch.Tensor | None) -> None:
        if source is not None and len(self.expected) < MAX_COMPARED and tensors.is_checked(tensor):
            if not source.has_changed() and tensors.size_in_bytes(tensor) <= MAX_COMPARED_BYTES:
                self.expected[source] = Summary.of(tensor)

    def hold(self, tensor: torch.Tensor) -> Held:
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        self._add_memory(tensor).is_weight |= tensor.requires_grad and tensor.is_leaf
        return Held(tensors.geometry(tensor), tensor.requires_grad, is_parameter, internals.TensorRef(tensor))

    def hold_for_now(self, tensor: torch.Tensor) -> Held:
        """One that only a trace knows of, such as a global. The program may have changed it since the step."""
        is_new = internals.storage_address(tensor) not in self.memories
        held = self.hold(tensor)
        if is_new and self._is_kept:
            self.memories[held.geometry[0]].let_go()
        return held

    def keep(self) -> None:
        """The program is about to go on. What it may change moves to the host, as far as there is room."""
        room = min(MAX_KEPT_BYTES, host_memory.spare())
        for memory in sorted(self.memories.values(), key=lambda memory: (not memory.is_weight, memory.size)):
            room -= memory.size
            memory.keep() if room >= 0 else memory.let_go()
        self._saved, self._copies, self._is_kept = {}, {}, True

    def _add_memory(self, tensor: torch.Tensor) -> Memory:
        address = internals.storage_address(tensor)
        if address not in self.memories:
            self.memories[address] = Memory(tensor, self._saved.get(address), self.labels)
        return self.memories[address]

    def _add_module(self, module: torch.nn.Module) -> None:
        for part, name, tensor in tensor_slots(module):
            if tensors.has_memory(tensor):
                held = self.attributes[id(part), name] = self.hold(tensor)
                if isinstance(part, internals.BatchNorm) and part.training and name.startswith("running_"):
                    self.statistics.add(held.geometry)

    def _add_entry(self, entry: Entry) -> None:
        state = (entry.state or {}).items()
        self.states[id(entry)] = {key: self.hold(value) for key, value in state if isinstance(value, torch.Tensor)}
        allocated = entry.outputs or () if entry.info is not None and entry.info.allocates else ()
        for source in (*entry.inputs, *allocated):
            is_remade = (
                (maker := source.entry) is not None
                and id(maker) in self._played
                and maker.info is not None
                and source not in allocated
            )
            tensor: Any = None if is_remade or source.gradient_of else source.tensor()
            if tensors.has_memory(tensor):
                memory = self._add_memory(tensor)
                memory.may_have_changed |= source.has_changed() and not memory.is_exact
                memory.is_weight |= tensor.requires_grad and tensor.is_leaf
            elif source.address not in self.memories:
                if (saved := self._saved.get(source.address, self._copies.get(source.address))) is None:
                    continue
                self.memories[source.address] = memory = Memory(saved, saved, self.labels)
                memory.device = source.device
        for source in entry.outputs or () if entry.is_call else ():
            self.expect(source, source.reference.get())


def _stale_calls(tape: Tape) -> set[int]:
    """Those whose weights an optimizer has changed since. The calls of another model can still be replayed."""
    stale = set()
    for before, reference in tape.updates:
        moved = set(map(id, weights_of(reference())))
        for entry in tape.entries[:before]:
            module = entry.model and entry.model.module()
            if module is not None and not moved.isdisjoint(map(id, modules.parameters(module))):
                stale.add(id(entry))
    return stale
