"""The program's models and optimizers, and where their weights' first values came from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ....format.site import Site
from ...core import internals, modules, tensors
from ...core.check import Call, Check, Update
from ...core.context import Context
from ...core.identity_table import IdentityTable
from ...core.modules import weights_of
from ...core.operators import Invocation
from ...core.session import Session
from ...core.storage_table import StorageTable
from ...runtime.patches import transparent

MAX_MODELS = 256
_CONSTANTS = {"zeros", "ones", "full", "fill", "zero", "eye"}


class Start(NamedTuple):
    """Values that an initialiser made."""

    site: Site | None
    is_random: bool
    optimizers: int  # How many had been made before.


@dataclass
class Model:
    site: Site | None  # Of its first call.
    has_trained: bool = False  # It was called in training mode, with gradients.


@dataclass
class Optimizer:
    number: int
    site: Site | None
    stepped_at: Site | None = None
    scheduled_at: Site | None = None
    updates: int = 0


class Ledger(Check):
    name = "the list of models and optimizers"

    def __init__(self, session: Session) -> None:
        self._session = session

    def start(self) -> None:
        self.models = IdentityTable[Model]()
        self.optimizers = IdentityTable[Optimizer]()
        self.trained = IdentityTable[bool]()  # Weights that an optimizer has held.
        self.loaded = IdentityTable[bool]()
        self.made_later = IdentityTable[Start]()  # Weights that are younger than some optimizer, whatever they hold.
        self._starts: StorageTable[Start] = StorageTable()
        self.narrowed_at: Site | None = None  # Where weights were last cast to fewer bits.
        self._count = self.updates = 0

    def on_optimizer(self, context: Context, optimizer: Any) -> None:
        if self.optimizers.get(optimizer) is None:
            self.optimizers.set(optimizer, Optimizer(self._count, context.site()))
            self._count += 1

    def before_update(self, context: Context, update: Update) -> None:
        if self.optimizers.get(update.optimizer) is None:  # It is older than the watch.
            self.optimizers.set(update.optimizer, Optimizer(-1, None))
        entry = self.of(update.optimizer)
        if is_sampled(entry.updates):
            entry.stepped_at = context.site()
            for weight in weights_of(update.optimizer):
                self.trained.set(weight, True)

    def after_update(self, context: Context, update: Update) -> None:
        self.of(update.optimizer).updates += 1
        self.updates += 1

    def before_call(self, context: Context, call: Call) -> None:
        if call.kind != "module":
            return
        model = self.models.get(call.callee)
        if model is None and len(self.models) < MAX_MODELS and not isinstance(call.callee, internals.Loss):
            self.models.set(call.callee, model := Model(context.site()))
        if model is not None and call.grad and not model.has_trained:
            model.has_trained = is_training(call.callee)

    def after_operator(self, context: Context, invocation: Invocation, begun: None) -> None:
        info, output = invocation.info, invocation.output
        if context.depth or not (info.random or info.moves or info.stem in _CONSTANTS or info.stem == "mul"):
            return
        if not tensors.is_checked(output):
            return
        if info.stem == "to_copy" and not invocation.grad and type(invocation.args[0]) is torch.nn.Parameter:
            if output.itemsize < invocation.args[0].itemsize:
                self.narrowed_at = context.site()
        if info.random or info.stem in _CONSTANTS:
            self._starts.set(output, start := Start(context.site(), info.random, self._count))
            if self._count and type(output) is torch.nn.Parameter:
                self.made_later.set(output, start)
        elif info.stem in ("copy", "to_copy", "mul") and self._starts:
            source = invocation.args[info.stem == "copy"]
            if (copied := self.start_of(source)) is not None:
                self._starts.set(output, copied)
            elif info.stem == "copy":
                self._starts.discard(output)

    def of(self, optimizer: Any) -> Optimizer:
        return self.optimizers.get(optimizer) or Optimizer(-1, None)

    def start_of(self, tensor: Any) -> Start | None:
        """None for values that were loaded, copied or computed."""
        return self._starts.get(tensor) if tensors.has_memory(tensor) else None

    def own_optimizers(self) -> list[Any]:
        """Those whose gradients this thread may read."""
        return [optimizer for optimizer, _ in self.optimizers.items() if self._session.may_read_gradients(optimizer)]

    def held(self) -> set[int]:
        return {id(weight) for optimizer, _ in self.optimizers.items() for weight in weights_of(optimizer)}


class TrainingCheck(Check):
    def __init__(self, session: Session, ledger: Ledger) -> None:
        self.session, self.ledger = session, ledger

    def follow(self, owner: Any, name: str, callback: Callable[..., None]) -> None:
        """After each call, the callback gets the context, the result, and the call's args and kwargs."""
        session, callbacks = self.session, [callback]

        @transparent
        def around(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if session.is_running(self) and (context := session.context()) is not None and context.owner is session:
                context.notify(callbacks, result, args, kwargs)
            return result

        session.patches.wrap(owner, name, around)


def is_sampled(count: int) -> bool:
    """The first 8, and then the powers of 4."""
    return count <= 8 or (count & (count - 1) == 0 and count.bit_length() % 2 == 1)


def is_training(module: Any) -> bool:
    return bool(vars(modules.unwrapped(module)).get("training"))


def values_of(tensor: Any) -> torch.Tensor | None:
    """This rank's part of a sharded tensor."""
    found = internals.stored_values(tensor) if isinstance(tensor, torch.Tensor) else None
    return found if tensors.is_checked(found) and not found.is_complex() else None  # type: ignore[union-attr]


def norms_of(found: list[torch.Tensor]) -> list[float]:
    norms = list(map(tensors.norm, found))
    return torch.stack([norm.to(norms[0].device, torch.float64) for norm in norms]).tolist() if norms else []


def spread(items: list[Any], most: int) -> list[Any]:
    """From the last one back, evenly."""
    return items[:: -max(1, -(-len(items) // most))]
