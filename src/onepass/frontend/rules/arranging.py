"""Functions that move or repeat elements. Shifts and borders are splices, which cost less than modular indices."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import NDArray

from onepass.frontend.arrays import layouts
from onepass.frontend.arrays.array import Lazy, fresh, read_value
from onepass.frontend.arrays.dispatch import holds_lazy, rule
from onepass.frontend.arrays.operands import as_array, assigned, traced
from onepass.frontend.errors import Declined
from onepass.frontend.rules.creation import joined
from onepass.frontend.rules.shaping import flatten, reshape, swapaxes
from onepass.frontend.tracing import values
from onepass.frontend.tracing.values import Value
from onepass.frontend.tracing.windows import c_order, integer, integers
from onepass.ir import build
from onepass.ir.nodes import Shape

_PAD_MODES = ("constant", "edge", "wrap", "symmetric", "reflect")


def _part(value: Value, dimension: int, span: range) -> Value:
    region = [span if other == dimension else range(extent) for other, extent in enumerate(value.shape)]
    return values.each(lambda node: build.select(node, region), value)


def _resized(shape: Shape, dimension: int, extent: int) -> Shape:
    return (*shape[:dimension], extent, *shape[dimension + 1 :])


@rule(np.roll, keeps_subclass=True)
def roll(a: Any, shift: Any, axis: Any = None) -> Lazy:
    x = traced(a)
    if not all(isinstance(step, int | np.integer) for step in (shift if type(shift) in (tuple, list) else [shift])):
        raise Declined("the shift is not a plain integer")
    if not x.shape:
        raise Declined("the operand has no dimensions")
    if axis is None:
        return reshape(roll(flatten(x), shift, 0), x.shape)
    value, shifts = read_value(x), [0] * x.ndim
    for step, dimension in np.broadcast(shift, normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)):
        shifts[dimension] += int(step)
    for dimension, extent in enumerate(x.shape):
        if cut := -shifts[dimension] % extent:
            halves = [_part(value, dimension, span) for span in (range(cut, extent), range(cut))]
            value = joined(halves, dimension, x.dtype)
    return fresh(value, layouts.of_copy(x.window, "K", x.itemsize))


@rule(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    x: Any = traced(m)
    first, second = normalize_axis_tuple(integers(axes), x.ndim)
    flipped = [(), (second,), (first, second), (first,)][integer(k) % 4]
    return swapaxes(np.flip(x, flipped), first, second) if len(flipped) == 1 else np.flip(x, flipped)


@rule(np.pad, keeps_subclass=True)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Lazy:
    x = traced(array)
    if (
        type(mode) is not str
        or mode not in _PAD_MODES
        or set(options) - ({"constant_values"} if mode == "constant" else set())
    ):
        raise Declined("pad is not compiled with these arguments")
    widths = _pairs(pad_width, x.ndim)
    if widths.dtype.kind != "i" or widths.min() < 0:
        raise Declined("the widths are not plain counts")
    value, fill = read_value(x), options.get("constant_values", 0)
    fills = [(fill, fill)] * x.ndim if type(fill) is Lazy and not fill.shape else _pairs(fill, x.ndim)

    def border(dimension: int, side: int) -> list[Value]:
        if not (width := int(widths[dimension, side])):
            return []
        if mode == "constant":
            source = assigned(fills[dimension][side], x.dtype)
        else:
            source = _part(value, dimension, _source_of_border(mode, x.shape[dimension], width, side))
        return [values.broadcast(source, _resized(value.shape, dimension, width))]

    if mode == "constant" and x.size and not np.ndim(fill):
        shape = tuple((widths.sum(axis=1) + x.shape).tolist())
        region = [range(before, before + extent) for before, extent in zip(widths[:, 0].tolist(), x.shape, strict=True)]
        around = values.broadcast(assigned(fills[0][0], x.dtype), shape)
        value = values.each(lambda base, part: build.splice(base, region, part), around, value)
        return fresh(value, layouts.of_copy(x.window, "A", x.itemsize))
    for dimension in range(x.ndim):
        value = joined([*border(dimension, 0), value, *border(dimension, 1)], dimension, x.dtype)
    return fresh(value, layouts.of_copy(x.window, "A", x.itemsize))


def _pairs(given: Any, rank: int) -> NDArray[Any]:
    """One (before, after) for each dimension."""
    if type(given) is dict or holds_lazy(given) or not rank or np.asarray(given).dtype.kind not in "biufc":
        raise Declined("pad is not compiled with these arguments")
    return np.broadcast_to(given, (rank, 2))


def _source_of_border(mode: str, extent: int, width: int, side: int) -> range:
    every = range(extent)
    if mode == "edge":
        return (every[:1], every[-1:])[side]
    # Each is what lies beyond the edge, for as far as one period.
    periods = {
        "wrap": (every, every),
        "symmetric": (every[::-1], every[::-1]),
        "reflect": (every[:0:-1], every[-2::-1]),
    }
    period = periods[mode][side]
    if width > len(period):
        raise Declined("the border is wider than the array")
    return period[:width] if side else period[-width:]


def _repeated(value: Value, counts: Shape, as_blocks: bool) -> Lazy:
    """Repeat each dimension as a whole, or each of its elements."""

    def interleaved(others: Shape) -> Shape:
        pairs = zip(others, value.shape, strict=True) if as_blocks else zip(value.shape, others, strict=True)
        return tuple([extent for pair in pairs for extent in pair])

    if min(counts, default=0) < 1:
        raise Declined("the result is empty")
    spread = values.broadcast(values.reshape(value, interleaved((1,) * len(counts))), interleaved(counts))
    shape = tuple([extent * count for extent, count in zip(value.shape, counts, strict=True)])
    return fresh(values.reshape(spread, shape), c_order(len(shape)))


@rule(np.tile, keeps_subclass=True)
def tile(A: Any, reps: Any) -> Lazy:
    x, counts = as_array(A), integers(reps)
    if set(counts) <= {1}:
        raise Declined("nothing is repeated")
    rank = max(x.ndim, len(counts))
    value = values.reshape(read_value(x), (1,) * (rank - x.ndim) + x.shape)
    return _repeated(value, (1,) * (rank - len(counts)) + counts, as_blocks=True)


@rule(np.repeat, np.ndarray.repeat, keeps_subclass=True)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Lazy:
    if not isinstance(repeats, int | np.integer) or type(repeats) is bool:
        raise Declined("only one plain count of repeats is compiled")
    x = flatten(as_array(a)) if axis is None else traced(a)
    dimension = 0 if axis is None else normalize_axis_index(integer(axis), x.ndim)
    return _repeated(read_value(x), _resized((1,) * x.ndim, dimension, int(repeats)), as_blocks=False)


@rule(np.broadcast_arrays, keeps_subclass=True)
def broadcast_arrays(*args: Any) -> tuple[Lazy, ...]:
    if any(type(x) is np.ndarray and x.shape for x in args):
        raise Declined("an operand is not a traced array")
    arrays = [x if type(x) is Lazy and not x.is_scalar else _as_new_array(x) for x in args]
    shape = np.broadcast_shapes(*[x.shape for x in arrays])
    return tuple([x if x.shape == shape else _spread(x, shape) for x in arrays])


def _as_new_array(value: Any) -> Lazy:
    x = as_array(value)
    return fresh(read_value(x), c_order(x.ndim))


def _spread(x: Lazy, shape: Shape) -> Lazy:
    sources = [[d] if d >= 0 and x.shape[d] > 1 else [] for d in range(x.ndim - len(shape), x.ndim)]
    return Lazy(x.memory, x.window.skewed(sources, shape, (_broadcast_with_warning, shape)))


def _broadcast_with_warning(array: NDArray[Any], shape: Shape) -> Any:
    """Unlike that of broadcast_to, this view can be written to."""
    return np.broadcast_arrays(array, np.broadcast_to(np.empty_like(array, shape=()), shape))[0]


@rule(np.meshgrid, keeps_subclass=True)
def meshgrid(*xi: Any, sparse: Any = False, indexing: Any = "xy") -> tuple[Lazy, ...]:
    vectors, rank = [flatten(as_array(x)) for x in xi], len(xi)
    places = {"ij": c_order(rank), "xy": (*c_order(rank)[:2][::-1], *c_order(rank)[2:])}[indexing]
    shapes = [_resized((1,) * rank, place, x.size) for place, x in zip(places, vectors, strict=True)]
    grids = [values.reshape(read_value(x), shape) for x, shape in zip(vectors, shapes, strict=True)]
    whole = np.broadcast_shapes(*shapes)
    return tuple([fresh(grid if sparse else values.broadcast(grid, whole), c_order(rank)) for grid in grids])
