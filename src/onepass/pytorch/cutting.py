"""Cuts an ATen graph into fused regions and the library calls between them."""

import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from networkx.utils import UnionFind
from torch import fx

from onepass.pytorch.analysis import Analysis
from onepass.pytorch.aten.table import Role
from onepass.pytorch.metadata import example, is_tensor, likely_bytes
from onepass.pytorch.stages import Stages

LARGE_OPERATION = 1 << 20
"""Bytes moved. From here on one operator gains, by writing to memory that is reused."""


@dataclass(frozen=True, slots=True)
class Region:
    inputs: tuple[fx.Node, ...]
    nodes: tuple[fx.Node, ...]
    """In the graph's order. A view, or a value that is cheap to compute, may be in several regions."""
    outputs: tuple[fx.Node, ...]
    operations: int
    eager_bytes: int
    """What its operators would read and write one by one."""

    @property
    def is_worth_fusing(self) -> bool:
        return self.operations > 1 or self.eager_bytes >= LARGE_OPERATION


def cut(graph: fx.Graph, analysis: Analysis) -> list[Region | fx.Node]:
    """Regions and library calls, in running order."""
    return _Cutter(graph, analysis).steps()


def eager_bytes(node: fx.Node) -> int:
    return sum(map(likely_bytes, (node, *node.all_input_nodes)))


class _Cutter:
    def __init__(self, graph: fx.Graph, analysis: Analysis) -> None:
        self._analysis, self._stages = analysis, Stages(graph, analysis)
        self._places = {node: place for place, node in enumerate(graph.nodes)}
        self._stored = set(self._stages.updates)
        for node in graph.nodes:
            if node not in analysis.roles and node not in self._stages.updates:
                self._stored.update(map(analysis.base, node.all_input_nodes))
            elif image := analysis.stored_image(node):
                self._stored.add(image)

    def steps(self) -> list[Region | fx.Node]:
        staged = defaultdict(list)
        for node, stage in self._stages.of.items():
            staged[stage].append(node)
        steps: list[Region | fx.Node] = []
        for stage, nodes in sorted(staged.items(), reverse=True):  # A later stage says what an earlier must store.
            steps += reversed(nodes if stage % 2 else list(self._regions(stage, nodes)))
        return steps[::-1]

    def _regions(self, stage: int, nodes: Sequence[fx.Node]) -> Iterator[Region]:
        """Work that shares no tensor is a region of its own, so that alike layers find each other's plans."""
        roots = [node for node in nodes if node in self._stored]
        members, groups, pending = set(roots), UnionFind(roots), list(roots)
        while pending:
            node = pending.pop()
            for x in node.all_input_nodes:
                if not self._is_computed_in(stage, x):
                    self._stored.add(x)
                elif x not in members:
                    members.add(x)
                    pending.append(x)
                if x in members or is_tensor(x):
                    groups.union(node, x)
        updated = {example(node).device for node in self._stages.updates.intersection(roots)}
        groups.union(*[node for node in roots if example(node).device in updated])  # Any might read what is written.
        for group in sorted(groups.to_sets(), key=lambda group: max(map(self._places.__getitem__, group))):
            yield self._region(sorted(group & members, key=self._places.__getitem__), roots)

    def _is_computed_in(self, stage: int, node: fx.Node) -> bool:
        if self._analysis.roles.get(node) is Role.VIEW or self._stages.of.get(node) == stage:
            return True
        return self._stages.is_functional and node in self._analysis.cheap and node not in self._stored

    def _region(self, nodes: Sequence[fx.Node], roots: Sequence[fx.Node]) -> Region:
        members = set(nodes)
        inputs = dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in members)
        outputs = [node for node in roots if node in members and node not in self._stages.updates]
        work = [x for x in nodes if self._analysis.roles.get(x) is not Role.VIEW and x.target is not operator.getitem]
        return Region(tuple(inputs), tuple(nodes), tuple(outputs), len(work), sum(map(eager_bytes, work)))
