"""Runs a function in the active trace, and then goes back through its history, one event at a time."""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from onepass.frontend.arrays import dispatch
from onepass.frontend.arrays.array import Lazy, fresh, read
from onepass.frontend.errors import TraceError
from onepass.frontend.gradients.arrays import array_of, marked, unaliased
from onepass.frontend.tracing import pending
from onepass.frontend.tracing.history import Evaluated, Event, History, Variables
from onepass.frontend.tracing.trace import active
from onepass.frontend.tracing.windows import Order
from onepass.ir import build
from onepass.ir.graph import ancestry
from onepass.ir.nodes import DType, Input, Node, Shape
from onepass.passes.derivatives import NotDifferentiable, pull_back, total

_LONGEST_BACKLOG = 160
"""Nodes that may stay pending from one event to the next. A long loop is cut on the way back too."""


class _Argument(NamedTuple):
    mark: Node | None
    """None if it is empty."""
    shape: Shape
    dtype: DType
    order: Order
    is_scalar: bool


class Pullback:
    """The way back from what a function computes, to its arguments."""

    def __init__(self) -> None:
        trace = active.get()
        self._history = trace.history() or History(trace.definition)
        trace.history = weakref.ref(self._history)
        self._variables = Variables(self._history)
        self._arguments: list[_Argument] = []
        self._events: list[Event] = []

    def run(self, function: Callable[[list[Lazy]], Any], arguments: Sequence[Lazy]) -> Any:
        """The function is given copies of the arguments, which it may write to."""
        copies = [marked(x) if x.size else x for x in arguments]
        for x in copies:
            mark = read(x) if x.size else None
            self._arguments.append(_Argument(mark, x.shape, x.dtype, x.memory.order, x.is_scalar))
            if mark:
                self._variables.add(mark)
        self._history.running.append(self._variables)
        result = function(copies)
        self._history.running.pop()
        self._events = self._history.events[self._variables.start :]
        for x, (mark, *_) in zip(copies, self._arguments, strict=True):
            if mark and x.memory.value is mark and not x.memory.shared:
                active.get().overwrite(x.memory, mark, mark)  # If it outlives the function, it needs its own array.
        return result

    def __call__(self, seeds: Sequence[tuple[Node, Node]]) -> list[Lazy]:
        """From some values, each with its cotangent, to the cotangents of the arguments."""
        sweep = _Sweep(self._variables)
        with _operation("grad"):
            sweep.through(seeds)
            for event in reversed(self._events):
                sweep.undo(event)
            return sweep.gradients(self._arguments)


class _Sweep:
    """Cotangents wait in lazy arrays, so the trace treats them as it does the user's own values."""

    def __init__(self, variables: Variables) -> None:
        self._variables, self._history = variables, variables.history
        self._cotangents: dict[Node, Lazy] = {}
        self._start = len(self._history.events)

    def through(self, seeds: Sequence[tuple[Node, Node]]) -> None:
        """Go back as far as the arguments and the stored arrays."""
        variables = self._variables

        def is_source(node: Node) -> bool:
            return variables.reach(node) if type(node.kind) is Input else variables.mark_of(node) is not None

        recorder = active.get().recorder
        derived = recorder.derived if recorder else lambda part, node: None
        try:
            parts = pull_back(seeds, is_source, lambda index: id(index.kind) in self._history.checked, derived)
        except NotDifferentiable as error:
            raise TraceError(f"{error} has no derivative", self._history.origin("").where) from None
        current = _Current(self._history.arrays)
        pending.substitute(parts.values(), current)
        if recorder:
            recorder.replaced(current)
        for source, part in parts.items():
            source = variables.mark_of(source) or source
            terms = [read(self._cotangents[source]), current[part]] if source in self._cotangents else [current[part]]
            self._cotangents[source] = array_of(_gathered(total(terms)))

    def undo(self, event: Event) -> None:
        if isinstance(event, Evaluated):
            if arrays := [array for array in event.values if array in self._cotangents]:
                if len(ancestry(map(read, self._cotangents.values()))) > _LONGEST_BACKLOG:
                    self._evaluate()
                self.through([(event.values[array], read(self._cotangents.pop(array))) for array in arrays])
        elif event.output in self._cotangents:
            if not event.changes_nothing:
                reason = f"{event.origin.name} is a library call here, and has no derivative"
                raise TraceError(reason, event.origin.where)
            self.through([(event.operands[0], read(self._cotangents.pop(event.output)))])

    def gradients(self, arguments: Sequence[_Argument]) -> list[Lazy]:
        """Each has memory of its own. An array that this sweep has made is given away once, and not copied."""
        made = {node for event in self._history.events[self._start :] for node in event.outputs}
        gradients = []
        for mark, shape, dtype, order, is_scalar in arguments:
            if mark is None:
                gradients.append(dispatch.call(np.zeros, (shape, dtype), {}))
                continue
            g = self._cotangents.get(mark)
            value = (
                _gathered(unaliased(build.cast(read(g), dtype)))
                if g is not None
                else build.broadcast(build.literal(0, dtype), shape)
            )
            gradients.append((array_of if value in made else fresh)(value, order, is_scalar))
            made.discard(value)
        return gradients

    def _evaluate(self) -> None:
        """All at once, since they share their work."""
        values = {g.memory: read(g) for g in self._cotangents.values()}
        active.get().store([memory for memory, value in values.items() if not pending.is_cheap_expansion(value, ())])


class _Current(dict[Node, Node]):
    """Replacements for nodes, over those that evaluations have made."""

    def __init__(self, arrays: Mapping[Node, Node]) -> None:
        self._arrays = arrays

    def __contains__(self, node: object) -> bool:
        return node in self._arrays or super().__contains__(node)

    def __missing__(self, node: Node) -> Node:
        return self._arrays[node]


def _gathered(gradient: Node) -> Node:
    if recorder := active.get().recorder:
        recorder.gathered(gradient)
    return gradient


@contextmanager
def _operation(name: str) -> Iterator[None]:
    """All that happens inside is one of the user's operations."""
    trace = active.get()
    outer, trace.operation = trace.operation, name
    try:
        yield
    finally:
        trace.operation = outer
