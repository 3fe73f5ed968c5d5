"""Keeps the process's heartbeat."""

from __future__ import annotations

import math
import mmap
import os
from time import perf_counter, thread_time, time
from typing import Any

from ....format import heartbeat
from ...core.check import Call, Check, Update
from ...core.context import Context
from ...core.session import Session
from ...runtime import journal


class HeartbeatCheck(Check):
    name = "the heartbeat"

    def __init__(self, session: Session) -> None:
        self._session = session

    def start(self) -> None:
        self._memory: Any = None
        self._pid, self._progress, self._step, self._trains, self._empty = os.getpid(), 0, 0, False, 0
        self._times, self._loss, self._pace = (0.0, 0.0), math.nan, 0.0
        self._update_began = self._update_seconds = 0.0

    def before_call(self, context: Context, call: Call) -> None:
        self._beat()

    def on_batch(self, context: Context, iterator: Any) -> None:
        self._empty += 1
        if self._empty % 64 == 0:
            self._beat(progress=0)

    def after_batch(self, context: Context, batch: Any) -> None:
        self._empty = 0
        self._beat()

    def on_loss(self, context: Context, step: int, loss: float, site: Any) -> None:
        self._loss = loss

    def before_update(self, context: Context, update: Update) -> None:
        self._update_began = perf_counter()

    def after_update(self, context: Context, update: Update) -> None:
        self._update_seconds += perf_counter() - self._update_began if self._update_began else 0.0
        self._update_began = 0.0

    def after_step(self, context: Context) -> None:
        now, last = time(), self._times[0]
        if last:
            self._pace += (now - last - self._pace) * (0.1 if self._pace else 1)
        self._step, self._trains, self._times = context.step, context.clock.trains, (now, thread_time())
        self._beat()

    def _beat(self, progress: int = 1) -> None:
        self._progress += progress
        if self._memory is None:
            self._memory = self._map()
        session, calls = self._session, self._session.signatures
        counts = (self._pid, self._progress, self._step, self._trains, calls.work, calls.numbers, self._empty)
        figures = (*self._times, self._loss, self._pace, self._update_seconds)
        heartbeat.LAYOUT.pack_into(self._memory, 0, *counts, session.gpu_bytes, *figures)

    def _map(self) -> Any:
        """The file is written out first, since a full disk would show as SIGBUS in a mapping."""
        blank = bytearray(heartbeat.LAYOUT.size)
        if self._session.is_block or not journal.save_file(heartbeat.SUFFIX, bytes(blank)):
            return blank
        try:
            with open(journal.path_of(heartbeat.SUFFIX), "r+b") as file:
                return mmap.mmap(file.fileno(), 0)
        except OSError:  # Some network file systems cannot map.
            return blank


make = HeartbeatCheck
