"""Time that the run lost in saving, in waiting for data, or in compiling again.

`run` notes it from a twentieth of the run and 2 s, and warns from a tenth and 3 s, or for data from a fifth. On a
GPU, a wait for data counts only by how often the GPU had run out of work at its end. The longest wait is left out,
since a start or a hang is no slow loader. Without training, what is saved is the output, and no checkpoint.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from gpuwhy.analysis import time_account
from gpuwhy.analysis.findings import Finding
from gpuwhy.analysis.wording import counted, duration
from gpuwhy.format import events
from gpuwhy.record.reader import Record
from gpuwhy.rules.form import finding_at

KINDS = ("checkpoint-bound", "input-bound", "retuning")
NOTED, WARNED, WARNED_OF_DATA = (0.05, 2.0), (0.1, 3.0), (0.2, 3.0)  # A share of the run, and seconds.
_LEAST_COUNTS = {"saving": 3, "data": 20, "compiling": 3}


def findings(record: Record) -> Iterator[Finding]:
    event, parts = time_account.busiest(record), time_account.parts_of(record)
    if event is None or parts is None:
        return
    total, trains = sum(parts.values()), "training" in event["parts"]
    for name, pause in sorted(event["pauses"].items(), key=lambda pair: -pair[1]["seconds"]):
        lost = pause["seconds"]
        if name == "data":
            lost = (lost - pause["longest"]) * (1 if event["idle_share"] is None else event["idle_share"])
        levels = NOTED, WARNED_OF_DATA if name == "data" else WARNED
        is_noted, is_warned = (lost >= max(share * total, seconds) for share, seconds in levels)
        if not is_noted or pause["count"] < _LEAST_COUNTS[name] or (name == "saving" and not trains):
            continue
        kind, what, fixes = _advice(name, event)
        lines = [
            f"{counted(pause['count'], what)} took {duration(lost * 1e9)} of the run's {duration(total * 1e9)}",
            f"without that, the run would be up to {total / max(total - lost, 1e-3):.2f} times as fast",
        ]
        title = f"{lost / total:.0%} of the run goes to {'waiting for data' if name == 'data' else name}"
        title += " again" * (name == "compiling")
        finding = finding_at(kind, "warning" if is_warned else "info", event, title, {"": pause["site"]}, lines, fixes)
        finding.evidence = {"seconds": lost, "share": lost / total, "count": pause["count"]}
        finding.time = math.inf  # After the other warnings, which may be its cause.
        yield finding


def _advice(name: str, event: events.Time) -> tuple[str, str, list[str]]:
    if name == "saving":
        fixes = ["save less often", "or save in the background, with torch.distributed.checkpoint.async_save"]
        return "checkpoint-bound", "blocking save", fixes
    if name == "compiling":
        fixes = ["TORCH_LOGS=recompiles says what changed: pass a changing number as a tensor, or pad to a few shapes"]
        return "retuning", "later compile", fixes
    workers = "give the DataLoader workers, as with num_workers=8 and pin_memory=True"
    if event["workers"]:
        workers = f"raise num_workers from {event['workers']}, make __getitem__ cheaper, or "
        workers += "set persistent_workers=True if the dataset is the same in each epoch"
    return (
        "input-bound",
        "wait",
        [workers, "`gpuwhy profile` names the lines inside the loader, and `gpuwhy tune` tries workers"],
    )
