"""Recognises edge lists by their contents, and the small kernels that this and grouping them take."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import TypeAlias

import numpy as np

from onepass.ir import build
from onepass.ir.graph import graph_of
from onepass.ir.nodes import DType, Node, Shape
from onepass.passes.edges import EDGE_NUMBER, any_of, differences
from onepass.runtime import contents
from onepass.runtime.device import HOST, Array, Run, Target, device_of
from onepass.runtime.template import Template

PATIENCE = 2
"""After this many new edge lists in a row, they are copied ever more rarely, to see if they have begun to stay."""
LONGEST_WAIT = 64
"""In calls, between such copies."""

Tokens: TypeAlias = Mapping[int, int]
"""For each edge list, by its place among the inputs, a number that stands for its contents."""
Layout: TypeAlias = tuple[DType, Shape, tuple[int, ...]]


def layout_of(array: Array) -> Layout:
    return array.dtype, array.shape, tuple(stride // array.itemsize for stride in array.strides)


class EdgeLists:
    def __init__(self, places: Collection[int], target: Target) -> None:
        self._places, self._target = sorted(places), target
        self._misses = 0
        self._compiled = cache(self._compile)

    def recognise(self, arrays: Sequence[Array]) -> Tokens | None:
        """None if nothing about these edges is worth remembering."""
        lists = {place: arrays[place] for place in self._places}
        capacity = contents.memo(device_of(arrays[0])).capacity
        if 2 * EDGE_NUMBER.itemsize * sum(x.size for x in lists.values()) > capacity:
            return None
        found = {place: contents.recognise(array, self._differ) for place, array in lists.items()}
        self._misses = misses = 0 if all(found.values()) else self._misses + 1
        is_time_to_look = misses.bit_count() == 1 or misses % LONGEST_WAIT == 0
        if misses > PATIENCE and not is_time_to_look:
            return None
        tokens = {place: found[place] or contents.remember(x, self._copy(x)) for place, x in lists.items()}
        return tokens if misses <= PATIENCE else None

    def likely(self, arrays: Sequence[Array]) -> tuple[Tokens, dict[int, Array]]:
        """The tokens that these have if they equal the copies given with them. No copies, unless that is likely."""
        found = {place: contents.likely(arrays[place]) for place in self._places if not self._misses}
        kept = {place: pair for place, pair in found.items() if pair}
        if len(kept) < len(self._places) or device_of(arrays[0]) != HOST:
            return {}, {}
        copies = {place: copy for place, (_, copy) in kept.items() if copy is not None}
        return {place: token for place, (token, _) in kept.items()}, copies

    def reorder(self, index: Array, order: Array) -> Array:
        return self._run(_reordered, index, order)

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
        result: Array = self._compiled(formula, *map(layout_of, arrays))(*arrays)[0]
        return result

    def _compile(self, formula: Callable[..., Node], *layouts: Layout) -> Run:
        inputs = [build.array(*layout) for layout in layouts]
        return Template(graph_of([formula(*inputs)], inputs=inputs), (), self._target).with_constants(())


def _reordered(values: Node, order: Node) -> Node:
    return build.gather(values, build.cast(order, np.int64))


def _narrow_copy(values: Node) -> Node:
    return build.cast(values, EDGE_NUMBER)


def _any_differs(values: Node, kept: Node) -> Node:
    return any_of(differences(values, kept))
