"""Reductions that are written over the basic ones: those that skip NaN, weighted ones, norms, and SciPy's softmax."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from onepass.frontend.arrays.array import Lazy, read
from onepass.frontend.arrays.dispatch import RULES, Rule, rule
from onepass.frontend.arrays.operands import as_array, traced
from onepass.frontend.errors import Declined
from onepass.frontend.rules.numpy_code import own_code
from onepass.frontend.rules.reductions import divided, reduce, squared_modulus
from onepass.frontend.rules.terms import DOUBLE, SINGLE, check_none
from onepass.frontend.tracing.values import part_dtype


def _numbers(a: Any, kinds: str = "biufc") -> Any:
    x = traced(a)
    if x.dtype.kind not in kinds or not x.shape or x.memory.value is None:
        raise Declined(f"this operation on {x.dtype} is not compiled")
    return x


def _without_nan(x: Any, replacement: float) -> Any:
    if x.dtype.kind in "biu":
        return x
    copy = np.copy(x)
    np.copyto(copy, replacement, where=np.isnan(x))
    return copy


def total_skipping_nan(total: Callable[..., Any], identity: int) -> Rule:
    def skipping(a: Any, *args: Any, **kwargs: Any) -> Any:
        return total(_without_nan(_numbers(a), identity), *args, **kwargs)

    return skipping


def _extreme_skipping_nan(ufunc: np.ufunc) -> Rule:
    def skipping(a: Any, axis: Any = None, *, keepdims: Any = False) -> Lazy:
        return reduce(ufunc, _numbers(a), axis, keepdims=keepdims)

    return skipping


def _position_skipping_nan(position: Callable[..., Any], identity: float) -> Rule:
    def skipping(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        x = _numbers(a, "biuf")
        result = RULES[position](_without_nan(x, identity), axis, keepdims=keepdims)
        check_none(read(np.isnan(x).all(axis)))
        return result

    return skipping


rule(np.nansum)(total_skipping_nan(np.sum, 0))
rule(np.nanprod)(total_skipping_nan(np.prod, 1))
rule(np.nanmax)(_extreme_skipping_nan(np.fmax))
rule(np.nanmin)(_extreme_skipping_nan(np.fmin))
rule(np.nanargmax, keeps_subclass=True)(_position_skipping_nan(np.argmax, -np.inf))
rule(np.nanargmin, keeps_subclass=True)(_position_skipping_nan(np.argmin, np.inf))


def _in_own_dtype(a: Any, dtype: Any) -> Any:
    """xarray always passes a dtype, which is usually None."""
    if dtype is not None:
        raise Declined("dtype= is not compiled for this function")
    return _numbers(a)


def _count_numbers(x: Any, axis: Any, keepdims: Any) -> Any:
    return reduce(np.add, ~np.isnan(x), axis, np.intp, keepdims=keepdims)


@rule(np.nanmean)
def nanmean(a: Any, axis: Any = None, *, dtype: Any = None, keepdims: Any = False) -> Any:
    x = _in_own_dtype(a, dtype)
    if x.dtype.kind in "biu":
        return x.mean(axis, keepdims=keepdims)
    return divided(np.nansum(x, axis, keepdims=keepdims), _count_numbers(x, axis, keepdims), x.dtype)


@rule(np.nanvar)
def nanvar(a: Any, axis: Any = None, *, dtype: Any = None, ddof: Any = 0, keepdims: Any = False) -> Any:
    x = _in_own_dtype(a, dtype)
    if x.dtype.kind in "biu":
        return x.var(axis, ddof=ddof, keepdims=keepdims)
    deviations = np.copy(x)
    deviations -= nanmean(x, axis, keepdims=True)
    np.copyto(deviations, 0, where=np.isnan(x))
    freedom = _count_numbers(x, axis, keepdims) - ddof
    total = squared_modulus(deviations).sum(axis, keepdims=keepdims)
    return divided(total, np.where(freedom > 0, freedom, np.nan), part_dtype(x.dtype))


@rule(np.nanstd)
def nanstd(a: Any, axis: Any = None, *, dtype: Any = None, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(nanvar(a, axis, dtype=dtype, ddof=ddof, keepdims=keepdims))


@rule(np.average, keeps_subclass=True)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Any:
    x = _numbers(a)
    axes = None if axis is None else normalize_axis_tuple(axis, x.ndim)
    if weights is None:
        return x.mean(axes, keepdims=keepdims)
    w = _numbers(as_array(weights))
    if w.shape != x.shape:
        if axes is None or len(axes) != 1 or w.shape != (x.shape[axes[0]],):
            raise Declined("the weights have neither the array's shape nor one axis of it")
        w = w.reshape([extent if dimension in axes else 1 for dimension, extent in enumerate(x.shape)])
    dtype = np.result_type(x.dtype, w.dtype, *([DOUBLE] if x.dtype.kind in "biu" else []))
    scale = w.sum(axes, dtype, keepdims=keepdims)
    check_none(read(scale == 0))
    return np.multiply(x, w, dtype=dtype).sum(axes, keepdims=keepdims) / scale


@rule(np.trace, np.ndarray.trace, keeps_subclass=True)
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return _numbers(a).diagonal(offset, axis1, axis2).sum(-1, dtype)


@rule(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    array = _numbers(x)
    if axis is None and (ord is None or (ord, array.ndim) in (("f", 2), ("fro", 2), (2, 1))):
        inexact = array.astype(DOUBLE) if array.dtype.kind in "biu" else _summed_as_it_is(array)
        return np.sqrt(squared_modulus(inexact).sum(keepdims=keepdims))
    return own_code(np.linalg.norm)(array, ord, axis, keepdims)


def _summed_as_it_is(x: Any) -> Any:
    if x.dtype.kind == "f" and x.itemsize < SINGLE.itemsize:
        raise Declined("NumPy does not round the products in a dot product of float16")
    return x


@rule(np.cross, keeps_subclass=True)
def cross(a: Any, b: Any, *, axis: Any = None) -> Any:
    place = -1 if axis is None else axis
    x, y = (np.moveaxis(_numbers(as_array(each), "iufc"), place, -1) for each in (a, b))
    if (x.shape[-1], y.shape[-1]) != (3, 3):
        raise Declined("the vectors do not have three components")
    components = [x[..., i] * y[..., j] - x[..., j] * y[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return np.moveaxis(np.stack(components, -1).copy(), -1, place)


def _scores(a: Any) -> Any:
    if traced(a).dtype not in (SINGLE, DOUBLE):
        raise Declined(f"this operation on {a.dtype} is not compiled")
    return _numbers(a)


@rule("scipy.special.softmax", keeps_subclass=True)
def softmax(x: Any, axis: Any = None) -> Any:
    powers = np.exp(x - _scores(x).max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


@rule("scipy.special.log_softmax", keeps_subclass=True)
def log_softmax(x: Any, axis: Any = None) -> Any:
    peak = _scores(x).max(axis, keepdims=True)
    shifted = x - np.where(np.isfinite(peak), peak, 0)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@rule("scipy.special.logsumexp", keeps_subclass=True)
def logsumexp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    """The largest terms stay out of the sum, or they would swamp the small ones."""
    peak = _scores(a).max(axis, keepdims=True)
    at_peak = a == peak
    ties = at_peak.sum(axis, a.dtype, keepdims=keepdims)
    rest = np.where(at_peak, 0, np.exp(a - peak)).sum(axis, keepdims=keepdims)
    return np.log1p(rest / ties) + np.log(ties) + a.max(axis, keepdims=keepdims)
