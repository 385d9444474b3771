"""Writes one function of LLVM IR as text: blocks, variables, memory and calls.

llvmlite's own IR classes would take longer to build a kernel than LLVM takes to compile it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from onepass.backends.cpu.arithmetic import PORTABLE, Arithmetic, llvm_type, typed
from onepass.backends.cpu.machine import Processor
from onepass.formulas.value import Operand, Value


@dataclass(frozen=True, slots=True)
class Pointer:
    text: str


class Variable:
    """A mutable value, which LLVM keeps in registers."""

    def __init__(self, function: Function, initial: Value) -> None:
        self._function, self._model = function, initial
        self._slot = function.allocate(llvm_type(initial.dtype, initial.lanes))
        self.set(initial)

    def get(self) -> Value:
        dtype, lanes = self._model.dtype, self._model.lanes
        return self._function.value(f"load {llvm_type(dtype, lanes)}, ptr {self._slot.text}", dtype, lanes)

    def set(self, value: Operand) -> None:
        self._function.emit(f"store {typed(self._model.like(value))}, ptr {self._slot.text}")


class Function(Arithmetic):
    def __init__(self, name: str, signature: str, returns: str = "void", processor: Processor = PORTABLE) -> None:
        """`signature` is in LLVM's words, such as "ptr %data, i64 %count"."""
        super().__init__(processor)
        self._header = f"define {returns} @{name}({signature}) #0 {{"
        self._allocations: list[str] = []
        self._labels = (f"block{number}" for number in itertools.count())

    def __str__(self) -> str:
        return "\n".join([self._header, *self._allocations, *self.lines, "}"])

    def argument(self, name: str, dtype: DTypeLike) -> Value:
        return Value(self, np.dtype(dtype), 1, f"%{name}")

    def allocate(self, type_: str) -> Pointer:
        """Room on the stack for one value of an LLVM type."""
        name = self.fresh_name()
        self._allocations.append(f"  {name} = alloca {type_}")
        return Pointer(name)

    def table(self, name: str, contents: bytes) -> Pointer:
        """Constant bytes. Tables of one name are one table."""
        escaped = "\\" + contents.hex("\\")
        self.declarations.add(f'@{name} = private constant [{len(contents)} x i8] c"{escaped}", align 64')
        return Pointer(f"@{name}")

    def variable(self, initial: Value) -> Variable:
        return Variable(self, initial)

    def advance(self, pointer: Pointer, count: Value | int, dtype: DTypeLike) -> Pointer:
        """`count` elements further on."""
        step = f"i64 {count}" if isinstance(count, int) else typed(count)
        return Pointer(self.define(f"getelementptr {_stored_type(np.dtype(dtype))}, ptr {pointer.text}, {step}"))

    def address_of(self, pointer: Pointer) -> Value:
        return self.value(f"ptrtoint ptr {pointer.text} to i64", np.dtype(np.int64), 1)

    def load_pointer(self, pointer: Pointer) -> Pointer:
        return Pointer(self.define(f"load ptr, ptr {pointer.text}"))

    def load(self, pointer: Pointer, dtype: DTypeLike, lanes: int = 1) -> Value:
        """At any alignment."""
        dtype = np.dtype(dtype)
        return self.value(f"load {llvm_type(dtype, lanes)}, ptr {pointer.text}, align 1", dtype, lanes)

    def store(self, pointer: Pointer, value: Value) -> None:
        self.emit(f"store {typed(value)}, ptr {pointer.text}, align 1")

    def prefetch(self, pointer: Pointer) -> None:
        """Any address will do."""
        self.emit(self.call_text("llvm.prefetch.p0", "void", [f"ptr {pointer.text}", "i32 0", "i32 3", "i32 1"]))

    def branch(
        self, condition: Value, then: Callable[[], object], otherwise: Callable[[], object] | None = None
    ) -> None:
        """if and else, on a scalar."""
        yes, no, after = itertools.islice(self._labels, 3)
        self.emit(f"br {typed(condition)}, label %{yes}, label %{no}")
        for label, body in ((yes, then), (no, otherwise)):
            self.lines.append(f"{label}:")
            if body:
                body()
            self.emit(f"br label %{after}")
        self.lines.append(f"{after}:")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        yes, after = itertools.islice(self._labels, 2)
        self.emit(f"br {typed(condition)}, label %{yes}, label %{after}")
        self.lines.append(f"{yes}:")
        yield
        self._enter(after)

    @contextmanager
    def while_(self, condition: Callable[[], Value]) -> Iterator[None]:
        test = next(self._labels)
        self._enter(test)
        with self.when(condition()):
            yield
            self.emit(f"br label %{test}")
            self.lines.append(f"{next(self._labels)}:")

    @contextmanager
    def count(self, start: Value, stop: Value, step: Operand = 1) -> Iterator[Value]:
        """for index in range(start, stop, step), with the test at the bottom."""
        counter, top, after = self.variable(start), next(self._labels), next(self._labels)
        self.emit(f"br {typed(start < stop)}, label %{top}, label %{after}")
        self.lines.append(f"{top}:")
        index = counter.get()
        yield index
        counter.set(following := index + step)
        self.emit(f"br {typed(following < stop)}, label %{top}, label %{after}")
        self.lines.append(f"{after}:")

    def patch(self, usual: Value, rare: Value, slowly: Callable[[], Value]) -> Value:
        result = self.variable(usual)
        with self.when(self.call("llvm.expect.i1", bool, 1, self.any(rare), self.constant(False, bool))):
            result.set(rare.select(slowly(), usual))
        return result.get()

    def iterate(
        self, state: Sequence[Value], unfinished: Callable[..., Value], step: Callable[..., Sequence[Value]]
    ) -> Sequence[Value]:
        variables = [self.variable(value) for value in state]
        with self.while_(lambda: self.any(unfinished(*map(Variable.get, variables)))):
            for variable, value in zip(variables, step(*map(Variable.get, variables)), strict=True):
                variable.set(value)
        return [variable.get() for variable in variables]

    def library(self, name: str, *operands: Value) -> Value:
        dtype, lanes = operands[0].dtype, operands[0].lanes
        slots = [self.allocate(llvm_type(dtype, lanes)) for _ in operands]
        for slot, operand in zip(slots, operands, strict=True):
            self.store(slot, operand)
        with self.count(self.constant(0, np.int64), self.constant(lanes, np.int64)) as lane:
            places = [self.advance(slot, lane, dtype) for slot in slots]
            arguments = [self.load(place, dtype) for place in places]
            self.store(places[0], self.call(f"{name}f" if dtype == np.float32 else name, dtype, 1, *arguments))
        return self.load(slots[0], dtype, lanes)

    def _enter(self, label: str) -> None:
        self.emit(f"br label %{label}")
        self.lines.append(f"{label}:")


def opaque(integer: Value) -> Value:
    """The same, at no cost, but LLVM's loop strength reduction cannot tell how it was worked out.

    That pass tries all the ways to write each address. Given every loop of a nest, it is the slowest of all.
    """
    return integer ^ 0


@cache
def _stored_type(dtype: np.dtype[Any]) -> str:
    return f"i{8 * dtype.itemsize}"


def module_text(functions: Sequence[Function]) -> str:
    declarations = sorted({line for function in functions for line in function.declarations})
    # Without these attributes LLVM splits 512-bit vectors in two on the processors that it tunes for 256.
    attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }'
    return "\n".join([*map(str, functions), *declarations, attributes, "!0 = !{i32 1}", ""])
