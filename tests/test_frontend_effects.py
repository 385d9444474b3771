"""Effects that a trace puts off or undoes, and the statements that reach outside a function."""

import functools
import logging
import sys
import types

import numpy as np
import pytest
import scipy.ndimage
from agreement import agree, assert_same, library_calls, outcome, sample, traces_of

import onepass

X = sample(8)
CALLS = 0


def test_printing_happens_once_in_order_with_the_values_of_its_time(capsys):
    def f(x):
        print("before", x, x.sum(), [1, "a"], sep="|")
        x += 1
        print(x[:2], end="!", flush=True)
        print("done", file=sys.stderr)

    def run(function):
        x = sample(8)
        return [traces_of(function, x) for _ in range(3)], capsys.readouterr()

    assert run(onepass.jit(f, strict=True)) == ([1, 0, 0], run(f)[1])
    onepass.explain(f, X)
    assert capsys.readouterr().out == ""


def test_printing_before_an_error_happens_once(capsys):
    jitted = onepass.jit(lambda x, i: print("start") or x[i], strict=True)
    for index in (0, 99, 1):
        outcome(jitted, (X, np.array([index])))
    assert capsys.readouterr().out == "start\n" * 3


def test_a_failed_print_does_not_repeat_the_update(monkeypatch):
    jitted, x = onepass.jit(lambda x: print(len(x.__iadd__(1))), strict=True), np.zeros(8)
    jitted(x)
    monkeypatch.setattr(sys, "stdout", object())
    with pytest.raises(AttributeError):
        jitted(x)
    assert_same(x, np.full(8, 2.0))


def legacy(x, rng):
    return x * np.random.rand(8) + np.random.normal(x, scale=2)


def seeded(x, rng):
    np.random.seed(5)
    return x + np.random.randint(0, 9, size=x.shape)


def given(x, rng):
    return rng.permutation(x) + rng.choice([1, 2, 3], 8) * rng.standard_normal(8, dtype=np.float32)


def made_inside(x, rng):
    return x * np.random.default_rng(3).random(8) + np.random.RandomState(4).randn(8)


def scalar(x, rng):
    return x * rng.random() + np.random.rand()


@pytest.mark.parametrize("draw", [legacy, seeded, given, made_inside, scalar])
def test_random_streams_advance_as_in_numpy_even_when_a_call_fails(draw):
    def f(x, i, rng):
        return draw(x, rng)[i]

    def run(function):
        np.random.seed(0)
        rng = np.random.default_rng(1)
        onepass.explain(f, X, np.array([0]), rng)
        return [outcome(function, (X, np.array([i]), rng)) for i in (99, 0, 1, 99, 2)], rng.random(), np.random.rand()

    jitted = onepass.jit(f, strict=True)
    assert_same(run(jitted), run(f))
    assert traces_of(jitted, X, np.array([0]), np.random.default_rng(2)) == (draw is scalar)


def test_logging_compiles_while_it_is_switched_off(caplog):
    logger = logging.getLogger(__name__)
    jitted = onepass.jit(lambda x: logger.debug("total %s", x.sum()) or x * 2)
    jitted(X)
    assert onepass.explain(jitted, X).fallback is None
    with caplog.at_level(logging.DEBUG, __name__):
        jitted(X)
    assert caplog.messages == [f"total {X.sum()}"]


def test_imports(monkeypatch):
    module = types.ModuleType("imported_settings")
    monkeypatch.setitem(sys.modules, module.__name__, module)

    def f(x):
        from math import pi

        import imported_settings
        import numpy.linalg
        from scipy import special as functions

        return numpy.abs(x) * imported_settings.gain + pi + functions.gammaln(x)

    jitted = onepass.jit(f, strict=True)
    for module.gain in (1.0, 1.0, 2.0):
        assert_same(jitted(X), f(X))


def test_a_first_import_is_left_to_the_plain_function(tmp_path, monkeypatch):
    (tmp_path / "first_import.py").write_text("gain = 3")
    monkeypatch.syspath_prepend(tmp_path)

    def f(x):
        from first_import import gain

        return x * gain

    jitted = onepass.jit(f)
    assert "first time" in onepass.explain(f, X).fallback.reason
    assert [traces_of(jitted, X) for _ in range(3)] == [1, 1, 0]
    assert onepass.explain(f, X).fallback is None
    del sys.modules["first_import"]


def test_super():
    class Base:
        def __init__(self, gain):
            super().__init__()
            self.gain = gain

        def apply(self, x):
            return x * self.gain

    class Shifted(Base):
        def __init__(self):
            super().__init__(3)

        def apply(self, x):
            return super().apply(x) + super(Shifted, self).apply(1)  # noqa: UP008

    jitted = onepass.jit(lambda x, layer: layer.apply(Shifted().apply(x)), strict=True)
    assert_same(jitted(X, Shifted()), X * 9 + 12)
    Base.apply = lambda self, x: x
    assert_same(jitted(X, Shifted()), X + 2)


def test_globals_and_nonlocals_are_assigned_once_in_each_call():
    def run(jit):
        global CALLS
        CALLS, total = 0, X

        def read():
            return total

        @jit
        def f(x):
            global CALLS
            nonlocal total
            CALLS += 1
            total = total + x
            return read() * CALLS

        return [f(X) for _ in range(4)], CALLS, total

    assert_same(run(functools.partial(onepass.jit, strict=True)), run(lambda f: f))


def test_a_global_that_is_also_read_through_its_module():
    module = sys.modules[__name__]

    def f(x):
        global CALLS
        CALLS += 1
        return x * module.CALLS

    assert_same(onepass.jit(f)(X), X * CALLS)


def test_handlers_compile_until_they_are_needed():
    def f(x, i, log):
        try:
            y = x[i]
        except IndexError:
            y = -x
        else:
            log.append("else")
        finally:
            log.append("finally")
        return y

    assert library_calls(f, X, np.array([1]), []) == []
    jitted = onepass.jit(f)
    for index in (1, 1, 99, 2):
        ours, theirs = [], []
        assert_same([jitted(X, np.array([index]), ours), ours], [f(X, np.array([index]), theirs), theirs])


def test_an_error_that_a_handler_catches_is_not_seen_by_its_caller():
    class Config:
        @property
        def gain(self):
            try:
                return self.missing
            except AttributeError:
                return 2

    agree(lambda x: x * getattr(Config(), "gain", 5), lambda: [X.copy()], strict=False)


def test_a_scalar_type_casts_an_array_within_the_kernel():
    def f(x):
        return np.float32(x + 1) * np.int8(x) + np.float32(x.sum()), np.float64(x) is x, np.float32, np.float32(2)

    agree(f, lambda: [X.copy()])
    assert not any("Python reads" in refusal.reason for refusal in onepass.explain(f, X).refusals)


def test_scipy_filters_are_library_calls():
    assert library_calls(lambda x: scipy.ndimage.gaussian_filter(x * 2, 1) + 1, X) == ["gaussian_filter"]


def test_explain_says_where_python_reads_a_value():
    def f(x):
        if x.sum() > 0:
            x = x * 2
        return x

    [refusal] = onepass.explain(f, X).refusals
    assert "Python reads a value" in refusal.reason
    assert refusal.where.line == f.__code__.co_firstlineno + 1
