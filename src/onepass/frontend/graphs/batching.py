"""NumPy's functions for one row, done for all rows at once. Nothing here knows of graphs.

A rule takes the function's own arguments, with a `Batch` for each that differs from row to row, and gives arrays whose
first axis is the row. It is written in NumPy, so it serves real arrays and lazy ones alike.
"""

import math
import operator
import string
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from onepass.frontend.arrays import dispatch
from onepass.frontend.arrays.dispatch import Rule
from onepass.frontend.arrays.varying import BINARY_OPERATORS, OTHER_OPERATORS, Varying
from onepass.frontend.rules.einsum import implicit_output
from onepass.frontend.tracing.places import is_cupy
from onepass.frontend.tracing.trace import active
from onepass.ir.nodes import Shape

_R = TypeVar("_R", bound=Rule)
_ALL = slice(None)

_RULES: dict[Any, Rule] = {}


@dataclass(frozen=True, slots=True, eq=False)
class Batch:
    array: Any

    @property
    def rows(self) -> int:
        return len(self.array)

    @property
    def shape(self) -> Shape:
        return tuple(self.array.shape[1:])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def reshaped(self, shape: Iterable[int]) -> Any:
        wanted = (self.rows, *shape)
        return self.array if self.array.shape == wanted else self.array.reshape(wanted)

    def padded(self, ndim: int) -> Any:
        """So that broadcasting leaves the rows alone."""
        return self.array[(_ALL, *[None] * (ndim - self.ndim))] if ndim > self.ndim else self.array

    def flat(self) -> "Batch":
        return Batch(self.reshaped([math.prod(self.shape)]))

    def axis(self, axis: int) -> int:
        return 1 + normalize_axis_index(operator.index(axis), self.ndim)

    def axes(self, axes: Any, extra: int = 0) -> tuple[int, ...]:
        chosen = range(self.ndim) if axes is None else normalize_axis_tuple(axes, self.ndim + extra)
        return tuple(1 + axis for axis in chosen)


def rule_for(function: Any) -> Rule:
    if function in _RULES:
        return partial(_RULES[function], function)
    if isinstance(function, np.ufunc) and function.signature is None:
        return partial(_elementwise, function)
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc) and function.__name__ == "reduce":
        return lambda array, axis=0, **options: _reduction(ufunc.reduce, array, axis, **options)
    raise TypeError(f"{function.__name__} is not supported on the values of a vertex program")


def create(function: Callable[..., Any], neighbour: Any, *args: Any) -> Any:
    """Call one of NumPy's functions that take no array, so that the result lives where `neighbour` does."""
    if active.get(None):
        return dispatch.call(function, args, {})
    return getattr(sys.modules["cupy"] if is_cupy(neighbour) else np, function.__name__)(*args)


def repeated(shared: Any, rows: int, neighbour: Any) -> Batch:
    return Batch(create(np.full, neighbour, (rows, *_shape(shared)), shared))


def astype(x: Any, dtype: Any) -> Any:
    return x if x.dtype == dtype else x.astype(dtype)


def _rule(*functions: Any) -> Callable[[_R], _R]:
    def register(rule: _R) -> _R:
        _RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def _shape(x: Any) -> Shape:
    if type(x) is Varying:  # Asking it would make the replay depend on its value.
        return ()
    return tuple(x.shape) if hasattr(x, "shape") else np.shape(x)


def _batches(operands: Sequence[Any]) -> list[Batch]:
    first = next(x for x in operands if isinstance(x, Batch))
    return [x if isinstance(x, Batch) else repeated(x, first.rows, first.array) for x in operands]


@_rule(*(getattr(operator, f"__{name}__") for name in BINARY_OPERATORS + OTHER_OPERATORS))
@_rule(np.where, np.clip, np.round, np.nan_to_num, np.isclose, np.real, np.imag, np.sinc, np.copy)
def _elementwise(function: Any, *args: Any, **kwargs: Any) -> Any:
    if function is np.where and len(args) == 1:
        raise TypeError("np.where needs all three arguments in a vertex program")
    operands = [*args, *kwargs.values()]
    shapes = [_shape(x) for x in operands if not isinstance(x, type | np.dtype)]
    ndim = len(np.broadcast_shapes(*shapes))
    arrays = [x.padded(ndim) if isinstance(x, Batch) else x for x in operands]
    return function(*arrays[: len(args)], **dict(zip(kwargs, arrays[len(args) :], strict=True)))


@_rule(np.zeros_like, np.ones_like)
def _constant_like(function: Any, a: Batch, dtype: Any = None) -> Any:
    return function(a.array, dtype)


@_rule(np.full_like)
def _full_like(function: Any, a: Batch, fill_value: Any, dtype: Any = None) -> Any:
    return function(a.array, fill_value.padded(a.ndim) if isinstance(fill_value, Batch) else fill_value, dtype)


@_rule(np.astype)
def _astype(_: Any, x: Batch, dtype: Any, copy: bool = True) -> Any:
    return astype(x.array, dtype)


@_rule(np.sum, np.prod, np.max, np.min, np.amax, np.amin, np.mean, np.var, np.std, np.any, np.all, np.ptp, np.median)
@_rule(np.nansum, np.nanmax, np.nanmin, np.nanmean, np.count_nonzero, np.flip)
def _reduction(function: Any, a: Batch, axis: Any = None, **options: Any) -> Any:
    options = {name: x.padded(a.ndim) if isinstance(x, Batch) else x for name, x in options.items()}
    return function(a.array, axis=a.axes(axis), **options)


@_rule(np.linalg.norm)
def _norm(function: Any, x: Batch, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if axis is None and ord is None:
        return Batch(function(x.flat().array, axis=1)).reshaped([1] * x.ndim * keepdims)
    axes = x.axes(axis)
    return function(x.array, ord, axes[0] if len(axes) == 1 else axes, keepdims)


@_rule(np.cumsum, np.cumprod)
def _along_axis(function: Any, a: Batch, axis: Any = None, **options: Any) -> Any:
    a, axis = (a.flat(), 0) if axis is None else (a, axis)
    return function(a.array, axis=a.axis(axis), **options)


@_rule(np.sort, np.argsort)
def _along_last_axis(function: Any, a: Batch, axis: Any = -1, **options: Any) -> Any:
    return _along_axis(function, a, axis, **options)


@_rule(np.argmax, np.argmin)
def _place_of_extreme(function: Any, a: Batch, axis: Any = None, *, keepdims: bool = False) -> Any:
    found = Batch(_along_axis(function, a, axis, keepdims=keepdims))
    return found.padded(a.ndim * keepdims)


@_rule(np.repeat)
def _repeat(function: Any, a: Batch, repeats: Any, axis: Any = None) -> Any:
    return _along_axis(function, a, axis, repeats=repeats)


@_rule(np.roll)
def _roll(function: Any, a: Batch, shift: Any, axis: Any = None) -> Any:
    return Batch(_along_axis(function, a, axis, shift=shift)).reshaped(a.shape)


@_rule(np.split, np.array_split)
def _split(function: Any, ary: Batch, indices_or_sections: Any, axis: int = 0) -> Any:
    return function(ary.array, indices_or_sections, ary.axis(axis))


@_rule(np.reshape)
def _reshape(_: Any, a: Batch, shape: Any) -> Any:
    return a.reshaped(np.broadcast_to(False, a.shape).reshape(shape).shape)  # With no rows, -1 would be ambiguous.


@_rule(np.ravel)
def _ravel(_: Any, a: Batch) -> Any:
    return a.flat().array


@_rule(np.squeeze)
def _squeeze(_: Any, a: Batch, axis: Any = None) -> Any:
    return a.reshaped(np.broadcast_to(False, a.shape).squeeze(axis).shape)


@_rule(np.expand_dims)
def _expand_dims(function: Any, a: Batch, axis: Any) -> Any:
    return function(a.array, a.axes(axis, np.size(axis)))


@_rule(np.broadcast_to)
def _broadcast_to(function: Any, array: Batch, shape: Any) -> Any:
    shape = function(function(False, array.shape), shape).shape
    return function(array.padded(len(shape)), (array.rows, *shape))


@_rule(np.transpose)
def _transpose(function: Any, a: Batch, axes: Any = None) -> Any:
    return function(a.array, (0, *(a.axes(None)[::-1] if axes is None else a.axes(axes))))


@_rule(np.swapaxes, np.moveaxis)
def _with_two_axes(function: Any, a: Batch, first: int, second: int, /) -> Any:
    return function(a.array, a.axis(first), a.axis(second))


@_rule(np.concatenate)
def _concatenate(function: Any, arrays: Sequence[Any], axis: Any = 0, **options: Any) -> Any:
    parts = [x.flat() if axis is None else x for x in _batches(arrays)]
    return function([x.array for x in parts], parts[0].axis(axis or 0), **options)


@_rule(np.stack)
def _stack(function: Any, arrays: Sequence[Any], axis: int = 0, **options: Any) -> Any:
    parts = _batches(arrays)
    return function([x.array for x in parts], *parts[0].axes(axis, 1), **options)


@_rule(np.hstack)
def _hstack(_: Any, tup: Sequence[Any]) -> Any:
    parts = [Batch(x.padded(1)) for x in _batches(tup)]
    return _concatenate(np.concatenate, parts, min(parts[0].ndim - 1, 1))


@_rule(np.take)
def _take(function: Any, a: Any, indices: Any, axis: Any = None) -> Any:
    if not isinstance(indices, Batch):
        return _along_axis(lambda array, axis: function(array, indices, axis), a, axis)
    a, axis = (_indexed(a).flat(), 0) if axis is None else (_indexed(a), axis)
    return _subscript(operator.getitem, a, (*[_ALL] * (a.axis(axis) - 1), indices))


@_rule(operator.getitem)
def _subscript(_: Any, a: Any, key: Any) -> Any:
    a, items = _indexed(a), key if isinstance(key, tuple) else (key,)
    places = [place for place, x in enumerate(items) if not (x is None or x is ... or isinstance(x, slice))]
    is_apart = bool(places) and places[-1] - places[0] >= len(places)
    if not any(isinstance(x, Batch) for x in items):
        found = a.array[(_ALL, *items)]
        if not is_apart:
            return found
        # The dimensions of indices that are apart come first, even before the rows.
        return np.moveaxis(found, max(1 if _is_mask(items[p]) else len(_shape(items[p])) for p in places), 0)
    if any(_is_mask(items[place]) for place in places):
        raise TypeError("a mask would give each vertex or edge a shape of its own; use np.where")
    block = max(len(_shape(items[place])) for place in places)
    rows = Batch(create(np.arange, a.array, a.rows))
    found = a.array[tuple(x.padded(block) if isinstance(x, Batch) else x for x in (rows, *items))]
    before = 0 if is_apart else places[0]
    if any(x is ... for x in items[:before]):
        before += a.ndim - sum(x is not None for x in items)
    return np.moveaxis(found, range(1, 1 + block), range(1 + before, 1 + before + block)) if before else found


def _indexed(a: Any) -> Batch:
    """An ndarray would not pass its subscripts on to us, so a lazy array must not either."""
    if not isinstance(a, Batch):
        raise TypeError("to index a shared array in a vertex program, write index.lookup(table)")
    return a


def _is_mask(index: Any) -> bool:
    index = index.array if isinstance(index, Batch) else index
    return bool((index.dtype if hasattr(index, "dtype") else np.asarray(index).dtype) == np.bool_)


@_rule(np.matmul, operator.matmul)
def _matmul(_: Any, a: Any, b: Any) -> Any:
    left, right = _shape(a), _shape(b)
    if not left or not right or left[-1] != right[-min(len(right), 2)]:
        raise ValueError(f"matmul: the shapes {left} and {right} do not match")
    ndim = max(len(left), len(right), 2)
    matrices = _with_new_axis(a, -2) if len(left) == 1 else a, _with_new_axis(b, -1) if len(right) == 1 else b
    product = operator.matmul(*[x.padded(ndim) if isinstance(x, Batch) else x for x in matrices])
    return product[..., _ALL if len(left) > 1 else 0, _ALL if len(right) > 1 else 0]


def _with_new_axis(x: Any, axis: int) -> Any:
    return Batch(np.expand_dims(x.array, axis)) if isinstance(x, Batch) else np.expand_dims(x, axis)


@_rule(np.dot)
def _dot(function: Any, a: Any, b: Any) -> Any:
    if len(_shape(b)) > 2 and _shape(a):
        raise TypeError("np.dot takes at most a matrix on its right in a vertex program; use @ or np.einsum")
    return _matmul(function, a, b) if _shape(a) and _shape(b) else _elementwise(np.multiply, a, b)


@_rule(np.vecdot)
def _vecdot(function: Any, a: Any, b: Any, /) -> Any:
    if not _shape(a) or _shape(a)[-1:] != _shape(b)[-1:]:
        raise ValueError(f"vecdot: the shapes {_shape(a)} and {_shape(b)} do not match")
    return _elementwise(function, a, b)


@_rule(np.outer)
def _outer(_: Any, a: Any, b: Any) -> Any:
    left, right = (x.flat().array for x in _batches([a, b]))
    return left[:, :, None] * right[:, None, :]


@_rule(np.einsum)
def _einsum(function: Any, subscripts: str, /, *operands: Any, optimize: Any = True) -> Any:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    output, labels = output if arrow else implicit_output(inputs), inputs.split(",")
    row = next(letter for letter in string.ascii_letters if letter not in subscripts)
    terms = [row * isinstance(x, Batch) + term for x, term in zip(operands, labels, strict=True)]
    arrays = [x.array if isinstance(x, Batch) else x for x in operands]
    return function(f"{','.join(terms)}->{row}{output}", *arrays, optimize=optimize)
