"""The transpose of a view, with no scatter: reshapes and permutations, splices for slices, and sums for repeats."""

import math
from typing import NamedTuple

from onepass.ir import build
from onepass.ir.index import (
    ZERO,
    Axis,
    Index,
    Position,
    axes_for,
    axes_in,
    every_position,
    flatten,
    row_major_strides,
    unflatten,
)
from onepass.ir.nodes import Node, Shape
from onepass.passes.derivatives.algebra import NotDifferentiable, apply, coordinate, filled, summed


def is_reshape(shape: Shape, position: Position, original: Shape) -> bool:
    flat = flatten(every_position(shape), row_major_strides(shape))
    return math.prod(shape) == math.prod(original) and position == unflatten(flat, original)


def transposed_view(g: Node, position: Position, shape: Shape) -> Node:
    """An array of this shape, in which each element is the sum of all of g's whose `position` it is."""
    if is_reshape(g.shape, position, shape):
        return build.reshape(g, shape)
    if not all(index.is_affine for index in position):
        raise NotDifferentiable("a view that is neither a reshape nor strided")
    return _spread(*_untied(*_without_repeats(g, position)), shape)


def _without_repeats(g: Node, position: Position) -> tuple[Node, Position]:
    """Sum along the axes of a broadcast."""
    used = axes_in(position)
    repeats = [axis.number for axis in axes_for(g.shape) if axis not in used and axis.extent > 1]
    kept = [axis for axis in axes_for(g.shape) if axis.number not in repeats]
    g = summed(g, repeats)
    renamed = dict(zip(kept, every_position(g.shape), strict=True))
    return g, tuple([index.substitute(renamed) for index in position])


def _untied(g: Node, position: Position) -> tuple[Node, Position]:
    """Put g on the diagonals of a larger array, so that no axis is in two indices."""
    untied: list[Index] = []
    for index in position:
        for axis in sorted(index.axes & axes_in(untied)):
            shape, twin = (*g.shape, axis.extent), Axis(len(g.shape), axis.extent)
            is_diagonal = apply("equal", coordinate(shape, axis.number), coordinate(shape, twin.number))
            g = apply("where", is_diagonal, build.reshape(g, (*g.shape, 1)), 0)
            index = index.substitute({axis: Index.of(twin)})
        untied.append(index)
    return g, tuple(untied)


class Solution(NamedTuple):
    """An index, solved for its longest axis: j = step * pivot + rest.

    With values laid out along `span`, among `extent` zeros, the one that belongs to j is at j + shift.
    """

    pivot: Axis | None
    span: range
    extent: int
    shift: Index


def solved(index: Index, extent: int) -> Solution:
    pivot = max(index.axes, key=lambda axis: (axis.extent, axis.number), default=None)
    step, count = (index.coefficient(pivot), pivot.extent) if pivot else (1, 1)
    rest = index - Index.of(pivot) * step if pivot else index
    least, greatest = rest.bounds
    span = range(greatest, greatest + step * count, step)
    return Solution(pivot, span, extent + greatest - least, ZERO - rest + greatest)


def _spread(g: Node, position: Position, shape: Shape) -> Node:
    """Lay g out among zeros, along each index's pivot. Any other axes of a window are summed over."""
    solutions = list(map(solved, position, shape))
    pivots, spans, extents = [x.pivot for x in solutions], [x.span for x in solutions], [x.extent for x in solutions]
    others = sorted(axes_in(position).difference(pivots))
    outer = every_position((*shape, *[axis.extent for axis in others]))
    renamed = dict(zip(others, outer[len(shape) :], strict=True))
    reads = [j + x.shift.substitute(renamed) for j, x in zip(outer, solutions, strict=False)]

    sources = [*pivots, *others]
    arranged = tuple([axis.extent if axis else 1 for axis in sources])
    places = dict(zip(sources, every_position(arranged), strict=True))
    g = build.view(g, arranged, tuple([places.get(axis, ZERO) for axis in axes_for(g.shape)]))
    tail = arranged[len(shape) :]
    laid_out = build.splice(filled(0, g.dtype, (*extents, *tail)), [*spans, *map(range, tail)], g)
    if laid_out.shape == arranged:
        laid_out = laid_out.inputs[1]
    if not others:
        return laid_out
    windows = build.view(laid_out, (*shape, *tail), (*reads, *outer[len(shape) :]))
    return summed(windows, range(len(shape), len(windows.shape)))
