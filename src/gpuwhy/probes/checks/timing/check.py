"""Gives each moment of the thread that runs the model to one part, by the last thing that the thread began."""

from __future__ import annotations

import collections
from time import perf_counter, time
from typing import Any

import torch

from ....format import events
from ....format.site import Site, describe_site
from ...core import internals
from ...core.check import Backward, Call, Check
from ...core.context import Context
from ...core.internals import compiler, loaders
from ...core.session import Session
from ...runtime import journal, sites

CALLS_OF_A_STEP = 4  # So few calls without gradients, in each step, are a teacher's or a target's.
MANY_CALLS = 64
FIRST_COMPILES = 3
ASK_THE_GPU_EVERY = 8


class _Pause:
    """One kind of call that training waits for."""

    def __init__(self) -> None:
        self.count = self.asked = self.idle = 0
        self.longest = 0.0
        self.by_site: collections.Counter[Site | None] = collections.Counter()

    def describe(self) -> dict[str, Any]:
        site, seconds = self.by_site.most_common(1)[0]
        return {"count": self.count, "site": describe_site(site), "seconds": seconds, "longest": self.longest}


class TimingCheck(Check):
    name = "the account of time"

    def __init__(self, session: Session) -> None:
        self._session = session

    def start(self) -> None:
        self._owner: Context | None = None
        self._parts: dict[str, float] = collections.defaultdict(float)
        self._pauses: dict[str, _Pause] = collections.defaultdict(_Pause)
        self._part, self._outer, self._since, self._began = "", "", 0.0, 0.0
        self._calls = self._batches = self._compiled = 0  # The first two, since gradients were last on.
        self._last_run = -2  # The step of the last such calls.
        self._kind: str | None = None
        self._trained: float | None = None  # The time of training at its last step, unless a call has followed.
        self._workers, self._has_compiled, self._has_trained = 0, False, False

    def before_call(self, context: Context, call: Call) -> None:
        if not self._owns(context):
            return
        self._trained = None
        if call.grad and context.clock.trains:
            self._settle(context)
            self._switch("training")
            return
        self._calls += 1
        self._switch("undecided")
        if self._calls == 2 and any(frame.f_code.co_name in ("generate", "sample") for frame in sites.stack()):
            self._kind = "generation"

    def on_stream(self, context: Context) -> None:
        self._kind = self._kind or "generation"

    def before_backward(self, context: Context, backward: Backward) -> None:
        if self._part != "training" and self._owns(context):
            self._settle(context)
            self._switch("training")

    def after_step(self, context: Context) -> None:
        if self._part == "training" and context is self._owner:
            self._trained = self._parts["training"] + perf_counter() - self._since

    def on_compiled(self, context: Context) -> None:
        self._has_compiled = True

    def after_call(self, context: Context, call: Call) -> None:
        if self._has_compiled and context is self._owner and (total := compiler.nanoseconds_spent()) > self._compiled:
            seconds, self._compiled = (total - self._compiled) / 1e9, total
            self._parts[self._part] -= seconds
            self._parts["compiling"] += seconds
            if context.step >= FIRST_COMPILES:
                self._add("compiling", context.site(), seconds)

    def on_batch(self, context: Context, iterator: Any) -> None:
        if not context.depth and self._part != "data" and self._owns(context):
            self._outer, self._workers = self._part, loaders.workers_of(iterator)
            self._switch("data")

    def after_fetch(self, context: Context) -> None:
        if self._part == "data" and context is self._owner:
            self._batches += 1
            pause = self._add("data", context.site(), self._switch(self._outer))
            if pause.count % ASK_THE_GPU_EVERY == 0 and internals.devices_in_use():
                pause.asked, pause.idle = pause.asked + 1, pause.idle + torch.cuda.current_stream().query()

    def before_save(self, context: Context, value: Any, file: str | None) -> None:
        if context is self._owner and self._part != "data":
            self._outer = self._part
            self._switch("saving")

    def after_save(self, context: Context) -> None:
        if self._part == "saving" and context is self._owner:
            self._add("saving", context.site(), self._switch(self._outer))

    def after_thread(self, context: Context) -> None:
        if context is not self._owner:
            return
        self._switch("")
        self._settle(context)
        if self._trained is not None:
            self._parts["training"] = self._trained
        data = self._pauses.get("data")
        journal.write(
            events.Time,
            began=self._began,
            parts={name: max(0.0, seconds) for name, seconds in self._parts.items() if name},
            pauses={name: pause.describe() for name, pause in self._pauses.items()},
            workers=self._workers,
            idle_share=data.idle / data.asked if data and data.asked else None,
        )
        self.start()

    def _owns(self, context: Context) -> bool:
        """A thread that only fetches batches for another has no claim."""
        if self._owner is None and (context.computes or context.clock.trains):
            self._owner, self._began, self._since = context, time(), perf_counter()
            self._part = "training" if context.clock.trains else "undecided"
        return context is self._owner

    def _switch(self, part: str) -> float:
        """Returns how long the last part took."""
        now = perf_counter()
        seconds, self._since = now - self._since, now
        self._parts[self._part] += seconds
        self._part = part
        return seconds

    def _settle(self, context: Context) -> None:
        """A run of calls without gradients has ended, and shows what it was."""
        if self._calls:
            self._switch("training")
            is_many = self._calls > MANY_CALLS and not self._batches
            is_regular = self._calls <= CALLS_OF_A_STEP and self._last_run >= context.step - 1
            kind = self._kind or ("generation" if is_many and context.clock.trains else "evaluation")
            if self._calls <= CALLS_OF_A_STEP and context.clock.trains and self._batches < 2 and not self._has_trained:
                kind = "start-up"  # Such as a look at the model's shapes.
            self._parts["training" if is_regular else kind] += self._parts.pop("undecided", 0.0)
            self._calls, self._last_run, self._kind = 0, context.step, None
        self._batches, self._has_trained = 0, True

    def _add(self, name: str, site: Site | None, seconds: float) -> _Pause:
        pause = self._pauses[name]
        pause.count, pause.longest = pause.count + 1, max(pause.longest, seconds)
        pause.by_site[site] += seconds  # type: ignore[assignment]
        return pause


make = TimingCheck
