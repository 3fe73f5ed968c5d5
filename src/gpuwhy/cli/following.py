"""Shows what a record says while its program still runs, and the whole report at the end.

Of a job's several launchers, each follows only its own part, and one speaks for all.
"""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from gpuwhy.analysis.findings import Finding, Missing, Report
from gpuwhy.cli import output
from gpuwhy.cli.notifying import Notifier
from gpuwhy.errors import GpuwhyError
from gpuwhy.format import events
from gpuwhy.launch.symbols import write_symbols
from gpuwhy.record import job_folder
from gpuwhy.record.folder import EXIT
from gpuwhy.record.merging import open_job
from gpuwhy.record.reader import Record
from gpuwhy.record.trace import Names, trace_paths
from gpuwhy.render import json_report
from gpuwhy.render.reproducer import save_reproducers
from gpuwhy.render.text import Printer, is_same
from gpuwhy.rules import diagnose
from gpuwhy.rules.isolation import own_bug

# How long a program that may be about to end, or the other ranks after one has, are given for it.
PATIENCE_SECONDS = 5.0
_STOPPED, _MEASURED = "stopped", "measured"
# The events that can make a finding.
_URGENT = (
    events.Outcome, events.Mismatch, events.GraphMismatch, events.LayoutMismatch, events.EarlyUse, events.Weights,
    events.Rate, events.Gradients, events.Scaled, events.Updates, events.Average, events.Load, events.Evaluation,
    events.EvalMode, events.LossInput, events.Mixing, events.Dropped, events.Cast, events.Replica, events.Inputs,
    events.Epoch, events.Spike, events.Debugging, events.Growth, events.ProcessGrowth, events.Slowed,
    events.GraphDtype,
)  # fmt: skip


class Voice(NamedTuple):
    is_quiet: bool = False
    is_brief: bool = False  # About a healthy run.
    on_finding: str | None = None


class Follower:
    """Shows each finding as it is found, and has the whole program ended once a process of it was stopped."""

    def __init__(self, record: Record, voice: Voice) -> None:
        self.printer, self._voice = Printer(sys.stderr), voice
        self._notifier = Notifier(voice.on_finding, self._complain) if voice.on_finding else None
        self._told: set[str] = set()
        self._record = record
        self._shared = record.folder.parent if "job" in record.manifest else None
        self._shown: list[Finding] = []
        self._should_end = False
        self._stalls = self._urgent = 0

    def look(self) -> bool:
        """Returns whether to end the program."""
        # Whatever goes wrong here, the program must keep its parent. `finish` meets the problem again and says so.
        with contextlib.suppress(Exception, SystemExit):
            if self._notifier is not None:
                self._notifier.proceed()
            self._look(self._record.refresh())
        return self._should_end

    def finish(self, ending: dict[str, object], json_file: Path | None) -> bool:
        """Returns whether a finding is an error."""
        try:
            return self._finish(ending, json_file)
        finally:
            if self._notifier is not None:
                self._notifier.finish()

    def _finish(self, ending: dict[str, object], json_file: Path | None) -> bool:
        with contextlib.suppress(GpuwhyError):
            self._record.refresh()
        if self._record.exit is None or not self._record.is_intact:
            self._record.exit = ending
            self._record.markers.add("incomplete")
        if self._shared is None:
            return self._conclude(self._report(lambda: self._record), True, json_file)
        deadline = time.monotonic() + PATIENCE_SECONDS * bool(ending["status"])
        while not self._all_have(EXIT) and time.monotonic() < deadline:
            time.sleep(0.25)
        is_last = self._all_have(EXIT)
        speaks = (is_last or bool(ending["status"])) and self._claim(f"reported-{job_folder.count_parts(self._shared)}")
        if speaks or (is_last and json_file is not None):
            return self._conclude(self._report(self._whole), speaks, json_file)
        return self._report(lambda: self._record).has_errors

    def _report(self, read: Callable[[], Record]) -> Report:
        """No failure of gpuwhy's may take the place of the program's own status."""
        try:
            return diagnose(read())
        except GpuwhyError as error:
            spot = Missing(f"Everything: {error}")
        except Exception as error:
            spot = own_bug("The whole report", error)
        record = self._record
        summary = {"command": record.manifest["command"], "record": str(record.folder)}
        summary["exit_status"] = (record.exit or {}).get("status")
        return Report([], [spot], summary, is_unexplained=record.program_failed)

    def _conclude(self, report: Report, speaks: bool, json_file: Path | None) -> bool:
        save_reproducers(report.findings)
        self._tell(report.findings, report)
        if speaks and (not self._voice.is_quiet or any(finding.severity != "info" for finding in report.findings)):
            with contextlib.suppress(OSError, SystemExit):  # Standard error may be a broken pipe or a full disk.
                if self._voice.is_brief and report.verdict == "no-fault-found":
                    self.printer.brief(report)
                else:
                    self.printer.report(report, self._shown + self._shown_by_others(report))
        output.write_json(report, json_file)
        return report.has_errors

    def _shown_by_others(self, report: Report) -> list[Finding]:
        return [f for f in report.findings if self._shared is not None and (self._shared / _mark_of(f)).exists()]

    def _whole(self) -> Record:
        return self._record if self._shared is None else open_job(self._shared)

    def _claim(self, name: str) -> bool:
        return self._shared is None or job_folder.claim(self._shared, name)

    def _all_have(self, name: str) -> bool:
        shared = self._shared
        return shared is None or job_folder.count_parts(shared, name) == job_folder.count_parts(shared)

    def _look(self, has_news: bool) -> None:
        record = self._record
        self._should_end = self._should_end or self._was_stopped()
        urgent = (
            sum(len(record.events(kind)) for kind in (*_URGENT, events.Nonfinite, events.Repeats)) if has_news else 0
        )
        if urgent > self._urgent:
            self._urgent = urgent
            self._show(diagnose(record), _is_sure)
        stalls = max((len(journal.all(events.Stall)) for journal in record.journals.values() if has_news), default=0)
        stalls += len(record.events(events.Hang)) * has_news
        if stalls > self._stalls:
            self._stalls = stalls
            if self._claim(f"stall-{stalls}"):
                time.sleep(1)  # For the other ranks to note where they are.
                record.refresh()
                self._show(diagnose(self._whole()), lambda finding: "idle_seconds" in finding.evidence)

    def _was_stopped(self) -> bool:
        """In any process here, or under another launcher of the job."""
        if self._record.settings.get("keep_going", True):
            return False
        if self._record.events(events.Stopped):
            self._claim(_STOPPED)
            return True
        return self._shared is not None and (self._shared / _STOPPED).exists()

    def _show(self, report: Report, is_due: Callable[[Finding], bool]) -> None:
        findings = [finding for finding in report.findings if is_due(finding) and finding.severity != "info"]
        news = [finding for finding in findings if not any(is_same(finding, shown) for shown in self._shown)]
        save_reproducers(news)
        self._tell(news, report)
        for finding in news:
            if self._claim(_mark_of(finding)):
                self._shown.append(finding)
                self.printer.finding(finding)

    def _tell(self, findings: list[Finding], report: Report) -> None:
        for finding in findings:
            mark = _mark_of(finding, "told")
            if self._notifier is not None and mark not in self._told and self._claim(mark):
                self._told.add(mark)
                self._notifier.tell(json_report.render_one(finding, report))

    def _complain(self, problem: str) -> None:
        with contextlib.suppress(OSError, SystemExit):
            self.printer.line(("gpuwhy: ", "bold"), f"the command of --on-finding {problem}")


def _is_sure(finding: Finding) -> bool:
    """On a rank, a NaN without an origin has most likely come from another."""
    return finding.rank is None or bool(finding.op) if finding.kind == "nonfinite" else "live" in finding.tags


def _mark_of(finding: Finding, what: str = "shown") -> str:
    return f"{what}-{zlib.crc32(repr((finding.kind, finding.severity, finding.location, finding.op)).encode()):08x}"


class ProfileFollower(Follower):
    """Shows the profile once the window has closed, or has the program ended then."""

    def __init__(self, record: Record, voice: Voice, stops: bool) -> None:
        super().__init__(record, voice)
        self._stops = stops
        self._due: float | None = None

    def _look(self, has_news: bool) -> None:
        if self._due is None and self._is_measured() and self._all_have(_MEASURED):
            self._due = time.monotonic() + PATIENCE_SECONDS
        if self._due is not None and not self._stops and time.monotonic() > self._due:
            self._due = float("inf")
            if not self._voice.is_quiet and self._claim("shown-profile"):
                report = diagnose(self._whole())
                self.printer.report(dataclasses.replace(report, not_checked=[]), is_final=False)
        self._should_end = self._stops and self._due is not None

    def _is_measured(self) -> bool:
        """Each rank here has concluded, or the native timer has in a program without torch's steps."""
        record = self._record
        if (record.folder / _MEASURED).exists():
            return True
        done = {journal.name for journal, loop in record.events(events.Loop) if loop["is_final"]}
        traces = {path: path.with_suffix(".names") for path in trace_paths(record.folder)}
        is_native = not record.events(events.Torch) and any("finished" in Names.read(n).others for n in traces.values())
        if not is_native and not (done and done >= {journal.name for journal, _ in record.events(events.Rank)}):
            return False
        for path, names in traces.items():
            write_symbols(path, Names.read(names))
        return job_folder.claim(record.folder, _MEASURED)
