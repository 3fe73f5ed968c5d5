"""Gathers a step's gradients for one reading, at as little cost to the host as possible."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import torch

from .. import tensors
from ..scans import squares
from ..scans.reading import readable

MAX_POOLED_ELEMENTS = 8192
MIN_POOL = 16
_is_sparse = operator.attrgetter("is_sparse")


class Gathered(NamedTuple):
    measured: list[torch.Tensor]
    owners: tuple[int, ...]  # The id of the parameter behind each of the first tensors.
    uniform: bool  # Whether they all have one device and dtype.


def gradients_of(parameters: list[torch.Tensor]) -> list[torch.Tensor]:
    return readable([parameter.grad for parameter in parameters])


def gather_any(parameters: list[torch.Tensor]) -> Gathered:
    pairs = [(id(parameter), found[0]) for parameter in parameters if (found := readable([parameter.grad]))]
    return Gathered([gradient for _, gradient in pairs], tuple(owner for owner, _ in pairs), uniform=False)


class Layout:
    """A model's parameters, sorted once. Each of torch's norms costs the host alike, so small vectors share one."""

    def __init__(self, parameters: list[torch.Tensor]) -> None:
        self.parameters = parameters
        kinds = {(p.device, p.dtype) if tensors.is_checked(p) and not p.is_complex() else None for p in parameters}
        self._uniform = len(kinds) == 1 and None not in kinds
        small = [p for p in parameters if self._uniform and p.dim() == 1 and p.numel() <= MAX_POOLED_ELEMENTS]
        is_fused = len(small) >= MIN_POOL and squares.is_offered(small[0].get_device(), small[0].dtype)
        self._pooled = small if len(small) >= MIN_POOL and not is_fused else []
        pooled = set(map(id, self._pooled))
        self._apart = [parameter for parameter in parameters if id(parameter) not in pooled]
        self._owners = tuple(map(id, self._apart))

    def gather(self) -> Gathered:
        if not self._uniform:
            return gather_any(self.parameters)
        measured: list[Any] = [gradient for parameter in self._apart if (gradient := parameter.grad) is not None]
        owners = self._owners
        if len(measured) < len(owners):
            owners = tuple(id(parameter) for parameter in self._apart if parameter.grad is not None)
        pool = [gradient for parameter in self._pooled if (gradient := parameter.grad) is not None]
        if any(map(_is_sparse, measured)):
            self._uniform = False
            return self.gather()
        return Gathered([*measured, torch.cat(pool)] if pool else measured, owners, uniform=True)
