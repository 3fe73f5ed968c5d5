"""The wall time of a run in parts that add up, as its busiest process spent it."""

from __future__ import annotations

from gpuwhy.format import events
from gpuwhy.record.reader import Record

_NAMES = {
    "compiling": "compiling", "data": "waiting for data", "training": "training", "evaluation": "evaluation",
    "generation": "rollouts or generation", "saving": "saving",
}  # fmt: skip


def busiest(record: Record) -> events.Time | None:
    """Of ranks, the one that waited most, since the others wait for it inside their training."""

    def weight(event: events.Time) -> float:
        return sum(event["parts"].values()) + sum(pause["seconds"] for pause in event["pauses"].values())

    return max((event for _, event in record.events(events.Time)), key=weight, default=None)


def parts_of(record: Record) -> dict[str, float] | None:
    event, seconds = busiest(record), (record.exit or {}).get("seconds")
    if event is None or seconds is None:
        return None
    threads = next(found for journal in record.journals.values() if event in (found := journal.all(events.Time)))
    began, ended = min(one["began"] for one in threads), max(one["time"] for one in threads)
    parts = {"start-up": max(0.0, began - record.manifest["started"]) + event["parts"].get("start-up", 0.0)}
    parts |= {label: event["parts"][name] for name, label in _NAMES.items() if event["parts"].get(name)}
    if len(threads) > 1:
        parts["other threads"] = max(0.0, ended - began - sum(event["parts"].values()))
    parts["exit"] = max(0.0, seconds - sum(parts.values()))
    return {label: round(part, 3) for label, part in parts.items()}
