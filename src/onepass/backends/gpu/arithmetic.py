"""The primitives that formulas are written in, as Triton source. A value has one lane: what one thread sees."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from onepass.formulas import casts
from onepass.formulas.floats import bits, flip_sign, unsigned
from onepass.formulas.value import Value
from onepass.ir.nodes import Combiner, DType
from onepass.ir.operators import BOOL

_PRIMITIVES = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} // {}",
    "remainder": "{} % {}",
    "negative": "-{}",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "shift_left": "{} << {}",
    "shift_right": "{} >> {}",
    "minimum": "tl.minimum({}, {})",
    "maximum": "tl.maximum({}, {})",
    "absolute": "tl.abs({})",
    "floor": "tl.floor({})",
    "ceil": "tl.ceil({})",
    "trunc": "libdevice.trunc({})",
    "rint": "libdevice.rint({})",
    "fma": "tl.fma({}, {}, {})",
    "multiply_add": "tl.fma({}, {}, {})",
}
_FOR_ONE_DTYPE = {
    # In float32, Triton's plain division and square root are approximate.
    ("divide", "float32"): "tl.div_rn({}, {})",
    ("divide", "float64"): "{} / {}",
    ("sqrt", "float32"): "tl.sqrt_rn({})",
    ("sqrt", "float64"): "tl.sqrt({})",
    ("minimum", "bool"): "{} & {}",
    ("maximum", "bool"): "{} | {}",
}
_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "=="}
_C_NAMES = {"float32": "float", "float64": "double", "int32": "int", "int64": "ll"}

ANYWHERE = """\
@triton.jit
def either(a, b):
    return a | b


@triton.jit
def anywhere(condition):
    return tl.reduce(condition | tl.full((1,), 0, tl.int1), None, either)"""


def held_as(dtype: DType) -> DType:
    return np.dtype(np.int16) if casts.is_bfloat16(dtype) else dtype


def stored_as(dtype: DType) -> DType:
    return np.dtype(np.uint8) if dtype == BOOL else held_as(dtype)


def triton_type(dtype: DType) -> str:
    return "tl.int1" if dtype == BOOL else f"tl.{held_as(dtype).name}"


class Function:
    """The body of one Triton function."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, str] = {}
        """The name of each expression. A Python number would be rounded to float32 by some of Triton's functions."""
        self.definitions: dict[str, None] = {}
        """The source of the functions that this one calls."""
        self.combiners: dict[Combiner, str] = {}
        self._numbers = itertools.count()
        self._indent = ""

    def text(self, name: str, parameters: Sequence[str]) -> str:
        constants = [f"{constant} = {expression}" for expression, constant in self.constants.items()]
        body = "\n".join(f"    {line}" for line in constants + self.lines)
        return f"@triton.jit\ndef {name}({', '.join(parameters)}):\n{body}"

    def emit(self, statement: str) -> None:
        self.lines.append(self._indent + statement)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.emit(header)
        outer, self._indent = self._indent, self._indent + "    "
        yield
        self._indent = outer

    def named(self, name: str, dtype: DType) -> Value:
        return Value(self, dtype, 1, name)

    def value(self, expression: str, dtype: DType) -> Value:
        return self.values(expression, [dtype])[0]

    def values(self, expression: str, dtypes: Sequence[DType]) -> list[Value]:
        results = [self.named(f"x{next(self._numbers)}", dtype) for dtype in dtypes]
        self.emit(f"{', '.join(result.text for result in results)} = {expression}")
        return results

    def assign(self, variables: Sequence[Value], values: Sequence[Value]) -> None:
        for variable, value in zip(variables, values, strict=True):
            self.emit(f"{variable.text} = {value.text}")

    def load(self, pointers: str, dtype: DType, mask: str, volatile: bool = False) -> str:
        """An expression. The mask may be empty."""
        load = f"tl.load({pointers}{f', {mask}, 0' if mask else ''}{', volatile=True' if volatile else ''})"
        return f"{load} != 0" if dtype == BOOL else load

    def store(self, pointers: str, value: Value, mask: str) -> None:
        stored = value.text + (".to(tl.uint8)" if value.dtype == BOOL else "")
        self.emit(f"tl.store({pointers}, {stored}{f', {mask}' if mask else ''})")

    def barrier(self) -> None:
        self.emit("tl.debug_barrier()")

    def anywhere(self, condition: Value) -> Value:
        self.definitions[ANYWHERE] = None
        return self.value(f"anywhere({condition.text})", BOOL)

    def constant(self, number: Any, dtype: DTypeLike, lanes: int = 1) -> Value:
        scalar = np.array(number, dtype)
        held = scalar.view(held_as(scalar.dtype))
        if held.dtype.kind != "f":
            expression = f"tl.full((), {int(held)}, {triton_type(held.dtype)})"
        elif np.isfinite(held) and (held or not np.signbit(held)):
            expression = f"tl.full((), {float(held)!r}, {triton_type(held.dtype)})"
        else:  # Some versions of Triton drop the sign of a zero.
            word = held.view(f"u{held.itemsize}")
            expression = _bitcast(f"tl.full((), {int(word):#x}, {triton_type(word.dtype)})", held.dtype)
        return self.named(self.constants.setdefault(expression, f"k{len(self.constants)}"), scalar.dtype)

    def primitive(self, name: str, *operands: Value) -> Value:
        first = operands[0]
        match name, first.dtype.kind:
            case "negative", "f":  # Triton 3.6 subtracts from zero, which is wrong for zero.
                return flip_sign(first, first.like(-0.0))
            case "copysign", _:
                return flip_sign(abs(first), operands[1])
            case "absolute", "i":
                return first.apply("maximum", -first)
            case "absolute", "u" | "b":
                return first
            case "count_ones", _:
                word = bits(unsigned(first).astype(np.uint64 if first.dtype.itemsize == 8 else np.uint32))
                return self.value(f"libdevice.popc({word.text})", np.dtype(np.int32)).astype(first.dtype)
        template = _FOR_ONE_DTYPE.get((name, first.dtype.name)) or _PRIMITIVES[name]
        return self.value(template.format(*[operand.text for operand in operands]), first.dtype)

    def offers(self, name: str, value: Value) -> bool:
        return False

    def compare(self, name: str, left: Value, right: Value) -> Value:
        return self.value(f"{left.text} {_COMPARISONS[name]} {right.text}", BOOL)

    def select(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        return self.value(f"tl.where({condition.text}, {chosen.text}, {otherwise.text})", chosen.dtype)

    def convert(self, value: Value, dtype: DType) -> Value:
        source = value.dtype
        if np.float16 in (source, dtype) and not source.kind == dtype.kind == "f":
            return value.astype(np.float32).astype(dtype)
        if dtype == BOOL:
            return ~value.equal(0)
        if source.kind == "f" and dtype in (np.int32, np.int64):
            # Out of range, Triton's own cast gives poison, which could reach an address.
            return self.value(f"libdevice.{_C_NAMES[source.name]}2{_C_NAMES[dtype.name]}_rz({value.text})", dtype)
        if source.kind == "f" and dtype.kind != "f":
            return casts.to_integer(value, dtype)
        return self.value(f"{value.text}.to({triton_type(dtype)})", dtype)

    def reinterpret(self, value: Value, dtype: DType) -> Value:
        if held_as(dtype) == held_as(value.dtype):
            return self.named(value.text, dtype)
        return self.value(_bitcast(value.text, dtype), dtype)

    def patch(self, usual: Value, rare: Value, slowly: Callable[[], Value]) -> Value:
        """Asking all of a program's threads whether one needs it would cost more than computing it."""
        return rare.select(slowly(), usual)

    def iterate(
        self, state: Sequence[Value], unfinished: Callable[..., Value], step: Callable[..., Sequence[Value]]
    ) -> Sequence[Value]:
        state = [self.value(field.text, field.dtype) for field in state]
        for first, second in itertools.combinations([field.text for field in state], 2):  # A loop keeps its shapes.
            self.emit(f"{first}, {second} = tl.broadcast({first}, {second})")
        going = self.anywhere(unfinished(*state))
        with self.block(f"while {going.text}:"):
            self.assign(state, [self.value(new.text, new.dtype) for new in step(*state)])
            self.assign([going], [self.anywhere(unfinished(*state))])
        return state

    def library(self, name: str, *operands: Value) -> Value:
        return self.value(f"libdevice.{name}({', '.join(operand.text for operand in operands)})", operands[0].dtype)


def _bitcast(text: str, dtype: DType) -> str:
    return f"{text}.to({triton_type(dtype)}, bitcast=True)"
