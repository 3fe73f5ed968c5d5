"""Keeps what a step was given from outside, within a budget, or a copy where the program would notice."""

from __future__ import annotations

import sys
from typing import Any

import torch

from ...core import borrowed, internals, tensors

MAX_HOST_BYTES = 256 << 20
MAX_DEVICE_BYTES = 16 << 20
MAX_COPIED_BYTES = 8 << 20  # Of one borrowed storage.
LEAST_SHARED_BYTES = 8 << 20  # What a shared storage counts as, since each keeps a file descriptor.


class HeldInputs:
    def __init__(self, before: HeldInputs | None) -> None:
        self.copies: dict[int, torch.Tensor] = {}  # The bytes of borrowed memory, which it may not hold.
        self._borrowed: dict[int, Any] = {}  # Weakly, by their addresses.
        self._lasting: dict[int, Any] = before._borrowed if before else {}  # These the program keeps, as a data set.
        self._shared_room = min(MAX_HOST_BYTES, borrowed.shared_room())
        self._held: set[int] = set()
        self._budgets = {False: MAX_HOST_BYTES, True: MAX_DEVICE_BYTES}

    def hold(self, tensor: torch.Tensor, address: int) -> torch.Tensor | None:
        """None if there is no room."""
        size = 0 if address in self._held else tensor.untyped_storage().nbytes()
        held = self.keepable(tensor, address) if size <= self._budgets[tensor.is_cuda] else None
        if held is not None:
            self._budgets[tensor.is_cuda] -= size
            self._held.add(address)
        return held

    def hold_array(self, array: Any) -> Any:
        """One that views another kind of buffer, or that may be resized, is copied."""
        if isinstance(array, torch.UntypedStorage):  # As torch.load gives to `set_`.
            values = tensors.bytes_of(array)
            held = self.hold(values, internals.storage_address(values)) if tensors.has_memory(values) else None
            return None if held is None else held.untyped_storage()
        owner = array
        while isinstance(owner.base, sys.modules["numpy"].ndarray):
            owner = owner.base
        is_own = owner.base is None and not borrowed.may_resize_arrays()
        size = array.nbytes if not is_own else 0 if id(owner) in self._held else owner.nbytes
        if size > self._budgets[False] or (not is_own and size > MAX_COPIED_BYTES):
            return None
        self._budgets[False] -= size
        self._held |= {id(owner)} if is_own else set()
        return array if is_own else array.copy()

    def keepable(self, tensor: torch.Tensor, address: int) -> torch.Tensor | None:
        """Whatever the budget."""
        if tensor.is_cuda or not (borrowed.is_borrowed(tensor) or self._lacks_shared_room(tensor, address)):
            return tensor.detach()
        storage = tensor.untyped_storage()
        is_new = address not in self._borrowed and address not in self._lasting
        self._borrowed[address] = internals.weak_storage(tensor)
        if is_new and storage.nbytes() <= MAX_COPIED_BYTES:
            self.copies[address] = tensors.bytes_of(storage).clone()
        copy = self.copies.get(address)
        return None if copy is None else tensors.view_of(copy.untyped_storage(), tensors.geometry(tensor))

    def _lacks_shared_room(self, tensor: torch.Tensor, address: int) -> bool:
        if address in self._held or not tensor.untyped_storage().is_shared():
            return address in self._borrowed
        self._shared_room -= max(tensor.untyped_storage().nbytes(), LEAST_SHARED_BYTES)
        return self._shared_room < 0
