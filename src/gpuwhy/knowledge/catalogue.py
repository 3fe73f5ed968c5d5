"""Loads the data files beside this one. Their heads say what each field means."""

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
    blamed_for_slowness: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def citation(self) -> str:
        return f"{EVIDENCE[self.evidence]}: {self.sources[0]}"

    @property
    def reference(self) -> dict[str, Any]:
        return {"id": self.id, "evidence": self.evidence, "sources": self.sources}


@functools.cache
def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8"))


@functools.cache
def kinds() -> dict[str, Kind]:
    return {name: Kind(name, **entry) for name, entry in _read("kinds").items()}


@functools.cache
def signatures() -> dict[str, Signature]:
    return {name: Signature(name, **entry) for name, entry in _read("signatures").items()}


@functools.cache
def faults() -> dict[str, Fault]:
    return {name: Fault(name, **entry) for name, entry in _read("faults").items()}


def table(name: str) -> Any:
    return _read("tables")[name]


def xid(number: int) -> tuple[str, str]:
    """Its meaning, and what to suspect first."""
    meaning, suspect = table("xids").get(str(number), ("an error that gpuwhy does not know", "unknown"))
    return meaning, suspect
