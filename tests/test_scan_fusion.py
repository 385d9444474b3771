"""What fuses with scans, filters, scatters and histograms, and what must not."""

import numpy as np
from fusing import fuses, integers, normal

import onepass

N, ROWS, COLUMNS, BINS = 1009, 67, 131, 20
VECTOR, MATRIX, GROUPS = normal(N), normal(ROWS, COLUMNS), integers(0, BINS, N)


def permutation(rng):
    return rng.permutation(N)


def compose(first, second):
    return first[0] * second[0], second[0] * first[1] + second[1]


# Scans


@fuses(VECTOR, VECTOR, kernels=1)
def test_a_map_joins_its_scan(x, y):
    return np.cumsum(x * y)


@fuses(VECTOR, VECTOR, kernels=1)
def test_maps_join_the_users_scan_and_reduction(x, y):
    steps = np.tanh(x), y * 2
    return onepass.scan(compose, (1, 0), steps)[1] + 1, onepass.reduce(compose, (1, 0), steps)[1]


@fuses(VECTOR, kernels=1)
def test_one_sweep_holds_scans_reductions_and_maps(x):
    return np.cumsum(x), np.cumprod(np.tanh(x)), x.max(), x + 1


@fuses(VECTOR, kernels=1)
def test_a_scan_feeds_a_scan_and_a_reduction(x):
    walk = np.cumsum(x)
    return (np.maximum.accumulate(walk) - walk).max()


@fuses(MATRIX, kernels=1)
def test_two_streams_share_a_sweep_with_their_producer_and_consumer(x):
    def smooth(rate):
        return onepass.fold(lambda level, value: (level + rate * (value - level), level), 0.0, np.tanh(x), 1)[1]

    return (smooth(0.5) - smooth(0.1)).max(axis=1)


@fuses(MATRIX, kernels=1)
def test_a_final_state_stores_no_earlier_one(x):
    return onepass.fold(lambda level, value: (np.maximum(level + value, 0), None), 1.0, x)[0]


@fuses(MATRIX, MATRIX, kernels=1)
def test_scans_down_columns_fuse_like_maps(x, y):
    return np.cumsum(x * 2, axis=0) + onepass.scan(compose, (1, 0), (np.tanh(x), y), axis=0)[1]


# Filters


@fuses(VECTOR, VECTOR, kernels=1)
def test_filters_with_equal_masks_are_not_stored(x, y):
    kept = x[x > 0] * np.exp(y[x > 0])
    return kept.mean(), kept[kept < 1].max()


@fuses(VECTOR, VECTOR, kernels=1)
def test_returned_filters_share_a_sweep(x, y):
    return np.exp(x)[x > 0], y[x > 0] + 1


@fuses(VECTOR, VECTOR, kernels=1)
def test_a_filter_assigned_under_its_own_mask_is_a_map(x, y):
    x[y > 0] += np.log(y[y > 0])
    return x


@fuses(VECTOR, GROUPS, kernels=1)
def test_a_filter_joins_a_histogram(x, group):
    return np.bincount(group[x > 0], minlength=BINS), np.histogram(x[x > 0], 7, (0, 2))[0]


# Scatters and histograms


@fuses(VECTOR, permutation, kernels=1)
def test_indices_and_values_are_computed_where_they_are_written(x, place):
    out = np.zeros(N)
    out[N - 1 - place] = x * 2
    return out


@fuses(VECTOR, permutation, GROUPS, kernels=1)
def test_scatters_of_one_length_share_a_sweep(x, i, j):
    a, b = np.zeros(N), np.ones(BINS)
    a[i] = np.sin(x)
    b[j] = x
    return a, b


@fuses(VECTOR, GROUPS, kernels=1)
def test_histograms_keep_their_own_bins_and_operators(x, group):
    peak = onepass.scatter(lambda a, b: np.maximum(a, b), -np.inf, np.full(BINS // 2, -np.inf), group // 2, x * x)
    return np.bincount(group, minlength=BINS), np.bincount(group, np.exp(x), BINS), peak


@fuses(VECTOR, GROUPS, kernels=2, temporary_bytes=8 * BINS)
def test_a_gather_waits_for_the_whole_histogram(x, group):
    return x / np.bincount(group, x * x, BINS)[group]


@fuses(normal(5 * N), VECTOR, GROUPS, kernels=2)
def test_scatters_that_turn_out_equal_both_have_a_result(start, x, i):
    a, b = start.copy(), start.copy()
    a[i] = x
    b[i] = x[::-1][::-1]
    return a, b


@fuses(VECTOR, GROUPS, GROUPS, kernels=2, temporary_bytes=8 * BINS, refusal="needs the whole")
def test_scatters_into_one_array_stay_in_order(x, i, j):
    out = np.zeros(BINS)
    out[i] = x
    np.maximum.at(out, j, x * 0.1)
    return out


@fuses(normal(203, 3), normal(3), kernels=1)
def test_a_scan_along_a_short_axis_is_held_in_one_tile(x, weight):
    running = np.cumprod(x, axis=1)
    return running, (np.cumsum(running + 1, axis=1) * weight).sum(axis=1)


@fuses(normal(203, 3, dtype=np.float32), kernels=1)
def test_short_rows_are_filtered_whole(points):
    return points[points[:, 0] > points[:, 2]]


@fuses(normal(203, 6), kernels=1)
def test_a_filter_may_differ_along_a_short_axis(x):
    return x[:, :3][x[:, 3:] > 0]


@fuses(normal(40), normal(300), integers(0, 40, 300), kernels=4, temporary_bytes=1280)
def test_complex_numbers_are_scattered(start, terms, places):
    total = start * 1j
    np.subtract.at(total, places, terms * (2 + 1j))
    return total.real + 0, total.imag + 0
