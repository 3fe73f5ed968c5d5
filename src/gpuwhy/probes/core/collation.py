"""Whether a collate function may change the order of a batch, as one that sorts by length does."""

from __future__ import annotations

import functools
import inspect
from types import CodeType, FunctionType, MethodType
from typing import Any

from ..runtime import sites

_REORDERS = {"sort", "sorted", "argsort", "shuffle", "randperm", "permutation", "reverse", "reversed"}


def may_reorder(collate: Any, depth: int = 2) -> bool:
    """By the names in its code, and in the user's functions and methods that it names. None of it is run."""
    while type(collate) is functools.partial:
        collate = collate.func
    owner = type(collate.__self__ if type(collate) is MethodType else collate)
    if type(collate) is not FunctionType:
        collate = collate.__func__ if type(collate) is MethodType else inspect.getattr_static(owner, "__call__", None)
    if type(collate) is not FunctionType or not sites.is_user_function(collate):
        return False
    names = _names_in(collate.__code__)
    named = [
        one for name in names for one in (collate.__globals__.get(name), inspect.getattr_static(owner, name, None))
    ]
    helpers = [one for one in named if type(one) is FunctionType] if depth else []
    return bool(names & _REORDERS) or any(may_reorder(one, depth - 1) for one in helpers)


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(one) for one in code.co_consts if type(one) is CodeType))
