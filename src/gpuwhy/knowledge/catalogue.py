"""Loads the data files beside this one. Their heads say what each field means; for signatures, `Signature` does."""

from __future__ import annotations

import functools
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_FOLDER = Path(__file__).parent
EVIDENCE = {"vendor": "confirmed by its maker", "reports": "reported by users", "one-report": "reported once"}


@dataclass(frozen=True)
class Kind:
    id: str
    meaning: str
    fixes: list[str]
    settled_by: str | None = None
    follows: list[str] = field(default_factory=list)

    def may_follow(self, other: str) -> bool:
        return other in self.follows or ("*" in self.follows and other != self.id)


@dataclass(frozen=True)
class Signature:
    """A message that shows in logs. Each needs an example in tests/support/log_examples.py.

    phrases    Matched with case, spaces and punctuation left out. Any one is enough.
    pattern    A regular expression that must also match, and its match must overlap the phrase. It sees a few lines
               around it, also joined as if they had been wrapped. Named groups fill the title. Whatever the group
               `quoted` matches belongs to this message, and triggers no other signature.
    quotes     The only kinds that `quoted` hides, where that group may run into the next message.
    unless     One that must not match in that way.
    recovers   One that shows, from the phrase to a few lines on, that the program got over it.
    role       cause; vague, if nearly any other fault explains it; warning, if it is fatal only when something
               follows; echo, if it only ever follows; harmless; hint, if it is no fault at all.
    weight     Of two that could each be the root cause, the heavier is taken. A warning below -1 is never one.
    follows    Signatures that explain it, besides those of the kinds that its kind follows.
    is_victim  Ranks also print it when another rank has failed.
    late       CUDA reports it at a later call than the one at fault.
    fault      The known fault that this message alone identifies.
    evidence   vendor (its maker's code or documents), reports, or one-report.
    """

    id: str
    source: str
    phrases: list[str] = field(default_factory=list)
    kind: str | None = None
    role: str = "cause"
    title: str = ""
    pattern: str | None = None
    quotes: list[str] = field(default_factory=list)
    unless: str | None = None
    recovers: str | None = None
    notes: list[str] = field(default_factory=list)
    fixes: list[str] = field(default_factory=list)
    late: bool = False
    is_victim: bool = False
    follows: list[str] = field(default_factory=list)
    weight: int = 0
    fault: str | None = None
    evidence: str = "vendor"


@dataclass(frozen=True)
class Fault:
    id: str
    title: str
    fixes: list[str]
    evidence: str
    sources: list[str]
    kind: str = "known-library-bug"
    severity: str = "info"
    when: list[dict[str, Any]] = field(default_factory=list)
    unless: list[dict[str, Any]] = field(default_factory=list)
    shows_as: list[str] = field(default_factory=list)
    needs: str | None = None
    operators: str | None = None
    dtypes: list[str] = field(default_factory=list)
    backend: str | None = None
    phase: str | None = None
    dimensions: int | None = None
    is_listed: bool = True
    compiles: list[str] = field(default_factory=list)
    avoided_by: str | None = None
    swaps_dtype: bool = False
    blamed_for_slowness: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def citation(self) -> str:
        return f"{EVIDENCE[self.evidence]}: {self.sources[0]}"

    @property
    def reference(self) -> dict[str, Any]:
        return {"id": self.id, "evidence": self.evidence, "sources": self.sources}


@dataclass(frozen=True)
class Program:
    id: str
    name: str
    signs: str
    traits: list[str]


@dataclass(frozen=True)
class Advice:
    when: list[dict[str, Any]]
    fixes: list[str]
    source: str
    kinds: list[str] = field(default_factory=list)
    signatures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Saying:
    """A symptom or a resolution, in people's own words."""

    kind: str
    says: str
    title: str
    source: str
    shows: list[str] = field(default_factory=list)
    says_if_idle: str | None = None
    notes: list[str] = field(default_factory=list)
    candidates: list[str] = field(default_factory=list)
    fixes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Clue:
    kinds: list[str]
    shows: str
    note: str


@functools.cache
def _read(name: str) -> dict[str, Any]:
    return tomllib.loads((_FOLDER / f"{name}.toml").read_text(encoding="utf-8"))


@functools.cache
def kinds() -> dict[str, Kind]:
    return {name: Kind(name, **entry) for name, entry in _read("kinds").items()}


@functools.cache
def signatures() -> dict[str, Signature]:
    files = [_read(f"signatures/{file.stem}") for file in sorted(_FOLDER.glob("signatures/*.toml"))]
    return {name: Signature(name, **entry) for entries in files for name, entry in entries.items()}


@functools.cache
def programs() -> dict[str, Program]:
    return {name: Program(name, **entry) for name, entry in _read("programs").items()}


def advice() -> list[Advice]:
    return [Advice(**entry) for entry in _read("advice")["advice"]]


def symptoms() -> list[Saying]:
    return [Saying(**entry) for entry in _read("threads")["symptoms"]]


def resolutions() -> list[Saying]:
    return [Saying(**entry) for entry in _read("threads")["resolutions"]]


def clues() -> list[Clue]:
    return [Clue(**entry) for entry in _read("threads")["clues"]]


@functools.cache
def faults() -> dict[str, Fault]:
    return {name: Fault(name, **entry) for name, entry in _read("faults").items()}


def table(name: str) -> Any:
    return _read("tables")[name]


def xid(number: int) -> tuple[str, str]:
    """Its meaning, and what to suspect first."""
    meaning, suspect = table("xids").get(str(number), ("an error that gpuwhy does not know", "unknown"))
    return meaning, suspect
