"""A statement that calls an out-of-place operator, or changes a copy that it has just made, and keeps nothing.

It counts if the call's input is used again afterwards, as if it had been changed.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpuwhy.analysis.findings import Finding
from gpuwhy.analysis.wording import operator
from gpuwhy.format import events
from gpuwhy.record.reader import Record
from gpuwhy.rules.training.mistake import fields, mistake

KINDS = ("discarded-result",)
_RESHAPES = re.compile(r"view|unsafe_view|permute|transpose|t|(un)?squeeze|expand|cat|repeat|index_select|.*pad.*")
_TIMED = re.compile(r".*mm|.*convolution|.*attention.*|embedding|.*rnn.*")  # As in a warm-up or a benchmark.


def judge(record: Record) -> Iterator[Finding]:
    for _, event in record.events(events.Dropped):
        before, after, op = event["before"], event["after"], operator(event["op"]).strip("_")
        if before["device"] != after["device"] and after["device"] == "cpu":  # That waits for the GPU.
            continue
        earlier, is_in_place = [operator(one).strip("_") for one in event["earlier"]], event["changes_a_copy"]
        fits = before["shape"] == after["shape"] or is_in_place or all(map(_RESHAPES.fullmatch, (op, *earlier)))
        if not fits or op == "clone" or any(map(_TIMED.fullmatch, (op, *earlier))):
            continue
        name = event["name"] or ("to" if op == "to_copy" else op)
        places = {"drops it": event["site"], "uses the unchanged input": event["used"]}
        lines = [f"{name} returns a new tensor, and leaves its input, {before['dtype']} {before['shape']}, as it was"]
        title, fixes = f"The result of {name} is thrown away", ["assign the result: x = …"]
        if is_in_place:
            title, fixes = f"{op}_ changes a copy, which is thrown away", ["assign instead: x[index] = …, or x = …"]
            lines = [f"the same line makes that copy, and leaves {before['dtype']} {before['shape']} as it was"]
        finding = mistake(KINDS[0], event, title, places, lines, fixes, fields(event, "before", "after"))
        finding.op = event["op"]
        yield finding
