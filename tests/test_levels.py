"""ONEPASS_CPU, and the primitives that are emulated for older processors."""

import os
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from formula_loops import PROCESSORS, any_bits, combinations, run

from onepass.backends.cpu import machine
from onepass.formulas import emulation

in_both_precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def info(level):
    command, environment = [sys.executable, "-m", "onepass", "info"], {**os.environ, "ONEPASS_CPU": level}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.skipif("baseline" not in PROCESSORS, reason="needs x86-64")
def test_info_shows_the_level():
    shown = info("x86-64-v2").stdout
    assert "x86-64-v2" in shown and "128-bit" in shown and "sse4.2" in shown and "avx" not in shown


def test_an_unknown_level_is_refused():
    done = info("pentium")
    assert done.returncode and "ONEPASS_CPU must be one of x86-64, x86-64-v2" in done.stderr


def test_a_level_that_the_processor_lacks_is_refused(monkeypatch):
    features = " ".join([*machine.LEVELS.values()][:3]).split()
    monkeypatch.setattr(machine, "_detected", lambda: machine.Processor("haswell", "+" + ",+".join(features)))
    assert machine.at_level("x86-64-v3").vector_bytes == 32
    with pytest.raises(ValueError, match="x86-64-v4 needs avx512bw"):
        machine.at_level("x86-64-v4")


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(*(np.signbit(x[~np.isnan(expected)]) for x in (actual, expected)))


@in_both_precisions
@pytest.mark.parametrize("name", emulation.ROUNDINGS)
def test_emulated_rounding_is_numpys(name, dtype):
    steps = np.arange(-20, 20) / 4
    x = np.concatenate([steps, steps + 1 / np.finfo(dtype).eps, [np.inf]]).astype(dtype)
    x = np.concatenate([x, -x, any_bits(np.random.default_rng(0), dtype, 5000)])
    assert_same_bits(run(emulation.ROUNDINGS[name], x), getattr(np, name)(x))


def test_an_emulated_conversion_is_numpys():
    x = any_bits(np.random.default_rng(0), np.int64, 6400) >> np.arange(6400) % 64
    x = np.concatenate([x, [-(2**63), 2**63 - 1, 2**53 + 1, -(2**53) - 3]])
    assert_same_bits(run(emulation.to_double, x), x.astype(np.float64))


def exact_fma(a, b, c):
    if not np.isfinite([a, b, c]).all():
        return c if np.isfinite([a, b]).all() else a * b + c
    exact, info = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c)), np.finfo(a.dtype)
    if exact == 0:
        return a * b + c
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    unit = max(exponent, info.minexp) - info.nmant
    return np.copysign(np.ldexp(a.dtype.type(round(exact / Fraction(2) ** unit)), unit), 1 if exact > 0 else -1)


@in_both_precisions
def test_emulated_fma_rounds_once(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edges = np.array([0, 1, 1 + info.eps, 1 - info.eps, 2 / info.eps + 2, info.smallest_subnormal, info.max, np.inf])
    a, b = rng.normal(size=(2, 1000)).astype(dtype)
    cases = [
        combinations(np.concatenate([edges, -edges]).astype(dtype), 3),
        [any_bits(rng, dtype, 3000) for _ in range(3)],
        [a, b, -a * b],
        [a * info.tiny, b, -a * info.tiny * b],
    ]
    for operands in cases:
        assert_same_bits(run(emulation.fma, *operands), np.array([*map(exact_fma, *operands)], dtype))
