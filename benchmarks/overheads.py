#!/usr/bin/env python3
"""Measure what onepass costs besides its kernels, for each program in a fresh process. Needs Linux's /proc.

first call  the first call's time less the second's, with an empty cache
warm        the same in the next process, which finds the first one's disk cache
warm small  the same on about 100 elements, where there are no page faults to speak of
memory      how far a call raises the peak resident memory, from an empty buffer pool, once its kernels are compiled
compiler    the read-only pages of libraries, nearly all LLVM's, that the first call brings into memory
compiles    kernels compiled for new sizes and new scalar values
replay      one call on about 100 elements
import      `import onepass` after NumPy, from bytecode
"""

import argparse
import json
import os
import sys
import tempfile
import timeit
from functools import partial

import inputs
import numpy as np
import programs
from measuring import MB, arrays, python, resident, watch_memory

import onepass

FIRST_CALL_MS, WARM_CALL_MS, IMPORT_MS, REPLAY_US = 150, 15, 100, 5

# Where the arguments are not vectors of one length.
SMALL_SHAPES = {
    "heat_step": [(10, 10)],
    "transpose_mix": [(8, 16), (16, 8), (8,)],
    "softmax": [(10, 10)],
    "add_layernorm": [(10, 10), (10, 10), (10,), (10,)],
    "standardize": [(10, 10)],
    "nbody": [(6, 3), (6,)],
}


def first_call_milliseconds(function, args):
    first, second = timeit.repeat(partial(function, *args), "import gc; gc.enable()", number=1, repeat=2)
    return 1e3 * (first - second)


def memory_megabytes(function, args):
    """The peak extra memory of a call, and its target."""
    growth = watch_memory()
    result = function(*args)
    result_bytes = sum(part.nbytes for part in arrays(result))
    return growth() / MB, 1.1 * result_bytes / MB + 8


def compiles_for_new_values(function, name):
    before = onepass.cache_info().compiles
    for scale in (0.37, 0.61, 1.13):
        function(*(arg * scale if isinstance(arg, float) else arg for arg in inputs.make(name, scale=scale)))
    return onepass.cache_info().compiles - before


def shrink(name, args):
    shapes = SMALL_SHAPES.get(name, [100] * len(args))
    return [np.resize(arg, shape) if np.ndim(arg) else arg for arg, shape in zip(args, shapes, strict=True)]


def replay_microseconds(function, args):
    return 1e6 * min(timeit.repeat(partial(function, *args), number=1000, repeat=20)) / 1000


def measure(name, stage):
    """Each figure, with its target if it has one."""
    function, args = onepass.jit(getattr(programs, name), strict=True), inputs.make(name)
    small = shrink(name, args)
    libraries = resident("RssFile")
    extra_ms = first_call_milliseconds(function, small if stage == "warm small" else args)
    if stage != "cold":
        return {f"{stage}, ms": (extra_ms, WARM_CALL_MS if stage == "warm small" else None)}
    return {
        "first call, ms": (extra_ms, FIRST_CALL_MS),
        "memory, MB": memory_megabytes(function, args),
        "compiler, MB": ((resident("RssFile") - libraries) / MB, None),
        "compiles": (compiles_for_new_values(function, name), 0),
        "replay, us": (replay_microseconds(function, small), REPLAY_US),
    }


def in_subprocesses(name):
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        for stage in ("cold", "warm", "warm small"):
            figures |= python(__file__, "--stage", stage, name, env=os.environ | {"ONEPASS_CACHE_DIR": folder})
    return figures


def import_milliseconds():
    """The first run writes the bytecode, as an installer would."""
    script = "import timeit, numpy; print(1e3 * timeit.timeit('import onepass', 'import gc; gc.enable()', number=1))"
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        return min(python("-c", script, env=env) for _ in range(6))


def is_missed(got, target):
    return target is not None and got > target


def cell(got, target):
    return f"{got:.3g} " if target is None else f"{got:.3g} / {target:.3g}{'!' if is_missed(got, target) else ' '}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=["elementwise", "reduce"], help="these families or their programs")
    parser.add_argument("--stage", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.stage:
        print(json.dumps(measure(*options.names, options.stage)))
        return 0

    misses = 0
    for row, name in enumerate(inputs.expand(options.names)):
        figures = in_subprocesses(name)
        if row == 0:
            print(f"{'figure / target':16}" + "".join(f"{title:>17} " for title in figures))
        print(f"{name:16}" + "".join(f"{cell(*figure):>18}" for figure in figures.values()), flush=True)
        misses += sum(is_missed(*figure) for figure in figures.values())
    importing = import_milliseconds(), IMPORT_MS
    print(f"{'import, ms':16}{cell(*importing):>18}")
    misses += is_missed(*importing)
    print(f"{misses} missed ('!')")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
