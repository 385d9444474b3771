"""When a product is better left to BLAS or cuBLAS, and how that library then sees its arrays."""

from collections.abc import Collection, Iterator, Sequence

from onepass.fusion import advice
from onepass.fusion.context import Context
from onepass.fusion.element import Element
from onepass.fusion.kinds import viewed
from onepass.fusion.plan import Kernel, Layouts, Matrices, Refusal
from onepass.fusion.stage import Stage
from onepass.ir.index import Axis, axes_in, volume
from onepass.ir.nodes import Map, Node

_REASON = "{} multiplies these matrices faster, by more than it costs to store what goes in and comes out"


def better_in_library(
    stages: Sequence[Stage], stored: Collection[Node], context: Context
) -> Iterator[tuple[Node, Refusal]]:
    """Those products of a kernel whose arithmetic outweighs the bytes that fusing them saves."""
    library, inside = context.budget.library, {stage.node for stage in stages}
    for stage in stages:
        if not (library and stage.is_product and _suits_library(stage)):
            continue
        computed = inside.union(step.node for step in stage.steps)
        factors = computed.intersection(map(viewed, operands_of(stage.node)))
        saved = 2 * sum(node.nbytes for node in (*factors, stage.node) if node not in stored)
        speedup = library.speedup * max(library.busy_sums / stage.node.size, 1)
        gain = volume(stage.axes) * (speedup - 1) * stage.node.dtype.itemsize / 4
        if gain > saved * library.terms_per_byte + library.terms_per_call:
            yield stage.node, context.refuse(stage.node, _REASON.format(library.name), advice=advice.LIBRARY)


def operands_of(product: Node) -> tuple[Node, ...]:
    return product.inputs[0].inputs


def as_matrices(kernel: Kernel, layouts: Layouts) -> tuple[Matrices, ...] | None:
    """(a, b, out) for a kernel that is one product, if its arrays lie as a library needs them."""
    [stage] = kernel.stages
    a, b = map(stage.plain_read, stage.factors)
    if not a or not b or len(stage.along) > 1 or stage.is_update:
        return None
    [term], (row, column) = stage.along, (max(sorted(side), key=lambda axis: axis.extent) for side in stage.sides)
    batch = sorted(stage.beside - {row, column})
    arrays = (a, (row, term)), (b, (term, column)), (stage.element, (row, column))
    found = [matrices for element, axes in arrays if (matrices := _matrices(element, [*batch, *axes], layouts))]
    return tuple(found) if len(found) == len(arrays) else None


def _suits_library(product: Stage) -> bool:
    """Windows would have to be copied out, and narrower factors widened."""
    factors = [viewed(factor.node) for factor in product.factors]
    is_windowed = any(volume(axes_in(x.position)) > viewed(x.node).size for x in product.factors)
    is_narrow = any(isinstance(x.kind, Map) and x.inputs[0].dtype.itemsize == 2 for x in factors)
    return product.node.dtype.kind == "f" and len(product.along) == 1 and not is_windowed and not is_narrow


def _matrices(element: Element, axes: Sequence[Axis], layouts: Layouts) -> Matrices | None:
    address = layouts.address(element)
    strides = tuple(map(address.coefficient, axes))
    (near, length), (far, _) = sorted(zip(strides[-2:], [axis.extent for axis in axes[-2:]], strict=True))
    if not address.is_affine or near != 1 or far < length or min(strides) < 0:
        return None
    return Matrices(element.node, address.offset, tuple(axis.extent for axis in axes), strides)
