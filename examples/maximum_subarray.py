"""The largest sum of consecutive elements: a reduction whose operator does not commute."""

import numpy as np

import onepass


def join(left, right):
    """Each side is its best stretch, its best prefix, its best suffix, and its total."""
    (best, prefix, suffix, total), (later_best, later_prefix, later_suffix, later_total) = left, right
    return (
        np.maximum(np.maximum(best, later_best), suffix + later_prefix),
        np.maximum(prefix, total + later_prefix),
        np.maximum(later_suffix, suffix + later_total),
        total + later_total,
    )


@onepass.jit
def maximum_subarray(x):
    gain = np.maximum(x, 0)
    return onepass.reduce(join, (0, 0, 0, 0), (gain, gain, gain, x))[0]


def kadane(numbers):
    best = current = 0
    for number in numbers:
        current = max(current + number, 0)
        best = max(best, current)
    return best


if __name__ == "__main__":
    x = np.random.default_rng(0).integers(-100, 100, 1_000_000)
    assert maximum_subarray(x) == kadane(x.tolist())
    print(onepass.explain(maximum_subarray, x))
