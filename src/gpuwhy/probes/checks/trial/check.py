"""Times each step of a trial, and keeps its loss or a sample of its result."""

from __future__ import annotations

import itertools
import linecache
import random
import re
import sys
from time import perf_counter
from typing import Any

import torch

from ....format import events
from ...core import internals, tensors
from ...core.check import Backward, Call, Check, Update
from ...core.context import Context
from ...core.internals import compiler
from ...core.session import Session
from ...runtime import journal, sites
from .changes import Changes
from .survey import Survey

WARM_UP, LEAST_STEPS, USUAL_STEPS, MOST_STEPS = 3, 12, 60, 3000
LEAST_SECONDS, MOST_SECONDS = 1.5, 8.0
WAIT_FOR_TRAINING = 30.0
SAMPLED_ELEMENTS, SAMPLED_STEPS = 256, 64
_TRAINS = re.compile(r"\.(backward|fit|train)\(|\boptim")


class TrialCheck(Check):
    name = "the trial"

    def __init__(self, session: Session) -> None:
        self._session, self._survey = session, Survey(session)
        self._changes = Changes(session, set(session.settings.changes))
        _seed(0)  # Trials of a program that does not seed itself must still be alike.

    def start(self) -> None:
        self._marks: list[Any] = []
        self._losses: list[torch.Tensor] = []
        self._results: list[torch.Tensor] = []
        self._began = 0.0
        self._waits_until: float | None = None  # For training to begin, once an evaluation has made enough steps.
        self._has_begun = self._is_done = self._trains = False

    def on_batch(self, context: Context, iterator: Any) -> None:
        self._survey.before_fetch(iterator)

    def after_fetch(self, context: Context) -> None:
        self._survey.after_fetch()

    def on_optimizer(self, context: Context, optimizer: Any) -> None:
        self._survey.note_optimizer(optimizer)
        self._reseed()

    def before_call(self, context: Context, call: Call) -> None:
        self._reseed()
        if call.kind == "module" and self._survey.before_call(call):
            self._changes.apply_to_model(call.callee)

    def after_call(self, context: Context, call: Call) -> None:
        self._survey.after_call(call)
        if not context.clock.trains and len(self._results) < SAMPLED_STEPS:
            for result in itertools.islice(filter(tensors.is_checked, tensors.inside(call.output)), 1):
                values = tensors.as_real(result.detach()).reshape(-1)
                self._results.append(values[:: 1 + len(values) // SAMPLED_ELEMENTS].to(torch.float32, copy=True))

    def before_backward(self, context: Context, backward: Backward) -> None:
        if backward.accumulates and not self._trains:
            self._trains, self._marks, self._waits_until = True, [], None
        loss = backward.roots[0] if backward.unscaled_loss is None else backward.unscaled_loss
        if backward.accumulates and len(self._losses) < SAMPLED_STEPS and tensors.is_checked(loss):
            self._losses.append(loss.detach().reshape(-1)[:1].to(torch.float32, copy=True))

    def before_update(self, context: Context, update: Update) -> None:
        self._survey.note_update(update.optimizer)
        self._changes.apply_to_optimizer(update.optimizer)

    def after_step(self, context: Context) -> None:
        """On a GPU an event marks the time, so that the trial waits no more than the program does."""
        if self._is_done or (self._session.settings.trains and not self._trains):
            return
        if self._waits_until is not None:
            return self.close(context) if perf_counter() > self._waits_until else None
        on_gpu = bool(internals.devices_in_use())
        self._marks.append((perf_counter(), _event() if on_gpu else None))
        count = len(self._marks)
        self._began = self._marks[-1][0] if count <= WARM_UP else self._began
        seconds, wanted = self._marks[-1][0] - self._began, self._session.settings.steps
        is_enough = (count >= USUAL_STEPS and seconds >= LEAST_SECONDS) or (
            count >= LEAST_STEPS and seconds >= MOST_SECONDS
        )
        if count >= wanted if wanted else is_enough or count >= MOST_STEPS:
            if wanted or self._trains or not _may_train():
                return self.close(context)
            self._waits_until = perf_counter() + WAIT_FOR_TRAINING

    def close(self, context: Context) -> None:
        if self._is_done or not self._marks or self._session.device_failed:
            return
        self._is_done = True
        for device in internals.devices_in_use():
            torch.cuda.synchronize(device)
        pairs, first = itertools.pairwise(self._marks), (len(self._marks) - 1) // 3
        journal.write(
            events.Trial,
            seconds=[a[1].elapsed_time(b[1]) / 1e3 if a[1] else b[0] - a[0] for a, b in pairs],
            trains=bool(self._losses),
            values=[values.tolist() for values in self._losses or self._results],
            compiling=compiler.nanoseconds_spent() / 1e9,
            survey=self._survey.describe(self._marks[first][0], max(1, len(self._marks) - 1 - first)),
        )

    def _reseed(self) -> None:
        """Once the model is built, so that only the order of the data, the augmentation and the dropout differ."""
        if not self._has_begun and self._session.settings.seed is not None:
            _seed(self._session.settings.seed)
        self._has_begun = True


def _may_train() -> bool:
    files = {frame.f_code.co_filename for frame in sites.stack() if sites.is_user_frame(frame)}
    return any(_TRAINS.search(line) for file in files for line in linecache.getlines(file))


def _event() -> Any:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def _seed(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    if (numpy := sys.modules.get("numpy")) is not None:
        numpy.random.seed(seed)


make = TrialCheck
