"""The report on a few seconds of a job that gpuwhy did not start."""

from __future__ import annotations

import statistics
from typing import Any

from gpuwhy.analysis import blind_spots, stalls
from gpuwhy.analysis.findings import Finding, Missing, Report
from gpuwhy.analysis.wording import size
from gpuwhy.format import events
from gpuwhy.record.reader import Record
from gpuwhy.rules.form import finding_at
from gpuwhy.rules.job import stuck
from gpuwhy.rules.report import summary_of

LOADER_SHARE = 0.3
MAX_ROWS = 12
_UNSEEN = "Values, results and mistakes in training, and all outside these few seconds: `gpuwhy run` sees those."


def report_on(record: Record) -> Report:
    spots, found = [*blind_spots.of_stacks(record), _UNSEEN], []
    for _, hang in record.events(events.Hang)[-1:]:
        threads, reason = stalls.threads_of(hang), stalls.excuse(hang)
        lines = next((event["lines"] for _, event in record.events(events.Sampled)), [])
        has_moved = len({line["site"]["line"] for line in lines}) > 1 or not all(one.stands for one in threads)
        is_stuck = (
            reason is None and threads and (not has_moved or any(t.doing == "lock" for t in threads) > len(lines[1:]))
        )
        found = [_mismatch(hang, threads) or stuck.explain(hang, None) if is_stuck else _at_work(hang, reason, lines)]
        found[0].explanation += [*map(_process, hang["processes"][:MAX_ROWS]), *_gpus(record)]
    if not found:
        spots.insert(0, Missing("Everything: the process ended before it was seen."))
    return Report(found, spots, {**summary_of(record), "exit_status": None})


def _mismatch(hang: events.Hang, threads: list[stalls.Thread]) -> Finding | None:
    """A rank in a backward pass may be in one of DistributedDataParallel's collectives."""
    mains = [
        one for one in stalls.awaited(threads) if one.facts["is_main"] and not one.is_worker and one.doing != "others"
    ]
    waiting = [one for one in mains if one.doing == "collective"]
    if not waiting or len({str(one.site) for one in mains}) < 2 or any(one.is_worker for one in threads):
        return None
    places = {f"{one.name} {'waits' if one in waiting else 'is'} at": one.site for one in mains}
    lines = [f"they stood there for all the {hang['idle']:.0f} s that were watched"]
    fixes = ["make every rank reach the same collectives in the same order: look for an `if`, or for uneven data"]
    return finding_at(
        "collective-mismatch", "warning", hang, "The ranks wait in different places", places, lines, fixes
    )


def _at_work(hang: events.Hang, reason: str | None, lines: list[dict[str, Any]]) -> Finding:
    in_loader = [line for line in lines if line["part"] == "loader"]
    if (share := sum(line["share"] for line in in_loader)) >= LOADER_SHARE:
        workers = [one.site for one in stalls.threads_of(hang) if one.is_worker]
        places = {"waits for batches": in_loader[0]["site"], "a worker is at": next(iter(workers), None)}
        fixes = ["give the DataLoader more workers, or make __getitem__ cheaper"]
        return finding_at(
            "input-bound", "warning", hang, f"The job waits for data {share:.0%} of the time", places, [], fixes
        )
    places = {f"{line['share']:.0%} of the time ({n})": line["site"] for n, line in enumerate(lines[:4], 1)}
    first = [f"this line has {lines[0]['share']:.0%} of the time"] if lines else []
    fixes = ["for why a step takes as long as it does, start it under `gpuwhy profile`"]
    title = f"The job {reason or 'is running'}" if lines or reason != "computes" else "The job uses the CPU"
    return finding_at("job-state", "info", hang, title, places, first, fixes)


def _process(process: dict[str, Any]) -> str:
    rank, growth = process["rank"], process["growth_a_second"]
    name = f"process {process['pid']} ({process['name']}" + f", rank {rank}" * (rank is not None)
    grows = f", growing by {size(growth)} a second" * (growth >= stalls.BUSY_GROWTH)
    return f"{name}): {process['state']}, {process['cpu']:.0%} CPU, {size(process['memory'])}{grows}"


def _gpus(record: Record) -> list[str]:
    states = [gpu for reading in record.readings() for gpu in reading["gpus"] if gpu["utilisation"] is not None]
    lines = []
    for index in sorted({gpu["index"] for gpu in states}):
        own = [gpu for gpu in states if gpu["index"] == index]
        memory = f", {size(own[-1]['used_bytes'])} in use" if own[-1].get("used_bytes") is not None else ""
        lines.append(f"GPU {index}: {statistics.mean(gpu['utilisation'] for gpu in own):.0f}% busy{memory}")
    return lines
