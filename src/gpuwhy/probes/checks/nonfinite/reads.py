"""Follows a NaN that the program reads out or tests for, to see whether it then skips that training step."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch

from ...core import tensors
from ...core.places import Place
from ...runtime import sources
from ...runtime.sites import Site
from .locator import Locator
from .provenance import Provenance
from .state import Thread

MAX_WAITING = 8


class _Read(NamedTuple):
    provenance: Provenance
    step: int
    site: Site | None
    caller: Any  # The model call that the value came after.
    as_array: bool
    only_tested: bool


class Reads:
    def __init__(self, thread: Thread, locator: Locator) -> None:
        self._thread, self._locator = thread, locator
        self._incidents = thread.process.incidents
        self._before_backward: list[_Read] = []
        self._in_step: list[_Read] = []
        self._abandoned: list[_Read] = []
        self._training_callers: set[Any] = set()
        # The model call, or without modules the line, whose return would show that the step was given up.
        self.awaited: Any = None

    def note(self, tensor: torch.Tensor, only_tested: bool) -> None:
        thread, context = self._thread, self._thread.context
        site, maker = context.site(), thread.tape.maker(tensor)
        provenance = self._locator.locate(thread.tape, tensor, ("read", site))
        if provenance.origin.iteration.skipped:
            return
        read = _Read(provenance, context.step, site, thread.last_caller, tensor.numel() > 1, only_tested)
        may_train = thread.last_call_trains or (thread.last_caller is None and tensor.requires_grad)
        if context.clock.has_gradients:
            self._in_step.append(read)
        elif thread.process.session.optimizers and may_train:
            self._before_backward.append(read)
            self.awaited = thread.last_caller or (maker and (maker.site, maker.info))
        else:
            self._conclude(read, "harmed")
            return
        del self._in_step[MAX_WAITING:], self._before_backward[MAX_WAITING:]
        self._conclude(read, "pending")

    def abandon(self) -> None:
        """The program began the same forward pass again, with no backward pass in between."""
        reads, self._before_backward, self.awaited = self._before_backward, [], None
        skipped = [read for read in reads if read.only_tested or read.caller in self._training_callers]
        for read in skipped:
            self._conclude(read, "skipped")
        # Any other is a skipped step only if this call does lead to training at other times.
        self._abandoned = [*self._abandoned, *(read for read in reads if read not in skipped)][:MAX_WAITING]
        if skipped:
            self._thread.skip_step(keeps_tape=True)

    def after_backward(self) -> None:
        if len(self._training_callers) < 100:
            self._training_callers.add(self._thread.last_caller)
        if self._before_backward:
            self._in_step += self._before_backward
            self._before_backward, self.awaited = [], None

    def after_step(self, verdict: str) -> None:
        """The step was made (harmed) or not (skipped)."""
        reads, abandoned, self._in_step, self._abandoned = self._in_step, self._abandoned, [], []
        for read in reads:
            self._conclude(read, verdict)
        for read in abandoned:
            trains = read.caller in self._training_callers
            read.provenance.origin.iteration.skipped |= trains
            self._conclude(read, "skipped" if trains else "harmed")

    def is_waiting(self) -> bool:
        return bool(self._in_step)

    def note_decisions(self, decisions: list[tuple[Provenance, Place]]) -> None:
        """An argmax or a sort over NaN gives a wrong answer that looks like any other."""
        while decisions:
            provenance, place = decisions.pop(0)
            origin = provenance.origin
            is_top_level = place.phase == "forward" and place.module is None
            if is_top_level and provenance.in_model and not (origin.handled or origin.iteration.skipped):
                self._incidents.conclude(
                    provenance, "decision", "suspicious", origin.iteration.step, place.site, op=place.op
                )

    def finish(self) -> None:
        for read in (*self._before_backward, *self._in_step, *self._abandoned):
            trained = read.only_tested or (read.caller in self._training_callers and self._thread.updates > 0)
            self._conclude(read, "pending" if trained else "harmed", at_exit=True)
        self._before_backward, self._in_step, self._abandoned = [], [], []

    def _conclude(self, read: _Read, verdict: str, **details: Any) -> None:
        details.update(as_array=read.as_array, only_tested=read.only_tested)
        details["may_be_skipped"] = read.site is not None and _skips_nans(read.site.file)
        self._incidents.conclude(read.provenance, "readout", verdict, read.step, read.site, **details)


@functools.lru_cache(64)
def _skips_nans(file: str) -> bool:
    return bool(sources.calls_of(file, ("nanmean", "nansum", "nanmedian", "nanstd", "nanmax", "nanmin")))


def tested_tensor(info: Any, args: Any) -> torch.Tensor | None:
    """What `isnan`, `isinf` or `isfinite` was asked of, if that is on its way to a gradient."""
    is_test = info.stem in ("isnan", "isinf") or (info.stem in ("eq", "ne") and args[0] is args[1])
    return args[0] if is_test and tensors.is_checked(args[0]) and args[0].requires_grad else None
