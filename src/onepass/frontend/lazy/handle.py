"""The lazy array that users hold, and the ways from real arrays to it and back. `members` gives it its behaviour."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from onepass.frontend.arrays import layouts
from onepass.frontend.arrays.array import Lazy, fresh, read_value, reveal, whole
from onepass.frontend.arrays.library import read_only
from onepass.frontend.lazy.stream import stream
from onepass.frontend.tracing.memory import ARRAY_TYPES, Memory


class LazyArray:
    """An array whose operations are queued, and run as fused kernels when a value is read. `lazy` makes one."""

    __slots__ = ("__weakref__", "traced")

    def __init__(self, traced: Lazy) -> None:
        self.traced = traced

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def lazy(a: Any) -> Any:
    """A lazy array with the present value of an array, or of anything that NumPy converts to one.

    A read-only np.memmap is not copied: it is read when a value is needed, and its lazy array is read-only too.
    """
    if type(a) is LazyArray:
        return a.copy("K")
    if isinstance(a, np.ndarray) and type(a) not in ARRAY_TYPES:
        raise TypeError(f"a lazy array cannot behave as a {type(a).__name__}; pass np.asarray(a) for its data alone")
    if type(a) is np.memmap and a.mode == "r" and not a.flags.writeable:  # It may not fit in memory.
        mapped = adopted(np.asarray(a))
        mapped.traced.memory.shared = True
        return mapped
    return adopted(np.asarray(a).copy("K"), isinstance(a, np.generic))


def evaluate(*xs: Any) -> Any:
    """Compute lazy arrays together, in shared kernels. Gives a new real array for each, or a tuple for several.

    Any other argument comes back as it is.
    """
    results = list(xs)
    del xs  # A value that the caller has not named is then stored only once, for the caller.
    with stream.entered():
        scalars = [place for place, x in enumerate(results) if type(x) is LazyArray and x.traced.is_scalar]
        results = [_copy(x.traced) if type(x) is LazyArray else x for x in results]
        pending = {place: x for place, x in enumerate(results) if type(x) is Memory}
        for place, array in zip(pending, stream.hand_over(list(pending.values())) if pending else (), strict=True):
            results[place] = array
    for place in scalars:
        results[place] = results[place][()]
    return results[0] if len(results) == 1 else tuple(results)


def adopted(array: Any, is_scalar: bool = False) -> LazyArray:
    """The lazy form of a real array that only lazy arrays can reach."""
    with stream.lock:
        return LazyArray(whole(stream.adopt(stream.tape.operand(array)), is_scalar))


def current(x: LazyArray) -> Any:
    """The real array or scalar behind a lazy one, to read and not to keep."""
    with stream.entered():
        return reveal(x.traced)


def view(x: LazyArray) -> Any:
    """A read-only real array that shares a lazy one's memory, and so follows later writes to it."""
    with stream.entered():
        real = reveal(x.traced)
        x.traced.memory.shared = True
    return read_only(real)


def _copy(x: Lazy) -> Any:
    """Pending memory if the value is pending, so that the kernel which computes it makes the copy too."""
    if x.memory.stored is None and x.size:
        return fresh(read_value(x), layouts.of_copy(x.window, "K", x.itemsize)).memory
    return np.array(reveal(x))
