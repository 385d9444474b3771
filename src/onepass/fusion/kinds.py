"""What the planner needs to know of each kind of node: what it combines, what it needs, and what it costs."""

from onepass.ir.build import scatter_parts
from onepass.ir.nodes import (
    Const,
    Filter,
    Gather,
    Iota,
    Law,
    Literal,
    Map,
    Node,
    Reduce,
    Scan,
    Scatter,
    Splice,
    View,
)


def needs_no_memory(node: Node) -> bool:
    return isinstance(node.kind, Const | Literal | Iota)


def takes_parameters(node: Node) -> bool:
    """Whether it does even as a step of a stage, where it is not read from memory."""
    return isinstance(node.kind, Const | Iota | Splice)


def combined_dimensions(node: Node) -> tuple[int, ...] | None:
    """Along which dimensions of its operands one element affects another; None if it is computed element by element."""
    match node.kind:
        case Reduce(_, dimensions):
            return dimensions
        case Scan(_, dimension) | Scatter(_, dimension):
            return (dimension,)
        case Filter():
            return (0,)
    return None


def initial_bins(node: Node) -> list[Node]:
    """For a scatter: the arrays that its bins start as, or as views of."""
    bins = scatter_parts(node)[0] if isinstance(node.kind, Scatter) else ()
    return [array for array in map(viewed, bins) if not needs_no_memory(array)]


def viewed(node: Node) -> Node:
    return node.inputs[0] if isinstance(node.kind, View) else node


def step_cost(node: Node) -> int:
    """Roughly, vector instructions for each element."""
    match node.kind:
        case Map(operator):
            return operator.cost
        case Splice() | Gather():
            return 3
        case Reduce(combiner):
            return max(combiner.cost // len(combiner.result), 1)
        case Scan(combiner):  # Each field is a stage of its own, and they share the work.
            return combiner.cost * (1 if combiner.law is Law.SEQUENTIAL else 5) // len(combiner.result) + 2
        case Scatter():
            return 24
        case Filter():
            return 4
    return 0
