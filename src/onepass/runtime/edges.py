"""Runs a graph that scatters over edges: grouped while the edges stay the same, and directly while they do not."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from onepass.ir import build, combiners
from onepass.ir.graph import Graph, Result, ancestry
from onepass.ir.memo import cached_property
from onepass.ir.nodes import Const, DType, Input, Node, Shape
from onepass.ir.operators import BOOL, OPERATORS
from onepass.passes.edges import EDGE_NUMBER, Grouped, Grouping, group_edges, longest_piece, narrowed
from onepass.passes.share import share
from onepass.runtime import contents, sorting
from onepass.runtime.contents import Array
from onepass.runtime.device import Run, Target
from onepass.runtime.template import Template

HUB_SHARE = 32
"""A row with more than this share of the edges would hold up the other threads."""
PATIENCE = 2
"""After this many new edge lists in a row, one is grouped only when it is seen again."""


class EdgeTemplate:
    def __init__(self, graph: Graph, grouped: Grouped, constants: Sequence[Node], target: Target, threads: int) -> None:
        self._graph, self._constants, self._target, self._threads = graph, constants, target, threads
        self._whole_rows = Template(grouped.graph, constants, target)
        self.seconds = self._whole_rows.seconds
        self._groupings = [(x, self._derivation([x.key, *x.indices], ())) for x in grouped.groupings]
        self._checks = self._derivation((), grouped.checks)
        self._edge_lists = sorted({place for _, derivation in self._groupings for place in derivation.places})
        self._misses = 0
        self._helper = cache(self._helper_for)

    def with_constants(self, constants: Sequence[bytes]) -> Run:
        bound = cache(lambda template: template.with_constants(constants))

        def run(*arrays: Array) -> tuple[Any, ...]:
            if (tokens := self._recognise(arrays)) is None:
                return bound(self._direct)(*arrays)  # type: ignore[no-any-return]
            self._checks.recall(arrays, tokens, constants, lambda: ())
            groups = [x.recall(arrays, tokens, constants, partial(self._group, y), y.rows) for y, x in self._groupings]
            if any(len(group) > len(y.inputs) for group, (y, _) in zip(groups, self._groupings, strict=True)):
                groups = [self._with_pieces(y, group) for group, (y, _) in zip(groups, self._groupings, strict=True)]
                return bound(self._in_pieces)(*arrays, *(x for group in groups for x in group))  # type: ignore[no-any-return]
            return bound(self._whole_rows)(*arrays, *(x for group in groups for x in group))  # type: ignore[no-any-return]

        return run

    @cached_property
    def _direct(self) -> Template:
        return Template(self._graph, self._constants, self._target)

    @cached_property
    def _in_pieces(self) -> Template:
        grouped = group_edges(self._graph, in_pieces=True)
        assert grouped
        return Template(grouped.graph, self._constants, self._target)

    def _derivation(self, values: Sequence[Node], checks: Sequence[Node]) -> "_Derivation":
        return _Derivation([*map(narrowed, values)], checks, self._graph.inputs, self._constants, self._target)

    def _recognise(self, arrays: Sequence[Array]) -> dict[int, int] | None:
        """A token for the contents of each edge list, or None if grouping them is unlikely to pay."""
        if 3 * sum(arrays[place].size for place in self._edge_lists) * EDGE_NUMBER.itemsize > contents.memo().capacity:
            return None
        found = {place: contents.recognise(arrays[place], self._differ) for place in self._edge_lists}
        self._misses = 0 if all(found.values()) else self._misses + 1
        is_patient = self._misses <= PATIENCE
        # Even a copy is a waste for edges that never return, so copies are made ever more rarely.
        if is_patient or self._misses.bit_count() == 1 or self._misses % 64 == 0:
            tokens = {x: token or contents.remember(arrays[x], self._copy(arrays[x])) for x, token in found.items()}
        return tokens if is_patient else None

    def _group(self, grouping: Grouping, keys: Array, *indices: Array) -> list[Array]:
        offsets, order = sorting.sort(keys, grouping.rows, self._threads)
        group = [offsets, order, *(self._run(_reordered, index, order) for index in indices)]
        has_hub = np.diff(offsets).max() > max(len(keys) // HUB_SHARE, 64 * longest_piece(len(keys), grouping.rows))
        return self._with_pieces(grouping, group) if has_hub else group

    def _with_pieces(self, grouping: Grouping, group: Sequence[Array]) -> list[Array]:
        if len(group) > len(grouping.inputs):
            return list(group)
        longest = longest_piece(grouping.key.size, grouping.rows)
        return [*group, *sorting.cut_into_pieces(group[0], longest, grouping.rows + grouping.key.size // longest)]

    def _differ(self, array: Array, kept: Array) -> bool:
        return bool(self._run(_any_differs, array, kept))

    def _copy(self, array: Array) -> Array:
        """In half the memory if that loses nothing, which makes every comparison quicker."""
        if array.itemsize > EDGE_NUMBER.itemsize:
            narrow = self._run(_narrow_copy, array)
            if not self._differ(array, narrow):
                return narrow
        return array.copy()

    def _run(self, formula: Callable[..., Node], *arrays: Array) -> Array:
        layouts = ((x.dtype, x.shape, tuple(stride // x.itemsize for stride in x.strides)) for x in arrays)
        result: Array = self._helper(formula, *layouts)(*arrays)[0]
        return result

    def _helper_for(self, formula: Callable[..., Node], *layouts: tuple[DType, Shape, tuple[int, ...]]) -> Run:
        inputs = tuple(build.array(*layout) for layout in layouts)
        value = formula(*inputs)
        graph = Graph(inputs, (Result(value, tuple(range(len(value.shape)))),))
        return Template(graph, (), self._target).with_constants(())


class _Derivation:
    """Values and checks that follow from the edge lists alone. Any function that asks the same shares the answer."""

    def __init__(
        self,
        values: Sequence[Node],
        checks: Sequence[Node],
        inputs: Sequence[Node],
        constants: Sequence[Node],
        target: Target,
    ) -> None:
        nodes = ancestry([*checks, *values])
        read = tuple(node for node in nodes if isinstance(node.kind, Input))
        self._graph = Graph(read, tuple(Result(value, (0,)) for value in values), checks=tuple(checks))
        self._constants, self._target, self._key = constants, target, share(self._graph).key
        self.places = [inputs.index(node) for node in read]
        self._slots = [constants.index(node) for node in nodes if isinstance(node.kind, Const)]

    def recall(
        self,
        arrays: Sequence[Array],
        tokens: dict[int, int],
        constants: Sequence[bytes],
        finish: Callable[..., Sequence[Array]],
        purpose: Hashable = None,
    ) -> Sequence[Array]:
        key = self._number, purpose, *(tokens[x] for x in self.places), *(constants[slot] for slot in self._slots)
        if (found := contents.memo().get(key)) is None:
            found = finish(*self._template.with_constants(constants)(*(arrays[place] for place in self.places)))
            contents.memo().put(key, found)
        return found

    @cached_property
    def _number(self) -> Hashable:
        return _interned(self._key)

    @cached_property
    def _template(self) -> Template:
        return Template(self._graph, self._constants, self._target)


@lru_cache(1024)
def _interned(key: Hashable) -> object:
    """Something as distinct as the key, and quicker to hash."""
    return object()


def _reordered(values: Node, order: Node) -> Node:
    return build.gather(values, build.cast(order, np.int64))


def _narrow_copy(values: Node) -> Node:
    return build.cast(values, EDGE_NUMBER)


def _any_differs(values: Node, kept: Node) -> Node:
    differs = build.apply(OPERATORS["not_equal"], values, build.cast(kept, values.dtype))
    return build.reduce(combiners.of_ufunc("bitwise_or", BOOL), [differs], range(len(values.shape)))
