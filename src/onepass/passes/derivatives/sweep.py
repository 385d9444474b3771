"""One sweep back through a graph, from the cotangents of some values to those of what they were computed from."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from onepass.ir import build, partials
from onepass.ir.graph import ancestry
from onepass.ir.nodes import Filter, Gather, Map, Node, Reduce, Scan, Scatter, Splice, View
from onepass.ir.products import is_contraction
from onepass.passes.derivatives import combining, indexed, products
from onepass.passes.derivatives.algebra import Symbol, apply, filled, is_inexact, summed_to, total, wide
from onepass.passes.derivatives.views import is_reshape, transposed_view

Test: TypeAlias = Callable[[Node], bool]


class Cotangent(NamedTuple):
    """`value` where the mask is true, and zero elsewhere. Both broadcast to the shape of their node.

    The mask is applied as late as it can be. So a NaN in elementwise work that `where` or a filter has discarded is
    discarded again, and is not multiplied by zero.
    """

    value: Node
    mask: Node | None = None

    @property
    def masked(self) -> Node:
        return apply("where", self.mask, self.value, 0) if self.mask else self.value


def varies_with(node: Node, is_varying: Test) -> bool:
    """Whether a derivative can pass to a node from those of its inputs that vary."""
    is_constant = isinstance(node.kind, Map) and node.kind.operator.grad is None
    return is_inexact(node.dtype) and not is_constant and any(map(is_varying, node.inputs))


def pull_back(
    seeds: Iterable[tuple[Node, Node]],
    is_source: Test,
    is_checked: Test = lambda _: False,
    derived: Callable[[Node, Node], None] = lambda part, node: None,
) -> dict[Node, Node]:
    """The cotangent of each source that the seeded values depend on. It has the source's shape and `wide` dtype.

    `is_checked` tells of indices that are known to be in range, which saves testing them again.
    `derived` is told of each part of a cotangent, and of the node whose rule made it.
    """
    parts: dict[Node, list[Cotangent]] = defaultdict(list)
    for value, seed in seeds:
        parts[value].append(Cotangent(seed))
    varying: dict[Node, None] = {}
    for node in ancestry(parts, is_source):
        if is_source(node) or varies_with(node, varying.__contains__):
            varying[node] = None
    sources = {}
    for node in reversed(varying):
        if node not in parts:
            continue
        g = _sum(parts.pop(node))
        if is_source(node):
            sources[node] = build.broadcast(g.masked, node.shape)
            continue
        passed: Iterable[tuple[Node, Cotangent | None]]
        if is_contraction(node):
            whole = build.broadcast(g.masked, node.shape)
            factors = products.of_contraction(node, whole, varying.__contains__, is_source)
            passed = [(operand, Cotangent(value)) for operand, value in factors]
        else:
            passed = zip(node.inputs, _of_node(node, g, is_checked), strict=True)
        for operand, part in passed:
            if part and operand in varying:
                parts[operand].append(part)
                derived(part.value, node)
    return sources


def _sum(parts: Sequence[Cotangent]) -> Cotangent:
    masks = list(dict.fromkeys(part.mask for part in parts))
    if len(masks) == 1:
        return Cotangent(total(part.value for part in parts), masks[0])
    either = None if None in masks else functools.reduce(functools.partial(apply, "bitwise_or"), filter(None, masks))
    return Cotangent(total(part.masked for part in parts), either)


def _of_node(node: Node, cotangent: Cotangent, is_checked: Test) -> Sequence[Cotangent | None]:
    if isinstance(node.kind, Map):
        return _of_map(node, node.kind, cotangent)
    if isinstance(node.kind, Filter):
        return Cotangent(indexed.of_filter(node, cotangent.masked), node.inputs[1]), None
    if isinstance(node.kind, View) and is_reshape(node.shape, node.kind.position, shape := node.inputs[0].shape):
        return [Cotangent._make(x and build.reshape(build.broadcast(x, node.shape), shape) for x in cotangent)]
    g, parts = build.broadcast(cotangent.masked, node.shape), list[Node | None]()
    match node.kind:
        case View(position):
            parts = [transposed_view(g, position, node.inputs[0].shape)]
        case Splice(region):
            parts = [build.splice(g, region, filled(0, g.dtype, node.inputs[1].shape)), build.select(g, region)]
        case Gather():
            parts = [indexed.of_gather(node, g), *[None] * (len(node.inputs) - 1)]
        case Reduce(is_ragged=True):
            parts += combining.of_pieces(node, g, _pull_back_to)
        case Reduce():
            parts += combining.of_reduce(node, g, _pull_back_to)
        case Scan():
            parts += combining.of_scan(node, g, _pull_back_to)
        case Scatter():
            to_bins, to_values, conditions = indexed.of_scatter(node, g, is_checked)
            counts = functools.reduce(functools.partial(apply, "bitwise_and"), conditions) if conditions else None
            return Cotangent(to_values, counts), *[None] * (len(node.inputs) - 2), Cotangent(to_bins)
    return [Cotangent(part) if part else None for part in parts]


def _of_map(node: Node, kind: Map, g: Cotangent) -> list[Cotangent | None]:
    derivative = kind.operator.grad
    assert derivative
    parts: list[Cotangent | None]
    if derivative is partials.where:
        arms = node.inputs[0], apply("invert", node.inputs[0])
        parts = [None, *(Cotangent(g.value, apply("bitwise_and", g.mask, arm) if g.mask else arm) for arm in arms)]
    else:
        symbols = [Symbol(build.cast(x, wide(x.dtype))) for x in (g.value, node, *node.inputs)]
        parts = [None if part is None else Cotangent(part.node, g.mask) for part in derivative(*symbols)]
    return [part and _fitted(part, node, operand) for part, operand in zip(parts, node.inputs, strict=True)]


def _fitted(part: Cotangent, node: Node, operand: Node) -> Cotangent:
    """For an operand that was broadcast or cast."""
    part = part._replace(value=build.cast(part.value, wide(operand.dtype)))
    if operand.shape == node.shape:
        return part
    return Cotangent(summed_to(build.broadcast(part.masked, node.shape), operand.shape))


def _pull_back_to(seeds: Sequence[tuple[Node, Node]], sources: Sequence[Node]) -> list[Node | None]:
    return list(map(pull_back(seeds, set(sources).__contains__).get, sources))
