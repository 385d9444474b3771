"""Constructors for nodes. They work out shapes and dtypes, and trust their caller: `verify` finds the mistakes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from onepass.ir import operators
from onepass.ir.index import ZERO, Position, every_position, flatten, row_major_strides, unflatten
from onepass.ir.nodes import (
    Combiner,
    Const,
    DType,
    Filter,
    Gather,
    Input,
    Iota,
    Literal,
    Map,
    Node,
    Owner,
    Reduce,
    Scan,
    Scatter,
    Shape,
    Splice,
    View,
)
from onepass.ir.operators import Operator


def array(dtype: DType, shape: Shape, strides: Sequence[int]) -> Node:
    significant = tuple(stride if extent > 1 else 0 for stride, extent in zip(strides, shape, strict=True))
    return Node(Input(significant), (), dtype, shape)


def const(value: np.generic) -> Node:
    return Node(Const(value.tobytes()), (), value.dtype, ())


def literal(value: Any, dtype: DTypeLike) -> Node:
    scalar = np.array(value, dtype)
    return Node(Literal(scalar.tobytes()), (), scalar.dtype, ())


def iota(extent: int) -> Node:
    return Node(Iota(), (), np.dtype(np.int64), (extent,))


def common_shape(nodes: Sequence[Node]) -> Shape:
    shapes = {node.shape for node in nodes if node.shape}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def apply(operator: Operator, *operands: Node) -> Node:
    return Node(Map(operator), operands, operator.result_dtype(operands[-1].dtype), common_shape(operands))


def cast(x: Node, dtype: DTypeLike) -> Node:
    return x if x.dtype == dtype else apply(operators.cast_to(np.dtype(dtype)), x)


def view(x: Node, shape: Shape, position: Position) -> Node:
    return Node(View(position), (x,), x.dtype, shape)


def alias(x: Node) -> Node:
    """A node of its own with the same value, so that its uses can be told apart from other uses of `x`."""
    return view(x, x.shape, every_position(x.shape))


def broadcast_position(position: Position, shape: Shape) -> Position:
    """Where an array of this shape is read when it is broadcast to meet `position`."""
    trailing = position[len(position) - len(shape) :]
    return tuple([ZERO if extent == 1 else index for index, extent in zip(trailing, shape, strict=True)])


def broadcast(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else view(x, shape, broadcast_position(every_position(shape), x.shape))


def transpose(x: Node, order: Sequence[int]) -> Node:
    shape = tuple(x.shape[dimension] for dimension in order)
    position = every_position(shape)
    return view(x, shape, tuple(position[order.index(dimension)] for dimension in range(len(order))))


def reshape(x: Node, shape: Shape) -> Node:
    if x.shape == shape:
        return x
    return view(x, shape, unflatten(flatten(every_position(shape), row_major_strides(shape)), x.shape))


def ravel(x: Node) -> Node:
    return reshape(x, (x.size,))


def coordinate(shape: Shape, dimension: int) -> Node:
    """The index along one dimension, ready to broadcast to the shape."""
    along = tuple([extent if other == dimension else 1 for other, extent in enumerate(shape)])
    return reshape(iota(shape[dimension]), along)


def select(x: Node, region: Sequence[range]) -> Node:
    """A slice of each dimension."""
    shape = tuple(len(span) for span in region)
    position = zip(every_position(shape), region, strict=True)
    return view(x, shape, tuple(index * span.step + span.start for index, span in position))


def splice(base: Node, region: Sequence[range], part: Node) -> Node:
    """A copy of `base` after base[region] = part. The part has the region's shape."""
    if any(span.step < 0 for span in region):
        part = select(part, [range(len(span))[:: 1 if span.step > 0 else -1] for span in region])
    rising = (span if span.step > 0 else span[::-1] for span in region)
    tight = tuple(range(span.start, span[-1] + 1, span.step if len(span) > 1 else 1) for span in rising)
    return Node(Splice(tight), (base, part), base.dtype, base.shape)


def concatenate(parts: Sequence[Node], dimension: int) -> Node:
    shape = list(parts[0].shape)
    shape[dimension] = sum(part.shape[dimension] for part in parts)
    joined, start = broadcast(literal(0, parts[0].dtype), tuple(shape)), 0
    for part in parts:
        region = [range(extent) for extent in part.shape]
        region[dimension] = range(start, start + part.shape[dimension])
        joined, start = splice(joined, region, part), region[dimension].stop
    return joined


def gather(source: Node, *indices: Node) -> Node:
    return Node(Gather(), (source, *indices), source.dtype, common_shape(indices) + source.shape[len(indices) :])


def reduce(combiner: Combiner, operands: Sequence[Node], dimensions: Sequence[int], field: int = 0) -> Node:
    """The operands have one shape, and the dtypes of the combiner's fields."""
    shape = tuple(extent for dimension, extent in enumerate(operands[0].shape) if dimension not in dimensions)
    return Node(Reduce(combiner, tuple(sorted(dimensions)), field), tuple(operands), operands[field].dtype, shape)


def reduce_pieces(combiner: Combiner, operands: Sequence[Node], bounds: Sequence[Node], field: int = 0) -> Node:
    shape = (count_pieces(bounds), *operands[0].shape[1:])
    return Node(Reduce(combiner, (0,), field, is_ragged=True), (*operands, *bounds), operands[field].dtype, shape)


def count_pieces(bounds: Sequence[Node]) -> int:
    return bounds[0].size - (len(bounds) == 1)


def ragged_parts(node: Node) -> tuple[tuple[Node, ...], tuple[Node, ...]]:
    """(operands, bounds). Only a ragged reduction has bounds."""
    fields = len(node.kind.combiner.identity) if isinstance(node.kind, Reduce) else len(node.inputs)
    return node.inputs[:fields], node.inputs[fields:]


def owner(offsets: Node, extent: int) -> Node:
    return Node(Owner(), (offsets,), np.dtype(np.int64), (extent,))


def scan(combiner: Combiner, operands: Sequence[Node], dimension: int, field: int = 0) -> Node:
    """The operands have one shape, and the dtypes of the combiner's right side."""
    return Node(Scan(combiner, dimension, field), tuple(operands), combiner.result[field].dtype, operands[0].shape)


def scatter(
    combiner: Combiner,
    bins: Sequence[Node],
    indices: Sequence[Node],
    values: Sequence[Node],
    dimension: int = 0,
    field: int = 0,
) -> Node:
    """The indices and values broadcast to the bins' shape, with one dimension in place of the indexed ones."""
    before, after = bins[0].shape[:dimension], bins[0].shape[dimension + len(indices) :]
    shape = np.broadcast_shapes((*before, 1, *after), common_shape([*values, *indices]))
    inputs = (*(broadcast(x, shape) for x in (*values, *indices)), *bins)
    return Node(Scatter(combiner, dimension, field), inputs, bins[field].dtype, bins[0].shape)


def scatter_parts(node: Node) -> tuple[tuple[Node, ...], tuple[Node, ...], tuple[Node, ...]]:
    """(bins, indices, values)"""
    assert isinstance(node.kind, Scatter)
    fields = len(node.kind.combiner.identity)
    return node.inputs[-fields:], node.inputs[fields:-fields], node.inputs[:fields]


def compress(values: Node, mask: Node) -> Node:
    return Node(Filter(), (values, mask), values.dtype, values.shape)
