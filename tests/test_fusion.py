"""What fuses, and what must not."""

import numpy as np
import scipy.special
from fusing import fuses, integers, normal

N, ROWS, COLUMNS = 1009, 67, 131
VECTOR, MATRIX = normal(N), normal(ROWS, COLUMNS)


def costly(x):
    return np.tanh(np.exp(np.sin(x)))


# Maps


@fuses(integers(-99, 99, N, dtype=np.int16), normal(N, dtype=np.float32), kernels=1)
def test_mixed_precisions_share_a_kernel(i, x):
    return (abs(i - 3).astype(np.float32) / (x * x + 1)).astype(np.float16)


@fuses(VECTOR, kernels=1)
def test_math_functions_are_inline(x):
    y = np.abs(x) + 1
    return np.log(y) + np.log1p(y) * np.cos(x) + scipy.special.erf(x) + np.reciprocal(y) + y**1.5


@fuses(VECTOR, VECTOR, kernels=1)
def test_masks_select_and_are_returned(x, y):
    z = np.where(x > y, x, 2.0)
    z[y < 0] = 0
    return z, (x != y) & (x <= 1)


@fuses(VECTOR, kernels=1)
def test_filled_arrays_take_no_memory(x):
    return np.zeros(N) + np.ones_like(x) * x - np.full(N, 2.5) + np.arange(N)


@fuses(VECTOR, VECTOR, kernels=1)
def test_unrelated_sweeps_of_one_length_merge(x, y):
    return x + 1, y.max()


@fuses(VECTOR, kernels=1)
def test_a_returned_producer_joins_its_reduction(x):
    y = np.exp(x)
    return y, y.sum()


@fuses(normal(ROWS), normal(COLUMNS), kernels=1)
def test_a_broadcast_subexpression_is_not_stored(a, b):
    return a[:, None] * np.exp(b)


@fuses(normal(ROWS), MATRIX, kernels=1)
def test_a_costly_value_for_each_row_stays_in_its_row(a, x):
    return costly(a)[:, None] * x


@fuses(MATRIX, normal(COLUMNS), kernels=2, temporary_bytes=8 * COLUMNS, refusal="many times")
def test_a_costly_value_for_each_column_is_kept(x, b):
    return x * costly(b)


# Views


@fuses(MATRIX, normal(COLUMNS, ROWS), kernels=1)
def test_through_a_transpose(x, y):
    return np.exp(x).T + y


@fuses(normal(5, 33, 70), kernels=1)
def test_a_permutation_into_a_reduction(x):
    return (x * 2).transpose(2, 0, 1).sum(-1)


@fuses(normal(ROWS * COLUMNS), normal(COLUMNS, ROWS), kernels=1)
def test_through_a_reshape(x, y):
    return np.tanh(x).reshape(ROWS, COLUMNS).T * y


@fuses(MATRIX, kernels=1)
def test_a_returned_producer_joins_a_consumer_of_another_shape(x):
    y = costly(x)
    return y, y.ravel() + 1, y.T.sum(axis=0)


@fuses(normal(30, 20), normal(20, 30), kernels=1)
def test_a_reshape_that_no_split_can_undo(x, y):
    return x.T.reshape(30, 20).T.reshape(40, 15)[1:] + y.reshape(40, 15)[:-1]


@fuses(MATRIX, normal(3 * COLUMNS, ROWS + 2), kernels=1)
def test_stepped_reversed_and_offset_views_are_never_copied(x, out):
    np.multiply(x.T[::-1], np.broadcast_to(x[3], (ROWS, COLUMNS)).T, out=out[::-3, 1:-1])


@fuses(MATRIX, kernels=1)
def test_a_stencil_into_a_copy(u):
    new = u.copy()
    new[1:-1, 1:-1] = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    new[0] = 0
    return new


@fuses(VECTOR, kernels=2, temporary_bytes=8 * N, refusal="at other positions")
def test_a_costly_value_under_a_stencil_is_kept(x):
    y = costly(x)
    return y[2:] - 2 * y[1:-1] + y[:-2]


@fuses(MATRIX, integers(-ROWS, ROWS, 200), kernels=1)
def test_a_gather_and_its_check_share_a_sweep(table, i):
    return np.exp(table[i]).sum(axis=1)


# Reductions


@fuses(MATRIX, kernels=1)
def test_softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@fuses(normal(ROWS, COLUMNS, order="F"), kernels=1)
def test_rows_are_whatever_is_contiguous(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


@fuses(normal(3, 10, 9, 21), kernels=1)
def test_softmax_over_a_middle_axis(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


@fuses(normal(6, 20, 7, 9), kernels=1)
def test_normalising_groups_through_reshapes(x):
    groups = x.reshape(6, 5, -1)
    centred = groups - groups.mean(axis=2, keepdims=True)
    return (centred / groups.std(axis=2, keepdims=True)).reshape(x.shape)


@fuses(integers(-99, -1, ROWS, COLUMNS, dtype=np.int8), MATRIX, kernels=1)
def test_each_reduction_starts_from_its_own_identity(i, x):
    return i.max(1), (-i).min(1), (x + np.inf).min(1), (x - np.inf).max(1), np.sign(x).prod(1), (i * x).sum(1)


@fuses(normal(9, 33, 70), kernels=1)
def test_reductions_nest(x):
    top = x.max(2)
    return top.sum(1), top / top.sum(1, keepdims=True)


@fuses(MATRIX, kernels=1)
def test_rows_columns_and_total_in_one_sweep(x):
    return x.sum(axis=1), x.argmax(axis=0), x.mean(axis=0), x.min()


@fuses(normal(N, 3), kernels=1)
def test_points_are_normalised_in_registers(p):
    return p / np.sqrt((p * p).sum(axis=1, keepdims=True))


@fuses(normal(50, 19), kernels=1)
def test_all_pairs_are_never_stored(p):
    offset = p[None] - p[:, None]
    weight = 1 / ((offset * offset).sum(axis=-1) + 1)
    return (offset * weight[..., None]).sum(axis=1)


@fuses(VECTOR, kernels=2, temporary_bytes=8, refusal="needs the whole sum")
def test_a_map_waits_for_the_sum_it_divides_by(x):
    return x / x.sum()


@fuses(VECTOR, kernels=2, temporary_bytes=8)
def test_one_exp_is_recomputed_sooner_than_stored(x):
    e = np.exp(x)
    return e / e.sum()


@fuses(MATRIX, kernels=2, temporary_bytes=8 * COLUMNS, refusal="needs the whole")
def test_a_map_waits_for_totals_of_columns(x):
    return x - x.mean(axis=0)


# Updates


@fuses(VECTOR, VECTOR, VECTOR, kernels=1)
def test_arguments_are_updated_in_place_together(p, g, m):
    m *= 0.9
    m += 0.1 * g
    p -= 0.01 * m


@fuses(VECTOR, VECTOR, kernels=1)
def test_a_swap_needs_no_temporary(a, b):
    old = a.copy()
    a[:] = b
    b[:] = old


@fuses(MATRIX, kernels=1)
def test_a_row_is_updated_after_its_own_reductions(x):
    x -= x.max(axis=1, keepdims=True)
    x /= x.sum(axis=1, keepdims=True)


@fuses(VECTOR, kernels=2, temporary_bytes=8 * (N - 1), refusal="still to be read")
def test_a_shifted_write_goes_through_a_temporary(x):
    x[1:] = x[:-1] * 2


@fuses(VECTOR, VECTOR, kernels=2, temporary_bytes=16 * N)
def test_updates_that_read_each_other_go_through_temporaries(a, b):
    old = a[::-1].copy()
    a[:] = b[::-1]
    b[:] = old


@fuses(MATRIX, kernels=1)
def test_a_write_may_read_another_part_of_its_array(x):
    x[0] = x[1] * 2


@fuses(VECTOR, integers(0, N, N), kernels=2, refusal="waits for all that could raise")
def test_an_update_waits_for_a_check(x, i):
    y = x[i]
    x *= 2
    return y


# Refusals


@fuses(VECTOR, integers(0, 50, N), kernels=2, temporary_bytes=8 * 50, refusal="needs the whole exp from line")
def test_a_refusal_names_the_operation_that_made_a_table(x, i):
    table = np.exp(x[:50])
    return table[i]


# Limits


@fuses(*[VECTOR] * 12, kernels=2, temporary_bytes=8 * N, refusal="more than 8 arrays", max_buffers=8)
def test_a_limit_on_buffers_splits_a_kernel(*xs):
    return sum(xs[1:], xs[0])


@fuses(*[normal(40)] * 500, kernels=9, temporary_bytes=8 * 8 * 40, refusal="more than 64 arrays")
def test_a_sum_of_five_hundred_arrays(*xs):
    return sum(xs[1:], xs[0])


@fuses(VECTOR, kernels=2, library_calls=1, temporary_bytes=16 * N)
def test_both_sides_of_a_library_call_fuse(x):
    return np.tanh(np.sort(np.exp(x) + x) * 2) - x


@fuses(normal(30_011, 9, dtype=np.float32), kernels=1)
def test_fields_of_wide_records_in_a_large_array(records):
    return records[:, 0] * records[:, 8] - records[:, 4]


@fuses(normal(13_007, 21), kernels=1)
def test_short_rows_of_a_large_array_are_reduced_together(x):
    return x.argmax(1), x.sum(1), x.min(0)


@fuses(normal(203, 2), normal(203, 3, dtype=np.float32), integers(0, 200, 203, 3, dtype=np.uint8), kernels=3)
def test_parts_along_a_short_axis_are_known_in_the_code(a, b, pixels):
    return np.concatenate((a, a[:, ::-1] * 2), axis=1), np.pad(b[:, 1:], 1), np.roll(pixels, 1, axis=1)


@fuses(normal(13_007, 21), kernels=1)
def test_costly_work_on_the_totals_of_short_rows(x):
    length = np.sqrt((x * x).sum(1))
    return np.where(np.log(length) > 1.5, 1 / length, length > 4)


@fuses(normal(9, 13, 6), kernels=1)
def test_a_border_around_pixels_is_swept_a_whole_row_at_a_time(image):
    padded = np.pad(image, [(1, 2), (2, 1), (0, 0)], constant_values=5)
    padded[:, 3:8:2] = 7
    return padded[:, 1:] - np.roll(padded, 2, axis=1)[:, :-1]
