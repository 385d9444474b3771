"""What every part of the planner may need to know."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from onepass.fusion.plan import Layouts, Refusal
from onepass.ir.graph import Origin, SourceLine
from onepass.ir.index import Axis
from onepass.ir.nodes import Node
from onepass.ir.products import Bytes


@dataclass(frozen=True, slots=True)
class Library:
    """The machine's own matrix product, for float32 and float64."""

    name: str
    speedup: float
    """Over a generated one."""
    terms_per_byte: float
    """How many multiply-adds it does in the time that a byte takes to reach memory."""
    terms_per_call: float
    """And in the time that it takes to call."""
    busy_sums: int = 1
    """With fewer sums, a generated product leaves part of the machine idle, where the library shares out terms."""


@dataclass(frozen=True, slots=True)
class Budget:
    """The most that one kernel may hold, and how the machine wants its work cut up.

    A lone operation is allowed whatever it needs.
    """

    buffers: int
    cost: int = 1200
    """Vector instructions for each element, which is what compiling takes time over."""
    parameters: int | None = None
    """Arrays, sizes and scalars together, on a machine that limits them."""
    few_rows: int = 16
    long_row: int = 1 << 18
    """Rows longer than this are cut into chunks, if there are too few to keep the machine busy."""
    few_columns: int = 2048
    """Likewise for a scan down fewer columns than this."""
    cuts_scans: bool = True
    """Whether chunks may share out the length of a scan."""
    cuts_assignments: bool = False
    """Whether chunks share out a scatter in which the last value wins, which then takes a contest."""
    few_product_rows: int = 256
    """Fewer rows of a large matrix product do not keep the machine busy."""
    most_spanning_sums: int = 1 << 20
    """The largest product that each chunk may keep partial sums of."""
    most_stored_product: int = 1 << 27
    """In bytes. A larger one is computed again by each kernel that reads it, if it has few terms."""
    library: Library | None = None
    byte_products: Bytes | None = None


@dataclass(frozen=True, slots=True)
class Context:
    budget: Budget
    layouts: Layouts
    wanted: frozenset[Node]
    """Results, checks and updates: stored whoever reads them."""
    origins: Mapping[Node, Origin]
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def new_axis(self, extent: int) -> Axis:
        return Axis(next(self.numbers), extent)

    def refuse(self, node: Node, reason: str, *others: Node, advice: str = "") -> Refusal:
        """At the line of `node`. Each {} in the reason stands for the name of one of the others."""
        origin = self.origins.get(node)
        where = origin.where if origin else None
        return Refusal(reason.format(*(self._name(other, where) for other in others)), where, advice)

    def _name(self, node: Node, seen_from: SourceLine | None) -> str:
        origin = self.origins.get(node)
        if origin is None:
            return "value"
        return origin.name if origin.where == seen_from else f"{origin.name} from line {origin.where.line}"
