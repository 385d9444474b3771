"""Rewrites that make a graph smaller without changing one bit of its values."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from onepass.ir import build
from onepass.ir.graph import Graph, Update, ancestry
from onepass.ir.index import ZERO, Position, axes_for, every_position, is_intricate, row_major_strides, substitute
from onepass.ir.nodes import Input, Map, Node, Splice, View
from onepass.ir.operators import cast_to


def merge_views(node: Node) -> Node | None:
    """A view of a view is a view."""
    match node:
        case Node(View(outer), [Node(View(inner), [x]) as middle]):
            position = substitute(inner, dict(zip(axes_for(middle.shape), outer, strict=True)))
            return None if is_intricate(position) else build.view(x, node.shape, position)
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


def read_past_splices(node: Node) -> Node | None:
    """After x[0] = y, x[1] is still the input's. A computed array is left alone, since it would gain a user."""
    match node:
        case Node(View(position), [Node(Splice()) as x]):
            while isinstance(x.kind, Splice) and _misses(position, x.kind.region):
                x = x.inputs[0]
            return replace(node, inputs=(x,)) if isinstance(x.kind, Input) else None
    return None


def _misses(position: Position, region: Sequence[range]) -> bool:
    bounds = [index.bounds for index in position]
    return any(high < span[0] or span[-1] < low for (low, high), span in zip(bounds, region, strict=True))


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


RULES = (
    merge_views,
    drop_identity_view,
    pick_from_pair,
    read_past_splices,
    drop_whole_splice,
    drop_overwritten_splice,
    drop_round_trip,
)


def simplify(graph: Graph) -> Graph:
    nodes = ancestry([*graph.inputs, *graph.roots])
    new = _reshaped_inputs(graph, nodes)
    seen: dict[Hashable, Node] = {}
    for node in nodes:
        if node in new:
            continue
        simple = _rewritten(node.with_inputs(new[x] for x in node.inputs))
        if simple.inputs:  # Rewriting can make two nodes equal, and lowering needs equal scatters to be one node.
            simple = seen.setdefault((simple.kind, simple.inputs, simple.dtype, simple.shape), simple)
        new[node] = simple
    simpler = graph.replaced(new)
    updates = [Update(x.target, _rewritten(build.reshape(x.value, x.target.shape))) for x in simpler.updates]
    return replace(simpler, updates=tuple(updates))


def _reshaped_inputs(graph: Graph, nodes: Sequence[Node]) -> dict[Node, Node]:
    """A dense input that is only seen through one reshape is an input of that shape, whose indices need no division."""
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for x in node.inputs:
            users[x].append(node)
    whole = set(graph.roots)
    new: dict[Node, Node] = {}
    for x in graph.inputs:
        if len(users[x]) == 1 and x not in whole and x.kind == _dense(x).kind and _flattens(users[x][0], x):
            new[x] = new[users[x][0]] = _dense(users[x][0])
    return new


def _flattens(view: Node, x: Node) -> bool:
    """Whether it is a reshape of x into fewer dimensions."""
    return view.size == x.size and len(view.shape) < len(x.shape) and view.kind == build.reshape(x, view.shape).kind


def _dense(like: Node) -> Node:
    return build.array(like.dtype, like.shape, row_major_strides(like.shape))


def _rewritten(node: Node) -> Node:
    for rule in RULES:
        if simpler := rule(node):
            return _rewritten(simpler)
    return node
