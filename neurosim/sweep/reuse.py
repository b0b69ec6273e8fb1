"""Results kept for other threads and later designs."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class Recent(Generic[_Value]):
    """The values last used. Unlike `functools.lru_cache`, it lets threads that want the same one wait for it."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._lock = capacity, threading.Lock()
        self._slots: dict[Hashable, tuple[threading.Lock, list[_Value]]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._slots

    def get(self, key: Hashable, make: Callable[[], _Value]) -> _Value:
        with self._lock:
            turn, held = self._slots[key] = self._slots.pop(key, (threading.Lock(), []))
            if len(self._slots) > self._capacity:
                del self._slots[next(iter(self._slots))]
        with turn:
            if not held:
                held.append(make())
        return held[0]
