"""The operands and results of the user's operators: an array, or tuples of them. It works on lazy and real arrays."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onepass.ir.nodes import DType, Shape

_NUMBERS = (bool, int, float, complex)
_SPARE_ROUNDS = 2


class Field(NamedTuple):
    dtype: DType
    shape: Shape


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, tuple):
        return [leaf for item in tree for leaf in leaves(item)]
    return [] if tree is None else [tree]


def rebuilt(tree: Any, new: Iterable[Any]) -> Any:
    """The same tuples, with other leaves."""
    items = iter(new)
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)([rebuilt(item, items) for item in tree])
    return None if tree is None else next(items)


def outline(tree: Any) -> str:
    if isinstance(tree, tuple):
        return f"({', '.join(map(outline, tree))}{',' * (len(tree) == 1)})"
    return "None" if tree is None else "list" if isinstance(tree, list) else "array"


def ensure_alike(tree: Any, name: str, model: Any, model_name: str) -> None:
    if outline(tree).replace("list", "array") != outline(model).replace("list", "array"):
        raise TypeError(f"{name} has the structure {outline(tree)}, but {model_name} has {outline(model)}")


def field_of(leaf: Any, dtype: DType | None = None) -> Field:
    """One of Python's numbers takes the given dtype if it can."""
    if type(leaf) in _NUMBERS:
        return Field(np.result_type(leaf, *[dtype] * (dtype is not None)), ())
    if not hasattr(leaf, "dtype"):
        raise TypeError(f"the operator's result holds a {type(leaf).__name__}, where an array or a tuple should be")
    return Field(leaf.dtype, leaf.shape)


def sequences(xs: Any, axis: int | None, as_array: Callable[[Any], Any]) -> list[Any]:
    """The leaves, with the axis first. A scalar among them stands for an array like the largest."""
    if isinstance(axis, tuple | list):
        raise TypeError(f"axis must be one integer, not {axis}")
    given = leaves(xs)
    arrays = [as_array(leaf) for leaf in given]
    if not any(x.ndim for x in arrays):
        raise ValueError("xs has no array with a dimension to run along")
    largest = max(arrays, key=lambda x: x.ndim)
    for place, leaf in enumerate(given):
        if not arrays[place].ndim:
            dtype = field_of(leaf, largest.dtype).dtype
            arrays[place] = np.full_like(largest, leaf, dtype)
    arrays = [x.reshape(-1) if axis is None else np.moveaxis(x, axis, 0) for x in arrays]
    if len({len(x) for x in arrays}) > 1:
        raise ValueError(f"the arrays in xs have different lengths along the axis: {[len(x) for x in arrays]}")
    return arrays


def rows_of(arrays: Sequence[Any]) -> list[Field]:
    return [Field(x.dtype, x.shape[1:]) for x in arrays]


def combined(op: Callable[..., Any], tree: Any, left: Sequence[Any], right: Sequence[Any]) -> list[Any]:
    """The leaves of op(left, right), each with its operands' dtype, and with a shape that broadcasts to theirs."""
    result = op(rebuilt(tree, left), rebuilt(tree, right))
    ensure_alike(result, "the operator's result", tree, "each of its operands")
    for place, (leaf, operand) in enumerate(zip(leaves(result), left, strict=True)):
        dtype, shape = field_of(leaf, operand.dtype)
        name = f"field {place} of the operator's result" if isinstance(tree, tuple) else "the operator's result"
        if dtype != operand.dtype:
            raise TypeError(f"{name} has dtype {dtype}, but its operands have {operand.dtype}; cast one with astype")
        if shape != operand.shape and np.broadcast_shapes(shape, operand.shape) != operand.shape:
            raise ValueError(f"{name} has shape {shape}, but its operands have {operand.shape}")
    return leaves(result)


def stepped(step: Callable[..., Any], tree: Any, state: Sequence[Any], x: Any) -> tuple[list[Any], Any]:
    """The next state's leaves, and the output."""
    result = step(rebuilt(tree, state), x)
    if not isinstance(result, tuple) or len(result) != 2:
        raise TypeError(f"a step must return (state, y), but its result has the structure {outline(result)}")
    ensure_alike(result[0], "the step's new state", tree, "the initial one")
    return leaves(result[0]), result[1]


def settled(initial: Sequence[Any], rows: Sequence[Field], advance: Callable[[list[Field]], list[Any]]) -> list[Field]:
    """The dtypes and shapes that a step leaves as they are. Shapes may grow, and so may Python's numbers' dtypes."""
    inexact = [row.dtype for row in rows if row.dtype.kind == "f"]
    precision = np.result_type(*inexact) if inexact else None
    state = [field_of(leaf, precision if type(leaf) in (float, complex) else None) for leaf in initial]
    for _ in range(2 * len(state) + _SPARE_ROUNDS):
        following = []
        for place, (leaf, old, new) in enumerate(zip(initial, state, advance(state), strict=True)):
            dtype, shape = field_of(new, old.dtype)
            if dtype != old.dtype and type(leaf) not in _NUMBERS:
                name = f"field {place} of the state" if len(state) > 1 else "the state"
                raise TypeError(f"a step changes the dtype of {name} from {old.dtype} to {dtype}; cast one with astype")
            dtype = np.result_type(dtype, leaf) if type(leaf) in _NUMBERS else dtype
            following.append(Field(dtype, np.broadcast_shapes(old.shape, shape)))
        if following == state:
            return state
        state = following
    raise TypeError("the state's dtype or shape changes at every step")
