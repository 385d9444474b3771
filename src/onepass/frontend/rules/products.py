"""Matrix and vector products. Each names its operands' dimensions, and leaves the rest to `labelled`."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from onepass.frontend.arrays.array import Lazy
from onepass.frontend.arrays.dispatch import rule
from onepass.frontend.arrays.operands import as_array, output, traced
from onepass.frontend.errors import Declined
from onepass.frontend.rules.elementwise import store
from onepass.frontend.rules.labelled import Form, form_of, operands, product, require_any_order, stacked
from onepass.frontend.rules.reductions import deliver
from onepass.frontend.rules.shaping import flatten, swapaxes
from onepass.frontend.tracing.values import Value, compiled
from onepass.frontend.tracing.windows import c_order, integer, integers


def _stacks(
    ufunc: np.ufunc, arrays: Sequence[Lazy], cores: Sequence[str], out: Any, dtype: Any, **options: Hashable
) -> Lazy:
    """A generalised ufunc. Each operand ends in its core dimensions, and the one called k is summed."""
    form = form_of(ufunc, arrays, dtype=None if dtype is None else np.dtype(dtype), **options)
    counts = [x.ndim - len(core) for x, core in zip(arrays, cores, strict=True)]
    terms: list[list[Hashable]] = [[*stacked(count), *core] for count, core in zip(counts, cores, strict=True)]
    if "axis" in options:
        for labels in terms:
            labels.insert(normalize_axis_index(integer(options["axis"]), len(labels)), labels.pop())
    value = product(arrays, terms, [*stacked(max(counts)), *"".join(cores).replace("k", "")], form.dtype)
    if out is None:
        return form.holding(value)
    target = output(out)
    if target.shape != value.shape or not np.can_cast(form.dtype, target.dtype, "same_kind"):
        raise Declined("out= does not suit the result")
    return store(target, value)


@rule(np.matmul)
def matmul(a: Any, b: Any, /, out: Any = None, *, dtype: Any = None) -> Lazy:
    x, y = arrays = operands(a, b, takes_complex=True)
    return _stacks(np.matmul, arrays, ["ik"[-x.ndim :], "kj"[: y.ndim]], out, dtype)


@rule(np.vecdot)
def vecdot(a: Any, b: Any, /, out: Any = None, *, dtype: Any = None, axis: Any = -1) -> Any:
    x, y = as_array(a), as_array(b)
    if _is_complex(x, y) and out is None and dtype is None and max(x.ndim, y.ndim) <= 2:
        left, right = swapaxes(x, axis, -1), swapaxes(y, axis, -1)
        if left.shape[-1] == right.shape[-1]:
            return _complex_dot(left, right, -1)
    return _stacks(np.vecdot, operands(x, y), ["k", "k"], out, dtype, axis=integer(axis))


def _is_complex(*arrays: Lazy) -> bool:
    return "c" in [compiled(x.dtype).kind for x in arrays] and all(x.size and x.ndim for x in arrays)


def _complex_dot(a: Any, b: Any, axis: int | None) -> Any:
    """No element is used twice, so a plain sum does as well as BLAS, and fuses."""
    return (a.conj() * b).sum(axis)


def _register(name: str, *cores: str) -> None:
    def multiply(a: Any, b: Any, /, out: Any = None, *, dtype: Any = None) -> Lazy:
        return _stacks(ufunc, operands(a, b), cores, out, dtype)

    if hasattr(np, name):  # From NumPy 2.2.
        ufunc = getattr(np, name)
        rule(ufunc)(multiply)


_register("matvec", "ik", "k")
_register("vecmat", "k", "kj")


def _paired(arrays: Sequence[Lazy], mine: Sequence[int], yours: Sequence[int], form: Form) -> Value:
    """Sum along some pairs of dimensions, and keep all others in order."""
    x, y = arrays
    left, right = list(range(x.ndim)), list(range(x.ndim, x.ndim + y.ndim))
    for first, second in zip(normalize_axis_tuple(mine, x.ndim), normalize_axis_tuple(yours, y.ndim), strict=True):
        right[second] = first
    return product(arrays, [left, right], [i for i in left + right if (i in left) != (i in right)], form.dtype)


def _along_last(function: Callable[..., Any], a: Any, b: Any, axis: int, out: Any = None) -> Lazy:
    """Pair the last dimension of `a` with this one of `b`, or with its only one. A scalar just multiplies."""
    x, y = arrays = operands(a, b, takes_complex=True)
    if x.memory.type is y.memory.type is np.memmap:
        raise Declined("the product of two memory-mapped arrays is not compiled")
    form, count = form_of(function, arrays), min(x.ndim, y.ndim, 1)
    value = _paired(arrays, [-1] * count, [max(axis, -y.ndim)] * count, form)
    if out is None:
        return form.holding(value)
    if not (count and value.shape and traced(out).window.is_dense(c_order(out.ndim), out.itemsize)):
        raise Declined("out= does not suit the result")
    return deliver(value, form.order, out)


@rule(np.dot, np.ndarray.dot)
def dot(a: Any, b: Any, /, out: Any = None) -> Lazy:
    return _along_last(np.dot, a, b, -2, out)


@rule(np.inner)
def inner(a: Any, b: Any, /) -> Lazy:
    return _along_last(np.inner, a, b, -1)


@rule(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    x, y = as_array(a), as_array(b)
    if x.size != y.size:
        raise ValueError("vectors have different lengths")
    alike = (x, y) if x.shape == y.shape else (flatten(x), flatten(y))
    if _is_complex(x, y) and not (x.memory.stored and y.memory.stored):
        return _complex_dot(*alike, None)
    arrays = operands(*alike)
    form, every = form_of(np.vdot, arrays), range(arrays[0].ndim)
    return form.holding(_paired(arrays, every, every, form))


@rule(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Lazy:
    if type(axes) in (list, tuple):
        mine, yours = map(integers, axes)
    else:
        mine, yours = tuple(range(-integer(axes), 0)), tuple(range(axes))
    form = form_of(np.tensordot, arrays := operands(a, b, takes_complex=True), axes=(mine, yours))
    return form.holding(_paired(arrays, mine, yours, form))


@rule(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Lazy:
    if type(arrays) not in (list, tuple):
        raise Declined("the operands are not a list of arrays")
    if len(arrays) == 2:
        return dot(*arrays)
    chain = operands(*arrays)
    form = form_of(_chained, chain)
    terms = [[place, place + 1] for place in range(len(chain))]
    terms[0], terms[-1] = terms[0][-chain[0].ndim :], terms[-1][: chain[-1].ndim]
    result = terms[0][:-1] + terms[-1][1:]
    require_any_order(chain, terms, result, form.dtype)
    return form.holding(product(chain, terms, result, form.dtype))


def _chained(*arrays: Any) -> Any:
    return np.linalg.multi_dot(arrays)
