"""The program's containers and running totals, with an estimate of the memory that each keeps."""

from __future__ import annotations

import collections
import functools
import gc
import itertools
import re
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any, NamedTuple

import torch

from ....format.site import Site
from ...core import internals, tensors, variables
from ...runtime import sites, sources

MAX_OBJECTS, MAX_DEPTH, MAX_NODES = 20_000, 8, 20_000
LEAST_ITEMS, SAMPLED_ITEMS = 4, 4
_OPENS_A_FIGURE = ("figure", "subplots", "subplot_mosaic")
_CAPACITY = re.compile(r"_*(capacity|max_?size|maxlen|(buffer|mem|memory)_size)")
_CACHED = type(functools.cache(len))
_CONTAINERS = (list, dict, set, collections.deque)


class Holder(NamedTuple):
    name: str
    kind: str | None  # "cycle", "cache" or "figures", where a library keeps the items.
    count: int  # type: ignore[assignment]  # Of its items, or of its graph's nodes.
    bytes: int
    device: str
    has_graph: bool
    has_views: bool  # Small ones, of much larger tensors.
    is_bounded: bool  # By a maxlen, a dataset, its owner's capacity, or cache keys that may come again.
    files: tuple[str, ...]  # In which it may be filled.

    def filled_at(self) -> list[Site]:
        if self.kind == "figures":
            return [site for file in dict.fromkeys(self.files) for site in sources.calls_of(file, _OPENS_A_FIGURE)][:3]
        if self.kind == "cache":
            function = self.name.rpartition(".")[2]
            return [site for file in dict.fromkeys(self.files) for site in sources.decorators_of(file, function)][:1]
        name = re.sub(r"(\[[^]]*\])+$", "", self.name)
        return [
            site for file in dict.fromkeys(self.files) for site in sources.fillers(file, name, self.kind == "cycle")
        ][:3]


def holders() -> dict[str, Holder]:
    frames = [frame for frame in sites.stack() if sites.is_user_frame(frame)]
    files = tuple(frame.f_code.co_filename for frame in frames)
    spaces = [space for frame in frames for space in (variables.locals_of(frame), frame.f_globals)]
    waiting = collections.deque[Any](
        (name, value, None, 0, files, False) for space in spaces for name, value in list(space.items())
    )
    found: dict[str, Holder] = {}
    seen: set[int] = set()
    own_files: dict[str, None] = {}
    while waiting and len(seen) < MAX_OBJECTS:
        name, value, kind, depth, its_files, has_limit = waiting.popleft()
        if id(value) in seen or name.startswith("__") or type(value) in (int, float, str, bool, type(None)):
            continue
        seen.add(id(value))
        if measured := _measure(value):
            is_bounded = has_limit or (type(value) is collections.deque and value.maxlen is not None)
            is_bounded |= kind == "cache" and not any(map(_is_array, _leaves(next(iter(value)), 1)))
            found.setdefault(name, Holder(name, kind, *measured, is_bounded, its_files))
        methods: list[Any] = [value, *vars(type(value)).values()]
        methods += [one.__wrapped__ for one in methods if type(one) is _CACHED]
        own = tuple(
            {one.__code__.co_filename for one in methods if type(one) is FunctionType and sites.is_user_function(one)}
        )
        own_files |= dict.fromkeys(own)
        has_limit |= issubclass(type(value), torch.utils.data.Dataset)
        has_limit |= bool(own) and any(map(_CAPACITY.fullmatch, variables.attributes_of(value)))
        if depth < MAX_DEPTH:
            waiting += [(*part, depth + 1, own + its_files, has_limit) for part in _parts_and_kinds(name, value)]
    return found | _open_figures(files + tuple(own_files))


def _open_figures(files: tuple[str, ...]) -> dict[str, Holder]:
    """Each that has been drawn keeps four bytes a pixel."""
    manager = getattr(sys.modules.get("matplotlib._pylab_helpers"), "Gcf", None)
    figures = [one.canvas.figure for one in list(manager.figs.values())] if manager else []
    size = int(sum(4 * figure.bbox.width * figure.bbox.height for figure in figures))
    holder = Holder("pyplot", "figures", len(figures), size, "cpu", False, False, False, files)
    return {holder.name: holder} if figures else {}


def _parts_and_kinds(name: str, value: Any) -> Iterator[tuple[str, Any, str | None]]:
    if type(value) is itertools.cycle:  # It keeps all that it has given, for its next round.
        yield from ((name, kept, "cycle") for kept in gc.get_referents(value) if type(kept) is list)
    elif type(value) is _CACHED:
        tables = [one for one in gc.get_referents(value) if type(one) is dict and "__wrapped__" not in one]
        yield from ((name, table, "cache") for table in tables if value.cache_parameters()["maxsize"] is None)
    else:
        yield from ((*part, None) for part in _parts(name, value))


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if type(value) is FunctionType and sites.is_user_function(value):
        for variable, cell in zip(value.__code__.co_freevars, value.__closure__ or ()):
            if "empty" not in repr(cell):
                yield variable, cell.cell_contents
        yield from ((word, value.__globals__.get(word)) for word in value.__code__.co_names)
    elif issubclass(type(value), dict) and dict.__len__(value) <= 32:
        yield from ((f"{name}[{key!r}]", item) for key, item in list(dict.items(value)) if type(key) in (str, int))
    elif type(value) in (list, tuple) and len(value) <= 16:
        yield from ((f"{name}[{place}]", item) for place, item in enumerate(value[:]))
    else:
        yield from ((f"{name}.{key}", item) for key, item in vars(type(value)).items() if type(item) is _CACHED)
        for key, item in variables.attributes_of(value).items():
            if not key.startswith("_") or key == "_forward_hooks" or type(item) is list:
                yield f"{name}.{key}", item


def _measure(value: Any) -> tuple[int, int, str, bool, bool] | None:
    kind: Any = next((kind for kind in _CONTAINERS if issubclass(type(value), kind)), None)
    if type(value) is torch.Tensor and tensors.has_memory(value):
        return _nodes(value), value.untyped_storage().nbytes(), value.device.type, value.grad_fn is not None, False
    if kind is None:
        return (1, value.nbytes, "cpu", False, False) if type(value).__name__ == "ndarray" else None
    count = kind.__len__(value)
    if count < LEAST_ITEMS:
        return None
    ordered = (
        kind.__iter__(value)
        if kind is set
        else reversed(dict.values(value))
        if kind is dict
        else kind.__reversed__(value)
    )
    leaves = [leaf for item in itertools.islice(ordered, SAMPLED_ITEMS) for leaf in _leaves(item, 3)]
    arrays = list(filter(_is_array, leaves))
    oldest = next(iter(dict.values(value)) if kind is dict else kind.__iter__(value))
    shared = dict(map(_memory_of, filter(_is_array, _leaves(oldest, 3))))  # Views of one table add nothing.
    kept = sum(size for key, size in dict(map(_memory_of, arrays)).items() if key not in shared)
    others = sum(sys.getsizeof(one) for one in leaves if type(one) in (str, bytes, bytearray, int, float))
    inside = [one for one in arrays if isinstance(one, torch.Tensor)]
    device, has_graph = "cuda" if any(one.is_cuda for one in inside) else "cpu", any(one.grad_fn for one in inside)
    has_views = kept > 4 * sum(one.nbytes for one in arrays)
    return count, count * (kept + others) // SAMPLED_ITEMS, device, has_graph, has_views


def _is_array(value: Any) -> bool:
    return type(value).__name__ == "ndarray" or (isinstance(value, torch.Tensor) and tensors.has_memory(value))


def _memory_of(array: Any) -> tuple[int, int]:
    """What it keeps alive, and the size of that."""
    while not isinstance(array, torch.Tensor) and _is_array(array.base):
        array = array.base
    if isinstance(array, torch.Tensor):
        return internals.storage_address(array), array.untyped_storage().nbytes()
    return id(array), array.nbytes


def _leaves(value: Any, depth: int) -> Iterator[Any]:
    if type(value) in (list, tuple) or hasattr(type(value), "_fields"):
        parts = list(value[:64])
    else:
        parts = list(dict.values(value) if issubclass(type(value), dict) else variables.attributes_of(value).values())[
            :64
        ]
    yield value
    for part in parts if depth else ():
        yield from _leaves(part, depth - 1)


def _nodes(tensor: torch.Tensor) -> int:
    waiting = [tensor.grad_fn] if tensor.grad_fn is not None else []
    seen = set(waiting)
    while waiting and len(seen) < MAX_NODES:
        new = {node for node, _ in waiting.pop().next_functions if node is not None} - seen
        seen |= new
        waiting += new
    return len(seen)
