"""Numbers that change between calls are replayed, and cannot be told from real ones."""

import math
import types

import numpy as np
import pytest
from agreement import assert_same, outcome, program, sample, traces_of

import onepass

USES = """x * y; y - x; x / y + x / 2.0; x > y; np.maximum(x, y); x ** y; y ** x; x // y; x == y; x.__imul__(y)
x.__setitem__(1, y); np.where(x > 3, y, x); np.clip(x, y, 9); np.full(3, y); np.array([y, 1]); x[:y]; x.sum() * y
x * (1 - y) * -y; x * np.exp(y); x * np.float32(y); np.float32(2) * y; y * np.int8(2); y * 1j; y ** 0.5; 1 / y
x if y else -x; x if y > 1 else -x; max(y, 1); sum([y, 0.1, 0.2]); round(y, 1); int(y); divmod(y, 2); divmod(7, y)
type(y); isinstance(y, float); np.isscalar(y); hasattr(y, 'shape'); y.real; f'{y:.1f}'; '%s' % y; str([y]); {y: 1}
{2: 'two'}.get(y); [0] * y; y * 'a'; list(range(y)); y in (1, 2); y == 'a'; y is None; np.ndim(y); np.asarray(y)
np.result_type(x, y); sorted([y, 1]); y << 1; np.add(y, [1, 2]); np.add(x, y, dtype='f8'); np.add(y, 1, out=x)
x.astype('f2') * y; (x > 3) * y; x * y + x * 2; np.linspace(0, y, 3); np.int64(y); complex(y, 1); pow(y, 2, 3)"""
MAKE_OBJECT_ARRAYS = ("np.full(3, y)", "np.array([y, 1])", "np.asarray(y)")
SERIES = [
    [0.5, 2.0, 0.1, -0.0, 0.0, -3.0, math.nan, 1e300, 2],
    [1, 2, 3, 0, -1, 300, 2**70, 2.0],
    [np.float64(1), np.float64(2), np.float64(0.1), np.float32(0.1), np.float32(0.3)],
]


@pytest.mark.parametrize("source", USES.replace("\n", "; ").split("; "))
def test_every_use_gives_pythons_answer(source):
    function = program(source)
    for numbers in SERIES:
        jitted = onepass.jit(function, strict=source not in MAKE_OBJECT_ARRAYS)
        for dtype in ("f4", "i1"):
            for number in numbers:
                ours, theirs = (sample(8, dtype), number), (sample(8, dtype), number)
                got, want = outcome(jitted, ours), outcome(function, theirs)
                assert_same(ours[0], theirs[0])
                if isinstance(want, np.ndarray):
                    assert_same(got, want, 8 * ("**" in source))
                else:
                    assert repr(got) == repr(want)


def test_an_optimiser_with_a_schedule_replays_and_compiles_once():
    def step(state, gradient, rate):
        state.t += 1
        state.m = 0.9 * state.m + 0.1 * gradient
        state.w -= rate * math.sqrt(state.t) * state.m / (1 - 0.9**state.t)

    jitted = onepass.jit(step, strict=True)
    ours, theirs = (types.SimpleNamespace(t=0, m=sample(8), w=sample(8, seed=1)) for _ in range(2))
    traces, compiles = [], set()
    for number in range(1, 8):
        traces.append(traces_of(jitted, ours, sample(8), 0.3 / number))
        compiles.add(onepass.cache_info().compiles)
        step(theirs, sample(8), 0.3 / number)
    assert (traces, len(compiles)) == ([1, 1, 0, 0, 0, 0, 0], 1)
    assert_same(vars(ours), vars(theirs))
