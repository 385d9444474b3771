"""The arguments of rules: lazy arrays, scalars, and what NumPy would convert to an array."""

from typing import Any, TypeAlias

import numpy as np

from onepass.frontend.arrays import library
from onepass.frontend.arrays.array import Lazy, fresh, read_value, snapshot
from onepass.frontend.errors import Declined
from onepass.frontend.tracing import values
from onepass.frontend.tracing.values import Value, compiled
from onepass.ir.nodes import DType, Node

Operand: TypeAlias = Lazy | np.generic | int | float | complex

_SEQUENCES = (list, tuple, range)


def operand(value: Any) -> Operand:
    """Python's numbers stay as they are, since they take their dtype from the other operands."""
    kind = type(value)
    if kind is Lazy or kind is float or kind is int or kind is complex:
        return value  # type: ignore[no-any-return]
    if kind is bool:
        return np.bool_(value)
    if isinstance(value, np.generic):
        compiled(value.dtype)
        return value
    if kind is np.ndarray:
        return snapshot(value)
    if kind in _SEQUENCES:
        if _holds_only_numbers(value) and (array := np.array(value)).dtype != object:
            return snapshot(array)
        converted: Lazy = library.call(np.array, [value], {}, "a sequence is converted to an array")
        return converted
    raise Declined(f"an operand of type {kind.__name__} is not compiled")


def _holds_only_numbers(value: Any) -> bool:
    if type(value) in _SEQUENCES:
        return all(map(_holds_only_numbers, value))
    return type(value) in (bool, int, float, complex) or isinstance(value, np.number | np.bool_)


def as_array(value: Any) -> Lazy:
    """For reading only: the result need not share memory as np.asarray's would."""
    x = operand(value)
    if isinstance(x, Lazy):
        return x
    scalar = np.asarray(x)
    return fresh(value_of(x, scalar.dtype), (), is_scalar=True)


def traced(value: Any) -> Lazy:
    """The array that an operation views, writes or takes its shape from."""
    if type(value) is not Lazy or value.is_scalar:
        raise Declined("the operand is not an array")
    return value


def output(out: Any) -> Lazy:
    """The array that `out=` names. Ufuncs pass it in a tuple."""
    return traced(out[0] if type(out) is tuple else out)


def node_of(x: Operand, dtype: DType) -> Node:
    return values.real_only(value_of(x, dtype))


def value_of(x: Operand, dtype: DType) -> Value:
    if isinstance(x, Lazy):
        return values.cast(read_value(x), dtype)
    if isinstance(x, complex | np.complexfloating) and dtype.kind not in "bc":
        raise Declined("the cast discards the imaginary part")
    try:
        return values.constant(x.astype(compiled(dtype)) if isinstance(x, np.generic) else compiled(dtype).type(x))
    except OverflowError:
        raise Declined(f"an integer does not fit in {dtype}") from None


def common_dtype(*operands: Operand) -> DType:
    return compiled(np.result_type(*[x.dtype if isinstance(x, Lazy) else x for x in operands]))


def assigned(value: Any, dtype: DType) -> Value:
    """What `array[...] = value` stores. Scalars are checked against the range of an integer dtype, and arrays not."""
    if type(value) in _SEQUENCES:
        raise Declined("a sequence is assigned")
    x = operand(value)
    if isinstance(x, Lazy):
        if x.is_scalar and dtype.kind in "iu" and not np.can_cast(x.dtype, dtype):
            raise Declined("the scalar may not fit")
        return value_of(x, dtype)
    if isinstance(x, complex | np.complexfloating):
        return value_of(x, dtype)
    cell: Any = np.empty((), compiled(dtype))
    try:
        cell[()] = x
    except (OverflowError, ValueError):
        raise Declined(f"the scalar does not fit in {dtype}") from None
    return values.constant(cell[()])
