"""The primitives that formulas are written in, as LLVM instructions. None carries a fast-math flag."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from onepass.backends.cpu.machine import Processor
from onepass.formulas import casts, emulation
from onepass.formulas.value import Value

BOOL = np.dtype(bool)
PORTABLE = Processor("generic", "")

# Each primitive for floats, signed integers, and unsigned integers or bools.
_PRIMITIVES = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "sdiv", "udiv"),
    "remainder": ("frem", "srem", "urem"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
    "minimum": ("", "llvm.smin", "llvm.umin"),
    "maximum": ("", "llvm.smax", "llvm.umax"),
    "absolute": ("llvm.fabs", "", ""),
    "multiply_add": ("llvm.fmuladd", "", ""),
    "count_ones": ("", "llvm.ctpop", "llvm.ctpop"),
    **{name: ("", name, name) for name in ("and", "or", "xor")},
    **{name: (f"llvm.{name}", "", "") for name in ("sqrt", "fma", "floor", "ceil", "trunc", "rint", "copysign")},
}
# The optional primitives, as AVX-512 instructions with their immediate operands.
_AVX512 = {"scale": ("scalef", ()), "exponent": ("getexp", ()), "mantissa": ("getmant", ("i32 15",))}
_COMPARISONS = {
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
}
_COLUMN = {"f": 0, "i": 1, "u": 2, "b": 2}


@cache
def llvm_type(dtype: np.dtype[Any], lanes: int = 1) -> str:
    """float16 is held as an integer: LLVM's `half` brings calls to a support library that this process may lack."""
    bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    scalar = {16: "i16", 32: "float", 64: "double"}[bits] if dtype.kind == "f" else f"i{bits}"
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def type_suffix(dtype: np.dtype[Any], lanes: int = 1) -> str:
    """How the name of an intrinsic spells a type."""
    scalar = f"f{8 * dtype.itemsize}" if dtype.kind == "f" and dtype.itemsize > 2 else llvm_type(dtype)
    return scalar if lanes == 1 else f"v{lanes}{scalar}"


def typed(value: Value) -> str:
    return f"{llvm_type(value.dtype, value.lanes)} {value.text}"


def _spell(number: Any, dtype: np.dtype[Any]) -> str:
    if dtype.kind in "biu":
        return str(int(number))
    if dtype.itemsize == 2:
        return str(np.array(number, dtype).view(np.int16))
    return f"0x{np.float64(dtype.type(number)).view(np.uint64):016X}"


class Arithmetic(ABC):
    """Straight-line code. A value of one lane is a scalar."""

    def __init__(self, processor: Processor = PORTABLE) -> None:
        """Instructions that only some processors have are used if `processor` has them."""
        self.processor = processor
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self._numbers = itertools.count()

    def fresh_name(self) -> str:
        return f"%t{next(self._numbers)}"

    def emit(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def define(self, instruction: str) -> str:
        name = self.fresh_name()
        self.lines.append(f"  {name} = {instruction}")
        return name

    def value(self, instruction: str, dtype: np.dtype[Any], lanes: int) -> Value:
        return Value(self, dtype, lanes, self.define(instruction))

    def call_text(self, name: str, returns: str, arguments: Sequence[str]) -> str:
        """A call instruction, from arguments such as "ptr %t3". Declares the function."""
        types = (
            argument[: argument.index(">") + 1] if argument[0] == "<" else argument.split()[0] for argument in arguments
        )
        self.declarations.add(f"declare {returns} @{name}({', '.join(types)})")
        return f"call {returns} @{name}({', '.join(arguments)})"

    def call(self, name: str, dtype: DTypeLike, lanes: int, *arguments: Value) -> Value:
        dtype = np.dtype(dtype)
        return self.value(self.call_text(name, llvm_type(dtype, lanes), [*map(typed, arguments)]), dtype, lanes)

    def constant(self, number: Any, dtype: DTypeLike, lanes: int = 1) -> Value:
        dtype = np.dtype(dtype)
        text = _spell(number, dtype)
        return Value(self, dtype, lanes, text if lanes == 1 else f"splat ({llvm_type(dtype)} {text})")

    def vector(self, numbers: Sequence[Any], dtype: DTypeLike) -> Value:
        """A constant that differs from lane to lane."""
        dtype = np.dtype(dtype)
        elements = ", ".join(f"{llvm_type(dtype)} {_spell(number, dtype)}" for number in numbers)
        return Value(self, dtype, len(numbers), f"<{elements}>")

    def primitive(self, name: str, *operands: Value) -> Value:
        first = operands[0]
        dtype, lanes = first.dtype, first.lanes
        if name == "negative":
            return self.value(f"fneg {typed(first)}", dtype, lanes) if dtype.kind == "f" else 0 - first
        if name == "absolute" and dtype.kind != "f":
            return first.apply("maximum", -first) if dtype.kind == "i" else first
        if name == "fma" and not self.processor.has("fma", "neon"):
            return emulation.fma(*operands)
        if name in emulation.ROUNDINGS and not self.processor.has("sse4.1", "neon"):
            return emulation.ROUNDINGS[name](first)
        if name in _AVX512:
            return self._by_register(partial(self._avx512, name), operands)
        if name == "add_byte_products":
            return self._by_register(self._add_byte_products, operands)
        instruction = _PRIMITIVES[name][_COLUMN[dtype.kind]]
        if instruction.startswith("llvm."):
            return self.call(f"{instruction}.{type_suffix(dtype, lanes)}", dtype, lanes, *operands)
        return self.value(f"{instruction} {typed(first)}, {operands[1].text}", dtype, lanes)

    def offers(self, name: str, value: Value) -> bool:
        size, processor = value.lanes * value.dtype.itemsize, self.processor
        if name == "add_byte_products":
            return processor.has_byte_products and size >= processor.vector_bytes
        return name in _AVX512 and size >= 64 and processor.has("avx512bw")

    def compare(self, name: str, left: Value, right: Value) -> Value:
        instruction = _COMPARISONS[name][_COLUMN[left.dtype.kind]]
        return self.value(f"{instruction} {typed(left)}, {right.text}", BOOL, left.lanes)

    def select(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        return self.value(f"select {typed(condition)}, {typed(chosen)}, {typed(otherwise)}", chosen.dtype, chosen.lanes)

    def convert(self, value: Value, dtype: np.dtype[Any]) -> Value:
        source = value.dtype
        if source == np.float16:
            return self._from_half(value).astype(dtype)
        if dtype == np.float16:
            return self._to_half(value if source.kind == "f" else value.astype(np.float32))
        if dtype.kind == "b":
            return ~value.equal(0)
        converts_by_lane = value.lanes > 1 and not self.processor.has("avx512dq", "neon")  # To and from int64.
        if source.kind == "f" and dtype == np.int64 and converts_by_lane:
            return (
                value.astype(np.int32).astype(dtype).patch(~(abs(value) < 2.0**31), lambda: self._whole(value, dtype))
            )
        if source == np.int64 and dtype == np.float64 and converts_by_lane:
            return emulation.to_double(value)
        if source.kind == "f" and dtype in (np.int32, np.int64):
            return self._whole(value, dtype)
        if source.kind == "f" and dtype.kind != "f":
            return casts.to_integer(value, dtype)
        if dtype.kind == "f":
            resize = "fpext" if dtype.itemsize > source.itemsize else "fptrunc"
            return self._cast(resize if source.kind == "f" else f"{_sign(source)}itofp", value, dtype)
        if source.kind == "b" or dtype.itemsize > source.itemsize:
            return self._cast("sext" if source.kind == "i" else "zext", value, dtype)
        return self._cast("trunc", value, dtype) if dtype.itemsize < source.itemsize else value.view(dtype)

    def reinterpret(self, value: Value, dtype: np.dtype[Any]) -> Value:
        if llvm_type(dtype) == llvm_type(value.dtype):
            return Value(self, dtype, value.lanes, value.text)
        return self._cast("bitcast", value, dtype)

    @abstractmethod
    def patch(self, usual: Value, rare: Value, slowly: Callable[[], Value]) -> Value: ...

    @abstractmethod
    def iterate(
        self, state: Sequence[Value], unfinished: Callable[..., Value], step: Callable[..., Sequence[Value]]
    ) -> Sequence[Value]: ...

    @abstractmethod
    def library(self, name: str, *operands: Value) -> Value: ...

    def splat(self, scalar: Value, lanes: int) -> Value:
        if scalar.lanes == lanes:
            return scalar
        if not scalar.text.startswith("%"):
            return Value(self, scalar.dtype, lanes, f"splat ({typed(scalar)})")
        type_ = llvm_type(scalar.dtype, lanes)
        first = self.define(f"insertelement {type_} poison, {typed(scalar)}, i64 0")
        spread = f"shufflevector {type_} {first}, {type_} poison, <{lanes} x i32> zeroinitializer"
        return self.value(spread, scalar.dtype, lanes)

    def with_lane(self, vector: Value, lane: int, scalar: Value) -> Value:
        return self.value(f"insertelement {typed(vector)}, {typed(scalar)}, i64 {lane}", vector.dtype, vector.lanes)

    def shuffle(self, first: Value, second: Value, picks: Sequence[int]) -> Value:
        """The picked lanes of the two vectors, laid end to end."""
        if len(picks) == 1:
            source, lane = divmod(picks[0], first.lanes)
            return self.value(f"extractelement {typed((first, second)[source])}, i64 {lane}", first.dtype, 1)
        order = typed(self.vector(picks, np.int32))
        return self.value(f"shufflevector {typed(first)}, {typed(second)}, {order}", first.dtype, len(picks))

    def any(self, condition: Value) -> Value:
        if condition.lanes == 1:
            return condition
        return self.call(f"llvm.vector.reduce.or.{type_suffix(BOOL, condition.lanes)}", BOOL, 1, condition)

    def _by_register(self, intrinsic: Callable[[Sequence[Value]], Value], operands: Sequence[Value]) -> Value:
        """LLVM does not split the operands of a target's own intrinsics into registers, so this does."""
        lanes = operands[0].lanes
        if lanes * operands[0].dtype.itemsize <= self.processor.vector_bytes:
            return intrinsic(operands)
        low, high = (
            self._by_register(intrinsic, [self.shuffle(operand, operand, half) for operand in operands])
            for half in (range(lanes // 2), range(lanes // 2, lanes))
        )
        return self.shuffle(low, high, range(lanes))

    def _add_byte_products(self, operands: Sequence[Value]) -> Value:
        total = operands[0]
        return self.call(f"llvm.x86.avx512.vpdpbusd.{32 * total.lanes}", total.dtype, total.lanes, *operands)

    def _avx512(self, name: str, operands: Sequence[Value]) -> Value:
        dtype, lanes = operands[0].dtype, operands[0].lanes
        instruction, immediates = _AVX512[name]
        type_ = llvm_type(dtype, lanes)
        every_lane, usual_rounding = f"i{lanes} -1", "i32 4"
        arguments = [*map(typed, operands), *immediates, f"{type_} zeroinitializer", every_lane, usual_rounding]
        intrinsic = f"llvm.x86.avx512.mask.{instruction}.{'ps' if dtype == np.float32 else 'pd'}.512"
        return self.value(self.call_text(intrinsic, type_, arguments), dtype, lanes)

    def _from_half(self, value: Value) -> Value:
        if not self.processor.has("f16c"):
            return casts.from_half(value)
        single, half_type = np.dtype(np.float32), _half_type(value.lanes)
        half = self.define(f"bitcast {typed(value)} to {half_type}")
        return self.value(f"fpext {half_type} {half} to {llvm_type(single, value.lanes)}", single, value.lanes)

    def _to_half(self, value: Value) -> Value:
        if value.dtype != np.float32 or not self.processor.has("f16c"):
            return casts.to_half(value)
        dtype, half_type = np.dtype(np.float16), _half_type(value.lanes)
        half = self.define(f"fptrunc {typed(value)} to {half_type}")
        return self.value(f"bitcast {half_type} {half} to {llvm_type(dtype, value.lanes)}", dtype, value.lanes)

    def _whole(self, value: Value, dtype: np.dtype[Any]) -> Value:
        """Out of range, the instruction gives poison, which could reach an address."""
        return self.value(f"freeze {typed(self._cast('fptosi', value, dtype))}", dtype, value.lanes)

    def _cast(self, instruction: str, value: Value, dtype: np.dtype[Any]) -> Value:
        return self.value(f"{instruction} {typed(value)} to {llvm_type(dtype, value.lanes)}", dtype, value.lanes)


def _half_type(lanes: int) -> str:
    return "half" if lanes == 1 else f"<{lanes} x half>"


def _sign(dtype: np.dtype[Any]) -> str:
    return "s" if dtype.kind == "i" else "u"
