"""Long loops are cut into steps that share a plan."""

import tracemalloc

import numpy as np
import pytest
from agreement import agree, sample, traces_of

import onepass


def stencil(a, b, steps):
    for _ in range(steps):
        b[1:-1] = np.maximum(a[2:], a[:-2]) - 1
        a[1:-1] += np.sign(b[2:] - b[:-2])


def rotated(u):
    return np.minimum(u[::-1], u + 1)


def nested(a, b, steps):
    for _ in range(steps):
        for shift in (1, 2):
            a = rotated(a) + shift
        b = rotated(b) - a
    return a, b


def elementwise(a, b, steps):
    for step in range(steps):
        larger = a > b
        a, b = np.where(larger, a - b, a + step), b + larger
    return a, b, larger


def rows(a, b, steps):
    for i in range(1, steps):
        row = a[i - 1] + b[i]
        a[i] = row % 7
    return row


def rows_through_the_library(a, b, steps):
    out = np.zeros_like(a)
    for i in range(1, steps):
        out[i] = np.sort(out[i - 1] + b[i])
    return out


def history(a, b, steps):
    totals = np.zeros(steps)
    while steps and a.max() > 0:
        steps -= 1
        a = (a + b) % 5 + 1
        totals[steps] = a.sum()
    return totals


def keeps_old_values(a, b, steps):
    out, kept = a.copy(), []
    for i in range(steps):
        kept.append((out[i] * 1, out.copy() if i % 7 == 0 else out[i]))
        out[i] = b[i] + out[i - 1]
    return out, kept


def arguments(steps, size=(400, 8)):
    return sample(size), sample(size, seed=1), steps


@pytest.mark.parametrize("loop", [stencil, nested, elementwise, rows, rows_through_the_library, history])
def test_more_steps_need_no_more_plans(loop):
    plans = onepass.cache_info().plans
    agree(loop, lambda: arguments(300))
    assert onepass.cache_info().plans - plans <= 7


def test_updates_in_place_leave_earlier_values_alone():
    agree(keeps_old_values, lambda: arguments(30))


def test_rows_are_written_in_place():
    a, b, steps = arguments(100, (100, 50))
    assert (
        sum(kernel.bytes_written for kernel in onepass.explain(rows, a, b, steps).kernels) < 12 * a.nbytes
    )  # A copy in each step would make it 100.


def test_a_short_loop_and_an_elementwise_one_stay_whole():
    def convolve(x):
        x = x * 2
        return sum(x[i : i + 20, j : j + 20] * (i - j) for i in range(5) for j in range(5))

    for report in (onepass.explain(stencil, *arguments(8)), onepass.explain(convolve, sample((24, 24)))):
        assert not any("loop runs" in refusal.reason for refusal in report.refusals)


def test_a_loop_is_cut_between_its_steps_and_not_in_a_loop_inside_them():
    def f(x, y):
        for _ in range(12):
            x = x * 0.5
            for shift in range(8):
                y = np.maximum(y, np.sin(x + shift) * np.cos(y - shift))
            x = x + y
        return x

    cuts = [refusal for refusal in onepass.explain(f, sample(50), sample(50)).refusals if "loop runs" in refusal.reason]
    assert [cut.where.line for cut in cuts] == [f.__code__.co_firstlineno + 2]


def test_an_augmented_assignment_is_not_taken_for_a_loop():
    def f(u):
        for _ in range(40):
            u[1:-1] += u[2:] - u[:-2]
            u[0] = 1

    assert onepass.explain(f, sample(100)).kernels[20].operations == ("subtract", "add", "assign")


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
@pytest.mark.parametrize("steps", [1, 12])
def test_a_stencil_through_a_flat_view_needs_no_division(steps, backend):
    def f(a):
        flat = a.ravel()
        for _ in range(steps):
            flat[1:-1] = flat[2:] - flat[:-2]

    with onepass.settings(backend=backend):
        agree(f, lambda: [sample((13, 11))])
    assert "divide" not in onepass.explain(f, sample((13, 11))).kernels[-1].ir


def halve_until_small(x, rng):
    count = 0
    while x.max() > 1:
        x /= 2
        count += 1
        print(count)
    return count, x[: (x > 0.5).sum()] + rng.random(1)


def test_a_loop_that_tests_its_values_is_replayed_until_it_ends_differently(capsys):
    def run(function, top):
        x, rng = np.linspace(0, top, 50), np.random.default_rng(0)
        return function(x, rng), x, rng.random(), capsys.readouterr().out

    jitted, traces = onepass.jit(halve_until_small, strict=True), []
    for top in (7, 7, 7, 15, 3, 7.9, 0.9):
        before = onepass.cache_info().traces
        np.testing.assert_equal(run(jitted, top), run(halve_until_small, top))
        traces.append(onepass.cache_info().traces - before)
    assert traces == [1, 0, 0, 1, 1, 1, 1]


def test_a_trace_holds_a_few_arrays_however_many_steps_it_takes():
    def peak(steps):
        jitted, given = onepass.jit(stencil, strict=True), arguments(steps, 4000)
        tracemalloc.start()
        jitted(*given)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(20)
    assert peak(300) - peak(100) < 200 * sample(4000).nbytes / 4


def test_a_loop_whose_steps_all_differ_is_left_to_numpy():
    def f(a):
        for i in range(1, 100):
            a[i:] += a[i - 1]

    plans, jitted = onepass.cache_info().plans, onepass.jit(f)
    assert [traces_of(jitted, np.zeros((100, 3000))) for _ in range(2)] == [1, 0]
    assert onepass.cache_info().plans - plans < 12
