"""Jitted functions on Dask arrays, against Dask alone on the same cluster. Exits with 1 if a target is missed.

    python benchmarks/chunked.py [--scheduler threads] [--only NAME] [--repeat N]

A time covers making the graph and computing it, from persisted float64 arrays. Array results stay on the workers.
"""

import argparse
import math
import sys
import time
from contextlib import nullcontext

import dask
import dask.array as da
import distributed
import numpy as np

import onepass

LAYOUTS = {"large": ((32_768, 1_000), (2_048, 1_000)), "small": ((8_192, 100), (64, 100))}
"""The shape of an array, and of its blocks: 16 of 16 MB, or 128 of 51 kB."""
NOISE = 0.9
"""The least speed-up that counts as no slower."""


def standardised_errors(x, target):
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    error = z - target
    return np.abs(error).mean(), np.sqrt((error**2).mean()), np.abs(error).max()


def one_operation(x, y):
    return (x + y,)


def one_total(x, y):
    return (x.sum(),)


def variance(x, y):
    return (x.var(),)


def formula(x, y):
    return (np.exp(-(x * x + y * y) / 2) * (1 + 0.5 * x),)


def softmax(x, y):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return (e / e.sum(axis=1, keepdims=True),)


def difference(x, y):
    return (x[1:] - x[:-1],)


def laplacian(x, y):
    return (x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2] - 4 * x[1:-1, 1:-1],)


def histogram(x, y):
    return np.histogram(x * y, 100, (-4, 4))[:1]


def filtered_mean(x, y):
    return (x[y > 0].mean(),)


def position(x, y):
    return (x.argmax(),)


def product(x, y):
    return (np.tanh(x @ y[: x.shape[1], :64]),)


CASES = [standardised_errors, one_operation, one_total, variance, formula, softmax, difference, laplacian]
CASES += [histogram, filtered_mean, position, product]
TARGETS = {(standardised_errors, "large"): 2.0}


def timed(function, arrays, client):
    start = time.perf_counter()
    results = dask.persist(*function(*arrays))
    if client:
        distributed.wait(results)
    return time.perf_counter() - start, results


def compare(function, arrays, client, repeat):
    """The least times of Dask alone and of onepass, which take turns."""
    contenders, best = (function, onepass.jit(function)), [math.inf, math.inf]
    for theirs, ours in zip(*(timed(contender, arrays, client)[1] for contender in contenders), strict=True):
        assert da.allclose(ours, theirs, rtol=1e-9, atol=1e-9).compute(), f"{function.__name__} is wrong"
    del theirs, ours
    for _ in range(repeat):
        for side, contender in enumerate(contenders):
            while client and len(client.who_has()) > sum(x.npartitions for x in arrays):
                time.sleep(0.02)  # Equal keys would be found in the workers' memory.
            best[side] = min(best[side], timed(contender, arrays, client)[0])
    return best


def persisted(shape, chunks):
    return dask.persist(*(da.random.default_rng(seed).normal(size=shape, chunks=chunks) for seed in (0, 1)))


def cluster():
    return distributed.Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scheduler", choices=["distributed", "threads"], default="distributed")
    parser.add_argument("--only", choices=[case.__name__ for case in CASES], nargs="+")
    parser.add_argument("--repeat", type=int, default=5)
    options = parser.parse_args()
    misses = 0
    print(f"{'':22}{'blocks':>8}{'Dask':>11}{'onepass':>11}{'speed-up':>10}")
    with cluster() if options.scheduler == "distributed" else nullcontext() as client:
        for layout, (shape, chunks) in LAYOUTS.items():
            arrays = persisted(shape, chunks)
            for case in [case for case in CASES if not options.only or case.__name__ in options.only]:
                theirs, ours = compare(case, arrays, client, options.repeat)
                is_miss = theirs / ours < TARGETS.get((case, layout), NOISE)
                misses += is_miss
                figures = f"{theirs * 1e3:8.0f} ms{ours * 1e3:8.0f} ms{theirs / ours:9.2f}x"
                print(f"{case.__name__:22}{layout:>8}{figures}{'  MISS' * is_miss}", flush=True)
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
