"""Derivatives of reductions and scans. Sums and extremes have short rules, and one recurrence serves all the rest."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from onepass.ir import build, combiners
from onepass.ir.index import ZERO, every_position
from onepass.ir.nodes import Combiner, Law, Node, Reduce, Scan
from onepass.passes.derivatives.algebra import (
    along,
    apply,
    filled,
    is_inexact,
    operator_of,
    region,
    summed,
    total,
    wide,
)
from onepass.passes.derivatives.views import transposed_view

PullBack: TypeAlias = Callable[[Sequence[tuple[Node, Node]], Sequence[Node]], Sequence[Node | None]]
"""From some values, each with its cotangent, to the cotangents of some nodes that they were computed from."""


def of_reduce(node: Node, g: Node, pull_back: PullBack) -> Sequence[Node | None]:
    assert isinstance(node.kind, Reduce)
    combiner, dimensions, x = node.kind.combiner, node.kind.dimensions, node.inputs[0]
    kept = [d for d in range(len(x.shape)) if d not in dimensions]
    position = every_position(x.shape)

    def spread(result: Node) -> Node:
        return build.view(result, x.shape, tuple([position[d] for d in kept]))

    name = operator_of(combiner)
    if name == "add":
        return [spread(g)]
    if name in ("maximum", "minimum", "fmax", "fmin"):
        wins = apply("equal", x, spread(node))
        share = apply("divide", g, summed(build.cast(wins, g.dtype), dimensions))
        return [apply("where", wins, spread(share), 0)]
    # It is the last of the running totals.
    fields = [build.alias(field) for field in node.inputs]
    shape = (*node.shape, x.size // node.size)
    rows = [build.reshape(build.transpose(field, [*kept, *dimensions]), shape) for field in fields]
    totals = build.scan(combiner, rows, len(kept), node.kind.field)
    at_end = transposed_view(g, (*every_position(node.shape), ZERO + (shape[-1] - 1)), shape)
    return pull_back([(totals, at_end)], fields)


def of_pieces(node: Node, g: Node, pull_back: PullBack) -> Sequence[Node | None]:
    """A ragged reduction is a scatter of each element to its piece. Only groupings have offsets, and come later."""
    assert isinstance(node.kind, Reduce)
    combiner, (operands, (starts, stops)) = node.kind.combiner, build.ragged_parts(node)
    extent, dtype = operands[0].shape[0], starts.dtype
    places = apply("where", apply("less", starts, stops), starts, -1)
    marks = build.scatter(
        combiners.assignment(dtype), [filled(-1, dtype, (extent,))], [places], [build.iota(starts.size)]
    )
    latest = build.scan(combiners.of_ufunc("maximum", dtype), [marks], 0)
    pieces = apply("where", apply("less", build.iota(extent), build.gather(stops, latest)), latest, -1)
    fields, bins = [build.alias(x) for x in operands], [build.broadcast(x, node.shape) for x in combiner.identity]
    totals = build.scatter(combiner, bins, [along(pieces, 0, len(node.shape))], fields, 0, node.kind.field)
    return [*pull_back([(totals, g)], fields), None, None]


def of_scan(node: Node, g: Node, pull_back: PullBack) -> Sequence[Node | None]:
    """All steps are taken again at once, from the scan's states, and their Jacobians carry cotangents back."""
    assert isinstance(node.kind, Scan)
    combiner, dimension, shape = node.kind.combiner, node.kind.dimension, node.shape
    if operator_of(combiner) == "add":
        return _from_the_end(combiner, [g], dimension)
    states = [
        node if field == node.kind.field else build.scan(combiner, node.inputs, dimension, field)
        for field in range(len(combiner.identity))
    ]
    before = [build.alias(_shifted(x, first, dimension, 1)) for x, first in zip(states, combiner.identity, strict=True)]
    elements = [build.alias(x) for x in node.inputs]
    steps = combiners.combine(combiner, before, elements, lambda row, xs: build.apply(row, *xs), build.literal)
    after = [build.broadcast(x, shape) for x in steps]
    carried = {old: new for old, new in zip(before, after, strict=False) if is_inexact(old.dtype)}
    seeds = [(after[node.kind.field], g)]
    later = _from_later_steps(carried, seeds, dimension, pull_back) if carried else []
    return pull_back([*seeds, *zip(carried.values(), later, strict=True)], elements)


def _from_later_steps(
    carried: Mapping[Node, Node], seeds: Sequence[tuple[Node, Node]], dimension: int, pull_back: PullBack
) -> list[Node]:
    """The cotangent of the state that each step leaves. That of the state which it found is linear in this."""
    dtype, shape = max([wide(x.dtype) for x in carried], key=lambda dtype: dtype.itemsize), seeds[0][0].shape

    def to_state(seeds: Sequence[tuple[Node, Node]]) -> list[Node]:
        return [build.cast(x, dtype) if x else filled(0, dtype, shape) for x in pull_back(seeds, list(carried))]

    columns = [to_state([(new, filled(1, wide(new.dtype), shape))]) for new in carried.values()]
    size, zero = len(carried), build.literal(0, dtype)
    unit = [build.literal(row == column, dtype) for column in range(size) for row in range(size)]
    combiner = combiners.combiner(
        "recurrence", [*[zero] * size, *unit], functools.partial(_compose, size), Law.ASSOCIATIVE
    )
    totals = _from_the_end(combiner, [*to_state(seeds), *(x for column in columns for x in column)], dimension)
    return [
        build.cast(_shifted(x, zero, dimension, -1), wide(old.dtype)) for old, x in zip(carried, totals, strict=False)
    ]


def _compose(size: int, first: Sequence[Node], second: Sequence[Node]) -> list[Node]:
    """Two maps of the form v -> b + A v, each given as b and then the columns of A."""

    def times(vector: Sequence[Node]) -> list[Node]:
        rows = [second[size + row :: size] for row in range(size)]
        return [total(apply("multiply", *pair) for pair in zip(row, vector, strict=True)) for row in rows]

    offset, *columns = [times(first[start : start + size]) for start in range(0, len(first), size)]
    return [*map(total, zip(offset, second, strict=False)), *(x for column in columns for x in column)]


def _from_the_end(combiner: Combiner, fields: Sequence[Node], dimension: int) -> list[Node]:
    shape = fields[0].shape
    backwards = region(shape, dimension, range(shape[dimension])[::-1])
    flipped = [build.select(x, backwards) for x in fields]
    return [build.select(build.scan(combiner, flipped, dimension, field), backwards) for field in range(len(fields))]


def _shifted(x: Node, fill: Node, dimension: int, step: int) -> Node:
    """Moved one place, to later ones if the step is 1 and to earlier ones if it is -1."""
    base, places = build.broadcast(fill, x.shape), range(x.shape[dimension])
    if len(places) == 1:
        return base
    source, target = (places[:-1], places[1:])[::step]
    return build.splice(base, region(x.shape, dimension, target), build.select(x, region(x.shape, dimension, source)))
