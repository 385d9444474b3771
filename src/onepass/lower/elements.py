"""The value of one element of a stage, at the current step of the loops."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from onepass.fusion.element import Element
from onepass.fusion.kinds import step_cost
from onepass.fusion.stage import Stage
from onepass.ir.index import Lookup
from onepass.ir.nodes import Const, Iota, Literal, Map, Splice
from onepass.lower import ssa
from onepass.lower.space import Space
from onepass.lower.ssa import Tile
from onepass.lower.writer import Writer


class Elements:
    def __init__(self, writer: Writer, read: Callable[[Element], Tile]) -> None:
        """`read` gives the elements that a stage does not compute itself."""
        self._writer, self._read = writer, read
        self._values: dict[Element, Tile] = {}

    def lookup(self, atom: Lookup) -> Tile:
        return self._values[Element.of(atom)]

    @contextmanager
    def forgotten(self) -> Iterator[None]:
        """For loops in which an element stands for other places than it does around them."""
        outer, self._values = self._values, {}
        yield
        self._values = outer

    def compute(self, element: Element, stage: Stage, space: Space) -> Tile:
        pending = [element]  # A chain of operations may be longer than Python's stack.
        while pending:
            top = pending[-1]
            if self._is_ready(top):
                pending.pop()
            elif top not in stage.steps:
                self._values[top] = self._read(top)
            elif missing := [x for x in self._eager_operands(top, stage) if not self._is_ready(x)]:
                pending += reversed(missing)
            else:
                self._values[top] = self._step(top, stage, space)
        return self._values[element]

    def _is_ready(self, element: Element) -> bool:
        return self._writer.is_visible(self._values.get(element))

    def _eager_operands(self, element: Element, stage: Stage) -> tuple[Element, ...]:
        """Those that are computed whether or not a splice's region reaches this tile."""
        operands = stage.steps[element]
        if not isinstance(element.node.kind, Splice) or len(operands) == 1:
            return operands
        base, part = operands
        eager = (base,) if base in stage.steps else ()
        return eager if self._is_worth_skipping(part, stage) else (*eager, part)

    def _is_worth_skipping(self, part: Element, stage: Stage) -> bool:
        """Whether a splice's new part takes some work, and holds no splice that would have to repeat it."""
        pending, seen, work = [part], {part}, 0
        while pending:
            element = pending.pop()
            if element.node.size == 1 or self._is_ready(element):
                continue
            if element in stage.steps and isinstance(element.node.kind, Splice):
                return False
            work += step_cost(element.node) if element in stage.steps else 1
            fresh = [x for x in stage.steps.get(element, ()) if x not in seen]
            seen.update(fresh)
            pending += fresh
        return work > 0

    def _step(self, element: Element, stage: Stage, space: Space) -> Tile:
        writer, node, operands = self._writer, element.node, stage.steps[element]
        match node.kind:
            case Const():
                return space.scalar(node)
            case Literal(bits):
                return writer.pure(ssa.Constant, node.dtype, (), bits)
            case Iota():
                return writer.cast(space.value(element.position[0]), node.dtype)
            case Map(operator):
                return writer.apply(operator, *[self._values[x] for x in operands])
            case Splice() if len(operands) == 2:
                return self._splice(element, stage, space)
        return self._values[operands[-1]]

    def _splice(self, element: Element, stage: Stage, space: Space) -> Tile:
        writer, (base, part) = self._writer, stage.steps[element]
        inside = writer.all([space.test(test) for test in element.region_tests()] or [writer.constant(1, bool)])
        if self._is_ready(base):
            return writer.overlay(inside, lambda: self.compute(part, stage, space), self._values[base])
        # The old values are still in memory, and most tiles of a large region need not load them.
        new = writer.overlay(inside, lambda: self.compute(part, stage, space), writer.constant(0, base.node.dtype))
        return writer.overlay(writer.apply("invert", inside), lambda: self.compute(base, stage, space), new)
