"""Remembers what was worked out from arrays, by their contents. Identity would go stale, and miss a rebuilt array."""

import itertools
import os
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from onepass.runtime import limits

Array: TypeAlias = NDArray[Any]
Key: TypeAlias = tuple[Hashable, ...]
"""Its integers are the tokens of the arrays that an entry was worked out from."""

SAMPLES = 64
MOST_ENTRIES = 256


class Memo:
    """Arrays by key. The least recently used go when they pass a sixteenth of the memory."""

    def __init__(self) -> None:
        self.capacity = limits.usable_memory() // 16
        self._entries: OrderedDict[Key, Sequence[Array]] = OrderedDict()
        self._dead: deque[int] = deque()
        self._lock = threading.Lock()
        os.register_at_fork(before=self._lock.acquire, after_in_parent=self._release, after_in_child=self._release)

    def get(self, key: Key) -> Sequence[Array] | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: Key, arrays: Sequence[Array]) -> None:
        with self._lock:
            self._drop_dead()
            self._entries[key] = arrays
            while self.nbytes > self.capacity or len(self._entries) > MOST_ENTRIES:
                self._entries.popitem(last=False)

    def forget(self, token: int) -> None:
        """The collector may call this while its thread holds the lock, so it never waits: `put` catches up."""
        self._dead.append(token)
        if self._lock.acquire(blocking=False):
            try:
                self._drop_dead()
            finally:
                self._lock.release()

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for arrays in list(self._entries.values()) for array in arrays)

    def _drop_dead(self) -> None:
        while self._dead:
            token = self._dead.pop()
            for key in [key for key in self._entries if any(type(part) is int and part == token for part in key)]:
                del self._entries[key]

    def _release(self) -> None:
        self._lock.release()


memo = cache(Memo)
_tokens = itertools.count(1)
_frozen: dict[int, int] = {}


def freeze(vector: Array) -> Array:
    """Take over a new vector that the caller lets go of. The result cannot be made writeable, so is never compared.

    What is remembered of it goes when it does.
    """
    vector.flags.writeable = False
    frozen = np.frombuffer(vector.data, vector.dtype)
    _frozen[id(frozen)] = next(_tokens)
    weakref.finalize(frozen, _release, id(frozen)).atexit = False
    return frozen


def _release(identity: int) -> None:
    memo().forget(_frozen.pop(identity))


def recognise(array: Array, differ: Callable[[Array, Array], bool]) -> int | None:
    """A token that is equal only for equal contents, or None if these have not been remembered."""
    if token := _frozen.get(id(array)):
        return token
    kept = memo().get(_sample(array))
    return int(kept[1]) if kept and not differ(array, kept[0]) else None


def remember(array: Array, copy: Array) -> int:
    token = next(_tokens)
    memo().put(_sample(array), [copy, np.array(token)])
    return token


def _sample(array: Array) -> Key:
    return array.dtype, array.shape, array.flat[:: max(1, array.size // SAMPLES)].tobytes()
