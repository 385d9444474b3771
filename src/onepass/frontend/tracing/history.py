"""Where stored arrays came from, while a function is being differentiated.

An evaluation or a library call replaces a value by an Input node, which says nothing of its past. The events here are
the missing links, in the order in which they happened.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from onepass.frontend.errors import TraceError, user_line
from onepass.frontend.tracing import pending
from onepass.frontend.tracing.memory import Memory
from onepass.frontend.tracing.windows import c_order
from onepass.ir.graph import Origin, SourceLine, ancestry
from onepass.ir.nodes import Combining, Gather, Law, Map, Node, Splice, View
from onepass.passes.derivatives import is_inexact, varies_with

_LONGEST_RECOMPUTATION = 48  # Nodes, each of which needs the one before.


@dataclass(frozen=True, slots=True)
class Evaluated:
    """One evaluation: the value that each of its Input nodes holds."""

    values: Mapping[Node, Node]

    @property
    def outputs(self) -> Iterable[Node]:
        return self.values


@dataclass(frozen=True, slots=True)
class Called:
    """One output of a library call."""

    output: Node
    operands: Sequence[Node]
    origin: Origin
    changes_nothing: bool = False
    """Whether the output is just the first operand. No other call has a derivative."""

    @property
    def outputs(self) -> Iterable[Node]:
        return [self.output]


Event: TypeAlias = Evaluated | Called


class Variables:
    """The arguments of one differentiation, and what depends on them."""

    def __init__(self, history: History) -> None:
        self.history, self.start = history, len(history.events)
        self._marks: dict[int, Node] = {}
        self._varies: dict[Node, bool] = {}
        self._seen = self.start

    def add(self, mark: Node) -> None:
        """A node is made anew when one that it reads is evaluated, but keeps its kind. So that is what marks it."""
        self._marks[id(mark.kind)] = mark

    def mark_of(self, node: Node) -> Node | None:
        return self._marks.get(id(node.kind))

    def reach(self, node: Node) -> bool:
        """Whether a derivative can pass from them to this node."""
        for event in self.history.events[self._seen :]:
            if isinstance(event, Evaluated):
                self._varies |= {array: self._reach(value) for array, value in event.values.items()}
            else:
                self._varies[event.output] = is_inexact(event.output.dtype) and any(map(self._reach, event.operands))
        self._seen = len(self.history.events)
        return self._reach(node)

    def _reach(self, root: Node) -> bool:
        varies = self._varies
        for node in ancestry([root], varies.__contains__):
            if node not in varies:
                varies[node] = id(node.kind) in self._marks or varies_with(node, varies.__getitem__)
        return varies[root]


class History:
    """A trace has one for as long as a pullback may still need it."""

    def __init__(self, definition: SourceLine) -> None:
        self.events: list[Event] = []
        self.arrays: dict[Node, Node] = {}
        """The Input node of each value that has been stored."""
        self.running: list[Variables] = []
        """Those of the functions that have not yet returned, outermost first."""
        self.checked: dict[int, Node] = {}
        """Indices that have a check on their range, by the identity of their kind."""
        self._definition = definition
        self._operands: list[Node] = []

    def origin(self, operation: str) -> Origin:
        return Origin(operation, user_line() or self._definition)

    def stored(self, arrays: Iterable[tuple[Node | None, Node]]) -> None:
        values = {array: value for array, value in arrays if array}
        self.events.append(Evaluated(values))
        self.arrays |= {value: array for array, value in values.items() if value.inputs}

    @contextmanager
    def forgetting(self) -> Iterator[None]:
        """For work that will not be differentiated again, and whose arrays are given away."""
        events, arrays = list(self.events), dict(self.arrays)
        try:
            yield
        finally:
            self.events, self.arrays = events, arrays
            self.begin()

    def begin(self) -> None:
        self._operands = []

    def realized(self, memories: Iterable[Memory]) -> None:
        """Any array that turns up during this operation may have been computed from these."""
        self._operands += [memory.value for memory in memories if memory.value]

    def arrived(self, memory: Memory, operation: str, changes_nothing: bool = False) -> None:
        assert memory.stored
        if memory.value and self._operands:
            operands = tuple(self._operands[:1] if changes_nothing else self._operands)
            self.events.append(Called(memory.value, operands, self.origin(operation), changes_nothing))
        elif memory.dtype.kind in "fc" and memory.stored.value.size:
            self.forbid_escape(f"{operation} gives {memory.dtype} from")

    def forbid_escape(self, how: str, values: Sequence[Node | None] | None = None) -> None:
        """These values, or else the operation's operands, go where no derivative can follow."""
        if any(variables.reach(value) for value in values or self._operands if value for variables in self.running):
            reason = f"{how} a value that is being differentiated, so its derivative would be lost"
            raise TraceError(reason, self.origin(how).where)

    def to_keep(self, wanted: Sequence[Node], live: Mapping[Node, Memory]) -> dict[Memory, Node]:
        """What to store along with some values: no edge values, but the totals that will be needed again."""
        kept = pending.worth_keeping(wanted, live.keys() - edge_values(wanted))
        stored = {*wanted, *kept}
        later = ancestry(wanted) if self.running else ancestry(live, stored.__contains__)
        totals = set(filter(_is_total, later)) - stored
        kept += [x for x in ancestry(wanted) if x in totals]
        return {live.get(x) or Memory(x.dtype, c_order(len(x.shape)), x): x for x in kept}


def edge_values(roots: Iterable[Node]) -> set[Node]:
    """What is computed in a few steps from gathers that are larger than their sources. It is cheaper to recompute."""
    depths: dict[Node, int] = {}
    for node in ancestry(roots):
        if isinstance(node.kind, Gather) and node.size > node.inputs[0].size:
            depths[node] = 0
        elif isinstance(node.kind, Map | View | Splice) and not depths.keys().isdisjoint(node.inputs):
            depths[node] = 1 + max(depths.get(operand, 0) for operand in node.inputs)
    return {node for node, depth in depths.items() if depth <= _LONGEST_RECOMPUTATION}


def _is_total(node: Node) -> bool:
    """Computing one again would take a sweep, and might round it otherwise, so that a maximum was not found again."""
    return isinstance(node.kind, Combining) and node.kind.combiner.law is not Law.SEQUENTIAL and is_inexact(node.dtype)
