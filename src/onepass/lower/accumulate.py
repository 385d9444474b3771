"""The running state of a reduction or a scan."""

from collections.abc import Sequence

from onepass.ir.combiners import combine, of_ufunc
from onepass.ir.nodes import Combiner, Literal
from onepass.lower import ssa
from onepass.lower.ssa import Tile
from onepass.lower.writer import Writer

BLOCK_STEPS = 32
"""A float sum takes this many plain additions in each lane before they go into a compensated total."""


def identity(writer: Writer, combiner: Combiner) -> list[Tile]:
    fields = [(node.dtype, node.kind.bits) for node in combiner.identity if isinstance(node.kind, Literal)]
    return [writer.pure(ssa.Constant, dtype, (), bits) for dtype, bits in fields]


def combined(writer: Writer, combiner: Combiner, left: Sequence[Tile], right: Sequence[Tile]) -> list[Tile]:
    return combine(combiner, left, right, lambda operator, operands: writer.apply(operator, *operands), writer.constant)


def is_float_sum(combiner: Combiner) -> bool:
    return combiner is of_ufunc("add", combiner.identity[0].dtype) and combiner.identity[0].dtype.kind == "f"


class Accumulator:
    def __init__(self, writer: Writer, combiner: Combiner, axes: Sequence[int], initial: Sequence[Tile] = ()) -> None:
        self._writer, self._combiner = writer, combiner
        self._fields = [writer.declare(value, axes) for value in initial or identity(writer, combiner)]

    def add(self, values: Sequence[Tile]) -> None:
        self.set(combined(self._writer, self._combiner, self.total(), values))

    def set(self, totals: Sequence[Tile]) -> None:
        for field, total in zip(self._fields, totals, strict=True):
            self._writer.add(ssa.Assign(field, total))

    def total(self) -> list[Tile]:
        return [self._writer.read(field) for field in self._fields]


class CompensatedSum(Accumulator):
    """Kahan's summation, whose error does not grow with the number of terms."""

    def __init__(self, writer: Writer, combiner: Combiner, axes: Sequence[int]) -> None:
        super().__init__(writer, combiner, axes)
        [self._zero] = identity(writer, combiner)
        self._excess = writer.declare(self._zero, axes)

    def add(self, values: Sequence[Tile]) -> None:
        writer, [old] = self._writer, self.total()
        term = writer.apply("subtract", values[0], writer.read(self._excess))
        new = writer.apply("add", old, term)
        excess = writer.apply("subtract", writer.apply("subtract", new, old), term)
        writer.add(ssa.Assign(self._fields[0], new))
        writer.add(
            ssa.Assign(self._excess, writer.apply("where", writer.apply("isfinite", excess), excess, self._zero))
        )


def lasting_accumulator(writer: Writer, combiner: Combiner, axes: Sequence[int]) -> Accumulator:
    """One that may take any number of terms."""
    return (CompensatedSum if is_float_sum(combiner) else Accumulator)(writer, combiner, axes)
