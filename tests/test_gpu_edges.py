"""Ragged sweeps with a GPU's schedules, and the grouping of edges that lie on a device."""
# ruff: noqa: F811

import numpy as np
import pytest

pytest.importorskip("triton")

import test_edges
from fusing import arguments, assert_agree, normal
from gpu_fixtures import cupy, forget_devices, mock, real  # noqa: F401
from gpu_kernels import binary, launches_of, spills
from test_edges import ENDS, VERTICES, convolve, softmax, total
from test_gpu_programs import BACKENDS, check_case, kernels
from test_segments import STARTS, several

import onepass
from onepass.passes import edges
from onepass.runtime import program, sorting

CASES = {name: test.case for name, test in vars(test_edges).items() if hasattr(test, "case")} | {
    "rows wider than a tile": (convolve, [normal(VERTICES, 300), ENDS, ENDS], {}),
}


@pytest.fixture
def small(monkeypatch):
    """Edges among 12 vertices, of which the last has none and the fourth is a hub. Interpreters are slow."""
    monkeypatch.setattr(edges, "FEWEST_EDGES", 2)
    monkeypatch.setattr(edges, "FEWEST_ROWS", 2)
    monkeypatch.setattr(sorting, "EDGES_FOR_A_WARP", 8)
    monkeypatch.setattr(test_edges, "VERTICES", 12)
    program._template.cache_clear()
    src, dst = np.random.default_rng(0).integers(0, 11, (2, 71))
    return src, np.where(np.arange(71) % 2, dst, 3)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("has_hub", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_a_case_agrees(name, has_hub, backend, small, monkeypatch):
    if not has_hub:
        monkeypatch.setattr(sorting, "EDGES_FOR_A_WARP", 128)
    function, makers, options = CASES[name]
    *features, _, _ = arguments(makers)
    lengths = {VERTICES: 12, test_edges.EDGES: 71}
    check_case((function, [*(x[: lengths.get(len(x))] for x in features), *small], options), backend)


@pytest.mark.parametrize("number, name", list(enumerate(CASES)))
def test_a_case_needs_no_atomics_and_does_not_spill(number, name):
    function, makers, _ = CASES[name]
    capability = (80, 90)[number % 2]
    for launch in launches_of(function, *arguments(makers)):
        compiled = binary(launch, capability)
        assert spills(compiled, capability) == 0
        assert "atom." not in compiled.ptx


def test_long_segments_are_shared_among_programs():
    case = several, [normal(600, 6), np.array(STARTS["long"][:-1])], {}
    check_case(case, "triton-interpreter")
    launches = launches_of(lambda x, starts: np.add.reduceat(x, starts), np.ones(1 << 20), np.array([0, 9]))
    assert max(launch.chunks for launch in launches) >= 1024
    assert not any(spills(binary(launch, 90), 90) for launch in launches)


def test_a_barrier_follows_a_loop_that_may_take_no_step():
    def attend(q, src, dst):
        return total(softmax((q[dst] * q[src]).sum(axis=1), dst) ** 2, dst)

    [kernel] = kernels(attend, normal(VERTICES, 19), ENDS, ENDS)
    assert "\n    tl.debug_barrier()" in kernel.code


def test_edges_on_a_device_may_change(cupy, small):
    (src, dst), compiled = small, onepass.jit(convolve, strict=True)
    h = np.random.default_rng(0).standard_normal((12, 9))
    given = [cupy.asarray(x) for x in (h, src, dst)]
    for end in (3, 3, -2, -2):
        dst[40] = given[2][40] = end
        assert_agree(compiled(*given).get(), convolve(h, src, dst))
    given[2][40] = 12
    with pytest.raises(IndexError):
        compiled(*given)


def test_a_graph_is_grouped_once_for_each_stream_and_never_compared(mock, small):
    graph, h = onepass.Graph(*map(mock.asarray, small), 12), np.random.default_rng(0).standard_normal((12, 9))
    layer = onepass.vertex_program(lambda v: v.in_edges.sum(v.in_edges.src.h - v.h))
    gradient = onepass.jit(onepass.grad(lambda h, graph: (layer(graph, nodes={"h": h}) ** 2).sum()), strict=True)
    out = convolve(h, *small)[small[1]]
    for stream in (mock.cuda.Stream(), mock.cuda.Stream()):
        for is_new in (True, False):
            mock.calls.clear()
            with stream:
                found = gradient(mock.asarray(h), graph)
            assert ("wait" in mock.calls) == is_new
            assert_agree(found.get(), 2 * (total(out, small[0]) - total(out, small[1])))
