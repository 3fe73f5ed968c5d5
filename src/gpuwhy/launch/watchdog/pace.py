"""Samples the lines of a process whose steps, or whose calls of a model outside training, have grown slower."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Callable, Iterator
from typing import Any

from gpuwhy.format import events, trends
from gpuwhy.format.heartbeat import Beat
from gpuwhy.launch.watchdog.job import Job
from gpuwhy.machine import stacks
from gpuwhy.probes.runtime import journal

FIRST_STEP, FIRST_READINGS, LEAST_READINGS = 16, 6, 15
SLOWER, AGAIN = 1.25, 1.15  # Than at first, and than at the last sampling.
MAX_SETBACKS = 2  # Among the ten pairs of fifths.
READING_SECONDS = 0.25
MAX_SAMPLINGS, MAX_SECONDS = 24, 30


def watch(job: Job) -> Iterator[None]:
    for _ in itertools.zip_longest(_follow(job, _of_steps), _follow(job, _of_calls)):
        yield


def _of_steps(job: Job, beat: Beat, last: Beat | None) -> tuple[Any, Beat]:
    return beat.pid, beat


def _of_calls(job: Job, beat: Beat, last: Beat | None) -> tuple[Any, Beat]:
    """Each training step begins a new stretch. The heartbeat times only steps, so this goes by our own clock."""
    stretch, is_due = (beat.pid, beat.trains and beat.step), not last or job.now >= last.stepped_at + READING_SECONDS
    cpu = job.cpu_seconds(beat.pid) if is_due else None
    timed = beat._replace(step=beat.progress, stepped_at=job.now, cpu_seconds=cpu or 0.0)
    return stretch, last if last and cpu is None else timed


def _follow(job: Job, read: Callable[[Job, Beat, Beat | None], tuple[Any, Beat]]) -> Iterator[None]:
    """One process is followed, since the ranks of a job keep one pace."""
    stretch, series, sampled_at, samplings = None, trends.Series(), 0.0, 0
    firsts: list[Beat] = []
    last: Beat | None = None
    while not job.has_ended and samplings < MAX_SAMPLINGS:
        yield
        pid = min((pid for pid, beat in job.beats.items() if beat.trains or read is _of_calls), default=0)
        if pid not in job.beats:
            continue
        now, beat = read(job, job.beats[pid], last)
        if now != stretch or (last is not None and beat.step < last.step):
            stretch, series, firsts, sampled_at, last = now, trends.Series(), [], 0.0, None
        if beat.step < FIRST_STEP or (last is not None and beat.step == last.step):
            continue
        series.add(last := beat)
        firsts += [beat] * (len(firsts) < FIRST_READINGS)
        if len(series.rows) <= LEAST_READINGS:
            continue
        names = ("stepped_at", "cpu_seconds", "work", "numbers", "update_seconds")
        seconds, cpu, work, numbers, updating = (_per_step(firsts, series.rows, name) for name in names)
        setbacks = sum(one > later for one, later in itertools.combinations(seconds[1:], 2))
        if seconds[-1] < max(SLOWER * seconds[1], AGAIN * sampled_at, *seconds) or setbacks > MAX_SETBACKS:
            continue
        sampled_at, samplings = seconds[-1], samplings + 1
        steps = [firsts[0].step, *trends.levels([row.step for row in series.rows[1:]])]
        lost = beat.stepped_at - firsts[0].stepped_at - seconds[0] * (beat.step - firsts[0].step)
        lines = yield from stacks.busiest_lines(pid, min(MAX_SECONDS, max(1, round(5 * seconds[-1]))))
        figures: Any = {"steps": steps, "seconds": seconds, "cpu": cpu, "work": work, "lost": lost, "lines": lines}
        figures |= {"numbers": numbers, "updating": updating}
        journal.write(events.Slowed, step=job.beats.get(pid, beat).step, trains=read is _of_steps, **figures)


def _per_step(firsts: list[Beat], beats: list[Beat], name: str) -> list[float]:
    """At the very start, and in each fifth of the time since."""
    early, later = (
        [(getattr(b, name) - getattr(a, name)) / (b.step - a.step) for a, b in itertools.pairwise(some)]
        for some in (firsts, beats)
    )
    return [statistics.median(early), *trends.levels(later)]
