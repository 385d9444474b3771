"""Remembers what was worked out from arrays, by their contents. Identity would go stale, and miss a rebuilt array."""

import itertools
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from onepass import system
from onepass.runtime import cuda, limits
from onepass.runtime.device import HOST, Array, Device, device_of

Key: TypeAlias = tuple[Hashable, ...]
"""Its integers are the tokens of the arrays that an entry was worked out from."""

SAMPLES = 64
MOST_ENTRIES = 256


class Memo:
    """Arrays by key. The least recently used go when they pass a sixteenth of the memory.

    Each stream has its own entries: another could read one before it is complete, or after its memory is reused.
    """

    def __init__(self, memory: int, stream: Callable[[], int] = int) -> None:
        self.capacity, self._stream = memory // 16, stream
        self._entries: OrderedDict[tuple[int, Key], Sequence[Array]] = OrderedDict()
        self._dead: deque[int] = deque()
        self._lock = threading.Lock()
        system.at_fork(before=self._lock.acquire, after_in_parent=self._release, after_in_child=self._release)

    def get(self, key: Key) -> Sequence[Array] | None:
        place = self._stream(), key
        with self._lock:
            if place in self._entries:
                self._entries.move_to_end(place)
            return self._entries.get(place)

    def put(self, key: Key, arrays: Sequence[Array]) -> None:
        with self._lock:
            self._drop_dead()
            self._entries[self._stream(), key] = arrays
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
            for stream, key in list(self._entries):
                if any(type(part) is int and part == token for part in key):
                    del self._entries[stream, key]

    def _release(self) -> None:
        self._lock.release()


def memo(device: Device = HOST) -> Memo:
    return _memo(device.cuda)


@cache
def _memo(number: int | None) -> Memo:
    if number is None:
        return Memo(limits.usable_memory())
    gpu = cuda.gpu(number)
    return Memo(gpu.memory(), gpu.stream)


_tokens = itertools.count(1)
_frozen: dict[int, int] = {}


def freeze(vector: Array) -> Array:
    """Take over a new vector that the caller lets go of. It is never compared, and what is remembered goes with it.

    NumPy's result cannot be made writeable. CuPy has no read-only arrays, so there that is only a promise.
    """
    device = device_of(vector)
    if device == HOST:
        vector.flags.writeable = False
        vector = np.frombuffer(vector.data, vector.dtype)
    _frozen[id(vector)] = next(_tokens)
    weakref.finalize(vector, _release, memo(device), id(vector)).atexit = False
    return vector


def _release(keeper: Memo, identity: int) -> None:
    keeper.forget(_frozen.pop(identity))


def recognise(array: Array, differ: Callable[[Array, Array], bool]) -> int | None:
    """A token that is equal only for equal contents, or None if these have not been remembered."""
    token, copy = likely(array) or (None, None)
    return token if copy is None or not differ(array, copy) else None


def likely(array: Array) -> tuple[int, Array | None] | None:
    """A token, and the copy that the array must equal for that to be its own. A frozen array needs none."""
    if token := _frozen.get(id(array)):
        return token, None
    kept = memo(device_of(array)).get(_hint(array))
    return (int(kept[1]), kept[0]) if kept else None


def remember(array: Array, copy: Array) -> int:
    token = next(_tokens)
    memo(device_of(array)).put(_hint(array), [copy, np.array(token)])
    return token


def _hint(array: Any) -> Key:
    """Which copy to compare it with. Reading a sample from a device would take a wait, so there the address serves."""
    if device_of(array) != HOST:
        return array.dtype, array.shape, hex(array.data.ptr)
    return array.dtype, array.shape, array.flat[:: max(1, array.size // SAMPLES)].tobytes()
