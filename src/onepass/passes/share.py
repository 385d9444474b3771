"""Common subexpressions, and the key under which a graph's plan is cached."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from onepass.ir.graph import Graph, ancestry
from onepass.ir.nodes import Const, Input, Node


@dataclass(frozen=True, slots=True)
class Shared:
    graph: Graph = field(compare=False)
    constants: tuple[Node, ...] = field(compare=False)
    key: Hashable
    """Equal for graphs that differ only in the values of their constants."""


def share(graph: Graph) -> Shared:
    """Drop dead nodes, and merge those that compute the same value.

    Every use of a constant gets a node of its own, so that two which happen to be equal do not change the key.
    """
    numbers: dict[Node, int] = {}
    constants: list[Node] = []
    structure: list[Hashable] = []
    new: dict[Node, Node] = {}
    seen: dict[Hashable, Node] = {}

    def use(node: Node) -> Node:
        if type(node.kind) is not Const:
            return new[node]
        constants.append(Node(node.kind, (), node.dtype, ()))
        return constants[-1]

    for node in ancestry([*graph.inputs, *graph.roots]):
        kind = node.kind
        if type(kind) is Const:
            continue
        meaning = (kind, node.dtype, node.shape, *[new.get(x) or (x.kind, x.dtype) for x in node.inputs])
        if type(kind) is Input or (twin := seen.get(meaning)) is None:
            twin = seen[meaning] = Node(kind, tuple([use(x) for x in node.inputs]), node.dtype, node.shape)
            numbers[twin] = len(numbers)
            structure.append((kind, node.dtype, node.shape, *[numbers.get(x, x.dtype.char) for x in twin.inputs]))
        new[node] = twin
    new |= {root: use(root) for root in dict.fromkeys(graph.roots)}

    shared = graph.replaced(new)
    slots = {constant: -1 - slot for slot, constant in enumerate(constants)}
    key = (
        tuple(structure),
        tuple([(numbers.get(root, slots.get(root)), root.dtype) for root in shared.roots]),
        tuple([result.order for result in shared.results]),
        tuple([numbers[update.target] for update in shared.updates]),
    )
    return Shared(shared, tuple(constants), key)
