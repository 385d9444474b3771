"""From stages that are known to fit together to the sweeps of their kernel."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from onepass.fusion.axes import are_contiguous, changed, join
from onepass.fusion.context import Context
from onepass.fusion.cuts import uncut_axes
from onepass.fusion.element import Element
from onepass.fusion.legality import Nest
from onepass.fusion.loops import path
from onepass.fusion.plan import Body, Kernel, Phase, Sweep, placed
from onepass.fusion.stage import Stage
from onepass.ir.index import Axis
from onepass.ir.nodes import Node

SHORT_PRODUCT_ROWS = 32


def kernel_for(nest: Nest, stored: Collection[Node], context: Context) -> Kernel:
    nest = _with_contiguous_axes_joined(nest, stored, context)
    finish = [stage for stage in nest.stages if stage.node in nest.late]
    uncut = uncut_axes(nest.stages, nest.order, context.budget)
    return Kernel(
        main=_phase({stage: path(stage, nest.order) for stage in nest.main}, uncut, {*stored, *nest.late}),
        finish=_phase({stage: [axis for axis in nest.order if axis in stage.kept] for stage in finish}, (), stored),
        memory_order=nest.memory_order,
        short=frozenset(nest.memory_order) - set(nest.order),
        reads=tuple(_reads(nest)),
        writes={stage.node: stage.destination for stage in nest.stages if stage.node in stored},
    )


def _reads(nest: Nest) -> list[Element]:
    inside = {stage.node for stage in nest.stages}
    return list(dict.fromkeys(read for stage in nest.stages for read in stage.reads if read.node not in inside))


def _with_contiguous_axes_joined(nest: Nest, stored: Collection[Node], context: Context) -> Nest:
    accesses = _reads(nest) + [stage.destination for stage in nest.stages if stage.node in stored]
    addresses = set(map(context.layouts.address, accesses))
    products = [stage for stage in nest.stages if stage.is_product and not stage.spans]
    factors = {context.layouts.address(read) for stage in products for read in stage.reads}
    for outer, inner in itertools.combinations(nest.memory_order, 2):
        indices = addresses.union(*(stage.computed_indices(scalable=outer) for stage in nest.stages))
        # A product finds each row of a factor once for many terms, so short rows of windows can be taken as one.
        are_rows = inner.extent <= SHORT_PRODUCT_ROWS and any({outer, inner} <= x for y in products for x in y.sides)
        if are_contiguous(outer, inner, nest.stages, indices - factors if are_rows and indices - factors else indices):
            joined = context.new_axis(outer.extent * inner.extent)
            stages = changed(nest.stages, join(outer, inner, joined))
            order = dict.fromkeys(joined if axis in (outer, inner) else axis for axis in nest.order)
            memory_order = (joined if axis == inner else axis for axis in nest.memory_order if axis != outer)
            simpler = Nest(tuple(stages), tuple(order), tuple(memory_order), nest.late)
            return _with_contiguous_axes_joined(simpler, stored, context)
    return nest


def _phase(paths: Mapping[Stage, Sequence[Axis]], uncut: Collection[Axis], stored: Collection[Node]) -> Phase:
    body = inner = _body(paths)
    rows = []
    while inner and isinstance(last := inner[-1], Sweep) and _is_prelude(inner[:-1], last, stored):
        if last.axis not in uncut:
            rows.append(last.axis)
        inner = last.body
    return Phase(tuple(rows), body)


def _is_prelude(items: Body, sweep: Sweep, stored: Collection[Node]) -> bool:
    """Whether each chunk of the sweep may repeat them: they only prepare for a product, as its packing does."""
    stages = [stage for stage, _ in placed(items)]
    is_minor = not any(x.is_product or x.is_prefix or x.node in stored or sweep.axis in x.axes for x in stages)
    return not stages or (is_minor and any(x.is_product and sweep.axis in x.kept for x, _ in placed(sweep.body)))


def _body(paths: Mapping[Stage, Sequence[Axis]]) -> Body:
    """Stages that are in one wave and start with one axis share a sweep."""
    members: dict[tuple[int, Axis | Stage], dict[Stage, Sequence[Axis]]] = defaultdict(dict)
    for stage, wave in _waves(paths).items():
        around = paths[stage]
        members[wave, around[0] if around else stage][stage] = around[1:]
    return tuple(
        Sweep(place, _body(members[wave, place])) if isinstance(place, Axis) else place
        for wave, place in sorted(members, key=lambda key: key[0])
    )


def _waves(paths: Mapping[Stage, Sequence[Axis]]) -> dict[Stage, int]:
    """Each stage is in the earliest wave in which its operands are ready.

    Updates wait for the last, and a product for its first reader, so that its sums need not be kept.
    """
    producers = {stage.node: stage for stage in paths}
    waves: dict[Stage, int] = {}
    gaps: dict[Stage, list[tuple[Stage, bool]]] = defaultdict(list)
    for stage, around in paths.items():
        waves[stage] = 0
        for producer in (producers[read.node] for read in stage.reads if read.node in producers):
            same_step = bool(around) and paths[producer][:1] == around[:1] and around[0] in producer.kept
            waves[stage] = max(waves[stage], waves[producer] + (not same_step))
            gaps[producer].append((stage, not same_step))
    last = max(waves.values(), default=0)
    waves |= {stage: last for stage in waves if stage.is_update}
    for product in reversed([stage for stage in paths if stage.is_product]):
        waves[product] = min((waves[reader] - gap for reader, gap in gaps[product]), default=waves[product])
    return waves
