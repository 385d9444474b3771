"""Library calls: evaluate the operands, let NumPy or SciPy do the work, and trace on from its outputs."""

import operator
import time
import weakref
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np

from onepass.frontend import purity
from onepass.frontend.arrays.array import Lazy, ensure_writeable, realize, snapshot, whole
from onepass.frontend.arrays.nesting import leaves, map_leaves
from onepass.frontend.tracing.memory import is_traceable
from onepass.frontend.tracing.places import is_array, is_writeable, may_share_memory
from onepass.frontend.tracing.tape import Ref
from onepass.frontend.tracing.trace import Trace, abandon, active


def call(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], reason: str) -> Any:
    """Call a function that has no effects but for writing to its `out` or, if `purity` says so, its first argument."""
    trace = active.get()
    if any(name.startswith("overwrite") and value for name, value in kwargs.items()):
        abandon(f"it lets {trace.operation} overwrite an operand")
    operands = _operands([*args, *kwargs.values()])
    targets = _targets(function, args, kwargs)
    trace.store([x.memory for x in operands.values()])
    if history := trace.history():
        history.realized(x.memory for x in operands.values() if x.size)
    reads = [(x.memory.stored, x.nbytes) for x in operands.values()]
    copies = [copy for target in targets if (copy := _make_private(trace, target))]
    refs = dict(zip(operands, realize(list(operands.values())), strict=True))
    for x in targets:
        if x.size and x.memory.stored and not may_share_memory(refs[id(x)].value, x.memory.stored.value):
            abandon("it writes through a reshaped view that a copy of the array would not have")

    original, function = function, trace.place.form_of(function) if operands else function

    def arguments(arrays: Mapping[int, Any]) -> tuple[Any, Any]:
        def fill(value: Any) -> Any:
            return arrays.get(id(value), value)

        return map_leaves(fill, tuple(args)), {name: map_leaves(fill, value) for name, value in kwargs.items()}

    def invoke(protected: Container[int]) -> Any:
        arrays = {key: read_only(ref.value) if key in protected else ref.value for key, ref in refs.items()}
        positional, named = arguments(arrays)
        return function(*positional, **named)

    # An operand that is not known to be written is read-only, so that a surprise is an error and not an effect.
    start = time.perf_counter()
    value = invoke(refs.keys() - map(id, targets))
    if not operands and not _arrays_in(value):
        return _as_constant(value)
    if not targets and not all(map(is_writeable, _arrays_in(value))):
        value = invoke(())  # Views must not inherit the read-only flag.
    seconds = time.perf_counter() - start
    trace.costs.library_seconds += seconds

    outputs = _Outputs(trace, list(zip(operands.values(), refs.values(), strict=True)))
    result = outputs.wrap(trace.tape.record(function, *arguments(refs), value))
    outputs.mark_sharing()
    if history:
        for target in targets:
            history.arrived(target.memory, trace.operation, _updates_no_places(original, args))
    writes = [*((x.memory.stored, x.nbytes) for x in targets), *((ref, ref.value.nbytes) for ref in outputs.new)]
    trace.costs.library_bytes += sum(size for _, size in reads + writes)
    if trace.recorder:
        trace.recorder.called(trace.operation, reason, seconds, reads, writes, [*copies, *outputs.new])
    return result


def _operands(arguments: list[Any]) -> dict[int, Lazy]:
    """The arrays among the arguments, by their identity."""
    operands: dict[int, Lazy] = {}

    def collect(value: Any) -> None:
        if isinstance(value, Lazy | np.ndarray):
            operands[id(value)] = value if isinstance(value, Lazy) else snapshot(value)
        elif not purity.is_value(value) and not purity.is_inert_class(value):
            abandon(f"it passes {active.get().operation} an object that is not an array or a plain value")

    map_leaves(collect, arguments)
    return operands


def _targets(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Lazy]:
    out = kwargs.get("out")
    targets = [x for x in (out if isinstance(out, tuple) else [out]) if x is not None]
    if purity.writes_first_argument(function):
        targets.append(args[0])
    if not all(isinstance(target, Lazy) for target in targets):
        abandon(f"{active.get().operation} writes to something that is not a traced array")
    return targets


def _updates_no_places(function: Callable[..., Any], args: Sequence[Any]) -> bool:
    """As a scatter does over a graph with no edges."""
    if function is not operator.setitem and getattr(function, "__name__", "") != "at":
        return False
    return any(getattr(index, "size", 1) == 0 for index in (args[1] if type(args[1]) is tuple else [args[1]]))


def _make_private(trace: Trace, target: Lazy) -> Ref | None:
    """See that nothing else reads the target's real array. Returns the copy, if one was needed."""
    memory = target.memory
    ensure_writeable(target)
    array = memory.stored
    assert array
    old = weakref.ref(memory.value) if memory.value else lambda: None
    memory.value = None
    copy = trace.tape.call(_copy, array) if array is memory.origin or old() is not None else None
    trace.costs.copied_bytes += copy.value.nbytes if copy else 0
    trace.storage.hold(memory, copy or array)
    return copy


class _Outputs:
    """Turns what a call returned into lazy arrays."""

    def __init__(self, trace: Trace, operands: Sequence[tuple[Lazy, Ref]]) -> None:
        self.new: list[Ref] = []
        self._trace = trace
        self._operands = operands
        self._made: list[Lazy] = []

    def wrap(self, output: Ref) -> Any:
        tape, value = self._trace.tape, output.value
        if value is None:
            return None
        if isinstance(value, list | tuple):
            tape.expect_alike(output)
            items = [self.wrap(item) for item in tape.unpack(output)]
            return getattr(value, "_make", type(value))(items)
        if not is_array(value) and not isinstance(value, np.generic):
            if isinstance(value, float | complex) and (history := self._trace.history()):
                history.forbid_escape(f"{self._trace.operation} gives a Python number from")
            tape.spoil()
            return _as_constant(value)
        tape.expect_alike(output)
        for operand, ref in self._operands:
            if value is ref.value and not operand.is_scalar and not operand.memory.is_snapshot:
                return operand
        is_scalar = isinstance(value, np.generic)
        array = tape.call(np.asarray, output) if is_scalar else output
        if not is_traceable(array.value):
            abandon(f"{self._trace.operation} gives a {type(value).__name__} of dtype {value.dtype}")
        self.new.append(array)
        self._made.append(whole(self._trace.adopt(array), is_scalar))
        return self._made[-1]

    def mark_sharing(self) -> None:
        """Memories that overlap behind the trace's back stay right for as long as none is written."""
        arrays = [ref.value for ref in self.new]
        for number, (x, array) in enumerate(zip(self._made, arrays, strict=True)):
            viewed = [operand.memory for operand, ref in self._operands if overlaps(ref.value, [array])]
            if any(memory.is_modified or memory.is_snapshot for memory in viewed):
                abandon(f"{self._trace.operation} makes a view of an array that the trace holds only a copy of")
            for memory in viewed:
                memory.shared = True
            siblings = arrays[:number] + arrays[number + 1 :]
            x.memory.shared = bool(viewed) or not is_writeable(array) or overlaps(array, siblings)


def _as_constant(value: Any) -> Any:
    def vet(item: Any) -> Any:
        if not purity.is_value(item) and not purity.is_inert_class(item):
            abandon(f"{active.get().operation} gives a {type(item).__name__}")
        return item

    return map_leaves(vet, value)


def _arrays_in(value: Any) -> list[Any]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, np.ndarray)]


def overlaps(array: Any, others: Sequence[Any]) -> bool:
    return is_array(array) and any(other is array or may_share_memory(array, other) for other in others)


def read_only(operand: Any) -> Any:
    if not isinstance(operand, np.ndarray):
        return operand
    view = operand.view()
    view.flags.writeable = False
    return view


def _copy(array: Any) -> Any:
    return array.copy("K")
