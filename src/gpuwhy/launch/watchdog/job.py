"""The program's processes and heartbeats, read once for all watches."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from gpuwhy.format import heartbeat
from gpuwhy.format.settings import Settings
from gpuwhy.machine import processes

FRESH_SECONDS, FAMILY_SECONDS = 0.08, 1.0


class Job:
    def __init__(self, root: int, folder: Path, settings: Settings) -> None:
        self.root, self.folder, self.settings = root, folder, settings
        self.has_ended = False
        self.excuses: set[tuple[str, bool]] = set()
        self.family: list[Any] = []
        self.usage: dict[int, processes.Usage] = {}
        self.beats: dict[int, heartbeat.Beat] = {}
        self.now = self.measured_at = 0.0
        self._paths: list[Path] = []

    def cpu_seconds(self, pid: int) -> float | None:
        """Fresher than `usage`."""
        usage = processes.usage_of([one for one in self.family if one.pid == pid]).get(pid)
        return None if usage is None else usage.cpu_seconds

    def refresh(self, in_full: bool = False) -> None:
        if not in_full and time.monotonic() - self.now < FRESH_SECONDS:
            return
        self.now = time.monotonic()
        if in_full or self.now - self.measured_at >= FAMILY_SECONDS:
            self.family, self.measured_at = processes.family_of(self.root), self.now
            self.usage = processes.usage_of(self.family)
        if self.now == self.measured_at or not self._paths:
            paths = self.folder.glob(f"process-*.{heartbeat.SUFFIX}")
            self._paths = [path for path in paths if int(path.name.split("-")[1]) in self.usage]
        self.beats = {beat.pid: beat for path in self._paths if (beat := heartbeat.read(path))}
