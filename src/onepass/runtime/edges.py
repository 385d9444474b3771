"""Runs a graph that scatters over edges, and remembers their groupings for as long as the edges stay the same."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

from onepass.ir.graph import Graph, ancestry, graph_of
from onepass.ir.memo import cached_property
from onepass.ir.nodes import Const, Node
from onepass.passes.edges import Grouped, Grouping, group_edges, narrowed
from onepass.passes.share import share
from onepass.runtime import contents, sorting
from onepass.runtime.device import Array, Run, Target, device_of
from onepass.runtime.edge_lists import EdgeLists, Tokens
from onepass.runtime.template import Template, Watch

WIDE = 8
"""With this many values for each edge, grouping pays even for a single call."""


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

    def with_constants(self, constants: Sequence[bytes]) -> Run:
        bound: Callable[[Template], Run] = cache(lambda template: template.with_constants(constants))

        def run(*arrays: Array) -> tuple[Any, ...]:
            tokens = self._lists.recognise(arrays)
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

        return self._target.on_device(run)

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
        key = (self._question, *(tokens[place] for place in self.places), *(constants[slot] for slot in self._slots))
        memo = contents.memo(device_of(arrays[0]))
        found = memo.get(key)
        if found is None:
            found = derive()
            memo.put(key, found)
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
