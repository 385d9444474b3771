"""The trace of one call on Dask arrays. It runs the tracer's own rules, and evaluates nothing."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

import dask
import dask.array as da
import numpy as np

from onepass.frontend.arrays.array import Lazy
from onepass.frontend.arrays.selection import selected
from onepass.frontend.chunked.chunking import Misfit
from onepass.frontend.chunked.program import PRESENT
from onepass.frontend.chunked.sweeps import Goal
from onepass.frontend.chunked.translation import Translation, filter_goal
from onepass.frontend.chunked.values import Values
from onepass.frontend.rules.terms import apply
from onepass.frontend.tracing.memory import ARRAY_TYPES, Memory
from onepass.frontend.tracing.open import OpenTrace
from onepass.frontend.tracing.storage import pending_values
from onepass.frontend.tracing.values import is_compiled
from onepass.frontend.tracing.windows import Reshaping, Slicing, c_order, dense
from onepass.ir import build
from onepass.ir.graph import SourceLine, ancestry, graph_of
from onepass.ir.index import ZERO, every_position
from onepass.ir.nodes import Input, Map, Node
from onepass.runtime import program

NEEDS_VALUES = "it is not compiled, or needs the values of its operands"
_FEW_SHAPES = 32
_BYTES_PER_PLAN = 1 << 20
"""Each shape of block needs a plan, which so much work repays."""


def can_trace(array: Any) -> bool:
    """Only the first dimension may have unknown lengths, and then only that one may be cut."""
    if type(array._meta) not in ARRAY_TYPES or not is_compiled(array.dtype) or array.dtype.kind == "c":
        return False
    if not np.isnan(array.size):
        shapes = math.prod(len(set(sizes)) for sizes in array.chunks)
        return bool(array.size) and (shapes <= _FEW_SHAPES or array.nbytes > shapes * _BYTES_PER_PLAN)
    return bool(np.isnan(array.chunks[0]).all()) and all(len(x) == 1 and x[0] > 0 for x in array.chunks[1:])


class ChunkedTrace(OpenTrace):
    def __init__(self, definition: SourceLine, label: str) -> None:
        super().__init__(definition)
        self.may_assume = False
        self.may_compute = False
        """Whether a rule may have scalars computed at once, such as the extremes that place some bins."""
        self.values = Values(self._host_array)
        self.translation = Translation(self.values, label)
        self.preview = Translation(self.values, label)
        """For whoever only asks about an array. What it stores does not end a sweep of the other."""
        self._guards: list[Node] = []

    def enter(self, array: Any) -> Lazy:
        """An array of unknown length is a filtered one, so that only the rules that need no length apply to it."""
        node = self.values.given(copy_of(array))
        if not np.isnan(array.size):
            return _holding(node, is_scalar=not node.shape)
        # It reads the array, so that a task that only counts still has a block to take its length from.
        column = build.view(node, node.shape[:1], (*every_position(node.shape[:1]), *[ZERO] * (array.ndim - 1)))
        return selected(_holding(node), _holding(build.apply(PRESENT, column)))

    def attempt(self, operation: Callable[[], Any], operands: Sequence[Lazy], made: Callable[[Any], list[Lazy]]) -> Any:
        """If it raises, as it does when blocks cannot compute what it has `made`, its operands are as they were."""
        selections = [(x, x.selection) for x in operands]
        before = {memory: memory.value for x in operands for memory in memories_of(x)}
        stored, traffic = [memory.stored for memory in before], self.costs.numpy_bytes
        self._guards.clear()
        try:
            result = operation()
            arrays = made(result)
            memories = dict.fromkeys([*before, *(memory for x in arrays for memory in memories_of(x))])
            for memory, value in pending_values(memories).items():
                if value is not before.get(memory):
                    self._accept(memory, value, operands)
            for x in arrays:
                self._goal(x)
        except BaseException:
            for x, selection in selections:
                x.selection = selection
            for (memory, old), array in zip(before.items(), stored, strict=True):
                memory.value, memory.stored = old, array
            self.costs.numpy_bytes = traffic
            raise
        return result

    def dask_arrays(self, arrays: Sequence[Lazy], translation: Translation) -> list[Any]:
        """Each is a new object, which Dask may assign to."""
        with self.entered():
            views = [self._as_view(x) for x in arrays]
            goals = [self._goal(x) for x, view in zip(arrays, views, strict=True) if view is None]
            computed = iter(translation.arrays(goals))
            return [copy_of(next(computed) if view is None else view) for view in views]

    # What rules ask of a trace

    def begin(self, operation: str) -> None:
        self.operation = operation

    def settle_patch(self, memory: Memory, only_in_place: bool) -> None:
        """Nothing is updated in place."""

    def store(self, memories: Iterable[Memory], spared: Collection[Memory] = ()) -> None:
        pending = pending_values(memories)
        if pending and (not self.may_compute or any(x.shape for x in pending.values())):
            raise Misfit(NEEDS_VALUES)
        arrays = self.translation.arrays([Goal(None, (self.values.admit(x),)) for x in pending.values()])
        for memory, array in zip(pending, dask.compute(*arrays), strict=True):
            self.storage.hold(memory, self.tape.operand(np.array(array)))

    def check(self, failure: Node, error: Exception | None = None) -> None:
        """One that needs no Dask array is settled at once. Any other raises when the operation's result is computed."""
        inputs = [node for node in ancestry([failure]) if isinstance(node.kind, Input)]
        if all(node in self.storage.arrays for node in inputs):
            run = program.prepare(graph_of([failure], inputs=inputs)).run
            if run(*[self._input(node).value for node in inputs])[0]:
                raise Misfit("NumPy would raise an error")
        elif error is None:
            raise Misfit("its operands must be checked first")
        else:
            self._guards.append(self.values.admit(failure))
            self.values.errors[self._guards[-1]] = error

    def _accept(self, memory: Memory, value: Node, operands: Sequence[Lazy]) -> None:
        if memory.dtype.kind == "c":
            raise Misfit("complex numbers are not compiled for Dask")
        for guard in self._guards:
            memory.value = value = apply("where", guard, value, value)
        node, cuts = self.values.admit(value), self.values.cuts
        if node not in self.values.dependents:  # As from zeros_like, which is like an operand but does not read it.
            like = [self._value(x) for x in operands if not x.selection and x.shape == node.shape]
            cuts[node] = cuts[like[0]] if like else cuts[node]

    def _goal(self, x: Lazy) -> Goal:
        if not x.selection:
            return Goal(None, (self._value(x),))
        rows, mask = map(self._value, x.selection)
        return Goal(None, (rows,)) if mask.kind == Map(PRESENT) else filter_goal(self.values, rows, mask)

    def _value(self, x: Lazy) -> Node:
        """As `read` gives it, which would count it as NumPy's traffic."""
        if not x.size or x.memory.value is None or x.memory.dtype.kind == "c":
            raise Misfit("its result is empty, or of a dtype that is not compiled")
        return self.values.admit(x.window.read(x.memory.value))

    def _as_view(self, x: Lazy) -> Any:
        """A view of a given array is Dask's own, which copies nothing."""
        array = None if x.selection else self.values.arrays.get(x.memory.value)  # type: ignore[arg-type]
        if array is None or not all(isinstance(lens, Slicing | Reshaping) for lens in x.window.lenses):
            return None
        with suppress(NotImplementedError):
            for function, argument in x.window.calls():
                is_function = function in (operator.getitem, np.broadcast_to)
                array = function(array, argument) if is_function else getattr(array, function.__name__)(argument)
            return array
        return None

    def _host_array(self, node: Node) -> Any:
        array = self._input(node).value
        return da.from_array(array, chunks=array.shape)


def memories_of(x: Lazy) -> list[Memory]:
    return [part.memory for part in x.selection or [x]]


def copy_of(array: Any) -> Any:
    """The same graph in another object. Dask's constructor would check every chunk again."""
    return assign(object.__new__(da.Array), array)


def assign(target: Any, source: Any) -> Any:
    """As Dask does for `out=`."""
    target._chunks, target.dask, target._meta, target._name = source.chunks, source.dask, source._meta, source.name
    return target


def _holding(node: Node, is_scalar: bool = False) -> Lazy:
    order = c_order(len(node.shape))
    return Lazy(Memory(node.dtype, order, node), dense(node.shape, order, node.dtype.itemsize), is_scalar)
