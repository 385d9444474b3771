"""Gathers, scatters, histograms and masks."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import fx

from onepass.frontend.errors import Declined
from onepass.frontend.rules import scatters
from onepass.frontend.rules.indexing import in_range
from onepass.frontend.rules.terms import BOOL, INT64, UINT64, Term, apply, check_none, where, widened
from onepass.frontend.tracing.trace import active
from onepass.ir import build, combiners
from onepass.ir.index import ZERO, axes_for, axes_in, every_position, substitute
from onepass.ir.nodes import Combiner, DType, Node, Shape, View
from onepass.passes.simplify import merge_views
from onepass.pytorch.aten.table import Role, Selected, along, axis_of, converted, operand, replaced, row
from onepass.pytorch.metadata import example

COMBINERS = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}


def _checked(index: Node, extent: int, wraps: bool = False) -> Node:
    """One that `wraps` may count from the end, but is assumed not to.

    Gathers and scatters by the same tensor then have the same index, which is how sweeps over edges know their vertex.
    """
    if index.dtype.kind != "i":
        raise Declined(f"an index of {index.dtype} is not compiled")
    if not active.get().may_assume:
        if not wraps:
            check_none((Term(index) < 0).node)
        return in_range(index, extent)
    place = apply("positive", build.cast(index, INT64))  # It keeps a row of an edge list a vector of its own.
    check_none((Term(build.cast(place, UINT64)) >= operand(extent, UINT64)).node)
    return place


def unexpanded(index: Node, axis: int) -> Node | None:
    """The vector that this index repeats along all other dimensions, if it does."""
    view = build.alias(index)
    while merged := merge_views(view):
        view = merged
    assert isinstance(view.kind, View)
    axes, position = axes_for(index.shape), view.kind.position
    if not axes_in(position) <= {axes[axis]}:
        return None
    first = dict.fromkeys(axes, ZERO) | {axes[axis]: every_position((index.shape[axis],))[0]}
    return build.view(view.inputs[0], (index.shape[axis],), substitute(position, first))


def _cropped(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else build.select(x, [range(size) for size in shape])


def _taken(x: Node, axis: int, places: Sequence[Node]) -> Node:
    """The places index consecutive dimensions from `axis` on, and their own dimensions go there."""
    if not axis:
        return build.gather(x, *places)
    rows = build.gather(_moved_to_front(x, axis, len(places)), *places)
    return _moved_to_front(rows, len(build.common_shape(places)), axis)


def _moved_to_front(x: Node, start: int, count: int) -> Node:
    return build.transpose(x, [*range(start, start + count), *range(start), *range(start + count, len(x.shape))])


@row("index_select", Role.GATHER)
def index_select(_: DType, x: Node, dim: int, index: Node) -> Node:
    axis = axis_of(x, dim)
    return _taken(x, axis, [_checked(build.ravel(index), x.shape[axis])])


row("embedding", Role.GATHER)(lambda _, table, index, *options: build.gather(table, _checked(index, table.shape[0])))


@row("gather", Role.GATHER)
def gather(dtype: DType, x: Node, dim: int, index: Node, *, sparse_grad: bool = False) -> Node:
    axis = axis_of(index, dim)
    if vector := unexpanded(index, axis):
        return index_select(dtype, _cropped(x, replaced(index.shape, axis, x.shape[axis])), axis, vector)
    places = [build.coordinate(index.shape, other) for other in range(len(index.shape))]
    return build.gather(x, *replaced(places, axis, _checked(index, x.shape[axis])))


def _indexed(x: Node, key: Sequence[Node | None]) -> tuple[list[int], int, list[Node]]:
    """An order of the dimensions in which the indexed ones are together, the first of those, and their places."""
    axes = [axis for axis, index in enumerate(key) if index is not None]
    places = [_checked(index, x.shape[axis], wraps=True) for axis, index in enumerate(key) if index is not None]
    if axes[-1] - axes[0] < len(axes):
        return list(range(len(x.shape))), axes[0], places
    return [*axes, *(axis for axis in range(len(x.shape)) if axis not in axes)], 0, places


def _mask_in(key: Sequence[Node | None], x: Node) -> Node | None:
    """The key's only index, if that is a mask, in a shape that broadcasts against `x`."""
    *skipped, mask = key
    if any(skipped) or mask is None or mask.dtype != BOOL or not mask.shape:
        return None
    if mask.shape != x.shape[len(skipped) :][: len(mask.shape)]:
        raise Declined("the mask does not have the tensor's shape")
    return build.reshape(mask, (*mask.shape, *[1] * (len(x.shape) - len(skipped) - len(mask.shape))))


@row("index.Tensor _unsafe_index.Tensor", Role.GATHER)
def index(dtype: DType, x: Node, key: Sequence[Any]) -> Node | Selected:
    if mask := _mask_in(key, x):
        first = len(key) - 1
        shape = (*x.shape[:first], -1, *x.shape[first + len(key[-1].shape) :])
        return masked_select(dtype, x, mask)._replace(shape=shape)
    order, axis, places = _indexed(x, key)
    return _taken(build.transpose(x, order), axis, places)


@row("masked_select", Role.FILTER)
def masked_select(_: DType, x: Node, mask: Node) -> Selected:
    shape = build.common_shape([x, mask]) or (1,)
    values, test = (build.broadcast(node, shape) for node in (x, mask))
    return Selected(build.compress(build.ravel(values), build.ravel(test)), (-1,))


def _combiner(name: str | None, dtype: DType) -> Combiner:
    """With no name, the last value wins."""
    return combiners.assignment(dtype) if name is None else combiners.of_ufunc(name, dtype, keeps_negative_zero=True)


def _scattered(name: str | None, bins: Node, axis: int, place: Node, values: Node) -> Node:
    return build.scatter(_combiner(name, bins.dtype), [bins], [place], [values], axis)


def _reduced(how: str | None, x: Node, axis: int, place: Node, values: Node, include_self: bool = True) -> Any:
    """As `scatter_reduce`, for checked places and for values that broadcast to the bins' other dimensions."""
    name, own, values = COMBINERS.get(how or ""), widened(x), widened(values)
    start = own if include_self else build.broadcast(_combiner(name, own.dtype).identity[0], x.shape)
    totals: Any = Term(_scattered(name, start, axis, place, values))
    if include_self and how != "mean":
        return totals
    none = build.broadcast(build.literal(include_self, INT64), replaced(place.shape, axis, x.shape[axis]))
    counts = Term(_scattered("add", none, axis, place, build.literal(1, INT64)))
    if how == "mean":
        totals = (operator.truediv if own.dtype.kind == "f" else operator.floordiv)(
            totals, operand(counts.node, own.dtype)
        )
    return where(counts > 0, totals, Term(own))


@row("scatter_reduce.two", Role.STORED)
def scatter_reduce(
    dtype: DType, x: Node, dim: int, index: Node, source: Any, how: str | None, *, include_self: bool = True
) -> Node:
    """The index may be smaller than both of the other tensors."""
    axis = axis_of(index, dim)
    vector = unexpanded(index, axis)
    place = _checked(vector or index, x.shape[axis])
    place = along(place, axis, len(x.shape)) if vector else place
    values = _cropped(source, index.shape) if isinstance(source, Node) else converted(source, dtype)
    bins = _cropped(x, replaced(index.shape, axis, x.shape[axis]))
    part = converted(_reduced(how, bins, axis, place, values, include_self), dtype)
    return build.splice(x, [range(size) for size in part.shape], part)


row("scatter_add", Role.STORED)(partial(scatter_reduce, how="sum"))
row("scatter.src scatter.value", Role.STORED)(partial(scatter_reduce, how=None))


@row("index_reduce", Role.STORED)
def index_reduce(
    dtype: DType, x: Node, dim: int, index: Node, source: Any, how: str | None, *, include_self: bool = True
) -> Any:
    axis = axis_of(x, dim)
    place = along(_checked(build.ravel(index), x.shape[axis]), axis, len(x.shape))
    return _reduced(how, x, axis, place, source, include_self)


row("index_copy", Role.STORED)(partial(index_reduce, how=None))


@row("index_add", Role.STORED)
def index_add(dtype: DType, x: Node, dim: int, index: Node, source: Node, *, alpha: Any = 1) -> Any:
    scaled = source if alpha == 1 else (operand(source, dtype) * operand(alpha, dtype)).node
    return index_reduce(dtype, x, dim, index, scaled, "sum")


@row("index_put _unsafe_index_put", Role.STORED)
def index_put(dtype: DType, x: Node, key: Sequence[Node | None], values: Node, accumulate: bool = False) -> Any:
    own, new = operand(x, dtype), operand(values, dtype)
    if (mask := _mask_in(key, x)) and values.size == 1:
        new = Term(build.reshape(new.node, ()))
        return where(Term(mask), own + new if accumulate else new, own)
    order, axis, places = _indexed(x, key)
    block = build.common_shape(places)
    vectors = [build.ravel(build.broadcast(place, block)) for place in places]
    combiner, bins = _combiner("add" if accumulate else None, own.node.dtype), build.transpose(own.node, order)
    [result] = scatters.scattered(combiner, [bins], (vectors, block), [new.node], axis)
    return build.transpose(result, [order.index(axis) for axis in range(len(order))])


def _unless_as_promised(node: fx.Node) -> str | None:
    weights = node.args[1] if len(node.args) > 1 else None
    is_as_promised = not isinstance(weights, fx.Node) or example(weights).dtype == example(node).dtype
    return None if is_as_promised else "PyTorch's graph has the wrong dtype for it"


@row("bincount", Role.STORED, _unless_as_promised)
def bincount(dtype: DType, x: Node, weights: Node | None = None, minlength: int = 0) -> Node:
    """It is assumed that `minlength` is the length."""
    if not (minlength and active.get().may_assume) or (weights and weights.shape != x.shape):
        raise Declined("its length depends on the data")
    bins = build.broadcast(build.literal(0, dtype), (minlength,))
    return _scattered("add", bins, 0, _checked(x, minlength), weights or build.literal(1, dtype))
