"""The node kinds. A node is an immutable array value: mutation and aliasing end in the front end.

Nodes are made by the functions in `build`, and `verify` states what well-formed means. No node is empty.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeAlias

import numpy as np

from onepass.formulas.casts import is_bfloat16
from onepass.ir.index import Position
from onepass.ir.operators import Operator

DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

DTYPES = frozenset(np.dtype(code) for code in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split())  # noqa: SIM905


def is_supported(dtype: DType) -> bool:
    return dtype in DTYPES or is_bfloat16(dtype)


def is_storage_only(dtype: DType) -> bool:
    """Such values are only moved, chosen and cast. A front end computes in float32, and rounds after each step."""
    return dtype == np.float16 or is_bfloat16(dtype)


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Node:
    """Compared by identity, since comparing a shared graph field by field is exponential."""

    kind: Kind
    inputs: tuple[Node, ...]
    dtype: DType
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def with_inputs(self, inputs: Iterable[Node]) -> Node:
        """The node itself, if they are its own."""
        inputs = tuple(inputs)
        return self if inputs == self.inputs else Node(self.kind, inputs, self.dtype, self.shape)

    def __repr__(self) -> str:
        return f"<{type(self.kind).__name__} {self.dtype}{list(self.shape)}>"


@dataclass(frozen=True, slots=True)
class Input:
    """An array in memory. Strides count elements, and may be zero or negative."""

    strides: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Const:
    """A scalar that reaches the kernel as an argument, so that a new value compiles nothing."""

    bits: bytes


@dataclass(frozen=True, slots=True)
class Literal:
    """A scalar that is part of the code."""

    bits: bytes


@dataclass(frozen=True, slots=True)
class Iota:
    """0, 1, 2, ... as int64."""


@dataclass(frozen=True, slots=True)
class Map:
    """An operator applied to each element. Operands broadcast as in NumPy, but are never promoted."""

    operator: Operator


@dataclass(frozen=True, slots=True)
class View:
    """Element i of this is element `position` of the input, where axis number k stands for i[k]."""

    position: Position


@dataclass(frozen=True, slots=True)
class Splice:
    """The first input, with the second in place of a region: one rising range for each dimension."""

    region: tuple[range, ...]


@dataclass(frozen=True, slots=True)
class Gather:
    """source[i, j, ...] for int64 arrays that broadcast together and index the source's leading dimensions.

    Indices out of range are clamped. A front end that must raise adds a check to the graph.
    """


class Law(Enum):
    """What may be assumed of a combiner. Each promises more than the one before."""

    SEQUENTIAL = auto()
    ASSOCIATIVE = auto()
    COMMUTATIVE = auto()


@dataclass(frozen=True, slots=True)
class Combiner:
    """An operator over tuples, as a graph of scalar maps and literals: left is what came earlier.

    A sequential one takes a state, starting from `identity`, and any fields on the right. Its result is the next
    state, and then any other outputs.
    """

    name: str
    identity: tuple[Node, ...]
    left: tuple[Node, ...]
    right: tuple[Node, ...]
    result: tuple[Node, ...]
    law: Law = Law.COMMUTATIVE
    cost: int = 1
    """Roughly, vector instructions."""


@dataclass(frozen=True, slots=True)
class Reduce:
    """One field of the tuple that is left when the inputs are combined along `dimensions`, which are dropped.

    Elements are combined in row-major order, unless the combiner commutes. A ragged reduction commutes, and has a row
    for each of some pieces of the first dimension. Its last inputs are their bounds: one vector of offsets that cuts
    the dimension up, or a vector of starts and one of stops. Pieces that are not empty rise and do not overlap. Bounds
    that break this give arbitrary values, but are clamped to the dimension.
    """

    combiner: Combiner
    dimensions: tuple[int, ...]
    field: int = 0
    is_ragged: bool = False


@dataclass(frozen=True, slots=True)
class Owner:
    """For each element that some offsets cut into rows, its row. It is only an index, beneath a ragged reduction."""


@dataclass(frozen=True, slots=True)
class Scan:
    """One field of every running total along a dimension, each including its own element."""

    combiner: Combiner
    dimension: int
    field: int = 0


@dataclass(frozen=True, slots=True)
class Scatter:
    """One field of some bins, after values have been combined into them in order.

    The inputs are each field's values, some int64 indices of the same shape, and each field's bins. The indices stand
    for consecutive dimensions of the bins, in place of the values' `dimension`. A value is dropped if an index is
    out of range.
    """

    combiner: Combiner
    dimension: int
    field: int = 0


@dataclass(frozen=True, slots=True)
class Filter:
    """values[mask] for two vectors. Its shape is only an upper bound, so it can be a result but not an operand."""


Combining: TypeAlias = Reduce | Scan | Scatter
Kind: TypeAlias = Input | Const | Literal | Iota | Map | View | Splice | Gather | Combining | Owner | Filter
