"""Opens one process's native trace: its records, the names beside them, and their source lines."""

from __future__ import annotations

import json
import mmap
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuwhy.errors import GpuwhyError
from gpuwhy.native.calls import TABLE_FILE
from gpuwhy.record.reader import Record, read_json

MAGIC = b"gpuwhyT1"
MAX_BYTES = 1 << 30
MAX_NAMES_BYTES = 256 << 20
FILE_HEAD = struct.Struct("<8sQIIII")
HEAD = struct.Struct("<IIHHIIIQ")  # Size, number, kind, flags, thread, stack, operator, context.
_SIZE_AND_KIND = struct.Struct("<I4xH")
FAILURE, MARKS, NODE, EDGES, ACCESSES, OPERATOR, NOTE = range(0xFF00, 0xFF07)
IS_BEGIN, IS_END, IS_CAPTURED, IS_LASTING, LACKS_ARGUMENTS, HAS_FAILED = 1, 2, 4, 8, 16, 32
Head = tuple[int, int, int, int, int, int, int, int]


@dataclass
class Kernel:
    symbol: str
    parameters: list[tuple[int, int]] | None  # Offset and size. None where the driver is too old to tell.


@dataclass
class Names:
    """What the tracer wrote as text."""

    kernels: dict[int, Kernel] = field(default_factory=dict)
    stacks: dict[int, list[tuple[str, int]]] = field(default_factory=dict)  # Module and offset, innermost first.
    places: dict[int, dict[str, Any]] = field(default_factory=dict)
    others: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Names:
        names = cls()
        if path.exists():
            _require_size(path, MAX_NAMES_BYTES)
            for line in filter(str.strip, path.read_text(encoding="utf-8-sig", errors="surrogateescape").split("\n")):
                try:
                    names._add(*line.rstrip(" \r").split("\t"))
                except (ValueError, TypeError, IndexError):
                    names.others.setdefault("damaged", []).append(line[:80])
        return names

    def _add(self, kind: str, first: str, *rest: str) -> None:
        if kind == "kernel":
            pairs = [pair.partition(":") for pair in rest[0].split()]
            layout = None if rest[0] == "?" else [(int(offset), int(size)) for offset, _, size in pairs]
            self.kernels[int(first)] = Kernel(rest[1], layout)
        elif kind == "stack":
            self.stacks[int(first)] = [(frame.partition(" ")[2], int(frame.partition(" ")[0], 16)) for frame in rest]
        elif kind == "place":
            self.places[int(first)] = json.loads(rest[0])
        else:
            self.others.setdefault(kind, []).append(first)


class Trace:
    def __init__(self, path: Path) -> None:
        self.path = path
        _require_size(path, MAX_BYTES)
        with path.open("rb") as file:
            start = file.read(FILE_HEAD.size)
            if len(start) < FILE_HEAD.size or not start.startswith(MAGIC):
                raise GpuwhyError(f"{path} is damaged: it does not begin as a trace does.")
            self.content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        _, self.used, self.is_full, self.dropped, self.has_failed, self.pid = FILE_HEAD.unpack(start)
        self.is_torn = self.used > len(self.content)
        self.names = Names.read(path.with_suffix(".names"))
        self.call_names = [
            line.split()[0] for line in path.with_name(TABLE_FILE).read_text("utf-8-sig").splitlines() if line.strip()
        ]
        symbols = path.with_suffix(".symbols")
        self.symbols: dict[str, Any] = read_json(symbols) if symbols.exists() else {}

    def records(self) -> Iterator[tuple[Head, int]]:
        """Each record's head, and the offset of its payload."""
        content, offset, end = self.content, FILE_HEAD.size, min(self.used, len(self.content))
        unpack, head_size = HEAD.unpack_from, HEAD.size
        while offset + head_size <= end:
            head = unpack(content, offset)
            if head[0] < head_size or offset + head[0] > end:
                break
            yield head, offset + head_size
            offset += head[0]
        self.is_torn |= offset < end

    def records_of(self, kinds: tuple[int, ...]) -> Iterator[tuple[int, int, int]]:
        """The kind of each of these records, and where its payload begins and ends. Quicker than `records`."""
        content, offset, end = self.content, FILE_HEAD.size, min(self.used, len(self.content))
        unpack, head_size = _SIZE_AND_KIND.unpack_from, HEAD.size
        while offset + head_size <= end:
            size, kind = unpack(content, offset)
            if size < head_size or offset + size > end:
                break
            if kind in kinds:
                yield kind, offset + head_size, offset + size
            offset += size

    def note_at(self, offset: int) -> bytes:
        """Empty if the process ended before it wrote that note."""
        end = offset + HEAD.unpack_from(self.content, offset)[0] if 0 < offset <= len(self.content) - HEAD.size else 0
        return self.content[offset + HEAD.size : end].rstrip(b"\0") if end <= len(self.content) else b""


def traces_of(record: Record) -> list[Path]:
    return [path for part in record.parts for path in trace_paths(part.folder)]


def pid_of(path: Path) -> int | None:
    number = path.name.split("-")[1]
    return int(number) if number.isdecimal() else None


def trace_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob("trace-*.calls"))


def _require_size(path: Path, limit: int) -> None:
    if path.stat().st_size > limit:
        raise GpuwhyError(f"{path} is larger than {limit >> 20} MiB, which the tracer never writes.")
