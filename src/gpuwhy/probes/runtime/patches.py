"""Wraps functions so that the program cannot tell: in signatures, pickles, tracebacks, warnings and traces."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from types import CodeType, MethodType
from typing import Any, TypeVar

from .guard import hide_frames

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)
MARK = " <importlib._bootstrap>"  # A `stacklevel` passes over files with this in the name.


def transparent(function: F) -> F:
    """For code that lies between two frames of the program."""
    function.__code__ = transparent_form(function.__code__)
    return function


@functools.cache
def transparent_form(code: CodeType) -> CodeType:
    constants = tuple(transparent_form(item) if isinstance(item, CodeType) else item for item in code.co_consts)
    return code.replace(co_filename=code.co_filename + MARK, co_consts=constants)


class Patches:
    """`around` takes the original function, then its arguments. A compiler's trace goes straight to the original."""

    def __init__(self, is_compiling: Callable[[], bool]) -> None:
        self._is_compiling = is_compiling

    @transparent
    def wrapper(self, original: Function, around: Function) -> Any:
        is_compiling = self._is_compiling

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return original(*args, **kwargs)
            try:
                return around(original, *args, **kwargs)
            except BaseException as error:
                hide_frames(error)
                raise

        return wrapper

    def wrap(self, owner: Any, name: str, around: Function) -> None:
        """In place, for a function of a module or a class."""
        member = inspect.getattr_static(owner, name)
        kind = type(member).__name__
        is_classmethod = kind in ("classmethod", "classmethod_descriptor")
        wrapper = self.wrapper(getattr(member, "__func__", member), around)
        if isinstance(owner, type) and not inspect.isfunction(wrapper.__wrapped__):  # Pickle finds it by these.
            wrapper.__module__, wrapper.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
        is_static = kind == "staticmethod" or (name == "__new__")
        setattr(
            owner, name, classmethod(wrapper) if is_classmethod else staticmethod(wrapper) if is_static else wrapper
        )


class Portable:
    """A wrapper that may end up in the program's own class. It is pickled as the original, which needs no gpuwhy."""

    __slots__ = ("__dict__", "_wrapper")

    def __init__(self, wrapper: Any) -> None:
        self._wrapper = wrapper
        functools.update_wrapper(self, wrapper.__wrapped__)

    @transparent
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._wrapper(*args, **kwargs)
        except BaseException as error:
            hide_frames(error)
            raise

    def __reduce__(self) -> Any:
        return operator.getitem, ([self._wrapper.__wrapped__], 0)


class PortableMethod(Portable):
    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)
