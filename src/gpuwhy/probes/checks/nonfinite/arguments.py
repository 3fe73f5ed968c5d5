"""Takes apart a call's arguments, so that a replay can build its own copy of them as they were."""

from __future__ import annotations

import sys
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ...core.borrowed import may_resize_arrays
from ...core.tensors import ATOMS, is_long_plain_data, is_plain_data

MAX_DEPTH = 6
MAX_ITEMS = 2048


class Placeholder:
    """Stands for a tensor."""

    __slots__ = ()


class _Container:
    __slots__ = ("attributes", "items", "kind")

    def __init__(self, kind: Any, items: Any, attributes: Any) -> None:
        self.kind, self.items, self.attributes = kind, items, attributes


class _Weak(weakref.ref):
    __slots__ = ()


_NO_KEYWORDS = _Container(dict, {}, None)


def _is_plain_object(value: Any) -> bool:
    """One that its attributes describe in full, such as a batch or a key-value cache."""
    kind: Any = type(value)
    copyable = kind.__new__ is object.__new__ and not hasattr(kind, "__del__") and hasattr(value, "__dict__")
    return copyable and not callable(value) and len(value.__dict__) <= 32


def _whole(value: Any, hold_array: Callable[[Any], Any]) -> Any:
    """For what is not taken apart. It may be a file, a buffer or just large, so it must end with the program's use."""
    numpy = sys.modules.get("numpy")
    if isinstance(value, torch.UntypedStorage) or (numpy and isinstance(value, (numpy.ndarray, numpy.void))):
        held = hold_array(value)
        is_weak = held is None and type(value).__weakrefoffset__ and not may_resize_arrays()
        return _Weak(value) if is_weak else held
    if isinstance(value, (list, tuple, dict)):
        return value if is_plain_data(value) else None
    if callable(value) or isinstance(value, (torch.Generator, torch.ScriptObject, set, frozenset)):
        return value
    return _Weak(value) if type(value).__weakrefoffset__ else value


def referents(template: Any) -> Iterator[Any]:
    """What a replay that runs later must keep alive."""
    if isinstance(template, _Weak):
        yield template()
    elif isinstance(template, _Container):
        items = template.items.values() if isinstance(template.items, dict) else template.items or ()
        for item in (*items, *(template.attributes or {}).values()):
            yield from referents(item)


def take_apart(
    value: Any, stand_for: Callable[[torch.Tensor], Placeholder], hold_array: Callable[[Any], Any], depth: int = 0
) -> Any:
    kind = type(value)
    if kind in ATOMS:
        return value
    if isinstance(value, torch.Tensor):
        return stand_for(value)
    if depth >= MAX_DEPTH or is_long_plain_data(value):
        return _whole(value, hold_array)
    depth += 1
    if isinstance(value, (list, tuple)):
        if len(value) > MAX_ITEMS:
            return _whole(value, hold_array)
        parts = [item if type(item) in ATOMS else take_apart(item, stand_for, hold_array, depth) for item in value]
        return _Container(kind, parts, None)
    if kind is dict and not value:
        return _NO_KEYWORDS
    items = attributes = None
    if isinstance(value, dict) and dict.__len__(value) <= MAX_ITEMS:
        items = {key: take_apart(item, stand_for, hold_array, depth) for key, item in dict.items(value)}
    elif not _is_plain_object(value):
        return _whole(value, hold_array)
    if hasattr(value, "__dict__"):
        attributes = {name: take_apart(item, stand_for, hold_array, depth + 1) for name, item in vars(value).items()}
    return _Container(kind, items, attributes)


def rebuild(template: Any, fill: Callable[[Any], torch.Tensor]) -> Any:
    if isinstance(template, Placeholder):
        return fill(template)
    if not isinstance(template, _Container):
        return template() if isinstance(template, _Weak) else template
    kind = template.kind
    if isinstance(template.items, list):
        items = [rebuild(item, fill) for item in template.items]
        return tuple.__new__(kind, items) if hasattr(kind, "_make") else kind(items)
    value = kind.__new__(kind)
    for name, item in (template.attributes or {}).items():
        vars(value)[name] = rebuild(item, fill)
    store: Any = OrderedDict.__setitem__ if isinstance(value, OrderedDict) else dict.__setitem__
    for key, item in (template.items or {}).items():
        store(value, key, rebuild(item, fill))
    return value


def tensors_in(value: Any, depth: int = 0) -> Iterator[torch.Tensor]:
    """The tensors in a call's result, always in the same order."""
    if isinstance(value, torch.Tensor):
        yield value
    elif type(value) not in ATOMS and depth < MAX_DEPTH:
        if isinstance(value, (list, tuple, dict)):
            parts = (dict.values(value) if isinstance(value, dict) else value) if len(value) <= MAX_ITEMS else ()
        else:
            parts = vars(value).values() if _is_plain_object(value) else ()
        for part in parts:
            yield from tensors_in(part, depth + 1)
