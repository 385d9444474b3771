"""Turns scatters over the edges of a graph into ragged reductions over each vertex's own edges.

Once edges are grouped by the index that they scatter to, gathering by that index reads the vertex being swept. So work
on the receiving side, and one aggregation that feeds another, fuse under the ordinary rules.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from onepass.ir import build, combiners
from onepass.ir.graph import Graph, ancestry
from onepass.ir.index import Axis, Index, axes_in, every_position
from onepass.ir.nodes import Combiner, Gather, Input, Law, Map, Node, Reduce, Scatter, Splice, View
from onepass.ir.operators import BOOL, OPERATORS
from onepass.ir.products import is_matrix_product

EDGE_NUMBER = np.dtype(np.int32)
_ANY = combiners.of_ufunc("bitwise_or", BOOL)
FEWEST_EDGES, FEWEST_ROWS = 4096, 64
FEWEST_FEATURES = 8
"""With no gather and fewer than this for each edge, a scatter is a histogram, and is better done directly."""


def _edge_numbers(count: int) -> Node:
    return build.array(EDGE_NUMBER, (count,), (1,))


@dataclass(eq=False)
class Grouping:
    """The edges in order of `key`, without those whose key is out of range. Its arrays are new inputs of the graph."""

    key: Node
    rows: int
    longest_piece: int
    offsets: Node
    """Where each row's edges start."""
    order: Node
    """The number that each edge had."""
    indices: dict[Node, Node] = field(default_factory=dict)
    """For an index of the edges, the input that has it in the new order."""
    pieces: tuple[Node, ...] = ()
    """If rows are cut into short pieces: where each piece starts, its row, and each row's first piece."""
    width: int = 0
    """How many values each edge scatters."""

    @property
    def inputs(self) -> list[Node]:
        return [self.offsets, self.order, *self.indices.values(), *self.pieces]

    @property
    def most_pieces(self) -> int:
        return self.rows + self.key.size // self.longest_piece


@dataclass(frozen=True, slots=True)
class Grouped:
    graph: Graph
    """Its inputs are the original ones, and then those of each grouping."""
    groupings: tuple[Grouping, ...]
    checks: tuple[Node, ...]
    """Those of the original checks that depend only on the edges, and so need to be made only once."""


def group_edges(graph: Graph, longest_piece: Callable[[int, int], int], in_pieces: bool = False) -> Grouped | None:
    """`in_pieces` is for graphs with hubs: no row is then long, but each aggregation has a second level.

    `longest_piece` takes the numbers of edges and of rows.
    """
    structural, compared = _structural(graph), _compared_totals(graph)
    new: dict[Node, Node] = {}
    lifters: dict[tuple[Node, int], _Lifter] = {}
    nodes = ancestry([*graph.inputs, *graph.roots])
    keys = {x: (key, x.shape[0]) for x in nodes if isinstance(x.kind, Scatter) and (key := _key(x, structural))}
    paying = {keys[x] for x in keys if not _is_histogram(x)}  # A count of the same edges then comes for nothing.
    stored: set[Node] = set()
    for node in nodes:
        new[node] = node.with_inputs(new[x] for x in node.inputs)
        if node in compared:
            stored.add(new[node])
        if isinstance(node.kind, Scatter) and keys.get(node) in paying:
            key, rows = keys[node]
            if (key, rows) not in lifters:
                lifters[key, rows] = _Lifter(key, rows, longest_piece(key.size, rows), structural, stored, in_pieces)
            new[node] = lifters[key, rows].aggregate(new[node], node.kind)
    if not lifters:
        return None
    grouped, groupings = graph.replaced(new), tuple(lifter.grouping for lifter in lifters.values())
    origins = dict(grouped.origins)
    for lifter in lifters.values():
        origins |= {lifted: grouped.origins[old] for old, lifted in lifter.sources() if old in grouped.origins}
    edges = set(ancestry(index for grouping in groupings for index in (grouping.key, *grouping.indices)))
    once = tuple(check for check in graph.checks if _inputs_of(check) <= edges and check in structural)
    inputs = (*grouped.inputs, *(node for grouping in groupings for node in grouping.inputs))
    checks = tuple(new[check] for check in graph.checks if check not in once)
    return Grouped(replace(grouped, inputs=inputs, checks=checks, origins=origins), groupings, once)


def comparing(grouped: Grouped, copies: Mapping[Node, Node]) -> Graph | None:
    """The graph with a check that some inputs equal their copies, which become its last inputs.

    Each row compares as many edges as it has, so the check shares its sweep. No edge may have been dropped.
    """
    graph, grouping, checks = grouped.graph, grouped.groupings[0], []
    for array, copy in copies.items():
        if grouping.key.size not in array.shape:
            return None
        edges_first = sorted(range(len(array.shape)), key=lambda dimension: array.shape[dimension] != grouping.key.size)
        checks.append(build.transpose(differences(array, copy), edges_first))
    by_shape = {x.shape: [y for y in checks if y.shape == x.shape] for x in checks}
    either = (functools.reduce(functools.partial(build.apply, OPERATORS["bitwise_or"]), x) for x in by_shape.values())
    totals = (any_of(build.reduce_pieces(_ANY, [x], [grouping.offsets])) for x in either)
    return replace(graph, inputs=(*graph.inputs, *copies.values()), checks=(*graph.checks, *totals))


def differences(values: Node, copy: Node) -> Node:
    return build.apply(OPERATORS["not_equal"], values, build.cast(copy, values.dtype))


def any_of(mask: Node) -> Node:
    return build.reduce(_ANY, [mask], range(len(mask.shape)))


def _inputs_of(node: Node) -> set[Node]:
    return {x for x in ancestry([node]) if isinstance(x.kind, Input)}


def _structural(graph: Graph) -> set[Node]:
    """Values that follow from integer inputs alone, and so may well be the same in the next call."""
    updated = {update.target for update in graph.updates}
    structural: set[Node] = set()
    for node in ancestry(graph.roots):
        is_integer = node.dtype.kind in "biu" and node not in updated
        if is_integer and not isinstance(node.kind, Scatter) and structural.issuperset(node.inputs):
            structural.add(node)
    return structural


def _compared_totals(graph: Graph) -> set[Node]:
    """Float totals under an extreme that they are compared with, or may be once both are returned.

    Computed again in another kernel they might be grouped in another way, and then equal no extreme.
    """
    nodes, scattered = ancestry(graph.roots), set[Node]()
    for node in nodes:
        if isinstance(node.kind, Scatter) or not scattered.isdisjoint(node.inputs):
            scattered.add(node)
    tests = (x for x in scattered if isinstance(x.kind, Map) and x.dtype == BOOL and x.inputs[0].dtype.kind == "f")
    seen = [x for test in tests if all(x.size > 1 for x in test.inputs) for x in test.inputs]
    seen += [x.value for x in graph.results] + [x.value for x in graph.updates]
    extremes = [x for x in nodes if isinstance(x.kind, Scatter) and x.kind.combiner.name != "add"]
    both = set(ancestry(x for x in seen if x not in scattered)).intersection(ancestry(extremes))
    return {x for x in both if isinstance(x.kind, Reduce) and x.dtype.kind == "f"}


def _key(scatter: Node, structural: set[Node]) -> Node | None:
    """The vector that a scatter takes its rows from, if it can be grouped by that."""
    assert isinstance(scatter.kind, Scatter)
    _, (index, *more), _ = build.scatter_parts(scatter)
    edges, rows = index.shape[0], scatter.shape[0]
    if more or scatter.kind.dimension or scatter.kind.combiner.law is not Law.COMMUTATIVE or index not in structural:
        return None
    if not (max(FEWEST_EDGES, rows) <= edges < np.iinfo(EDGE_NUMBER).max // 2 and rows >= FEWEST_ROWS):
        return None
    return _vector(index)


def _is_histogram(scatter: Node) -> bool:
    is_narrow = scatter.size < FEWEST_FEATURES * scatter.shape[0]
    return is_narrow and not any(isinstance(x.kind, Gather) for x in ancestry(build.scatter_parts(scatter)[2]))


def _vector(index: Node) -> Node | None:
    """The vector that this repeats along all dimensions but the first."""
    if isinstance(index.kind, View) and index.kind.position == every_position(index.shape)[:1]:
        return index.inputs[0] if index.inputs[0].size == index.shape[0] else None
    return index if len(index.shape) == 1 else None


class _Lifter:
    """Rewrites values that have a row for each edge into the same rows in the grouping's order."""

    def __init__(
        self, key: Node, rows: int, longest_piece: int, structural: set[Node], stored: set[Node], in_pieces: bool
    ) -> None:
        self._edges, self._structural, self._stored = key.size, structural, stored
        self.grouping = grouping = Grouping(key, rows, longest_piece, _edge_numbers(rows + 1), _edge_numbers(key.size))
        self._lifted: dict[Node, Node] = {}
        self._totals: list[tuple[Node, Node]] = []
        self._starts, self._row = grouping.offsets, build.owner(grouping.offsets, key.size)
        if in_pieces:
            count = grouping.most_pieces
            grouping.pieces = tuple(map(_edge_numbers, (count + 1, count, rows + 1)))
            self._starts, row, _ = grouping.pieces
            self._row = build.gather(build.cast(row, np.int64), build.owner(self._starts, key.size))

    def sources(self) -> Iterator[tuple[Node, Node]]:
        """(old, new) for each new node and the one that it stands for."""
        yield from self._totals
        yield from self._lifted.items()

    def aggregate(self, scatter: Node, kind: Scatter) -> Node:
        bins, _, values = build.scatter_parts(scatter)
        self.grouping.width += scatter.size // self.grouping.rows
        totals = _reduced(kind.combiner, [self._lift(value) for value in values], self._starts)
        if self.grouping.pieces:
            totals = _reduced(kind.combiner, totals, self.grouping.pieces[2])
        result = build.broadcast(combiners.combine_nodes(kind.combiner, bins, totals)[kind.field], scatter.shape)
        self._totals += [(result, total) for total in totals]
        return result

    def _lift(self, root: Node) -> Node:
        pending = [root]
        while pending:
            node = pending[-1]
            operands = self._operands_by_edge(node)
            if missing := [x for x in operands or () if x not in self._lifted]:
                pending += missing
            elif pending.pop() not in self._lifted:
                self._lifted[node] = self._rewritten(node, operands)
        return self._lifted[root]

    def _operands_by_edge(self, node: Node) -> list[Node] | None:
        """Those whose row for an edge gives this one's; None if its rows are not made one by one."""
        match node.kind:
            case Map():
                return [x for x in node.inputs if self._is_by_edge(x, len(node.shape))]
            case View(position):
                edge, [source] = Axis(0, self._edges), node.inputs
                if edge not in axes_in(position):
                    return []
                is_kept = position[0] == Index.of(edge) and edge not in axes_in(position[1:])
                return [source] if is_kept and source.shape[0] == self._edges else None
            case Gather() if (rank := len(build.common_shape(node.inputs[1:]))) > 0:
                return [x for x in node.inputs[1:] if self._is_by_edge(x, rank) and not self._is_grouped(x)]
            case Reduce(_, dimensions, is_ragged=False) if 0 not in dimensions and not is_matrix_product(node):
                return None if node in self._stored else list(node.inputs)
            case Splice(region) if len(region[0]) == self._edges:
                return list(node.inputs)
        return None

    def _rewritten(self, node: Node, operands: list[Node] | None) -> Node:
        if operands is None:
            return build.gather(node, build.cast(self.grouping.order, np.int64))
        if not isinstance(node.kind, Gather):
            return replace(node, inputs=tuple(self._lifted[x] if x in operands else x for x in node.inputs))
        source, *indices = node.inputs
        rank = len(build.common_shape(indices))
        for dimension, index in enumerate(indices):
            if index in operands:
                indices[dimension] = self._lifted[index]
            elif self._is_by_edge(index, rank):
                indices[dimension] = self._grouped_index(index, source.shape[dimension])
        return replace(node, inputs=(source, *indices))

    def _is_by_edge(self, node: Node, rank: int) -> bool:
        return len(node.shape) == rank and node.shape[0] == self._edges

    def _is_grouped(self, index: Node) -> bool:
        return len(index.shape) == 1 and index in self._structural

    def _grouped_index(self, index: Node, extent: int) -> Node:
        if index is self.grouping.key and extent >= self.grouping.rows:
            return self._row
        if extent > np.iinfo(EDGE_NUMBER).max:
            return build.gather(index, build.cast(self.grouping.order, np.int64))
        return build.cast(self.grouping.indices.setdefault(index, _edge_numbers(self._edges)), np.int64)


def narrowed(index: Node) -> Node:
    """As an edge number. A gather would clamp it anyway."""
    limits = (build.literal(limit, np.int64) for limit in (-1, np.iinfo(EDGE_NUMBER).max))
    return build.cast(build.apply(OPERATORS["clip"], index, *limits), EDGE_NUMBER)


def _reduced(combiner: Combiner, operands: list[Node], offsets: Node) -> list[Node]:
    return [build.reduce_pieces(combiner, operands, [offsets], field) for field in range(len(operands))]
