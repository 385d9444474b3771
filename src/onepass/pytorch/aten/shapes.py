"""Views, copies, joins and new tensors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onepass.frontend.arrays.selection import is_same_value
from onepass.frontend.errors import Declined
from onepass.frontend.rules.terms import INT64, Term
from onepass.ir import build
from onepass.ir.index import ZERO, every_position
from onepass.ir.nodes import DType, Node, Splice
from onepass.pytorch.aten.table import Role, as_numpy, axis_of, converted, operand, replaced, row

MOST_JOINED = 16
"""Each part is a test for every element."""


def _region(x: Node, dim: int, part: slice) -> tuple[range, ...]:
    whole, axis = tuple(map(range, x.shape)), axis_of(x, dim)
    if not whole[axis][part]:
        raise Declined("the slice is empty")
    return replaced(whole, axis, whole[axis][part])


def _one(x: Node, dim: int, index: int) -> slice:
    start = range(x.shape[dim])[index]
    return slice(start, start + 1)


row("alias detach", Role.VIEW)(lambda _, x: x)
row("t", Role.VIEW)(lambda _, x: build.transpose(x, range(len(x.shape))[::-1]))
row("permute", Role.VIEW)(lambda _, x, dims: build.transpose(x, [axis_of(x, dim) for dim in dims]))
row("transpose.int", Role.VIEW)(lambda _, x, a, b: as_numpy(np.swapaxes, x, a, b) if x.shape else x)
row("unsqueeze", Role.VIEW)(lambda _, x, dim: as_numpy(np.expand_dims, x, dim))
row("diagonal.default", Role.VIEW)(lambda _, x, *args: as_numpy(np.diagonal, x, *args))


@row("view.default _unsafe_view", Role.VIEW)
def reshape(_: DType, x: Node, sizes: Sequence[int]) -> Node:
    shape = tuple([x.size // -math.prod(sizes) if size == -1 else size for size in sizes])
    if math.prod(shape) != x.size:
        raise Declined("the sizes do not fit")
    return build.reshape(x, shape)


@row("squeeze", Role.VIEW)
def squeeze(_: DType, x: Node, dims: int | Sequence[int] | None = None) -> Node:
    rank = len(x.shape)
    listed = range(rank) if dims is None else [dim % (rank or 1) for dim in np.atleast_1d(dims)]
    return build.reshape(x, tuple([size for axis, size in enumerate(x.shape) if size != 1 or axis not in listed]))


@row("expand", Role.VIEW)
def expand(_: DType, x: Node, sizes: Sequence[int], *, implicit: bool = False) -> Node:
    shape = [x.shape[axis - len(sizes)] if size == -1 else size for axis, size in enumerate(sizes)]
    return x if x.shape == tuple(shape) else as_numpy(np.broadcast_to, x, tuple(shape))


@row("prims::broadcast_in_dim", Role.VIEW)
def broadcast_in_dim(_: DType, x: Node, shape: Sequence[int], dims: Sequence[int]) -> Node:
    axes = every_position(shape)
    return build.view(x, tuple(shape), tuple(ZERO if x.shape[d] == 1 else axes[dim] for d, dim in enumerate(dims)))


@row("slice.Tensor", Role.VIEW)
def sliced(_: DType, x: Node, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Node:
    return build.select(x, _region(x, dim, slice(start, end, step)))


@row("select.int", Role.VIEW)
def select(_: DType, x: Node, dim: int, index: int) -> Node:
    return build.reshape(build.select(x, _region(x, dim, _one(x, dim, index))), replaced(x.shape, axis_of(x, dim)))


@row("unfold", Role.VIEW)
def unfold(dtype: DType, x: Node, dim: int, size: int, step: int) -> Node:
    axis = axis_of(x, dim)
    return sliced(dtype, as_numpy(np.lib.stride_tricks.sliding_window_view, x, size, axis), axis, step=step)


@row("split_with_sizes", Role.VIEW)
def split_with_sizes(dtype: DType, x: Node, sizes: Sequence[int], dim: int = 0) -> list[Node]:
    return [sliced(dtype, x, dim, end - size, end) for size, end in zip(sizes, np.cumsum(sizes).tolist(), strict=True)]


@row("split.Tensor", Role.VIEW)
def split(dtype: DType, x: Node, size: int, dim: int = 0) -> list[Node]:
    return [sliced(dtype, x, dim, start, start + size) for start in range(0, x.shape[dim], size)]


row("unbind.int", Role.VIEW)(lambda dtype, x, dim=0: [select(dtype, x, dim, i) for i in range(x.shape[dim])])

row("clone _to_copy lift_fresh_copy", Role.MAP)(lambda _, x, **options: x)
row("prims::convert_element_type", Role.MAP)(lambda _, x, dtype: x)
row("copy.default", Role.MAP)(lambda _, old, new, non_blocking=False: expand(_, new, old.shape))
row("flip", Role.MAP)(lambda _, x, dims: as_numpy(np.flip, x, tuple(dims)) if x.shape else x)
row("roll", Role.MAP)(lambda _, x, shifts, dims=(): as_numpy(np.roll, x, tuple(shifts), tuple(dims) or None))
row("repeat", Role.MAP)(lambda _, x, counts: as_numpy(np.tile, x, tuple(counts)))
row("tril", Role.MAP)(lambda _, x, diagonal=0: as_numpy(np.tril, x, diagonal))
row("triu", Role.MAP)(lambda _, x, diagonal=0: as_numpy(np.triu, x, diagonal))


@row("slice_scatter", Role.MAP)
def with_slice(
    dtype: DType, x: Node, part: Node, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Node:
    """Assigning to several dimensions is a nest of these, and `x[key] += y` assigns twice. Both become one splice."""
    region = _region(x, dim, slice(start, end, step))
    old = build.select(x, region)
    if is_same_value(part, old):
        return x
    if isinstance(part.kind, Splice) and is_same_value(part.inputs[0], old):
        spans = zip(region, part.kind.region, strict=True)
        return build.splice(x, [outer[inner.start : inner.stop : inner.step] for outer, inner in spans], part.inputs[1])
    return build.splice(x, region, converted(part, dtype))


@row("select_scatter", Role.MAP)
def with_selection(dtype: DType, x: Node, part: Node, dim: int, index: int) -> Node:
    part = build.reshape(converted(part, dtype), replaced(x.shape, axis_of(x, dim), 1))
    return build.splice(x, _region(x, dim, _one(x, dim, index)), part)


@row("slice_backward", Role.MAP)
def slice_backward(dtype: DType, gradient: Node, sizes: Sequence[int], *place: int) -> Node:
    return with_slice(dtype, full(dtype, sizes, 0), gradient, *place)


@row("select_backward", Role.MAP)
def select_backward(dtype: DType, gradient: Node, sizes: Sequence[int], dim: int, index: int) -> Node:
    return with_selection(dtype, full(dtype, sizes, 0), gradient, dim, index)


@row("cat", Role.MAP)
def concatenate(dtype: DType, parts: Sequence[Node], dim: int = 0) -> Node:
    if len(parts) > MOST_JOINED:
        raise Declined(f"it joins more than {MOST_JOINED} tensors")
    return build.concatenate([converted(part, dtype) for part in parts], axis_of(parts[0], dim))


@row("stack", Role.MAP)
def stack(dtype: DType, parts: Sequence[Node], dim: int = 0) -> Node:
    return concatenate(dtype, [as_numpy(np.expand_dims, part, dim) for part in parts], dim)


@row("constant_pad_nd", Role.MAP)
def pad(dtype: DType, x: Node, widths: Sequence[int], value: Any = 0) -> Node:
    """The widths start at the last dimension. A negative one crops."""
    for dim, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True), 1):
        axis = axis_of(x, -dim)
        size = x.shape[axis] + before + after
        part = sliced(dtype, x, axis, max(-before, 0), x.shape[axis] + min(after, 0))
        border = full(dtype, replaced(x.shape, axis, size), value)
        x = with_slice(dtype, border, part, axis, max(before, 0), size - max(after, 0))
    return x


@row("full.default", Role.MAP)
def full(result: DType, /, sizes: Sequence[int], value: Any, **options: Any) -> Node:
    return build.broadcast(converted(value, result), tuple(sizes))


row("zeros.default", Role.MAP)(lambda result, sizes, **options: full(result, sizes, 0))
row("ones.default", Role.MAP)(lambda result, sizes, **options: full(result, sizes, 1))
row("scalar_tensor", Role.MAP)(lambda result, value, **options: full(result, (), value))
row("zeros_like zero", Role.MAP)(lambda result, x, **options: full(result, x.shape, 0))
row("ones_like", Role.MAP)(lambda result, x, **options: full(result, x.shape, 1))
row("full_like fill", Role.MAP)(lambda result, x, value, **options: full(result, x.shape, value))


@row("arange", Role.MAP)
def arange(result: DType, /, *bounds: Any, **options: Any) -> Any:
    if not all(type(bound) is int for bound in bounds):
        raise Declined("a range of floats is not compiled")
    span = range(*bounds)
    steps = Term(build.iota(len(span)))
    return steps * operand(span.step, INT64) + operand(span.start, INT64)


row("prims::iota", Role.MAP)(lambda result, n, *, start, step, **_: arange(result, start, start + n * step, step))
