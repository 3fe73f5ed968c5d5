"""Steps that grow slower on the same work.

It counts if the fifths of the run grow ever slower, a step of the last takes 1.7 times as long as at first, and that
has cost 1 s. No single fifth may bring 70% of the rise, both on a linear and a log scale. The line is one that now
takes a large part of what was added. If the thread had its core for under 60% of the time, that line's call must take a
third of the step. In the model, the backward pass or the loader, which a busy machine slows too, the step must have
tripled without a setback, and outside the loader the thread must have had its core. Without more CPU time, it must take
six times as long. A line of the program's own counts only if the step has also grown 1.4 times against the optimizer's
update, which is the same work throughout.

Calls of a model outside training count once they have tripled. The line must lie outside the model, whose cache may
rightly grow. So must it where the model is given a number that counts the steps. One that grows more slowly may be a
horizon, and excuses every line.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

from gpuwhy.analysis.findings import Finding
from gpuwhy.analysis.wording import duration
from gpuwhy.format import events
from gpuwhy.record.reader import Record
from gpuwhy.rules.form import finding_at

KINDS = ("slowdown",)
LEAST_RATIO, LEAST_RATIO_IN_TORCH = 1.7, 3
LEAST_LOST_SECONDS = 1.0
MORE_WORK = 1.2
OWN_CORE = 0.6
JUMP = 0.7
AGAINST_UPDATE = 1.4


def findings(record: Record) -> Iterator[Finding]:
    found, lines = [], list[dict[str, Any]]()
    for _, event in record.events(events.Slowed):
        lines = event["lines"] or lines  # The program may have ended before it was sampled.
        found.append(_finding({**event, "lines": lines}))
    yield from list(filter(None, found))[-1:]


def _finding(event: events.Slowed) -> Finding | None:
    (first, *_, last), work = event["seconds"], event["work"]
    if last < LEAST_RATIO * first or event["lost"] < LEAST_LOST_SECONDS or work[-1] > MORE_WORK * work[0]:
        return None
    rises = itertools.pairwise(event["seconds"])
    if any(later - one > JUMP * (last - first) and later > one * (last / first) ** JUMP for one, later in rises):
        return None  # A jump, as when other work starts on the machine or on its GPU.
    if event["cpu"][-1] < LEAST_RATIO * event["cpu"][0] and last < 2 * LEAST_RATIO_IN_TORCH * first:
        return None  # It may only be waiting for a core.
    # Threads that spin for a preempted one use more CPU time too, on any line that calls them.
    has_core = event["cpu"][-1] >= OWN_CORE * last
    added = 1 - first / last
    outside = [line for line in event["lines"] if line["part"] is None]
    stands_out = outside and outside[0]["share"] >= added / 3 and (has_core or _share_of_call(outside) >= 1 / 3)
    updating = event.get("updating", [0.0])
    is_uniform = last / first * updating[0] < AGAINST_UPDATE * updating[-1] and updating[0] > 0
    line = outside[0] if stands_out and not is_uniform else None
    if line is None and last >= LEAST_RATIO_IN_TORCH * first and event["seconds"][1:] == sorted(event["seconds"][1:]):
        line = next(iter(event["lines"]), {})
        line = line if line.get("part") == "loader" or has_core else None
    trains = event.get("trains", True)
    if line is None or not (trains or (line and not line["is_in_model"] and last >= LEAST_RATIO_IN_TORCH * first)):
        return None
    numbers, steps = event.get("numbers", [0.0]), event["steps"]
    if numbers[-1] > MORE_WORK * numbers[0]:
        counts_steps = numbers[-1] - numbers[0] >= (steps[-1] - steps[0]) / 2
        if not (counts_steps and line and not line["is_in_model"] and line["part"] in (None, "loader")):
            return None
    paces = ", ".join(f"{duration(s * 1e9)} (step {step:.0f})" for step, s in zip(event["steps"], event["seconds"]))
    ratios = ", ".join(f"{seconds / first:.1f}" for seconds in event["seconds"][1:])
    paces = f"a step took {paces}" if trains else f"outside training, the loop took {ratios} times as long as at first"
    lines = [f"{paces}, on inputs of the same size"]
    lines += [f"this line now takes {line['share']:.0%} of the time"] if line else []
    fix = "it seems to go over all that came before: keep a running figure or a window, or run it less often"
    if re.search(r"\b(cat|concat|concatenate|[hv]stack|np\.append)\(", (line.get("site") or {}).get("source", "")):
        fix = "it seems to copy all that came before: append the parts to a list, and join them once"
    if line.get("part") == "training" or "hook" in str(line):
        fix = "look for a graph that grows: retain_graph=True, a state that is not detached, or a new hook in each step"
    places = {"takes ever longer": line.get("site"), "calls it": line.get("caller")}
    finding = finding_at(
        KINDS[0],
        "warning",
        event,
        f"{'Steps' if trains else 'Calls'} have become {last / first:.1f} times as slow",
        places,
        lines,
        [fix],
    )
    finding.evidence, finding.tags = {"steps": event["steps"], "seconds": event["seconds"]}, {"live"}
    return finding


def _share_of_call(lines: list[dict[str, Any]]) -> float:
    """Of the first line. A sampled caller is part of the loop, and not the call of `main`, so its other lines count."""
    calls = [one["site"] for one in lines if one["site"] in (lines[0]["site"], lines[0]["caller"])]
    return sum(one["share"] for one in lines if one["site"] in calls or one["caller"] in calls)
