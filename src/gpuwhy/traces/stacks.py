"""What the host's thread was in, over time. Stacks form a tree, whose node 0 is the empty stack."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
# A sample that comes late was kept from the interpreter lock by the very line that it then sees.
_REACH_NS = 2_500_000


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    owner: str  # user, library or torch; operator for one of torch.profiler's spans.
    source: str = ""


class Tree:
    def __init__(self) -> None:
        self.parents, self.frames = [0], [Frame("", 0, "", "torch")]
        self._nodes: dict[tuple[int, Frame], int] = {}

    def child(self, parent: int, frame: Frame) -> int:
        node = self._nodes.setdefault((parent, frame), len(self.parents))
        if node == len(self.parents):
            self.parents.append(parent)
            self.frames.append(frame)
        return node

    def outwards(self, node: int) -> Iterator[Frame]:
        while node:
            yield self.frames[node]
            node = self.parents[node]


@dataclass
class Stacks:
    """`nodes[i]` holds from `starts[i]` until the next start."""

    tree: Tree = field(default_factory=Tree)
    starts: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    nodes: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    sampled_at: Integers = field(default_factory=lambda: np.zeros(0, np.int64))  # Empty where the spans are exact.

    def at(self, times: Integers) -> Integers:
        return np.concatenate([[0], self.nodes])[np.searchsorted(self.starts, times, "right")]

    def time_by_node(self, until: int | None = None) -> Integers:
        edges = self.starts if until is None else np.minimum(self.starts, until)
        return np.bincount(self.nodes[:-1], np.diff(edges), len(self.tree.parents)).astype(np.int64)

    @classmethod
    def sampled(cls, content: dict[str, Any]) -> Stacks:
        tree, numbers = Tree(), [0]
        frames = [Frame(str(a), int(b), str(c), str(d), str(e)) for a, b, c, d, e in content["frames"]]
        for parent, frame in content["nodes"]:
            numbers.append(tree.child(numbers[parent], frames[frame]))
        times = np.array(content["sample_times"], np.int64)
        nodes = np.array(numbers, np.int64)[np.array(content["sample_nodes"], np.int64)]
        if not len(times):
            return cls(tree)
        starts = times[:-1] + np.minimum(np.diff(times) // 2, _REACH_NS)
        edges = np.concatenate([times[:1], starts, times[-1:] + _REACH_NS])
        return cls(tree, edges, np.concatenate([nodes, [0]]), times)
