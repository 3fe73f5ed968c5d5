"""The current step as a list of outermost calls and the top-level operators between them.

A tensor that the step made is only referred to, since a replay makes it again. So the tape holds on to nothing but
what came from outside, and of that only a little.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from ...core import internals, tensors
from ...core.execution import RandomState
from ...core.operators import OperatorInfo
from ...runtime.sites import Site
from . import arguments
from .held_inputs import HeldInputs
from .models import Key, Model
from .provenance import Iteration

MAX_LENGTH = 20_000
CALL_LENGTH = 8  # A call holds about as much memory as this many operators.
MAX_OVERWRITTEN_BYTES = 256 << 10
MAX_OVERWRITTEN_COPIES = 32


class Source:
    """A tensor that an entry returned, or with no entry, one from outside the tape."""

    __slots__ = (
        "device",
        "geometry",
        "gradient_of",
        "held",
        "is_given",
        "is_old",
        "maker",
        "reference",
        "storage",
        "version",
    )

    def __init__(self, tensor: torch.Tensor, entry: Entry | None) -> None:
        self.reference, self.is_given = internals.TensorRef(tensor), entry is None
        self.maker = entry and weakref.ref(entry)  # In a cycle, what the entry holds would wait for the collector.
        has_memory = tensors.has_memory(tensor)
        self.geometry: Any = tensors.geometry(tensor) if has_memory else (id(tensor),)
        self.storage = internals.weak_storage(tensor) if has_memory else None
        self.device, self.version = tensor.device, internals.version_of(tensor)
        self.is_old = entry is None  # Its memory is older than the tape.
        self.held: torch.Tensor | None = None
        self.gradient_of: Any = None  # The geometry of a weight.

    @property
    def entry(self) -> Entry | None:
        return self.maker() if self.maker else None

    @property
    def address(self) -> int:
        return int(self.geometry[0])

    def tensor(self) -> torch.Tensor | None:
        """Its memory may outlive it, under `detach` or `.data`."""
        tensor = self.reference.get()
        if self.storage is None or (tensor is not None and tensors.has_memory(tensor)):
            if self.storage is None or tensors.geometry(tensor) == self.geometry:
                return tensor
        storage = internals.strong_storage(self.storage)
        return None if storage is None else tensors.view_of(storage, self.geometry)

    def has_changed(self) -> bool:
        is_held = self.held is not None and internals.storage_address(self.held) == self.address
        tensor = self.held if is_held else self.reference.get()
        return tensor is not None and internals.version_of(tensor) != self.version


class Use(arguments.Placeholder):
    __slots__ = ("requires_grad", "source")

    def __init__(self, source: Source, requires_grad: bool) -> None:
        self.source, self.requires_grad = source, requires_grad


class Entry:
    info: OperatorInfo | None = None
    callee: Callable[[], Any] | None = None  # Returns what was called, or None once that is gone.
    model: Model | None = None
    is_backward = False
    signature: Any = None
    autocast: tuple[tuple[str, Any], ...] = ()
    backends: dict[str, bool] | None = None
    training = False
    state: dict[Key, Any] | None = None
    global_numbers: Sequence[tuple[dict[str, Any], str, Any]] = ()
    random: RandomState | None = None
    compiled = False
    refusal: str | None = None
    overwritten: tuple[Any, torch.Tensor] | None = None  # A geometry, and what lay there before.
    outputs: list[Source] | None = None  # None until it returns.

    def __init__(self, site: Site | None, phase: str, grad: bool, iteration: Iteration) -> None:
        self.site, self.phase, self.grad, self.iteration = site, phase, grad, iteration
        self.inputs: list[Source] = []
        self.arguments: Any = None

    @property
    def is_call(self) -> bool:
        return self.callee is not None


class Tape:
    def __init__(self, tracked: bool, before: Tape | None = None) -> None:
        self.tracked = tracked  # Whether every operator on it was checked.
        self.entries: list[Entry] = []
        self.length = 0
        self.models: dict[int, Model] = {}
        self.has_graph = self.has_gaps = False
        self.backward_passes: list[Entry] = []  # Those that the present gradients came from.
        self.updates: list[tuple[int, Any]] = []  # How many entries came before each, and its optimizer.
        self.gradients: Callable[[], dict[Any, Any]] | None = None  # The weights' geometries by their gradients'.
        self.snapshot: Any = None  # The memory that has changed since, as it was.
        self.unheld: list[Source] = []  # Inputs on a GPU that are too large to hold.
        self.held: HeldInputs = HeldInputs(before.held if before else None)
        self._by_id: dict[int, Source] = {}
        self._by_geometry: dict[Any, Source] = {}
        self._copies = 0

    def as_it_is_now(self) -> Tape:
        tape = object.__new__(Tape)
        vars(tape).update(vars(self))
        tape.entries, tape.backward_passes, tape.updates = self.entries[:], self.backward_passes[:], self.updates[:]
        return tape

    def add(self, entry: Entry, args: Any, kwargs: dict[str, Any], holds_all: bool = False) -> None:
        def use(tensor: torch.Tensor) -> Use:
            source = self.made(tensor) or self._given(tensor)
            entry.inputs.append(source)
            if holds_all and source.storage is not None and not tensor.requires_grad:
                source.held = self.held.keepable(tensor, source.address)
            return Use(source, tensor.requires_grad)

        entry.arguments = arguments.take_apart((args, kwargs), use, self.held.hold_array)
        self.entries.append(entry)
        self.length += CALL_LENGTH if entry.info is None else 1
        if entry.model is not None:
            self.models[id(entry.model)] = entry.model

    def save_overwritten(self, entry: Entry, target: torch.Tensor) -> None:
        """An operator is about to change `target`. If that is older than the tape, no replay can make it again."""
        made = self.made(target)
        if (made is None or made.is_old) and self._copies < MAX_OVERWRITTEN_COPIES and tensors.has_memory(target):
            if tensors.size_in_bytes(target) <= MAX_OVERWRITTEN_BYTES:
                self._copies += 1
                entry.overwritten = tensors.geometry(target), target.clone()

    def complete(self, entry: Entry, outputs: Iterable[torch.Tensor]) -> None:
        entry.outputs = []
        for tensor in outputs:
            made = Source(tensor, entry)
            made.is_old = any(source.is_old and source.address == made.address for source in entry.inputs)
            entry.outputs.append(made)
            self._by_id[id(tensor)] = self._by_geometry[made.geometry] = made

    def made(self, tensor: torch.Tensor) -> Source | None:
        made = self._by_id.get(id(tensor))
        if made is not None and made.reference() is tensor:
            return made
        return self._by_geometry.get(tensors.geometry(tensor)) if tensors.has_memory(tensor) else None

    def maker(self, tensor: torch.Tensor) -> Entry | None:
        made = self.made(tensor)
        return None if made is None else made.entry

    def live_tensors(self, max_bytes: int, but_from: set[Any]) -> list[torch.Tensor]:
        """What this step computed and the program still has: the only way for a NaN to outlive the tape."""
        found: dict[int, torch.Tensor] = {}
        for made in reversed(self._by_geometry.values()):
            entry = made.entry
            if made.storage is None or made.storage.expired() or made.address in found or entry is None:
                continue
            if (not made.is_old or entry.overwritten is not None) and entry.site not in but_from:
                tensor = made.tensor()
                if tensors.is_checked(tensor) and tensors.size_in_bytes(tensor) <= max_bytes:
                    found[made.address] = tensor
        return list(found.values())[:512]

    def given(self) -> Iterator[torch.Tensor]:
        sources = (source for entry in self.entries for source in entry.inputs if source.is_given)
        return (tensor for source in sources if (tensor := source.reference.get()) is not None)

    def note_update(self, optimizer: Any) -> None:
        self.updates.append((len(self.entries), weakref.ref(optimizer)))
        self.backward_passes, self.gradients = [], None

    def needed_for(self, addresses: Iterable[int], backward: bool, also: Sequence[Entry] = ()) -> list[Entry]:
        """The entries on which this memory depends, and with `backward` all that made or changed gradients."""
        wanted, needed = set(addresses), []
        chosen = {*map(id, also), *map(id, self.backward_passes if backward else ())}
        for entry in reversed(self.entries):
            is_unfinished = entry.outputs is None and entry is self.entries[-1]
            changes_gradients = (
                backward and entry.info and entry.info.written and any(s.gradient_of for s in entry.inputs)
            )
            if (
                is_unfinished
                or changes_gradients
                or id(entry) in chosen
                or any(m.address in wanted for m in entry.outputs or ())
            ):
                needed.append(entry)
                wanted.update(source.address for source in entry.inputs)
        return needed[::-1]

    def _given(self, tensor: torch.Tensor) -> Source:
        source = Source(tensor, None)
        if source.storage is None or isinstance(tensor, torch.nn.Parameter):
            return source
        if self.gradients is not None and not tensor.requires_grad:
            source.gradient_of = self.gradients().get(source.geometry)
        if source.gradient_of is None:
            source.held = self.held.hold(tensor, source.address)
            if source.held is None and tensor.is_cuda:
                self.unheld.append(source)
        return source
