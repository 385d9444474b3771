"""The value of an array: a node or, since the IR has no complex dtype, a pair of nodes.

In memory, a complex array is a real one with a last dimension of 2.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from onepass.formulas.casts import is_bfloat16
from onepass.frontend.errors import Declined
from onepass.ir import build
from onepass.ir.index import ZERO, every_position
from onepass.ir.nodes import DTYPES, DType, Node, Shape
from onepass.ir.operators import OPERATORS

_SCALAR_TYPES = frozenset(dtype.type for dtype in DTYPES)
_PART_DTYPES: dict[type, DType] = {np.complex64: np.dtype("f4"), np.complex128: np.dtype("f8")}


@dataclass(frozen=True, slots=True)
class Pair:
    """Two nodes of one dtype and shape."""

    real: Node
    imag: Node

    @property
    def shape(self) -> Shape:
        return self.real.shape

    @property
    def dtype(self) -> DType:
        return np.promote_types(self.real.dtype, np.complex64)


Value: TypeAlias = Node | Pair


def part_dtype(dtype: DType) -> DType:
    """The dtype of the nodes that stand for an array."""
    return _PART_DTYPES.get(dtype.type, dtype) if dtype.isnative else dtype


def is_compiled(dtype: DType) -> bool:
    """longlong equals int64, but its scalars have another type, which kernels would not keep."""
    return ((dtype.type in _SCALAR_TYPES or dtype.type in _PART_DTYPES) or is_bfloat16(dtype)) and dtype.isnative


def compiled(dtype: DType) -> DType:
    if not is_compiled(dtype):
        raise Declined(f"{dtype} is not compiled")
    return dtype


def real_only(value: Value) -> Node:
    if isinstance(value, Pair):
        raise Declined(f"this operation on {value.dtype} is not compiled")
    return value


def parts(value: Value) -> tuple[Node, ...]:
    return (value.real, value.imag) if isinstance(value, Pair) else (value,)


def each(function: Callable[..., Node], *values: Value) -> Value:
    """For a function that treats real and imaginary parts alike. The values have one dtype."""
    results = [function(*nodes) for nodes in zip(*map(parts, values), strict=True)]
    return Pair(*results) if results[1:] else results[0]


def constant(number: np.generic) -> Value:
    if isinstance(number, np.complexfloating):
        return Pair(build.const(number.real), build.const(number.imag))
    return build.const(number)


def broadcast(value: Value, shape: Shape) -> Value:
    return each(lambda node: build.broadcast(node, shape), value)


def reshape(value: Value, shape: Shape) -> Value:
    return each(lambda node: build.reshape(node, shape), value)


def cast(value: Value, dtype: DType) -> Value:
    if value.dtype == compiled(dtype):
        return value
    part = part_dtype(dtype)
    if isinstance(value, Pair):
        if dtype.kind == "b":
            return build.apply(OPERATORS["logical_or"], value.real, value.imag)
        if dtype.kind != "c":
            raise Declined("the cast discards the imaginary part")
        return Pair(build.cast(value.real, part), build.cast(value.imag, part))
    if dtype.kind == "c":
        return Pair(build.cast(value, part), build.broadcast(build.literal(0, part), value.shape))
    if dtype.kind == "V" and value.dtype.itemsize >= 4 and _rounds_twice(value.dtype, dtype):
        value = build.cast(value, np.float32)
    return build.cast(value, dtype)


@cache
def _rounds_twice(source: DType, bfloat16: DType) -> bool:
    """Some versions of ml_dtypes go by way of float32, which turns this number into a tie."""
    return bool(np.array([2**30 + 2**22 + 1], source).astype(bfloat16).astype(float)[0] == 2**30)


def packed(value: Value) -> Node:
    """The value as it lies in memory."""
    if not isinstance(value, Pair):
        return value
    return build.concatenate([build.reshape(node, (*node.shape, 1)) for node in parts(value)], len(value.shape))


def unpacked(node: Node, part: int) -> Node:
    """The real (0) or imaginary (1) part of packed complex numbers."""
    shape = node.shape[:-1]
    return build.view(node, shape, (*every_position(shape), ZERO + part))


def as_packed(array: NDArray[Any]) -> NDArray[Any]:
    """The view of a complex array that kernels take."""
    return array[..., None].view(_PART_DTYPES[array.dtype.type])


def as_complex(array: NDArray[Any]) -> NDArray[Any]:
    """The inverse of `as_packed`."""
    return array.view(np.complex64 if array.itemsize == 4 else np.complex128)[..., 0]
