"""Joins each recorded origin with what became of it, and folds away the ones that only follow from another."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpuwhy.analysis import sweeps
from gpuwhy.analysis.experiment import Experiment
from gpuwhy.analysis.findings import SEVERITIES
from gpuwhy.analysis.growth import Growth, find_growth
from gpuwhy.analysis.inventory import Inventory
from gpuwhy.format import events
from gpuwhy.knowledge.stack import Stack
from gpuwhy.record.reader import Journal, Record

MANY_SKIPS, SKIPPED_SHARE = 4, 0.1
_GRAVITY = ("weights", "buffers", "assert", "crash", "loss", "readout", "gradients", "decision", "result")


@dataclass
class Incident:
    record: Record
    journal: Journal
    source: events.Nonfinite
    outcome: events.Outcome  # The gravest.
    severity: str
    count: int
    number: int
    spread_to: set[int]
    trials: set[int]  # Those of a sweep in which it happened.

    @property
    def facts(self) -> dict[str, Any]:
        return dict(self.source["facts"])

    @property
    def origin(self) -> str:
        return str(self.source["origin"])

    @property
    def phase(self) -> str | None:
        return self.source["phase"]

    @property
    def framework(self) -> str | None:
        return self.source.get("framework")

    @property
    def is_located(self) -> bool:
        """Weights or state found spoiled after training began have an origin that nobody saw."""
        unseen_state = self.origin == "stored" and self.source["step"] > 0 and not self.facts.get("from_checkpoint")
        unseen_kernel = self.origin == "incoming" and self.facts.get("unseen_code")
        return (
            self.origin not in ("unlocated", "received")
            and not (unseen_state and self.source["history"])
            and not unseen_kernel
        )

    @property
    def sample_line(self) -> dict[str, Any] | None:
        return next(
            (one["site"] for one in self.journal.all(events.SampleLine) if one["id"] == self.source["id"]), None
        )

    @property
    def was_skipped(self) -> bool:
        return self.severity != "error" and self.outcome["verdict"] in ("skipped", "pending")

    @property
    def path(self) -> list[dict[str, Any]]:
        return [*self.source.get("path", []), *self.outcome["path"]]

    @cached_property
    def experiment(self) -> Experiment | None:
        facts = self.source.get("experiments")
        if not facts:
            return None
        return Experiment(facts, self.facts["computed_in"].rpartition(".")[2], self.facts["result"]["dtype"])

    @cached_property
    def stack(self) -> Stack:
        return Inventory.of(self.record, self.journal).stack

    @cached_property
    def growth(self) -> Growth | None:
        return find_growth(self.source["history"], self.source["step"])


def incidents_of(record: Record) -> list[Incident]:
    """An origin that a later replay found is written again under its id."""
    latest: dict[tuple[str, int], tuple[Journal, events.Nonfinite]] = {}
    for journal, event in record.events(events.Nonfinite):
        first = latest.get((journal.name, event["id"]), (journal, event))[1]
        latest[journal.name, event["id"]] = journal, {**event, "time": first["time"]}
    incidents: list[Incident] = []
    for journal, source in latest.values():
        outcomes = [event for event in journal.all(events.Outcome) if event["id"] == source["id"]]
        judged = [
            (severity, event)
            for event in outcomes
            if _is_a_fault(source["origin"], event) and (severity := _severity(record, journal, event, outcomes))
        ]
        if judged:
            judged = [("info" if _is_a_missing_figure(source, event) else one, event) for one, event in judged]
            severity, outcome = min(judged, key=_gravity)
            count = _repeats(journal, outcome)[0]
            trials = {n for e in journal.all(events.Repeats) if e["id"] == source["id"] for n in e.get("trials", [])}
            trials |= {trial["number"] for trial in [sweeps.trial_at(journal, source["step"])] if trial}
            incidents.append(
                Incident(record, journal, source, outcome, severity, count, len(incidents) + 1, set(), trials)
            )
    return _folded(incidents)


def _gravity(judged: tuple[str, events.Outcome]) -> tuple[int, bool, int]:
    severity, outcome = judged
    return SEVERITIES.index(severity), outcome["verdict"] != "stalled", _GRAVITY.index(outcome["harm"])


def _is_a_missing_figure(source: events.Nonfinite, outcome: events.Outcome) -> bool:
    """The mean or the share of a class that is absent, on its way to a nanmean."""
    is_a_share = (source["op"] or "").partition(".")[2] in ("mean", "div")
    return bool(is_a_share and outcome.get("may_be_skipped") and not outcome.get("in_model"))


def _is_a_fault(origin: str, outcome: events.Outcome) -> bool:
    """Data with missing values, placeholders and unused memory may be looked at and passed around."""
    used, in_model = outcome.get("used", True), outcome.get("in_model", True)
    if outcome["harm"] == "buffers":
        return origin not in ("deliberate", "unwritten")
    if outcome["harm"] not in ("readout", "decision") or origin in ("computed", "unlocated", "received"):
        return True
    if outcome.get("only_tested"):
        return origin != "deliberate"
    return bool(used and (in_model or (origin != "deliberate" and not outcome.get("as_array", True))))


def _severity(
    record: Record, journal: Journal, outcome: events.Outcome, all_outcomes: list[events.Outcome]
) -> str | None:
    later = all_outcomes[all_outcomes.index(outcome) + 1 :]
    verdict, only_tested = outcome["verdict"], outcome.get("only_tested")
    if verdict == "stalled":
        return None if any(event["verdict"] == "recovered" for event in later) else "error"
    if verdict == "pending":
        # Until the program goes on or ends, nobody knows whether it will skip that step.
        if any(event["harm"] == outcome["harm"] for event in later) or not (record.exit or journal.last(events.End)):
            return None
        return "error" if record.program_failed or journal.last(events.Crash) else "info" if only_tested else "warning"
    if only_tested:  # The program expects a bad step now and then, but not that many.
        count, step = _repeats(journal, outcome)
        is_frequent = count >= max(MANY_SKIPS, SKIPPED_SHARE * step)
        return None if verdict != "skipped" else "warning" if is_frequent else "info"
    if verdict == "harmed" and outcome.get("as_array") and not outcome["in_model"]:
        return "warning"  # It may yet be masked, as by nanmean.
    return {"harmed": "error", "skipped": "warning", "suspicious": "warning"}.get(verdict)


def _repeats(journal: Journal, outcome: events.Outcome) -> tuple[int, int]:
    """How often it had happened, and by which step."""
    same = [event for event in journal.all(events.Repeats) if _key(event) == _key(outcome)]
    return (same[-1]["count"], same[-1].get("step", 0)) if same else (1, 0)


def _key(event: events.Outcome | events.Repeats) -> tuple[int, str, str]:
    return event["id"], event["harm"], event["verdict"]


def _folded(incidents: list[Incident]) -> list[Incident]:
    kept: list[Incident] = []
    for incident in sorted(incidents, key=lambda i: (not i.is_located, i.source["step"], not i.facts.get("born_here"))):
        root = next((other for other in kept if _follows_from(incident, other)), None)
        if root is None:
            kept.append(incident)
            continue
        if incident.severity == "error" and root.severity != "error":
            root.severity, root.outcome = "error", incident.outcome
        root.trials |= incident.trials if incident.journal is root.journal else set()
        rank = incident.journal.rank
        if rank is not None and rank != root.journal.rank:
            root.spread_to.add(rank)
    return kept


def _follows_from(incident: Incident, root: Incident) -> bool:
    def line(event: events.Outcome | events.Nonfinite) -> Any:
        return event["site"] and (event["site"]["file"], event["site"]["line"])

    same_source = all(incident.source[key] == root.source[key] for key in ("op", "phase", "origin"))
    if same_source and line(incident.source) == line(root.source):
        return True
    if incident.journal is root.journal and incident.growth and root.growth:
        return incident.growth.began_at <= root.source["step"]  # One divergence overflows in several places.
    if incident.is_located:
        return False
    if incident.journal is not root.journal:
        return incident.journal.rank is not None and incident.source["step"] >= root.source["step"]
    # The same effect, seen again in the steps that were inspected after it.
    effects = [event for event in root.journal.all(events.Outcome) if event["id"] == root.source["id"]]
    return any(line(effect) == line(incident.outcome) for effect in effects)
