"""The report on a search."""

from __future__ import annotations

from typing import Any

from gpuwhy.analysis.findings import Finding, Fix, Location, Missing, Report
from gpuwhy.analysis.wording import duration
from gpuwhy.rules.tuning.diff import diff_of
from gpuwhy.rules.tuning.search import Outcome, Search

_ALWAYS = "A larger batch or another recipe, which change what is learnt; and how a whole run turns out."


def report_on(search: Search, summary: dict[str, Any]) -> Report:
    if search.best is None:
        return Report([], [Missing("Everything: the first trial did not end.")], summary)
    best, plain = search.best, search.plain_step
    kept = [outcome for outcome in search.outcomes if outcome.reason is None]
    gain, what = plain / best.step if kept else 1.0, "losses" if best.trains else "results"
    diff, written = diff_of([outcome.candidate for outcome in kept])
    tuning = {
        "gain": gain,
        "plain_ms": plain * 1e3,
        "tuned_ms": plain * 1e3 / gain,
        "tolerance": search.tolerance,
        "changes": [{**_described(one), "in_diff": one.candidate.name in written} for one in kept],
        "rejected": [
            {**_described(one), "reason": one.reason} for one in search.outcomes if one.reason and one.is_tried
        ],
        "diff": diff,
    }
    steps = f"a step takes {duration(best.step * 1e9)} in place of {duration(plain * 1e9)}"
    headline = f"{gain:.2f} times as fast: {steps}" if kept else f"no gain found: a step takes {duration(plain * 1e9)}"
    spots: list[str] = [f"{one.candidate.name}: {one.reason}." for one in search.outcomes if not one.is_tried]
    spots.append(f"The {what} after the first {len(best.values)} steps. {_ALWAYS}")
    findings = [_finding(outcome, search, what) for outcome in kept]
    return Report(findings, spots, {**summary, "headline": headline, "tuning": tuning})


def _described(outcome: Outcome) -> dict[str, Any]:
    candidate = outcome.candidate
    facts = {"name": candidate.name, "edit": candidate.edit, "location": Location.of(candidate.places[0]["site"])}
    return {**facts, "gain": outcome.gain, "difference": outcome.distance}


def _finding(outcome: Outcome, search: Search, what: str) -> Finding:
    candidate, best, gain = outcome.candidate, search.best, outcome.gain or 1.0
    assert best is not None and outcome.distance is not None
    lines = [f"the {what} moved by {outcome.distance:.2%}"]
    if outcome.distance > search.tolerance:
        lines[0] += ", no more than between runs" + " with other seeds" * candidate.draws_otherwise
    if candidate.name in ("compile", "cuda-graphs"):
        steps = best.compiling / (best.step * (gain - 1))
        lines.append(f"compiling takes {duration(best.compiling * 1e9)}, which {steps:,.0f} steps pay back")
    subject = candidate.name + ", with other changes," * outcome.shares_gain
    finding = Finding("speed-up", "info", f"{subject} makes a step {gain:.2f} times as fast", explanation=lines)
    first, *others = (place["site"] for place in candidate.places)
    others = [site for number, site in enumerate(others) if site not in (first, *others[:number])]
    finding.location = Location.of(first)
    finding.related = list(filter(None, (Location.of(site, "and the same edit here") for site in others)))
    finding.fixes = [Fix(candidate.edit, tested=True)]
    return finding
