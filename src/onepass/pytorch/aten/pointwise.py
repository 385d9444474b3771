"""Arithmetic, comparisons, choices and math functions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import fx

from onepass.frontend.errors import Declined
from onepass.frontend.rules.terms import BOOL, Term, apply, check_none, term, where, widened
from onepass.ir.nodes import DType, Node
from onepass.pytorch.aten.table import (
    Objection,
    Role,
    Rule,
    common_dtype,
    converted,
    no_objection,
    operand,
    opmath,
    row,
)
from onepass.pytorch.metadata import example, torch_dtype

SAME_NAMES = """
    sqrt reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh erf erfc floor ceil trunc deg2rad
    rad2deg maximum minimum fmax fmin hypot copysign logaddexp logaddexp2 bitwise_and bitwise_or bitwise_xor
"""
OTHER_NAMES = {
    "abs": "absolute",
    "neg": "negative",
    "bitwise_not": "invert",
    "clamp_min": "maximum",
    "clamp_max": "minimum",
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}
COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
SMALL_POWERS: dict[float, Callable[[Any], Any]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: np.sqrt,
    -0.5: lambda x: 1 / np.sqrt(x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}
"""PyTorch computes these without its `pow`."""


def formula(names: str, operands: int | None = None, objection: Objection = no_objection) -> Callable[[Rule], Rule]:
    """Register a function of terms. That many leading arguments, or all, are promoted to the result's dtype."""

    def register(function: Rule) -> Rule:
        def rule(dtype: DType, /, *args: Any, **kwargs: Any) -> Any:
            terms = [x if x is None else operand(converted(x, dtype), dtype) for x in args[:operands]]
            return function(*terms, *args[len(terms) :], **kwargs)

        row(names, Role.MAP, objection)(rule)
        return function

    return register


def _kind(x: Any) -> str:
    return str(x.node.dtype.kind)


def _like(x: Any, number: Any) -> Any:
    return operand(number, x.node.dtype)


def _compare(name: str, dtype: DType, a: Node, b: Any) -> Node:
    common = common_dtype(a, b)
    return apply(name, converted(a, common), converted(b, common))


def _test(name: str, dtype: DType, *operands: Node) -> Node:
    return apply(name, *[converted(x, BOOL) if name.startswith("logical") else widened(x) for x in operands])


def _register() -> None:
    for theirs, ours in {**{name: name for name in SAME_NAMES.split()}, **OTHER_NAMES}.items():
        formula(theirs)(partial(term, ours))
    for theirs, ours in COMPARISONS.items():
        row(theirs, Role.MAP)(partial(_compare, ours))
    for name in ("isnan", "isinf", "signbit", "logical_and", "logical_or", "logical_xor", "logical_not"):
        row(name, Role.MAP)(partial(_test, name))


_register()
formula("rsqrt")(SMALL_POWERS[-0.5])
formula("frac")(lambda x: x - np.trunc(x))
formula("round.default")(lambda x: np.rint(x) if _kind(x) == "f" else x)
formula("sign sgn")(lambda x: x if _kind(x) == "b" else where(x > 0, _like(x, 1), where(x < 0, np.sign(x), 0)))
formula("addcmul")(lambda x, a, b, value=1: _add_product(x, _like(x, value) * a, b))
formula("addcdiv")(lambda x, a, b, value=1: x + _like(x, value) * a / b)
formula("xlogy")(lambda x, y: where((x == 0) & (y == y), 0, x * np.log(y)))


def _add_product(x: Any, a: Any, b: Any) -> Any:
    """PyTorch's vector loops round this once."""
    return term("fma", a, b, x) if _kind(x) == "f" else x + a * b


@row("add", Role.MAP)
def add(dtype: DType, a: Any, b: Any, alpha: Any = 1, is_subtracted: bool = False) -> Any:
    x, y, scale = (operand(converted(each, dtype), dtype) for each in (a, b, alpha))
    if alpha == 1:
        return x - y if is_subtracted else x + y
    return _add_product(x, -scale if is_subtracted else scale, y)


row("sub", Role.MAP)(lambda dtype, a, b, alpha=1: add(dtype, a, b, alpha, is_subtracted=True))
row("rsub", Role.MAP)(lambda dtype, a, b, alpha=1: add(dtype, b, a, alpha, is_subtracted=True))


def _scale(name: str, dtype: DType, x: Any, factor: Any) -> Any:
    """In these two alone, a second operand of one element is not rounded to 16 bits."""
    is_single = type(factor) is not Node or factor.size == 1
    return term(name, operand(converted(x, dtype), dtype), operand(factor, opmath(dtype) if is_single else dtype))


row("mul", Role.MAP)(partial(_scale, "multiply"))
row("div.Tensor div.Scalar", Role.MAP)(partial(_scale, "divide"))


def _divisor(b: Any) -> Any:
    if _kind(b) != "f":
        check_none((b == 0).node)
    return b


def _if_narrow(node: fx.Node) -> str | None:
    is_narrow = example(node).dtype in (torch.float16, torch.bfloat16)
    return "PyTorch rounds each step of it to 16 bits" if is_narrow else None


@formula("div.Tensor_mode div.Scalar_mode", objection=_if_narrow)
def divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return a / b
    if rounding_mode == "floor":
        return floor_divide(a, b)
    return np.trunc(a / b) if _kind(a) == "f" else (a - fmod(a, b)) // b


@formula("floor_divide", objection=_if_narrow)
def floor_divide(a: Any, b: Any) -> Any:
    return a // _divisor(b)


@formula("fmod")
def fmod(a: Any, b: Any) -> Any:
    return np.fmod(a, _divisor(b))


@formula("remainder")
def remainder(a: Any, b: Any) -> Any:
    """Unlike NumPy's, a zero has the sign of the dividend."""
    rest = fmod(a, b)
    return where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


@row("pow", Role.MAP)
def power(dtype: DType, base: Any, exponent: Any) -> Any:
    if type(exponent) is not Node and exponent in SMALL_POWERS and (dtype.kind == "f" or exponent > 0):
        return SMALL_POWERS[exponent](operand(base, dtype))
    if dtype.kind != "f":
        raise Declined("this power of integers is not compiled")
    return np.power(operand(base, dtype), operand(converted(exponent, dtype), dtype))


@formula("clamp")
def clamp(x: Any, low: Any = None, high: Any = None) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


@formula("lerp")
def interpolate(start: Any, end: Any, weight: Any) -> Any:
    is_near_start = abs(weight) < 0.5
    return term("fma", where(is_near_start, weight, weight - 1), end - start, where(is_near_start, start, end))


@row("where.self", Role.MAP)
def choose(dtype: DType, condition: Node, a: Any, b: Any) -> Node:
    return apply("where", converted(condition, BOOL), converted(a, dtype), converted(b, dtype))


@row("masked_fill", Role.MAP)
def masked_fill(dtype: DType, x: Node, mask: Node, value: Any) -> Node:
    return choose(dtype, mask, value, x)


@row("nan_to_num", Role.MAP)
def nan_to_num(dtype: DType, x: Node, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Node:
    if dtype.kind in "biu":
        return x
    value, largest = Term(widened(x)), torch.finfo(torch_dtype(dtype)).max
    cases = ((value != value, nan, 0), (value == math.inf, posinf, largest), (value == -math.inf, neginf, -largest))
    for condition, given, default in cases:
        x = choose(dtype, condition.node, default if given is None else given, x)
    return x
