"""Each fusion case gives NumPy's answers. All but the graph cases keep to their bounds on kernels and bytes."""

import numpy as np
import pytest
from fusion_cases import CASES

import onepass

TOLERANCE = {"float16": 2e-3, "float32": 1e-4, "float64": 1e-9}


def difference(got, want):
    """How `got` differs from `want`, or None. Floats are judged against their own and the typical magnitude."""
    got, want = np.asarray(got), np.asarray(want)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    if tolerance := TOLERANCE.get(want.dtype.name):
        typical = np.abs(np.where(np.isfinite(want), want, 0)).mean(dtype=np.float64)
        right = np.isclose(got, want, rtol=tolerance, atol=tolerance * typical, equal_nan=True)
    else:
        right = got == want
    if np.all(right):
        return None
    first = np.argmin(right)
    return f"differs in {np.sum(~right)} of {want.size} places, first {got.flat[first]} for {want.flat[first]}"


def wrong_answers(case, compiled, seed):
    args, reference_args = case.arguments(seed), case.arguments(seed)
    got, want = compiled(*args), case.program(*reference_args)
    if not isinstance(want, tuple):
        got, want = (got,), (want,)
    if not isinstance(got, tuple) or len(got) != len(want):
        yield f"the result is not a tuple of {len(want)}"
        return
    for kind, ours, theirs in (("result", got, want), ("argument", args, reference_args)):
        for position, pair in enumerate(zip(ours, theirs, strict=True)):
            if how := difference(*pair):
                yield f"{kind} {position} {how} (seed {seed})"


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.group}-{case.name}")
def test_answers(case):
    compiled = onepass.jit(case.program, strict=True)
    for seed in (0, 1):  # The second call catches a plan that remembers the first call's data.
        assert list(wrong_answers(case, compiled, seed)) == []


@pytest.mark.parametrize("case", [case for case in CASES if case.group != "graph"], ids=lambda case: case.name)
def test_bounds(case):
    args = case.arguments(0)
    report = onepass.explain(case.program, *args)
    assert 1 <= len(report.kernels) + len(report.library_calls) <= case.kernels, str(report)
    assert report.temporary_bytes <= int(case.temporary * sum(np.asarray(arg).nbytes for arg in args)), str(report)
