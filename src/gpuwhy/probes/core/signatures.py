"""What makes one call differ from another in the kernels that it gets."""

from __future__ import annotations

import collections
import enum
import functools
import itertools
from typing import Any

import torch

from . import internals, tensors
from .check import Call
from .operators import Invocation, OperatorInfo

MAX_KNOWN = 20_000
MAX_INPUTS, MAX_NUMBER = 8, 1 << 24
STABLE_CALLS = 8


def of_operator(invocation: Invocation) -> tuple[Any, ...] | None:
    """Shapes, strides, dtypes and flags. None without a floating-point input, or with one that cannot be read."""
    info, found = invocation.info, []
    parts: list[Any] = [info]
    flags = _flags(info)
    for name, value in (*zip(info.argument_names, invocation.args), *invocation.kwargs.items()):
        if type(value) in tensors.ATOMS:
            parts += [value] * (name in flags)
        elif type(value) in (list, tuple) and value and type(value[0]) not in (int, bool):
            ends = [one for one in (value[0], value[-1]) if isinstance(one, torch.Tensor)]
            found += ends
            parts.append(len(value))
        elif isinstance(value, torch.Tensor):
            found.append(value)
            parts.append(name)
        elif name in flags and not isinstance(value, torch.ScriptObject):  # Those cannot be compared.
            parts.append(tuple(value) if type(value) is list else value)
    has_values = False
    for one in found:
        if not tensors.has_memory(one):
            return None
        has_values = has_values or (one.dtype in tensors.CHECKED_DTYPES and one.numel() > 0)
        parts.append((one.shape, one.stride(), one.dtype, one.device))
    return tuple(parts) if has_values else None


@functools.cache
def _flags(info: OperatorInfo) -> frozenset[str]:
    """Not the numbers that enter the arithmetic, such as a learning rate."""
    values = ("Tensor", "number", "float", "Generator", "Storage")
    arguments = internals.schema_of(info.operator).arguments
    return frozenset(one.name for one in arguments if not any(word in str(one.type) for word in values))


class Novelty(enum.Enum):
    KNOWN = enum.auto()
    SHAPE = enum.auto()  # One more among shapes that keep changing.
    NOTABLE = enum.auto()


class _Shapes:
    def __init__(self) -> None:
        self.known: set[Any] = set()
        self.largest, self.stable_calls = 0, STABLE_CALLS


class CallSignatures:
    """Of the outermost calls. A new mode, dtype or layout is notable, as is a shape that breaks a pattern."""

    def __init__(self) -> None:
        self._modes: dict[Any, _Shapes] = {}
        self._count = self.work = self.numbers = self.last_size = 0
        self._recent: collections.deque[tuple[Any, Any]] = collections.deque(maxlen=32)

    def last_and_usual(self) -> tuple[Any, Any] | None:
        """The shapes of the last call's inputs, and the commonest of that model's calls before it."""
        if not self._recent:
            return None
        *earlier, (mode, shapes) = self._recent
        usual = collections.Counter(other for its_mode, other in earlier if its_mode[0] == mode[0]).most_common(1)
        return list(map(list, shapes)), list(map(list, usual[0][0])) if usual else None

    def last_mode(self) -> tuple[bool | None, bool]:
        """Whether that call was in training mode, and had gradients on."""
        return self._recent[-1][0][1:3]

    def note(self, call: Call) -> Novelty:
        given = itertools.islice(tensors.inside((call.args, call.kwargs)), MAX_INPUTS)
        inputs = list(filter(tensors.has_memory, given))
        layouts = tuple((one.dtype, one.device, one.dim(), one.is_contiguous()) for one in inputs)
        training = getattr(call.callee, "training", None) if call.kind == "module" else None
        mode, shape = (_identity(call), training, call.grad, call.autocast, layouts), tuple(x.shape for x in inputs)
        shapes = self._modes.get(mode)
        if call.kind != "module" or not isinstance(call.callee, internals.Loss):
            self._recent.append((mode, shape))
            self.last_size = sum(map(torch.Size.numel, shape))
            self.work = (self.work + self.last_size) % (1 << 63)
            for one in (*call.args, *call.kwargs.values()):
                if type(one) is int and 0 < one < MAX_NUMBER:
                    self.numbers += one
        if shapes is not None and shape in shapes.known:
            shapes.stable_calls += 1
            return Novelty.KNOWN
        if self._count > MAX_KNOWN:
            return Novelty.KNOWN
        shapes, size = shapes or self._modes.setdefault(mode, _Shapes()), sum(one.numel() for one in inputs)
        is_notable = shapes.stable_calls >= STABLE_CALLS or size > 2 * shapes.largest
        shapes.known.add(shape)
        shapes.largest, shapes.stable_calls = max(shapes.largest, size * is_notable), 0
        self._count += 1
        return Novelty.NOTABLE if is_notable else Novelty.SHAPE


def _identity(call: Call) -> Any:
    """A module without weights, such as a loss, is often made anew for each step."""
    callee = call.callee
    if call.kind == "module" and not (internals.child_slots(callee) or internals.parameter_slots(callee)):
        return type(callee)
    return id(callee)
