"""A table keyed by objects themselves. It keeps none alive, and calls none of their methods."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

from .internals import TensorRef

Value = TypeVar("Value")


class IdentityTable(Generic[Value]):
    def __init__(self) -> None:
        self._entries: dict[int, tuple[TensorRef, Value]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Any) -> Value | None:
        entry = self._entries.get(id(key))
        return None if entry is None else entry[1]

    def set(self, key: Any, value: Value) -> Value:
        entries, number = self._entries, id(key)
        entries[number] = TensorRef(key, lambda _: entries.pop(number, None)), value
        return value

    def discard(self, key: Any) -> None:
        self._entries.pop(id(key), None)

    def keys(self) -> list[Any]:
        return [key for reference, _ in list(self._entries.values()) if (key := reference.get()) is not None]

    def items(self) -> list[tuple[Any, Value]]:
        found = [(reference.get(), value) for reference, value in list(self._entries.values())]
        return [(key, value) for key, value in found if key is not None]
