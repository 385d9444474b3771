"""Where each value is cut into blocks, and which values cannot be computed a block at a time."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import dask.array as da

from onepass.ir import build
from onepass.ir.index import Axis, Index
from onepass.ir.nodes import Const, Gather, Iota, Law, Literal, Map, Node, Reduce, Scan, Scatter, Shape, Splice, View

Cuts: TypeAlias = tuple[tuple[int, ...], ...]
"""For each dimension, where each block but the first starts."""

UNKNOWN = 2**36
"""The length that stands for a block's own, where Dask does not know it. No real dimension is so long."""
MOST_SHARED_BYTES = 16 << 20
"""Of a table that every block reads whole, or of bins that every block fills."""
_DASKS_SCANS = ("add", "multiply")
"""Dask carries these from block to block. For any other, the blocks along its axis are joined."""


class Misfit(Exception):
    """An operation is left to Dask. The message says why."""


def cuts_of_chunks(chunks: Iterable[Iterable[float]]) -> Cuts:
    return tuple(tuple(sorted({*edges[1:]} - {0, edges[-1]})) for edges in map(edges_of, chunks))


def edges_of(sizes: Iterable[float]) -> list[int]:
    return [0, *itertools.accumulate(UNKNOWN if math.isnan(size) else int(size) for size in sizes)]


def chunks_of(cuts: Cuts, shape: Shape) -> tuple[tuple[Any, ...], ...]:
    edges = ((0, *inner, extent) for inner, extent in zip(cuts, shape, strict=True))
    return tuple(tuple(math.nan if b - a == UNKNOWN else b - a for a, b in itertools.pairwise(e)) for e in edges)


def reshaped(array: Any, shape: Shape) -> Any:
    try:
        return array.reshape(shape)
    except NotImplementedError:  # Dask only merges dimensions or splits them.
        return array.reshape(-1).reshape(shape)


def common_cuts(operands: Sequence[Node], shape: Shape, cuts: Mapping[Node, Cuts]) -> Cuts:
    """The finest operand's in each dimension. Taking every operand's would leave slivers where they are shifted."""
    aligned = [((),) * (len(shape) - len(x.shape)) + cuts[x] for x in operands]
    return tuple(max(choices, key=len) for choices in zip(*aligned, strict=True))


def is_total(node: Node, cuts: Mapping[Node, Cuts]) -> bool:
    """Whether each block leaves a partial result, to be combined with the others."""
    if isinstance(kind := node.kind, Reduce):
        return any(cuts[x][d] or x.shape[d] >= UNKNOWN for x in node.inputs for d in kind.dimensions)
    return isinstance(kind, Scatter)


def is_shuffle(node: Node, cuts: Mapping[Node, Cuts]) -> bool:
    """Whether it is a view, some block of which would need far more of its input than a block."""
    if not isinstance(node.kind, View):
        return False
    [x] = node.inputs
    dimensions = zip(node.kind.position, cuts[x], x.shape, strict=True)
    return any(inner and not _is_local(index, inner, extent) for index, inner, extent in dimensions)


def cuts_for(node: Node, cuts: Mapping[Node, Cuts]) -> Cuts:
    """From those of its inputs. Raises `Misfit`."""
    inputs, whole = node.inputs, ((),) * len(node.shape)
    if any(extent >= UNKNOWN and extent % UNKNOWN for extent in node.shape):
        raise Misfit("it needs the lengths of the blocks")
    match node.kind:
        case Const() | Literal():
            return ()
        case Map():
            return common_cuts(inputs, node.shape, cuts)
        case View() if is_shuffle(node, cuts):
            if node.kind != build.reshape(inputs[0], node.shape).kind or max(inputs[0].shape) >= UNKNOWN:
                raise Misfit("it moves elements between distant blocks")
            model = da.empty(inputs[0].shape, chunks=chunks_of(cuts[inputs[0]], inputs[0].shape))
            return cuts_of_chunks(reshaped(model, node.shape).chunks)
        case View(position):
            inherited: list[tuple[int, ...]] = list(whole)
            for index, inner in zip(position, cuts[inputs[0]], strict=True):
                if inner and index.terms:
                    inherited[_leading(index)[0].number] = _seen_through(index, inner)
            return tuple(inherited)
        case Reduce(combiner, dimensions, is_ragged=False):
            given = common_cuts(inputs, inputs[0].shape, cuts)
            if combiner.law is not Law.COMMUTATIVE and any(given[d] for d in dimensions[1:]):
                raise Misfit("its operator does not commute, and blocks do not follow each other in order")
            return tuple(inner for d, inner in enumerate(given) if d not in dimensions)
        case Gather():
            source, *indices = inputs
            if any(cuts[source][: len(indices)]) and source.nbytes > MOST_SHARED_BYTES:
                raise Misfit("its indices may point into any block")
            return common_cuts(indices, build.common_shape(indices), cuts) + cuts[source][len(indices) :]
        case Scatter(combiner, dimension):
            bins, places, values = build.scatter_parts(node)
            given = common_cuts([*values, *places], values[0].shape, cuts)
            is_split = any(given[:dimension] + given[dimension + 1 :]) or any(any(cuts[x]) for x in bins)
            if is_split or combiner.law is not Law.COMMUTATIVE or node.nbytes > MOST_SHARED_BYTES:
                raise Misfit("its indices may point into any block")
            return whole
    if max(node.shape, default=0) >= UNKNOWN:
        raise Misfit("it needs the lengths of the blocks")
    match node.kind:
        case Iota():
            return whole
        case Splice(region):
            return tuple(map(_spliced, region, cuts[inputs[0]], cuts[inputs[1]]))
        case Scan(combiner, dimension):
            given = common_cuts(inputs, node.shape, cuts)
            if given[dimension] and combiner.name in _DASKS_SCANS:
                raise Misfit("it runs along an axis that is cut into blocks")
            return (*given[:dimension], (), *given[dimension + 1 :])
    raise Misfit("it does not split into blocks")


def _leading(index: Index) -> tuple[Axis, int]:
    """The term of an affine index that reaches furthest."""
    terms = [(atom, factor) for atom, factor in index.ordered_terms() if isinstance(atom, Axis)]
    return max(terms, key=lambda term: abs(term[1]) * term[0].extent)


def _rest(index: Index) -> tuple[int, int]:
    axis, factor = _leading(index)
    return (index - Index.of(axis) * factor).bounds


def _is_local(index: Index, inner: Sequence[int], extent: int) -> bool:
    if not index.is_affine or not index.terms:
        return index.is_affine
    low, high = _rest(index)
    return high - low < 2 * extent / (len(inner) + 1)


def _seen_through(index: Index, inner: Sequence[int]) -> tuple[int, ...]:
    (axis, step), (first, _) = _leading(index), _rest(index)
    starts = {-((first - cut) // step) if step > 0 else (first - cut) // -step + 1 for cut in inner}
    return tuple(sorted(start for start in starts if 0 < start < axis.extent))


def _spliced(span: range, base: Sequence[int], part: Sequence[int]) -> tuple[int, ...]:
    outside = [cut for cut in base if not span[0] < cut <= span[-1]]
    if len(base) - len(outside) >= len(part):
        return tuple(base)
    return tuple(sorted([*outside, *(span[cut] for cut in part)]))
