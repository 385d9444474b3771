"""Ufuncs, and the functions that act on each element as they do."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from onepass.frontend import purity
from onepass.frontend.arrays import layouts
from onepass.frontend.arrays.array import Lazy, computed, fresh, read, read_value, type_of, write
from onepass.frontend.arrays.dispatch import RULES, Rule, rule
from onepass.frontend.arrays.operands import (
    Operand,
    as_array,
    assigned,
    common_dtype,
    node_of,
    operand,
    output,
    traced,
    value_of,
)
from onepass.frontend.errors import Declined
from onepass.frontend.rules import complex_math, special
from onepass.frontend.rules.terms import BOOL, INT64, UINT64, apply, check_none, choose, widened
from onepass.frontend.tracing import values
from onepass.frontend.tracing.values import Value, compiled
from onepass.frontend.tracing.windows import Order, integer
from onepass.ir import build
from onepass.ir.nodes import DType, Node
from onepass.ir.operators import OPERATORS

_COMPLEX_SHORTCUTS = {(int, 2): "square", (int, -1): "reciprocal", (float, 0.5): "sqrt"}
"""What `**` does with these exponents, by their type and value."""


def call_ufunc(
    ufunc: np.ufunc,
    spelling: Callable[..., Any],
    *inputs: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str = "K",
    subok: bool = True,
) -> Lazy:
    """`spelling` is the ufunc or Python's operator for it, which NumPy does not always treat alike."""
    if ufunc.nout != 1 or ufunc.signature or not (ufunc.__name__ in OPERATORS or ufunc.__name__ in special.FORMULAS):
        raise Declined(f"{ufunc.__name__} is not compiled")
    if spelling is not ufunc and type(inputs[0]) is complex and type_of(inputs[1]) is np.float64:
        raise Declined("np.float64 is a float, so Python's complex gives the answer")
    target = None if out is None else output(out)
    operands = [operand(x) for x in inputs]
    kinds: Any = tuple([x.dtype if isinstance(x, Lazy | np.generic) else type(x) for x in operands])
    wanted = None if dtype is None else np.dtype(dtype)
    loop = _resolve(ufunc, (*kinds, None if target is None else target.dtype), wanted, casting)
    nodes: list[Any] = [value_of(x, each) for x, each in zip(operands, loop, strict=False)]
    if loop[0].kind == "c":
        if loop[-1].kind == "b" and spelling is not ufunc and not any(getattr(x, "ndim", 0) for x in operands):
            raise Declined("NumPy compares complex scalars by rules of their own")
        is_power = ufunc is np.power
        value = (
            _complex_power(spelling, operands, nodes[0]) if is_power else complex_math.evaluate(ufunc.__name__, nodes)
        )
    elif ufunc is np.power:
        value = _power(spelling, operands, nodes, wanted)
    elif ufunc.__name__ in special.FORMULAS:
        value = special.evaluate(ufunc.__name__, nodes)
    elif loop[0] != loop[-2]:
        value = _compare_mixed(ufunc, *nodes)
    else:
        value = apply(ufunc.__name__, *nodes)
    if target is not None:
        return store(target, values.cast(value, loop[-1]), where)
    if where is not True:
        raise Declined("where= without out= leaves elements undefined")
    rank = len(value.shape)
    return computed(
        values.cast(value, loop[-1]), _order(operands, rank) if order == "K" else layouts.named(order, rank)
    )


def ufunc_of(ufunc: np.ufunc, *inputs: Any) -> Lazy:
    return call_ufunc(ufunc, ufunc, *inputs)


@lru_cache(maxsize=512)
def rule_for(ufunc: np.ufunc, spelling: Callable[..., Any]) -> Rule:
    return RULES.get(ufunc) or partial(call_ufunc, ufunc, spelling)


def store(target: Lazy, value: Value, where: Any = True) -> Lazy:
    """Write to `out`, under a mask."""
    if where is not True:
        mask = as_array(where)
        if mask.dtype != BOOL:
            raise Declined("the mask is not of dtype bool")
        value = choose(read(mask), values.cast(value, target.dtype), read_value(target))
    write(target, value)
    return target


@lru_cache(maxsize=4096)
def _resolve(ufunc: np.ufunc, kinds: tuple[Any, ...], dtype: DType | None, casting: Any) -> tuple[DType, ...]:
    if not purity.is_known_ufunc(ufunc):
        raise Declined(f"{ufunc.__name__} is not compiled")
    if casting not in ("same_kind", "unsafe") or all(isinstance(kind, type) for kind in kinds[:-1]):
        raise Declined(f"{ufunc.__name__} is not compiled with these arguments")
    for kind in kinds:
        if isinstance(kind, np.dtype):
            compiled(kind)
    options: Any = {} if dtype is None else {"signature": (None,) * ufunc.nin + (type(compiled(dtype)),)}
    return tuple(map(compiled, ufunc.resolve_dtypes(kinds, casting=casting, **options)))


def _order(operands: Sequence[Operand], rank: int) -> Order:
    return layouts.elementwise([x.window for x in operands if isinstance(x, Lazy)], rank)


def _compare_mixed(ufunc: np.ufunc, a: Node, b: Node) -> Node:
    """int64 against uint64. A negative number settles it, and any other is the same as a uint64."""
    if {a.dtype, b.dtype} != {INT64, UINT64}:
        raise Declined(f"{ufunc.__name__} of {a.dtype} and {b.dtype} is not compiled")
    signed, settled = (a, ufunc(-1, 0)) if a.dtype == INT64 else (b, ufunc(0, -1))
    unsigned = apply(ufunc.__name__, build.cast(a, UINT64), build.cast(b, UINT64))
    return apply("where", apply("less", signed, build.literal(0, INT64)), build.literal(settled, BOOL), unsigned)


def _power(spelling: Callable[..., Any], operands: Sequence[Any], nodes: Sequence[Node], wanted: Any) -> Node:
    (given_base, given_exponent), (base, exponent) = operands, nodes
    dtype = base.dtype
    if isinstance(given_exponent, Lazy):
        if dtype.kind == "i":
            error = ValueError("Integers to negative integer powers are not allowed.")
            check_none(apply("less", exponent, build.literal(0, dtype)), error)
        return apply("power", base, exponent)
    if dtype.kind in "biu" and given_exponent < 0:
        raise ValueError("Integers to negative integer powers are not allowed.")
    if given_exponent not in (-1, 0, 0.5, 1, 2, 3, 4) or not isinstance(given_base, Lazy):
        return apply("power", base, exponent)
    shape = None if given_base.is_scalar else tuple([min(extent, 2) for extent in given_base.shape[:1]])
    sample = _sample_power(spelling, given_base.dtype, shape, given_exponent)
    if wanted is not None or sample.dtype != dtype:
        raise Declined("this power has a dtype of its own")
    if given_exponent == 0.5:
        return apply("power", base, exponent) if np.isinf(sample) else apply("sqrt", base)
    if given_exponent == 0:
        return build.broadcast(build.literal(1, dtype), base.shape)
    if given_exponent == -1:
        return apply("reciprocal", base)
    if given_exponent == 1:
        return base
    base = widened(base)
    square = apply("multiply", base, base)
    return square if given_exponent == 2 else apply("multiply", square, base if given_exponent == 3 else square)


def _complex_power(spelling: Callable[..., Any], operands: Sequence[Any], base: Value) -> Value:
    exponent = operands[1]
    if isinstance(exponent, Lazy):
        raise Declined("only small whole powers of complex numbers are compiled")
    if spelling is not np.power and base.shape and (name := _COMPLEX_SHORTCUTS.get((type(exponent), exponent))):
        return complex_math.evaluate(name, [base])
    return complex_math.integer_power(base, exponent)


@lru_cache(maxsize=256, typed=True)
def _sample_power(spelling: Callable[..., Any], dtype: DType, shape: tuple[int, ...] | None, exponent: Any) -> Any:
    """NumPy's shortcuts vary with its version. They show in the dtype, and at -inf, where sqrt differs from pow."""
    base = np.full(shape or (), 1 if dtype.kind in "biu" else -np.inf, dtype)
    power = operator.pow if spelling is operator.ipow else spelling
    return np.ravel(power(base[()] if shape is None else base, exponent))[0]


@rule(np.divmod)
def _divmod(a: Any, b: Any) -> tuple[Lazy, Lazy]:
    return ufunc_of(np.floor_divide, a, b), ufunc_of(np.remainder, a, b)


def outer(ufunc: np.ufunc, a: Any, b: Any, /) -> Any:
    x, y = traced(a), traced(b)
    return ufunc_of(ufunc, Lazy(x.memory, x.window.indexed([*[slice(None)] * x.ndim, *[None] * y.ndim])), y)


@rule(np.ndarray.conj, np.ndarray.conjugate, keeps_subclass=True)
def conjugate(x: Lazy) -> Lazy:
    if x.dtype.kind not in "biufc":
        raise Declined(f"conjugate of {x.dtype} is not compiled")
    return ufunc_of(np.conjugate, x) if x.dtype.kind == "c" else x


def where(condition: Any, x: Any, y: Any, /) -> Lazy:
    test, a, b = operands = operand(condition), operand(x), operand(y)
    dtype = common_dtype(a, b)
    value = choose(node_of(test, BOOL), value_of(a, dtype), value_of(b, dtype))
    return fresh(value, _order(operands, len(value.shape)))


@rule(np.ndarray.clip)
def clip_method(a: Any, min: Any = None, max: Any = None, out: Any = None) -> Lazy:
    x = as_array(a)
    if min is None and max is None:
        raise Declined("clip has no bounds")
    if min is None or max is None:
        ufunc, bound = (np.minimum, max) if min is None else (np.maximum, min)
        return call_ufunc(ufunc, ufunc, x, bound, out=out)
    operands = x, operand(min), operand(max)
    dtype = common_dtype(*operands)
    if dtype.kind == "V":
        raise Declined(f"clip of {dtype} is not compiled")
    value = apply("clip", *[node_of(each, dtype) for each in operands])
    if out is None:
        return computed(value, _order(operands, len(value.shape)))
    if not np.can_cast(dtype, traced(out).dtype, "same_kind"):
        raise TypeError("cannot cast the result of clip")
    return store(out, value)


@rule(np.clip)
def clip(a: Any, a_min: Any, a_max: Any, out: Any = None) -> Lazy:
    return clip_method(a, a_min, a_max, out)


@rule(np.round, np.around, np.ndarray.round, keeps_subclass=True)
def round_(a: Any, decimals: Any = 0) -> Lazy:
    x, places = as_array(a), integer(decimals)
    if x.dtype.kind != "f" or abs(places) > 22:
        raise Declined("only floats are rounded in a kernel, to at most 22 places")
    if places == 0:
        return ufunc_of(np.rint, x)
    there, back = (np.multiply, np.divide) if places > 0 else (np.divide, np.multiply)
    scale = 10.0 ** abs(places)
    value = read(ufunc_of(back, ufunc_of(np.rint, ufunc_of(there, x, scale)), scale))
    return computed(value, layouts.of_copy(x.window, "A", x.itemsize))


@rule(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, source = traced(dst), operand(src)
    if not isinstance(source, Lazy):
        np.copyto(np.empty((), target.dtype), source, casting)
    elif not np.can_cast(source.dtype, target.dtype, casting):
        raise TypeError("cannot cast the source of copyto")
    elif source.ndim > target.ndim:
        raise Declined("the source has more dimensions than the destination")
    store(target, assigned(source, target.dtype), where)
