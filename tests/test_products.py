"""Matrix products and convolutions fuse with the work around them, on every back end."""

import itertools
from importlib.util import find_spec

import ml_dtypes
import numpy as np
import pytest
import scipy.special
from fusing import arguments, assert_agree, fuses, integers, normal
from numpy.lib.stride_tricks import sliding_window_view

import onepass

BACKENDS = ["cpu", "interpreter", "gpu-interpreter", *(["triton-interpreter"] if find_spec("triton") else [])]


def single(*shape, order="C"):
    return normal(*shape, dtype=np.float32, order=order)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def check(function, *makers, backends=("cpu",), kernels=None):
    expected = function(*arguments(makers))
    for backend in backends:
        with onepass.settings(backend=backend):
            assert_agree(onepass.jit(function, strict=True)(*arguments(makers)), expected)
    report = onepass.explain(function, *arguments(makers))
    assert kernels in (None, len(report.kernels) + len(report.library_calls)), report


X, W = single(37, 53), single(53, 19)

BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": lambda y, z: y / (z * z + 1),
    "min": np.minimum,
    "max": np.maximum,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "eq": np.equal,
    "ne": np.not_equal,
    "select": lambda y, z: np.where(z > 0, y, z),
    "prelu": lambda y, z: np.where(y > 0, y, z * y),
}
ELTWISE = {
    "relu": lambda y: np.maximum(y, 0),
    "leaky_relu": lambda y: np.where(y > 0, y, 0.1 * y),
    "tanh": np.tanh,
    "elu": lambda y: np.where(y > 0, y, 0.5 * np.expm1(y)),
    "square": np.square,
    "abs": np.abs,
    "sqrt": lambda y: np.sqrt(np.abs(y)),
    "linear": lambda y: 2 * y + 3,
    "soft_relu": lambda y: np.logaddexp(0, 2 * y) / 2,
    "hardsigmoid": lambda y: np.clip(y / 6 + 0.5, 0, 1),
    "logistic": scipy.special.expit,
    "exp": np.exp,
    "gelu_tanh": lambda y: 0.5 * y * (1 + np.tanh(0.7978845608 * (y + 0.044715 * y * y * y))),
    "gelu_erf": lambda y: 0.5 * y * (1 + scipy.special.erf(y * 0.7071067812)),
    "swish": lambda y: y / (1 + np.exp(-1.5 * y)),
    "log": lambda y: np.log(np.abs(y) + 1),
    "clip": lambda y: np.clip(y, -1, 2),
    "clip_v2": lambda y: np.minimum(np.maximum(y, -1), 2),
    "pow": lambda y: 2 * np.abs(y) ** 1.5,
    "round": np.rint,
    "mish": lambda y: y * np.tanh(np.log1p(np.exp(y))),
    "hardswish": lambda y: y * np.clip(y + 3, 0, 6) / 6,
}


def quarters(*shape):
    """Their products are exact, so that ties and comparisons come out the same in any order."""
    return lambda rng: (rng.integers(-3, 4, shape) / 4).astype(np.float32)


@pytest.mark.parametrize(("name", "shape"), list(zip(BINARY, itertools.cycle([(), (19,), (37, 1), (37, 19)]))))
def test_every_binary_kind_joins_the_product(name, shape):
    kind = BINARY[name]
    check(lambda x, w, z: kind(x @ w, z), quarters(37, 53), quarters(53, 19), quarters(*shape), kernels=1)


@pytest.mark.parametrize("name", ELTWISE)
def test_every_eltwise_kind_joins_the_product(name):
    kind = ELTWISE[name]
    check(lambda x, w: 0.5 * kind(x @ w), quarters(37, 53), quarters(53, 19), kernels=1)


@fuses(single(3, 37, 53), W, single(3, 1, 1), normal(19, 37, dtype=np.float16), single(37, 38), kernels=1)
def test_operands_broadcast_and_have_their_own_dtypes_and_layouts(x, w, by_batch, transposed, wide):
    return x @ w * by_batch + transposed.T - wide[:, ::2]


@fuses(X, W, kernels=1)
def test_side_outputs_run_along_either_axis(x, w):
    y = np.tanh(x @ w)
    return y, y.sum(1), y.mean(0), (y * y).sum(0)


@fuses(X, W, kernels=1)
def test_extremes_and_their_places_are_side_outputs(x, w):
    y = x @ w
    return y.argmin(1), y.max(1), y.argmax(0), y.min()


@fuses(X, W, kernels=1)
def test_a_side_output_may_have_the_users_own_operator(x, w):
    return onepass.reduce(np.logaddexp, -np.inf, x @ w, axis=1)


@fuses(X, W, kernels=1)
def test_a_scan_follows_a_product(x, w):
    return np.cumsum(x @ w, axis=1)


@fuses(X, W, single(37, 19), kernels=1)
def test_a_product_accumulates_into_its_destination(x, w, c):
    c[...] = x @ w + 0.5 * (c - 3)


@fuses(X, W, single(37, 19), kernels=1)
def test_a_destination_is_updated_beside_the_sums_of_its_rows(x, w, c):
    c += softmax(x @ w)


@fuses(X, W, single(41, 25), kernels=1)
def test_bytes_beside_a_destination_are_untouched(x, w, whole):
    np.matmul(x, w, out=whole[2:39, 3:22])


@fuses(single(37, 37), single(37, 37), kernels=2, temporary_bytes=4 * 37 * 37)
def test_a_factor_is_not_overwritten_while_it_is_read(x, w):
    x[...] = x @ w


@fuses(X, W, single(53), kernels=1)
def test_producers_of_both_factors_are_applied_while_packing(x, w, gain):
    return (x * gain + 1) @ np.abs(w)


@fuses(X, W, kernels=1)
def test_a_normalisation_comes_before_a_product(x, w):
    return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) @ w


@fuses(X, W, single(37, 19), kernels=1)
def test_a_normalisation_comes_after_a_product(x, w, residual):
    h = x @ w + residual
    return (h - h.mean(1, keepdims=True)) / h.std(1, keepdims=True)


@fuses(X, W, integers(0, 37, 70), kernels=1)
def test_rows_are_gathered_while_packing(x, w, rows):
    return x[rows] @ w


@fuses(single(2, 3, 70, 9), single(2, 3, 50, 9), single(2, 3, 50, 11), kernels=1)
def test_attention_is_one_kernel(q, k, v):
    return softmax(q @ k.swapaxes(-1, -2) / 3) @ v


@fuses(single(70, 2, 9), single(70, 2, 9), single(70, 2, 11), single(2, 70, 70), kernels=1)
def test_attention_takes_masks_biases_and_other_layouts(q, k, v, bias):
    is_past = np.arange(70)[:, None] >= np.arange(70)
    weights = softmax(np.where(is_past, np.tanh(np.einsum("ihd,jhd->hij", q, k)) + bias, -np.inf))
    return np.einsum("hij,jhd->ihd", weights, v)


@fuses(X, W, W, single(19, 53), kernels=1)
def test_a_gated_layer_is_one_kernel(x, up, gate, down):
    return x + (np.tanh(x @ gate) * (x @ up)) @ down


@fuses(single(150, 70), kernels=1)
def test_one_products_terms_are_the_next_ones_columns(x):
    return softmax(x @ x.T / 9) @ x


@fuses(single(90, 70), single(70, 80), kernels=1)
def test_a_factor_is_added_to_the_product_of_its_product(x, w):
    h = np.tanh(np.cumsum(x, axis=1))
    return np.tanh(h @ w / 9) @ w.T + h


@fuses(single(9, 6, 23), single(9, 23, 7), single(6, 32), kernels=1)
def test_a_batch_is_not_joined_to_the_columns_beside_it(x, w, mix):
    return np.einsum("bij,ik->bjk", np.abs(x @ w), mix)


@fuses(X, single(53), kernels=1)
def test_two_matrix_vector_products_read_the_matrix_once(x, w):
    return x.T @ np.tanh(x @ w)


@fuses(single(150, 21), single(21, 70), single(150, 70), kernels=1)
def test_a_product_sums_across_the_rows_of_a_kernel(x, w, target):
    return x.T @ (softmax(x @ w) - target)


@fuses(single(5000, 7), single(7), kernels=1)
def test_chunks_share_out_the_terms_of_a_few_long_sums(x, centre):
    return (x - centre).T @ (x - centre) / 5000


@fuses(X, W, integers(-19, 19, 37), kernels=1)
def test_one_element_of_each_row_is_picked_in_the_sweep(x, w, label):
    logits = x @ w
    return np.log(np.exp(logits).sum(1)) - logits[np.arange(37), label]


@fuses(X, single(53, 40), kernels=1)
def test_diagonals_and_columns_are_picked_in_the_sweep(x, w):
    y = x @ w
    return y.max(1) - np.diagonal(y, 2), y[np.arange(37), np.arange(37)] * y[:, 39]


@fuses(X, W, integers(0, 19, 37), kernels=1)
def test_one_element_of_each_row_is_changed_in_the_sweep(x, w, label):
    p = softmax(x @ w)
    p[np.arange(37), label] -= 1
    return x.T @ p


@fuses(single(2, 13, 12, 5), single(3, 3, 5, 7), single(7), kernels=1)
def test_a_convolution_copies_no_windows(image, weights, bias):
    windows = sliding_window_view(image, (3, 3), (1, 2))
    return np.maximum(np.einsum("nyxcij,ijco->nyxo", windows, weights) + bias, 0)


@fuses(single(2, 5, 13, 12), single(7, 5, 3, 2), kernels=2, temporary_bytes=4 * 2 * 5 * 17 * 14)
def test_a_convolution_has_strides_padding_and_dilation(image, weights):
    padded = np.pad(image, [(0, 0), (0, 0), (2, 2), (1, 1)])
    windows = sliding_window_view(padded, (5, 2), (2, 3))[:, :, ::2, :, ::2]
    return np.einsum("ncyxij,ocij->noyx", windows, weights)


CASES = {name: test.case for name, test in dict(globals()).items() if hasattr(test, "case")}


@pytest.mark.parametrize("backend", BACKENDS[2:])
@pytest.mark.parametrize("name", CASES)
def test_a_gpu_agrees(name, backend):
    function, makers, _ = CASES[name]
    given, expected = arguments(makers), arguments(makers)
    with onepass.settings(backend=backend):
        got, want = onepass.jit(function, strict=True)(*given), function(*expected)
    assert_agree([given] if want is None else [got, given], [expected] if want is None else [want, expected])


def test_a_bad_label_raises():
    x, w = arguments([X, W])
    with pytest.raises(IndexError):
        onepass.jit(lambda x, w, label: (x @ w)[np.arange(37), label], strict=True)(x, w, np.full(37, 19))


def with_sums(x, w):
    y = x @ w + 1
    return y, y.sum(1), y.max(0)


@pytest.mark.parametrize("function", [np.matmul, with_sums])
def test_every_tail_size(function):
    jitted, rng = onepass.jit(lambda x, w: function(x, w), strict=True), np.random.default_rng(0)
    tails = [*range(5, 135), 255, 256, 257, 300, 513, 1025, 1087]
    for rows, depth, columns in zip(*(rng.permutation(tails) for _ in range(3)), strict=True):
        x, w = quarters(rows, depth)(rng), quarters(depth, columns)(rng)
        np.testing.assert_equal(jitted(x, w), function(x, w))


@pytest.mark.parametrize("shape", list(itertools.product([0, 1, 7], repeat=3)))
def test_empty_and_single_dimensions(shape):
    check(lambda x, w: np.exp(x @ w).sum(1), single(*shape[:2]), single(*shape[1:]))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_special_values_at_the_edge_of_a_tile_stay_in_their_row_and_column(special, backend):
    def function(x, w):
        y = (1 / x) @ w  # The padding of a tile of x becomes infinite.
        return y, y.sum(1), y.min(0)

    jitted = onepass.jit(function, strict=True)
    for row, term, column in [(5, 0, 63), (6, 32, 64), (63, 31, 15), (64, 7, 16), (66, 32, 69)]:
        around_x, around_w = np.full((69, 35), special, np.float32), np.full((35, 72), special, np.float32)
        x, w = around_x[1:-1, 1:-1], around_w[1:-1, 1:-1]
        x[...], w[...] = 0.5, quarters(*w.shape)(np.random.default_rng(0))
        x[row, term], w[term, column] = 1 / special, special
        with onepass.settings(backend=backend), np.errstate(all="ignore"):
            np.testing.assert_equal(jitted(x, w), function(x, w))


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "i8", "f2", "f8"])
@pytest.mark.parametrize("order", ["CC", "FF"])
def test_dtypes_and_layouts(dtype, order):
    def make(shape, order):
        return lambda rng: np.asarray(rng.integers(-9, 9, shape) * (rng.random(shape) < 0.2)).astype(dtype, order)

    backends = BACKENDS if order == "CC" else ["cpu"]
    check(lambda x, w: x @ w, make((37, 150), order[0]), make((150, 70), order[1]), backends=backends, kernels=1)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("backend", BACKENDS)
def test_narrow_floats_are_summed_in_float32(dtype, backend):
    x, w = np.ones((7, 4100), dtype), np.ones((4100, 9), dtype)
    with onepass.settings(backend=backend):
        got = onepass.jit(lambda x, w: x.astype(np.float32) @ w.astype(np.float32), strict=True)(x, w)
    np.testing.assert_array_equal(got, np.full((7, 9), 4100))


def quantised(x, w, zero, zeros, scale):
    total = (x.astype(np.int32) - zero) @ (w.astype(np.int32) - zeros)
    return total, np.clip(np.rint(total * scale + 3), -128, 127).astype(np.int8)


def every_byte(dtype, *shape, order="C"):
    return lambda rng: np.asarray(rng.integers(0, 256, shape).astype(dtype), order=order)


@pytest.mark.parametrize(("left", "right"), list(itertools.product([np.uint8, np.int8], repeat=2)))
@pytest.mark.parametrize(("depth", "order"), [(64, "F"), (67, "C")])
def test_bytes_have_exact_sums_and_zero_points(left, right, depth, order):
    makers = every_byte(left, 37, depth), every_byte(right, depth, 19, order=order), 120
    check(quantised, *makers, integers(-9, 9, 19, dtype=np.int32), 2.0**-9, backends=BACKENDS)


def test_the_largest_bytes_do_not_saturate():
    x, w = np.full((9, 4000), 255, np.uint8), np.full((4000, 9), -128, np.int8)
    got = onepass.jit(lambda x, w: x.astype(np.int64) @ w.astype(np.int64), strict=True)(x, w)
    np.testing.assert_array_equal(got, np.full((9, 9), 255 * -128 * 4000))


def test_a_gpu_leaves_a_long_product_to_its_library_and_says_why():
    def function(x, w):
        return np.maximum((x + 1) @ w[1:].T, 0)

    x, w = arguments([single(130, 3000), single(71, 3000)])
    with onepass.settings(backend="gpu-interpreter"):
        report = onepass.explain(function, x, w)
        assert_agree(onepass.jit(function, strict=True)(x, w), function(x, w))
    [call] = report.library_calls
    assert len(report.kernels) == 2 and "cuBLAS multiplies these matrices faster" in call.reason


def test_results_have_the_same_bits_at_any_thread_count():
    x, w = arguments([single(900, 300), single(300, 200)])
    results = []
    for threads in (1, 2, 5):
        with onepass.settings(threads=threads):
            results.append(onepass.jit(lambda x, w: (with_sums(x, w), x.T @ softmax(x @ w)), strict=True)(x, w))
    for result in results[1:]:
        np.testing.assert_equal(result, results[0])


def test_the_gradients_of_attention_store_no_scores():
    def loss(q, k, v, target):
        return (softmax(q @ k.T) @ v * target).sum()

    report = onepass.explain(onepass.grad(loss, (0, 1, 2)), *arguments([single(600, 16)] * 4))
    assert report.temporary_bytes < 600 * 600, report


@pytest.mark.parametrize("function", [with_sums, lambda x, w: softmax(x @ w), lambda x, w: x.T @ softmax(x @ w)])
def test_the_end_of_a_long_axis_takes_a_whole_tile(function):
    check(function, single(1031, 9), single(9, 21), backends=BACKENDS[:2], kernels=1)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_deep_product_is_not_taken_for_a_loss(dtype, caplog):
    x = np.ones((256, 2048), dtype)
    with caplog.at_level("INFO", "onepass"):
        assert (onepass.jit(lambda x: x @ x.T + 1)(x) == 2049).all()
    assert caplog.records and "expected to run it faster" not in caplog.text


def both_normalised(a, b):
    scores = a @ b.T
    return (softmax(scores) * softmax(scores.T).T).sum(axis=1)


def test_a_huge_product_that_needs_several_passes_is_computed_again():
    check(both_normalised, single(1500, 6), single(1450, 6))
    assert onepass.explain(both_normalised, *arguments([single(1500, 6), single(1450, 6)])).temporary_bytes < 10**5


def test_the_gradients_of_long_attention_store_no_scores_on_a_gpu():
    def loss(q, k, v, target):
        return (softmax(q @ k.mT) @ v * target).sum()

    with onepass.settings(backend="gpu-interpreter"):
        report = onepass.explain(onepass.grad(loss, (0, 1, 2)), *[np.zeros((8, 4096, 64), np.float32)] * 4)
    assert report.temporary_bytes < 4096 * 4096, report
