#!/usr/bin/env python3
"""Time scans, filters and histograms at their extremes, and fail if one misses its target. Needs SciPy and 6 GB."""

import sys
import tracemalloc

import measuring
import numpy as np
import scipy.signal

import onepass

SIZE = 20_000_000
MOST_GROWTH = 1.5
"""In the time for each element, at ten times the size."""
MOST_EXTRA_BYTES = 8 << 20


def least_seconds(function, *args):
    return min(measuring.times(lambda: function(*args), least=5))


def extra_bytes(function, *args):
    tracemalloc.start()
    result = function(*args)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak - result.nbytes


def compose(first, second):
    return first[0] * second[0], first[1] * second[0] + second[1]


def moving_average(x):
    return onepass.scan(compose, (1.0, 0.0), (np.full_like(x, 0.9), 0.1 * x), 0)[1]


def select(x, share):
    return np.sqrt(x * x + 1)[x < share]


def histogram(x, bins):
    return np.bincount((x * bins).astype(np.int64), x, 256)


def highest_total(x, scale):
    return np.cumsum(x * scale).max()


def count(keys, bins):
    return np.bincount(keys, minlength=bins)


EXTREMES = {
    "a filter that keeps 0.1%": (select, 0.001),
    "a filter that keeps 99.9%": (select, 0.999),
    "a histogram over 255 bins": (histogram, 255.0),
    "every value in one bin": (histogram, 0.0),
    "a scan into a maximum": (highest_total, 1.0),
}


def main():
    rng, verdicts = np.random.default_rng(0), []

    x = rng.standard_normal(10_000_000)
    average = onepass.jit(moving_average, strict=True)
    ours, theirs = least_seconds(average, x), least_seconds(scipy.signal.lfilter, [0.1], [1, -0.9], x)
    verdicts.append(2 * ours <= theirs and np.allclose(average(x), scipy.signal.lfilter([0.1], [1, -0.9], x)))
    print(f"moving average: {1e3 * ours:.1f} ms, lfilter {1e3 * theirs:.1f} ms")

    x = rng.random(10 * SIZE, dtype=np.float32)
    for name, (program, number) in EXTREMES.items():
        jitted = onepass.jit(program, strict=True)
        usual, large = (1e9 * least_seconds(jitted, part, number) / len(part) for part in (x[:SIZE], x))
        extra = extra_bytes(jitted, x, number)
        verdicts.append(large <= MOST_GROWTH * usual and extra <= MOST_EXTRA_BYTES)
        print(f"{name}: {usual:.2f} ns an element, {large:.2f} at ten times the size, {extra / 1e6:.1f} MB extra")

    for bins in (2, 1000, 100_000, 10_000_000, 100_000_000):
        keys = rng.integers(0, bins, SIZE)
        ours, theirs = least_seconds(onepass.jit(count, strict=True), keys, bins), least_seconds(count, keys, bins)
        verdicts.append(ours <= theirs)
        print(f"bincount into {bins:,} bins: {1e3 * ours:.1f} ms, NumPy {1e3 * theirs:.1f} ms")

    print(f"{verdicts.count(False)} missed")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
