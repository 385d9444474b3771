"""The derivative of a contraction: for each operand, a contraction of the cotangent with the other one."""

import math
from collections.abc import Callable, Iterator

from onepass.ir import build
from onepass.ir.factors import Factor, contracted
from onepass.ir.index import Axis, Index, Position, axes_for, axes_in, every_position, substitute, volume
from onepass.ir.nodes import Map, Node, Reduce, Shape, View
from onepass.ir.operators import cast_to
from onepass.passes.derivatives.algebra import filled, wide
from onepass.passes.derivatives.views import Solution, solved, transposed_view

_MOST_WASTE = 8
"""How many times the work may grow by multiplying zeros. A stride of 2 in an image makes it a little over 4."""


def of_contraction(
    node: Node, g: Node, is_varying: Callable[[Node], bool], is_source: Callable[[Node], bool]
) -> Iterator[tuple[Node, Node]]:
    """Each operand that varies, or the array that it is windows on, with its cotangent."""
    assert isinstance(node.kind, Reduce)
    terms = node.inputs[0]
    axes = axes_for(terms.shape)
    cotangent = Factor(g, [axis for axis in axes if axis.number not in node.kind.dimensions])
    factors = [Factor(x, axes[len(axes) - len(x.shape) :]) for x in terms.inputs]
    for operand, other in (factors, factors[::-1]):
        if not is_varying(operand.node):
            continue
        left, right = _spanning(cotangent, other, axes), Factor(build.cast(other.node, g.dtype), other.labels)
        base, position = min(_beneath(operand.node, terms.shape, is_source), key=lambda level: level[0].size)
        if part := _through_windows(left, right, axes, position, base.shape):
            yield base, build.cast(part, wide(base.dtype))
        else:
            yield operand.node, contracted(left, right, list(operand.extents)).arranged(operand.labels)


def _spanning(x: Factor, other: Factor, axes: tuple[Axis, ...]) -> Factor:
    """Broadcast along any axis that neither has, which only an operand that was summed alone can leave."""
    missing = [axis for axis in axes if axis.extent > 1 and axis not in x.extents | other.extents]
    return Factor(build.broadcast(x.node, (*[axis.extent for axis in missing], *x.node.shape)), [*missing, *x.labels])


def _beneath(x: Node, shape: Shape, is_source: Callable[[Node], bool]) -> Iterator[tuple[Node, Position]]:
    """An operand and all that it is a strided view or a cast of, each with where the terms read it."""
    position = build.broadcast_position(every_position(shape), x.shape)
    while all(index.is_affine for index in position):
        yield x, position
        if is_source(x) or not (isinstance(x.kind, View) or x.kind == Map(cast_to(x.dtype))):
            return
        if isinstance(x.kind, View):
            position = substitute(x.kind.position, dict(zip(axes_for(x.shape), position, strict=True)))
        x = x.inputs[0]


def _through_windows(a: Factor, b: Factor, axes: tuple[Axis, ...], position: Position, shape: Shape) -> Node | None:
    """An array in which each element is the sum of all a * b whose `position` it is, if windows overlap there.

    The transpose of the windows is applied to the factors, so their product, which has every window, is never made.
    """
    windows = {d: solved(index, shape[d]) for d, index in enumerate(position) if _overlaps(index)}
    is_tied = sum(len(index.axes) for index in position) > len(axes_in(position))
    if not windows or is_tied:
        return None
    pivots, places, unwound = {}, {}, list(position)
    for dimension, window in windows.items():
        assert window.pivot
        pivots[window.pivot], places[window.pivot] = window, window.pivot._replace(extent=shape[dimension])
        unwound[dimension] = Index.of(places[window.pivot])
    if volume(places.values()) > _MOST_WASTE * volume(pivots):
        return None
    kept = [axis for index in unwound for axis in sorted(index.axes)]
    total = contracted(_slid(a, axes, pivots, places), _slid(b, axes, pivots, places), kept).arranged(kept)
    renamed = dict(zip(kept, every_position(total.shape), strict=True))
    return transposed_view(total, substitute(tuple(unwound), renamed), shape)


def _overlaps(index: Index) -> bool:
    least, greatest = index.bounds
    return math.prod(axis.extent for axis in index.axes) > greatest - least + 1


def _slid(x: Factor, axes: tuple[Axis, ...], pivots: dict[Axis, Solution], places: dict[Axis, Axis]) -> Factor:
    """With each pivot laid out among zeros, and read by the place that the window puts it at."""
    own = [axis for axis in axes if axis in x.extents]
    if pivots.keys().isdisjoint(own):
        return x
    shape = tuple([pivots[axis].extent if axis in pivots else axis.extent for axis in own])
    spans = [pivots[axis].span if axis in pivots else range(axis.extent) for axis in own]
    laid_out = build.splice(filled(0, x.node.dtype, shape), spans, x.arranged(own))
    reads = tuple([Index.of(places[axis]) + pivots[axis].shift if axis in pivots else Index.of(axis) for axis in own])
    labels = sorted(axes_in(reads))
    extents = tuple([axis.extent for axis in labels])
    renamed = dict(zip(labels, every_position(extents), strict=True))
    return Factor(build.view(laid_out, extents, substitute(reads, renamed)), labels)
