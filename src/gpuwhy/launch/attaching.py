"""Watches a job that gpuwhy did not start, for a few seconds and only by reading."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any, TypeVar

import psutil

from gpuwhy.analysis import stalls
from gpuwhy.errors import GpuwhyError
from gpuwhy.format import events
from gpuwhy.machine import processes, stacks
from gpuwhy.machine.monitor import Monitor
from gpuwhy.probes.runtime import journal
from gpuwhy.record.folder import READINGS

SAMPLED_SECONDS = 4
_LAUNCHERS = re.compile(r"torchrun|torch\.distributed\.(run|launch)|accelerate|deepspeed|mpirun|mpiexec|orterun")
Result = TypeVar("Result")


def root_of(pid: int) -> psutil.Process:
    """From a rank or a worker, up to what started them all."""
    try:
        process = psutil.Process(pid)
        while (parent := process.parent()) is not None and parent.pid not in (1, os.getpid(), os.getppid()):
            words = process.cmdline()
            is_child = (words == parent.cmdline() and "python" in process.exe()) or "--multiprocessing-fork" in words
            if not is_child and not ("RANK" in process.environ() and _LAUNCHERS.search(" ".join(parent.cmdline()[:4]))):
                break
            process = parent
    except psutil.AccessDenied:
        pass
    except (psutil.NoSuchProcess, OverflowError) as error:
        raise GpuwhyError(f"there is no process {pid}. `pgrep -af python` lists those that run Python.") from error
    return process


def observe(root: int, folder: Path) -> None:
    monitor, began = Monitor(folder / READINGS), time.monotonic()
    journal.move_to(str(folder))
    try:
        family = [one for one in processes.family_of(root) if os.getpid() not in (one.pid, one.ppid())]
        hang: dict[str, Any] = {"processes": _finish(processes.observe(family))}
        if not hang["processes"]:
            return
        mains = [one for one in stalls.threads_of(hang) if not one.is_worker]
        busiest = min(mains, key=lambda one: (one.doing == "others", -one.process["cpu"]), default=None)
        if busiest is not None:
            journal.write(events.Sampled, lines=_finish(stacks.busiest_lines(busiest.process["pid"], SAMPLED_SECONDS)))
        if stalls.is_busy(hang):  # For a moment, one long call looks like a wait for the GPU.
            hang["processes"] = _read_again(family, hang["processes"])
        unknown = {
            "progress": 0,
            "step": None,
            "trains": False,
            "is_overdue": False,
            "empty_fetches": 0,
            "launch": None,
        }
        journal.write(events.Hang, **hang, **unknown, idle=round(time.monotonic() - began, 1))  # type: ignore[arg-type]
    finally:
        journal.move_to("")
        monitor.close()


def _read_again(family: list[psutil.Process], before: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A thread stands only if it stood in the same place before."""
    stood = [(one["pid"], thread["frames"][0]) for one in before for thread in one["threads"] if thread["stands"]]
    after = _finish(processes.observe(family))
    for process in after:
        for thread in process["threads"]:
            thread["stands"] &= (process["pid"], thread["frames"][0]) in stood
    return after or before


def _finish(task: Generator[None, None, Result]) -> Result:
    while True:
        try:
            next(task)
        except StopIteration as done:
            return done.value
        time.sleep(0.01)
