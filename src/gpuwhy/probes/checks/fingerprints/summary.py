"""What is kept of a step besides its graph: the loss, the batch, the settings, and fingerprints of the main modules."""

from __future__ import annotations

import zlib
from collections.abc import ItemsView, Iterator, Mapping
from typing import Any

import torch

from ....format.site import describe_site
from ...core import internals, tensors
from ...core.check import Call
from ...doctor import software
from ...runtime import sites
from . import sketches, weights

MAX_INPUTS = 16
MAX_LOSSES = 256
# A scheduler's notes, and choices among kernels for the same formula.
_NOT_SETTINGS = {
    "params", "param_names", "foreach", "fused", "capturable", "differentiable", "initial_lr", "max_lr", "min_lr",
    "base_momentum", "max_momentum", "swa_lr", "name",
}  # fmt: skip


def is_kept(step: int, dense: int) -> bool:
    """Every step up to `dense`, and a quarter as many in each doubling after that."""
    return step < dense or step % (1 << (step // dense).bit_length() + 1) == 0


def given_tensors(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors among a call's arguments or results, each with its path."""
    if isinstance(value, torch.Tensor):
        if sketches.is_readable(value):
            yield name, value
    elif depth < 4 and isinstance(value, (Mapping, list, tuple)):
        items: Any = dict.items if isinstance(value, dict) else ItemsView if isinstance(value, Mapping) else enumerate
        for key, item in items(value):
            yield from given_tensors(item, f"{name}[{key}]", depth + 1)


class Summary:
    def __init__(self, step: int, is_detailed: bool) -> None:
        self.is_detailed = is_detailed
        self.facts: dict[str, Any] = {"step": step, "losses": [], "inputs": {}, "optimizers": [], "calls": []}
        self._parts: dict[int, str] = {}

    def note_inputs(self, named: list[tuple[str, torch.Tensor]]) -> None:
        inputs = self.facts["inputs"]
        for name, tensor in named[: MAX_INPUTS - len(inputs)]:
            inputs[_free_name(inputs, name)] = sketches.of(tensor, is_private=True)

    def note_call(self, made: Call, site: sites.Site | None, parts: dict[int, str]) -> dict[str, Any]:
        flags = software.precision_flags(torch)
        modes = bytes(part.training for part in made.callee.modules() if _heeds_mode(part))
        call = {
            "site": describe_site(site),
            "autocast": [tensors.dtype_name(dtype) for _, dtype in made.autocast],
            "tf32": [name for name in ("tf32_matmul", "tf32_convolution") if flags[name]],
            "modes": f"{sum(modes)} of {len(modes)} in training mode ({zlib.crc32(modes):08x})",
        }
        if len(self.facts["calls"]) < MAX_INPUTS:
            self.facts["calls"].append(call)
        self._parts.update(parts)
        return call

    def note_output(self, module: torch.nn.Module, output: Any) -> None:
        name, outputs = self._parts.get(id(module)), self.facts.setdefault("outputs", {})
        if name is not None and len(outputs) < 2 * weights.MAX_GROUPS:
            first = next((tensor for _, tensor in given_tensors(output) if tensor.is_floating_point()), None)
            if first is not None:
                outputs[_free_name(outputs, name)] = sketches.of(first)

    def note_loss(self, loss: torch.Tensor, site: sites.Site | None) -> None:
        if len(self.facts["losses"]) < MAX_LOSSES:
            self.facts["losses"].append(sketches.number(loss))
            self.facts["loss_site"] = describe_site(site)

    def note_optimizer(self, optimizer: Any, site: sites.Site | None) -> None:
        groups = []
        for group in optimizer.param_groups:
            settings = {key: _setting(value) for key, value in group.items() if key not in _NOT_SETTINGS}
            size = sum(parameter.numel() for parameter in group["params"] if parameter.grad is not None)
            groups.append(
                {"size": size, "settings": {key: value for key, value in settings.items() if value is not None}}
            )
        kind = type(optimizer)
        about = {"name": kind.__name__, "is_torch": kind.__module__.startswith("torch."), "site": describe_site(site)}
        self.facts["optimizers"].append({**about, "groups": groups})

    def note_grouped(self, kind: str, named: dict[str, torch.Tensor | None]) -> None:
        """One fingerprint for each main module's weights or gradients."""
        groups: dict[str, list[sketches.Sketch]] = {}
        paths = sorted(self._parts.values(), key=len, reverse=True)
        for name, tensor in sorted(named.items()):
            if tensor is not None and tensor.is_floating_point():
                group = next((path for path in paths if name.startswith(f"{path}.")), "the rest")
                groups.setdefault(group, []).append(sketches.of(tensor))
        self.facts.setdefault(kind, {}).update({group: sketches.joined(parts) for group, parts in groups.items()})


def _heeds_mode(module: torch.nn.Module) -> bool:
    return isinstance(module, internals.BatchNorm) or (
        "Dropout" in type(module).__name__ and getattr(module, "p", 1) > 0
    )


def _free_name(taken: dict[str, Any], name: str) -> str:
    return next(free for count in range(1000) if (free := f"{name} #{count + 1}" if count else name) not in taken)


def _setting(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return sketches.number(value) if sketches.is_readable(value) and value.numel() == 1 else None
    if isinstance(value, (list, tuple)):
        return [_setting(item) for item in value[:8]]
    return value if isinstance(value, (int, float, str)) else None
