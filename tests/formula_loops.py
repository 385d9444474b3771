"""Runs one formula over arrays, with nothing of the compiler but its LLVM builder."""

import ctypes
from contextlib import suppress

import numpy as np

from onepass.backends.cpu.builder import Function, Pointer, module_text
from onepass.backends.cpu.machine import Code, at_level, host

# The host, and those of its ancestors that take other paths through the formulas or through LLVM.
PROCESSORS = {"host": host()}
with suppress(ValueError):
    PROCESSORS["baseline"] = at_level("x86-64")
    if host().has("avx512f"):
        PROCESSORS["avx2"] = at_level("x86-64-v3")


def loop_text(formula, dtypes, lanes, processor):
    """The module of a loop that applies the formula, and the dtype of its result."""
    pointers = [Pointer(f"%array{number}") for number in range(len(dtypes) + 1)]
    signature = ", ".join(["i64 %count", *(f"ptr {pointer.text}" for pointer in pointers)])
    function = Function("loop", signature, processor=processor)
    with function.count(function.constant(0, np.int64), function.argument("count", np.int64), lanes) as index:
        operands = [
            function.load(function.advance(pointer, index, dtype), _stored(dtype), lanes).astype(dtype)
            for pointer, dtype in zip(pointers[1:], dtypes, strict=True)
        ]
        result = formula(*operands)
        function.store(function.advance(pointers[0], index, result.dtype), result.astype(_stored(result.dtype)))
    function.emit("ret void")
    return module_text([function]), result.dtype


class Loop:
    def __init__(self, formula, dtypes, lanes=16, processor=PROCESSORS["host"]):
        text, self.dtype = loop_text(formula, dtypes, lanes, processor)
        self.lanes, self._code = lanes, Code(text, processor)
        prototype = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (len(dtypes) + 1))
        self.function = prototype(self._code.address("loop"))

    def __call__(self, *arrays):
        size = arrays[0].size
        padded = [np.concatenate([array, np.zeros(-size % self.lanes, array.dtype)]) for array in arrays]
        result = np.empty(padded[0].size, self.dtype)
        self.function(result.size, *(array.ctypes.data for array in (result, *padded)))
        return result[:size]


def run(formula, *arrays, lanes=16, processor=PROCESSORS["host"]):
    return Loop(formula, [array.dtype for array in arrays], lanes, processor)(*arrays)


def any_bits(rng, dtype, size):
    """Every pattern of bits is as likely as any other, so floats cover every exponent."""
    return np.frombuffer(rng.bytes(size * np.dtype(dtype).itemsize), dtype)


def combinations(values, arity):
    return [grid.ravel() for grid in np.meshgrid(*[values] * arity)]


def _stored(dtype):
    return np.uint8 if dtype == np.bool_ else dtype
