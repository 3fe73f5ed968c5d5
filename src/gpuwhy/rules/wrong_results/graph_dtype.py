"""compiler: a compiled graph returns bfloat16 where its eager form returns float16, or the reverse."""

from __future__ import annotations

from collections.abc import Iterator

from gpuwhy.analysis.findings import Finding
from gpuwhy.format import events
from gpuwhy.record.reader import Record
from gpuwhy.rules.form import finding_at

_LOSSES = {"bfloat16": "rounds 8 times as coarsely", "float16": "overflows above 65,504"}


def judge(record: Record) -> Iterator[Finding]:
    for journal, event in record.events(events.GraphDtype):
        found, wanted = event["dtype"], event["eager_dtype"]
        title = f"Compiled code returns {found}, where its eager form returns {wanted}"
        lines = [
            f"{found} {_LOSSES[found]}",
            "in torch 2.11, the compiler's cache ignores autocast's dtype, and hands out an earlier run's graph: "
            "https://github.com/pytorch/pytorch/pull/181564",
        ]
        fix = "set TORCHINDUCTOR_AUTOGRAD_CACHE=0, or upgrade to torch 2.13"
        finding = finding_at("wrong-result", "error", event, title, {"called it": event["site"]}, lines, [fix])
        finding.cause, finding.phase, finding.rank = "compiler", "forward", journal.rank
        finding.evidence = {"dtype": found, "eager_dtype": wanted}
        yield finding
