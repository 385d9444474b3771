"""Filtered arrays, whose length is not known until something asks for it.

Until then such an array has no memory and no window, but a `Selection`. Reading either of those resolves it.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from onepass.frontend.arrays.array import Lazy, Selection, read, read_value, whole
from onepass.frontend.arrays.nesting import leaves
from onepass.frontend.tracing import values
from onepass.frontend.tracing.memory import Memory
from onepass.frontend.tracing.tape import Ref
from onepass.frontend.tracing.trace import active
from onepass.ir import build
from onepass.ir.nodes import DType, Input, Node, Shape


def selected(full: Lazy, mask: Lazy) -> Lazy:
    """full[mask], for a vector mask. Nothing else may write to either."""
    active.get().has_selections = True
    x = Lazy.__new__(Lazy)
    x.selection, x.is_scalar = Selection(full, mask), False
    return x


def selections_in(value: Any) -> Iterator[Lazy]:
    return (leaf for leaf in leaves(value) if type(leaf) is Lazy and leaf.selection)


def is_same_value(first: Node, second: Node) -> bool:
    """Whether they are computed in the same way from the same arrays."""
    pairs, seen = [(first, second)], set()
    while pairs:
        a, b = pair = pairs.pop()
        if a is not b and pair not in seen:
            if type(a.kind) is Input or (a.kind, a.dtype, a.shape) != (b.kind, b.dtype, b.shape):
                return False
            if len(a.inputs) != len(b.inputs):
                return False
            seen.add(pair)
            pairs += zip(a.inputs, b.inputs, strict=True)
    return True


def by_row(mask: Node, rank: int) -> Node:
    """A mask for leading dimensions, made to broadcast against an array of this rank."""
    return build.reshape(mask, (*mask.shape, *[1] * (rank - len(mask.shape))))


class Compressed:
    """A filtered array on its way to memory, as a vector. It can be stored, but not read."""

    def __init__(self, x: Lazy) -> None:
        assert x.selection
        full, mask = x.selection
        self._dtype, self._row = full.dtype, full.shape[1:]
        value = values.packed(read_value(full))
        wide = build.broadcast(by_row(read(mask), len(value.shape)), value.shape)
        self.memory: Memory = active.get().allocate(build.compress(build.ravel(value), build.ravel(wide)), (0,))

    def array(self) -> Ref:
        """Once the memory is stored."""
        tape, vector = active.get().tape, self.memory.stored
        assert vector
        if not self._row and self._dtype == self.memory.dtype:
            return vector
        return tape.call(_as_rows, vector, tape.operand(self._dtype), tape.operand(self._row))


def resolve(arrays: Sequence[Lazy]) -> None:
    """Evaluate filtered arrays together, and make ordinary ones of them. A replay must find the same lengths."""
    trace, distinct = active.get(), {id(x): x for x in arrays}.values()
    if trace.recorder and distinct:
        advice = "Keep the full shape with np.where(mask, x, fill), or count with mask.sum()."
        trace.recorder.interrupted("this needs the length of a filtered array, which must be stored first", advice)
    vectors = [Compressed(x) for x in distinct]
    for x in distinct:
        x.selection = None  # Its full-size value is then not kept.
    trace.store([vector.memory for vector in vectors])
    for x, vector in zip(distinct, vectors, strict=True):
        array = vector.array()
        trace.tape.expect_alike(array)
        x.memory = trace.adopt(array)
        x.window = whole(x.memory).window
        if (history := trace.history()) and x.memory.value and vector.memory.value:
            history.stored([(x.memory.value, build.reshape(vector.memory.value, x.memory.value.shape))])


def _as_rows(vector: NDArray[Any], dtype: DType, row: Shape) -> NDArray[Any]:
    return vector.view(dtype).reshape(-1, *row)
