"""The thread, worker or kernel that a stalled job waits for, from the stacks of all its processes.

By default a job has stalled after 60 s without progress, or ten times its longest pause if that is more, and before its
first step after 5 minutes without work. Compiling, moving data, computing, and waiting for the user or for requests
are no stall.
"""

from __future__ import annotations

from typing import Any

from gpuwhy.analysis import stalls
from gpuwhy.analysis.findings import Finding
from gpuwhy.analysis.stalls import Thread
from gpuwhy.format import events
from gpuwhy.rules.form import finding_at

KINDS = ("stall",)
MAX_RELATED = 6
_DOING = {
    "lock": "waits for a lock", "collective": "waits in a collective", "loader": "waits for a batch",
    "others": "waits for another thread or process", "running": "is at",
}  # fmt: skip
_LONG = "see what this line waits for, and give it a timeout; if it is meant to take that long, raise --stall"


def explain(hang: events.Hang, ended: events.HangEnded | None, death: dict[str, Any] | None = None) -> Finding:
    threads, seconds = stalls.awaited(stalls.threads_of(hang)), (ended or hang)["idle"]
    title, lines, fixes = _cause(hang, threads)
    places = (
        {"launched the kernel": hang["launch"]["site"], "the kernel": hang["launch"]["defined"]}
        if hang["launch"]
        else {}
    )
    if death is not None and threads and threads[0].doing in ("others", "loader"):
        title, places = f"A thread died of {death['type']}, and the job waits for it", {"raised it": death["site"]}
        lines = [death["message"].partition("\n")[0][:200]]
        fixes = ["mend that error, and let the thread signal its end in a `finally`, so that the next one shows"]
    places |= {f"{thread.name} {_DOING[thread.doing]}": thread.site for thread in threads[:MAX_RELATED]}
    callers = [frame for frame in threads[0].frames if frame["is_user"]][1:2] if threads else []
    state = f"the job made no progress for {seconds:.0f} s" + ", and then went on" * bool(ended and ended["goes_on"])
    finding = finding_at(
        KINDS[0], "warning", hang, title, {**places, "called from": next(iter(callers), None)}, [state, *lines], fixes
    )
    finding.evidence = {"idle_seconds": seconds, "waiting": [{"who": t.name, "doing": t.doing} for t in threads[:16]]}
    finding.tags = {"live"} if ended and ended["goes_on"] else {"live", "still-stalled"}
    finding.tags |= {"has-a-culprit"} if hang["launch"] or (threads and threads[0].is_worker) else set()
    return finding


def _cause(hang: events.Hang, threads: list[Thread]) -> tuple[str, list[str], list[str]]:
    if hang["launch"]:
        fix = "check the kernel's loops, and any flag, counter or barrier that it waits for"
        return f"The kernel {hang['launch']['launch']} does not end", ["it has begun on the GPU, and not ended"], [fix]
    if hang["empty_fetches"] >= stalls.MANY_EMPTY_FETCHES:
        line = f"the loop has asked for a batch {hang['empty_fetches']:,} times in a row, and got none"
        fix = "check that the dataset is not empty, or smaller than one batch with drop_last=True"
        return "An endless loop over an empty DataLoader", [line], [fix]
    if not threads:
        return "The program makes no progress", _without_stacks(hang["processes"]), [_LONG]
    first = threads[0]
    who, locked = (
        first.name[0].upper() + first.name[1:],
        [t for t in threads if t.doing == "lock" and t.process is first.process],
    )
    if len(locked) > 1:
        fix = "take the locks in the same order in every thread"
        return f"A deadlock: {len(locked)} threads each wait for a lock", [f"{first.name} waits here"], [fix]
    if locked and first.is_worker:
        line = "a worker that is forked while a lock is held gets a locked copy, which nobody releases"
        fix = (
            'start the workers while no thread holds it, make it in the worker, or use multiprocessing_context="spawn"'
        )
        return f"{who} waits for a lock", [line], [fix]
    if locked:
        fix = "release the lock on every path, and use threading.RLock if one thread takes it twice"
        return f"{who} waits for a lock that is never released", [], [fix]
    if first.waits_for_the_gpu:
        fix = "look at the kernels that were launched before this line; under gpuwhy run, one of your own is named"
        return f"{who} waits for the GPU", ["a kernel or a collective before this line holds it up"], [fix]
    if first.doing != "running":
        fix = "check that whatever should answer is still alive, and that it signals its end on every path"
        return f"{who} {_DOING[first.doing]}, and nothing comes", [], [fix]
    if first.process["cpu"] >= stalls.BUSY_CPU:
        return (
            f"{who} is busy in a loop or a long call",
            [],
            ["check that it can end; if it is only long, raise --stall"],
        )
    return f"{who} stands still on this line", [], [_LONG]


def _without_stacks(processes: list[dict[str, Any]]) -> list[str]:
    return [f"process {one['pid']} ({one['name']}) is {one['state']}, at {one['cpu']:.0%} CPU" for one in processes[:6]]
