"""The values that formulas compute with, and what a back end must supply for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike


class Emitter(Protocol):
    """Writes machine operations. Operands have one dtype and one number of lanes, unless a method says otherwise."""

    def constant(self, number: Any, dtype: DTypeLike, lanes: int = 1) -> Value: ...

    def primitive(self, name: str, *operands: Value) -> Value:
        """An operation whose result has its operands' dtype. Integers wrap, and floats round once.

        Numbers: add, subtract, multiply, negative, absolute.
        Floats: divide, sqrt, fma, floor, ceil, trunc, rint, copysign; multiply_add, which may round twice.
        Bools and integers: and, or, xor, minimum, maximum.
        Integers: shift_left and shift_right by less than the width; truncated divide and remainder, where defined;
        count_ones.
        """

    def offers(self, name: str, value: Value) -> bool:
        """Whether the machine has an optional primitive for such a value. Formulas can do without each of them.

        scale(x, n): x * 2**floor(n).
        exponent(x): floor(log2(abs(x))).
        mantissa(x): x scaled by a power of two into [0.75, 1.5); 1 for zero and +inf, and NaN below zero.
        add_byte_products(total, a, b): total + the four unsigned bytes of a times the four signed bytes of b.
        """

    def compare(self, name: str, left: Value, right: Value) -> Value:
        """less, less_equal or equal. A comparison with NaN is false."""

    def select(self, condition: Value, chosen: Value, otherwise: Value) -> Value: ...

    def convert(self, value: Value, dtype: np.dtype[Any]) -> Value:
        """NumPy's cast. A float that the integer type cannot hold gives some integer."""

    def reinterpret(self, value: Value, dtype: np.dtype[Any]) -> Value: ...

    def patch(self, usual: Value, rare: Value, slowly: Callable[[], Value]) -> Value:
        """`usual`, but slowly() in the lanes where `rare` holds. It is computed only if there is such a lane."""

    def iterate(
        self, state: Sequence[Value], unfinished: Callable[..., Value], step: Callable[..., Sequence[Value]]
    ) -> Sequence[Value]:
        """state = step(*state) in every lane, for as long as unfinished(*state) holds in any."""

    def library(self, name: str, *operands: Value) -> Value:
        """The C math function of that name, on each lane. It is slow, and takes little code."""


@dataclass(slots=True, eq=False)  # Never changed, but a frozen one takes four times as long to make.
class Value:
    """Some lanes of one dtype, in generated code. Operators emit instructions; Python numbers take its type."""

    emitter: Emitter
    dtype: np.dtype[Any]
    lanes: int
    text: str

    def like(self, other: Operand) -> Value:
        return other if isinstance(other, Value) else self.emitter.constant(other, self.dtype, self.lanes)

    def apply(self, primitive: str, *others: Operand) -> Value:
        return self.emitter.primitive(primitive, self, *map(self.like, others))

    def astype(self, dtype: DTypeLike) -> Value:
        return self if self.dtype == dtype else self.emitter.convert(self, np.dtype(dtype))

    def view(self, dtype: DTypeLike) -> Value:
        return self.emitter.reinterpret(self, np.dtype(dtype))

    def select(self, chosen: Operand, otherwise: Operand) -> Value:
        """np.where, with this as the condition. At least one choice is a Value."""
        model = chosen if isinstance(chosen, Value) else otherwise
        assert isinstance(model, Value)
        return self.emitter.select(self, model.like(chosen), model.like(otherwise))

    def patch(self, rare: Value, slowly: Callable[[], Value]) -> Value:
        return self.emitter.patch(self, rare, slowly)

    def equal(self, other: Operand) -> Value:
        return self.emitter.compare("equal", self, self.like(other))

    def __lt__(self, other: Operand) -> Value:
        return self.emitter.compare("less", self, self.like(other))

    def __le__(self, other: Operand) -> Value:
        return self.emitter.compare("less_equal", self, self.like(other))

    def __gt__(self, other: Operand) -> Value:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Value:
        return self.like(other) <= self

    def __add__(self, other: Operand) -> Value:
        return self.apply("or" if self.dtype.kind == "b" else "add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.apply("subtract", other)

    def __rsub__(self, other: Operand) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self.apply("and" if self.dtype.kind == "b" else "multiply", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.apply("divide", other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self.like(other) / self

    def __and__(self, other: Operand) -> Value:
        return self.apply("and", other)

    def __or__(self, other: Operand) -> Value:
        return self.apply("or", other)

    def __xor__(self, other: Operand) -> Value:
        return self.apply("xor", other)

    def __lshift__(self, other: Operand) -> Value:
        return self.apply("shift_left", other)

    def __rshift__(self, other: Operand) -> Value:
        return self.apply("shift_right", other)

    def __neg__(self) -> Value:
        return self.apply("negative")

    def __abs__(self) -> Value:
        return self.apply("absolute")

    def __invert__(self) -> Value:
        return self ^ int(np.invert(np.zeros((), self.dtype)))

    def __bool__(self) -> bool:
        raise TypeError("a Value is known only when the kernel runs: use select")

    __radd__ = __add__
    __rmul__ = __mul__


Operand: TypeAlias = Value | float
