"""A huge product that two or three kernels read is computed again in each, rather than stored."""

from dataclasses import replace

from onepass.fusion.context import Budget
from onepass.fusion.plan import Kernel, Plan
from onepass.ir.graph import Graph, ancestry
from onepass.ir.nodes import Map, Node, Reduce, View
from onepass.ir.products import is_matrix_product, sizes

MOST_READERS, MOST_TERMS = 3, 256
QUICK_TERMS, CACHED_BYTES = 32, 8 << 20
"""With so few terms, multiplying again is as quick as a trip to memory."""


def with_products_repeated(graph: Graph, plan: Plan, budget: Budget) -> Graph | None:
    """The graph with a copy of each such product, and of the maps that follow it, for each kernel that reads them."""
    nodes, huge = ancestry([*graph.inputs, *graph.roots]), set[Node]()
    for node in nodes:
        follows = isinstance(node.kind, Map | View) and any(x in huge and x.size <= node.size for x in node.inputs)
        if follows or _is_worth_repeating(node, budget):
            huge.add(node)
    stored = huge.intersection(plan.temporaries)
    readers = [kernel for kernel in plan.kernels if any(read.node in stored for read in kernel.reads)]
    if not 0 < len(readers) <= MOST_READERS:
        return None
    home = {stage.node: kernel for kernel in readers for stage in kernel.stages}
    new: dict[Node, Node] = {}
    copies: dict[tuple[Kernel | None, Node], Node] = {}

    def inputs_for(kernel: Kernel | None, node: Node) -> tuple[Node, ...]:
        return tuple([copies.get((kernel, x), new[x]) for x in node.inputs])

    for node in nodes:
        new[node] = node.with_inputs(inputs_for(home.get(node), node))
        for kernel in readers if node in huge else ():
            if home.get(node) is not kernel:
                copies[kernel, node] = replace(node, inputs=inputs_for(kernel, node))
    repeated = graph.replaced(new)
    origins = {copy: graph.origins[node] for (_, node), copy in copies.items() if node in graph.origins}
    return replace(repeated, origins={**origins, **repeated.origins})


def _is_worth_repeating(node: Node, budget: Budget) -> bool:
    """With one axis of terms they are added in one order, so every copy has the same bits."""
    if not (isinstance(node.kind, Reduce) and len(node.kind.dimensions) == 1 and is_matrix_product(node)):
        return False
    rows, depth, columns = sizes(node)
    most_bytes = CACHED_BYTES if depth <= QUICK_TERMS else budget.most_stored_product
    return node.nbytes > most_bytes and depth <= min(MOST_TERMS, rows // 4, columns // 4)
