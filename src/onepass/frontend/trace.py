"""One run of a function on lazy arrays: its pending values, their evaluation, and its one final commit."""

from __future__ import annotations

import math
import operator
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn

import numpy as np

from onepass.frontend import pending
from onepass.frontend.cropping import crop
from onepass.frontend.errors import Abandoned, Fallback, MixedDevices, user_line
from onepass.frontend.history import History, edge_values
from onepass.frontend.loops import Loop, Loops
from onepass.frontend.memory import Memory, can_update, input_for, may_overlap_itself
from onepass.frontend.places import ON_HOST, Cuda, Place, is_writeable
from onepass.frontend.recording import Recorder
from onepass.frontend.tape import Ref, ScalarBits, Tape
from onepass.frontend.values import as_complex, as_packed
from onepass.frontend.windows import Order
from onepass.ir.graph import Graph, Result, SourceLine, Update, ancestry
from onepass.ir.nodes import DType, Input, Map, Node, Shape
from onepass.runtime import program
from onepass.runtime.counters import counts
from onepass.runtime.device import HOST, Device, GpuUnavailable, device_of

LONGEST_GRAPH = 1024
"""Operations after which everything pending is evaluated, even in the middle of a step."""
MANY_OPERATIONS = 512
TINY_OPERATION = 16_384
"""Bytes moved. Replaying many operations of this size would not repay the trace."""
SMALL_OPERATION = 131_072
"""Bytes moved. Tracing an operation takes longer than NumPy needs for one of this size."""

NOT_ELEMENTWISE = "its operator is not elementwise, or needs the values of its operands"

_FEW_OPERATIONS = 16  # They say too little about the rest.
_MOST_PLANS_IN_ONE_PLACE = 8
_COST_OF_UNIT_WEIGHT = 12  # Instructions. A math function weighs more, since it takes longer to compile.
_COSTLY_COPY = 1 << 18  # Bytes.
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
        self.error: Exception | None = None
        """What the call must raise, where the plain function could not be trusted to."""
        self.place: Place = ON_HOST
        self.must_pay = not strict
        """Whether it gives up on work that the plain function would do faster."""
        self.committed = False
        self.may_assume = True
        self.has_selections = False
        self.is_in_operator = False
        """Whether one of the user's operators is running, on operands that have no values."""
        self.history: Callable[[], History | None] = lambda: None
        """A weak reference. While there is one, old arrays are kept for a derivative, and none is reused."""
        self.operation = ""
        """The user's operation that is under way."""
        self.operations = 0
        self.numpy_bytes = 0
        self.library_bytes = 0
        self.library_seconds = 0.0
        self.copied_bytes = 0
        """Private copies for library calls to write to, which NumPy would not make."""
        self.own_seconds = 0.0
        """An estimate for the kernels and copies."""
        self.loops = Loops()
        self.has_varying = False
        self.formulas = 0
        """How many operations on varying numbers the guards repeat."""
        self.instructions = 0
        self._weight = 0
        self._latest: tuple[Any, Ref] | None = None
        self._plans: Counter[Hashable] = Counter()
        self._births: dict[Hashable, weakref.ref[Memory]] = {}
        self._on_probation: dict[Hashable, tuple[weakref.ref[Memory], weakref.ref[Node]]] = {}
        self._transient: set[Hashable] = set()
        """The places whose values a step leaves in a variable, for the next to replace unread."""
        self._checks: list[Node] = []
        self._errors: dict[Node, Exception] = {}
        self._is_placed = False
        self._pending: list[weakref.ref[Memory]] = []
        self._arrays: weakref.WeakKeyDictionary[Node, Ref] = weakref.WeakKeyDictionary()
        self._holders: weakref.WeakKeyDictionary[Node, weakref.ref[Memory]] = weakref.WeakKeyDictionary()
        self._outside: dict[Memory, Node | None] = {}
        self._targets: dict[Memory, Ref] = {}
        self._flushed_at = 0
        self._stored_bytes = 0

    def anew(self, may_assume: bool) -> Trace:
        """For another attempt at the same call."""
        trace = Trace(self.definition, self.strict, self.recorder and Recorder(self.definition))
        trace.may_assume = may_assume
        return trace

    @property
    def numpy_seconds(self) -> float:
        """An estimate of NumPy's time for the operations so far, without the library calls."""
        return (
            self.operations * _NUMPY_SECONDS_PER_OPERATION
            + self.numpy_bytes * _NUMPY_SECONDS_PER_BYTE
            + self.instructions * _NUMPY_SECONDS_PER_INSTRUCTION
        )

    @property
    def largest_arrays(self) -> dict[str, tuple[Shape, DType]]:
        """The layouts of the few of the caller's arrays that say most about the cost of a call, by their variables."""
        largest = sorted(self._origins(), key=lambda array: -array.value.size)[:3]
        return {name: (array.shape, array.dtype) for name, array in largest}

    def begin(self, operation: str) -> None:
        """Called before each of the user's operations, when every value that matters is in some memory."""
        self.operation = operation
        self.operations += 1
        if history := self.history():
            history.begin()
        if self.is_in_operator:
            return
        loop = self.loops.advance(operation, self._weight)
        if self.operations > _FEW_OPERATIONS:
            least = TINY_OPERATION if self.tape.replayable and not self.tape.has_branches else SMALL_OPERATION
            if self.must_pay and self.numpy_bytes + self.library_bytes < self.operations * least:
                if self.operations > MANY_OPERATIONS:
                    abandon("it makes many small operations, which NumPy runs faster than they can be traced")
            elif loop and loop.is_due(self._weight, lambda: self._live().values()):
                self._cut(loop)
            elif self.operations - self._flushed_at > LONGEST_GRAPH:
                self._flush()
        if self._stored_bytes > _PINNED_BYTES and not history:
            self._stored_bytes = 0
            if self._count_pinned() >= _PINNED_ARRAYS:
                self._flush()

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
        memory = self.adopt(array)
        memory.origin = array
        self._outside[memory] = memory.value
        if self._targets:
            self._ensure_updatable(list(self._targets.values()), [array])
        return memory

    def adopt(self, array: Ref) -> Memory:
        """The memory of an array that nothing else can change. One of NumPy's is brought to the trace's place."""
        self._is_placed, array = True, self.place.bring(self.tape, array)
        memory = Memory.like(array.value)
        self.hold(memory, array)
        if self.operation and (history := self.history()):
            history.arrived(memory, self.operation)
        return memory

    def array_behind(self, node: Node) -> Ref | None:
        return self._arrays.get(node)

    def hold(self, memory: Memory, array: Ref) -> None:
        """Make a real array the memory's current value."""
        memory.stored, memory.value = array, input_for(array.value)
        if memory.value is not None:
            self._arrays[memory.value] = array
            self._holders[memory.value] = weakref.ref(memory)
            self._stored_bytes += array.value.nbytes

    def allocate(self, value: Node, order: Order) -> Memory:
        memory = Memory(value.dtype, order, value)
        memory.type = self.place.array_type
        self._pending.append(weakref.ref(memory))
        self._births[self.loops.place] = self._pending[-1]
        self._computed(value, value)
        return memory

    def overwrite(self, memory: Memory, value: Node, part: Node) -> None:
        """Give memory a new value, in which `part` is what changed."""
        self.ensure_writeable(memory)
        if memory.stored is not None:
            self._pending.append(weakref.ref(memory))
        memory.stored, memory.value = None, value
        self._computed(value, part)

    def settle_patch(self, memory: Memory, only_in_place: bool) -> None:
        """Evaluate a small change to a large array. A scatter chained to one would have to copy the array."""
        value = memory.value
        if value is None or value.nbytes < _COSTLY_COPY:
            return
        base = pending.patched_input(value)
        is_due = base is not self._outside.get(memory) if only_in_place else True
        if (base and is_due) or (pending.is_small_scatter(value) and not only_in_place):
            self.store(self._readers(lambda node: node is value or node is base))

    def ensure_writeable(self, memory: Memory) -> None:
        if memory.shared:
            abandon("it writes to an array that a library call has made a view of")
        if memory.origin is not None and memory not in self._targets:
            if not is_writeable(memory.origin.value):
                raise ValueError("assignment destination is read-only")
            if may_overlap_itself(memory.origin.value):
                abandon("it writes to an array whose elements overlap")
            self._targets[memory] = memory.origin
            self._ensure_updatable([memory.origin], self._origins())

    def check(self, failure: Node, error: Exception | None = None) -> None:
        """If this scalar turns out true, NumPy would have raised. `error` says what, where CuPy would not."""
        self._checks.append(failure)
        if error and self.place is not ON_HOST:
            self._errors[failure] = error
        if self.recorder:
            self.recorder.computed(failure, self.operation)

    def store(self, memories: Iterable[Memory], spared: Sequence[Memory | None] = ()) -> None:
        """Evaluate these in one graph, along with the live values that are worth keeping from the same work."""
        wanted = _pending_values(memories)
        if not wanted:
            return
        live = {value: memory for memory, value in self._live().items()}
        roots, history = [*self._checks, *wanted.values()], self.history()
        kept = history.to_keep(roots, live) if history else {live[x]: x for x in pending.worth_keeping(roots, live)}
        wanted |= {memory: value for memory, value in kept.items() if memory not in spared}
        patched = self._patched(wanted, live)
        results = {memory: value for memory, value in wanted.items() if memory not in patched}
        graph = self._graph(results, [Update(base, wanted[memory]) for memory, base in patched.items()])
        arrays = dict(zip(results, self._run_cropped(graph), strict=True))
        arrays |= {memory: self._arrays.pop(base) for memory, base in patched.items()}
        self._checks.clear()
        self._errors.clear()
        new = {}
        for memory, value in wanted.items():
            array = self._output(memory, arrays[memory])
            self.hold(memory, array)
            if value.inputs and memory.value:
                new[value] = memory.value
            if self.recorder:
                self.recorder.stored(array, value)
        if history:
            history.stored([(memory.value, value) for memory, value in wanted.items()])
        remaining = self._live()
        self._substitute(remaining.values(), new)
        for memory, value in remaining.items():
            memory.value = new[value]

    def finish(self, results: Iterable[Memory]) -> None:
        """Evaluate the results and update the caller's arrays. A recorded trace stops short of doing either."""
        if self.fallback:
            raise Abandoned
        results = [memory for memory in results if memory.origin is None]
        self.store(self._patched(_pending_values(results), self._live().values()))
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
        inputs = [self._input(node) for node in graph.inputs]
        if self.recorder:
            if graph.roots:
                self.recorder.evaluated(graph, inputs, final=True)
            for memory in results:
                self.recorder.temporaries.pop(memory.stored.name if memory.stored else "", None)
            return
        if graph.roots:
            for memory, array in zip(wanted, self._run(graph, inputs, final=True), strict=True):
                memory.stored = self._output(memory, array)
        self.committed = True
        self.tape.commit()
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
            self.instructions += size * part.kind.operator.cost
            self._weight += part.kind.operator.cost // _COST_OF_UNIT_WEIGHT
        self._weight += 1
        if self.recorder:
            self.recorder.computed(value, self.operation)

    def _live(self) -> dict[Memory, Node]:
        live = _pending_values(filter(None, [reference() for reference in self._pending]))
        self._pending = [weakref.ref(memory) for memory in live]
        return live

    def _readers(self, is_source: Callable[[Node], bool], most_bytes: float = math.inf) -> list[Memory]:
        """The pending memories, up to a size, whose values depend on a source."""
        live = self._live()
        reached: set[Node] = set()
        for node in ancestry(live.values()):
            if not reached.isdisjoint(node.inputs) or is_source(node):
                reached.add(node)
        return [memory for memory, value in live.items() if value in reached and value.nbytes <= most_bytes]

    def _count_pinned(self) -> int:
        """How many temporary arrays are kept only because pending values read them."""
        holders = [(node, holder()) for node, holder in self._holders.items()]
        return sum(memory is None or (memory.value is not node and not memory.origin) for node, memory in holders)

    def _cut(self, loop: Loop) -> None:
        """Evaluate what the loop's next step may read."""
        loop.cut_at = loop.steps
        if self.recorder:
            self.recorder.interrupted("this loop runs a few steps at a time, so that they share a plan")
        self._transient.update(
            place for place, (memory, node) in self._on_probation.items() if not (memory() or node())
        )
        live = self._live()
        born = {place: memory for place, reference in self._births.items() if (memory := reference()) in live}
        self._births.clear()
        # A value left pending would stand in the way of an update in place.
        is_patching = any(map(pending.patched_input, live.values()))
        self._flush([] if is_patching else [born[place] for place in self._transient.intersection(born)])
        self._on_probation = {
            place: (weakref.ref(memory), weakref.ref(memory.value))
            for place, memory in born.items()
            if memory and memory.stored and memory.value
        }

    def _flush(self, spared: Sequence[Memory | None] = ()) -> None:
        self._flushed_at, self._weight = self.operations, 0
        recomputed = edge_values(self._live().values()) if self.history() else ()
        due = [
            memory
            for memory, value in self._live().items()
            if memory not in spared and value not in recomputed and not pending.is_cheap_expansion(value, ())
        ]
        self.store(due, spared)

    def _patched(self, wanted: dict[Memory, Node], live: Iterable[Node]) -> dict[Memory, Node]:
        """The memories to update in place, each with the input that is its private array."""
        patched = {}
        for memory, value in wanted.items():
            base = pending.patched_input(value)
            is_own = base in self._holders and self._holders[base]() is memory if base else False
            if base and is_own and base is not self._outside.get(memory) and not (memory.shared or memory.is_snapshot):
                patched[memory] = base
        if not patched or self.history():
            return {}
        values = set(wanted.values())
        if len(values) < len(wanted):
            return {}  # A copy with the same value must have an array of its own.
        still_read = set(ancestry(live, values.__contains__))
        return {memory: base for memory, base in patched.items() if base not in still_read}

    def _run_cropped(self, graph: Graph) -> list[Ref]:
        # Whoever keeps the graph must not keep our Input nodes, whose lives decide when arrays are freed.
        new, boxes = crop(graph)
        inputs = [self._input(node) for node in graph.inputs]
        if self.recorder:
            self.recorder.replaced(new)
        for number, (node, array) in enumerate(zip(graph.inputs, inputs, strict=True)):
            if node in boxes:
                inputs[number] = self.tape.call(operator.getitem, array, self.tape.operand(boxes[node]))
                if self.recorder:
                    self.recorder.viewed(inputs[number], array)
        return self._run(graph.replaced(new), inputs, final=False)

    def _substitute(self, roots: Iterable[Node], new: dict[Node, Node]) -> None:
        pending.substitute(roots, new)
        if self.recorder:
            self.recorder.replaced(new)

    def _input(self, node: Node) -> Ref:
        array = self._arrays.get(node) or abandon(NOT_ELEMENTWISE)
        if array.value.dtype.kind != "c":
            return array
        packed = self.tape.call(as_packed, array)
        if self.recorder:
            self.recorder.viewed(packed, array)
        return packed

    def _output(self, memory: Memory, array: Ref) -> Ref:
        return self.tape.call(as_complex, array) if memory.dtype.kind == "c" != array.value.dtype.kind else array

    def _graph(self, wanted: dict[Memory, Node], updates: Sequence[Update]) -> Graph:
        results = tuple([Result(value, memory.value_order) for memory, value in wanted.items()])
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
        self._spend(prepared.seconds)
        varying = {slot: bits.source for slot, bits in enumerate(prepared.constants) if type(bits) is ScalarBits}
        if varying:
            run = self.tape.call(partial(_with_scalars, prepared, tuple(varying)), *varying.values())
        elif self._latest is None or self._latest[0] != (prepared.with_constants, prepared.constants):
            run = self.tape.operand(prepared.run)
            self._latest = (prepared.with_constants, prepared.constants), run
        else:
            run = self._latest[1]  # A loop's steps share one.
        try:
            return self.tape.call_and_unpack(run, *inputs)
        except program.CheckFailed:
            self.error = next((error for failure, error in self._errors.items() if self._has_failed(failure)), None)
            raise

    def _has_failed(self, check: Node) -> bool:
        inputs = tuple([node for node in ancestry([check]) if type(node.kind) is Input])
        run = program.prepare(Graph(inputs, (Result(check, ()),)), self.place.device).run
        return bool(run(*[self._input(node).value for node in inputs])[0])

    def _spend(self, seconds: float) -> None:
        """Account for work that takes the place of NumPy's, and give up if it is clearly slower."""
        self.own_seconds += seconds
        allowed = 2 * self.numpy_seconds + _LIBRARY_SHARE * self.library_seconds + _SLACK_SECONDS
        if self.must_pay and self.own_seconds > allowed:
            abandon("NumPy is expected to run it faster")


def _with_scalars(prepared: program.Program, slots: Sequence[int], *scalars: Any) -> Any:
    constants = list(prepared.constants)
    for slot, scalar in zip(slots, scalars, strict=True):
        constants[slot] = scalar.tobytes()
    return prepared.with_constants(constants)


def _pending_values(memories: Iterable[Memory]) -> dict[Memory, Node]:
    return {memory: memory.value for memory in memories if memory.stored is None and memory.value is not None}
