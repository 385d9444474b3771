"""What matrix products ask of a kernel.

A product takes the place of a map in the loops, and sums its terms in loops of its own. Or it spans the kernel's rows:
they are its terms, as when the gradient of some weights is summed over a batch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from onepass.fusion.context import Budget
from onepass.fusion.element import Element
from onepass.fusion.stage import Stage
from onepass.ir.index import Axis
from onepass.ir.nodes import Map, View, is_storage_only
from onepass.ir.operators import cast_to
from onepass.ir.products import sizes

DEEP, DEEPER_THAN_WIDE = 4096, 16
"""Chunks share out the terms if each sum has more than so many, and so many times the rows and the columns."""


def can_span(stage: Stage, budget: Budget) -> bool:
    rows, _, columns = sizes(stage.node)
    return rows * columns <= budget.most_spanning_sums


def on_its_own(stage: Stage, budget: Budget) -> Stage:
    """In the form that suits it, before the rest of a kernel has a say."""
    if not stage.is_product:
        return stage
    rows, depth, columns = sizes(stage.node)
    spans = depth > max(DEEP, DEEPER_THAN_WIDE * max(rows, columns)) and can_span(stage, budget)
    return stage if spans == stage.spans else replace(stage, spans=spans)


def narrow_factors(product: Stage) -> tuple[Element, Element] | None:
    """Its factors before they were widened, if they are what tensor cores take: int8, float16 or bfloat16."""
    a, b = (_before_widening(factor, product) for factor in product.factors)
    narrow, wide = a.node.dtype, product.node.dtype
    is_taken = (narrow == np.int8 and wide == np.int32) or (is_storage_only(narrow) and wide == np.float32)
    return (a, b) if is_taken and b.node.dtype == narrow else None


def _before_widening(factor: Element, product: Stage) -> Element:
    steps, widening = product.steps, Map(cast_to(factor.node.dtype))
    while factor in steps and isinstance(factor.node.kind, View):
        factor = steps[factor][0]
    return steps[factor][0] if factor in steps and factor.node.kind == widening else factor


def lane_axes(paths: Mapping[Stage, Sequence[Axis]]) -> set[Axis]:
    """The axes that every product's tiles may lie along, given the loops around each stage."""
    ordered = {axis for stage in paths for axis in stage.ordered}
    return set.intersection(*(_lane_axes(stage, path) for stage, path in paths.items() if stage.is_product)) - ordered


def _lane_axes(product: Stage, path: Sequence[Axis]) -> set[Axis]:
    """A tile of one factor is packed, and the innermost loop runs through the other."""
    if product.spans:
        return set(product.along.intersection(path[-1:]))
    rows, columns = product.sides
    return set(rows if path[-1] in columns else columns)
