"""Pieces of memory. Each has a current value, which all its views share: this is how mutation becomes functional."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onepass.formulas.casts import is_bfloat16
from onepass.frontend.tracing.places import is_cupy, may_share_memory
from onepass.frontend.tracing.tape import Ref
from onepass.frontend.tracing.values import is_compiled, part_dtype
from onepass.frontend.tracing.windows import Order, order_of
from onepass.ir import build
from onepass.ir.nodes import DType, Node

ARRAY_TYPES = (np.ndarray, np.memmap)
_OVERLAP_EFFORT = 1000


class MaybeMapped(np.ndarray):
    """The type of an array made from a np.memmap. NumPy may give that subclass, which matters only if it is seen."""


class Memory:
    __slots__ = ("__weakref__", "dtype", "is_snapshot", "order", "origin", "shared", "stored", "type", "value")

    def __init__(self, dtype: DType, order: Order, value: Node | None) -> None:
        self.dtype = dtype
        self.order = order
        self.value = value
        """None if no node can stand for it, so that only library calls can use it. Complex numbers are packed."""
        self.stored: Ref | None = None
        """A real array that holds the current value. Without one, the value is pending."""
        self.origin: Ref | None = None
        """The caller's array, if this is one."""
        self.shared = False
        """Whether an array that is not one of its windows may see it, so that it must not be written."""
        self.is_snapshot = False
        """Whether it is a copy of a real array in the function's hands, which a view of it would not follow."""
        self.type: type = np.ndarray

    @classmethod
    def like(cls, array: NDArray[Any]) -> Memory:
        memory = cls(array.dtype, order_of(array.strides), None)
        memory.type = type(array)
        return memory

    @property
    def value_order(self) -> Order:
        return (*self.order, len(self.order)) if self.dtype.kind == "c" else self.order

    @property
    def is_modified(self) -> bool:
        """Whether this is the caller's array, and no longer has the value that it came with."""
        return self.origin is not None and self.stored is not self.origin


def is_traceable(array: Any) -> bool:
    """Objects, records and subclasses bring code or views of their own, which a trace could not follow."""
    if type(array) not in ARRAY_TYPES and not is_cupy(array):
        return False
    return (array.dtype.kind in "biufcmMSU" and array.itemsize > 0) or is_bfloat16(array.dtype)


def input_for(array: NDArray[Any]) -> Node | None:
    """A node for an array, if kernels can read it."""
    dtype = part_dtype(array.dtype)
    itemsize = dtype.itemsize
    if not is_compiled(array.dtype) or not array.size or any(stride % itemsize for stride in array.strides):
        return None
    strides = [stride // itemsize for stride in array.strides]
    if array.dtype.kind == "c":
        return build.array(dtype, (*array.shape, 2), [*strides, 1])
    return build.array(dtype, array.shape, strides)


def may_overlap_itself(array: NDArray[Any]) -> bool:
    reach = array.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride < reach:
            return array.size > 0
        reach += stride * (extent - 1)
    return False


def can_update(targets: Sequence[NDArray[Any]], arrays: Sequence[NDArray[Any]]) -> bool:
    """Whether each target is writeable, and shares no memory with any of the arrays but itself."""
    views = [array for array in arrays if not array.flags.owndata]
    for target in targets:
        flags = target.flags
        if not getattr(flags, "writeable", True):
            return False
        for other in views if flags.owndata else arrays:
            if other is not target and _may_overlap(target, other):
                return False
    return True


def _may_overlap(a: NDArray[Any], b: NDArray[Any]) -> bool:
    if isinstance(a, np.memmap) and isinstance(b, np.memmap) and a.filename == b.filename:
        return True  # Two mappings of a file share memory at different addresses.
    return may_share_memory(a, b, _OVERLAP_EFFORT)
