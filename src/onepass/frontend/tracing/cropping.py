"""Cuts a graph's inputs down to the parts that it touches, so that row 7 of a loop has the same plan as row 6."""

from collections import defaultdict
from typing import TypeAlias

from onepass.ir import build
from onepass.ir.graph import Graph, ancestry
from onepass.ir.nodes import Input, Node, Splice, View

Box: TypeAlias = tuple[slice, ...]


def crop(graph: Graph) -> tuple[dict[Node, Node], dict[Node, Box]]:
    """A replacement for every node, with new inputs, and the part of each cropped input that its new one stands for."""
    nodes = ancestry([*graph.inputs, *graph.roots])
    bases = {node: node for node in graph.inputs}  # An input, or splices over one.
    for node in nodes:
        if type(node.kind) is Splice and node.inputs[0] in bases:
            bases[node] = bases[node.inputs[0]]
    boxes = _boxes(graph, nodes, bases)
    new: dict[Node, Node] = {}
    for node in nodes:
        kind, shape = node.kind, node.shape
        inputs = tuple([new[operand] for operand in node.inputs])
        if boxes and (box := boxes.get(bases.get(node.inputs[0] if inputs else node, node))):
            if isinstance(kind, Input):
                new[node] = build.array(node.dtype, tuple([part.stop - part.start for part in box]), kind.strides)
                continue
            if isinstance(kind, View):
                kind = View(tuple([index + -part.start for index, part in zip(kind.position, box, strict=True)]))
            elif isinstance(kind, Splice):
                spans = zip(kind.region, box, strict=True)
                kind = Splice(tuple([range(x.start - part.start, x.stop - part.start, x.step) for x, part in spans]))
                shape = inputs[0].shape
        new[node] = Node(kind, inputs, node.dtype, shape) if inputs or node in bases else node
    return new, boxes


def _boxes(graph: Graph, nodes: list[Node], bases: dict[Node, Node]) -> dict[Node, Box]:
    touched: dict[Node, list[list[tuple[int, int]]]] = defaultdict(list)
    whole = [*graph.checks, *(result.value for result in graph.results)]
    whole += [
        x
        for update in graph.updates
        if bases.get(update.value) is not update.target
        for x in (update.target, update.value)
    ]
    for node in nodes:
        kind, operands = node.kind, node.inputs
        if operands and operands[0] in bases:
            if isinstance(kind, View):
                touched[bases[operands[0]]].append([index.bounds for index in kind.position])
                continue
            if isinstance(kind, Splice):
                touched[bases[node]].append([(span[0], span[-1]) for span in kind.region])
                operands = operands[1:]
        whole += operands
    for node in whole:
        touched.pop(bases.get(node, node), None)
    boxes = {}
    for base, uses in touched.items():
        box = tuple([_covering(bounds, extent) for extent, *bounds in zip(base.shape, *uses, strict=True)])
        if any(part.stop - part.start < extent for part, extent in zip(box, base.shape, strict=True)):
            boxes[base] = box
    return boxes


def _covering(bounds: list[tuple[int, int]], extent: int) -> slice:
    return slice(max(min([low for low, _ in bounds]), 0), min(max([high for _, high in bounds]) + 1, extent))
