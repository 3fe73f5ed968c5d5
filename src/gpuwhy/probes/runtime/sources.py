"""Reads the user's source for what no hook has seen: which names a line uses, and where those are set or filled."""

from __future__ import annotations

import ast
import functools
import linecache
import re
import warnings
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from ...format.site import Site

_NAME = "gpuwhy.source"
_MUTED = ("ignore", None, Warning, re.compile(re.escape(_NAME)), 0)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_FILLS = ("append", "appendleft", "extend", "insert", "add", "update", "setdefault", "put")


def _nodes(file: str) -> list[tuple[Any, str]]:
    """Each with the name of the function that it is in."""
    return _parsed("".join(linecache.getlines(file)))


@functools.lru_cache(16)
def _parsed(text: str) -> list[tuple[Any, str]]:
    filters: Any = warnings.filters
    filters.insert(0, _MUTED)  # catch_warnings would make the program's own warnings show a second time.
    try:
        waiting: list[tuple[Any, str]] = [(ast.parse(text, _NAME), "<module>")]
    except (SyntaxError, ValueError):
        return []
    finally:
        filters.remove(_MUTED)
    found = []
    while waiting:
        found.append(waiting.pop())
        node, function = found[-1]
        function = getattr(node, "name", "<lambda>") if isinstance(node, _FUNCTIONS) else function
        waiting += [(child, function) for child in ast.iter_child_nodes(node)]
    return sorted((pair for pair in found if hasattr(pair[0], "lineno")), key=lambda p: (p[0].lineno, p[0].col_offset))


def dotted(node: Any) -> str | None:
    """`self.table` of `self.table[:n]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    if isinstance(node, ast.Attribute):
        return (owner := dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def names_read(file: str, line: int) -> list[str]:
    """By the statement on that line, in their order."""
    around = [node for node, _ in _nodes(file) if isinstance(node, ast.stmt) and node.lineno <= line <= node.end_lineno]  # type: ignore[operator]
    inside = [] if not around else list(ast.walk(around[-1]))
    if around and hasattr(around[-1], "body"):
        inside = [node for node in inside if getattr(node, "lineno", 0) == line]
    read = [node for node in inside if isinstance(getattr(node, "ctx", None), ast.Load)]
    return list(dict.fromkeys(filter(None, map(dotted, sorted(read, key=lambda n: (n.lineno, n.col_offset))))))  # type: ignore[attr-defined]


def assignments(file: str, name: str, function: str | None = None) -> list[Site]:
    stores = [(node, inside) for node, inside in _nodes(file) if isinstance(getattr(node, "ctx", None), ast.Store)]
    found = [(node, inside) for node, inside in stores if not isinstance(node, ast.Subscript) and dotted(node) == name]
    return [Site(file, node.lineno, inside) for node, inside in found if function in (None, inside)]


def last_assignment(file: str, name: str, function: str, line: int) -> Site | None:
    """Before that line, or else in the loop's last round, or else outside the function."""
    own = assignments(file, name, function)
    found = (
        [site for site in own if site.line < line]
        or own
        or assignments(file, name, None if "." in name else "<module>")
    )
    return found[-1] if found else None


def fillers(file: str, name: str, is_cycle: bool = False) -> list[Site]:
    """The lines that add to a container or a running total. An attribute is known by its last part."""
    found = []
    for node, function in _nodes(file):
        targets: list[Any] = []
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _FILLS:
            targets = [node.func.value]
        elif isinstance(node, ast.AugAssign):
            targets = [node.target]
        elif isinstance(node, ast.Assign):
            read = set(map(dotted, ast.walk(node.value)))
            targets = [one for one in node.targets if isinstance(one, ast.Subscript) or dotted(one) in read]
            targets = node.targets if is_cycle else targets
        if any((dotted(one) or "").rpartition(".")[2] == name.rpartition(".")[2] for one in targets):
            found.append(Site(file, node.lineno, function))
    return found


def calls_of(file: str, names: tuple[str, ...]) -> list[Site]:
    calls = [(node, function) for node, function in _nodes(file) if isinstance(node, ast.Call)]
    return [Site(file, node.lineno, at) for node, at in calls if (dotted(node.func) or "").rpartition(".")[2] in names]


@functools.cache
def resizes_in_place(file: str) -> bool:
    """An array's `resize` stands as a statement, while an image's gives a result."""
    is_named = not file.endswith((".so", ".pyc")) and any(".resize(" in line for line in linecache.getlines(file))
    calls = [node.value for node, _ in (_nodes(file) if is_named else ()) if isinstance(node, ast.Expr)]
    return any(isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "resize" for call in calls)


def decorators_of(file: str, name: str) -> list[Site]:
    functions = [(node, at) for node, at in _nodes(file) if isinstance(node, ast.FunctionDef) and node.name == name]
    return [Site(file, one.lineno, at) for node, at in functions for one in node.decorator_list[-1:]]


def loop_around(file: str, line: int) -> list[Site]:
    """Each `continue` and `break` before that line in the innermost loop around it, and then the loop itself."""
    loops = [pair for pair in _nodes(file) if isinstance(pair[0], (ast.For, ast.While))]
    for loop, function in [pair for pair in loops if pair[0].lineno <= line <= pair[0].end_lineno][-1:]:
        exits = [node.lineno for node in ast.walk(loop) if isinstance(node, (ast.Continue, ast.Break))]
        return [Site(file, number, function) for number in (*sorted(n for n in exits if n < line)[:3], loop.lineno)]
    return []


def breaks_around(file: str, line: int) -> list[Site]:
    """Each `break` out of a loop around that line."""
    nodes = _nodes(file)
    loops = [node for node, _ in nodes if isinstance(node, (ast.For, ast.While))]
    found = []
    for node, function in (pair for pair in nodes if isinstance(pair[0], ast.Break)):
        own = [loop for loop in loops if loop.lineno <= node.lineno <= loop.end_lineno][-1]
        found += [Site(file, node.lineno, function)] * (own.lineno <= line <= own.end_lineno)  # type: ignore[operator]
    return found


def lines_of(code: CodeType, is_it: Callable[[Any], bool]) -> Iterator[Site]:
    last = max(line or 0 for _, _, line in code.co_lines())
    for node, function in _nodes(code.co_filename):
        if code.co_firstlineno <= node.lineno <= last and is_it(node):
            yield Site(code.co_filename, node.lineno, function)


def is_bare_squeeze(node: Any) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "squeeze" and not node.args + node.keywords


def is_in_place(node: Any) -> bool:
    if isinstance(node, ast.AugAssign):
        return not (isinstance(node.value, ast.Constant) and node.value.value == 1)  # That is a counter.
    if isinstance(node, ast.Call):
        is_asked = any(word.arg == "inplace" and getattr(word.value, "value", True) for word in node.keywords)
        return is_asked or (isinstance(node.func, ast.Attribute) and bool(re.fullmatch(r"[a-z]\w*_", node.func.attr)))
    return isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
