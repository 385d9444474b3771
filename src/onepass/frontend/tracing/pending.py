"""What happens to the pending values when some of them are evaluated."""

from collections.abc import Container, Iterable, Sequence

from onepass.fusion.updates import MOST_REGIONS
from onepass.ir.graph import ancestry
from onepass.ir.nodes import Input, Map, Node, Scatter, Splice, View

_CHEAP = 16  # Vector instructions for each element.
_SHORT = 64  # Nodes.


def worth_keeping(roots: Sequence[Node], live: Container[Node]) -> list[Node]:
    """The live values that are computed on the way to the roots, and are better stored than computed again."""
    kept: dict[Node, None] = {}
    wanted = set(roots)
    for node in ancestry(roots):
        if node.inputs and node in live and node not in wanted and not is_cheap_expansion(node, kept):
            kept[node] = None
    return list(kept)


def is_cheap_expansion(value: Node, stored: Container[Node]) -> bool:
    """Whether a value is much larger than all that it reads, and takes little arithmetic, as an outer sum does."""
    if isinstance(value.kind, Splice):
        return False  # It is being filled in, and would grow with each assignment.
    nodes, read, work = [value], 0, 0
    for node in nodes:
        if node in stored or isinstance(node.kind, Input):
            read += node.size
            continue
        if isinstance(node.kind, Map):
            work += node.kind.operator.cost * node.size
        elif not isinstance(node.kind, View | Splice):
            work += max((operand.size for operand in node.inputs), default=0)
        nodes += [operand for operand in dict.fromkeys(node.inputs) if operand not in nodes]
        if len(nodes) > _SHORT or work > _CHEAP * value.size:
            return False
    return 4 * read <= value.size


def is_small_scatter(value: Node) -> bool:
    kind = value.kind
    return isinstance(kind, Scatter) and len(kind.combiner.identity) == 1 and 16 * value.inputs[0].size < value.size


def patched_input(value: Node) -> Node | None:
    """The input of which a value changes so little that writing in place beats a copy, even through a temporary."""
    regions, base = {}, value
    if is_small_scatter(value):
        return value.inputs[-1] if isinstance(value.inputs[-1].kind, Input) else None
    while isinstance(base.kind, Splice):
        regions[base.kind.region], base = base.inputs[1].size, base.inputs[0]
    is_small = 0 < len(regions) <= MOST_REGIONS and 2 * sum(regions.values()) < base.size
    return base if is_small and isinstance(base.kind, Input) else None


def substitute(roots: Iterable[Node], new: dict[Node, Node]) -> None:
    """Extend a replacement of some nodes to all that depend on them, as far as the roots."""
    for node in ancestry(roots, new.__contains__):
        if node not in new:
            new[node] = node.with_inputs([new[operand] for operand in node.inputs])
