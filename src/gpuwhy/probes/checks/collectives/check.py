"""Logs a rank's collectives, and where it stands when it makes no progress. It never begins or waits for one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...core.check import Backward, Call, Check
from ...core.context import Context
from ...core.internals import distributed
from ...core.session import Session
from ...runtime import crashes
from ...runtime.patches import transparent
from .collectives import CollectiveLog
from .position import Position

Function = Callable[..., Any]


class CollectiveCheck(Check):
    name = "the log of collectives"
    closes_on_host = True

    def __init__(self, session: Session) -> None:
        self._session = session
        if distributed.IS_AVAILABLE:
            distributed.replace_collectives(self._logged)

    def start(self) -> None:
        session = self._session
        self._is_rank, self._log, self._calls = False, CollectiveLog(), 0
        self._position = Position(self._log, self._progress, lambda: not session.capturing, session.settings.stall)

    def on_join(self, context: Context) -> None:
        self._is_rank = True
        self._log.open()
        self._position.follow_this_thread()

    def before_call(self, context: Context, call: Call) -> None:
        self._calls += 1

    def after_step(self, context: Context) -> None:
        self._calls += 1

    def before_backward(self, context: Context, backward: Backward) -> None:
        """DDP begins its collectives from C++, during the backward pass."""
        if self._is_rank:
            self._log.note("backward", distributed.default_group())

    def after_backward(self, context: Context, backward: Backward, gradients: Any) -> None:
        if self._is_rank:
            self._log.note("backward-end", distributed.default_group())

    def on_worker(self, context: Context, arguments: tuple[Any, ...]) -> None:
        self._position.finish(is_rank=False, has_crashed=False)

    def close(self, context: Context) -> None:
        self._position.finish(self._is_rank, crashes.has_crashed())

    def _progress(self) -> Any:
        return self._calls, self._session.calls, self._log.order

    @transparent
    def _logged(self, name: str, method: Function) -> Any:
        def logged(original: Function, group: Any, /, *args: Any, **kwargs: Any) -> Any:
            self._log.note(name, group, args)
            return original(group, *args, **kwargs)

        return self._session.patches.wrapper(method, logged)


make = CollectiveCheck
