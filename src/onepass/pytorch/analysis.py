"""What can be fused in an ATen graph, and what is cheaper to compute again than to keep."""

import operator
from collections.abc import Iterator

import torch
from torch import fx

from onepass.pytorch.aten.table import Role, operators, row_for
from onepass.pytorch.lowering import failure, is_selection, objection
from onepass.pytorch.metadata import example, is_tensor, likely, likely_bytes, operator_name

LONGEST_RECOMPUTATION = 16
"""In operators, or a value that every layer changes a little would be worked out from the start for each."""
_REPEATABLE = (Role.VIEW, Role.MAP, Role.GATHER)
_EQUALITIES = frozenset(operators("eq.Tensor ne.Tensor le.Tensor ge.Tensor"))
_EXACT = frozenset(
    "add sub rsub mul div neg abs relu leaky_relu maximum minimum clamp where masked_fill clone _to_copy cat".split()  # noqa: SIM905
)
"""Operators that give the same bits in any kernel, PyTorch's own included."""


class Analysis:
    def __init__(self, graph: fx.Graph, strict: bool = False) -> None:
        self._strict = strict
        self.roles: dict[fx.Node, Role] = {}
        """Of the nodes that can be fused. One that picks a result has the role of the operator."""
        self.objections: dict[fx.Node, str] = {}
        self.by_edge: set[fx.Node] = set()
        """Values with a row for each edge of a graph, which follow from values with one for each vertex."""
        self.cheap: set[fx.Node] = set()
        """Values that take less memory traffic to compute again than to store and load."""
        self._sources: dict[fx.Node, tuple[frozenset[fx.Node], int]] = {}
        for node in graph.nodes:
            if node.op == "call_function":
                self._visit(node)
        self.compared = self._compared(graph)
        """Values that must be computed only once. The gradient of a maximum, for one, looks for those very bits."""
        self.by_edge -= self.compared
        self.cheap -= self.compared

    def base(self, node: fx.Node) -> fx.Node:
        """What it is a view of, or itself."""
        while self.roles.get(node) is Role.VIEW:
            node = node.all_input_nodes[0]
        return node

    def stored_image(self, node: fx.Node) -> fx.Node | None:
        """That of a channels-last convolution. Computed in one kernel, it would keep the vectors off the channels."""
        if node in self.roles and node.target is torch.ops.aten.convolution.default:
            result = example(node)
            if likely(result.stride(1)) == 1 and likely(result.shape[1]) > 1:
                return self.base(node.all_input_nodes[0])
        return None

    def _visit(self, node: fx.Node) -> None:
        if node.target is operator.getitem:
            if role := self.roles.get(node.all_input_nodes[0]):
                self.roles[node] = role
            return
        if reason := self._objection(node):
            self.objections[node] = reason
            return
        row = row_for(node)
        assert row
        role = self.roles[node] = Role.FILTER if is_selection(node) else row.role
        if is_tensor(node) and role in (*_REPEATABLE, Role.REDUCTION):
            if self._is_by_edge(node):
                self.by_edge.add(node)
            if node in self.by_edge or (role in _REPEATABLE and self._is_cheap(node)):
                self.cheap.add(node)

    def _objection(self, node: fx.Node) -> str | None:
        try:
            return objection(node)
        except Exception as error:
            return failure(error, operator_name(node), self._strict)

    def _compared(self, graph: fx.Graph) -> set[fx.Node]:
        """The last inexact values before each test of equality between tensors."""
        reached, inexact = set[fx.Node](), set[fx.Node]()
        for node in reversed(graph.nodes):
            if node in reached and node in self.roles:
                if node.target is operator.getitem:
                    reached.update(node.all_input_nodes)
                elif self.roles[node] in (Role.VIEW, Role.GATHER) or operator_name(node) in _EXACT:
                    reached.update(_float_operands(node))
                else:
                    inexact.add(node)
            if node.target in _EQUALITIES:
                reached.update(_float_operands(node))
        return inexact

    def _is_by_edge(self, node: fx.Node) -> bool:
        operands, edges = list(_tensor_operands(node)), _rows(node)
        if self.roles[node] is Role.GATHER and edges > _rows(operands[0]):
            return True
        alike = [x for x in operands if _rows(x) == edges]
        others = [self.base(x) for x in alike if x not in self.by_edge]
        is_narrow = all(x.op == "placeholder" or likely_bytes(x) < likely_bytes(node) for x in others)
        return len(others) < len(alike) and is_narrow

    def _is_cheap(self, node: fx.Node) -> bool:
        if self.roles[node] is Role.VIEW:
            return False
        parts = [self._sources.get(x, (frozenset([x]), 0)) for x in map(self.base, _tensor_operands(node))]
        sources = frozenset[fx.Node]().union(*(part for part, _ in parts))
        length = 1 + sum(steps for _, steps in parts)
        # A source that would have to be stored for the purpose is written as well as read.
        traffic = sum(likely_bytes(x) * (1 + (x in self.roles)) for x in sources)
        if length <= LONGEST_RECOMPUTATION and traffic < 2 * likely_bytes(node):
            self._sources[node] = sources, length
        return node in self._sources


def mutates(node: fx.Node) -> bool:
    if isinstance(node.target, torch._ops.OpOverload):
        return bool(node.target._schema.is_mutable)
    return "mutation" in getattr(node.target, "__name__", "")  # As for a user's own Triton kernel.


def _tensor_operands(node: fx.Node) -> Iterator[fx.Node]:
    return filter(is_tensor, node.all_input_nodes)


def _float_operands(node: fx.Node) -> list[fx.Node]:
    return [x for x in _tensor_operands(node) if example(x).is_floating_point()]


def _rows(node: fx.Node) -> int:
    shape = example(node).shape
    return int(likely(shape[0])) if shape else 0
