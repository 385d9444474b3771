"""The order of loops that walks memory best."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Sequence

from onepass.fusion.context import Context
from onepass.fusion.stage import Stage
from onepass.ir.index import Axis, Index, Lookup, Quotient, axes_in, volume

Pair = tuple[Axis, Axis]
"""(outer, inner)"""


def preferences(stages: Sequence[Stage], context: Context) -> Counter[Pair]:
    """For each pair of axes, the bytes that would rather have the first outside the second."""
    inside = {stage.node for stage in stages}
    accesses = {read: 2 for stage in stages for read in stage.reads if read.node not in inside}
    # A store out of order costs more than a load: it cannot bypass the cache.
    accesses |= {stage.destination: 3 for stage in stages if stage.node in context.wanted}
    votes: Counter[Pair] = Counter()
    for element, weight in accesses.items():
        strides = _strides(context.layouts.address(element))
        for outer, inner in itertools.permutations(strides, 2):
            if strides[outer] > strides[inner]:
                votes[outer, inner] += weight * element.node.dtype.itemsize * volume(strides)
    for stage in stages:
        votes.update(itertools.product(stage.beside, stage.along))
    return votes


def best_order(axes: Collection[Axis], votes: Counter[Pair], required: Collection[Pair] = ()) -> list[Axis] | None:
    """Outermost first; None if the requirements contradict each other."""
    order, remaining = [], sorted(axes)
    while remaining:
        free = [axis for axis in remaining if not any((other, axis) in required for other in remaining)]
        if not free:
            return None
        order.append(min(free, key=lambda axis: sum(votes[other, axis] for other in remaining)))
        remaining.remove(order[-1])
    return order


def memory_order(axes: Collection[Axis], votes: Counter[Pair]) -> list[Axis]:
    return best_order(axes, votes) or []


def _strides(address: Index) -> dict[Axis, float]:
    """How far one step along each axis moves, on average."""
    strides: dict[Axis, float] = {}
    for atom, factor in address.terms:
        if isinstance(atom, Axis):
            inner = {atom: 1.0}
        elif isinstance(atom, Lookup):
            inner = dict.fromkeys(axes_in(atom.position), math.inf)
        else:
            divisor = atom.divisor if isinstance(atom, Quotient) else 1
            inner = {axis: stride / divisor for axis, stride in _strides(atom.dividend).items()}
        strides |= {axis: max(strides.get(axis, 0), abs(factor) * stride) for axis, stride in inner.items()}
    return strides
