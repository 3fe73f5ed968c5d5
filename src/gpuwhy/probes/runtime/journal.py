"""Writes this process's part of the record: one JSON object a line, appended as things happen."""

from __future__ import annotations

import json
import math
import os
import sys
from collections.abc import Callable
from time import time
from typing import Any, ParamSpec

from ...format import events
from ...format.masking import masked
from ...format.settings import RECORD_VARIABLE

MAX_BYTES = 8 << 20
# Past that, each kind of event has a reserve of its own, so that no flood of one keeps out how the run ended.
RESERVE_BYTES = 64 << 10
MAX_EVENT_BYTES = 2 << 20
HARD_LIMIT_BYTES = 13 << 20
KEPT_VARIABLES = (
    "RANK", "LOCAL_RANK", "WORLD_SIZE", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK",
    "TORCHELASTIC_RESTART_COUNT",
    "CUDA_VISIBLE_DEVICES", "CUDA_LAUNCH_BLOCKING", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF",
)  # fmt: skip
Fields = ParamSpec("Fields")

# Taken early, because programs change their environment and mock modules.
_folder = os.environ.get(RECORD_VARIABLE, "")
_open, _write, _close, _exists, _dumps = os.open, os.write, os.close, os.access, json.dumps
_pid = 0
_name = ""
_written = 0
_past_the_limit: dict[tuple[str, bool], int] = {}
_noted: set[str] = set()


def move_to(folder: str) -> None:
    """Begin a new journal there. With no folder, nothing is written."""
    global _folder, _pid
    _folder, _pid = folder, 0


def path_of(suffix: str) -> str:
    return os.path.join(_folder, f"{process_name()}.{suffix}")


def process_name() -> str:
    """The stem of this process's files. The first use, also after a fork, starts its journal."""
    global _pid, _name, _written
    if _pid != os.getpid():
        _pid, _written = os.getpid(), 0
        _name = f"process-{_pid}-{os.urandom(3).hex()}"
        _noted.clear()
        _past_the_limit.clear()
        write(
            events.Process,
            pid=_pid,
            parent=os.getppid(),
            host=os.uname().nodename,
            python=sys.version.split()[0],
            executable=sys.executable,
            environment={name: os.environ[name] for name in KEPT_VARIABLES if name in os.environ},
        )
    return _name


def write(kind: Callable[Fields, events.Event], /, *_: Fields.args, **fields: Fields.kwargs) -> None:
    global _written
    name, event = process_name(), events.name_of(kind)
    reserve = (event, fields.get("thread") is True)  # Crashes of threads must leave room for that of the process.
    if _past_the_limit.get(reserve, 0) > RESERVE_BYTES:
        return
    line = encode({"event": event, "time": time(), **fields}) + b"\n"
    if _past_the_limit or _written + len(line) > MAX_BYTES:
        notice = b"" if _past_the_limit else encode({"event": "journal-full", "time": time()}) + b"\n"
        _past_the_limit[reserve] = _past_the_limit.get(reserve, 0) + len(line)
        line = notice + line * (len(line) < MAX_EVENT_BYTES and _written < HARD_LIMIT_BYTES)
    if _written and _folder and not _exists(os.path.join(_folder, f"{name}.jsonl"), os.F_OK):
        _mark_incomplete()
    _written += len(line)
    _save(f"{name}.jsonl", line, os.O_APPEND)


def blind_spot(text: str) -> None:
    """Note, once, something that this run does not check."""
    if text not in _noted and len(_noted) < 100:
        write(events.BlindSpot, text=text)
        _noted.add(text)


def save_file(suffix: str, content: bytes) -> str | None:
    """Write or replace a file beside the journal, and return its name."""
    name = f"{process_name()}.{suffix}"
    if not _save(f"{name}.part", content, os.O_TRUNC):
        return None
    try:
        os.replace(os.path.join(_folder, f"{name}.part"), os.path.join(_folder, name))
    except OSError:
        return None
    return name


def encode(value: Any) -> bytes:
    return _dumps(masked(_strict(value)), default=lambda other: masked(str(other))).encode()


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become the strings that float() reads back."""
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value)
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_strict(item) for item in value]
    return value


def _save(name: str, content: bytes, mode: int) -> bool:
    if not _folder:
        return False
    # No descriptor is kept: a program that closes them all could hand its number to a file of its own.
    try:
        descriptor = _open(os.path.join(_folder, name), os.O_WRONLY | os.O_CREAT | mode, 0o600)
        try:
            rest = memoryview(content)
            while rest:
                rest = rest[_write(descriptor, rest) :]
        finally:
            _close(descriptor)
    except OSError:
        _mark_incomplete()
        return False
    return True


def _mark_incomplete() -> None:
    """The launcher says so: descriptor 2 may be a file of the program's. An empty file needs no free block."""
    try:
        _close(_open(os.path.join(_folder, "incomplete"), os.O_WRONLY | os.O_CREAT, 0o600))
    except OSError:
        pass
