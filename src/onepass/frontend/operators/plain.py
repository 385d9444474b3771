"""What the user's operators mean: a Python loop over slices, which may be of any shape and dtype."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from onepass.frontend.operators import fields
from onepass.frontend.operators.fields import Field, leaves, rebuilt

Operator = Callable[..., Any]


def reduce(op: Operator, identity: Any, xs: Any, axis: int | None) -> Any:
    fields.ensure_alike(identity, "the identity", xs, "xs")
    arrays = fields.sequences(xs, axis, np.asarray)
    total = leaves(identity)
    for total in _totals(op, xs, arrays):  # noqa: B007
        pass
    return rebuilt(xs, _filled(total, fields.rows_of(arrays)))


def scan(op: Operator, identity: Any, xs: Any, axis: int, reverse: bool) -> Any:
    fields.ensure_alike(identity, "the identity", xs, "xs")
    order = slice(None, None, -1 if reverse else 1)
    arrays = [x[order] for x in fields.sequences(xs, axis, np.asarray)]
    results = [np.empty_like(x) for x in arrays]
    for place, total in enumerate(_totals(op, xs, arrays)):
        _store(results, (place,), total)
    return rebuilt(xs, [np.moveaxis(result[order], 0, axis or 0).copy() for result in results])


def scatter(op: Operator, identity: Any, dest: Any, index: Any, values: Any) -> Any:
    fields.ensure_alike(identity, "the identity", dest, "dest")
    fields.ensure_alike(values, "values", dest, "dest")
    bins = [np.array(x, order="C") for x in leaves(dest)]
    indices = np.broadcast_arrays(*leaves(index))
    if any(each.dtype.kind not in "iu" for each in indices):
        raise IndexError("the indices must be integers")
    terms = []
    for x, given in zip(bins, leaves(values), strict=True):
        terms.append(np.empty(x[tuple(indices)].shape, x.dtype))
        np.copyto(terms[-1], given)
    for position in np.ndindex(indices[0].shape):
        place = tuple([each[position] for each in indices])
        _store(bins, place, fields.combined(op, dest, [x[place] for x in bins], [x[position] for x in terms]))
    return rebuilt(dest, bins)


def fold(step: Operator, state: Any, xs: Any, axis: int) -> tuple[Any, Any]:
    arrays = fields.sequences(xs, axis, np.asarray)
    length, rows = len(arrays[0]), fields.rows_of(arrays)
    initial = [np.asarray(leaf) if type(leaf) is list else leaf for leaf in leaves(state)]

    def advance(current: Sequence[Any], kinds: Sequence[Field], place: int) -> tuple[list[Any], Any]:
        row = [x[place] if length else 0 for x in arrays]
        return fields.stepped(step, state, _filled(current, kinds), rebuilt(xs, _filled(row, rows)))

    kinds = fields.settled(initial, rows, lambda trial: advance(initial, trial, 0)[0])
    current, outline = initial, advance(initial, kinds, 0)[1]
    results = [np.empty((length, *shape), dtype) for dtype, shape in map(fields.field_of, leaves(outline))]
    for place in range(length):
        current, y = advance(current, kinds, place)
        fields.ensure_alike(y, "a step's output", outline, "the first")
        _store(results, (place,), leaves(y))
    ys = rebuilt(outline, [np.moveaxis(result, 0, axis or 0).copy() for result in results])
    return rebuilt(state, _filled(current, kinds)), ys


def _totals(op: Operator, tree: Any, arrays: Sequence[Any]) -> Iterator[list[Any]]:
    rows, total = fields.rows_of(arrays), None
    for row in zip(*arrays, strict=True):
        total = list(row) if total is None else fields.combined(op, tree, _filled(total, rows), _filled(row, rows))
        yield total


def _filled(given: Sequence[Any], kinds: Sequence[Field]) -> list[Any]:
    """New arrays, which an operator may write to, or scalars."""
    arrays = [np.empty(shape, dtype) for dtype, shape in kinds]
    _store(arrays, (), given)
    return [x if x.ndim else x[()] for x in arrays]


def _store(arrays: Sequence[Any], place: tuple[Any, ...], given: Sequence[Any]) -> None:
    for x, value in zip(arrays, given, strict=True):
        np.copyto(x[(*place, ...)], value)
