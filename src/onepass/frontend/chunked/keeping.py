"""Which values get blocks of their own. Any other is computed again by each sweep that needs it."""

from collections.abc import Callable, Iterator, Sequence

from onepass.frontend.chunked.chunking import UNKNOWN
from onepass.ir.graph import ancestry
from onepass.ir.nodes import Map, Node, Splice

LONGEST_CHAIN = 96
"""Nodes. It bounds a kernel's code, and the halo of a stencil in a loop."""
MOST_REPEATS = 3
"""Sweeps that compute one value. Without a limit, each step of a loop would repeat all the steps before it."""


def worth_keeping(
    roots: Sequence[Node], is_stored: Callable[[Node], bool], is_barrier: Callable[[Node], bool]
) -> Iterator[Node]:
    """A barrier is stored in any case, and its users wait for a later sweep."""
    nodes = ancestry(roots, is_stored)
    largest = max([node.size for node in nodes if is_stored(node)], default=0)
    rounds: dict[Node, int] = {}
    last_use: dict[Node, int] = {}
    for node in nodes:
        operands = () if is_stored(node) else node.inputs
        latest = max([rounds[x] for x in operands], default=0)
        rounds[node] = latest + (bool(operands) and is_barrier(node))
        last_use |= {x: max(last_use.get(x, 0), latest) for x in operands}
    depth: dict[Node, int] = {}
    since: dict[Node, int] = {}
    for node in nodes:
        depth[node], since[node] = 0, rounds[node]
        if is_stored(node) or is_barrier(node) or not node.inputs:
            continue
        length = 1 + max(depth[x] for x in node.inputs)
        first = min(since[x] for x in node.inputs)
        is_repeated = last_use.get(node, 0) > rounds[node] >= first + MOST_REPEATS
        fits = isinstance(node.kind, Map | Splice) and node.size <= largest and max(node.shape, default=0) < UNKNOWN
        if fits and (is_repeated or length > LONGEST_CHAIN):
            yield node
        else:
            depth[node], since[node] = length, first
