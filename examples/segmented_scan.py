"""A running total that starts again wherever the key changes."""

import numpy as np

import onepass


def add_within_segments(left, right):
    (total, has_start), (later_total, later_has_start) = left, right
    return np.where(later_has_start, later_total, total + later_total), has_start | later_has_start


@onepass.jit
def running_totals(keys, amounts):
    starts = keys != np.roll(keys, 1)
    return onepass.scan(add_within_segments, (0, False), (amounts, starts))[0]


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    keys, amounts = np.sort(rng.integers(0, 1000, 1_000_000)), rng.integers(0, 100, 1_000_000)
    segments = np.split(amounts, np.flatnonzero(np.diff(keys)) + 1)
    np.testing.assert_array_equal(running_totals(keys, amounts), np.concatenate([s.cumsum() for s in segments]))
    print(onepass.explain(running_totals, keys, amounts))
