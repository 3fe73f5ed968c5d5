"""Finds the user's own line among the frames on the stack."""

from __future__ import annotations

import functools
import gc
import os
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from ...format.site import Site

_OWN, _TORCH, _LIBRARY, _USER = range(1, 5)
_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep
_owners: dict[str, int] = {}


def _classify(frame: FrameType) -> int:
    file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
    if file.startswith(_OWN_FOLDER):
        return _OWN
    if module.partition(".")[0] == "torch" or "torchinductor_" in file:
        return _TORCH
    if "/site-packages/" in file or "/dist-packages/" in file:
        return _LIBRARY
    if file.startswith(_STANDARD_FOLDER):
        return _TORCH
    return _USER


def _owner(frame: FrameType) -> int:
    code = frame.f_code
    owner = _owners.get(code.co_filename)
    if owner is None:
        if code.co_filename.startswith("<"):  # `python -c` shares such names with generated code.
            return _USER if frame.f_globals.get("__name__") == "__main__" else _TORCH
        owner = _owners[code.co_filename] = _classify(frame)
    return owner


def owner_name(frame: FrameType) -> str:
    return ("own", "torch", "library", "user")[_owner(frame) - _OWN]


def is_user_frame(frame: FrameType) -> bool:
    return _owner(frame) == _USER


def is_own_frame(frame: FrameType) -> bool:
    return _owner(frame) == _OWN


def is_user_function(function: Any) -> bool:
    file = getattr(getattr(function, "__code__", None), "co_filename", None)
    return file is not None and is_user_file(file)


def is_user_file(file: str) -> bool:
    return "-packages/" not in file and not file.startswith((_STANDARD_FOLDER, _OWN_FOLDER))


def _site(frame: FrameType, line: int) -> Site:
    code = frame.f_code
    return Site(code.co_filename, line, getattr(code, "co_qualname", code.co_name))


def stack(boundary: FrameType | None = None) -> Iterator[FrameType]:
    """The frames from the innermost outwards, up to the boundary."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not boundary:
        yield frame
        frame = frame.f_back


def current_frames() -> dict[int, FrameType]:
    # Before 3.12 a collection can start inside this call, and deadlock on the lock that the call holds.
    must_guard = sys.version_info < (3, 12) and gc.isenabled()
    if must_guard:
        gc.disable()
    try:
        return sys._current_frames()
    finally:
        if must_guard:
            gc.enable()


def current(boundary: FrameType | None = None) -> Site | None:
    """The innermost line of the user's code. A program that is itself an installed package gets its innermost line."""
    frame: FrameType | None = sys._getframe(1)
    installed = None
    while frame is not None and frame is not boundary:
        # Every observed operator comes here, so the common case skips the call.
        owner = _owners.get(frame.f_code.co_filename)
        if owner is None:
            owner = _owner(frame)
        if owner == _USER:
            if installed is not None and _is_entry_script(frame.f_code.co_filename):
                break
            return _site(frame, frame.f_lineno)
        if installed is None and owner == _LIBRARY:
            installed = frame
        frame = frame.f_back
    return None if installed is None or boundary is not None else _site(installed, installed.f_lineno)


@functools.lru_cache(maxsize=256)
def _is_entry_script(file: str) -> bool:
    return os.path.dirname(file) == os.path.dirname(sys.executable) and not file.endswith(".py")


def in_library() -> Site | None:
    """The innermost line of an installed package other than torch, if it lies inside the user's innermost line."""
    for frame in stack():
        owner = _owner(frame)
        if owner >= _LIBRARY:
            return _site(frame, frame.f_lineno) if owner == _LIBRARY else None
    return None


def call_path() -> tuple[Any, ...]:
    """Tells one caller from another, also where both go through the same helper."""
    path: list[Any] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if (_owners.get(file) or _owner(frame)) >= _LIBRARY:
            path += file, frame.f_lineno
        frame = frame.f_back
    return tuple(path)


def in_traceback(frames: Iterable[tuple[FrameType, int]]) -> Site | None:
    ranked = [(_owner(frame), position, _site(frame, line)) for position, (frame, line) in enumerate(frames)]
    return max(ranked)[2] if ranked else None
