"""Owns a process's checks from their start to their end. One that fails is switched off alone."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from time import monotonic, sleep
from typing import Any

import torch

from ...format import events
from ...format.settings import Settings
from ..doctor import software
from ..runtime import crashes, guard, journal
from ..runtime.inspection import Inspection
from ..runtime.patches import Patches
from . import internals
from .batches import Batches
from .check import Call, Check, Listeners
from .context import Context, current, local
from .identity_table import IdentityTable
from .internals import dispatch, distributed
from .modules import Modules
from .signatures import CallSignatures, Novelty

DEVICE_WAIT_SECONDS = 10.0


def _thread() -> int:
    """Autograd's threads and a replica's count as the one that they work for."""
    return context.thread if (context := current()) else threading.get_ident()


class Session:
    def __init__(self, settings: Settings, is_block: bool) -> None:
        self.settings, self.is_block = settings, is_block
        self.patches = Patches(internals.is_compiling)
        self.modules = Modules()
        self.optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.users = IdentityTable[int]()  # The thread that last made, cleared or stepped each optimizer.
        self.contexts: weakref.WeakSet[Context] = weakref.WeakSet()
        self.listeners = Listeners([])
        self.is_on = self.is_worker = self.has_ended = self.device_failed = self.has_graphs = False
        self.capturing = 0  # Open captures of CUDA graphs.
        self.gpu_bytes = 0  # In use at the last look.
        self.calls = 0  # Of modules, as a sign of progress.
        self.steps = 0  # The most that a thread which has ended made.
        self.trial = 0  # Of a sweep.
        self.checks: list[Check] = []
        self._failed: list[Check] = []
        self._inherited: list[Any] = []
        self._overdue: Any = None  # The CUDA event of a wait that ran out.

    def add(self, make: Callable[[Session], Check | list[Check]]) -> None:
        try:
            made = make(self)
            self.checks += made if isinstance(made, list) else [made]
        except Exception as error:
            guard.record_failure(f"the start of {make.__module__.split('.')[-2]}", error)

    def start(self, settings: Settings) -> None:
        self.settings, self.is_on, self.has_ended, self.steps = settings, True, False, 0
        self.contexts, self._failed, self.trial = weakref.WeakSet(), [], 0
        self.batches, self.signatures = Batches(), CallSignatures()
        for check in self.checks:
            check.start()
        self.choose_listeners()
        self.enter_thread()

    def restart_in_child(self) -> None:
        """What the parent held is abandoned but not freed: a forked child must not touch CUDA."""
        if self.is_on:
            self._inherited.append((list(self.contexts), self.batches, [vars(check).copy() for check in self.checks]))
            self._inherited.append(self._overdue)
            local.is_hidden, self._overdue = False, None
            self.start(self.settings)

    def novelty(self, call: Call) -> Novelty:
        if call.novelty is None:
            call.novelty = Novelty.KNOWN if call.kind in ("graph", "compiled") else self.signatures.note(call)
        return call.novelty

    def is_running(self, check: Check) -> bool:
        is_left_out = (self.capturing and not check.sees_captures) or (self.is_worker and not check.sees_workers)
        return self.is_on and not is_left_out and check not in self._failed

    def choose_listeners(self) -> None:
        self.listeners = Listeners([check for check in self.checks if self.is_running(check)])

    def fail(self, check: Check, error: Exception) -> None:
        guard.record_failure(check.name, error)
        self._failed.append(check)
        self.choose_listeners()

    def become_worker(self) -> None:
        self.is_worker = True
        self.choose_listeners()
        self.enter_thread()

    def enter_thread(self, parent: Context | None = None) -> Context:
        inspects = any(check.inspects and self.is_running(check) for check in self.checks)
        inspection = Inspection(self.settings if inspects else Settings(deep_steps=0))
        context = local.context = Context(self, inspection, parent)
        if parent is None:
            self.contexts.add(context)
            context.notify(self.listeners.on_thread)
        context.apply()
        return context

    def leave_thread(self, context: Context) -> None:
        if context.parent is None:
            context.notify(self.listeners.after_thread)
            self.steps = max(self.steps, context.clock.steps)
            self.contexts.discard(context)
        local.context, local.skips_modules = None, False
        dispatch.set_observing(False)

    def context(self) -> Context | None:
        """None inside a check, and when all is off. A thread that began before gpuwhy gets its context here."""
        context = current()
        if local.is_hidden or (context is not None and context.owner is not self):
            return None if local.is_hidden else context
        if not self.is_on:
            return None
        return context if context and (context.parent or context) in self.contexts else self.enter_thread()

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        was_hidden, local.is_hidden = local.is_hidden, True
        try:
            with dispatch.own_key_off():
                yield
        finally:
            local.is_hidden = was_hidden

    def is_alone(self, context: Context) -> bool:
        """Whether no other thread would notice a change to the random generators or the back ends."""
        return self.has_ended or not any(other.computes for other in list(self.contexts) if other is not context)

    def may_read_gradients(self, optimizer: Any) -> bool:
        """While one thread runs `weight.grad = None`, another would read freed memory."""
        return self.users.get(optimizer) == _thread() or self.is_only_thread()

    def is_only_thread(self) -> bool:
        """That computes. Unlike `is_alone`, it also counts a daemon that outlives the program."""
        thread = _thread()
        return not any(other.computes for other in list(self.contexts) if other.thread != thread)

    def note_rank(self) -> None:
        """mp.spawn, unlike other launchers, leaves no rank in the environment."""
        group = distributed.default_group() if distributed.IS_AVAILABLE else None
        if group is not None and self.is_on:
            journal.write(events.Rank, rank=group.rank(), size=group.size())
            if (context := self.context()) is not None:
                context.notify(self.listeners.on_join)

    def examine_crash(self, error: BaseException) -> None:
        context = self.context()
        if context is not None and not self._is_device_stuck(context) and not self.device_failed:
            context.notify(self.listeners.on_crash, error)

    def finish(self) -> None:
        crashes.record_uncaught()
        context = self.context()
        if context is None or self.is_worker:
            return
        self.has_ended, self.capturing = not self.is_block, 0
        self.choose_listeners()
        try:
            if self._is_device_stuck(context):
                journal.write(events.DeviceStuck)
                context.notify([one.close for one in self.checks if one.closes_on_host and self.is_running(one)])
                return
            if not self.device_failed:
                context.notify(self.listeners.after_thread)
            context.notify(self.listeners.close)
            flags = software.precision_flags(torch) | {"deterministic": torch.are_deterministic_algorithms_enabled()}
            flags |= {name: read() for name, (read, _) in internals.BACKEND_SWITCHES.items()}
            steps = max(self.steps, *(other.clock.steps for other in (context, *self.contexts)))
            journal.write(events.End, steps=steps, used_gpu=torch.cuda.is_initialized(), flags=flags)
        finally:
            self.switch_off()

    def switch_off(self) -> None:
        self.is_on, self.batches = False, Batches()
        self.choose_listeners()
        if local.context is not None:
            self.leave_thread(local.context)

    def _is_device_stuck(self, context: Context) -> bool:
        """Whether a read might never return, behind a kernel or a collective. This also notices a failed device."""
        deadline = monotonic() + DEVICE_WAIT_SECONDS
        try:
            for device in [] if self.device_failed else internals.devices_in_use():
                with self.hidden():
                    if self._overdue is not None and not self._overdue.query():
                        return True
                    stream = torch.cuda.current_stream(device)
                    queued = None if stream.query() else stream.record_event()  # Other threads may go on launching.
                    while queued is not None and not queued.query():
                        if monotonic() > deadline:
                            self._overdue = queued
                            return True
                        sleep(0.002)
        except RuntimeError as error:
            self.device_failed = True
            journal.write(events.DeviceFailed, message=str(error).partition("\n")[0])
            context.notify(self.listeners.on_device_failure)
        return False
