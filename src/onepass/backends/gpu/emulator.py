"""Runs generated Triton on NumPy arrays, under Triton's own interpreter.

This fills in what that lacks: libdevice, loop variables that are tensors, an fma that rounds once, and reductions
and scans that do not call Python for each element. It shows no races, and checks no addresses.
"""

import ctypes
import ctypes.util
import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import triton.language as tl
from numpy.typing import NDArray
from triton.runtime import interpreter

from onepass.backends.gpu.codegen import ENTRY, Source

_lock = threading.Lock()
"""The interpreter patches `triton.language` while it runs."""


def emulate(source: Source, arguments: Sequence[bytes], programs: int, *arrays: NDArray[Any]) -> None:
    pointers = [_pointer(array, dtype) for array, dtype in zip(arrays, source.pointers, strict=True)]
    scalars = [_tensor(np.frombuffer(x, dtype, 1)) for x, dtype in zip(arguments, source.scalars, strict=True)]
    builder = interpreter.interpreter_builder
    with _lock, np.errstate(all="ignore"), ExitStack() as patches:
        for owner, name, replacement in (
            (builder, "options", dataclasses.replace(builder.options, sanitize_overflow=False)),
            (builder, "create_fma", _fma),
            (builder, "create_dot", _dot),
            (builder, "create_splat", _splat),
            (interpreter.ReduceOps, "generic_reduce", _reduce_by_halves),
            (interpreter.ScanOps, "generic_scan", _scan_by_doubling),
        ):
            patches.enter_context(mock.patch.object(owner, name, replacement))
        interpreter.GridExecutor(_entry(source), source.names, (programs,))(*pointers, *scalars)


@lru_cache(256)
def _entry(source: Source) -> Any:
    scope = {
        "triton": SimpleNamespace(jit=lambda function: function),
        "tl": tl,
        "libdevice": _LIBDEVICE,
        "range": _range,
    }
    exec(source.functions, scope)
    return scope[ENTRY]


def _element_type(dtype: np.dtype[Any]) -> Any:
    return tl.int1 if dtype.kind == "b" else getattr(tl, dtype.name)


def _tensor(data: NDArray[Any], shape: Sequence[int] = ()) -> Any:
    """The data of a scalar has one dimension."""
    element = _element_type(data.dtype)
    return tl.tensor(interpreter.TensorHandle(data, element), tl.block_type(element, list(shape)) if shape else element)


def _pointer(array: NDArray[Any], dtype: np.dtype[Any]) -> Any:
    pointer = tl.pointer_type(_element_type(dtype))
    return tl.tensor(interpreter.TensorHandle(np.array([array.ctypes.data], np.uint64), pointer), pointer)


def _range(start: Any, stop: Any, step: int) -> Iterator[Any]:
    first, last = start.handle.data, stop.handle.data
    return (_tensor(np.array([index], first.dtype)) for index in range(first.item(), last.item(), step))


def _reduce_by_halves(operation: Any, fields: Sequence[Any]) -> list[Any]:
    arrays, axis = [field.handle.data for field in fields], operation.axis
    if axis is None:
        arrays, axis = [array.ravel() for array in arrays], 0
    while arrays[0].shape[axis] > 1:
        left, right = zip(*(np.split(array, 2, axis) for array in arrays), strict=True)
        arrays = _combined(operation, left, right)
    totals = [array.squeeze(axis) for array in arrays]
    return [_tensor(np.atleast_1d(total), total.shape) for total in totals]


def _scan_by_doubling(operation: Any, fields: Sequence[Any]) -> list[Any]:
    arrays, axis = [field.handle.data for field in fields], operation.axis
    lanes = np.indices(arrays[0].shape)[axis]
    for span in 1 << np.arange(arrays[0].shape[axis].bit_length() - 1):
        joined = _combined(operation, [np.roll(array, span, axis) for array in arrays], arrays)
        arrays = [np.where(lanes >= span, *pair) for pair in zip(joined, arrays, strict=True)]
    return [_tensor(array, array.shape) for array in arrays]


def _combined(operation: Any, left: Sequence[NDArray[Any]], right: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    result = operation.combine_fn(*(_tensor(array.copy(), array.shape) for array in (*left, *right)))
    fields = result if isinstance(result, tuple) else [result]
    return [np.broadcast_to(field.handle.data, left[0].shape).copy() for field in fields]


def _splat(block: Any, scalar: Any) -> Any:
    """The interpreter's own would give the result of a comparison the dtype of its operands."""
    return interpreter.TensorHandle(np.full(block.shape, scalar.data.ravel()[0]), block.scalar)


def _dot(left: Any, right: Any, sums: Any, *options: Any) -> Any:
    """The interpreter's own would multiply the bits of bfloat16 as integers."""
    factors = (
        (x.data.astype(np.uint32) << 16).view(np.float32)
        if x.dtype.scalar.is_bf16()
        else x.data.astype(sums.data.dtype)
        for x in (left, right)
    )
    return interpreter.TensorHandle(np.matmul(*factors) + sums.data, sums.dtype.scalar)


def _fma(*operands: Any) -> Any:
    arrays = np.broadcast_arrays(*(operand.data for operand in operands))
    return interpreter.TensorHandle(_c_fma(arrays[0].dtype)(*arrays), operands[-1].dtype.scalar)


@cache
def _c_fma(dtype: np.dtype[Any]) -> Callable[..., NDArray[Any]]:
    real = np.ctypeslib.as_ctypes_type(dtype)
    name = "fmaf" if dtype == np.float32 else "fma"
    function = ctypes.CFUNCTYPE(real, real, real, real)((name, ctypes.CDLL(ctypes.util.find_library("m"))))
    return np.vectorize(function, [dtype])


def _on_tensors(function: Callable[..., NDArray[Any]]) -> Callable[..., Any]:
    def call(*operands: Any) -> Any:
        result = function(*(operand.handle.data for operand in operands))
        return _tensor(result, result.shape if any(operand.type.is_block() for operand in operands) else ())

    return call


_LIBRARY: dict[str, Callable[..., NDArray[Any]]] = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "fmod", "trunc", "rint")},
    **{f"{real}2int_rz": lambda x: x.astype(np.int32) for real in ("float", "double")},
    **{f"{real}2ll_rz": lambda x: x.astype(np.int64) for real in ("float", "double")},
    "popc": lambda x: np.bitwise_count(x.view(f"u{x.itemsize}")).astype(np.int32),
}
_LIBDEVICE = SimpleNamespace(**{name: _on_tensors(function) for name, function in _LIBRARY.items()})
