"""Ufuncs, and the functions that act on each element as they do."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from onepass.frontend import layouts, purity
from onepass.frontend.array import Lazy, compiled, computed, fresh, read, write
from onepass.frontend.dispatch import Rule, rule
from onepass.frontend.errors import Declined
from onepass.frontend.operands import Operand, as_array, assigned, common_dtype, node_of, operand, traced
from onepass.frontend.trace import active
from onepass.frontend.windows import Order, integer
from onepass.ir import build, combiners
from onepass.ir.nodes import DType, Node
from onepass.ir.operators import OPERATORS

BOOL, HALF, SINGLE, INT64, UINT64 = map(np.dtype, ("?", "f2", "f4", "i8", "u8"))
_BITWISE_ON_FLOATS = ("nextafter", "spacing")  # float32's answer does not round to float16's.


def apply(name: str, *operands: Node) -> Node:
    """An operator on nodes of one dtype. float16 is computed in float32 and rounded, as NumPy does it."""
    dtype = operands[-1].dtype
    row = OPERATORS.get(name)
    if row is None or dtype.kind not in row.kinds or (dtype == HALF and name in _BITWISE_ON_FLOATS):
        raise Declined(f"{name} is not compiled" if row is None else f"{name} of {dtype} is not compiled")
    if dtype != HALF or name == "where":
        return build.apply(row, *operands)
    wide = build.apply(row, *[build.cast(x, SINGLE) for x in operands])
    return build.cast(wide, HALF) if wide.dtype == SINGLE else wide


def check_none(failures: Node) -> None:
    """NumPy raises if any of these is true."""
    if failures.shape:
        failures = build.reduce(combiners.of_ufunc("bitwise_or", BOOL), [failures], range(len(failures.shape)))
    active.get().check(failures)


def call_ufunc(
    ufunc: np.ufunc,
    spelling: Callable[..., Any],
    *inputs: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str = "K",
) -> Lazy:
    """`spelling` is the ufunc or Python's operator for it, which NumPy does not always treat alike."""
    if ufunc.nout != 1 or ufunc.signature or ufunc.__name__ not in OPERATORS:
        raise Declined(f"{ufunc.__name__} is not compiled")
    target = None if out is None else traced(out[0] if type(out) is tuple else out)
    operands = [operand(x) for x in inputs]
    kinds: Any = tuple([x.dtype if isinstance(x, Lazy | np.generic) else type(x) for x in operands])
    wanted = None if dtype is None else np.dtype(dtype)
    loop = _resolve(ufunc, (*kinds, None if target is None else target.dtype), wanted, casting)
    nodes = [node_of(x, each) for x, each in zip(operands, loop, strict=False)]
    if ufunc is np.power:
        value = _power(spelling, operands, nodes, wanted)
    elif loop[0] != loop[-2]:
        value = _compare_mixed(ufunc, *nodes)
    else:
        value = apply(ufunc.__name__, *nodes)
    if target is not None:
        return store(target, build.cast(value, loop[-1]), where)
    if where is not True:
        raise Declined("where= without out= leaves elements undefined")
    rank = len(value.shape)
    return computed(build.cast(value, loop[-1]), _order(operands, rank) if order == "K" else layouts.named(order, rank))


def ufunc_of(ufunc: np.ufunc, *inputs: Any) -> Lazy:
    return call_ufunc(ufunc, ufunc, *inputs)


@lru_cache(maxsize=512)
def rule_for(ufunc: np.ufunc, spelling: Callable[..., Any]) -> Rule:
    return _divmod if ufunc is np.divmod else partial(call_ufunc, ufunc, spelling)


def store(target: Lazy, value: Node, where: Any = True) -> Lazy:
    """Write to `out`, under a mask."""
    if where is not True:
        mask = as_array(where)
        if mask.dtype != BOOL:
            raise Declined("the mask is not of dtype bool")
        value = apply("where", read(mask), build.cast(value, compiled(target.dtype)), read(target))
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
            check_none(apply("less", exponent, build.literal(0, dtype)))
        return apply("power", base, exponent)
    if dtype.kind != "f" and given_exponent < 0:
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
    base = build.cast(base, SINGLE) if dtype == HALF else base
    square = apply("multiply", base, base)
    return square if given_exponent == 2 else apply("multiply", square, base if given_exponent == 3 else square)


@lru_cache(maxsize=256, typed=True)
def _sample_power(spelling: Callable[..., Any], dtype: DType, shape: tuple[int, ...] | None, exponent: Any) -> Any:
    """NumPy's shortcuts vary with its version. They show in the dtype, and at -inf, where sqrt differs from pow."""
    base = np.full(shape or (), -np.inf if dtype.kind == "f" else 1, dtype)
    power = operator.pow if spelling is operator.ipow else spelling
    return np.ravel(power(base[()] if shape is None else base, exponent))[0]


def _divmod(a: Any, b: Any) -> tuple[Lazy, Lazy]:
    return ufunc_of(np.floor_divide, a, b), ufunc_of(np.remainder, a, b)


@rule(np.where)
def where(condition: Any, x: Any, y: Any, /) -> Lazy:
    test, a, b = operands = operand(condition), operand(x), operand(y)
    dtype = common_dtype(a, b)
    value = apply("where", node_of(test, BOOL), node_of(a, dtype), node_of(b, dtype))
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
