"""The layers of Dask's graph: sweeps, the regions that they read, and the trees that combine their results."""

from __future__ import annotations

import bisect
import itertools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.array.chunk import getitem
from dask.base import tokenize
from dask.blockwise import BlockwiseDep, blockwise
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from onepass.frontend.chunked import tasks
from onepass.frontend.chunked.chunking import edges_of
from onepass.frontend.chunked.program import packed
from onepass.frontend.chunked.regions import Column, Grid, Region
from onepass.frontend.chunked.sweeps import SweepPlan
from onepass.ir.nodes import Combiner, DType, Iota, Node, Shape

LARGE_BLOCK_BYTES = 1 << 20
"""Reading a smaller block once more, or moving it between workers, costs less than another task."""
_FAN_IN, _LARGE_FAN_IN = 16, 4


class Layer(NamedTuple):
    """A task for each block of a grid. What they give need not be arrays."""

    graph: HighLevelGraph
    name: str
    blocks: Shape

    def as_array(self, chunks: Sequence[Sequence[float]], dtype: DType) -> Any:
        return da.Array(self.graph, self.name, chunks, meta=np.empty((0,) * len(chunks), dtype))


class _Reading(NamedTuple):
    layer: Layer
    axes: tuple[int | None, ...]
    """The grid's axis that each of the layer's follows. None for one that has a single block."""
    margins: list[Column]


class _Whereabouts(BlockwiseDep):  # type: ignore[misc]
    """Tells each block of a sweep where it is."""

    produces_tasks = False

    def __init__(self, blocks: Shape, geometry: Column, margins: Column) -> None:
        distinct: dict[bytes, int] = {}
        self._kinds = np.reshape([distinct.setdefault(row.tobytes(), len(distinct)) for row in geometry], blocks)
        self._geometries = [packed(np.frombuffer(row, np.int64).tolist()) for row in distinct]
        self._margins = margins.reshape(*blocks, margins.shape[1])
        self.numblocks, self._token = blocks, tokenize(self._geometries, self._kinds, self._margins)

    def __getitem__(self, block: Shape) -> tuple[bytes, Shape]:
        return self._geometries[self._kinds[block]], tuple(self._margins[block].tolist())

    def __dask_tokenize__(self) -> Any:
        return self._token


def sweep(label: str, plan: SweepPlan, grid: Grid, arrays: Mapping[Node, Any]) -> tuple[Layer, bool]:
    """Also says whether any task reads other blocks than its own."""
    readings, margins, overlaps = [], [], False
    for part in plan.parts:
        if part.is_leaf:
            array = arrays[part.node]
            own = _in_place(array, part.region, grid)
            readings.append(own or _gathered(array, part.region, grid))
            overlaps |= own is None
            margins += readings[-1].margins
        elif isinstance(part.node.kind, Iota):
            margins.append(part.region.spans[0][0])
    count, axes = len(grid.region.is_needed), tuple(range(len(grid.blocks)))
    where = _Whereabouts(grid.blocks, plan.geometry(), np.array(margins, np.int64).reshape(len(margins), count).T)
    task, spare = tasks.Sweep(packed(plan.program)), itertools.count(len(axes))
    name = f"{label}-{tokenize(task.code, where, [(x.layer.name, x.axes) for x in readings])}"
    pairs = [(x.layer.name, tuple(next(spare) if axis is None else axis for axis in x.axes)) for x in readings]
    blocks = {x.layer.name: x.layer.blocks for x in readings}
    layer = blockwise(task, name, axes, where, axes, *itertools.chain(*pairs), numblocks=blocks)
    return _layer(name, layer, grid.blocks, [x.layer for x in readings]), overlaps


def item(source: Layer, number: int) -> Layer:
    """One of the parcels that each task gives."""
    name, axes = f"getitem-{tokenize(source.name, number)}", tuple(range(len(source.blocks)))
    arguments = source.name, axes, number, None
    layer = blockwise(operator.getitem, name, axes, *arguments, numblocks={source.name: source.blocks})
    return _layer(name, layer, source.blocks, [source])


def tree(label: str, source: Layer, axes: Sequence[int], combiners: Sequence[Combiner], block_bytes: float) -> Layer:
    """Combines the parcels along these axes of the grid, in order."""
    task, configured = tasks.Combine(packed(list(combiners))), dask.config.get("split_every", None)
    fan_in = _LARGE_FAN_IN if block_bytes > LARGE_BLOCK_BYTES else _FAN_IN
    fan_in = max(configured, 2) if isinstance(configured, int) else fan_in
    token = tokenize(source.name, axes, task.code, fan_in)
    name, kept = f"{label}-combine-{token}", [axis for axis in range(len(source.blocks)) if axis not in axes]
    groups: dict[Shape, list[Any]] = {}
    for block in np.ndindex(*source.blocks):
        groups.setdefault(tuple([block[axis] for axis in kept]), []).append((source.name, *block))
    graph, numbers = dict[Any, Any](), itertools.count()
    for block, keys in groups.items():
        while len(keys) > fan_in:
            batches = [keys[start : start + fan_in] for start in range(0, len(keys), fan_in)]
            keys = [(f"{label}-partial-{token}", next(numbers)) for _ in batches]
            graph |= {key: Task(key, task, *map(TaskRef, batch)) for key, batch in zip(keys, batches, strict=True)}
        graph[name, *block] = Task((name, *block), task, *map(TaskRef, keys))
    return _layer(name, graph, tuple(source.blocks[axis] for axis in kept), [source])


def field(totals: Layer, number: int, rank: int) -> Layer:
    """One field of a tree's parcels, as the blocks of an array. Bins have more dimensions than their tree."""
    name, extra = f"total-{tokenize(totals.name, number)}", (0,) * (rank - len(totals.blocks))
    keys = {(name, *block, *extra): (totals.name, *block) for block in np.ndindex(*totals.blocks)}
    graph = {key: Task(key, operator.getitem, TaskRef(source), number) for key, source in keys.items()}
    return _layer(name, graph, totals.blocks + (1,) * len(extra), [totals])


def _layer(name: str, tasks: Any, blocks: Shape, sources: Sequence[Layer]) -> Layer:
    layers = {key: layer for source in sources for key, layer in source.graph.layers.items()}
    needs = {key: names for source in sources for key, names in source.graph.dependencies.items()}
    return Layer(HighLevelGraph(layers | {name: tasks}, needs | {name: {x.name for x in sources}}), name, blocks)


def _in_place(array: Any, region: Region, grid: Grid) -> _Reading | None:
    """If each region lies in the array's block that matches the grid's, Dask can fuse the two layers."""
    axes: list[int | None] = []
    margins = []
    for sizes, (start, stop) in zip(array.chunks, region.spans, strict=True):
        edges = np.array(edges_of(sizes))
        if len(sizes) == 1:
            axes.append(None)
            margins += [start, edges[1] - stop]
            continue
        for axis, place in enumerate(grid.coordinates):
            if grid.blocks[axis] == len(sizes) and axis not in axes:
                around = [start - edges[place], edges[place + 1] - stop]
                if np.min(around, where=region.is_needed, initial=0) == 0:
                    axes.append(axis)
                    margins += around
                    break
        else:
            return None
    # An unsplit dimension follows an unsplit axis of the grid if there is one, since Dask fuses nothing otherwise.
    unsplit = iter([axis for axis, count in enumerate(grid.blocks) if count == 1])
    followed = tuple(next(unsplit, None) if axis is None else axis for axis in axes)
    return _Reading(Layer(array.dask, array.name, array.numblocks), followed, margins)


def _gathered(array: Any, region: Region, grid: Grid) -> _Reading:
    """A task for each distinct region, which puts it together from the blocks that it overlaps."""
    table = np.stack([region.is_needed, *itertools.chain(*region.spans)], axis=1) * region.is_needed[:, None]
    table = table.reshape(*grid.blocks, -1)
    axes = tuple(axis for axis in range(len(grid.blocks)) if np.ptp(table, axis).any())
    table = table[tuple(slice(None) if axis in axes else 0 for axis in range(len(grid.blocks)))]
    token, edges = tokenize(array.name, table), [edges_of(sizes) for sizes in array.chunks]
    name, graph = f"overlap-{token}", dict[Any, Any]()
    for block in np.ndindex(*table.shape[:-1]):
        key, (is_needed, *ends) = (name, *block), table[block].tolist()
        if not is_needed:
            graph[key] = DataNode(key, None)
            continue
        starts, pieces = [], []
        for overlap in itertools.product(*map(_overlaps, edges, ends[::2], ends[1::2])):
            source, within, start, sizes = zip(*overlap, strict=True)
            piece = Task(None, operator.getitem, TaskRef((array.name, *source)), DataNode(None, within))
            is_thin = 2 * math.prod(span.stop - span.start for span in within) < math.prod(sizes)
            if is_thin and math.prod(sizes) * array.itemsize > LARGE_BLOCK_BYTES:  # Only the edge need travel.
                edge = (f"edge-{token}", len(graph))
                graph[edge], piece = Task(edge, getitem, *piece.args), TaskRef(edge)
            starts.append(start)
            pieces.append(piece)
        shape = tuple(map(operator.sub, ends[1::2], ends[::2]))
        if pieces[1:]:
            graph[key] = Task(key, tasks.assemble, DataNode(None, shape), DataNode(None, starts), *pieces)
        else:
            graph[key] = Task(key, operator.getitem, pieces[0], ...)
    layer = _layer(name, graph, table.shape[:-1], [Layer(array.dask, array.name, array.numblocks)])
    return _Reading(layer, axes, [region.whole(0)[0]] * (2 * len(edges)))


def _overlaps(edges: Sequence[int], start: int, stop: int) -> Iterator[tuple[int, slice, int, int]]:
    """For each block that a span meets: its number, the part of it, where that lies in the span, and its length."""
    for block in range(bisect.bisect_right(edges, start) - 1, bisect.bisect_left(edges, stop)):
        first, after = edges[block], edges[block + 1]
        if first < after:
            yield block, slice(max(start - first, 0), min(stop, after) - first), max(first - start, 0), after - first
