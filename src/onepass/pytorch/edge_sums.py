"""A sum over all edges, such as a parameter's gradient, joins the sweep over each vertex's edges.

That is sound only because every scatter here has checked its indices, and so drops no edge.
"""

from onepass.ir import build
from onepass.ir.graph import Graph, ancestry
from onepass.ir.nodes import Gather, Law, Node, Reduce, Scatter
from onepass.ir.products import is_contraction
from onepass.passes.edges import FEWEST_EDGES, FEWEST_FEATURES
from onepass.pytorch.aten.indexing import unexpanded
from onepass.pytorch.aten.table import along


def sum_by_vertex(graph: Graph) -> Graph:
    keys: dict[int, tuple[Node, int]] = {}
    for node in ancestry(graph.roots):
        if isinstance(node.kind, Scatter) and node.kind.dimension == 0:
            key = unexpanded(build.scatter_parts(node)[1][0], 0)
            if key and key.size >= max(FEWEST_EDGES, node.shape[0]):
                keys.setdefault(key.size, (key, node.shape[0]))

    def in_two_steps(node: Node) -> Node | None:
        match node:
            case Node(Reduce(combiner, (0, *_) as dimensions, is_ragged=False), [terms]) if terms.shape[0] in keys:
                key, vertices = keys[terms.shape[0]]
                is_wide = terms.size >= FEWEST_FEATURES * key.size and combiner.law is Law.COMMUTATIVE
                if is_wide and not is_contraction(node) and any(type(x.kind) is Gather for x in ancestry([terms])):
                    bins = build.broadcast(combiner.identity[0], (vertices, *terms.shape[1:]))
                    totals = build.scatter(combiner, [bins], [along(key, 0, len(terms.shape))], [terms])
                    return build.reduce(combiner, [totals], dimensions)
        return None

    return graph.rewritten(in_two_steps) if keys else graph
