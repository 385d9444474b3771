"""The lazy array: a window on a piece of memory. `protocol` gives it the operators and methods of an ndarray."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onepass.frontend.errors import Declined
from onepass.frontend.tracing import values
from onepass.frontend.tracing.memory import MaybeMapped, Memory, is_traceable
from onepass.frontend.tracing.tape import Ref
from onepass.frontend.tracing.trace import abandon, active
from onepass.frontend.tracing.values import Pair, Value, compiled
from onepass.frontend.tracing.windows import Order, Window, dense
from onepass.ir.nodes import DType, Node, Shape


class Selection(NamedTuple):
    """The rows of `full` at which a vector is true."""

    full: Lazy
    mask: Lazy


class Lazy:
    """Stands for an ndarray or, if `is_scalar`, for a NumPy scalar, which nothing can write to or view."""

    __slots__ = ("is_scalar", "memory", "selection", "window")

    def __init__(self, memory: Memory, window: Window, is_scalar: bool = False) -> None:
        self.memory, self.window, self.is_scalar = memory, window, is_scalar
        self.selection: Selection | None = None
        """What a filtered array has in place of its memory and window, until its length is needed."""

    @property
    def dtype(self) -> DType:
        if self.selection:
            return self.selection.full.dtype
        return self.memory.dtype if self.window.part is None else values.part_dtype(self.memory.dtype)

    @property
    def shape(self) -> Shape:
        return self.window.shape

    @property
    def ndim(self) -> int:
        return self.selection.full.ndim if self.selection else len(self.window.shape)

    @property
    def size(self) -> int:
        return math.prod(self.window.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return math.prod(self.window.shape) * self.dtype.itemsize


def type_of(x: Lazy) -> type:
    """The type that the array has without the compiler."""
    ensure_known_type(x)
    return x.dtype.type if x.is_scalar else (x.selection.full if x.selection else x).memory.type


def ensure_known_type(x: Lazy) -> None:
    """If it is not, the function is traced again, and NumPy makes such arrays."""
    if not x.selection and x.memory.type is MaybeMapped:
        active.get().tape.has_assumptions = True
        raise TypeError("the type of an array made from a np.memmap is needed")


def fresh(value: Value, order: Order, is_scalar: bool = False) -> Lazy:
    """A new array with a pending value."""
    memory = active.get().allocate(values.packed(value), order)
    memory.dtype = value.dtype
    return Lazy(memory, dense(value.shape, order, memory.dtype.itemsize), is_scalar)


def computed(value: Value, order: Order) -> Lazy:
    """The result of a ufunc or a reduction, which is a scalar when it has no dimensions."""
    return fresh(value, order, not value.shape)


def whole(memory: Memory, is_scalar: bool = False) -> Lazy:
    """The lazy form of the real array that the memory holds."""
    assert memory.stored
    return Lazy(memory, Window(memory.stored.value.shape, memory.stored.value.strides), is_scalar)


def snapshot(array: Any) -> Lazy:
    """An operand with the present value of a real array that the function made for itself."""
    if not is_traceable(array):
        abandon(f"arrays of type {type(array).__name__} and dtype {array.dtype} are not traced")
    trace = active.get()
    memory = trace.adopt(trace.tape.operand(array.copy("K")))
    memory.is_snapshot = True
    return whole(memory)


def read(x: Lazy) -> Node:
    """For a rule that does not compile complex numbers."""
    return values.real_only(read_value(x))


def read_value(x: Lazy) -> Value:
    """The array's present value."""
    value, window = x.memory.value, x.window
    if 0 in window.shape:
        raise Declined("an operand is empty")
    if value is None:
        compiled(x.dtype)
        raise Declined("an operand's strides are not whole elements")
    active.get().costs.numpy_bytes += x.nbytes
    if x.memory.dtype.kind != "c":
        return window.read(value) if window.lenses else value
    if window.part is None:
        return Pair(window.read(values.unpacked(value, 0)), window.read(values.unpacked(value, 1)))
    return window.read(values.unpacked(value, window.part))


def write(x: Lazy, part: Value) -> None:
    """x[...] = part, with any cast."""
    ensure_writeable(x)
    if x.memory.value is None or 0 in x.shape:
        raise Declined("kernels cannot write to this array")
    if part.shape != x.shape and np.broadcast_shapes(part.shape, x.shape) != x.shape:
        raise ValueError(f"could not broadcast {part.shape} into {x.shape}")
    node = values.packed(values.broadcast(values.cast(part, x.dtype), x.shape))
    window = x.window.packed() if x.memory.dtype.kind == "c" else x.window
    active.get().overwrite(x.memory, window.write(x.memory.value, node), node)


def ensure_writeable(x: Lazy) -> None:
    if x.is_scalar or not x.window.writeable:
        raise ValueError("assignment destination is read-only")
    active.get().ensure_writeable(x.memory, x.window)


def realize(arrays: Sequence[Lazy]) -> list[Ref]:
    """Real arrays or scalars with the same values and layouts. They must not be written to."""
    trace = active.get()
    for x in arrays:
        ensure_known_type(x)
    trace.store([x.memory for x in arrays])
    if history := trace.history():
        history.realized(x.memory for x in arrays if x.size)
    refs = []
    for x in arrays:
        ref = x.memory.stored
        assert ref
        for function, argument in [(operator.getitem, ())] if x.is_scalar else x.window.calls():
            ref = trace.tape.call(trace.place.form_of(function), ref, trace.tape.operand(argument))
        refs.append(ref)
    return refs


def fetch(arrays: Sequence[Lazy]) -> list[Ref]:
    """The same, as NumPy's. This waits for a GPU."""
    trace = active.get()
    return [trace.place.fetch(trace.tape, ref, x.is_scalar) for x, ref in zip(arrays, realize(arrays), strict=True)]


def reveal(x: Lazy, as_floats: bool = True) -> Any:
    """The real value, for Python to act on. The call can then not be replayed."""
    if as_floats and (history := active.get().history()):
        history.forbid_escape("Python reads", [x.memory.value])
    active.get().tape.spoil()
    return _read_by_python(x).value


def decide(convert: Callable[[Any], int], x: Lazy) -> Any:
    """A truth value or an integer for Python to act on. A replay that finds another is stale."""
    tape = active.get().tape
    outcome = tape.call(convert, _read_by_python(x))
    tape.expect_equal(outcome)
    tape.has_branches = True
    return outcome.value


def _read_by_python(x: Lazy) -> Ref:
    if (recorder := active.get().recorder) and x.memory.stored is None:
        advice = "Keep the value in NumPy: use np.where for an if, np.sqrt for math.sqrt, and no float() or item()."
        recorder.interrupted("Python reads a value here, so the work before it must finish first", advice)
    return fetch([x])[0]
