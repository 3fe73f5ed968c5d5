"""Memory that grows with each step.

It counts if every fifth of the run has added to it, 256 MiB in all, and a variable is found that grows with it. Without
one it takes 1 GiB, and inputs that have not grown. A cache or a buffer counts only once it has taken half of the room.
A process without steps, such as a worker, is followed from outside, and counts from a quarter of the room.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpuwhy.analysis.findings import Finding
from gpuwhy.analysis.wording import counted, duration, size
from gpuwhy.format import events, trends
from gpuwhy.record.reader import Record
from gpuwhy.rules.form import finding_at

KINDS = ("memory-growth",)
LEAST_BYTES, LEAST_UNEXPLAINED = 256 << 20, 1 << 30
_FILLS_UP = re.compile(r"(?i)cache|buffer|replay|memory|memo\b")
_FILLS = re.compile(r"\.(append|extend|add|update|put)\(|\+=|\]\s*=[^=]|concat|stack\(")
_NAMES_AND_FIXES = {
    "cycle": ("{} (an itertools.cycle)", "cycle keeps every batch: use `while True: yield from loader`"),
    "cache": ("{} (a functools.cache)", "give the cache a limit, with functools.lru_cache(maxsize=…), or remove it"),
    "figures": ("{}'s list of figures", "call plt.close(figure) once it is saved or logged"),
}


def findings(record: Record) -> Iterator[Finding]:
    lasts = {(journal.name, event["device"]): (journal, event) for journal, event in record.events(events.Growth)}
    firsts: dict[object, Finding] = {}
    for journal, event in lasts.values():
        if (finding := _of_steps(event)) is not None:
            finding.rank = journal.rank
            firsts.setdefault(finding.location, finding)
    for process in {event["pid"]: event for _, event in record.events(events.ProcessGrowth)}.values():
        if (finding := _of_a_process(process)) is not None:
            firsts.setdefault(finding.location, finding)
    yield from firsts.values()


def _of_steps(event: events.Growth) -> Finding | None:
    samples, holder, free = event["samples"], event["holder"], event["free"]
    (first_step, first, began, _), (step, last, now, _) = samples[0], samples[-1]
    grown, sizes = last - first, trends.levels([sample[3] for sample in samples])
    if grown < LEAST_BYTES or not trends.keeps_growing([sample[1] for sample in samples]):
        return None
    holder = holder if holder and (holder["has_graph"] or holder["bytes"] > grown / 8) else None
    has_graph, has_views = (holder is not None and holder.get(fact) for fact in ("has_graph", "has_views"))
    if holder is None and (grown < LEAST_UNEXPLAINED or sizes[-1] > 1.25 * sizes[0]):
        return None
    may_level_off = holder is not None and (holder["is_bounded"] or _FILLS_UP.search(holder["name"]))
    is_collecting = not (event["trains"] or has_views) and (event["device"] == "cpu" or grown < LEAST_UNEXPLAINED)
    if (
        not has_graph
        and (may_level_off or is_collecting or (holder is None and event["device"] == "cpu"))
        and grown < free
    ):
        return None
    where, rate = "GPU" if event["device"] == "cuda" else "Host", grown / max(1, step - first_step)
    seconds_left = free / grown * (now - began)
    lines = [
        f"it rose from {size(first)} at step {first_step} to {size(last)} at step {step}",
        f"the {size(free)} that are free last {free / rate:,.0f} more steps, or {duration(seconds_left * 1e9)}",
    ]
    title, fix = f"{where} memory grows by {size(rate)} a step", "look for a list, hook or total that keeps tensors"
    if holder is not None:
        form, known_fix = _NAMES_AND_FIXES.get(holder.get("kind", ""), ("{}", None))
        name = form.format(holder["name"])
        title = f"{title}, kept by {name}"
        what = (
            "keeps the autograd graph of each step" if has_graph else f"has {counted(holder['count'], 'item')} so far"
        )
        lines.insert(0, f"{name} {what}" + ", each a small view that keeps a much larger tensor" * bool(has_views))
        fix = f"empty {name} when it has been used, or keep only a summary" + ", on the host" * (where == "GPU")
        fix = f"put a .clone() or .copy() of the view into {name}" if has_views else fix
        fix = known_fix or fix
        fix = f"keep .item() or .detach() in {name}, and evaluate under torch.no_grad()" if has_graph else fix
    places = {f"also fills it ({n})": site for n, site in enumerate(holder["sites"] if holder else [])}
    finding = finding_at(KINDS[0], "warning", event, title, places, lines, [fix])
    finding.evidence = {"device": event["device"], "bytes_a_step": rate, "seconds_left": seconds_left, "grown": grown}
    finding.evidence["holder"] = holder and holder["name"]
    finding.tags = {"live"} if has_graph or grown > free / 8 else set()
    return finding


def _of_a_process(event: events.ProcessGrowth) -> Finding | None:
    grown, free, rate = event["grown"], event["free"], event["grown"] / event["seconds"]
    if 3 * grown < free or not grown:
        return None
    busy = [line["site"] for line in event["lines"]]
    places = {
        "runs most": next((site for site in busy if _FILLS.search(site["source"] or "")), busy[0] if busy else None)
    }
    lines = [
        f"it has taken {size(grown)} more in {duration(event['seconds'] * 1e9)}",
        f"at this rate the {size(free)} that are free last {duration(free / rate * 1e9)}",
        *["it was seen from outside, so this is a line that it runs meanwhile"] * bool(busy),
    ]
    title = f"The memory of process {event['pid']} grows by {size(rate)} a second"
    fixes = ["look for a list or cache that is never emptied; in a dataset, keep NumPy arrays and not Python lists"]
    finding = finding_at(KINDS[0], "warning", event, title, places, lines, fixes)
    finding.evidence = {"device": "cpu", "bytes_a_second": rate, "seconds_left": free / rate, "grown": grown}
    finding.tags = {"live"} if grown > free else set()
    return finding
