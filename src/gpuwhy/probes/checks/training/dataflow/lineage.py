"""Which operators and weights each tensor of this step came from, also where autograd has lost the way."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .....format.site import Site
from ....core import internals, tensors
from ....core.context import Context
from ....core.modules import weights_of
from ....core.operators import Invocation
from ....core.storage_table import StorageTable
from ....runtime import sites
from ..ledger import Ledger

_STEP_FUNCTIONS = ("round", "floor", "ceil", "trunc", "sign", "sgn")
_COPIES = ("to_copy", "clone", "unsafe_view")


class Edge(NamedTuple):
    node: Node
    has_gradient: bool


@dataclass(eq=False, slots=True)
class Node:
    """An operator's result, or a weight."""

    stem: str
    site: Site | None = None
    edges: list[Edge] = field(default_factory=list)
    has_gradient: bool = False
    shape: tuple[int, ...] = ()
    weight: int | None = None  # Its id.
    is_trained: bool = False  # It depends on a weight that an optimizer holds.
    notes: dict[str, Any] = field(default_factory=dict)


class Cut(NamedTuple):
    how: str  # `detached`, `no-grad`, or the operator that has no gradient.
    made: Site | None
    used: Site | None


class Lineage:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._nodes: StorageTable[Node] = StorageTable()
        self._weights: dict[int, Node] | None = None
        self._optimizers = 0
        self.readers: list[Node] = []  # Of weights, in the user's own models.
        self.returned: list[Node] = []  # By models.

    def clear(self) -> None:
        if self._weights is not None:
            self._nodes, self._weights, self.readers, self.returned = StorageTable(), None, [], []

    def of(self, tensor: Any) -> Node | None:
        if not tensors.has_memory(tensor):
            return None
        if self._weights is None or self._optimizers != len(self._ledger.optimizers):
            held = [one for optimizer, _ in self._ledger.optimizers.items() for one in weights_of(optimizer)]
            self._optimizers = len(self._ledger.optimizers)
            self._weights = {
                internals.storage_address(one): Node("weight", None, [], True, weight=id(one), is_trained=True)
                for one in held
                if one.requires_grad and tensors.has_memory(one)
            }
        return self._weights.get(internals.storage_address(tensor)) or self._nodes.get(tensor)

    def source(self, tensor: Any) -> Node | None:
        """Behind any copies."""
        return [None, *self._copies(tensor)][-1]

    def was_transposed(self, tensor: Any) -> bool:
        """By one of those copies."""
        return any("transposes" in node.notes for node in self._copies(tensor))

    def _copies(self, tensor: Any) -> Iterator[Node]:
        node = self.of(tensor)
        while node is not None:
            yield node
            node = node.edges[0].node if node.stem in _COPIES and node.edges else None

    def add(self, context: Context, invocation: Invocation) -> Node:
        info, is_opaque = invocation.info, context.function is not None  # Such a function has its own derivative.
        results = [one for one in invocation.results() if tensors.has_memory(one)]
        given = tensors.inside((invocation.args, invocation.kwargs)) if info.reads_inputs else ()
        edges = [Edge(node, is_opaque or one.requires_grad) for one in given if (node := self.of(one)) is not None]
        has_gradient = is_opaque or (any(one.requires_grad for one in results) and info.stem not in _STEP_FUNCTIONS)
        node = Node(info.stem, context.site(), edges, has_gradient, tuple(results[0].shape) if results else ())
        node.is_trained = any(edge.node.is_trained for edge in edges)
        if info.stem in _COPIES and results and results[0].is_contiguous() and tensors.has_memory(invocation.args[0]):
            strides = [
                stride for stride, size in zip(invocation.args[0].stride(), invocation.args[0].shape) if size > 1
            ]
            if strides != sorted(strides, reverse=True):
                node.notes["transposes"] = True
        if not invocation.grad and not is_opaque:
            node.notes["no_grad"] = True
        elif context.depth and any(edge.node.weight for edge in edges) and sites.in_library() is None:
            self.readers.append(node)
        for result in results:
            self._nodes.set(result, node)
        return node


def walk(root: Node) -> Iterator[tuple[Node, Cut | None]]:
    """Each node behind this one, once. Those that a gradient reaches come first, and the others with what stops it."""
    seen, waiting, cut_off = {root}, [root], list[tuple[Node, Cut]]()
    while waiting:
        yield (node := waiting.pop()), None
        for edge in node.edges:
            if not (edge.has_gradient and edge.node.has_gradient):
                cut_off.append((edge.node, _cut(edge.node, node)))
            elif edge.node not in seen:
                seen.add(edge.node)
                waiting.append(edge.node)
    while cut_off:
        node, cut = cut_off.pop()
        if node not in seen:
            seen.add(node)
            yield node, cut
            for edge in node.edges:  # The cut nearest to the weights is the one to undo first.
                is_lost_here = edge.node.has_gradient and not (edge.has_gradient and node.has_gradient)
                is_weight = edge.node.weight is not None and cut.how == "no-grad"
                cut_off.append((edge.node, _cut(edge.node, node) if is_lost_here and not is_weight else cut))


def _cut(maker: Node, user: Node) -> Cut:
    for node in (user, maker):
        if "no_grad" in node.notes:
            return Cut("no-grad", node.site, user.site)
    is_detached = maker.has_gradient and any(edge.node is maker and not edge.has_gradient for edge in user.edges)
    stopper = user if maker.has_gradient else maker
    return Cut("detached", maker.site, user.site) if is_detached else Cut(stopper.stem, stopper.site, user.site)
