"""An immutable list of edges. Since nothing can change it, what is worked out from it never needs checking again."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from onepass.frontend import foreign
from onepass.frontend.boundary import reflection
from onepass.frontend.boundary.proxy import handler_of
from onepass.frontend.tracing.places import is_cupy
from onepass.runtime import cuda
from onepass.runtime.contents import freeze
from onepass.runtime.device import Array, module_of


def _derived(compute: Callable[[Graph], Any]) -> Any:
    """A property that is computed once. To a trace it is a plain attribute."""
    name = compute.__name__

    def get(graph: Graph) -> Any:
        if name not in vars(graph):
            vars(graph)[name] = compute(graph)
        return vars(graph)[name]

    reflection.REPLACEMENTS[id(get)] = lambda membrane, proxy: membrane.attribute(handler_of(proxy).ref, name, name)
    return property(get, doc=compute.__doc__)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Graph:
    """Edge `i` goes from vertex `src[i]` to vertex `dst[i]`. Edges keep their order, and may repeat or be loops.

    `num_nodes` is by default one more than the largest id. For a bipartite graph it is a pair, the numbers of sources
    and of destinations. The edges are copied, and stay on the device that they came from.
    """

    src: Array
    dst: Array
    num_nodes: int | tuple[int, int]

    def __init__(self, src: Any, dst: Any, num_nodes: int | tuple[int, int] | None = None) -> None:
        src, dst = _edge_arrays(src, dst)
        if num_nodes is None:
            num_nodes = max(int(src.max()) + 1, int(dst.max()) + 1, 0) if len(src) else 0
        num_nodes = _vertex_counts(num_nodes)
        src, dst = _within(src, dst, num_nodes)
        vars(self).update(src=freeze(src), dst=freeze(dst), num_nodes=num_nodes)

    @classmethod
    def from_scipy(cls, matrix: Any) -> Graph:
        """An edge from `i` to `j` for each stored `matrix[i, j]`, in the order of `matrix.tocoo().data`.

        A matrix that is not square gives a bipartite graph.
        """
        if not hasattr(matrix, "tocoo") or matrix.ndim != 2:
            raise TypeError(f"from_scipy needs a two-dimensional sparse matrix, not this {type(matrix).__name__}")
        entries, (rows, columns) = matrix.tocoo(), matrix.shape
        return cls(entries.row, entries.col, rows if rows == columns else (rows, columns))

    @classmethod
    def from_networkx(cls, graph: Any) -> Graph:
        """Vertices and edges are numbered in the order of `graph.nodes` and `graph.edges`.

        If it is undirected, the same edges then follow in reverse, but for loops.
        """
        if not hasattr(graph, "is_directed"):
            raise TypeError(f"from_networkx needs a NetworkX graph, not {type(graph).__name__}")
        ids = {node: number for number, node in enumerate(graph.nodes)}
        pairs = np.array([(ids[a], ids[b]) for a, b in graph.edges()], np.int64).reshape(-1, 2)
        if not graph.is_directed():
            pairs = np.concatenate([pairs, pairs[pairs[:, 0] != pairs[:, 1], ::-1]])
        return cls(pairs[:, 0], pairs[:, 1], len(ids))

    @_derived
    def num_edges(self) -> int:
        return len(self.src)

    @_derived
    def num_sources(self) -> int:
        return _sides(self.num_nodes)[0]

    @_derived
    def num_destinations(self) -> int:
        return _sides(self.num_nodes)[1]

    @_derived
    def is_bipartite(self) -> bool:
        return isinstance(self.num_nodes, tuple)

    @_derived
    def in_degrees(self) -> Array:
        return freeze(_histogram(self.dst, self.num_destinations))

    @_derived
    def out_degrees(self) -> Array:
        return freeze(_histogram(self.src, self.num_sources))

    @_derived
    def reversed(self) -> Graph:
        """The same edges in the same order, each turned around. Nothing is copied or grouped again."""
        counts = self.num_nodes
        return _of_owned(self.dst, self.src, counts[::-1] if isinstance(counts, tuple) else counts)

    def add_edges(self, src: Any, dst: Any) -> Graph:
        """A graph with these edges after the present ones."""
        xp = module_of(self.src)
        src, dst = map(xp.asarray, _within(*_edge_arrays(src, dst), self.num_nodes))
        ends = freeze(xp.concatenate([self.src, src])), freeze(xp.concatenate([self.dst, dst]))
        return self._hand_down(_of_owned(*ends, self.num_nodes), operator.add, src, dst)

    def remove_edges(self, edges: Any) -> Graph:
        """A graph without the edges that have these numbers, or where this mask is true. The rest keep their order."""
        xp, chosen = module_of(self.src), _as_array(edges)
        if chosen.dtype != bool:
            chosen = _ids(chosen, "edges")
            _check_range(chosen, self.num_edges, "edges", "edges")
        elif chosen.shape != self.src.shape:
            raise ValueError(f"the mask has shape {chosen.shape}, but the graph has {self.num_edges} edges")
        kept = xp.ones(self.num_edges, bool)
        kept[xp.asarray(chosen)] = False
        removed = xp.flatnonzero(~kept)
        new = _of_owned(freeze(self.src[kept]), freeze(self.dst[kept]), self.num_nodes)
        return self._hand_down(new, operator.sub, self.src[removed], self.dst[removed])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.src, self.dst, self.num_nodes)

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges})"

    def _hand_down(self, new: Graph, change: Callable[[Array, Array], Array], src: Array, dst: Array) -> Graph:
        """Correct what is known of this graph by the edges that differ, in place of going through all the others."""
        for name, ids in (("out_degrees", src), ("in_degrees", dst)):
            if (degrees := vars(self).get(name)) is not None:
                vars(new)[name] = freeze(change(degrees, _histogram(ids, len(degrees))))
        return new


def _of_owned(src: Array, dst: Array, num_nodes: int | tuple[int, int]) -> Graph:
    graph = object.__new__(Graph)
    vars(graph).update(src=src, dst=dst, num_nodes=num_nodes)
    return graph


def _histogram(ids: Array, count: int) -> Array:
    xp = module_of(ids)
    found: Array = xp.bincount(ids, minlength=count) if len(ids) else xp.zeros(count, np.int64)
    return found


def _as_array(given: Any) -> Any:
    if foreign.has_foreign_arrays((given,), {}):
        return cuda.required("cupy").from_dlpack(given)
    return given if is_cupy(given) else np.asarray(given)


def _ids(array: Array, name: str) -> Array:
    if array.ndim != 1:
        raise ValueError(f"{name} must be a vector, but has shape {array.shape}")
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"{name} must hold integers, not {array.dtype}")
    return array if array.size else array.astype(np.int64)


def _edge_arrays(src: Any, dst: Any) -> tuple[Array, Array]:
    src, dst = _ids(_as_array(src), "src"), _ids(_as_array(dst), "dst")
    if len(src) != len(dst):
        raise ValueError(f"src and dst must have the same length, but have {len(src)} and {len(dst)}")
    if is_cupy(src) != is_cupy(dst):
        raise TypeError("src and dst must be on the same device")
    return src, dst


def _vertex_counts(given: Any) -> int | tuple[int, int]:
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    counts = tuple(given) if is_pair else (given,)
    if not all(isinstance(count, int | np.integer) for count in counts):
        raise TypeError(f"num_nodes must be an integer or a pair of integers, not {given!r}")
    if min(counts) < 0:
        raise ValueError(f"num_nodes must not be negative, but is {given!r}")
    return (int(counts[0]), int(counts[1])) if is_pair else int(given)


def _sides(num_nodes: int | tuple[int, int]) -> tuple[int, int]:
    return num_nodes if isinstance(num_nodes, tuple) else (num_nodes, num_nodes)


def _within(src: Array, dst: Array, num_nodes: int | tuple[int, int]) -> tuple[Array, Array]:
    """Checked copies, in the narrowest dtype that kernels index with."""
    sides = _sides(num_nodes)
    units = ("sources", "destinations") if isinstance(num_nodes, tuple) else ("vertices", "vertices")
    for check in zip((src, dst), sides, ("src", "dst"), units, strict=True):
        _check_range(*check)
    dtype = np.int32 if max(sides) <= np.iinfo(np.int32).max else np.int64
    return src.astype(dtype), dst.astype(dtype)


def _check_range(ids: Array, count: int, name: str, unit: str) -> None:
    if len(ids) and (int(ids.min()) < 0 or int(ids.max()) >= count):
        place = int(((ids < 0) | (ids >= count)).argmax())
        raise IndexError(f"{name}[{place}] is {int(ids[place])}, which is out of range for a graph with {count} {unit}")
