"""Makes the arrays that kernels write to.

Page faults are most of a simple kernel's time, so large arrays reuse the memory of those that have died. NumPy
allocates and frees them itself, through a memory handler (NEP 49), so they own their data like any other array.
"""

import ctypes
import math
from collections.abc import Callable, Sequence
from contextvars import Context
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from onepass import system
from onepass.runtime import buffers_code, limits, native

POOLED_BYTES = 128 << 10

_SET_HANDLER = 304  # PyDataMem_SetHandler's place in NumPy's C API, which is fixed by its ABI.
_CAPSULE_NAME = b"mem_handler"


def allocator(shape: Sequence[int], dtype: DTypeLike, order: Sequence[int]) -> Callable[[], NDArray[Any]]:
    """A function that makes dense, uninitialised arrays. `order` lists their dimensions from slowest to fastest."""
    shape, dtype = tuple(shape), np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    make: Callable[[], NDArray[Any]]
    if size == 0 or list(order) == sorted(order):
        make = partial(np.empty, shape, dtype)
    else:
        strides, step = [0] * len(shape), dtype.itemsize
        for dimension in reversed(order):
            strides[dimension] = step
            step *= shape[dimension]
        make = partial(np.ndarray, shape, dtype, None, 0, tuple(strides))  # type: ignore[arg-type]
    if size < POOLED_BYTES:
        return make
    context = pool().context
    return lambda: context.copy().run(make)  # Only one thread at a time may be in a context.


class _Handler(ctypes.Structure):
    """PyDataMem_Handler."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *((name, ctypes.c_void_p) for name in ("context", "malloc", "calloc", "realloc", "free")),
    )


class Pool:
    """The memory of dead arrays: at most `cap` bytes, each block for a few seconds."""

    def __init__(self, cap: int) -> None:
        code = native.permanent_code(buffers_code.routines(), buffers_code.POOL_BYTES)
        self._state = code.address(native.STATE)
        self._field(buffers_code.CAP).value = cap
        self._empty = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(code.address("empty"))
        functions = map(code.address, ("take", "take_zeroed", "resize", "give"))
        self.context = _context_with(_Handler(b"onepass", 1, self._state, *functions))
        """Arrays that are made in this context come from the pool."""
        system.at_fork(after_in_child=self._start_afresh)

    @property
    def spare_bytes(self) -> int:
        return self._field(buffers_code.SPARE_BYTES).value

    def restrict(self, cap: int) -> None:
        """Lower the cap, for a process that has a limit of its own."""
        field = self._field(buffers_code.CAP)
        field.value = min(field.value, cap)

    def empty(self) -> None:
        """Give the spare memory back to the system now."""
        self._empty(self._state)

    def _field(self, offset: int) -> ctypes.c_int64:
        return native.word_at(self._state + offset)

    def _start_afresh(self) -> None:
        """A child has no sweeper, and gains nothing from blocks that it would have to copy on writing."""
        if self._field(buffers_code.BUSY).value:  # The list may be half changed.
            self._field(buffers_code.NEWEST).value = 0
        self._field(buffers_code.BUSY).value = self._field(buffers_code.SWEEPING).value = 0
        self.empty()


@cache
def pool() -> Pool:
    return Pool(limits.usable_memory() // 8)


def _context_with(handler: _Handler) -> Context:
    """NumPy keeps its memory handler in a context variable, which only its C API can set."""
    native.keep_forever(handler, _CAPSULE_NAME)
    address, object_, text = ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
    wrap = native.python_function("PyCapsule_New", object_, address, text, address)
    unwrap = native.python_function("PyCapsule_GetPointer", ctypes.POINTER(address), object_, text)
    api = unwrap(import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    set_handler = ctypes.PYFUNCTYPE(object_, object_)(api[_SET_HANDLER])
    context = Context()
    context.run(set_handler, wrap(ctypes.addressof(handler), _CAPSULE_NAME, None))
    return context
