"""Writes the kept changes as a diff, where the source is plain enough for that."""

from __future__ import annotations

import ast
import collections
import difflib
import functools
import os
import re
import tokenize
from collections.abc import Callable, Iterator
from typing import Any

from gpuwhy.rules.tuning.candidates import Candidate

_ARGUMENTS: dict[str, Callable[[dict[str, Any]], tuple[str, dict[str, Any]]]] = {
    "no-data-parallel": lambda place: ("DataParallel", {"device_ids": place["device_ids"]}),
    "workers": lambda place: ("DataLoader", {"num_workers": place["workers"]}),
    "pinning": lambda place: ("DataLoader", {"pin_memory": True}),
    "fused-optimizer": lambda place: (place["type"], {"fused": True}),
}
_STATEMENTS = {
    "tf32": 'torch.set_float32_matmul_precision("high")',
    "cudnn-benchmark": "torch.backends.cudnn.benchmark = True",
    "channels-last": "{}.to(memory_format=torch.channels_last)",
    "attention": '{}.set_attn_implementation("sdpa")',
    "compile": "{}.compile()",
    "cuda-graphs": '{}.compile(mode="reduce-overhead")',
}
_CLOSING = re.compile(rb"(\s*\))*")  # Of an argument in parentheses.
_ATOMS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.Dict)
Edit = tuple[int, int, str]  # From where to where in the UTF-8 text, and what stands there instead.


class _Source:
    def __init__(self, file: str) -> None:
        with tokenize.open(file) as opened:
            self.text = opened.read()
            self.newline = "\r\n" if opened.newlines == "\r\n" else "\n"
        self.tree, self._lines = ast.parse(self.text), self.text.encode().splitlines(keepends=True)

    def offset(self, line: int, column: int = 0) -> int:
        return sum(map(len, self._lines[: line - 1])) + column

    def span(self, node: Any) -> tuple[int, int]:
        return self.offset(node.lineno, node.col_offset), self.offset(node.end_lineno, node.end_col_offset)

    def margin(self, node: Any) -> str | None:
        """None unless it begins its line."""
        before = self._lines[node.lineno - 1][: node.col_offset].decode()
        return None if before.strip() else before

    def around(self, line: int) -> list[Any]:
        nodes: Iterator[Any] = ast.walk(self.tree)
        return [node for node in nodes if getattr(node, "lineno", line + 1) <= line <= node.end_lineno]

    def calls_at(self, line: int, name: str) -> list[Any]:
        calls = [node for node in self.around(line) if isinstance(node, ast.Call)]
        return [call for call in calls if f".{ast.unparse(call.func)}".endswith(f".{name}")]


def diff_of(kept: list[Candidate]) -> tuple[str, list[str]]:
    """The diff, and the names of the changes that it holds. Each is there at all its places, or at none."""
    read = functools.cache(_Source)
    edits: dict[str, list[Edit]] = collections.defaultdict(list)
    written = []
    for change in kept:
        if not all(place["site"] and place["is_direct"] for place in change.places):
            continue
        try:
            found = [
                (one["site"]["file"], _edits(change.name, one, read(one["site"]["file"]))) for one in change.places
            ]
        except (OSError, SyntaxError, ValueError):
            continue
        if all(some for _, some in found):
            for file, some in found:
                edits[file] += [one for one in some if one not in edits[file]]
            written.append(change.name)
    return "".join(_unified(file, read(file), found) for file, found in edits.items()), written


def _edits(name: str, place: dict[str, Any], source: _Source) -> list[Edit]:
    line = place["site"]["line"]
    if name in _ARGUMENTS:
        function, arguments = _ARGUMENTS[name](place)
        calls = source.calls_at(line, function)
        if name == "no-data-parallel" and len(calls) == 1 and len(calls[0].args) > 1:
            return [(*source.span(calls[0].args[1]), str(place["device_ids"]))]
        found = [_with_arguments(source, call, arguments) for call in calls]
        return [edit for some in found for edit in some] if all(found) else []
    imports = [one for node in source.tree.body if isinstance(node, ast.Import) for one in node.names if not one.asname]
    if not place["name"] or not any(one.name.partition(".")[0] == "torch" for one in imports):
        return []
    if name == "autocast":
        return _under_autocast(source, line, place)
    around = source.around(line)
    scope = max((number for number, node in enumerate(around) if isinstance(node, ast.FunctionDef)), default=0)
    loop = next((node for node in around[scope:] if isinstance(node, (ast.For, ast.While))), None)
    sets_it = loop and any(
        isinstance(getattr(n, "ctx", None), ast.Store) and ast.unparse(n) == place["name"] for n in ast.walk(loop)
    )
    if loop is None or sets_it or (margin := source.margin(loop)) is None:
        return []
    start = source.offset(loop.lineno)
    model = place["name"] + ".module" * (name == "attention" and place["is_wrapped"])
    return [(start, start, f"{margin}{_STATEMENTS[name].format(model)}\n")]


def _with_arguments(source: _Source, call: Any, arguments: dict[str, Any]) -> list[Edit]:
    """With many positions, the argument might end up given twice."""
    if not call.args + call.keywords or len(call.args) > 3:
        return []
    if call.args and isinstance(call.args[-1], ast.GeneratorExp) and not call.keywords:
        return []
    given = {word.arg: word.value for word in call.keywords}
    edits = [(*source.span(given[name]), str(value)) for name, value in arguments.items() if name in given]
    if "fused" in arguments and "foreach" in given:  # torch refuses both at once.
        edits.append((*source.span(given["foreach"]), "None"))
    added = ", ".join(f"{name}={value}" for name, value in arguments.items() if name not in given)
    unpacked = [word for word in call.keywords if word.arg is None]
    if not added:
        return edits
    if not unpacked:
        end = max(source.span(one)[1] for one in call.args + call.keywords)
        end = _CLOSING.match(source.text.encode(), end, source.span(call)[1] - 1).end()  # type: ignore[union-attr]
        return [*edits, (end, end, f", {added}")]
    end = source.span(unpacked[0])[1]
    is_atom = isinstance(unpacked[0].value, _ATOMS) or end > source.span(unpacked[0].value)[1]
    return [*edits, (end, end, f" | dict({added})")] if is_atom and len(unpacked) == 1 else []


def _under_autocast(source: _Source, line: int, place: dict[str, Any]) -> list[Edit]:
    """As a decorator, it covers the model's call and nothing else. No result may leave the line in bfloat16."""
    edits: list[Edit] = []
    for call in source.calls_at(line, place["name"]):
        result = call if place["gives_a_tensor"] else _picked(source.around(line), call, place["tensor_keys"])
        if result is None:
            return []
        end, function = source.span(result)[1], ast.unparse(call.func)
        edits += [
            (*source.span(call.func), f'torch.autocast("{place["device"]}", torch.bfloat16)({function})'),
            (end, end, ".float()"),
        ]
    return edits


def _picked(nodes: list[Any], call: Any, keys: list[Any]) -> Any:
    """The one tensor that is taken from a call's results, as in `model(x).loss`."""
    for node in (node for node in nodes if getattr(node, "value", None) is call):
        if getattr(node, "attr", None) in keys or getattr(getattr(node, "slice", None), "value", None) in keys:
            return node
    return None


def _unified(file: str, source: _Source, edits: list[Edit]) -> str:
    changed = source.text.encode()
    for start, end, new in sorted(edits, key=lambda edit: edit[0])[::-1]:
        changed = changed[:start] + new.encode() + changed[end:]
    name = os.path.relpath(file)
    before, after = (
        re.findall(r".*\n|.+", text.replace("\n", source.newline)) for text in (source.text, changed.decode())
    )
    lines = difflib.unified_diff(before, after, name, name, n=2)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
