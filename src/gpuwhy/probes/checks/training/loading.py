"""What `load_state_dict` loads, and how much of that is left when the model is first used."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ....format import events
from ....format.site import Site, describe_site
from ...core import internals, modules, tensors
from ...core.check import Call
from ...core.context import Context
from ...core.identity_table import IdentityTable
from ...core.session import Session
from ...runtime import journal, sites, sources
from .ledger import Ledger, TrainingCheck

MAX_LOADS = 64


@dataclass
class _Load:
    module: Any  # Weak.
    shapes: tuple[Any, ...]
    loaded: list[tuple[Any, int, Any]]  # Each weight, weakly, with its size and its initialiser's mark.
    facts: dict[str, Any]


class LoadingCheck(TrainingCheck):
    name = "the check of loaded weights"

    def __init__(self, session: Session, ledger: Ledger) -> None:
        super().__init__(session, ledger)
        self.follow(torch.nn.Module, "load_state_dict", self._after_load)
        self.follow(torch.nn.Module, "state_dict", self._after_state)

    def start(self) -> None:
        self._waiting: list[_Load] = []
        self._states = IdentityTable[tuple[Any, int, Any]]()  # Where each was taken, the updates so far, its version.
        self._loads = self._looks = 0

    def _after_state(self, context: Context, result: Any, args: Any, kwargs: Any) -> None:
        if "destination" not in kwargs and type(result) is collections.OrderedDict:
            first = next(iter(result.values()), None)  # It outlives a shallow copy of the dict.
            if isinstance(first, torch.Tensor):
                self._states.set(first, (context.site(), self.ledger.updates, internals.version_of(first)))

    def _after_load(self, context: Context, result: Any, args: Any, kwargs: Any) -> None:
        module, given = args[0], args[1] if len(args) > 1 else kwargs["state_dict"]
        self._loads += 1
        if self._loads > MAX_LOADS or not isinstance(given, Mapping) or modules.is_sharded(module):
            return
        own = {
            f"{path}.{name}"[1:]: weight
            for path, part in modules.named_parts(module)
            for name, weight in internals.parameter_slots(part).items()
            if weight is not None
        }
        if not own or not all(map(tensors.has_memory, own.values())):
            return
        missing = {name for name in result.missing_keys if name in own}
        loaded = {name: weight for name, weight in own.items() if name not in missing}
        aliases = [
            name
            for name in loaded
            if tensors.has_memory(given.get(name)) and given[name].data_ptr() == own[name].data_ptr()
        ]
        is_assigned = bool(kwargs.get("assign", args[3:4] and args[3]))
        renamed = _renamed(
            {name: own[name].shape for name in missing},
            {key: getattr(given.get(key), "shape", None) for key in result.unexpected_keys},
        )
        for weight in loaded.values():
            self.ledger.loaded.set(weight, True)
        first = next(iter(given.values()), None)
        taken_at, updates, version = self._states.get(first) or (None, self.ledger.updates, 0)
        is_edited = taken_at is not None and (internals.version_of(first) or 0) > (version or 0) + 1  # One is the load.
        facts = {
            "taken_at": describe_site(taken_at),
            "has_changed": updates < self.ledger.updates and any(map(self.ledger.trained.get, own.values())),
            "is_merged": not is_edited
            and all(map(self.ledger.start_of, own.values()))
            and _is_merged(taken_at, context.site()),
            "site": describe_site(context.site()),
            "is_direct": sites.in_library() is None,
            "model": type(module).__name__,
            "elements": sum(weight.numel() for weight in own.values()),
            "missing": sum(own[name].numel() for name in missing),
            "renamed": sum(own[name].numel() for name in renamed),
            "own": 0 if is_assigned else sum(own[name].numel() for name in aliases),
            "missing_keys": [*renamed, *(name for name in own if name in missing and name not in renamed)][:3],
            "unexpected_keys": [str(key) for key in (*renamed.values(), *result.unexpected_keys)][:3],
        }
        weights = {id(weight) for weight in loaded.values()}
        # A later load may mend an earlier one.
        self._waiting = [
            one
            for one in self._waiting
            if (other := one.module.get()) is None or weights.isdisjoint(map(id, modules.parameters(other)))
        ]
        marks = [
            (internals.TensorRef(weight), weight.numel(), self.ledger.start_of(weight)) for weight in loaded.values()
        ]
        self._waiting.append(_Load(internals.TensorRef(module), _shapes(module), marks, facts))
        self._looks = 0

    def before_call(self, context: Context, call: Call) -> None:
        if not self._waiting or call.kind != "module" or self._looks > MAX_LOADS:
            return
        self._looks += 1
        root = modules.unwrapped(call.callee)
        weights = modules.parameters(root)
        used = set(map(id, weights))
        for load in self._waiting[:] if weights else ():
            module, replaced = load.module.get(), []
            if module is None and load.shapes == _shapes(root) and not any(map(self.ledger.loaded.get, weights)):
                replaced = [
                    (weight.numel(), self.ledger.start_of(weight))
                    for weight in weights
                    if not self.ledger.trained.get(weight)
                ]
            elif module is None or used.isdisjoint(map(id, modules.parameters(module))):
                continue
            else:
                replaced = [
                    (size, start)
                    for weight, size, mark in load.loaded
                    if (start := self.ledger.start_of(weight.get())) is not mark
                ]
            starts = [(size, start) for size, start in replaced if start is not None and start.is_random]
            self._waiting.remove(load)
            journal.write(
                events.Load,
                **load.facts,
                step=context.step,
                called=describe_site(context.site()),
                replaced=sum(size for size, _ in starts),
                replaced_at=describe_site(starts[0][1].site if starts else None),
                is_rebuilt=module is None,
            )


def _is_merged(taken: Site | None, loaded: Site | None) -> bool:
    """Between the two lines, the program adds to the dict that it loads."""
    if taken is None or loaded is None or taken.file != loaded.file:
        return False
    fills = [site for name in sources.names_read(*loaded[:2]) for site in sources.fillers(loaded.file, name)]
    return any(taken.line < site.line < loaded.line for site in fills)


def _shapes(module: Any) -> tuple[Any, ...]:
    return type(module), *(weight.shape for weight in modules.parameters(module) if tensors.has_memory(weight))


def _renamed(missing: dict[str, Any], unexpected: dict[Any, Any]) -> dict[str, str]:
    """For each missing weight, an unexpected key of its shape whose name differs only by a prefix."""
    by_ending = collections.defaultdict(list)
    for key, shape in unexpected.items():
        by_ending[tuple(str(key).split(".")[-2:]), shape].append(str(key))
    found = {}
    for name in sorted(missing):
        for key in by_ending.get((tuple(name.split(".")[-2:]), missing[name]), ()):
            if (
                f".{key}".endswith(f".{name}")
                or f".{name}".endswith(f".{key}")
                or key.partition(".")[2] == name.partition(".")[2] != name.rpartition(".")[2]
            ):
                found[name] = key
    return found
