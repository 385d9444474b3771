"""Reductions, the normalisations that are made of them, and scans."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from onepass.frontend.errors import Declined
from onepass.frontend.rules.terms import BOOL, INT64, Term, where, widened
from onepass.ir import build, combiners
from onepass.ir.nodes import DType, Node
from onepass.pytorch.aten.table import Role, along, as_numpy, axis_of, converted, operand, row

Dims = int | Sequence[int] | None


def _axes(x: Any, dims: Dims) -> tuple[int, ...]:
    """None and an empty list both mean all."""
    rank, listed = len(x.node.shape), [dims] if isinstance(dims, int) else dims
    return tuple(sorted({dim % rank for dim in listed})) if listed and rank else tuple(range(rank))


def _count(x: Any, dims: Dims) -> int:
    return math.prod(x.node.shape[axis] for axis in _axes(x, dims))


def total(name: str, x: Any, dims: Dims, keepdim: bool = True) -> Any:
    """A term reduced by the ufunc of this name, in its own dtype."""
    return Term(as_numpy(getattr(np, name).reduce, x.node, _axes(x, dims), x.node.dtype, keepdims=keepdim))


def _reduce(name: str, result: DType, x: Node, dims: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    return total(name, operand(x, result), dims, keepdim)


def _truth(name: str, result: DType, x: Node, dims: Dims = None, keepdim: bool = False) -> Any:
    return converted(x, BOOL) if dims in ([], ()) else total(name, operand(x, BOOL), dims, keepdim)


def _place_of(name: str, result: DType, x: Node, dim: int | None = None, keepdim: bool = False) -> Node:
    return as_numpy(getattr(np, f"arg{name}"), widened(x), dim if x.shape else None, keepdims=keepdim)


def _extreme_and_place(name: str, result: DType, x: Node, dim: int, keepdim: bool = False) -> list[Node]:
    axis, value = axis_of(x, dim), widened(x)
    fields = [value, build.broadcast(build.coordinate(x.shape, axis), x.shape)]
    found = [build.reduce(combiners.first_extreme(name, value.dtype), fields, [axis], field) for field in (0, 1)]
    return [as_numpy(np.expand_dims, field, axis) for field in found] if keepdim else found


def _running(name: str, result: DType, x: Node, dim: int, *, dtype: Any = None) -> Node:
    value = operand(x, result).node
    return build.scan(combiners.of_ufunc(name, value.dtype), [value], axis_of(x, dim))


def _running_extreme(name: str, result: DType, x: Node, dim: int) -> tuple[Node, Node]:
    """Of equal elements, or of NaNs, the last gives its place."""
    axis, value, extremes = axis_of(x, dim), operand(x, result), _running(name, result, x, dim)
    places = Term(build.coordinate(x.shape, axis))
    records = where((value == Term(extremes)) | (value != value), places, 0)
    return extremes, _running("maximum", INT64, records.node, dim)


def _register() -> None:
    for names, ufunc in (("sum", "add"), ("prod", "multiply")):
        row(names, Role.REDUCTION)(partial(_reduce, ufunc))
        row(f"cum{names}", Role.STORED)(partial(_running, ufunc))
    for name, ufunc in (("max", "maximum"), ("min", "minimum")):
        row(f"a{name} {name}.default", Role.REDUCTION)(partial(_reduce, ufunc))
        row(f"arg{name}", Role.REDUCTION)(partial(_place_of, name))
        row(f"{name}.dim", Role.REDUCTION)(partial(_extreme_and_place, ufunc))
        row(f"cum{name}", Role.STORED)(partial(_running_extreme, ufunc))
    row("any", Role.REDUCTION)(partial(_truth, "logical_or"))
    row("all", Role.REDUCTION)(partial(_truth, "logical_and"))


_register()


def _mean(x: Any, dims: Dims, keepdim: bool = True) -> Any:
    return total("add", x, dims, keepdim) / operand(_count(x, dims), x.node.dtype)


@row("mean", Role.REDUCTION)
def mean(result: DType, x: Node, dims: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    return _mean(operand(x, result), dims, keepdim)


@row("var_mean.correction", Role.REDUCTION)
def variance_and_mean(
    result: DType, x: Node, dims: Dims = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[Any, Any]:
    value = operand(x, result)
    freedom = _count(value, dims) - (1 if correction is None else correction)
    if freedom <= 0:
        raise Declined("there are no degrees of freedom")
    offset = value - _mean(value, dims)
    return total("add", offset * offset, dims, keepdim) / operand(freedom, result), _mean(value, dims, keepdim)


row("var.correction", Role.REDUCTION)(lambda *args, **kwargs: variance_and_mean(*args, **kwargs)[0])
row("std.correction", Role.REDUCTION)(lambda *args, **kwargs: np.sqrt(variance_and_mean(*args, **kwargs)[0]))


@row("linalg_vector_norm", Role.REDUCTION)
def norm(result: DType, x: Node, order: Any = 2, dims: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    size = abs(operand(x, result))
    if order == 2 and _count(size, dims) > 1:
        return np.sqrt(total("add", size * size, dims, keepdim))
    if order not in (1, 2, math.inf, -math.inf):
        raise Declined("this norm is not compiled")
    return total({math.inf: "maximum", -math.inf: "minimum"}.get(order, "add"), size, dims, keepdim)


@row("logsumexp", Role.REDUCTION)
def log_sum_exp(result: DType, x: Node, dims: Dims, keepdim: bool = False) -> Any:
    value = operand(x, result)
    top = total("maximum", value, dims)
    top = where(np.isinf(top), 0, top)
    sums = total("add", np.exp(value - top), dims, keepdim)
    return np.log(sums) + Term(build.reshape(top.node, sums.node.shape))


def _below_maximum(x: Node, dim: int, dtype: DType) -> Any:
    value = operand(x, dtype)
    return value - total("maximum", value, dim)


@row("_softmax", Role.REDUCTION)
def softmax(result: DType, x: Node, dim: int, half_to_float: bool = False) -> Any:
    weights = np.exp(_below_maximum(x, dim, result))
    return weights * (1 / total("add", weights, dim))


@row("_safe_softmax", Role.REDUCTION)
def softmax_or_zero(result: DType, x: Node, dim: int, dtype: Any = None) -> Any:
    return where(total("maximum", operand(x, result), dim) == -math.inf, 0, softmax(result, x, dim))


@row("_log_softmax", Role.REDUCTION)
def log_softmax(result: DType, x: Node, dim: int, half_to_float: bool) -> Any:
    shifted = _below_maximum(x, dim, result)
    return shifted - np.log(total("add", np.exp(shifted), dim))


@row("_softmax_backward_data", Role.REDUCTION)
def softmax_backward(result: DType, gradient: Node, output: Node, dim: int, input_dtype: Any) -> Any:
    g, y = operand(gradient, output.dtype), operand(output, output.dtype)
    return y * (g - total("add", g * y, dim))


@row("_log_softmax_backward_data", Role.REDUCTION)
def log_softmax_backward(result: DType, gradient: Node, output: Node, dim: int, input_dtype: Any) -> Any:
    g, y = operand(gradient, output.dtype), operand(output, output.dtype)
    return g - np.exp(y) * total("add", g, dim)


def _scaled_and_shifted(x: Any, weight: Node | None, bias: Node | None) -> Any:
    dtype = x.node.dtype
    x = x if weight is None else x * operand(weight, dtype)
    return x if bias is None else x + operand(bias, dtype)


@row("native_layer_norm", Role.REDUCTION)
def layer_norm(
    result: DType, x: Node, shape: Sequence[int], weight: Node | None, bias: Node | None, eps: float
) -> tuple[Any, ...]:
    dims, value = range(-len(shape), 0), operand(x, result)
    variance, centre = variance_and_mean(value.node.dtype, value.node, dims, correction=0, keepdim=True)
    scale = 1 / np.sqrt(variance + eps)
    return _scaled_and_shifted((value - centre) * scale, weight, bias), centre, scale


@row("_native_batch_norm_legit_no_training", Role.MAP)
def batch_norm(
    result: DType, x: Node, weight: Node | None, bias: Node | None, centre: Node, variance: Node, _: float, eps: float
) -> tuple[Any, ...]:
    """With running statistics, it is one scale and one shift for each channel."""
    value = operand(x, result)
    dtype = value.node.dtype
    scale = _scaled_and_shifted(1 / np.sqrt(operand(variance, dtype) + eps), weight, None)
    shift = _scaled_and_shifted(-operand(centre, dtype) * scale, None, bias)
    scale, shift = (Term(along(vector.node, 1, len(x.shape))) for vector in (scale, shift))
    return value * scale + shift, None, None
