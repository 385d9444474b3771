"""What it means for a graph to be well formed. A failure here is a fault of a front end or a pass, not of the user."""

from collections.abc import Iterator, Sequence

from onepass.ir import build
from onepass.ir.graph import Graph, ancestry
from onepass.ir.index import Within, axes_for, axes_in
from onepass.ir.nodes import (
    Combiner,
    Const,
    Filter,
    Gather,
    Input,
    Iota,
    Law,
    Literal,
    Map,
    Node,
    Reduce,
    Scan,
    Scatter,
    Shape,
    Splice,
    View,
    is_supported,
)
from onepass.ir.operators import Operator


class IllFormed(Exception):
    """Names the node and the fault."""


def verify(graph: Graph) -> None:
    arguments = set(graph.inputs)
    for node in ancestry([*graph.inputs, *graph.roots]):
        if isinstance(node.kind, Input) != (node in arguments):
            raise IllFormed(f"{node}: unknown argument")
        for fault in _node_faults(node):
            raise IllFormed(f"{node}: {fault}")
    for result in graph.results:
        if sorted(result.order) != list(range(len(result.value.shape))):
            raise IllFormed(f"{result.value}: {result.order} is not an order of its dimensions")
    for update in graph.updates:
        target, value = update.target, update.value
        if target not in arguments or (target.dtype, target.shape) != (value.dtype, value.shape):
            raise IllFormed(f"{value}: cannot update {target}")
    for check in graph.checks:
        if check.shape or check.dtype.kind != "b":
            raise IllFormed(f"{check}: a check is a scalar bool")


def _node_faults(node: Node) -> Iterator[str]:
    if not is_supported(node.dtype):
        yield "unfit dtype"
    if not node.size:
        yield "is empty"
    if any(isinstance(x.kind, Filter) for x in node.inputs):
        yield "reads a filter, whose length is not known"
    match node.kind, node.inputs:
        case Input(strides), []:
            if len(strides) != len(node.shape):
                yield f"{len(strides)} strides for rank {len(node.shape)}"
        case Const(bits) | Literal(bits), []:
            if node.shape or len(bits) != node.dtype.itemsize:
                yield "is not one scalar"
        case Iota(), []:
            yield from _mismatch(node, build.iota(node.size))
        case Map(operator), [_, *_]:
            yield from _map_faults(node, operator)
        case View(position), [x]:
            if len(position) != len(x.shape) or not axes_in(position) <= set(axes_for(node.shape)):
                yield f"its position does not fit {x}"
            elif not all(Within(index, extent).known for index, extent in zip(position, x.shape, strict=True)):
                yield f"reads outside {x}"
            yield from _mismatch(node, build.view(x, node.shape, position))
        case Splice(region), [base, part]:
            if tuple(map(len, region)) != part.shape or not _inside(region, base.shape) or part.dtype != base.dtype:
                yield f"{part} does not fit {region} of {base}"
            yield from _mismatch(node, base)
        case Gather(), [source, *indices] if 0 < len(indices) <= len(source.shape):
            if any(index.dtype != "int64" for index in indices):
                yield "unfit dtype for an index"
            yield from _mismatch(node, build.gather(source, *indices))
        case Reduce(combiner, dimensions, field, is_ragged=True), [_, _, *_]:
            operands, bounds = build.ragged_parts(node)
            if combiner.law is not Law.COMMUTATIVE or dimensions != (0,):
                yield "must commute, and run along the first dimension"
            if len(bounds) not in (1, 2) or any(x.dtype.kind != "i" or x.shape != (bounds[0].size,) for x in bounds):
                yield "unfit bounds"
            yield from _combining_faults(combiner, operands, dimensions)
            if min(node.shape[0], operands[0].shape[0]) < 2:
                yield "needs several pieces, and several elements"
            yield from _mismatch(node, build.reduce_pieces(combiner, operands, bounds, field))
        case Reduce(combiner, dimensions, field), [_, *_]:
            if combiner.law is Law.SEQUENTIAL:
                yield f"{combiner.name} is not associative"
            yield from _combining_faults(combiner, node.inputs, dimensions)
            yield from _mismatch(node, build.reduce(combiner, node.inputs, dimensions, field))
        case Scan(combiner, dimension, field), [_, *_]:
            yield from _combining_faults(combiner, node.inputs, [dimension])
            yield from _mismatch(node, build.scan(combiner, node.inputs, dimension, field))
        case Scatter(combiner, dimension, field), [_, _, _, *_]:
            bins, places, values = build.scatter_parts(node)
            yield from _combining_faults(combiner, values, [dimension])
            if not places or any(index.dtype != "int64" or index.shape != values[0].shape for index in places):
                yield "unfit dtype or shape for an index"
            if [(x.dtype, x.shape) for x in bins] != [(x.dtype, node.shape) for x in combiner.identity]:
                yield f"unfit bins for {combiner.name}"
            if build.scatter(combiner, bins, places, values, dimension, field).inputs != node.inputs:
                yield f"{values[0]} does not fit its bins"
        case Filter(), [vector, mask]:
            if len(vector.shape) != 1 or mask.dtype.kind != "b" or mask.shape != vector.shape:
                yield "needs a vector and a mask of its length"
            yield from _mismatch(node, vector)
        case _:
            yield f"cannot have {len(node.inputs)} inputs"


def _combining_faults(combiner: Combiner, operands: Sequence[Node], dimensions: Sequence[int]) -> Iterator[str]:
    if not set(dimensions) <= set(range(len(operands[0].shape))):
        yield f"axis out of range for {operands[0]}"
    if [(x.dtype, x.shape) for x in operands] != [(x.dtype, operands[0].shape) for x in combiner.right]:
        yield f"unfit dtypes or shapes for {combiner.name}"


def _map_faults(node: Node, operator: Operator) -> Iterator[str]:
    dtypes = [x.dtype for x in node.inputs]
    if len(dtypes) != operator.arity:
        yield f"{operator} takes {operator.arity} operands"
    if operator.name == "where" and dtypes.pop(0).kind != "b":
        yield "unfit dtype for a condition"
    if len(set(dtypes)) > 1 or dtypes[0].kind not in operator.kinds:
        yield f"unfit dtypes for {operator}: {', '.join(map(str, dtypes))}"
    yield from _mismatch(node, build.apply(operator, *node.inputs))


def _mismatch(node: Node, expected: Node) -> Iterator[str]:
    if (node.dtype, node.shape) != (expected.dtype, expected.shape):
        yield f"should be {expected.dtype}{list(expected.shape)}"


def _inside(region: tuple[range, ...], shape: Shape) -> bool:
    return len(region) == len(shape) and all(
        span.step > 0 and span.start >= 0 and span[-1] < extent for span, extent in zip(region, shape, strict=True)
    )
