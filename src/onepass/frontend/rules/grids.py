"""Arrays whose elements follow from their indices."""

from typing import Any

import numpy as np

from onepass.frontend.arrays import layouts
from onepass.frontend.arrays.array import Lazy, fresh
from onepass.frontend.arrays.dispatch import rule
from onepass.frontend.arrays.operands import node_of, operand, traced
from onepass.frontend.errors import Declined
from onepass.frontend.rules.creation import joined
from onepass.frontend.rules.shaping import diagonal
from onepass.frontend.rules.terms import DOUBLE, SINGLE, Term, apply, where
from onepass.frontend.tracing import values
from onepass.frontend.tracing.windows import c_order, integer, integers
from onepass.ir import build
from onepass.ir.nodes import Node, Shape


def _coordinate(shape: Shape, dimension: int) -> Node:
    if min(shape) < 1:
        raise Declined("the array is empty")
    return build.coordinate(shape, dimension)


@rule(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    shape, wanted = integers(tuple(dimensions)), np.dtype(dtype)
    if not shape or wanted.kind not in "iuf" or max(shape) > 2 ** (6 * wanted.itemsize):
        raise Declined("the dtype may not hold every index")
    axes = [values.cast(_coordinate(shape, dimension), wanted) for dimension in range(len(shape))]
    if sparse:
        return tuple([fresh(axis, c_order(len(shape))) for axis in axes])
    return fresh(joined([values.broadcast(axis, (1, *shape)) for axis in axes], 0, wanted), c_order(len(shape) + 1))


def _band(test: str, rows: Any, columns: Any, k: Any, dtype: Any, order: Any = "C") -> Lazy:
    shape = integer(rows), integer(rows if columns is None else columns)
    shift = build.const(np.int64(max(-shape[0], min(integer(k), shape[1]))))
    mask = apply(test, _coordinate(shape, 1), apply("add", _coordinate(shape, 0), shift))
    return fresh(values.cast(mask, np.dtype(dtype)), layouts.named(order, 2))


@rule(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C") -> Lazy:
    return _band("equal", N, M, k, dtype, order)


@rule(np.identity)
def identity(n: Any, dtype: Any = None) -> Lazy:
    return eye(n, dtype=dtype)


@rule(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Lazy:
    if not all(isinstance(number, int | np.integer) for number in (N, M or 0, k)):
        raise Declined("the sizes are not plain integers")
    return _band("less_equal", N, M, k, dtype)


@rule(np.diag, keeps_subclass=True)
def diag(v: Any, k: Any = 0) -> Lazy:
    if traced(v).ndim != 2:
        raise Declined("NumPy makes a diagonal matrix without touching most of its memory")
    return diagonal(v, k)


@rule(np.linspace, creates=True)
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *, dtype: Any = None) -> Lazy:
    ends, count = [operand(start), operand(stop)], integer(num)
    if count < 2 or any(isinstance(end, Lazy) and end.shape for end in ends):
        raise Declined("only one range of at least two points is compiled")
    samples: list[Any] = [end.dtype.type(0) if isinstance(end, Lazy) else end for end in ends]
    working = np.linspace(samples[0], samples[1], 2).dtype
    wanted = working if dtype is None else np.dtype(dtype)
    if working not in (SINGLE, DOUBLE) or count > 2 ** np.finfo(working).nmant:
        raise Declined(f"this range is not compiled in {working}")
    first, last, steps = (Term(node_of(x, working)) for x in (*ends, count - 1 if endpoint else count))
    index = Term(build.cast(build.iota(count), working))
    step = (last - first) / steps
    if any(isinstance(end, Lazy) for end in ends) or not (working.type(stop) - working.type(start)) / count:
        points = where(step == 0, index / steps * (last - first), index * step) + first  # The step may underflow.
    else:
        points = index * step + first
    points = where(index == steps, last, points)
    return fresh(values.cast((np.floor(points) if wanted.kind in "iu" else points).node, wanted), (0,))
