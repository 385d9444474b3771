"""One run of a function on lazy arrays: its pending values, their evaluation, and its one final commit."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import NoReturn

import numpy as np

from onepass.frontend import pending
from onepass.frontend.errors import Abandoned, Fallback, user_line
from onepass.frontend.memory import Memory, can_update, input_for, may_overlap_itself
from onepass.frontend.recording import Recorder
from onepass.frontend.tape import Ref, Tape
from onepass.frontend.windows import Order
from onepass.ir.graph import Graph, Result, SourceLine, Update, ancestry
from onepass.ir.nodes import Input, Map, Node
from onepass.runtime import program

LONGEST_GRAPH = 1024
"""Operations after which everything pending is evaluated."""
MANY_OPERATIONS = 512
TINY_OPERATION = 16_384
"""Bytes moved. Tracing an operation takes longer than NumPy needs for one of this size."""

_PINNED_ARRAYS = 4
_PINNED_BYTES = 16 << 20
_SLACK_SECONDS = 5e-6
_LIBRARY_SHARE = 0.05
_NUMPY_SECONDS_PER_OPERATION = 7e-7
_NUMPY_SECONDS_PER_BYTE = 1e-10
_NUMPY_SECONDS_PER_INSTRUCTION = 1e-10

active: ContextVar[Trace] = ContextVar("onepass.trace")


def abandon(reason: str, where: SourceLine | None = None) -> NoReturn:
    """Leave the call to NumPy. The trace remembers, in case C code swallows the exception."""
    trace = active.get()
    trace.fallback = trace.fallback or Fallback(reason, where or user_line() or trace.definition)
    raise Abandoned


class Trace:
    def __init__(self, definition: SourceLine, strict: bool, recorder: Recorder | None = None) -> None:
        self.definition, self.strict, self.recorder = definition, strict, recorder
        self.tape = Tape()
        self.fallback: Fallback | None = None
        self.fault: Exception | None = None
        """An error in the compiler itself."""
        self.committed = False
        self.operation = ""
        """The user's operation that is under way."""
        self.operations = 0
        self.numpy_bytes = 0
        self.library_bytes = 0
        self.library_seconds = 0.0
        self.copied_bytes = 0
        """Private copies for library calls to write to, which NumPy would not make."""
        self._instructions = 0
        self._own_seconds = 0.0
        self._checks: list[Node] = []
        self._pending: list[weakref.ref[Memory]] = []
        self._arrays: weakref.WeakKeyDictionary[Node, Ref] = weakref.WeakKeyDictionary()
        self._holders: weakref.WeakKeyDictionary[Node, weakref.ref[Memory]] = weakref.WeakKeyDictionary()
        self._outside: dict[Memory, Node | None] = {}
        self._targets: dict[Memory, Ref] = {}
        self._flushed_at = 0
        self._stored_bytes = 0

    @property
    def numpy_seconds(self) -> float:
        """An estimate of NumPy's time for the operations so far, without the library calls."""
        return (
            self.operations * _NUMPY_SECONDS_PER_OPERATION
            + self.numpy_bytes * _NUMPY_SECONDS_PER_BYTE
            + self._instructions * _NUMPY_SECONDS_PER_INSTRUCTION
        )

    def begin(self, operation: str) -> None:
        """Called before each of the user's operations, when every value that matters is in some memory."""
        self.operation = operation
        self.operations += 1
        if self.operations > MANY_OPERATIONS:
            if not self.strict and self.numpy_bytes + self.library_bytes < self.operations * TINY_OPERATION:
                abandon("it makes many small operations, which NumPy runs faster than they can be traced")
            if self.operations - self._flushed_at > LONGEST_GRAPH:
                self._flush()
        if self._stored_bytes > _PINNED_BYTES:
            self._stored_bytes = 0
            if self._count_pinned() >= _PINNED_ARRAYS:
                self._flush()

    def admit(self, array: Ref) -> Memory:
        """The memory of one of the caller's arrays."""
        memory = self.adopt(array)
        memory.origin = array
        self._outside[memory] = memory.value
        if self._targets:
            self._ensure_updatable(list(self._targets.values()), [array])
        return memory

    def adopt(self, array: Ref) -> Memory:
        memory = Memory.like(array.value)
        self.hold(memory, array)
        return memory

    def hold(self, memory: Memory, array: Ref) -> None:
        """Make a real array the memory's current value."""
        memory.stored, memory.value = array, input_for(array.value)
        if memory.value is not None:
            self._arrays[memory.value] = array
            self._holders[memory.value] = weakref.ref(memory)
            self._stored_bytes += array.value.nbytes

    def allocate(self, value: Node, order: Order) -> Memory:
        memory = Memory(value.dtype, order, value)
        self._pending.append(weakref.ref(memory))
        self._computed(value, value)
        return memory

    def overwrite(self, memory: Memory, value: Node, part: Node) -> None:
        """Give memory a new value, in which `part` is what changed."""
        self.ensure_writeable(memory)
        if memory.stored is not None:
            self._pending.append(weakref.ref(memory))
        memory.stored, memory.value = None, value
        self._computed(value, part)

    def ensure_writeable(self, memory: Memory) -> None:
        if memory.shared:
            abandon("it writes to an array that a library call has made a view of")
        if memory.origin is not None and memory not in self._targets:
            if not memory.origin.value.flags.writeable:
                raise ValueError("assignment destination is read-only")
            if may_overlap_itself(memory.origin.value):
                abandon("it writes to an array whose elements overlap")
            self._targets[memory] = memory.origin
            self._ensure_updatable([memory.origin], self._origins())

    def check(self, failure: Node) -> None:
        """If this scalar turns out true, NumPy would have raised."""
        self._checks.append(failure)
        if self.recorder:
            self.recorder.computed(failure, self.operation)

    def store(self, memories: Iterable[Memory]) -> None:
        """Evaluate these in one graph, along with the live values that are worth keeping from the same work."""
        wanted = _pending_values(memories)
        if not wanted:
            return
        live = {value: memory for memory, value in self._live().items()}
        wanted |= {live[value]: value for value in pending.worth_keeping([*self._checks, *wanted.values()], live)}
        graph = self._graph(wanted, ())
        inputs = [self._arrays[node] for node in graph.inputs]
        # Whoever keeps the graph must not keep our Input nodes, whose lives decide when arrays are freed.
        copies = {node: Node(node.kind, (), node.dtype, node.shape) for node in graph.inputs}
        self._substitute(graph.roots, copies)
        arrays = self._run(graph.replaced(copies), inputs, final=False)
        self._checks.clear()
        new = {}
        for (memory, value), array in zip(wanted.items(), arrays, strict=True):
            self.hold(memory, array)
            if value.inputs and memory.value:
                new[value] = memory.value
            if self.recorder:
                self.recorder.stored(array, value)
        remaining = self._live()
        self._substitute(remaining.values(), new)
        for memory, value in remaining.items():
            memory.value = new[value]

    def finish(self, results: Iterable[Memory]) -> None:
        """Evaluate the results and update the caller's arrays. A recorded trace stops short of doing either."""
        if self.fallback:
            raise Abandoned
        results = [memory for memory in results if memory.origin is None]
        if self._targets:
            self._guard_updates(list(self._targets.values()), True)
        updates, copies = [], []
        for memory, origin in self._targets.items():
            if (initial := self._outside[memory]) and memory.value:
                updates.append(Update(initial, memory.value))
            else:
                copies.append((origin, memory))
        copied = self.copied_bytes + sum(origin.value.nbytes for origin, _ in copies)
        self._spend(2 * copied * _NUMPY_SECONDS_PER_BYTE)
        wanted = _pending_values([*results, *(memory for _, memory in copies)])
        graph = self._graph(wanted, updates)
        inputs = [self._arrays[node] for node in graph.inputs]
        if self.recorder:
            if graph.roots:
                self.recorder.evaluated(graph, inputs, final=True)
            for memory in results:
                self.recorder.temporaries.pop(memory.stored.name if memory.stored else "", None)
            return
        if graph.roots:
            for memory, array in zip(wanted, self._run(graph, inputs, final=True), strict=True):
                memory.stored = array
        self.committed = True
        for origin, memory in copies:
            assert memory.stored
            self.tape.call(np.copyto, origin, memory.stored)
        for memory, origin in self._targets.items():
            memory.stored = origin

    def _guard_updates(self, targets: Sequence[Ref], outcome: bool) -> None:
        origins = self._origins()
        template = f"{{}}(({'{}, ' * len(targets)}), ({'{}, ' * len(origins)})) is {outcome}"
        self.tape.require(template, self.tape.constant(can_update), *targets, *origins)

    def _ensure_updatable(self, targets: Sequence[Ref], others: Sequence[Ref]) -> None:
        if not can_update([target.value for target in targets], [other.value for other in others]):
            self._guard_updates(targets, False)  # The refusal holds only for calls whose arrays overlap too.
            abandon("it writes to an array that overlaps another of its arrays")

    def _origins(self) -> list[Ref]:
        return [memory.origin for memory in self._outside if memory.origin]

    def _computed(self, value: Node, part: Node) -> None:
        size = part.size
        self.numpy_bytes += size * part.dtype.itemsize
        if type(part.kind) is Map:
            self._instructions += size * part.kind.operator.cost
        if self.recorder:
            self.recorder.computed(value, self.operation)

    def _live(self) -> dict[Memory, Node]:
        live = _pending_values(filter(None, [reference() for reference in self._pending]))
        self._pending = [weakref.ref(memory) for memory in live]
        return live

    def _count_pinned(self) -> int:
        """How many temporary arrays are kept only because pending values read them."""
        holders = [(node, holder()) for node, holder in self._holders.items()]
        return sum(memory is None or (memory.value is not node and not memory.origin) for node, memory in holders)

    def _flush(self) -> None:
        self._flushed_at = self.operations
        live = self._live()
        self.store([memory for memory, value in live.items() if not pending.is_cheap_expansion(value, ())])

    def _substitute(self, roots: Iterable[Node], new: dict[Node, Node]) -> None:
        pending.substitute(roots, new)
        if self.recorder:
            self.recorder.replaced(new)

    def _graph(self, wanted: dict[Memory, Node], updates: Sequence[Update]) -> Graph:
        results = tuple([Result(value, memory.order) for memory, value in wanted.items()])
        roots = [
            *self._checks,
            *wanted.values(),
            *(node for update in updates for node in (update.target, update.value)),
        ]
        inputs = tuple([node for node in ancestry(roots) if type(node.kind) is Input])
        return Graph(inputs, results, tuple(updates), tuple(self._checks))

    def _run(self, graph: Graph, inputs: Sequence[Ref], final: bool) -> list[Ref]:
        if self.recorder:
            self.recorder.evaluated(graph, inputs, final)
        try:
            prepared = program.prepare(graph)
        except MemoryError:
            raise
        except Exception as error:
            self.fault = error
            abandon(f"onepass failed to compile it ({type(error).__name__}: {error})")
        self._spend(prepared.seconds)
        return self.tape.unpack(self.tape.call(prepared.run, *inputs))

    def _spend(self, seconds: float) -> None:
        """Account for work that takes the place of NumPy's, and give up if it is clearly slower."""
        self._own_seconds += seconds
        allowed = 2 * self.numpy_seconds + _LIBRARY_SHARE * self.library_seconds + _SLACK_SECONDS
        if not self.strict and self._own_seconds > allowed:
            abandon("NumPy is expected to run it faster")


def _pending_values(memories: Iterable[Memory]) -> dict[Memory, Node]:
    return {memory: memory.value for memory in memories if memory.stored is None and memory.value is not None}
