"""What `explain` finds, and what `profile` adds."""

import io
import sys

import numpy as np
import pytest
from reported import RANDOM, X, line_of, normalise, rank, saves, smooth

import onepass
from onepass import progress
from onepass.report import profile
from onepass.runtime import timing


@pytest.fixture(autouse=True)
def quick_profiles(monkeypatch):
    monkeypatch.setattr(profile, "PROBE_BYTES", 1 << 14)
    monkeypatch.setattr(timing, "ENOUGH_SECONDS", 0)
    yield
    profile.bandwidth.cache_clear()


def flow(report):
    return [(array.name.partition(" (")[0], array.writer, array.readers) for array in report.arrays]


def test_arrays_are_followed_through_kernels_and_library_calls():
    report = onepass.explain(rank, X, X[0].copy())
    assert flow(report) == [
        ("x", None, (0,)),
        ("multiply", 0, (1, 2)),
        ("sort", 1, (2,)),
        ("weights", None, (2,)),
        ("the result", 2, ()),
    ]
    assert (report.arrays[1].type, report.arrays[1].nbytes) == ("float64[300, 40]", X.nbytes)


def test_arrays_of_one_name_stay_apart():
    report = onepass.explain(lambda a, b: np.sort(a * 2) - np.sort(b * 2), X, X + 1)
    assert [(writer, readers) for name, writer, readers in flow(report) if name == "sort"] == [(1, (4,)), (3, (4,))]


def test_a_complex_array_has_its_own_type():
    report = onepass.explain(lambda z: np.sort(z * z), X * 1j)
    assert {array.type for array in report.arrays} == {"complex128[300, 40]"}
    assert [(writer, readers) for _, writer, readers in flow(report)] == [(None, (0,)), (0, (1,)), (1, ())]


def test_the_steps_of_a_loop_are_shown_once():
    report = onepass.explain(smooth, X, 100)
    assert len(report.entries) < 10 < len(report.kernels)
    assert sum(entry.bytes_moved for entry in report.entries) == report.bytes_moved
    assert "times, in all" in str(report)


@pytest.mark.parametrize(
    "function",
    [
        normalise,
        lambda x: x * 2 if x.sum() > 0 else x,
        lambda x: print((x * 2).sum()),
        lambda x: x * len(x[x > 0]),
        lambda x: smooth(x, 100),
        lambda x: np.cumsum(x.ravel())[::-1].cumsum(),
    ],
)
def test_each_refusal_says_what_to_change(function):
    report = onepass.explain(function, X)
    assert report.refusals
    assert all(refusal.advice and refusal.advice in str(report) for refusal in report.refusals)


def test_a_profile_times_each_step():
    report = onepass.explain(rank, X, X[0].copy())
    timed = report.profile()
    assert timed.steps == report.steps
    assert report.seconds is None and all(step.seconds is None for step in report.steps)
    assert all(step.seconds > 0 for step in timed.steps)
    assert timed.seconds == pytest.approx(sum(step.seconds for step in timed.steps))
    for kernel in timed.kernels:
        pace = (kernel.bytes_read + kernel.bytes_written) / kernel.seconds
        assert kernel.bandwidth_share == pytest.approx(pace / timed.bandwidth)
    assert str(timed).count("of the memory's") == 3


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[::-2, 1:].T])
@pytest.mark.parametrize("steps", [1, 30])
def test_a_profile_changes_no_argument(view, steps):
    x = X.copy()
    assert onepass.explain(smooth, view(x), steps).profile().seconds > 0
    np.testing.assert_array_equal(x, X)


def test_a_profile_has_no_effects(capsys):
    random, seen = np.random.default_rng(1), []

    def noisy(x):
        print("called")
        seen.append(1)
        return x + random.random(x.shape)

    assert all(step.seconds > 0 for step in onepass.explain(noisy, X).profile().steps)
    assert (capsys.readouterr().out, seen, random.random()) == ("", [], np.random.default_rng(1).random())


def test_a_profile_keeps_the_settings_of_its_report():
    with onepass.settings(max_buffers=4):
        report = onepass.explain(lambda xs: sum(xs), [X + n for n in range(6)])
    assert len(report.profile().kernels) == len(report.kernels) > 1


def test_a_profile_shows_the_plan_that_a_hub_needs():
    def aggregate(h, src, dst):
        out = np.zeros_like(h)
        np.add.at(out, dst, h[src])
        return out

    src, dst = RANDOM.integers(0, 3000, (2, 200_000))
    dst[:150_000] = 7
    report = onepass.explain(aggregate, np.tile(X, (10, 1)), src, dst)
    timed = report.profile()
    assert [kernel.ir for kernel in timed.kernels] != [kernel.ir for kernel in report.kernels]
    assert all(kernel.seconds > 0 for kernel in timed.kernels)


def test_a_profile_says_when_the_call_would_fail():
    assert "out of range" in onepass.explain(lambda x, i: x[i] * 2, X, np.array([300])).profile().fallback.reason
    assert onepass.explain(saves, X).profile().fallback.where.line == line_of(saves, 2)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_shows_progress(is_terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0)
    onepass.explain(normalise, X).profile()
    assert ("Timing normalise" in stream.getvalue()) == ("Planning normalise" in stream.getvalue()) == is_terminal


@pytest.mark.parametrize("between", [lambda h: h, lambda h: h * int(h.max() < 2)], ids=["one graph", "two"])
def test_a_derivative_is_placed_on_the_lines_that_it_comes_from(between):
    def loss(w, x):
        h = np.tanh(x @ w)
        penalty = (w * w).sum()
        return (between(h) ** 2).sum() + penalty

    kernels = onepass.explain(onepass.grad(loss), np.ones((30, 20)), np.ones((1000, 30))).kernels
    lines = {where.line - loss.__code__.co_firstlineno for kernel in kernels for where in kernel.lines}
    assert {1, 2, 3} <= lines and 0 not in lines
    assert {"grad of tanh", "grad of matmul"} <= {name for kernel in kernels for name in kernel.operations}
