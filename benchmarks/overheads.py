#!/usr/bin/env python3
"""Measure what onepass costs besides its kernels, for each program in a fresh process. Needs Linux's /proc.

first call  the first call's time less the second's, with an empty cache
memory      how far the first calls raise the peak resident memory, from an empty buffer pool
compiles    kernels compiled for new sizes and new scalar values
replay      one call on about 100 elements
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import inputs
import numpy as np
import programs

import onepass

MB = 1e6
FIRST_CALL_MS, REPLAY_US = 150, 5

# Where the arguments are not vectors of one length.
SMALL_SHAPES = {
    "heat_step": [(10, 10)],
    "transpose_mix": [(8, 16), (16, 8), (8,)],
    "softmax": [(10, 10)],
    "add_layernorm": [(10, 10), (10, 10), (10,), (10,)],
    "standardize": [(10, 10)],
    "nbody": [(6, 3), (6,)],
}


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])


def first_calls(function, args):
    Path("/proc/self/clear_refs").write_text("5")  # Forget the peak that making the inputs left.
    before = resident("VmRSS")
    start = time.perf_counter()
    result = function(*args)
    first = time.perf_counter() - start
    result_bytes = sum(part.nbytes for part in (result if isinstance(result, tuple) else (result,)))
    del result
    second = timeit.timeit(partial(function, *args), number=1)
    return {
        "first call, ms": (1e3 * (first - second), FIRST_CALL_MS),
        "memory, MB": ((resident("VmHWM") - before) / MB, 1.1 * result_bytes / MB + 8),
    }


def compiles_for_new_values(function, name):
    before = onepass.cache_info().compiles
    for scale in (0.37, 0.61, 1.13):
        function(*(arg * scale if isinstance(arg, float) else arg for arg in inputs.make(name, scale=scale)))
    return onepass.cache_info().compiles - before


def replay_microseconds(function, name, args):
    shapes = SMALL_SHAPES.get(name, [100] * len(args))
    small = [np.resize(arg, shape) if np.ndim(arg) else arg for arg, shape in zip(args, shapes, strict=True)]
    return 1e6 * min(timeit.repeat(partial(function, *small), number=1000, repeat=20)) / 1000


def measure(name):
    """Each figure, with its target."""
    function, args = onepass.jit(getattr(programs, name), strict=True), inputs.make(name)
    return {
        **first_calls(function, args),
        "compiles": (compiles_for_new_values(function, name), 0),
        "replay, us": (replay_microseconds(function, name, args), REPLAY_US),
    }


def in_subprocess(name):
    with tempfile.TemporaryDirectory() as folder:
        command, env = [sys.executable, __file__, "--worker", name], {**os.environ, "ONEPASS_CACHE_DIR": folder}
        return json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=["elementwise", "reduce"], help="these families or their programs")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        print(json.dumps(measure(options.worker)))
        return 0

    misses = 0
    for row, name in enumerate(inputs.expand(options.names)):
        figures = in_subprocess(name)
        if row == 0:
            print(f"{'figure / target':16}" + "".join(f"{title:>17} " for title in figures))
        cells = [f"{got:.3g} / {target:.3g}{'!' if got > target else ' '}" for got, target in figures.values()]
        print(f"{name:16}" + "".join(f"{cell:>18}" for cell in cells), flush=True)
        misses += sum(got > target for got, target in figures.values())
    print(f"{misses} missed ('!')")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
