"""Which weights get gradients, which an optimizer holds, and which change."""

from __future__ import annotations

import collections
from dataclasses import dataclass, field
from typing import Any

import torch

from ....format import events
from ....format.site import Site, describe_site
from ...core import internals, modules
from ...core.check import Backward, Update
from ...core.context import Context
from ...core.identity_table import IdentityTable
from ...core.modules import weights_of
from ...runtime import crashes, journal
from .ledger import TrainingCheck, is_sampled, norms_of, spread, values_of
from .places import Place, places_of

FIRST_CENSUS, EAGER_CENSUSES, LEAST_GAP = 8, 8, 32
MAX_WALKED_NODES = 50_000
MAX_MEASURED = 512
MAX_GROUPS = 16


@dataclass
class _Held:
    """An optimizer's weights that have had no gradient so far, or none but zeros."""

    starved: IdentityTable[bool] = field(default_factory=IdentityTable)
    flat: IdentityTable[bool] = field(default_factory=IdentityTable)
    groups: int = 0
    passes_before: int = 0  # Those say nothing of this optimizer.
    has_fed: bool = False
    had_gradients: bool = False  # After some backward pass.
    was_given: bool = False  # At some update, if only zeros.


class CoverageCheck(TrainingCheck):
    name = "the census of weights"

    def start(self) -> None:
        self._held = IdentityTable[_Held]()
        self._reached = IdentityTable[float]()  # Weights in no optimizer, each with its norm when it was first seen.
        self._norms = IdentityTable[float]()  # The same for those that get no gradient.
        self._firsts = IdentityTable[float]()  # And for a few of each optimizer's.
        self._passes = self._all_passes = self._updates = self._trial = self._news_at = self._censuses = 0
        self._backward_at: Site | None = None
        self._cleared_at: Site | None = None
        self._last: Any = None  # The optimizer that stepped last, weakly.
        self._has_written = self._has_news = self._is_among_many = self._is_outdated = False
        self._named: set[int] = set()  # By the last census.
        self._census_at = 0

    def on_optimizer(self, context: Context, optimizer: Any) -> None:
        if self._held.get(optimizer) is None:
            self._held.set(optimizer, _Held(passes_before=self._all_passes))

    def before_backward(self, context: Context, backward: Backward) -> None:
        if not backward.accumulates:
            return
        if self._trial != self.session.trial:
            self._trial, self._passes = self.session.trial, 1
        self._passes += 1
        self._all_passes += 1
        if is_sampled(self._passes - 1) and len(self.ledger.optimizers):
            self._backward_at, held = context.site(), self.ledger.held()
            leaves = [
                one for one in _leaves(backward.roots) if id(one) not in held and isinstance(one, torch.nn.Parameter)
            ]
            _measure(self._reached, leaves)

    def after_backward(self, context: Context, backward: Backward, gradients: Any) -> None:
        if backward.accumulates and self._passes <= FIRST_CENSUS:
            for optimizer in self.ledger.own_optimizers():
                entry = self._held.get(optimizer) or self._held.set(optimizer, _Held())
                given = [weight for weight in weights_of(optimizer) if weight.grad is not None]
                entry.had_gradients |= bool(given)
                _measure(self._firsts, spread(given, 4) if self._passes == 1 else [])
        if not self._updates and self._passes >= 16 and is_sampled(self._passes):
            self._census(context)

    def on_scaler_skip(self, context: Context, has_gradients: bool) -> None:
        self._firsts = IdentityTable()

    def before_zero_grad(self, context: Context) -> None:
        if self._updates < FIRST_CENSUS:
            self._cleared_at = context.site()

    def before_update(self, context: Context, update: Update) -> None:
        optimizer = update.optimizer
        entry, updates = (
            self._held.get(optimizer) or self._held.set(optimizer, _Held()),
            self.ledger.of(optimizer).updates,
        )
        if not updates:
            for weight in (weight for weight in weights_of(optimizer) if weight.requires_grad):
                entry.starved.set(weight, True)
                entry.flat.set(weight, True)
        for weight in entry.starved.keys() if len(entry.starved) else ():
            if weight.grad is not None:
                entry.starved.discard(weight)
                if updates > FIRST_CENSUS:
                    entry.flat.discard(weight)
                    entry.has_fed = True
                self._has_news, self._news_at = self._has_written, self._updates + 1
                self._is_outdated |= id(weight) in self._named
                self._is_among_many = len(entry.starved) > MAX_MEASURED
        self._has_news |= self._has_written and entry.groups != len(optimizer.param_groups)
        entry.groups, self._last = len(optimizer.param_groups), internals.TensorRef(optimizer)
        if not is_sampled(updates):
            return
        if not entry.has_fed:  # A weight may have been thawed since.
            for weight in (weight for weight in weights_of(optimizer) if weight.grad is not None):
                entry.flat.set(weight, True)
        given = [(weight, values_of(weight.grad)) for weight, _ in entry.flat.items() if weight.grad is not None]
        entry.was_given |= bool(given)
        sizes = iter(norms_of([values for _, values in given if values is not None]))
        for weight, values in given:
            if values is None or next(sizes) != 0:
                entry.flat.discard(weight)
                entry.has_fed = True
        if updates == 1:
            _measure(self._norms, [weight for weight, _ in entry.flat.items()])

    def after_update(self, context: Context, update: Update) -> None:
        self._updates += 1
        updates = self.ledger.of(update.optimizer).updates
        # Among thousands of experts, most steps bring a first gradient, and only a named one changes a conclusion.
        waits = self._news_at == self._updates or self._is_among_many
        is_due = self._is_outdated and self._updates >= self._census_at + LEAST_GAP
        has_news = self._has_news and (not waits or is_due or self._censuses < EAGER_CENSUSES)
        if updates == FIRST_CENSUS // 2 or (updates >= FIRST_CENSUS and (has_news or is_sampled(updates))):
            self._censuses += 1
            self._census(context)

    def close(self, context: Context) -> None:
        """Once the training's function has returned, its objects are gone, and the last census stands."""
        is_whole = len(self.ledger.optimizers) if self._last is None else self._last.get() is not None
        if is_whole and len(self.ledger.models) and not self.session.device_failed and not crashes.has_crashed():
            self._census(context)

    def _census(self, context: Context) -> None:
        optimizers, self._has_news = self.ledger.optimizers.items(), False
        entries = [(optimizer, facts, self._held.get(optimizer) or _Held()) for optimizer, facts in optimizers]
        held = self.ledger.held()
        outside = [one for one, _ in self._reached.items() if id(one) not in held and not self.ledger.trained.get(one)]
        states = [("outside", one) for one in _unchanged(self._reached, outside)]
        for optimizer, _, entry in entries:
            unfed = [one for one, _ in entry.flat.items() if one.requires_grad and entry.has_fed]
            unchanged = _unchanged(self._norms, unfed, may_decay=self.session.may_read_gradients(optimizer))
            states += [("starved" if entry.starved.get(one) else "flat", one) for one in unchanged]
        if not (states or self._has_written or not all(entry.has_fed for _, _, entry in entries)):
            return
        self._has_written, places = True, places_of(self.ledger)
        groups = self._groups(states, places, held)
        self._named = {number for group in groups for number in group["ids"]}
        self._is_outdated, self._census_at = False, self._updates
        journal.write(
            events.Weights,
            step=context.step,
            passes=self._all_passes - min((entry.passes_before for _, _, entry in entries), default=0),
            backward=describe_site(self._backward_at),
            cleared=describe_site(self._cleared_at),
            optimizers=[self._describe(optimizer, entry, places) for optimizer, _, entry in entries][:MAX_GROUPS],
            groups=groups,
        )

    def _describe(self, optimizer: Any, entry: _Held, places: dict[int, Place]) -> dict[str, Any]:
        facts, weights = self.ledger.of(optimizer), weights_of(optimizer)
        return {
            "type": type(optimizer).__name__,
            "site": describe_site(facts.site),
            "stepped": describe_site(facts.stepped_at),
            "updates": facts.updates,
            "weights": len(weights),
            "trainable": sum(weight.requires_grad for weight in weights),
            "in_models": sum(id(weight) in places for weight in weights),
            "had_gradients": entry.had_gradients,
            "was_given": entry.was_given,
            "has_fed": entry.has_fed,
            "is_unchanged": not facts.updates and bool(_unchanged(self._firsts, weights)),
            "shares": any(map(self.ledger.trained.get, weights)) and not facts.updates,
        }

    def _groups(self, states: list[tuple[str, Any]], places: dict[int, Place], held: set[int]) -> list[dict[str, Any]]:
        groups = collections.defaultdict(list)
        newest = max((facts.number for _, facts in self.ledger.optimizers.items()), default=-1)
        for state, weight in states:
            if (place := places.get(id(weight))) is not None:
                start = self.ledger.start_of(weight)
                birth = self.ledger.made_later.get(weight) or start
                is_later = birth is not None and birth.optimizers > newest >= 0
                is_dead = state == "starved" and modules.is_never_named(place.root, place.name)
                groups[state, id(place.root), place.container, is_later, is_dead].append((weight, place, start))
        described = []
        for (state, _, container, is_later, is_dead), members in list(groups.items())[:MAX_GROUPS]:
            place, starts = members[0][1], [start for _, _, start in members if start is not None]
            own, birth = modules.parameters(place.root), self.ledger.made_later.get(members[0][0])
            described.append(
                {
                    "state": state,
                    "names": [place.name for _, place, _ in members[:8]],
                    "ids": [id(weight) for weight, _, _ in members[:64]],
                    "count": len(members),
                    "model": type(place.root).__name__,
                    "model_weights": len(own),
                    "model_held": sum(id(weight) in held for weight in own),
                    "called": describe_site(place.model.site),
                    "made": describe_site(birth.site if birth else starts[0].site if starts else None),
                    "initial": sum(not self.ledger.loaded.get(weight) for weight, _, start in members if start),
                    "is_loaded": any(self.ledger.loaded.get(weight) for weight, _, _ in members),
                    "is_training": place.model.has_trained and all(one.owner.training for _, one, _ in members),
                    "is_sharded": modules.is_sharded(place.root),
                    "container": container,
                    "is_later": is_later,
                    "is_never_named": is_dead,
                }
            )
        return described


def _leaves(roots: Any) -> list[torch.Tensor]:
    waiting = [root.grad_fn for root in roots if getattr(root, "grad_fn", None) is not None]
    seen, found = set(waiting), []
    while waiting and len(seen) < MAX_WALKED_NODES:
        for node, _ in waiting.pop().next_functions:
            if node is not None and node not in seen:
                seen.add(node)
                if type(node).__name__ == "AccumulateGrad":
                    found.append(node.variable)
                else:
                    waiting.append(node)
    return found


def _measure(table: IdentityTable[float], weights: list[torch.Tensor]) -> None:
    new = [one for one in weights if table.get(one) is None and values_of(one) is not None][: MAX_MEASURED - len(table)]
    for weight, norm in zip(new, norms_of(list(map(values_of, new)))):
        table.set(weight, norm)


def _unchanged(table: IdentityTable[float], weights: list[torch.Tensor], may_decay: bool = False) -> list[torch.Tensor]:
    """Weight decay shrinks a weight whose gradient is zero."""
    known = [one for one in weights if table.get(one) is not None and values_of(one) is not None]
    pairs = zip(known, norms_of(list(map(values_of, known))))
    return [one for one, norm in pairs if norm == table.get(one) or (may_decay and one.grad is not None)]
