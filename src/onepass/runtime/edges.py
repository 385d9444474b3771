"""Runs a graph that scatters over edges, and remembers their groupings for as long as the edges stay the same."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from onepass.ir import build
from onepass.ir.graph import Graph, ancestry, graph_of
from onepass.ir.memo import cached_property
from onepass.ir.nodes import Const, Node
from onepass.passes.edges import Grouped, Grouping, comparing, group_edges, narrowed
from onepass.passes.share import share
from onepass.runtime import contents, sorting
from onepass.runtime.device import Array, Run, Target, device_of
from onepass.runtime.driver import CheckFailed
from onepass.runtime.edge_lists import EdgeLists, Layout, Tokens, layout_of
from onepass.runtime.template import Template, Watch

WIDE = 8
"""With this many values for each edge, grouping pays even for a single call."""
NARROW, CACHED_EDGES = 2, 1 << 20
"""With no more values than this for each of more edges, fetching them out of order costs more than scattering."""


class EdgeTemplate:
    """Chooses on each call between ragged sweeps of whole rows, of pieces of rows, and a direct scatter."""

    def __init__(
        self, graph: Graph, grouped: Grouped, constants: Sequence[Node], target: Target, watch: Watch | None = None
    ) -> None:
        self._graph, self._target = graph, target
        self._compile = partial(Template, constants=constants, target=target, watch=watch)
        self._whole_rows = self._compile(grouped.graph)
        self.seconds = self._whole_rows.seconds
        derivation = partial(_Derivation, inputs=graph.inputs, constants=constants, target=target)
        self._checks = derivation((), grouped.checks, None)
        self._groupings = {x: derivation([x.key, *x.indices], (), x.rows) for x in grouped.groupings}
        self._lists = EdgeLists({place for derived in self._groupings.values() for place in derived.places}, target)
        self._is_wide = all(grouping.width >= WIDE for grouping in self._groupings)
        self._grouped, self._comparing = grouped, cache(self._compile_comparing)
        self._may_presume = not self._is_wide and not graph.updates
        read = set(ancestry(grouped.graph.roots))
        narrow = (x for x in self._groupings if x.width <= NARROW and x.key.size > CACHED_EDGES)
        self._reordering = [grouping for grouping in narrow if grouping.order in read]
        self._is_better_direct = False

    def with_constants(self, constants: Sequence[bytes]) -> Run:
        bound: Callable[[Template], Run] = cache(lambda template: template.with_constants(constants))

        def run(*arrays: Array) -> tuple[Any, ...]:
            if self._is_better_direct:
                return bound(self._direct)(*arrays)
            if self._may_presume and (presumed := self._presumed(arrays, constants)):
                template, extra = presumed
                with suppress(CheckFailed):
                    return bound(template)(*arrays, *extra)
            tokens = self._lists.recognise(arrays)
            if tokens is None and not self._is_wide:
                return bound(self._direct)(*arrays)
            self._checks.recall(arrays, tokens, constants, lambda: ())
            groups = {
                grouping: derived.recall(arrays, tokens, constants, partial(self._group, grouping))
                for grouping, derived in self._groupings.items()
            }
            if any(_is_shuffled(groups[grouping][1]) for grouping in self._reordering):
                self._is_better_direct = True
                return run(*arrays)  # This call too, so that its sums round as the next one's will.
            template = self._whole_rows
            if any(_has_pieces(*pair) for pair in groups.items()):
                template, groups = self._in_pieces, {x: _with_pieces(x, group) for x, group in groups.items()}
            return bound(template)(*arrays, *(array for group in groups.values() for array in group))

        return self._target.on_device(run)

    def _presumed(self, arrays: Sequence[Array], constants: Sequence[bytes]) -> tuple[Template, list[Array]] | None:
        """A run on the groups of the last call's edges, which compares the edges as it goes, and its extra inputs.

        With few values for each edge the comparison is much of the work, and it can use the time that gathers wait.
        """
        tokens, copies = self._lists.likely(arrays)
        if not copies or self._checks.known(arrays, tokens, constants) is None:
            return None
        extra: list[Array] = []
        for grouping, derived in self._groupings.items():
            group = derived.known(arrays, tokens, constants)
            if group is None or _has_pieces(grouping, group) or group[0][-1] != grouping.key.size:
                return None
            extra += group
        template = self._comparing(*((place, layout_of(copy)) for place, copy in copies.items()))
        return (template, [*extra, *copies.values()]) if template else None

    def _compile_comparing(self, *copies: tuple[int, Layout]) -> Template | None:
        graph = comparing(self._grouped, {self._graph.inputs[place]: build.array(*layout) for place, layout in copies})
        return self._compile(graph) if graph else None

    @cached_property
    def _direct(self) -> Template:
        return self._compile(self._graph)

    @cached_property
    def _in_pieces(self) -> Template:
        grouped = group_edges(self._graph, self._target.grouper.longest_piece, in_pieces=True)
        assert grouped
        return self._compile(grouped.graph)

    def _group(self, grouping: Grouping, keys: Array, *indices: Array) -> Sequence[Array]:
        grouper = self._target.grouper
        offsets, order = grouper.sort(keys, grouping.rows)
        group = [offsets, order, *(self._lists.reorder(index, order) for index in indices)]
        has_hub = (offsets[1:] - offsets[:-1]).max() > grouper.longest_row(len(keys), grouping.rows)
        return _with_pieces(grouping, group) if has_hub else group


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
        graph = graph_of([narrowed(index) for index in indices], checks)
        self._template = cache(lambda: Template(graph, constants, target))
        self._question = _interned((share(graph).key, purpose))
        self._slots = [constants.index(node) for node in ancestry(graph.roots) if isinstance(node.kind, Const)]
        self.places = [inputs.index(node) for node in graph.inputs]

    def recall(
        self,
        arrays: Sequence[Array],
        tokens: Tokens | None,
        constants: Sequence[bytes],
        finish: Callable[..., Sequence[Array]],
    ) -> Sequence[Array]:
        """What `finish` makes of the indices. Without tokens it is neither looked for nor remembered."""

        def derive() -> Sequence[Array]:
            run = self._template().with_constants(constants)
            return finish(*run(*(arrays[place] for place in self.places)))

        if tokens is None:
            return derive()
        found = self.known(arrays, tokens, constants)
        if found is None:
            found = derive()
            contents.memo(device_of(arrays[0])).put(self._key(tokens, constants), found)
        return found

    def known(self, arrays: Sequence[Array], tokens: Tokens, constants: Sequence[bytes]) -> Sequence[Array] | None:
        return contents.memo(device_of(arrays[0])).get(self._key(tokens, constants))

    def _key(self, tokens: Tokens, constants: Sequence[bytes]) -> contents.Key:
        return self._question, *(tokens[place] for place in self.places), *(constants[slot] for slot in self._slots)


@lru_cache(1024)
def _interned(key: Hashable) -> object:
    """Something as distinct as the key, and quicker to hash."""
    return object()


def _is_shuffled(order: Array) -> bool:
    """Whether edges that are grouped together mostly lay far apart. A GPU hides that."""
    middle = order[len(order) // 2 :][:1024]
    return isinstance(middle, np.ndarray) and bool(np.median(np.abs(np.diff(middle))) > 1024)


def _has_pieces(grouping: Grouping, group: Sequence[Array]) -> bool:
    return len(group) > len(grouping.inputs)


def _with_pieces(grouping: Grouping, group: Sequence[Array]) -> Sequence[Array]:
    if _has_pieces(grouping, group):
        return group
    return [*group, *sorting.cut_into_pieces(group[0], grouping.longest_piece, grouping.most_pieces)]
