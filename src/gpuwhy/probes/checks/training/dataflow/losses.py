"""What goes into the loss: its inputs' activations and shapes, its terms, and the weights that it cannot reach."""

from __future__ import annotations

import collections
import math
from typing import Any

import torch

from .....format import events
from .....format.site import describe_site
from ....core import tensors
from ....core.context import Context
from ....core.operators import Invocation
from ....runtime import journal, sites
from .lineage import Cut, Edge, Lineage, Node, walk

_PAIRWISE = {"mse_loss", "smooth_l1_loss", "huber_loss"}
_LIKELIHOODS = {"nll_loss_forward", "nll_loss2d_forward"}
LOSS_OPERATORS = {*_PAIRWISE, *_LIKELIHOODS, "binary_cross_entropy", "binary_cross_entropy_with_logits"}
_SUMS = ("add", "mul", "div", "sum", "mean", "stack", "to_copy")
MAX_REPEATS, MAX_PASSES = 3, 24
MAX_NUMBERS = 16
_NO_REDUCTION = 0


class Losses:
    """A doubt is noted on its node, and written only if a backward pass would reach that."""

    def __init__(self, lineage: Lineage) -> None:
        self._lineage = lineage
        self._written: collections.Counter[Any] = collections.Counter()
        self._passes = 0
        self.clear()

    def clear(self) -> None:
        self._numbers: list[tuple[float, Any]] = []  # Read out of tensors that had a graph.
        self._is_pairwise = False

    def after_operator(self, context: Context, invocation: Invocation, node: Node) -> None:
        info, args = invocation.info, invocation.args
        if info.reads_number:
            source = self._lineage.of(args[0])
            if args[0].requires_grad and source and source.is_trained and type(invocation.output) is float:
                self._numbers = [*self._numbers[-MAX_NUMBERS:], (invocation.output, node.site)]
            return
        if info.stem in ("softmax", "log_softmax") and args[0].dim():
            node.notes["dim"] = args[1] % args[0].dim()
        if info.stem in ("add", "sub", "mul", "div", *_PAIRWISE) and not info.foreach:
            self._note_broadcast(invocation, node)
        carried = next((edge.node.notes["outer"] for edge in node.edges if "outer" in edge.node.notes), None)
        doubt = node.notes.get("outer") or (None if carried and self._meets_its_equal(args, carried) else carried)
        if doubt and (info.stem in _PAIRWISE or (info.stem in ("mean", "sum") and not node.shape)):
            node.notes["doubt"] = doubt
        elif doubt and info.pointwise:
            node.notes["outer"] = doubt
        elif node.has_gradient and (doubt := self._doubt_of(invocation, node)):
            node.notes["doubt"] = doubt
        if info.stem == "add" and node.has_gradient and not info.foreach and invocation.output.numel() == 1:
            self._note_number(args[1], node)
            self._note_number(args[0], node)

    def before_backward(self, context: Context, roots: Any) -> None:
        root = self._lineage.of(roots[0]) if len(roots) == 1 else None
        if root is None or self._passes >= MAX_PASSES:
            return
        self._passes += 1
        cuts: dict[Cut, list[int]] = collections.defaultdict(list)
        reached = set()
        for node, cut in walk(root):
            if cut is None:
                reached.add(node)
                doubt = node.notes.get("doubt")
                if doubt and not (doubt["what"] == "broadcast" and doubt["by_hand"] and self._is_pairwise):
                    self._write(context, doubt)
            elif node.weight is not None:
                cuts[cut].append(node.weight)
        ends = Node("ends", edges=[Edge(node, False) for node in (root, *self._lineage.returned)])
        needed = {node for node, _ in walk(ends)}
        for reader in self._lineage.readers:
            unused = [edge.node.weight for edge in reader.edges if edge.node.weight and edge.node not in needed]
            if unused:
                cuts[Cut("unused", reader.site, None)] += unused
        for doubt in _constant_terms(root, reached):
            self._write(context, doubt)
        for cut, weights in list(cuts.items())[:8]:
            self._written[cut] += 1
            if self._written[cut] == 1:
                made, used = describe_site(cut.made), describe_site(cut.used)
                journal.write(events.Cut, step=context.step, how=cut.how, made=made, used=used, weights=weights[:256])

    def _write(self, context: Context, doubt: dict[str, Any]) -> None:
        key = (doubt["what"], doubt["site"], doubt["made"])
        self._written[key] += 1
        if self._written[key] <= MAX_REPEATS:
            places: dict[str, Any] = {name: describe_site(doubt[name]) for name in ("site", "made")}
            facts = {name: value for name, value in doubt.items() if name not in ("what", *places)}
            journal.write(events.LossInput, step=context.step, what=doubt["what"], facts=facts, **places)

    def _doubt_of(self, invocation: Invocation, node: Node) -> dict[str, Any] | None:
        stem = invocation.info.stem
        given: Any = invocation.args[0] if invocation.args else None
        if stem in ("mul", "sub") and (source := self._lineage.source(invocation.args[1])):
            # kl_div has no operator of its own. It takes its input from, or multiplies it into, its target.
            if source.stem == "softmax" and _is_inside("kl_div"):
                return {
                    "site": node.site,
                    "made": source.site,
                    "op": "kl_div",
                    "after": "softmax",
                    "what": "no-logarithm",
                }
        if stem not in ("log_softmax", "binary_cross_entropy_with_logits", *_LIKELIHOODS) or not tensors.has_memory(
            given
        ):
            return None
        source, shape = self._lineage.source(given), list(given.shape)
        if source is None:
            return None
        doubt = {"site": node.site, "made": source.site, "op": stem, "after": source.stem, "shape": shape}
        if stem not in _LIKELIHOODS and source.stem in ("softmax", "sigmoid"):
            return {**doubt, "what": "squashed"}
        if stem in _LIKELIHOODS and source.stem in ("softmax", "addmm", "mm"):
            only_gathers = source.stem == "softmax" and invocation.args[3] == _NO_REDUCTION
            return None if only_gathers else {**doubt, "what": "no-logarithm"}
        if len(shape) > 2 and shape[1] == source.shape[-1] and self._lineage.was_transposed(given):
            return None
        if (
            stem in _LIKELIHOODS
            and source.stem == "log_softmax"
            and source.shape == tuple(shape)
            and given.is_contiguous()
        ):
            if len(shape) > 1 and source.notes["dim"] != 1:
                return {**doubt, "what": "class-dimension", "normalised": source.notes["dim"], "classes": 1}
        if stem != "log_softmax" or len(shape) < 2 or not _is_inside("cross_entropy"):
            return None
        if shape[1] == 1:
            return {**doubt, "what": "one-class"}
        if len(shape) > 2 and source.stem in ("addmm", "mm") and source.shape[-1] > 2 and given.is_contiguous():
            # A linear layer leaves its features side by side in memory, and here dimension 1 is not.
            is_viewed = shape[1] == source.shape[-1] != shape[-1] and shape[-1] > 1
            if is_viewed or shape[-1] == source.shape[-1]:
                return {
                    **doubt,
                    "what": "class-dimension",
                    "normalised": 1,
                    "classes": len(shape) - 1,
                    "is_viewed": is_viewed,
                }
        return None

    def _note_broadcast(self, invocation: Invocation, node: Node) -> None:
        """Two tensors with a value for each sample, which give one for each pair of samples."""
        one, other = invocation.args[:2]
        if not (tensors.has_memory(one) and tensors.has_memory(other)) or min(one.numel(), other.numel()) < 2:
            return
        if one.dim() == other.dim() and 0 not in (*one.stride(), *other.stride()):
            self._is_pairwise |= one.shape != other.shape and self._lineage.of(one) is self._lineage.of(other)
            return
        shapes = [list(tensors.without_expansion(tensor).shape) for tensor in (one, other)]
        padded = [[1] * (max(map(len, shapes)) - len(shape)) + shape for shape in shapes]
        squeezed = [[length for length in shape if length > 1] for shape in shapes]
        if squeezed[0] != squeezed[1] or not squeezed[0] or padded[0][0] == padded[1][0]:
            return
        by_hand = not _is_inside("_loss")
        ranks_scores = by_hand and invocation.info.stem == "sub" and one.requires_grad and other.requires_grad
        if ranks_scores or tensors.geometry(one)[0] == tensors.geometry(other)[0]:
            self._is_pairwise = True
        elif not by_hand or one.dim() != other.dim():
            shapes = [shape[1:] if shape[0] == 1 else shape for shape in shapes]
            result = [max(pair) for pair in zip(*padded)]
            node.notes["outer"] = {
                "what": "broadcast",
                "site": node.site,
                "made": None,
                "shapes": shapes,
                "result": result,
                "by_hand": by_hand,
            }

    def _meets_its_equal(self, args: Any, doubt: dict[str, Any]) -> bool:
        """Another tensor has that shape by itself, so only the lengths of two dimensions happened to agree."""
        whole = [x for x in args if tensors.has_memory(x) and list(x.shape) == doubt["result"] and 0 not in x.stride()]
        return any(node is None or "outer" not in node.notes for node in map(self._lineage.of, whole))

    def _note_number(self, value: Any, node: Node) -> None:
        """A Python number that is one read from this step's graph, times a factor that someone would type."""
        if not self._numbers or getattr(value, "requires_grad", False):
            return
        if tensors.is_checked(value) and not ((source := self._lineage.of(value)) and source.is_trained):
            value = value.item()
        for number, site in self._numbers if type(value) is float and value else ():
            factor = value / number if number else 0.0
            if factor and float(f"{number:.4g}") != number and abs(float(f"{factor:.2g}") / factor - 1) < 3e-7:
                node.notes["number"] = {"what": "constant-term", "site": node.site, "made": site, "how": "item"}


def _constant_terms(root: Node, reached: set[Node]) -> list[dict[str, Any]]:
    """Scalars that are added to the loss and depend on trained weights, but pass them no gradient."""
    doubts, waiting, seen = [], [root], set()
    while waiting:
        node = waiting.pop()
        if (
            node in seen
            or node.stem not in _SUMS
            or (any(length > 1 for length in node.shape) and node.stem != "stack")
        ):
            continue
        seen.add(node)
        doubts += [node.notes["number"]] if "number" in node.notes else []
        for edge in node.edges:
            if edge.has_gradient and edge.node.has_gradient:
                waiting.append(edge.node)
            elif (
                node.stem in ("add", "stack")
                and edge.node.is_trained
                and all(length == 1 for length in edge.node.shape)
            ):
                term, how = _term_behind(edge.node)
                # Otherwise it only mends the value, as a straight-through estimator does.
                if term not in reached and term.weight is None and not _is_of_a_target(term, reached):
                    doubts.append({"what": "constant-term", "site": node.site, "made": term.site, "how": how})
    return doubts


def _is_of_a_target(term: Node, reached: set[Node]) -> bool:
    """Such as the entropy of the target in a KL divergence, which another term holds the model against."""
    shared = _without_gradient_behind({term}) & _without_gradient_behind({n for n in reached if math.prod(n.shape) > 1})
    return any(node.is_trained and math.prod(node.shape) > 1 for node in shared)


def _without_gradient_behind(nodes: set[Node]) -> set[Node]:
    waiting, found = list(nodes), set[Node]()
    while waiting:
        new = {edge.node for edge in waiting.pop().edges if not edge.node.has_gradient} - found
        found |= new
        waiting += new
    return found


def _term_behind(node: Node) -> tuple[Node, str]:
    while not node.has_gradient and node.stem in (*_SUMS, "sub", "neg"):
        earlier = [edge.node for edge in node.edges if edge.node.is_trained and all(n == 1 for n in edge.node.shape)]
        if not earlier:
            break
        node = earlier[-1]
    return node, "no-grad" if "no_grad" in node.notes else "detached"


def _is_inside(ending: str) -> bool:
    """A function of torch.nn.functional with such a name."""
    frames = (frame for frame in sites.stack() if not sites.is_own_frame(frame))
    frame = next(frames, None)
    return frame is not None and frame.f_globals is vars(torch.nn.functional) and frame.f_code.co_name.endswith(ending)
