"""What the system shows of a job's processes: their work, their memory and what they wait for."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from gpuwhy.machine import stacks

MAX_PROCESSES = 48
LOOKS, SECONDS_BETWEEN = 3, 0.3
_READS_STANDARD_INPUT = ("0 0x0 ", "63 0x0 ")  # On x86-64 and on Arm.


class Usage(NamedTuple):
    cpu_seconds: float
    moved_bytes: int
    memory: int  # What is its own, and not a file's or shared.


def family_of(root: int) -> list[psutil.Process]:
    try:
        first = psutil.Process(root)
        return [first, *first.children(recursive=True)]
    except psutil.Error:
        return []


def usage_of(family: list[psutil.Process]) -> dict[int, Usage]:
    found = {}
    for process in family:
        with contextlib.suppress(psutil.Error), process.oneshot():
            memory, moved = process.memory_info(), 0
            with contextlib.suppress(psutil.AccessDenied, AttributeError):  # Some kernels keep no such count.
                moved = sum(process.io_counters()[4:])
            if process.status() != psutil.STATUS_ZOMBIE:
                found[process.pid] = Usage(sum(process.cpu_times()[:2]), moved, memory.rss - memory.shared)
    return found


def observe(family: list[psutil.Process]) -> Generator[None, None, list[dict[str, Any]]]:
    """Each process over a few looks, with its threads as they were when last seen."""
    family, began = family[:MAX_PROCESSES], time.monotonic()
    before, looks = usage_of(family), []
    for _ in range(LOOKS):
        until, readers = time.monotonic() + SECONDS_BETWEEN, {one.pid: stacks.threads_of(one.pid) for one in family}
        looks.append((yield from _together(readers)))
        while time.monotonic() < until:
            yield
    after, seconds, found = usage_of(family), time.monotonic() - began, []
    for process in (one for one in family if one.pid in before and one.pid in after):
        threads, problem = max((look[process.pid] for look in reversed(looks)), key=lambda seen: bool(seen[0]))
        first, last = before[process.pid], after[process.pid]
        tops = [[one["frames"][0] for one in look[process.pid][0]] for look in looks if look[process.pid][0]]
        for thread in threads:  # A look fails where frames change meanwhile.
            thread["stands"] = len(tops) > 1 and all(thread["frames"][0] in top for top in tops)
        with contextlib.suppress(psutil.Error):
            found.append(
                {
                    **_identity(process),
                    "cpu": round((last.cpu_seconds - first.cpu_seconds) / seconds, 2),
                    "bytes_a_second": round((last.moved_bytes - first.moved_bytes) / seconds),
                    "memory": last.memory,
                    "growth_a_second": round((last.memory - first.memory) / seconds),
                    "threads": threads,
                    "problem": problem,
                }
            )
    return found


def _together(readers: dict[int, Generator[None, None, Any]]) -> Generator[None, None, dict[int, Any]]:
    results = {}
    while waiting := [pid for pid in readers if pid not in results][: os.cpu_count()]:
        for pid in waiting:
            try:
                next(readers[pid])
            except StopIteration as done:
                results[pid] = done.value
        yield
    return results


def _identity(process: psutil.Process) -> dict[str, Any]:
    facts = {"pid": process.pid, "parent": process.ppid(), "name": process.name(), "state": process.status()}
    facts |= {"rank": None, "listens": False, "reads_input": False, "uses_gpu": False}
    folder = Path(f"/proc/{process.pid}")
    with contextlib.suppress(psutil.AccessDenied, OSError):
        rank = process.environ().get("RANK", "")
        facts["rank"] = int(rank) if rank.isdecimal() else None
        facts["listens"] = any(one.status == psutil.CONN_LISTEN for one in process.net_connections())
        facts["uses_gpu"] = any(os.readlink(one).startswith(("/dev/nvidia", "/dev/dxg")) for one in folder.glob("fd/*"))
    with contextlib.suppress(OSError):
        facts["reads_input"] = (folder / "syscall").read_text().startswith(_READS_STANDARD_INPUT)
    return facts
