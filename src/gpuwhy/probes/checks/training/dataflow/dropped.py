"""Calls whose result the user's statement throws away, although their input is used again as if it had changed."""

from __future__ import annotations

import dis
import functools
import itertools
import re
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from .....format import events
from .....format.site import Site, describe_site
from ....core import internals, tensors
from ....core.context import Context
from ....core.operators import Invocation
from ....core.storage_table import StorageTable
from ....runtime import journal, sites

_WRAPPERS = re.compile(r"torch\.(nn\.functional|_tensor|nn\.modules\.(module|activation|dropout|normalization))")
_HAS_EFFECTS = re.compile(r"backward|register.*|__.*|_apply|to|share_memory_|load.*")
_IN_A_CHAIN = re.compile(r"(LOAD|CALL|BINARY|BUILD|UNARY|COMPARE).*|PRECALL|KW_NAMES|PUSH_NULL|EXTENDED_ARG|NOP")
MAX_EVENTS = 16


class _Link(NamedTuple):
    """One call in a statement that drops its value: the only one, or one in a chain such as `x.sub(a).div(b)`."""

    statement: tuple[int, int]  # Its frame's id, and the offset of its end.
    offset: int
    is_last: bool


@dataclass(eq=False)
class _Statement:
    link: _Link  # The latest.
    site: Site | None
    given: Any  # The address of the first tensor that it took.
    before: dict[str, Any]
    after: dict[str, Any]
    op: str
    name: str | None  # Of the function of torch's that it called.
    step: int
    in_model: bool
    start: Any = None  # Its first link and operator.
    earlier: list[str] = field(default_factory=list)
    copy: int | None = None  # The address of what the earlier calls made.
    made: int | None = None
    is_void: bool = False
    changes_a_copy: bool = False


class Dropped:
    def __init__(self) -> None:
        self._inputs: StorageTable[_Statement] = StorageTable()
        self._last: _Statement | None = None
        self._written: set[Any] = set()

    def after_operator(self, context: Context, invocation: Invocation) -> None:
        info, last = invocation.info, self._last
        frame, name = _direct_caller(context)
        link = frame and _link_of(frame)
        given = [one for one in tensors.inside(invocation.args) if tensors.has_memory(one)]
        for tensor in given if self._inputs and info.reads_inputs and not (link and link.is_last) else ():
            self._note_use(context, tensor, link)
        if link is None:
            self._last = None if last is None or last.link.is_last else last  # It may compute an argument.
        elif given and (before := self._inputs.get(given[0])) and before.start == (link, info) and before.link.is_last:
            before.is_void = True  # Again with no use in between, as in a loop that times it.
        elif last is not None and last.link.statement == link.statement and last.link.offset <= link.offset:
            _extend(last, link, invocation, name)
        elif given and not info.imports and (link.is_last or info.reads_inputs or info.is_view):
            address, where = internals.storage_address(given[0]), (context.step, context.depth > 0)
            self._last = _Statement(link, context.site(), address, _facts(given[0]), {}, info.name, name, *where)
            self._last.start = link, info
            _extend(self._last, link, invocation, name)
            if not info.written:
                self._inputs.set(given[0], self._last)

    def _note_use(self, context: Context, tensor: torch.Tensor, link: _Link | None) -> None:
        statement = self._inputs.get(tensor)
        if statement is None or not statement.link.is_last or (link and link.statement == statement.link.statement):
            return
        self._inputs.discard(tensor)
        is_new = statement.site not in self._written and len(self._written) < MAX_EVENTS
        if not statement.is_void and statement.after and is_new:
            self._written.add(statement.site)
            facts = ("step", "op", "earlier", "name", "changes_a_copy", "before", "after", "in_model")
            journal.write(
                events.Dropped,
                site=describe_site(statement.site),
                used=describe_site(context.site()),
                **{name: getattr(statement, name) for name in facts},
            )


def _extend(statement: _Statement, link: _Link, invocation: Invocation, name: str | None) -> None:
    info, output = invocation.info, invocation.output
    if link != statement.link:
        statement.earlier.append(statement.op)
        statement.link, statement.op, statement.name, statement.copy = link, info.name, name, statement.made
    elif not info.is_view:
        statement.op = info.name
    result = output[0] if isinstance(output, tuple) and "norm" in info.stem else output
    statement.after = _facts(result) if tensors.has_memory(result) else {}
    if statement.after and not info.is_view and not info.written and not info.imports:
        statement.made = internals.storage_address(result)
    targets = info.targets(invocation.args, invocation.kwargs)
    written = {internals.storage_address(one) if tensors.has_memory(one) else 0 for one in targets}
    statement.changes_a_copy = written == {statement.copy}
    statement.is_void |= info.collective or not info.name.startswith("aten.") or info.reads_number
    statement.is_void |= statement.given in written or (bool(written) and name is None and not statement.changes_a_copy)


def _facts(tensor: torch.Tensor) -> dict[str, Any]:
    return {"shape": list(tensor.shape), "dtype": tensors.dtype_name(tensor.dtype), "device": tensor.device.type}


def _direct_caller(context: Context) -> tuple[FrameType | None, str | None]:
    """The user's frame, if only torch's thin wrappers lie between it and the operator, and the outermost function."""
    name = None
    for frame in sites.stack():
        owner = sites.owner_name(frame)
        if owner == "user":
            return frame, name
        if owner == "own":
            continue
        module, function = str(frame.f_globals.get("__name__")), frame.f_code.co_name
        if not _WRAPPERS.fullmatch(module) or _HAS_EFFECTS.fullmatch(function):
            break
        if module.endswith(".module") and (not context.depth or "_impl" not in function):
            break
        name = function if module == "torch.nn.functional" else name
    return None, None


def _link_of(frame: FrameType) -> _Link | None:
    found = _end_of_chain(frame.f_code, frame.f_lasti)
    return found and _Link((id(frame), found[0]), *found[1:])


@functools.lru_cache(4096)
def _end_of_chain(code: CodeType, offset: int) -> tuple[int, int, bool] | None:
    """Follows this instruction's result while it stays at the bottom of the stack, to see whether it is popped."""
    instructions = list(dis.get_instructions(code))
    at = max(number for number, one in enumerate(instructions) if one.offset <= offset)
    while instructions[at].opname in ("PRECALL", "EXTENDED_ARG"):
        at += 1
    depth = 0
    for before, one in itertools.pairwise(instructions[at:]):
        if one.opname == "POP_TOP" and not depth and before.opname.startswith("CALL"):
            return one.offset, instructions[at].offset, before is instructions[at]
        if not _IN_A_CHAIN.fullmatch(one.opname) or (depth := depth + dis.stack_effect(one.opcode, one.arg)) < 0:
            break
    return None
