"""compiler: a compiled graph returns bfloat16 where its eager form returns float16, or the reverse."""

from __future__ import annotations

from collections.abc import Iterator

from gpuwhy.analysis.findings import Finding, Fix
from gpuwhy.analysis.inventory import Inventory
from gpuwhy.format import events
from gpuwhy.record.reader import Record
from gpuwhy.rules.form import finding_at
from gpuwhy.rules.wrong_results import messages

_LOSSES = {"bfloat16": "rounds 8 times as coarsely", "float16": "overflows above 65,504"}


def judge(record: Record) -> Iterator[Finding]:
    for journal, event in record.events(events.GraphDtype):
        found, wanted = event["dtype"], event["eager_dtype"]
        title = f"Compiled code returns {found}, where its eager form returns {wanted}"
        lines, fix = [f"{found} {_LOSSES[found]}"], "run this code without torch.compile"
        finding = finding_at("wrong-result", "error", event, title, {"called it": event["site"]}, lines, [fix])
        finding.cause, finding.phase, finding.rank = "compiler", "forward", journal.rank
        finding.evidence = {"dtype": found, "eager_dtype": wanted}
        for fault in Inventory.of(record, journal).stack.faults():
            if fault.swaps_dtype:
                messages.add_known_fault(finding, fault)
                finding.fixes[:0] = map(Fix, fault.fixes)
        yield finding
