"""The paths of the program's modules, as `named_modules` gives them, without those of wrappers."""

from __future__ import annotations

import dis
import inspect
import itertools
import re
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from ..runtime import sites
from . import internals

_CONTAINERS = (torch.nn.ModuleList, torch.nn.ModuleDict, torch.nn.ParameterList, torch.nn.ParameterDict)
_WRAPPERS = ("DistributedDataParallel", "DataParallel", "OptimizedModule", "DeepSpeedEngine")
_SHARDED = re.compile(r"FSDP|FullySharded|DeepSpeed\w*Engine|PipelineEngine")
_WRAPPED = re.compile(r"\._(orig_mod|fsdp_wrapped_module|checkpoint_wrapped_module)\b")


def is_wrapper(module: Any) -> bool:
    return type(module).__name__ in _WRAPPERS


def unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    while is_wrapper(module):
        module = next(iter(internals.child_slots(module).values()), None) or torch.nn.Module()
    return module


def named_parts(root: torch.nn.Module, path: str = "", seen: set[int] | None = None) -> Iterator[tuple[str, Any]]:
    """Without calling the program's own overrides of `modules` or `parameters`."""
    seen = set() if seen is None else seen
    if id(root) not in seen:
        seen.add(id(root))
        yield path, root
        for name, child in internals.child_slots(root).items():
            if child is not None:
                yield from named_parts(child, f"{path}.{name}", seen)


def parts(root: torch.nn.Module) -> list[Any]:
    return [part for _, part in named_parts(root)]


def parameters(root: torch.nn.Module) -> list[torch.Tensor]:
    found = (tensor for part in parts(root) for _, tensor in internals.parameter_slots(part).items())
    return list({id(tensor): tensor for tensor in found if tensor is not None}.values())


def is_sharded(root: torch.nn.Module) -> bool:
    return any(_SHARDED.search(type(part).__name__) for part in parts(root))


def is_never_named(root: torch.nn.Module, path: str) -> bool:
    """Whether the user's own class makes this layer, and none of its other methods mentions it."""
    owner, is_dead = root, False
    for name in path.split("."):
        if isinstance(owner, _CONTAINERS) or name.isdecimal():
            break
        methods = [one for kind in type(owner).__mro__ for one in vars(kind).values() if inspect.isfunction(one)]
        own = [method.__code__ for method in methods if sites.is_user_function(method)]
        words = [word for code in own if code.co_name != "__init__" for word in _names(code)]
        if any(code.co_name == "forward" for code in own) and not {name, "getattr", "children", "_modules"} & {*words}:
            is_dead |= not any(_passes_on(code, name) for code in own)
        if (owner := internals.child_slots(owner).get(name)) is None:
            break
    return is_dead


def _passes_on(code: Any, name: str) -> bool:
    """As a layer is given to nn.TransformerEncoder, which trains copies of it."""
    return any(
        one.opname == "LOAD_ATTR" and one.argval == name and following.opname not in ("LOAD_ATTR", "LOAD_METHOD")
        for one, following in itertools.pairwise(dis.get_instructions(code))
    )


def _names(code: Any) -> Iterator[str]:
    yield from code.co_names
    for constant in filter(inspect.iscode, code.co_consts):
        yield from _names(constant)


class Modules:
    def __init__(self) -> None:
        self._paths: dict[int, tuple[Any, str]] = {}

    def path(self, module: torch.nn.Module | None, root: torch.nn.Module | None) -> str | None:
        if module is None:
            return None
        module = unwrapped(module)
        if self._known_path(module) is None and root is not None:
            self.add(root)
        return self._known_path(module) or type(module).__name__

    def add(self, root: torch.nn.Module) -> None:
        root = unwrapped(root)
        if self._known_path(root) not in (None, type(root).__name__):
            return  # It is part of a larger model, whose paths are the better ones.
        for path, part in named_parts(root):
            self.name(part, _WRAPPED.sub("", path)[1:] or type(part).__name__)

    def name(self, module: torch.nn.Module, path: str) -> None:
        paths, key = self._paths, id(module)
        paths[key] = (weakref.ref(module, lambda _: paths.pop(key, None)), path)

    def all(self) -> list[Any]:
        return [part for reference, _ in list(self._paths.values()) if (part := reference()) is not None]

    def own_methods(self) -> list[Any]:
        """The code of the user's own, but for `__init__`."""
        kinds = dict.fromkeys(kind for part in self.all() for kind in type(part).__mro__)
        methods = [one for kind in kinds for name, one in vars(kind).items() if name != "__init__"]
        return [method.__code__ for method in methods if sites.is_user_function(method)]

    def named_tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        """The parameters and buffers of all known modules."""
        for reference, path in list(self._paths.values()):
            if (part := reference()) is not None:
                slots = (*internals.parameter_slots(part).items(), *internals.buffer_slots(part).items())
                yield from ((f"{path}.{name}", tensor) for name, tensor in slots if tensor is not None)

    def tensor_names(self) -> dict[int, str]:
        return {id(tensor): name for name, tensor in self.named_tensors()}

    def _known_path(self, module: torch.nn.Module) -> str | None:
        reference, path = self._paths.get(id(module), (None, None))
        return path if reference is not None and reference() is module else None


def weights_of(optimizer: Any) -> list[torch.Tensor]:
    return [weight for group in getattr(optimizer, "param_groups", ()) for weight in group["params"]]


def can_fuse(optimizer: Any) -> bool:
    return type(optimizer).__module__.startswith("torch.optim.") and "fused" in optimizer.defaults
