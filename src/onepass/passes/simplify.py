"""Rewrites that make a graph smaller without changing one bit of its values."""

from dataclasses import replace

from onepass.ir import build
from onepass.ir.graph import Graph, ancestry
from onepass.ir.index import ZERO, axes_for, every_position, substitute
from onepass.ir.nodes import Map, Node, Splice, View
from onepass.ir.operators import cast_to


def merge_views(node: Node) -> Node | None:
    """A view of a view is a view."""
    match node:
        case Node(View(outer), [Node(View(inner), [x]) as middle]):
            return build.view(x, node.shape, substitute(inner, dict(zip(axes_for(middle.shape), outer, strict=True))))
    return None


def drop_identity_view(node: Node) -> Node | None:
    """x[...] is x."""
    match node:
        case Node(View(position), [x]) if x.shape == node.shape and position == every_position(x.shape):
            return x
    return None


def pick_from_pair(node: Node) -> Node | None:
    """stack([a, b], -1)[..., 0] is a. Complex arithmetic is a chain of these, whose pairs must not be kept."""
    match node:
        case Node(View([*outer, last]), [Node(Splice([*spans, column]), [base, part], _, [*extents, 2])]) if (
            not last.terms and len(column) == 1 and list(map(len, spans)) == extents
        ):
            if last.offset in column:
                return build.view(part, node.shape, (*outer, ZERO))
            return replace(node, inputs=(base,))
    return None


def drop_whole_splice(node: Node) -> Node | None:
    """After x[...] = y, x is y."""
    match node:
        case Node(Splice(), [_, part]) if part.shape == node.shape:
            return part
    return None


def drop_overwritten_splice(node: Node) -> Node | None:
    """x[region] = a; x[region] = b is x[region] = b."""
    match node:
        case Node(Splice(region), [Node(Splice(earlier), [base, _]), part]) if region == earlier:
            return replace(node, inputs=(base, part))
    return None


def drop_round_trip(node: Node) -> Node | None:
    """A cast to a wider type of the same kind, and back, changes nothing."""
    match node:
        case Node(Map(back), [Node(Map(there), [x]) as wide]) if (
            (there, back) == (cast_to(wide.dtype), cast_to(x.dtype))
            and wide.dtype.kind == x.dtype.kind
            and wide.dtype.itemsize > x.dtype.itemsize
        ):
            return x
    return None


RULES = (merge_views, drop_identity_view, pick_from_pair, drop_whole_splice, drop_overwritten_splice, drop_round_trip)


def simplify(graph: Graph) -> Graph:
    new: dict[Node, Node] = {}
    for node in ancestry([*graph.inputs, *graph.roots]):
        inputs = tuple(new[x] for x in node.inputs)
        new[node] = _rewritten(node if inputs == node.inputs else replace(node, inputs=inputs))
    return graph.replaced(new)


def _rewritten(node: Node) -> Node:
    for rule in RULES:
        if simpler := rule(node):
            return _rewritten(simpler)
    return node
