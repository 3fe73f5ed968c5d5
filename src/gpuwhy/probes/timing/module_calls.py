"""Where the wrapper around a module's call stands. On every module it costs a launch-bound step about 4%."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from .beats import RANKS, Beat

Function = Callable[..., Any]


class ModuleCalls:
    """A window needs all calls. After it, only those of the model that counts the steps are of use."""

    def __init__(self, wrap: Callable[[Function], Function]) -> None:
        self._wrap, self._original = wrap, torch.nn.Module.__call__
        self._wrapper = torch.nn.Module.__call__ = wrap(self._original)
        self._narrowed: tuple[type, Function] | None = None
        self._needed_rank: float = RANKS["model"]

    def follow_only(self, leader: Beat) -> None:
        if leader.rank < self._needed_rank or torch.nn.Module.__call__ is not self._wrapper:
            return
        if leader.kind == "model":
            owner: Any = leader.subject_type
            if owner.__call__ is not self._wrapper or not _is_pickled_by_name(owner):
                return
            owner.__call__ = self._wrap(_inherited_call(owner))
            self._narrowed = (owner, owner.__call__)
        torch.nn.Module.__call__ = self._original
        # A backward pass inside another module now shows, and would open window after window.
        self._needed_rank = leader.rank + 1

    def follow_all(self) -> None:
        if torch.nn.Module.__call__ is self._original:
            torch.nn.Module.__call__ = self._wrapper
        narrowed, self._narrowed = self._narrowed, None
        if narrowed is not None and vars(narrowed[0]).get("__call__") is narrowed[1]:
            delattr(narrowed[0], "__call__")

    def follow_all_for_good(self) -> None:
        """torch.compile and torch.profiler remember what a module's call is, so it must not change under them."""
        self.follow_all()
        self._needed_rank = float("inf")


def _inherited_call(owner: Any) -> Function:
    """It is looked up for each call, since torch.fx replaces a module's call while it traces."""

    def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        parent: Any = super(owner, module)
        return parent.__call__(*args, **kwargs)

    return call


def _is_pickled_by_name(owner: type) -> bool:
    """cloudpickle and dill copy any other class whole, and would fail on the wrapper."""
    return owner.__module__ != "__main__" and getattr(sys.modules.get(owner.__module__), owner.__name__, None) is owner
