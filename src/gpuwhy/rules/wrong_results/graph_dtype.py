"""compiler: a compiled graph returns bfloat16 where its eager form returns float16, or the reverse."""

from __future__ import annotations

from collections.abc import Iterator

from gpuwhy.analysis.findings import Finding, Fix, Location
from gpuwhy.format import events
from gpuwhy.record.reader import Record

_LOSSES = {"bfloat16": "rounds 8 times as coarsely", "float16": "overflows above 65,504"}


def judge(record: Record) -> Iterator[Finding]:
    for journal, event in record.events(events.GraphDtype):
        found, wanted = event["dtype"], event["eager_dtype"]
        yield Finding(
            kind="wrong-result",
            severity="error",
            title=f"Compiled code returns {found}, where its eager form returns {wanted}",
            cause="compiler",
            location=Location.of(event["site"]),
            module=event["module"],
            phase="forward",
            step=event["step"],
            rank=journal.rank,
            evidence={"dtype": found, "eager_dtype": wanted},
            explanation=[
                f"{found} {_LOSSES[found]}",
                "in torch 2.11, the compiler's cache ignores autocast's dtype, and hands out an earlier run's graph: "
                "https://github.com/pytorch/pytorch/pull/181564",
            ],
            fixes=[Fix("set TORCHINDUCTOR_AUTOGRAD_CACHE=0, or upgrade to torch 2.13")],
            time=event["time"],
        )
