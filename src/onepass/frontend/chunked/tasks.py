"""What runs on a worker."""

from __future__ import annotations

import itertools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onepass import options
from onepass.frontend.chunked.chunking import UNKNOWN
from onepass.frontend.chunked.program import Output, Place, Program, Step, instantiate, places, unpacked
from onepass.frontend.tracing.memory import ARRAY_TYPES
from onepass.ir import combiners
from onepass.ir.graph import graph_of
from onepass.ir.nodes import Combiner, DType, Filter, Input, Iota, Reduce, Scatter, Shape
from onepass.runtime import buffers, program
from onepass.runtime.device import Run

_MOST_PADDED_BYTES = 4 << 20
_decoded = lru_cache(1024)(unpacked)
_compiling = threading.Lock()


@dataclass(frozen=True, slots=True)
class Sweep:
    """A block's task. It gives its one parcel, or a tuple of them."""

    code: bytes

    def __call__(self, where: tuple[bytes, tuple[int, ...]], *blocks: Any) -> Any:
        """`where` is the geometry, and then each iota's start and the margins around each region that is read."""
        geometry, margins = where[0], iter(where[1])
        sweep, sources = _sources(self.code, geometry)
        arrays, given, length = [], iter(blocks), None
        for step, place in sources:
            if isinstance(step.kind, Iota):
                start = next(margins)
                arrays += [np.array(start, np.int64)] if place else []
                continue
            block, around = next(given), list(itertools.islice(margins, 2 * step.rank))
            if place:
                block = _as_array(block, step.dtype)
                if length is None and UNKNOWN in place.shape and block.ndim == step.rank:
                    length = block.shape[place.shape.index(UNKNOWN)]
                arrays.append(_cropped(block, _known(place.shape, length), around))
        if length is None:
            return _parcelled(sweep, iter(_run(self.code, geometry, arrays)))
        return _parcelled(sweep, _run_padded(self.code, geometry, arrays, length))


@dataclass(frozen=True, slots=True)
class Combine:
    """A node of a tree. Each parcel has the fields of several combiners, one after another."""

    code: bytes

    def __call__(self, *parcels: Sequence[Any]) -> Sequence[Any]:
        fields = (np.array(field) for field in zip(*parcels, strict=True))
        with np.errstate(all="ignore"):
            groups = [(x, list(itertools.islice(fields, len(x.identity)))) for x in _decoded(self.code)]
            return tuple([total for combiner, stacks in groups for total in _folded(combiner, stacks)])


def assemble(shape: Shape, starts: Sequence[Shape], *pieces: Any) -> Any:
    """One region of an array, from its pieces of several blocks."""
    whole = buffers.allocator(shape, np.result_type(*pieces), range(len(shape)))()
    for start, piece in zip(starts, pieces, strict=True):
        piece = _as_array(piece, whole.dtype)
        whole[tuple([slice(a, a + n) for a, n in zip(start, piece.shape, strict=True)])] = piece
    return whole


def written(function: Callable[..., Any], target: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A copy of an array, after a function has written to it."""
    function(copy := np.array(target), *args, **kwargs)
    return copy


def raise_if(has_failed: Any, error: Exception) -> Any:
    if has_failed:
        raise type(error)(*error.args)
    return has_failed


@lru_cache(1024)
def _sources(code: bytes, geometry: bytes) -> tuple[Program, list[tuple[Step, Place | None]]]:
    sweep: Program = _decoded(code)
    steps = zip(sweep.steps, places(sweep, _decoded(geometry)), strict=True)
    return sweep, [(step, place) for step, place in steps if isinstance(step.kind, Input | Iota)]


def _run(code: bytes, geometry: bytes, arrays: Sequence[NDArray[Any]], capacity: int | None = None) -> Sequence[Any]:
    strides = tuple([tuple([stride // x.itemsize for stride in x.strides]) for x in arrays])
    with _compiling:
        run = _prepared(code, geometry, strides, capacity)
    return run(*arrays)


def _run_padded(code: bytes, geometry: bytes, arrays: Sequence[NDArray[Any]], length: int) -> Iterator[Any]:
    """Blocks of unknown length all differ, and a plan for each would take longer than a small one's work.

    Such an array is traced as a filtered one, so rows that are not `PRESENT` take no part in any total.
    """
    step = max(1 << length.bit_length() >> 2, 16)
    is_large = length and sum(x.nbytes for x in arrays) > _MOST_PADDED_BYTES
    capacity = length if is_large else (length // step + 1) * step
    inputs, results = _nominal_shapes(code, geometry)
    padded = [_padded(x, _known(shape, capacity)) for x, shape in zip(arrays, inputs, strict=False)]
    outputs = _run(code, geometry, [*padded, *[np.array(length, np.int64)] * len(inputs[len(arrays) :])], capacity)
    for output, shape in zip(outputs, results, strict=True):
        yield output[tuple(map(slice, _known(shape, length)))] if UNKNOWN in shape else output


def _padded(array: NDArray[Any], shape: Shape) -> NDArray[Any]:
    if array.shape == shape:
        return array
    padded = np.zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


@lru_cache(1024)
def _nominal_shapes(code: bytes, geometry: bytes) -> tuple[list[Shape], list[Shape]]:
    """Of the inputs and the results. A filter's is not known."""
    _, inputs, results = instantiate(_decoded(code), list(places(_decoded(code), _decoded(geometry))))
    return [x.shape for x in inputs], [() if isinstance(x.kind, Filter) else x.shape for x in results]


@lru_cache(1024)
def _prepared(code: bytes, geometry: bytes, strides: Sequence[Shape], capacity: int | None) -> Run:
    """For one thread, since Dask has a task on every core already."""
    _respect_memory_limit()
    sweep: Program = _decoded(code)
    nodes, inputs, results = instantiate(sweep, list(places(sweep, _known(_decoded(geometry), capacity))), strides)
    with options.settings(threads=1, backend=sweep.backend, max_buffers=sweep.max_buffers):
        run = program.prepare(graph_of(results, inputs=inputs)).run
    outputs = [x for parcel in sweep.parcels for x in parcel for _ in _fields(x)]
    rows = {n: nodes[x.inputs[0]].shape[1:] for n, x in enumerate(outputs) if isinstance(x.kind, Filter)}
    if not any(rows.values()):
        return run
    return lambda *arrays: tuple(x.reshape(-1, *rows[n]) if n in rows else x for n, x in enumerate(run(*arrays)))


def _respect_memory_limit() -> None:
    """A worker spills blocks until its memory falls, which it would not while the pool kept them."""
    with suppress(KeyError, ValueError):  # There is no worker.
        if limit := sys.modules["distributed"].get_worker().memory_manager.memory_limit:
            buffers.pool().restrict(limit // 8)


def _known(numbers: Sequence[int], length: int | None) -> Shape:
    return tuple(numbers) if length is None else tuple([length if n == UNKNOWN else n for n in numbers])


def _as_array(block: Any, dtype: DType) -> NDArray[Any]:
    while type(block) is list:  # Dask wraps it once for each dimension that is not the grid's.
        [block] = block
    if type(block) not in ARRAY_TYPES and not np.isscalar(block):
        raise TypeError(f"a Dask array says that its blocks are NumPy's, but one is a {type(block).__name__}")
    array = np.asarray(block)
    if array.dtype != dtype and not np.can_cast(array.dtype, dtype, "same_kind"):
        raise TypeError(f"a Dask array says that it holds {dtype}, but one of its blocks holds {array.dtype}")
    is_readable = array.dtype == dtype and not any(stride % array.itemsize for stride in array.strides)
    return array if is_readable else array.astype(dtype)


def _cropped(block: NDArray[Any], shape: Shape, margins: Sequence[int]) -> NDArray[Any]:
    if block.shape == shape and not any(margins):
        return block
    spans = list(zip(margins[::2], shape, margins[1::2], strict=True))
    if block.shape != (declared := tuple(map(sum, spans))):
        raise ValueError(f"a Dask array says that a block has the shape {declared}, but it has {block.shape}")
    return block[tuple([slice(before, before + extent) for before, extent, _ in spans])]


def _fields(output: Output) -> range:
    return range(len(output.kind.combiner.identity) if isinstance(output.kind, Reduce | Scatter) else 1)


def _parcelled(sweep: Program, results: Iterator[NDArray[Any]]) -> Any:
    parcels: list[Any] = []
    for parcel in sweep.parcels:
        if isinstance(parcel[0].kind, Reduce | Scatter):
            parcels.append(tuple([next(results) for output in parcel for _ in _fields(output)]))
        else:
            parcels.append(array if (array := next(results)).ndim else array[()])
    return tuple(parcels) if parcels[1:] else parcels[0]


def _folded(combiner: Combiner, stacks: Sequence[NDArray[Any]]) -> list[Any]:
    """Neighbours are combined, and then their results, so the order of the blocks is kept."""
    while (count := len(stacks[0])) > 1:
        left, right = ([stack[side : count - count % 2 : 2] for stack in stacks] for side in (0, 1))
        merged = combiners.combine(combiner, left, right, lambda op, xs: op.reference(*xs), _scalar)
        merged = [np.broadcast_to(x, old.shape) if x.ndim == 0 else x for x, old in zip(merged, left, strict=True)]
        stacks = [np.concatenate([x, old[-1:]]) if count % 2 else x for x, old in zip(merged, stacks, strict=True)]
    return [stack[0] for stack in stacks]


def _scalar(value: Any, dtype: DType) -> Any:
    return np.array(value, dtype)
