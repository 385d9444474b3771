"""The user's operators as nodes. The axis that they run along is the first, until the results are delivered."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from onepass.frontend.arrays import varying
from onepass.frontend.arrays.array import Lazy, computed, fresh, read
from onepass.frontend.arrays.operands import as_array, assigned, operand
from onepass.frontend.arrays.selection import resolve, selections_in
from onepass.frontend.errors import Declined
from onepass.frontend.operators import fields
from onepass.frontend.operators.fields import Field, leaves, rebuilt
from onepass.frontend.operators.formula import Formula, unknowns
from onepass.frontend.rules import scatters
from onepass.frontend.rules.reductions import COMBINERS
from onepass.frontend.rules.terms import BOOL, INT64, apply, count_scalar_loop
from onepass.frontend.tracing.trace import NOT_ELEMENTWISE, abandon, active
from onepass.frontend.tracing.values import real_only
from onepass.frontend.tracing.windows import c_order, integer
from onepass.ir import build, combiners
from onepass.ir.index import ZERO, every_position
from onepass.ir.nodes import Combiner, DType, Law, Node, Shape, is_storage_only

Operator = Callable[..., Any]
Fields = Sequence[Node]

_INSTRUCTIONS_PER_COST = 16  # A plain function would compile this too, but could fuse nothing with it.


def perform(name: str, op: Operator, *args: Any) -> Any:
    trace = active.get()
    if trace.is_in_operator:
        abandon(NOT_ELEMENTWISE)
    trace.begin(name)
    try:
        resolve(list(selections_in(args)))
        return _FORMS[name](op, *args)
    except Declined as declined:
        abandon(f"{name} cannot be compiled: {declined}")
    finally:
        trace.operation = ""


def reduce(op: Operator, identity: Any, xs: Any, axis: int | None) -> Any:
    fields.ensure_alike(identity, "the identity", xs, "xs")
    arrays = _sequences(xs, axis)
    rows = fields.rows_of(arrays)
    combiner, extras = _associative(op, identity, xs, rows, Law.ASSOCIATIVE)
    operands = _aligned([read(x) for x in arrays], extras, combiner)
    totals = [build.reduce(combiner, operands, [0], field) for field in range(len(rows))]
    return rebuilt(xs, [_delivered(total, row.shape) for total, row in zip(totals, rows, strict=True)])


def scan(op: Operator, identity: Any, xs: Any, axis: int, reverse: bool) -> Any:
    fields.ensure_alike(identity, "the identity", xs, "xs")
    arrays, order = _sequences(xs, axis), slice(None, None, -1 if reverse else 1)
    rows = fields.rows_of(arrays)
    combiner, extras = _associative(op, identity, xs, rows, Law.ASSOCIATIVE)

    def ordered(node: Node) -> Node:
        return build.select(node, [range(node.shape[0])[order], *map(range, node.shape[1:])])

    operands = _aligned([ordered(read(x)) for x in arrays], extras, combiner)
    totals = [ordered(build.scan(combiner, operands, 0, field)) for field in range(len(rows))]
    return rebuilt(xs, [_stacked(total, row.shape, axis) for total, row in zip(totals, rows, strict=True)])


def scatter(op: Operator, identity: Any, dest: Any, index: Any, values: Any) -> Any:
    fields.ensure_alike(identity, "the identity", dest, "dest")
    fields.ensure_alike(values, "values", dest, "dest")
    bins, indices = ([as_array(leaf) for leaf in leaves(varying.pin(tree))] for tree in (dest, index))
    terms, shape = [operand(leaf) for leaf in leaves(varying.pin(values))], bins[0].shape
    if any(x.shape != shape for x in bins) or len(indices) > len(shape):
        raise Declined("the arrays in dest have different shapes, or too few dimensions")
    if any(each.dtype.kind not in "iu" for each in indices):
        raise IndexError("the indices must be integers")
    for x, term in zip(bins, terms, strict=True):
        sample = np.empty(0, term.dtype) if isinstance(term, Lazy) else term
        np.copyto(np.empty(0, x.dtype), sample)  # It raises if the cast is not allowed.
    rows = [Field(x.dtype, shape[len(indices) :]) for x in bins]
    combiner, extras = _associative(op, identity, dest, rows, Law.COMMUTATIVE)
    parts = [_node(term, x.dtype) for x, term in zip(bins, terms, strict=True)]
    places = scatters.positions([read(each) for each in indices], shape)
    initial = [*map(read, bins), *(build.broadcast(extra, shape) for extra in extras)]
    totals = scatters.scattered(combiner, initial, places, [*parts, *extras])
    count_scalar_loop(totals[0].inputs[0].size, _INSTRUCTIONS_PER_COST * combiner.cost)
    return rebuilt(dest, [fresh(total, c_order(len(shape))) for total in totals[: len(bins)]])


def fold(step: Operator, state: Any, xs: Any, axis: int) -> tuple[Any, Any]:
    arrays = _sequences(xs, axis)
    rows = fields.rows_of(arrays)
    given = [as_array(leaf) if type(leaf) in (list, np.ndarray) else leaf for leaf in leaves(state)]
    parameters: list[Node] = []
    outcome: list[Any] = []

    def advance(kinds: list[Field]) -> list[Any]:
        parameters[:], operands = unknowns([*kinds, *rows])
        with _running_operator():
            outcome[:] = fields.stepped(step, state, operands[: len(kinds)], rebuilt(xs, operands[len(kinds) :]))
        return [_sample(leaf) for leaf in outcome[0]]

    kinds = fields.settled([_sample(leaf) for leaf in given], rows, advance)
    following, y = outcome
    outputs, count = [fields.field_of(_sample(leaf)) for leaf in leaves(y)], len(kinds)
    formula = Formula(parameters, _nodes([*following, *leaves(y)], [*kinds, *outputs]), inlines_constants=False)
    initial = _nodes(given, kinds)
    # An initial zero is part of the code. Any other value is an operand, which the first step takes as its state.
    known = [_is_zero(leaf) for leaf in given]
    starts = [node for node, zero in zip(initial, known, strict=True) if not zero]
    steps = build.iota(len(arrays[0]))
    timed = [*map(read, arrays), *[apply("equal", steps, build.literal(0, INT64))] * bool(starts)]

    def body(left: Fields, right: Fields) -> Fields:
        first, rest = right[len(timed) - 1], iter(right[len(timed) :])
        current = [x if zero else apply("where", first, next(rest), x) for x, zero in zip(left, known, strict=True)]
        return formula([*current, *right[: len(rows)]], list(rest))

    identity, constant = [build.literal(0, kind.dtype) for kind in kinds], [*starts, *formula.captured]
    combiner = combiners.combiner("fold", identity, body, Law.SEQUENTIAL, [x.dtype for x in (*timed, *constant)])
    operands = _aligned(timed, constant, combiner, [kind.shape for kind in (*kinds, *outputs)])
    totals = [build.scan(combiner, operands, 0, field) for field in range(count + len(outputs))]
    last = [_delivered(_last(total), kind.shape) for total, kind in zip(totals, kinds, strict=False)]
    ys = [_stacked(total, kind.shape, axis) for total, kind in zip(totals[count:], outputs, strict=True)]
    return rebuilt(state, last), rebuilt(y, ys)


_FORMS: dict[str, Callable[..., Any]] = {"reduce": reduce, "scan": scan, "scatter": scatter, "fold": fold}


@contextmanager
def _running_operator() -> Iterator[None]:
    """Its operations are the user's own, but nothing pending may be evaluated between them."""
    trace = active.get()
    name, trace.operation, trace.is_in_operator = trace.operation, "", True
    try:
        yield
    finally:
        trace.operation, trace.is_in_operator = name, False


def _sequences(xs: Any, axis: int | None) -> list[Any]:
    return fields.sequences(varying.pin(xs), None if axis is None else integer(axis), as_array)


def _associative(op: Operator, identity: Any, tree: Any, rows: list[Field], law: Law) -> tuple[Combiner, list[Node]]:
    """The combiner, and the values of any fields that it has beyond the user's."""
    count = len(rows)
    parameters, operands = unknowns([*rows, *rows])
    with _running_operator():
        results = fields.combined(op, tree, operands[:count], operands[count:])
    if isinstance(op, np.ufunc) and COMBINERS.get(op.__name__) == op.__name__ and not is_storage_only(rows[0].dtype):
        return combiners.of_ufunc(op.__name__, rows[0].dtype, keeps_negative_zero=True), []
    formula = Formula(parameters, _nodes(results, rows), inlines_constants=True)
    name, neutral = "operator", leaves(varying.pin(identity))
    if not formula.captured and all(_fits(leaf, row.dtype) for leaf, row in zip(neutral, rows, strict=True)):
        literals = [build.literal(leaf, row.dtype) for leaf, row in zip(neutral, rows, strict=True)]
        return combiners.combiner(name, literals, lambda left, right: formula([*left, *right], []), law), []

    # What it captures travels in further fields. The last says that a tuple is not the identity, which has none.
    def flagged(left: Fields, right: Fields) -> Fields:
        both = [*formula([*left[:count], *right[:count]], right[count:-1]), *right[count:]]
        triples = zip(left, right, both, strict=True)
        return [apply("where", right[-1], apply("where", left[-1], c, b), a) for a, b, c in triples]

    extras = [*formula.captured, build.literal(True, BOOL)]
    dtypes = [*(row.dtype for row in rows), *(extra.dtype for extra in extras)]
    return combiners.combiner(name, [build.literal(0, dtype) for dtype in dtypes], flagged, law), extras


def _fits(leaf: Any, dtype: DType) -> bool:
    is_number = isinstance(leaf, int | float | np.bool_ | np.integer | np.floating)
    return is_number and (dtype.kind == "f" or bool(np.array(leaf).astype(dtype) == leaf))


def _sample(leaf: Any) -> Any:
    """For its type alone."""
    return leaf.ref.value if type(leaf) is varying.Varying else leaf


def _nodes(given: Sequence[Any], kinds: Sequence[Field]) -> list[Node]:
    return [_node(leaf, kind.dtype) for leaf, kind in zip(given, kinds, strict=True)]


def _node(leaf: Any, dtype: DType) -> Node:
    if type(leaf) is varying.Varying and dtype.kind == "f":
        return leaf.constant(dtype)
    return real_only(assigned(varying.pin(leaf), dtype))


def _is_zero(leaf: Any) -> bool:
    return type(leaf) in (bool, int, float) and not any(np.array(leaf).tobytes())


def _aligned(timed: Fields, constant: Fields, combiner: Combiner, shapes: Sequence[Shape] = ()) -> list[Node]:
    """All of one shape. The timed operands have the first axis already, and the constant ones are given it."""
    try:
        row = np.broadcast_shapes(*[x.shape[1:] for x in timed], *[x.shape for x in constant], *shapes)
    except ValueError:
        raise Declined("the arrays do not broadcast together") from None
    length = timed[0].shape[0]
    padded = [build.reshape(x, (length, *[1] * (len(row) + 1 - len(x.shape)), *x.shape[1:])) for x in timed]
    operands = [build.broadcast(x, (length, *row)) for x in (*padded, *constant)]
    count_scalar_loop(operands[0].size, _INSTRUCTIONS_PER_COST * combiner.cost)
    return operands


def _last(states: Node) -> Node:
    """states[-1], as a reduction, which needs no store."""

    def later(left: Fields, right: Fields) -> Fields:
        return [apply("where", apply("greater", right[1], left[1]), b, a) for a, b in zip(left, right, strict=True)]

    combiner = combiners.combiner("last", [build.literal(0, states.dtype), build.literal(-1, INT64)], later)
    steps = build.coordinate(states.shape, 0)
    return build.reduce(combiner, [states, build.broadcast(steps, states.shape)], [0])


def _delivered(total: Node, shape: Shape) -> Lazy:
    """A field with fewer dimensions than the others was computed alike along those that it lacks."""
    if total.shape != shape:
        total = build.view(total, shape, (*[ZERO] * (len(total.shape) - len(shape)), *_positions(shape)))
    return computed(total, c_order(len(shape)))


def _stacked(totals: Node, row: Shape, axis: int | None) -> Lazy:
    """The same for every step, with the steps along the axis."""
    place = normalize_axis_index(integer(axis or 0), len(row) + 1)
    shape = (*row[:place], totals.shape[0], *row[place:])
    positions = list(_positions(shape))
    step = positions.pop(place)
    position = (step, *[ZERO] * (len(totals.shape) - len(shape)), *positions)
    return fresh(build.view(totals, shape, position), c_order(len(shape)))


def _positions(shape: Shape) -> Any:
    return build.broadcast_position(every_position(shape), shape)
