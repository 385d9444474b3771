"""Message passing written in plain NumPy becomes ragged sweeps over each vertex's edges."""

import numpy as np
import pytest
from fusing import arguments, assert_agree, fuses, integers, normal

import onepass
from onepass.lower import scratch
from onepass.runtime import contents

VERTICES, EDGES = 211, 4201
ENDS = integers(0, VERTICES - 1, EDGES)  # The last vertex has no edges.


def total(values, index):
    out = np.zeros((VERTICES, *values.shape[1:]), values.dtype)
    np.add.at(out, index, values)
    return out


def top(values, index):
    out = np.full((VERTICES, *values.shape[1:]), -np.inf, values.dtype)
    np.maximum.at(out, index, values)
    return out


def softmax(score, index):
    weight = np.exp(score - top(score, index)[index])
    return weight / total(weight, index)[index]


def convolve(h, src, dst):
    return total(h[src] - h[dst], dst)


@fuses(normal(VERTICES, 20), normal(EDGES), normal(20), ENDS, ENDS, kernels=1)
def test_vertex_work_on_both_sides_joins_the_sweep(h, weight, bias, src, dst):
    return np.maximum(total((h * 0.5)[src] * weight[:, None], dst) + bias, 0)


@fuses(normal(VERTICES, 20), ENDS, ENDS, kernels=1)
def test_two_aggregations_share_a_sweep(h, src, dst):
    message = h[src] - h[dst]
    return total(message, dst), top(message, dst)


@fuses(normal(VERTICES, 4, 9), normal(VERTICES, 4), normal(VERTICES, 4), ENDS, ENDS, kernels=1)
def test_attention_over_edges_is_one_kernel(h, left, right, src, dst):
    return total(h[src] * softmax(left[src] + right[dst], dst)[..., None], dst)


@fuses(normal(VERTICES, 19), normal(VERTICES, 19), ENDS, ENDS, kernels=1)
def test_scores_that_are_themselves_reductions(q, k, src, dst):
    return total(softmax((q[dst] * k[src]).sum(axis=1), dst) ** 2, dst)


@fuses(normal(VERTICES, 3, 20, dtype=np.float32), normal(VERTICES, 3, 20, dtype=np.float32), ENDS, ENDS, kernels=1)
def test_sums_beside_such_scores_are_complete_within_their_row(q, k, src, dst):
    out = total(k[src] * softmax((q[dst] * k[src]).sum(axis=2), dst)[..., None], dst)
    return out / np.abs(out).max(axis=2, keepdims=True, initial=1), out.sum(axis=0)


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
@pytest.mark.parametrize("shape", [(5,), (2, 16), (4, 6), (8, 16), (100,), (3, 50)])
def test_features_of_any_width_beside_scores(shape, dtype):
    def attend(h, src, dst):
        pair = np.concatenate([h[src][..., :2], h[dst][..., :1:-1]], axis=-1)
        return total(h[src] * (pair.max(axis=-1) + pair.sum(axis=-1, dtype=dtype))[..., None], dst)

    h, src, dst = arguments([integers(-3, 3, VERTICES, *shape), ENDS, ENDS])
    assert_agree(onepass.jit(attend, strict=True)(h.astype(dtype), src, dst), attend(h.astype(dtype), src, dst))


@fuses(normal(VERTICES, 2, 12), normal(VERTICES, 2, 24), ENDS, ENDS, kernels=1)
def test_scores_and_messages_have_features_of_their_own(k, v, src, dst):
    out = total(v[src] * softmax((k[dst] * k[src]).sum(axis=2), dst)[..., None], dst)
    return out, (out * out).sum(axis=2)


def test_the_best_edge_has_the_very_bits_of_the_maximum():
    def best(h, src, dst):
        score = np.tanh((h[src] * h[dst]).sum(axis=1) / 9)
        return score == top(score, dst)[dst]

    given = arguments([normal(VERTICES, 37, dtype=np.float32), ENDS, ENDS])
    assert_agree(onepass.jit(best, strict=True)(*given), best(*given))


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
@pytest.mark.parametrize("heads", [(), (3,)])
def test_long_and_short_rows_keep_their_scores_apart(heads, backend, monkeypatch):
    def attend(h, src, dst):
        return total(softmax(np.cos(h[src] * h[dst]), dst) * h[src], dst)

    given = arguments([normal(VERTICES, *heads), ENDS, ENDS])
    monkeypatch.setattr(scratch, "OWN_RAGGED_BYTES", given[0][0].nbytes * EDGES // VERTICES)
    with onepass.settings(backend=backend):
        assert_agree(onepass.jit(attend, strict=True)(*given), attend(*given))


@fuses(normal(VERTICES), ENDS, ENDS, kernels=1)
def test_scalar_messages_and_a_total_over_vertices(rank, src, dst):
    new = 0.15 + 0.85 * np.bincount(dst, rank[src], VERTICES)
    return new, np.abs(new - rank).sum()


@fuses(normal(VERTICES, 20), ENDS, ENDS, kernels=2, temporary_bytes=8 * 20 * VERTICES, refusal="needs the whole")
def test_two_hops_store_only_what_crosses(h, src, dst):
    return total(np.tanh(total(h[src], dst))[src], dst)


@fuses(normal(VERTICES, 20), ENDS, ENDS, kernels=2)
def test_each_direction_has_its_own_sweep(h, src, dst):
    return total(h[src], dst), total(h[dst], src)


@fuses(normal(VERTICES, 19), normal(VERTICES, 19), ENDS, ENDS, kernels=1)
def test_a_result_for_each_edge_keeps_the_users_order(q, k, src, dst):
    return (q[dst] * k[src]).sum(axis=1)


@fuses(normal(VERTICES, 20), normal(20, 12), ENDS, ENDS, kernels=2, temporary_bytes=8 * 12 * VERTICES)
def test_a_product_ahead_of_the_gather_is_done_for_each_vertex(h, w, src, dst):
    return total((h @ w)[src], dst)


@fuses(normal(VERTICES, 20), ENDS, ENDS, kernels=2, temporary_bytes=8 * 20 * VERTICES)
def test_an_argument_gathers_from_its_old_values(h, src, dst):
    np.add.at(h, dst, h[src])


def test_messages_that_move_to_other_edges():
    def reverse(h, src, dst):
        return total(h[src][::-1], dst)

    given = arguments([normal(VERTICES, 40), ENDS, ENDS])
    assert_agree(onepass.jit(reverse, strict=True)(*given), reverse(*given))


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
@pytest.mark.parametrize("share", [0.4, 1.0])
def test_a_hub_is_cut_into_pieces(backend, share):
    rng = np.random.default_rng(0)
    count = 6 * EDGES
    h, (src, dst) = rng.standard_normal((VERTICES * 8, 9)), rng.integers(0, VERTICES * 8, (2, count))
    dst[rng.random(count) < share] = 7

    def attend(h, src, dst):
        weight, norm, out = np.exp(h[src, 0] * h[dst, 1]), np.zeros(len(h)), np.zeros_like(h)
        np.add.at(norm, dst, weight)
        np.add.at(out, dst, h[src] * (weight / norm[dst])[:, None])
        return out

    with onepass.settings(backend=backend):
        assert_agree(onepass.jit(attend, strict=True)(h, src, dst), attend(h, src, dst))


def test_edges_that_change_and_then_settle():
    rng, compiled = np.random.default_rng(0), onepass.jit(convolve, strict=True)
    h = rng.standard_normal((VERTICES, 9))
    for call in range(30):
        if call < 10:
            src, dst = rng.integers(-VERTICES, VERTICES, (2, EDGES))
        elif call % 7 == 0:
            dst[EDGES - 2] = call  # Where no sample looks.
        assert_agree(compiled(h, src.copy(), dst), convolve(h, src, dst))


@pytest.mark.parametrize("end", [0, 1])
@pytest.mark.parametrize("bad", [VERTICES, -VERTICES - 1, 2**32 + 1])
def test_an_end_out_of_range_raises_on_every_call(end, bad):
    rng, compiled = np.random.default_rng(0), onepass.jit(convolve, strict=True)
    h, edges = rng.standard_normal((VERTICES, 9)), rng.integers(0, VERTICES, (2, EDGES))
    edges[end, 1001] = 1
    compiled(h, edges[0], edges[1])
    edges[end, 1001] = bad
    for _ in range(4):
        with pytest.raises(IndexError):
            compiled(h, edges[0], edges[1])


def test_groupings_stay_within_their_memory(monkeypatch):
    monkeypatch.setattr(contents.memo(), "capacity", 100 * EDGES)
    rng, compiled = np.random.default_rng(0), onepass.jit(convolve, strict=True)
    h = rng.standard_normal((VERTICES, 9))
    for _ in range(12):
        src, dst = rng.integers(0, VERTICES, (2, EDGES))
        for _ in range(2):
            assert_agree(compiled(h, src, dst), convolve(h, src, dst))
        assert 0 < contents.memo().nbytes <= 100 * EDGES


@pytest.mark.parametrize("changed", [0, 1])
def test_one_changed_edge_is_seen_by_a_sweep_that_compares_as_it_goes(changed):
    def inflow(rank, edges):
        return np.bincount(edges[1], rank[edges[0]], len(rank))

    def in_two_lists(rank, src, dst):
        return np.bincount(dst, rank[src], len(rank))

    rng = np.random.default_rng(0)
    rank, edges = rng.random(500), rng.integers(0, 500, (2, 9001))
    for function, lists in ((inflow, [edges]), (in_two_lists, edges)):
        jitted = onepass.jit(function, strict=True)
        for place in (1, 4507, 8999):
            for _ in range(4):
                np.testing.assert_allclose(jitted(rank, *lists), function(rank, *lists), rtol=1e-12)
            edges[changed, place] = (edges[changed, place] + 1) % 500
            np.testing.assert_allclose(jitted(rank, *lists), function(rank, *lists), rtol=1e-12)


def test_narrow_weighted_sums_over_many_shuffled_edges_repeat_their_bits():
    def inflow(rank, src, dst, weight):
        return np.bincount(dst, rank[src] * weight, len(rank))

    rng = np.random.default_rng(0)
    args = rng.random(5000), *rng.integers(0, 5000, (2, 1_100_000)), rng.random(1_100_000)
    jitted = onepass.jit(inflow, strict=True)
    first = jitted(*args)
    np.testing.assert_allclose(first, inflow(*args), rtol=1e-12)
    np.testing.assert_array_equal(jitted(*args), first)
