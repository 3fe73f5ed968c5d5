"""This set-up prints a warning that people blame for slowness, and that is not the cause."""

from __future__ import annotations

from collections.abc import Iterator

from gpuwhy.analysis.findings import Finding
from gpuwhy.analysis.speed.account import Account
from gpuwhy.analysis.speed.conditions import Conditions
from gpuwhy.rules.versions import fault_finding


def examine(account: Account, conditions: Conditions) -> Iterator[Finding]:
    stack = conditions.inventory.stack
    yield from (fault_finding(fault, stack, "info") for fault in stack.faults() if fault.blamed_for_slowness)
