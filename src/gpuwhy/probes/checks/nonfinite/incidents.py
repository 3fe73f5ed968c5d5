"""Records each distinct origin once, with its experiments, and what then became of the value."""

from __future__ import annotations

import math
import threading
from collections import Counter
from typing import Any

import torch

from ....format import events
from ....format.site import describe_site
from ...core import internals, tensors
from ...core.context import current
from ...core.execution import isolated
from ...core.places import Place
from ...core.session import Session
from ...numerics.norms import Norms
from ...runtime import journal, sites
from .experiments import trials
from .history import History
from .provenance import Kind, Origin, Provenance
from .samples import Samples

MAX_INCIDENTS = 20
_FRAMEWORKS = {"lightning": "lightning", "pytorch_lightning": "lightning", "transformers.trainer": "trainer"}


class Incidents:
    def __init__(self, session: Session, history: History) -> None:
        self._session, self._history = session, history
        self.samples = Samples(session)
        self._ids: dict[Any, int] = {}
        self._events: dict[int, dict[str, Any]] = {}
        self._counts: Counter[bool] = Counter()
        self._trials: dict[int, set[int]] = {}
        self._outcomes: Counter[tuple[int, str, str]] = Counter()
        self._written: set[Any] = set()
        self._first_sizes: dict[int, tuple[Any, float]] = {}
        self._lock = threading.RLock()
        self.snapshot: dict[int, torch.Tensor] = {}  # While a step is examined after its update, the weights before it.

    def note_first_weights(self, weights: list[torch.Tensor], norms: list[float]) -> None:
        if len(self._first_sizes) % 256 + len(weights) >= 256:
            self._first_sizes = {key: known for key, known in self._first_sizes.items() if known[0]() is not None}
        self._first_sizes.update({id(w): (internals.TensorRef(w), norm) for w, norm in zip(weights, norms)})

    def is_open(self, origin: Origin) -> bool:
        return _key(origin) in self._ids

    def open(self, provenance: Provenance, **facts: Any) -> int | None:
        """Experiments run now, while the weights are still those that the faulty call saw."""
        origin = provenance.latest().origin
        is_made_here = origin.kind in (Kind.COMPUTED, Kind.UNLOCATED)  # Data and masks must not crowd those out.
        with self._lock:
            if _key(origin) in self._ids:
                return self._ids[_key(origin)]
            if self._counts[is_made_here] >= MAX_INCIDENTS:
                journal.blind_spot(f"Further sources of NaN or Inf: only the first {MAX_INCIDENTS} are recorded.")
                return None
            self._counts[is_made_here] += 1
            number = self._ids[_key(origin)] = self._counts.total()
            history = (
                [] if origin.kind is Kind.DELIBERATE else self._history.with_names(self._session.modules.tensor_names())
            )
            self._events[number] = {
                "facts": {"weight_growth": self._weight_growth(), "rate": self._rate(), **facts},
                "history": history,
                "framework": _framework(),
            }
            self._write(number, Provenance(origin))
            return number

    def revise(self, origin: Origin) -> None:
        """Of an origin that was unlocated: a later replay has found it, or given up."""
        with self._lock:
            number = self._ids.get(_key(origin))
            if number is not None:
                if origin.found is not None:
                    self._ids.setdefault(_key(origin.found.origin), number)
                self._write(number, origin.found or Provenance(origin))

    def conclude(
        self, provenance: Provenance, reached: str, verdict: str, step: int, site: sites.Site | None, **details: Any
    ) -> None:
        """`reached` is where the value landed, and `verdict` what the program then did. `Outcome` lists both."""
        provenance = provenance.latest()
        incident = self.open(provenance)
        if incident is None:
            return
        with self._lock:
            key = (incident, reached, verdict)
            self._outcomes[key] += 1
            self._trials.setdefault(incident, set()).add(self._session.trial)
            variant = (key, provenance.used, provenance.in_model, details.get("as_array"), details.get("only_tested"))
            if variant in self._written and verdict != "recovered" and not details.get("at_exit"):
                if self._outcomes[key].bit_count() == 1 and verdict == "skipped":  # A kill leaves no time for totals.
                    journal.write(
                        events.Repeats, id=incident, harm=reached, verdict=verdict, count=self._outcomes[key], step=step
                    )
                return
            self._written.add(variant)
        journal.write(
            events.Outcome,
            id=incident,
            harm=reached,
            verdict=verdict,
            step=step,
            site=describe_site(site),
            path=[_describe(place) for place in provenance.hops],
            used=provenance.used,
            in_model=provenance.in_model,
            **details,
        )

    def write_totals(self, step: int) -> None:
        for (incident, reached, verdict), count in list(self._outcomes.items()):
            if count > 1:
                hit = sorted(self._trials[incident])
                journal.write(
                    events.Repeats, id=incident, harm=reached, verdict=verdict, count=count, step=step, trials=hit
                )

    def _write(self, number: int, provenance: Provenance) -> None:
        origin, event, context = provenance.origin, self._events[number], current()
        with isolated(context is None or self._session.is_alone(context)), torch.no_grad():
            experiments = trials.examine(origin, self._session.settings.rescue) if origin.has_inputs() else None
        facts = {name: value for name, value in origin.facts.items() if name != "address"}
        if not event.get("sample") and not self._session.device_failed:
            event["sample"] = self.samples.behind(number, origin, (experiments or {}).get("offenders") or {})
        facts["held_in"] = self._holder(origin.facts.get("address"))
        facts["unseen_code"] = self._session.has_graphs and facts.get("values", {}).get("device", "").startswith("cuda")
        journal.write(
            events.Nonfinite,
            id=number,
            origin=origin.kind.value,
            step=origin.iteration.step,
            **_describe(origin.place),
            related=[{"role": role, **where} for role, site in origin.related if (where := describe_site(site))],
            path=[_describe(place) for place in provenance.hops],
            facts=facts | event["facts"],
            experiments=experiments,
            history=event["history"],
            framework=event["framework"],
            sample=event.get("sample"),
        )

    def _rate(self) -> float | None:
        groups = [group for one in list(self._session.optimizers.values()) for group in one.param_groups]
        return max((group["lr"] for group in groups if type(group.get("lr")) in (int, float)), default=None)

    def _weight_growth(self) -> float | None:
        """How many times larger the weights are than at the first step: the most of any one parameter."""
        known = [(weight, size) for ref, size in self._first_sizes.values() if tensors.is_checked(weight := ref.get())]
        typical = max(sorted(size for _, size in known)[len(known) // 2], 1e-12) if known else 1.0
        now = Norms([self._as_it_was(weight) for weight, _ in known]).values()
        return max(
            (size / max(start, typical) for size, (_, start) in zip(now, known) if not math.isnan(size)), default=None
        )

    def _as_it_was(self, weight: torch.Tensor) -> torch.Tensor:
        saved = self.snapshot.get(internals.storage_address(weight))
        earlier = None if saved is None else tensors.view_of(saved.untyped_storage(), tensors.geometry(weight))
        return weight if earlier is None else earlier

    def _holder(self, address: int | None) -> str | None:
        named = self._session.modules.named_tensors() if address else ()
        return next(
            (name for name, t in named if tensors.has_memory(t) and internals.storage_address(t) == address), None
        )


def _key(origin: Origin) -> Any:
    return origin.kind, origin.place.op, origin.place.site, origin.place.phase


def _describe(place: Place) -> dict[str, Any]:
    return {"op": place.op, "site": describe_site(place.site), "module": place.module, "phase": place.phase}


def _framework() -> str | None:
    """The library whose loop is running the model, if any."""
    for frame in sites.stack():
        module = str(frame.f_globals.get("__name__"))
        found = _FRAMEWORKS.get(module) or _FRAMEWORKS.get(module.partition(".")[0])
        if found:
            return found
    return None
