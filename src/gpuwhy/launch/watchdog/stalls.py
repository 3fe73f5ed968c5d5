"""Reads the stacks of a job that has made no progress for too long."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

from gpuwhy.analysis import stalls
from gpuwhy.format import events, slots
from gpuwhy.launch.watchdog.job import Job
from gpuwhy.machine import processes
from gpuwhy.probes.runtime import journal

BEFORE_THE_FIRST_STEP, LEAST_SECONDS = 300, 60
OF_THE_LONGEST_PAUSE = 10
OVERDUE = 10  # Times the limit, a job that only computes counts as stalled.
SUSPENDED_SECONDS = 5.0
SECOND_LOOK = 1 / 6  # Of the limit.
MAX_STALLS = 16


def watch(job: Job) -> Iterator[None]:
    longest = 0.0
    for _ in range(MAX_STALLS):
        was_told = False
        while not was_told and not job.has_ended:
            seen, began = _progress(job), job.now
            limit = job.settings.stall or (
                max(LEAST_SECONDS, OF_THE_LONGEST_PAUSE * longest) if seen else BEFORE_THE_FIRST_STEP
            )
            was_told = yield from _through_one_pause(job, seen, limit)
            longest = max(longest, (job.now - began) * (bool(seen) and not was_told))


def _through_one_pause(job: Job, seen: int, limit: float) -> Generator[None, None, bool]:
    began = quiet_since = last = job.now
    usage, measured_at, told_at, was_suspect = job.usage, job.measured_at, None, False
    while _progress(job) == seen and not job.has_ended:
        if job.now - last > SUSPENDED_SECONDS:  # By Ctrl-Z, together with the program.
            began = quiet_since = job.now
        if job.measured_at > measured_at:
            is_working = _has_worked(usage, job, job.measured_at - measured_at)
            usage, measured_at = job.usage, job.measured_at
            # A program without torch's steps shows its progress by work alone.
            if is_working and not seen and not job.settings.stall and not _empty_fetches(job):
                if told_at is not None:
                    break
                began = quiet_since = job.now
        if told_at is None and job.now - quiet_since >= limit:
            hang = yield from _examine(job, job.now - began, limit)
            job.refresh(in_full=True)  # A process that has just started may be taking its first steps.
            if _progress(job) != seen or job.has_ended:  # What was seen is not of this pause.
                break
            quiet_since, reason = job.now, stalls.excuse(hang)
            if reason is not None:
                if (reason, not seen) not in job.excuses:
                    job.excuses.add((reason, not seen))
                    journal.write(events.Excused, reason=reason, is_start_up=not seen)
            elif was_suspect or hang["launch"] or not stalls.is_busy(hang):
                journal.write(events.Hang, **hang)
                told_at = began
            else:  # For a moment, one long call looks like a wait for the GPU.
                quiet_since -= (1 - SECOND_LOOK) * limit
            was_suspect = reason is None
        last = job.now
        yield
    if told_at is not None:
        journal.write(
            events.HangEnded, idle=round(job.now - told_at, 1), goes_on=not job.has_ended and _progress(job) >= seen
        )
    return told_at is not None


def _progress(job: Job) -> int:
    return sum(beat.progress for beat in job.beats.values())


def _empty_fetches(job: Job) -> int:
    return max((beat.empty_fetches for beat in job.beats.values()), default=0)


def _has_worked(before: dict[int, processes.Usage], job: Job, seconds: float) -> bool:
    pairs = [(before.get(pid, processes.Usage(0, 0, 0)), after) for pid, after in job.usage.items()]
    return any(stalls.is_at_work(*((b - a) / seconds for a, b in zip(*pair))) for pair in pairs)


def _examine(job: Job, idle: float, limit: float) -> Generator[None, None, dict[str, Any]]:
    launch, empty_fetches = _unfinished_launch(job), _empty_fetches(job)  # As they were before the stacks are read.
    found = yield from processes.observe(job.family)
    return {
        "idle": round(idle, 1),
        "progress": _progress(job),
        "step": max((beat.step for beat in job.beats.values() if beat.step), default=None),
        "trains": any(beat.trains for beat in job.beats.values()),
        "is_overdue": bool(job.beats or any(one["threads"] for one in found))
        and (bool(job.settings.stall) or idle >= OVERDUE * limit),
        "empty_fetches": empty_fetches,
        "launch": launch if launch == _unfinished_launch(job) else None,
        "processes": found,
    }


def _unfinished_launch(job: Job) -> dict[str, Any] | None:
    for path in Path(slots.FOLDER).glob(f"{slots.file_prefix(job.settings.run_id)}*"):
        with contextlib.suppress(OSError):
            if (found := slots.first_violation(path.read_bytes())) and "launch" in found[1]:
                return slots.as_event(found[1])[1]
    return None
