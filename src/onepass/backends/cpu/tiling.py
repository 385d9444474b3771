"""Which axes go in a CPU's vector registers, and which are unrolled beside them.

Tiles depend on dtypes and layouts but seldom on sizes, so new sizes seldom compile anything.
"""

from collections.abc import Iterator, Mapping, Sequence

from onepass.backends.cpu import products
from onepass.backends.cpu.machine import Processor
from onepass.fusion.axes import rigid_axes
from onepass.fusion.kinds import step_cost
from onepass.fusion.loops import LARGE, SHORT, feature_axes
from onepass.fusion.plan import Kernel, Layouts, Phase, placed
from onepass.fusion.stage import Stage
from onepass.ir.index import Axis, axes_in, volume
from onepass.ir.nodes import Reduce
from onepass.lower.schedule import Blocking, transposed_axis, widest_item
from onepass.lower.ssa import TileAxis

UNROLLED_COST = 800
"""A loop body is unrolled, at most four times, until it has about this many instructions."""
MOST_TILE_COST, MOST_TILE_ROWS = 900, 16
TRANSPOSED_ROWS, SHARING_ROWS = 8, 4
FEWEST_GATHERED_LANES = 4
SHORT_ROW, LONG_ROW = 128, 512
AHEAD, AHEAD_IN_EACH_ROW = 4096, 512
"""In bytes. A processor's own prefetcher rests while later sweeps work in cache, and masked loads may not train it."""


class Tiling:
    def __init__(self, kernel: Kernel, phase: Phase, layouts: Layouts, processor: Processor) -> None:
        self._kernel, self._layouts, self._is_main = kernel, layouts, phase is kernel.main
        self._paths = {stage: [sweep.axis for sweep in sweeps] for stage, sweeps in placed(phase.body)}
        self.tiles = {axis: TileAxis(axis.extent, 1) for axis in kernel.memory_order if axis in kernel.short}
        self.ahead = AHEAD
        self.transposed: Axis | None = None
        """The axis whose tile is for arrays that are strided along the vector."""
        self.orientation: products.Orientation | None = None
        self.blocking: Blocking | None = None
        if self._is_main and any(stage.is_product for stage in self._paths):
            self._tile_products(processor)
        for axis in sorted(feature_axes(kernel.memory_order, kernel.stages) & kernel.short):
            self._tile_held_features(axis, processor)
        for axis in self._candidates():
            nests = [path for path in self._paths.values() if axis in path]
            if nests and not any(self.tiles[x].lanes > 1 for path in nests for x in path if x in self.tiles):
                self._tile_vector(axis, processor)

    def _tile_products(self, processor: Processor) -> None:
        self.orientation = products.orientation(self._kernel, self._paths, self._layouts, processor)
        self.blocking = products.blocking(self._paths, self.orientation.vector, processor)
        self.tiles[self.orientation.vector] = products.tile(self.orientation.vector, self.blocking)
        self.ahead = AHEAD_IN_EACH_ROW if any(stage.spans for stage in self._paths) else 0

    def _tile_held_features(self, axis: Axis, processor: Processor) -> None:
        """It has no loop, but is a vector all the same."""
        size = 1 << (axis.extent - 1).bit_length()
        lanes = processor.vector_bytes // max(widest_item(stage, axis) for stage in self._kernel.stages)
        self.tiles[axis] = TileAxis(size, min(size, lanes))
        self._paths = {stage: [*path, *stage.axes & {axis}] for stage, path in self._paths.items()}

    def _candidates(self) -> list[Axis]:
        """For vectors: the fastest in memory first, but for those too short to fill one."""
        kernel, paths = self._kernel, self._paths
        stepwise = {axis for stage in paths for axis in stage.stepwise_axes(kernel.short)}
        stepwise |= {axis for axis in rigid_axes(paths) if not axis.row}
        outermost = {path[0] for path in paths.values() if path}
        sliding = {axis for stage in paths for axis in _sliding_axes(stage, self._layouts)}
        free = [axis for axis in reversed(kernel.memory_order) if axis not in stepwise]
        return sorted(free, key=lambda axis: (axis.extent <= SHORT and axis not in outermost, axis not in sliding))

    def _tile_vector(self, axis: Axis, processor: Processor) -> None:
        short, stages = self._kernel.short, [stage for stage, path in self._paths.items() if axis in path]
        lanes = processor.vector_bytes // max(widest_item(stage, axis) for stage in stages)
        if len(axis.bounds) == 1 and lanes < FEWEST_GATHERED_LANES:  # The edges of a graph.
            return
        cost = sum(stage.cost * volume(stage.axes & short) for stage in stages)
        has_rows = self._tile_rows(axis, stages, lanes, cost)
        is_single = has_rows or axis.row or not self._is_main or any(stage.axes & short for stage in stages)
        unroll = 1 if is_single else next((count for count in (4, 2) if count * cost <= UNROLLED_COST), 1)
        self.tiles[axis] = TileAxis(min(unroll * lanes, products.MOST_LANES), lanes)

    def _tile_rows(self, vector: Axis, stages: Sequence[Stage], lanes: int, cost: int) -> bool:
        """Take a few rows at a time, along at most one axis of a kernel."""
        kernel, paths = self._kernel, self._paths
        if self.blocking or any(tile.lanes == 1 and axis not in kernel.short for axis, tile in self.tiles.items()):
            return False
        taken = {*self.tiles, *rigid_axes(paths), *(axis for stage in paths for axis in stage.ordered)}
        unrolled = max(volume(stage.axes & kernel.short) for stage in stages)
        across = transposed_axis(vector, stages, kernel, self._layouts) if self._is_main else None
        for axis, size in [(across, min(TRANSPOSED_ROWS, lanes))] if across else _sharing_rows(vector, paths):
            if axis not in taken and size * cost <= MOST_TILE_COST and size * unrolled <= MOST_TILE_ROWS:
                self.tiles[axis], self.transposed = TileAxis(size, 1), across
                if across or (volume(stages[0].axes) > LARGE and vector.extent > LONG_ROW):
                    self.ahead = AHEAD_IN_EACH_ROW
                return True
        return False


def _sliding_axes(stage: Stage, layouts: Layouts) -> Iterator[Axis]:
    """Those along which a window slides over neighbours. With a lane for each window, no total is across lanes."""
    for address in map(layouts.address, stage.reads if isinstance(stage.node.kind, Reduce) else ()):
        if within := [axis for axis in stage.along if abs(address.coefficient(axis)) == 1]:
            enough = min(within[0].extent, products.MOST_LANES)
            yield from (axis for axis in stage.beside if address.coefficient(axis) == 1 and axis.extent >= enough)


def _sharing_rows(vector: Axis, paths: Mapping[Stage, Sequence[Axis]]) -> Iterator[tuple[Axis, int]]:
    """The loop around the vector's, and how many of its steps at a time would share some work."""
    for stage, path in paths.items():
        if path[-1:] != [vector] or len(path) == 1:
            continue
        row, steps = path[-2], ((step_cost(node), axes_in(position)) for node, position in stage.steps)
        is_one_of_many = vector.extent <= SHORT_ROW and volume(stage.axes) > LARGE
        if sum(cost for cost, axes in steps if vector in axes and row not in axes) >= max(8, stage.cost / 2):
            yield row, SHARING_ROWS
        elif isinstance(stage.node.kind, Reduce) and row in stage.along and vector in stage.beside:
            yield from ((row, size) for size in (2 * SHARING_ROWS, SHARING_ROWS))  # They share a trip to the totals.
        elif vector in stage.along and row in stage.beside and is_one_of_many:
            yield row, SHARING_ROWS  # Each waits for the steps across its lanes, but not for another's.
