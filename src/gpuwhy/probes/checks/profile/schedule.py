"""Opens the window at the program's first step, closes it after enough of them, and saves what it showed."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from time import monotonic_ns, time
from typing import Any

import torch

from ....format import events
from ....format.site import describe_site
from ...core.session import Session
from ...runtime import guard, journal
from . import gpu_clock
from .inputs import Samples
from .inspection import InspectedStep
from .markers import PRIORITIES, Marker, Markers
from .metadata import Metadata
from .sampler import Sampler
from .timer_link import TimerLink
from .unobserved import UnobservedSteps
from .window import LONGEST_NS, Length, Window

# The sampler needs the interpreter lock, and by default Python hands it over only every 5 ms.
SWITCH_SECONDS = 0.0002
MAX_WINDOWS = 6


class Schedule:
    """A set-up may have loops of its own, so a marker of higher priority that comes later gets a new window."""

    def __init__(self, session: Session) -> None:
        self.on = True
        self._session, settings = session, session.settings
        self.metadata = Metadata()
        self.sampler = Sampler(self._on_sample)
        self._settings = settings
        self._not_before = monotonic_ns() + int(settings.after * 1e9)
        self._lock = threading.RLock()
        self._timer, self._markers = TimerLink(), Markers()
        self._window: Window | None = None
        self._windows = 0
        self.inspected: InspectedStep | None = None
        self.samples: Samples | None = None
        self._leader: Marker | None = None
        self._unobserved: UnobservedSteps | None = None
        self._switch_seconds = sys.getswitchinterval()
        self._cuda_started: int | None = None
        self._has_saved = False

    def mark(self, kind: str, subject: Any, call: Any) -> None:
        if (
            self.on
            and not self._session.capturing
            and (self._leader is None or PRIORITIES[kind] >= self._leader.priority)
        ):
            self._safely(self._mark, kind, subject, call)

    def yield_to_torch_profiler(self) -> None:
        """CUPTI serves one tool at a time."""
        self._safely(self._yield)

    def finish(self) -> None:
        self._safely(self._finish)
        self.switch_off()

    def switch_off(self) -> None:
        self.on, self.inspected, self.samples = False, None, None
        self._stop_sampling()

    def _safely(self, action: Callable[..., None], *arguments: Any) -> None:
        try:
            with self._lock:
                if self.on:
                    action(*arguments)
        except Exception as error:
            guard.record_failure("the timing of steps", error)
            self.switch_off()
            self._timer.close(self._session.has_graphs)

    def _mark(self, kind: str, subject: Any, call: Any) -> None:
        marker = self._markers.note(kind, subject, monotonic_ns())
        if self.inspected is not None:
            self._inspect(self.inspected, marker, call)
            return
        if self._window is None and self._should_open(marker):
            self._open(marker.last)
        if self._window is not None:
            self._observe(self._window, marker, subject, call)
        elif marker is self._leader and self._unobserved is not None:
            self._unobserved.note(marker.last)
            if self._unobserved.is_complete():
                self._await_repeats()
            elif self._unobserved.has_first_answer() and not self._timer.has_yielded:
                journal.write(events.Unobserved, steps_ns=self._unobserved.durations_ns(waits=False))

    def _should_open(self, marker: Marker) -> bool:
        has_priority = self._leader is None or marker.priority > self._leader.priority
        if not has_priority or marker.last < self._not_before or self._windows >= MAX_WINDOWS:
            return False
        if self._settings.skip:
            return marker.priority == self._markers.top_priority and marker.count >= self._settings.skip
        return not self._windows or marker.count > 1

    def _open(self, now: int) -> None:
        journal.write(events.Opened)
        self._window, self._windows = Window(now), self._windows + 1
        self._leader = self._unobserved = self.samples = None
        self._switch_seconds = sys.getswitchinterval()
        sys.setswitchinterval(SWITCH_SECONDS)
        self.metadata.open_window(now)
        self.sampler.start()

    def _observe(self, window: Window, marker: Marker, subject: Any, call: Any) -> None:
        self._timer.open()
        self.metadata.note(marker, subject, call)
        window.note(marker)
        self.sampler.hurry()
        if marker.priority == self._markers.top_priority:
            self.sampler.thread = threading.get_ident()
        if window.is_complete(marker, self._length()):
            self.inspected = InspectedStep(marker, window.marks[marker])
            if self._timer.has_yielded or marker.kind in ("graph", "training-graph"):  # There would be nothing to see.
                self._finish_window()

    def _inspect(self, step: InspectedStep, marker: Marker, call: Any) -> None:
        if marker is step.leader and call is not None:
            step.note_call(call)
        if marker is step.leader or marker.priority > step.leader.priority:
            step.is_whole = marker is step.leader and not step.operators.is_full and not step.has_compiled
            self._finish_window()

    def _await_repeats(self) -> None:
        """A mostly frozen model is followed for longer, to see the next epoch."""
        if self.samples is not None:
            self.samples.look()
        if self.samples is None or not self.samples.is_on:
            self._conclude()

    def _finish_window(self) -> None:
        if self._window is not None:
            gpu_clock.await_queued_work()
            self._close(self._window, self._window.best_marker())

    def _length(self) -> Length:
        loader = self.metadata.loader
        return Length.of(
            self._settings.skip, self._settings.steps, loader.get("workers", 0), loader.get("prefetched", 0)
        )

    def _close(self, window: Window, leader: Marker | None) -> None:
        now = monotonic_ns()
        self._stop_sampling()
        self._timer.close(self._session.has_graphs)
        step, self.inspected = self.inspected, None
        leader, marks = (step.leader, step.marks) if step else (leader, window.marks[leader] if leader else [])
        self._window, self._leader = None, leader
        if leader is not None or not self._has_saved:
            self._save(window.opened, now, leader, marks, step.result() if step else None)
        if step is not None and step.is_whole and step.operators.is_mostly_frozen():
            self.samples = Samples(step.operators.calls)
        if leader is not None:
            self._unobserved = UnobservedSteps(self._length())

    def _save(self, opened: int, closed: int, leader: Marker | None, marks: list[int], operators: Any = None) -> None:
        self._has_saved = True
        content = {
            **self.sampler.result(),
            "marks": marks,
            "facts": {**self.metadata.facts(closed), "has_graphs": self._session.has_graphs, "operators": operators},
        }
        journal.write(
            events.Window,
            file=journal.save_file(f"window-{self._windows}.json", journal.encode(content)),
            opened=opened,
            closed=closed,
            warm_up=self._length().warm_up,
            beat=leader.kind if leader else None,
            site=describe_site(leader.site if leader else None),
            yielded=self._timer.has_yielded,
        )

    def _conclude(self) -> None:
        """`is_final` tells the launcher that no better window is to be expected."""
        unobserved, self._unobserved, leader, self.samples = self._unobserved, None, self._leader, None
        if leader is None:
            return
        if unobserved is not None:
            journal.write(events.Unobserved, steps_ns=[] if self._timer.has_yielded else unobserved.durations_ns())
        expected = PRIORITIES["optimizer" if self._session.optimizers or leader.kind == "optimizer" else "model"]
        to_wall = time() - monotonic_ns() / 1e9
        first, last = (moment / 1e9 + to_wall for moment in (leader.first, leader.last))
        journal.write(
            events.Loop,
            steps=leader.count,
            first=first,
            first_ns=leader.first,
            last=last,
            is_final=leader.priority >= expected,
        )

    def _stop_sampling(self) -> None:
        self.sampler.stop()
        if abs(sys.getswitchinterval() - SWITCH_SECONDS) < 2e-6:  # Otherwise the program has set its own.
            sys.setswitchinterval(self._switch_seconds)

    def _on_sample(self, now: int) -> None:
        if self._cuda_started is None and torch.cuda.is_initialized():
            self._cuda_started = now
            self.sampler.hurry()
        window, step = self._window, self.inspected
        if window is not None and not self._session.capturing:
            if now > (step.deadline if step else window.opened + LONGEST_NS):
                self._safely(self._give_up, window)

    def _give_up(self, window: Window) -> None:
        if self._window is window:
            self._close(window, window.best_marker())

    def _yield(self) -> None:
        window, length = self._window, self._length()
        leader = window.best_marker() if window is not None and self._timer.is_open else None
        if window is not None and leader is not None and len(window.marks[leader]) > length.warm_up + length.fewest:
            gpu_clock.await_queued_work()
            self._close(window, leader)
        self._timer.close(self._session.has_graphs)
        self._timer.has_yielded = True

    def _finish(self) -> None:
        self._finish_window()
        if self.samples is not None and not self._session.device_failed:
            self.samples.look()
        if not self._has_saved and self._cuda_started is not None:
            # No marker at all: the native timer kept a window of its own, and the samples give it lines.
            self._save(self._cuda_started, monotonic_ns(), None, [])
        self._conclude()
