"""One run of a function on lazy arrays: when its pending values are evaluated, and its one final commit."""

from __future__ import annotations

import operator
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NoReturn, Self

import numpy as np

from onepass.frontend.errors import Abandoned, Fallback, MixedDevices, user_line
from onepass.frontend.tracing import pending
from onepass.frontend.tracing.borrowing import Borrowed
from onepass.frontend.tracing.costs import Costs
from onepass.frontend.tracing.cropping import crop
from onepass.frontend.tracing.history import History, edge_values
from onepass.frontend.tracing.loops import Loop, Loops, Transients
from onepass.frontend.tracing.memory import Memory
from onepass.frontend.tracing.places import ON_HOST, Cuda, Place
from onepass.frontend.tracing.recording import Recorder
from onepass.frontend.tracing.storage import Storage, pending_values
from onepass.frontend.tracing.tape import Ref, ScalarBits, Tape
from onepass.frontend.tracing.values import as_complex, as_packed
from onepass.frontend.tracing.windows import Order, Window
from onepass.ir.graph import Graph, Result, SourceLine, Update, ancestry
from onepass.ir.nodes import Input, Node
from onepass.runtime import program
from onepass.runtime.counters import counts
from onepass.runtime.device import HOST, Device, GpuUnavailable, device_of

NOT_ELEMENTWISE = "its operator is not elementwise, or needs the values of its operands"

_FEW_OPERATIONS = 16  # They say too little about the rest.
_MANY_OPERATIONS = 512
_LONGEST_GRAPH = 1024  # Operations, after which everything is evaluated even in the middle of a step.
_TINY_OPERATION = 16_384  # Bytes moved. Replaying many operations of this size would not repay the trace.
_SMALL_OPERATION = 131_072  # Tracing an operation takes longer than NumPy needs for one of this size.
_MOST_PLANS_IN_ONE_PLACE = 8
_COSTLY_COPY = 1 << 18  # Bytes.
_LARGE_FILE = 16 << 20  # Bytes.
_PINNED_ARRAYS = 4
_PINNED_BYTES = 16 << 20

active: ContextVar[Trace] = ContextVar("onepass.trace")


def abandon(reason: str, where: SourceLine | None = None) -> NoReturn:
    """Leave the call to NumPy. The trace remembers, in case C code swallows the exception."""
    trace = active.get()
    trace.fallback = trace.fallback or Fallback(reason, where or user_line() or trace.definition)
    raise Abandoned


class Trace:
    def __init__(self, definition: SourceLine, strict: bool, recorder: Recorder | None = None) -> None:
        self.definition, self.strict, self.recorder = definition, strict, recorder
        self.tape, self.storage, self.costs, self.loops = Tape(), Storage(), Costs(), Loops()
        self.borrowed = Borrowed(self.tape, abandon)
        self.place: Place = ON_HOST
        self.history: Callable[[], History | None] = lambda: None
        """A weak reference. While there is one, old arrays are kept for a derivative, and none is reused."""
        self.operation = ""
        """The user's operation that is under way."""
        self.is_in_operator = False
        """Whether one of the user's operators is running, on operands that have no values."""
        self.must_pay = not strict
        """Whether it gives up on work that the plain function would do faster."""
        self.may_assume = True
        self.has_selections = False
        self.has_varying = False
        self.formulas = 0
        """How many operations on varying numbers the guards repeat."""

        self.committed = False
        self.fallback: Fallback | None = None
        self.fault: Exception | None = None
        """An error in the compiler itself."""
        self.error: Exception | None = None
        """What the call must raise, where the plain function could not be trusted to."""

        self._checks: dict[Node, Exception | None] = {}
        self._transients = Transients()
        self._plans: Counter[Hashable] = Counter()
        self._latest_run: tuple[Any, Ref] | None = None
        self._flushed_at = 0
        self._is_placed = False

    def anew(self, may_assume: bool) -> Self:
        """For another attempt at the same call."""
        trace = type(self)(self.definition, self.strict, self.recorder and self.recorder.anew())
        trace.may_assume = may_assume
        return trace

    def raised(self, error: Exception) -> None:
        """The function has raised this. It is not kept, since its traceback holds every array of the trace."""

    # Arrays on their way in

    def settle(self, device: Device, name: str) -> None:
        """The first array decides where the trace runs."""
        if device == self.place.device:
            return
        if self._is_placed:
            self.fallback = self.fallback or MixedDevices.of(name, device, self.place.device, self.definition)
            raise Abandoned
        assert device.cuda is not None
        try:
            self.place = Cuda(device.cuda)
        except GpuUnavailable as error:
            self.error = error
            abandon(str(error))
        # CuPy cannot run all that a trace can, and lets an index out of range wrap around.
        self._is_placed, self.must_pay, self.tape.retraces_errors = True, False, True

    def admit(self, array: Ref, name: str) -> Memory:
        """The memory of one of the caller's arrays."""
        if type(array.value) is not np.ndarray or self.place is not ON_HOST:
            device = device_of(array.value)
            if device != HOST:
                self.tape.require(f"{{}}.data.device_id == {device.cuda}", array)
            self.settle(device, name)
            if _is_large_file(array.value):
                self.must_pay = False  # The plain function's temporaries may not fit in memory, even to be timed.
        memory = self.adopt(array)
        self.borrowed.add(memory, array)
        return memory

    def adopt(self, array: Ref) -> Memory:
        """The memory of an array that nothing else can change. One of NumPy's is brought to the trace's place."""
        self._is_placed, array = True, self.place.bring(self.tape, array)
        memory = Memory.like(array.value)
        self.storage.hold(memory, array)
        if self.operation and (history := self.history()):
            history.arrived(memory, self.operation)
        return memory

    # Operations

    def begin(self, operation: str) -> None:
        """Called before each of the user's operations, when every value that matters is in some memory."""
        costs, self.operation = self.costs, operation
        costs.operations += 1
        if history := self.history():
            history.begin()
        if self.is_in_operator:
            return
        loop = self.loops.advance(operation, costs.weight)
        if costs.operations > _FEW_OPERATIONS:
            least = _TINY_OPERATION if self.tape.replayable and not self.tape.has_branches else _SMALL_OPERATION
            if self.must_pay and costs.moves_under(least):
                if costs.operations > _MANY_OPERATIONS:
                    abandon("it makes many small operations, which NumPy runs faster than they can be traced")
            elif loop and loop.is_due(costs.weight, lambda: self.storage.live().values()):
                self._cut(loop)
            elif costs.operations - self._flushed_at > _LONGEST_GRAPH:
                self._flush()
        if self.storage.new_bytes > _PINNED_BYTES and not history and len(self.storage.pinned()) >= _PINNED_ARRAYS:
            self._flush()

    def allocate(self, value: Node, order: Order) -> Memory:
        memory = Memory(value.dtype, order, value)
        memory.type = self.place.array_type
        self._transients.born(self.loops.place, memory)
        self.overwrite(memory, value, value)
        return memory

    def ensure_writeable(self, memory: Memory, window: Window) -> None:
        """Called before each write, which is through this window."""
        if memory.shared:
            abandon("it writes to an array that a library call has made a view of")
        if memory.origin is not None:
            self.borrowed.will_write(memory, window.region)

    def overwrite(self, memory: Memory, value: Node, part: Node) -> None:
        """Give memory a new value, in which `part` is what changed."""
        self.storage.defer(memory, value)
        self.costs.computed(part)
        if self.recorder:
            self.recorder.computed(value, self.operation)

    def check(self, failure: Node, error: Exception | None = None) -> None:
        """If this scalar turns out true, NumPy would have raised. `error` says what, where CuPy would not."""
        self._checks[failure] = None if self.place is ON_HOST else error
        if self.recorder:
            self.recorder.computed(failure, self.operation)

    # Evaluation

    def store(self, memories: Iterable[Memory], spared: Collection[Memory] = ()) -> None:
        """Evaluate these in one graph, along with the live values that are worth keeping from the same work."""
        stored = self._evaluate(pending_values(memories), spared)
        # A value that has outlived its evaluation may be read by others, which must now read its array.
        if new := {value: array for reference, array in stored if (value := reference())}:
            self.storage.substitute(new)
            if self.recorder:
                self.recorder.replaced(new)

    def settle_patch(self, memory: Memory, only_in_place: bool) -> None:
        """Evaluate a small change to a large array. A scatter chained to one would have to copy the array."""
        value = memory.value
        if value is None or value.nbytes < _COSTLY_COPY:
            return
        base = pending.patched_input(value)
        if only_in_place:
            is_due = base is not None and not self.storage.is_callers(base, memory)
        else:
            is_due = base is not None or pending.is_small_scatter(value)
        if is_due:
            self.store(self.storage.readers(lambda node: node is value or node is base))

    def finish(self, results: Iterable[Memory]) -> None:
        """Evaluate the results and update the caller's arrays. A recorded trace stops short of doing either."""
        if self.fallback:
            raise Abandoned
        results = [memory for memory in results if memory.origin is None]
        self.store(self._patchable(pending_values(results)))
        updates, copies = self.borrowed.writes()
        self._spend(self.costs.copy_seconds(sum(copy.nbytes for copy in copies)))
        wanted = pending_values([*results, *(copy.memory for copy in copies)])
        graph = self._graph(wanted, updates)
        inputs = [self._input(node) for node in graph.inputs]
        if self.recorder:
            if graph.roots:
                self.recorder.evaluated(graph, inputs, final=True)
            self.recorder.returned([memory.stored for memory in results if memory.stored])
            return
        if graph.roots:
            for memory, array in zip(wanted, self._run(graph, inputs), strict=True):
                memory.stored = self._output(memory, array)
        self.committed = True
        self.tape.commit()
        self.borrowed.give_back(copies)

    def _cut(self, loop: Loop) -> None:
        """Evaluate what the loop's next step may read."""
        loop.cut_at = loop.steps
        if self.recorder:
            advice = "If the steps are independent or a recurrence, use an array axis, onepass.scan or onepass.fold."
            self.recorder.interrupted("this loop runs a few steps at a time, so that they share a plan", advice)
        with self._transients.among(set(self.storage.live())) as transients:
            # A value left pending would stand in the way of an update in place.
            is_patching = any(map(pending.patched_input, self.storage.live().values()))
            self._flush(() if is_patching else transients)

    def _flush(self, spared: Collection[Memory] = ()) -> None:
        self._flushed_at, self.costs.weight = self.costs.operations, 0
        recomputed = edge_values(self.storage.live().values()) if self.history() else ()
        due = [
            memory
            for memory, value in self.storage.live().items()
            if memory not in spared and value not in recomputed and not pending.is_cheap_expansion(value, ())
        ]
        self.store(due, spared)

    def _evaluate(self, wanted: dict[Memory, Node], spared: Collection[Memory]) -> list[tuple[weakref.ref[Node], Node]]:
        """Gives each value that was computed, and the input that now holds it."""
        if not wanted:
            return []
        wanted |= {memory: value for memory, value in self._worth_keeping(wanted).items() if memory not in spared}
        patched = self._patchable(wanted)
        results = {memory: value for memory, value in wanted.items() if memory not in patched}
        graph = self._graph(results, [Update(base, wanted[memory]) for memory, base in patched.items()])
        arrays = dict(zip(results, self._run_cropped(graph), strict=True))
        arrays |= {memory: self.storage.arrays.pop(base) for memory, base in patched.items()}
        for memory, value in wanted.items():
            array = self._output(memory, arrays[memory])
            self.storage.hold(memory, array)
            if self.recorder:
                self.recorder.stored(array, value)
        if history := self.history():
            history.stored([(memory.value, value) for memory, value in wanted.items()])
        return [(weakref.ref(value), memory.value) for memory, value in wanted.items() if value.inputs and memory.value]

    def _worth_keeping(self, wanted: dict[Memory, Node]) -> dict[Memory, Node]:
        roots, history = [*self._checks, *wanted.values()], self.history()
        candidates = self.storage.live() if history else self.storage.with_values(ancestry(roots))
        live = {value: memory for memory, value in candidates.items()}
        return history.to_keep(roots, live) if history else {live[x]: x for x in pending.worth_keeping(roots, live)}

    def _patchable(self, wanted: dict[Memory, Node]) -> dict[Memory, Node]:
        return {} if self.history() else self.storage.patchable(wanted)

    # Graphs

    def _graph(self, wanted: dict[Memory, Node], updates: Sequence[Update]) -> Graph:
        if not self.strict and any(x.origin and _is_large_file(x.origin.value) for x in wanted):
            abandon("it would need a copy of a memory-mapped array that it writes to, which may not fit in memory")
        results = tuple([Result(value, memory.value_order) for memory, value in wanted.items()])
        updated = [node for update in updates for node in (update.target, update.value)]
        inputs = _inputs_of([*self._checks, *wanted.values(), *updated])
        return Graph(inputs, results, tuple(updates), tuple(self._checks))

    def _input(self, node: Node) -> Ref:
        array = self.storage.arrays.get(node) or abandon(NOT_ELEMENTWISE)
        return self._view(as_packed, array) if array.value.dtype.kind == "c" else array

    def _output(self, memory: Memory, array: Ref) -> Ref:
        return self._view(as_complex, array) if memory.dtype.kind == "c" != array.value.dtype.kind else array

    def _view(self, function: Callable[..., Any], array: Ref, *arguments: Any) -> Ref:
        view = self.tape.call(function, array, *map(self.tape.operand, arguments))
        if self.recorder:
            self.recorder.viewed(view, array)
        return view

    def _run_cropped(self, graph: Graph) -> list[Ref]:
        # Whoever keeps the graph must not keep our nodes, whose lives decide when arrays are freed.
        new, boxes = crop(graph)
        arrays = {node: self._input(node) for node in graph.inputs}
        inputs = [self._view(operator.getitem, x, boxes[node]) if node in boxes else x for node, x in arrays.items()]
        graph = graph.replaced(new)
        if self.recorder:
            self.recorder.replaced(new)
            self.recorder.evaluated(graph, inputs, final=False)
        results = self._run(graph, inputs)
        if self.recorder:
            self.recorder.produced(results)
        return results

    def _run(self, graph: Graph, inputs: Sequence[Ref]) -> list[Ref]:
        try:
            outputs = self.tape.call_and_unpack(self._bind(self._prepare(graph)), *inputs)
        except program.CheckFailed:
            self.error = next((error for check, error in self._checks.items() if error and self._fails(check)), None)
            raise
        self._checks.clear()
        return outputs

    def _prepare(self, graph: Graph) -> program.Program:
        plans, self._is_placed = counts["plans"], True
        try:
            prepared = program.prepare(graph, self.place.device)
        except MemoryError:
            raise
        except Exception as error:
            self.fault = error
            abandon(f"onepass failed to compile it ({type(error).__name__}: {error})")
        if counts["plans"] > plans and self.loops.place and self.must_pay:
            self._plans[self.loops.place] += 1
            if self._plans[self.loops.place] > _MOST_PLANS_IN_ONE_PLACE:
                abandon("each step of this loop needs a plan of its own, which takes longer than NumPy does")
        self.costs.multiplied(graph)
        self._spend(prepared.seconds)
        return prepared

    def _bind(self, prepared: program.Program) -> Ref:
        """The function that runs a program with this call's scalars."""
        varying = {slot: bits.source for slot, bits in enumerate(prepared.constants) if type(bits) is ScalarBits}
        if varying:
            return self.tape.call(_binder(prepared, tuple(varying)), *varying.values())
        key = prepared.with_constants, prepared.constants
        if self._latest_run is None or self._latest_run[0] != key:  # A loop's steps share one.
            self._latest_run = key, self.tape.operand(prepared.run)
        return self._latest_run[1]

    def _fails(self, check: Node) -> bool:
        inputs = _inputs_of([check])
        run = program.prepare(Graph(inputs, (Result(check, ()),)), self.place.device).run
        return bool(run(*[self._input(node).value for node in inputs])[0])

    def _spend(self, seconds: float) -> None:
        """Account for work that takes the place of NumPy's, and give up if it is clearly slower."""
        self.costs.own_seconds += seconds
        if self.must_pay and self.costs.is_clear_loss:
            abandon("NumPy is expected to run it faster")


def _is_large_file(array: Any) -> bool:
    return type(array) is np.memmap and array.nbytes > _LARGE_FILE


def _inputs_of(roots: Iterable[Node]) -> tuple[Node, ...]:
    return tuple([node for node in ancestry(roots) if type(node.kind) is Input])


def _binder(prepared: program.Program, slots: Sequence[int]) -> Callable[..., Any]:
    """From the scalars in some slots to the run. A number that has changed once may well stay as it is."""

    @lru_cache(1)
    def bind(*bits: bytes) -> Any:
        constants = list(prepared.constants)
        for slot, value in zip(slots, bits, strict=True):
            constants[slot] = value
        return prepared.with_constants(constants)

    return lambda *scalars: bind(*[scalar.tobytes() for scalar in scalars])
