"""What a task is told: a sweep's program, which is the same for every block, and a block's geometry.

Both travel as bytes that depend only on their meaning, so equal work has equal keys in every process.
"""

from __future__ import annotations

import io
import pickle
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from onepass.ir import build, combiners
from onepass.ir.graph import ancestry
from onepass.ir.index import Index, Position, every_position, row_major_strides
from onepass.ir.nodes import (
    Combiner,
    DType,
    Filter,
    Input,
    Iota,
    Kind,
    Law,
    Map,
    Node,
    Reduce,
    Scatter,
    Shape,
    Splice,
    View,
)
from onepass.ir.operators import OPERATORS, Operator, cast_to

_INT64 = np.dtype(np.int64)
PRESENT = replace(cast_to(np.dtype(bool)), name="present")
"""Of a column of unknown length: true for each row that its block has, and false for any that a task pads it with."""


@dataclass(frozen=True, slots=True)
class Crop:
    """The region of its operand that one user needs."""


class Step(NamedTuple):
    kind: Kind | Crop
    inputs: tuple[int, ...]
    dtype: DType
    rank: int


class Output(NamedTuple):
    """What a block does with some steps: gives the one, reduces or scatters them, or filters the first."""

    kind: Reduce | Scatter | Filter | None
    inputs: tuple[int, ...]
    bins: Shape = ()


class Program(NamedTuple):
    steps: tuple[Step, ...]
    parcels: tuple[tuple[Output, ...], ...]
    """Outputs that travel on together: one array, or the partial results that share a tree."""
    backend: str
    max_buffers: int


class Place(NamedTuple):
    """A step's geometry in one block."""

    shape: Shape
    origin: Shape
    """Where a crop or a spliced part starts, or where a view that divides its indices does."""


def places(program: Program, geometry: Sequence[int]) -> Iterator[Place | None]:
    """The geometry says, for each step, whether the block needs it, and then gives its shape and origin."""
    numbers = iter(geometry)
    for step in program.steps:
        is_needed, *rest = (next(numbers) for _ in range(1 + 2 * step.rank))
        yield Place(tuple(rest[: step.rank]), tuple(rest[step.rank :])) if is_needed else None


def instantiate(
    program: Program, geometry: Sequence[Place | None], strides: Sequence[Sequence[int]] = ()
) -> tuple[list[Any], list[Node], list[Node]]:
    """One block's node for each step, its inputs and its results. An iota starts from an input of its own.

    The last input is the block's length, if a step needs that.
    """
    length = build.array(_INT64, (), ())
    nodes: list[Any] = []
    inputs: list[Node] = []
    for step, place in zip(program.steps, geometry, strict=True):
        if place and isinstance(step.kind, Input):
            layout = strides[len(inputs)] if strides else row_major_strides(place.shape)
            inputs.append(build.array(step.dtype, place.shape, layout))
            nodes.append(inputs[-1])
        elif place and isinstance(step.kind, Iota):
            inputs.append(build.array(_INT64, (), ()))
            nodes.append(build.apply(OPERATORS["add"], build.iota(*place.shape), inputs[-1]))
        elif place and step.kind == Map(PRESENT):
            nodes.append(build.apply(OPERATORS["less"], build.iota(*place.shape), length))
        else:
            nodes.append(place and _node(step, place, [nodes[number] for number in step.inputs]))
    inputs += [length] if any(step.kind == Map(PRESENT) for step in program.steps) else []
    outputs = [output for parcel in program.parcels for output in parcel]
    return nodes, inputs, [x for output in outputs for x in _results(output, [nodes[n] for n in output.inputs])]


def _node(step: Step, place: Place, operands: Sequence[Node]) -> Node:
    match step.kind:
        case Crop():
            return build.select(operands[0], [range(a, a + n) for a, n in zip(place.origin, place.shape, strict=True)])
        case View(position):
            return build.view(operands[0], place.shape, _local(position, place))
        case Splice(region):
            base, part = operands
            if part is None:
                return base
            spans = zip(place.origin, part.shape, region, strict=True)
            return build.splice(base, [range(a, a + n * span.step, span.step) for a, n, span in spans], part)
    return Node(step.kind, tuple(operands), step.dtype, place.shape)


def _local(position: Position, place: Place) -> Position:
    """The operand is just the region that affine indices reach, and is whole in its other dimensions."""
    axes = [index + start for index, start in zip(every_position(place.shape), place.origin, strict=True)]
    moved = [index.substitute({axis: axes[axis.number] for axis in index.axes}) for index in position]
    return tuple(new - new.bounds[0] if old.is_affine else new for old, new in zip(position, moved, strict=True))


def _results(output: Output, operands: Sequence[Node]) -> list[Node]:
    match output.kind:
        case Reduce(combiner, dimensions):
            return [build.reduce(combiner, operands, dimensions, field) for field in range(len(operands))]
        case Scatter(combiner, dimension):
            fields = len(combiner.identity)
            if len(operands) - fields == len(output.bins):
                operands = [build.ravel(x) for x in operands]
            bins = [build.broadcast(identity, output.bins) for identity in combiner.identity]
            indices, values = operands[fields:], operands[:fields]
            return [build.scatter(combiner, bins, indices, values, dimension, field) for field in range(fields)]
        case Filter():
            return [build.compress(*map(build.ravel, operands))]
    return list(operands)


def packed(value: Any) -> bytes:
    file = io.BytesIO()
    pickler = _Pickler(file, protocol=5)
    pickler.fast = True  # Or the bytes would depend on which equal objects are the same object.
    pickler.dump(value)
    return zlib.compress(file.getvalue())


def unpacked(code: bytes) -> Any:
    return pickle.loads(zlib.decompress(code))


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        match value:
            case Operator() if value is PRESENT or value.name in OPERATORS:
                return _operator, (value.name,)
            case Operator():
                return cast_to, (value.result,)
            case Index():
                return _index, (value.ordered_terms(), value.offset)
            case Combiner():
                nodes = ancestry([*value.left, *value.right, *value.identity, *value.result])
                steps = [(x.kind, tuple(map(nodes.index, x.inputs)), x.dtype) for x in nodes]
                ends = [list(map(nodes.index, side)) for side in (value.right, value.identity, value.result)]
                return _combiner, (value.name, value.law, steps, *ends)
            case np.dtype() if value.kind != "V":
                return np.dtype, (value.str,)
        return NotImplemented


def _operator(name: str) -> Operator:
    return PRESENT if name == PRESENT.name else OPERATORS[name]


def _index(terms: Sequence[Any], offset: int) -> Index:
    return Index(frozenset(terms), offset)


def _combiner(
    name: str, law: Law, steps: Sequence[Any], right: Sequence[int], identity: Sequence[int], result: Sequence[int]
) -> Combiner:
    """This process's own, since back ends know some combiners by their identity."""
    literals = {number: Node(steps[number][0], (), steps[number][2], ()) for number in identity}

    def formula(earlier: Sequence[Node], later: Sequence[Node]) -> list[Node]:
        nodes = [*earlier, *later]
        for kind, inputs, dtype in steps[len(nodes) :]:
            nodes.append(literals.get(len(nodes)) or Node(kind, tuple(nodes[n] for n in inputs), dtype, ()))
        return [nodes[number] for number in result]

    return combiners.combiner(name, [literals[n] for n in identity], formula, law, [steps[n][2] for n in right])
