"""Runs a graph that scatters over edges, and remembers their groupings for as long as the edges stay the same."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from onepass.ir import build, combiners
from onepass.ir.graph import Graph, Result, ancestry
from onepass.ir.memo import cached_property
from onepass.ir.nodes import Const, DType, Input, Node, Shape
from onepass.ir.operators import BOOL, OPERATORS
from onepass.passes.edges import EDGE_NUMBER, Grouped, Grouping, group_edges, narrowed
from onepass.passes.share import share
from onepass.runtime import contents, sorting
from onepass.runtime.contents import Array
from onepass.runtime.device import Run, Target
from onepass.runtime.template import Template

HUB_SHARE, HUB_PIECES = 32, 64
"""A row with more than a 32nd of the edges, and enough for this many pieces, would hold up the other threads."""
PATIENCE = 2
"""After this many new edge lists in a row, they are copied ever more rarely, to see if they have begun to stay."""
WIDE = 8
"""With this many values for each edge, grouping pays even for a single call."""

Tokens: TypeAlias = Mapping[int, int]
"""For each edge list, by its place among the inputs, a number that stands for its contents."""


class EdgeTemplate:
    def __init__(self, graph: Graph, grouped: Grouped, constants: Sequence[Node], target: Target, threads: int) -> None:
        self._graph, self._constants, self._target, self._threads = graph, constants, target, threads
        self._whole_rows = Template(grouped.graph, constants, target)
        self.seconds = self._whole_rows.seconds
        derivation = partial(_Derivation, inputs=graph.inputs, constants=constants, target=target)
        self._checks = derivation((), grouped.checks, None)
        self._groupings = {x: derivation([x.key, *x.indices], (), x.rows) for x in grouped.groupings}
        self._edge_lists = sorted({place for derived in self._groupings.values() for place in derived.places})
        self._is_wide = all(grouping.width >= WIDE for grouping in self._groupings)
        self._misses = 0
        self._chore = cache(self._new_chore)

    def with_constants(self, constants: Sequence[bytes]) -> Run:
        bound: Callable[[Template], Run] = cache(lambda template: template.with_constants(constants))

        def run(*arrays: Array) -> tuple[Any, ...]:
            tokens = self._recognise(arrays)
            if tokens is None and not self._is_wide:
                return bound(self._direct)(*arrays)
            self._checks.recall(arrays, tokens, constants, lambda: ())
            groups = {
                grouping: derived.recall(arrays, tokens, constants, partial(self._group, grouping))
                for grouping, derived in self._groupings.items()
            }
            template = self._whole_rows
            if any(_has_pieces(*pair) for pair in groups.items()):
                template, groups = self._in_pieces, {x: _with_pieces(x, group) for x, group in groups.items()}
            return bound(template)(*arrays, *(array for group in groups.values() for array in group))

        return run

    @cached_property
    def _direct(self) -> Template:
        return Template(self._graph, self._constants, self._target)

    @cached_property
    def _in_pieces(self) -> Template:
        grouped = group_edges(self._graph, in_pieces=True)
        assert grouped
        return Template(grouped.graph, self._constants, self._target)

    def _recognise(self, arrays: Sequence[Array]) -> Tokens | None:
        """None if nothing about these edges is worth remembering."""
        lists = {place: arrays[place] for place in self._edge_lists}
        if 2 * EDGE_NUMBER.itemsize * sum(x.size for x in lists.values()) > contents.memo().capacity:
            return None
        found = {place: contents.recognise(array, self._differ) for place, array in lists.items()}
        self._misses = misses = 0 if all(found.values()) else self._misses + 1
        if misses > PATIENCE and misses.bit_count() > 1 and misses % 64:
            return None
        tokens = {place: found[place] or contents.remember(x, self._copy(x)) for place, x in lists.items()}
        return tokens if misses <= PATIENCE else None

    def _group(self, grouping: Grouping, keys: Array, *indices: Array) -> Sequence[Array]:
        offsets, order = sorting.sort(keys, grouping.rows, self._threads)
        group = [offsets, order, *(self._run(_reordered, index, order) for index in indices)]
        has_hub = np.diff(offsets).max() > max(len(keys) // HUB_SHARE, HUB_PIECES * grouping.longest_piece)
        return _with_pieces(grouping, group) if has_hub else group

    def _differ(self, array: Array, kept: Array) -> bool:
        return bool(self._run(_any_differs, array, kept))

    def _copy(self, array: Array) -> Array:
        """In half the memory if that loses nothing, which makes every comparison quicker."""
        if array.itemsize > EDGE_NUMBER.itemsize and not self._differ(array, narrow := self._run(_narrow_copy, array)):
            return narrow
        return array.copy()

    def _run(self, formula: Callable[..., Node], *arrays: Array) -> Array:
        layouts = ((x.dtype, x.shape, tuple(stride // x.itemsize for stride in x.strides)) for x in arrays)
        result: Array = self._chore(formula, *layouts)(*arrays)[0]
        return result

    def _new_chore(self, formula: Callable[..., Node], *layouts: tuple[DType, Shape, tuple[int, ...]]) -> Run:
        inputs = tuple(build.array(*layout) for layout in layouts)
        value = formula(*inputs)
        graph = Graph(inputs, (Result(value, tuple(range(len(value.shape)))),))
        return Template(graph, (), self._target).with_constants(())


class _Derivation:
    """Indices and checks that follow from the edge lists alone. Any function that asks the same shares the answer."""

    def __init__(
        self,
        indices: Sequence[Node],
        checks: Sequence[Node],
        purpose: Hashable,
        *,
        inputs: Sequence[Node],
        constants: Sequence[Node],
        target: Target,
    ) -> None:
        nodes = ancestry([*checks, *indices])
        read = tuple(node for node in nodes if isinstance(node.kind, Input))
        graph = Graph(read, tuple(Result(narrowed(index), (0,)) for index in indices), checks=tuple(checks))
        self._template = cache(lambda: Template(graph, constants, target))
        self._question = _interned((share(graph).key, purpose))
        self._slots = [constants.index(node) for node in nodes if isinstance(node.kind, Const)]
        self.places = [inputs.index(node) for node in read]

    def recall(
        self,
        arrays: Sequence[Array],
        tokens: Tokens | None,
        constants: Sequence[bytes],
        finish: Callable[..., Sequence[Array]],
    ) -> Sequence[Array]:
        key = tokens and (self._question, *map(tokens.get, self.places), *(constants[slot] for slot in self._slots))
        if (found := contents.memo().get(key) if key else None) is None:
            found = finish(*self._template().with_constants(constants)(*(arrays[place] for place in self.places)))
            if key:
                contents.memo().put(key, found)
        return found


@lru_cache(1024)
def _interned(key: Hashable) -> object:
    """Something as distinct as the key, and quicker to hash."""
    return object()


def _has_pieces(grouping: Grouping, group: Sequence[Array]) -> bool:
    return len(group) > len(grouping.inputs)


def _with_pieces(grouping: Grouping, group: Sequence[Array]) -> Sequence[Array]:
    if _has_pieces(grouping, group):
        return group
    return [*group, *sorting.cut_into_pieces(group[0], grouping.longest_piece, grouping.most_pieces)]


def _reordered(values: Node, order: Node) -> Node:
    return build.gather(values, build.cast(order, np.int64))


def _narrow_copy(values: Node) -> Node:
    return build.cast(values, EDGE_NUMBER)


def _any_differs(values: Node, kept: Node) -> Node:
    differs = build.apply(OPERATORS["not_equal"], values, build.cast(kept, values.dtype))
    return build.reduce(combiners.of_ufunc("bitwise_or", BOOL), [differs], range(len(values.shape)))
