"""The decorator, and what a vertex program is given: a vertex, its edges, and their two ends."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from onepass.frontend import foreign, purity
from onepass.frontend.arrays import dispatch
from onepass.frontend.arrays.array import Lazy
from onepass.frontend.boundary import reflection
from onepass.frontend.decorator import Jitted
from onepass.frontend.graphs import values
from onepass.frontend.graphs.batching import Batch, astype, create, repeated
from onepass.frontend.graphs.graph import Graph
from onepass.frontend.graphs.values import End, Value
from onepass.frontend.tracing.places import is_cupy
from onepass.frontend.tracing.trace import active
from onepass.frontend.trees import leaves, rebuilt

Function: TypeAlias = Callable[..., Any]
Features: TypeAlias = Mapping[str, Any]


def vertex_program(function: Function | None = None, /, *, strict: bool = False) -> Function:
    """Run a function of one vertex for all the vertices of a graph. It is compiled as `jit` would, with `strict`.

    It is called with a `Graph` in the place of the vertex, and with features by name in the dicts `nodes=` and
    `edges=`. Any other arguments are shared by all vertices. Each result has a row for each vertex, or for each edge.
    """
    if function is None:
        return functools.partial(vertex_program, strict=strict)
    if not callable(function):
        raise TypeError(f"vertex_program needs a function, not {type(function).__name__}")
    return VertexProgram(functools.update_wrapper(functools.partial(_expand, function), function, updated=()), strict)


class VertexProgram(Jitted):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if "torch" in sys.modules and foreign.involves_pytorch(args, kwargs):
            from onepass.pytorch.vertex_programs import on_tensors

            return on_tensors(self, args, kwargs)
        return super().__call__(*args, **kwargs)


def _made_in_trace(_: Any, function: Function | None = None, /, *, strict: bool = False) -> Function:
    return functools.partial(_expand, function) if function is not None else functools.partial(_made_in_trace, _)


reflection.REPLACEMENTS[id(vertex_program)] = _made_in_trace


@purity.transparent
def _expand(
    function: Function, /, *args: Any, nodes: Features | None = None, edges: Features | None = None, **kwargs: Any
) -> Any:
    place = next((place for place, x in enumerate(args) if issubclass(reflection.real_type(x), Graph)), None)
    if place is None:
        raise TypeError("a vertex program needs a onepass.Graph as a positional argument, in the place of its vertex")
    scope = _Scope(args[place], nodes, edges)
    token = dispatch.interceptor.set(values.perform)
    try:
        result = function(*args[:place], Vertex(scope), *args[place + 1 :], **kwargs)
    finally:
        dispatch.interceptor.reset(token)
    return rebuilt(result, [scope.result(x) for _, x in leaves(result)])


class _Scope:
    """One call's graph and features."""

    def __init__(self, graph: Any, nodes: Features | None, edges: Features | None) -> None:
        self.graph = graph
        self.sources, self.destinations = End(graph, is_source=True), End(graph, is_source=False)
        self._side: End | None = None
        self._nodes, self._edges = _named("nodes", nodes, Vertex), _named("edges", edges, Edges)
        for name, feature in self._edges.items():
            self._edges[name] = _checked(feature, f"the edge feature {name!r}", len(graph.src), "edges")
        if not graph.is_bipartite:
            for name, feature in self._nodes.items():
                self._nodes[name] = _checked(feature, f"the vertex feature {name!r}", self.sources.count, "vertices")

    def side(self, wanted: End | None = None) -> End:
        """The end at which the vertex is. Only a bipartite graph has to keep to one."""
        if not self.graph.is_bipartite:
            return wanted or self.destinations
        self._side = self._side or wanted or self.destinations
        if wanted not in (None, self._side):
            raise ValueError(
                "a vertex of a bipartite graph has in-edges or out-edges, but not both; "
                "it is a destination unless v.out_edges is the first thing that the program reads"
            )
        return self._side

    def vertex_feature(self, name: str, end: End) -> Any:
        if name in ("in_degree", "out_degree") and name not in self._nodes:
            counted = self.sources if name == "out_degree" else self.destinations
            is_other_side = self.graph.is_bipartite and counted is not end
            return np.zeros_like(end.degrees) if is_other_side else counted.degrees
        if name == "id" and name not in self._nodes:
            return create(np.arange, end.ids, end.count)
        feature = _found(self._nodes, name, "vertex", "nodes")
        if not self.graph.is_bipartite:
            return feature
        if isinstance(feature, tuple) and len(feature) == 2:
            feature = feature[0 if end.is_source else 1]
        unit = "sources" if end.is_source else "destinations"
        return _checked(feature, f"the vertex feature {name!r}", end.count, unit)

    def edge_feature(self, name: str) -> Any:
        return _found(self._edges, name, "edge", "edges")

    def result(self, value: Any) -> Any:
        if isinstance(value, Vertex | Edges | Endpoint):
            raise TypeError("a vertex program must return values, not the vertex or its edges")
        if not isinstance(value, Value):
            return repeated(value, self.side().count, self.graph.src).array
        return value.by_edge(value.centre) if value.centre else value.array


class Vertex:
    """Its features are its attributes, and so are `id`, `in_degree` and `out_degree`."""

    __slots__ = ("_scope",)

    def __init__(self, scope: _Scope) -> None:
        self._scope = scope

    @property
    def in_edges(self) -> Edges:
        return Edges(self._scope, self._scope.side(self._scope.destinations))

    @property
    def out_edges(self) -> Edges:
        return Edges(self._scope, self._scope.side(self._scope.sources))

    def __getattr__(self, name: str) -> Value:
        return Value(self._scope.vertex_feature(name, self._scope.side()))


class Endpoint:
    """The source or the destination of each edge, with the same features as a vertex."""

    __slots__ = ("_centre", "_end", "_scope")

    def __init__(self, scope: _Scope, centre: End, end: End) -> None:
        self._scope, self._centre, self._end = scope, centre, end

    def __getattr__(self, name: str) -> Value:
        if name in ("in_edges", "out_edges"):
            raise AttributeError(f"a neighbour has no .{name}; to go two hops, give this program's result to another")
        return Value(self._scope.vertex_feature(name, self._end), self._centre, self._end)


class Edges:
    """The in-edges or the out-edges of the vertex. Their features are its attributes."""

    __slots__ = ("_centre", "_scope")

    def __init__(self, scope: _Scope, centre: End) -> None:
        self._scope, self._centre = scope, centre

    @property
    def src(self) -> Endpoint:
        return Endpoint(self._scope, self._centre, self._scope.sources)

    @property
    def dst(self) -> Endpoint:
        return Endpoint(self._scope, self._centre, self._scope.destinations)

    def sum(self, value: Any) -> Value:
        """Zero for a vertex with no edges. The dtype is that of `np.sum`."""
        terms = self._terms(value)
        dtype = np.zeros(0, terms.dtype).sum().dtype
        return Value(astype(self._total(terms, dtype), dtype))

    def mean(self, value: Any, empty: Any = 0) -> Value:
        """`empty` is for a vertex with no edges. The dtype is that of `np.mean`."""
        terms = self._terms(value)
        dtype = np.dtype(np.float64) if terms.dtype.kind in "biu" else terms.dtype
        total = self._total(terms, dtype)
        count = astype(np.maximum(self._centre.degrees, 1), total.dtype)
        return self._or_else(astype(total / Batch(count).padded(total.ndim - 1), dtype), empty)

    def max(self, value: Any, empty: Any = 0) -> Value:
        """`empty` is for a vertex with no edges."""
        terms = self._terms(value)
        return self._or_else(self._scattered(np.maximum, _limits(terms.dtype)[0], terms), empty)

    def min(self, value: Any, empty: Any = 0) -> Value:
        """`empty` is for a vertex with no edges."""
        terms = self._terms(value)
        return self._or_else(self._scattered(np.minimum, _limits(terms.dtype)[1], terms), empty)

    def __getattr__(self, name: str) -> Value:
        return Value(self._scope.edge_feature(name), self._centre)

    def _terms(self, value: Any) -> Any:
        if isinstance(value, Value):
            return value.by_edge(self._centre)
        return repeated(value, len(self._centre.ids), self._centre.ids).array

    def _total(self, terms: Any, dtype: np.dtype[Any]) -> Any:
        """Half-precision terms are added in single precision, or a hub's total would stop growing."""
        return self._scattered(np.add, 0, astype(terms, np.float32 if dtype.itemsize == 2 else dtype))

    def _scattered(self, ufunc: np.ufunc, identity: Any, terms: Any) -> Any:
        ids = self._centre.ids
        bins = create(np.full, ids, (self._centre.count, *terms.shape[1:]), identity, terms.dtype)
        if terms.size:
            ufunc.at(bins, ids, terms)
        return bins

    def _or_else(self, totals: Any, empty: Any) -> Value:
        linked = Value(self._centre.degrees > 0)
        otherwise = totals.dtype.type(0) if type(empty) is int and empty == 0 else empty
        result: Value = values.perform(np.where, (linked, Value(totals), otherwise), {})
        return result


def _limits(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


def _named(argument: str, features: Features | None, owner: type) -> dict[str, Any]:
    if features is not None and not issubclass(kind := reflection.real_type(features), Mapping):
        raise TypeError(f"{argument}= must be a dict of features by name, not {kind.__name__}")
    named = {} if features is None else dict(features)
    if taken := [name for name in named if hasattr(owner, name)]:
        raise ValueError(f"{argument}= cannot have a feature named {taken[0]!r}, which has a meaning of its own")
    return named


def _found(features: Features, name: str, kind: str, argument: str) -> Any:
    if name not in features:
        given = ", ".join(map(repr, features)) or "none"
        raise AttributeError(f"there is no {kind} feature {name!r}; {argument}= has {given}")
    return features[name]


def _checked(feature: Any, description: str, count: int, unit: str) -> Any:
    if type(feature) is not Lazy and not is_cupy(feature):
        feature = dispatch.call(np.asarray, (feature,), {}) if active.get(None) else np.asarray(feature)
    if feature.shape[:1] != (count,):
        raise ValueError(f"{description} has shape {feature.shape}, but the graph has {count} {unit}")
    return feature
