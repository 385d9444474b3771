"""What editors, type checkers, loggers and debuggers see."""

import doctest
import importlib.metadata
import inspect
import logging
import pydoc
import subprocess
import sys
import typing

import numpy as np
import pytest
from reported import X, line_of, normalise, saves
from subprocesses import run_alone

import onepass

TYPED = """
from typing import TypeVar, assert_type

import numpy as np
from numpy.typing import NDArray

import onepass

Floats = NDArray[np.float64]
T = TypeVar("T")

@onepass.jit
def scale(x: Floats, *, by: float = 2.0) -> Floats:
    return x * by

@onepass.jit(strict=True)
def same(x: T) -> T:
    return x

class Model:
    @onepass.jit
    def predict(self, x: Floats) -> Floats:
        return x

    @classmethod
    @onepass.jit(strict=True)
    def count(cls, x: Floats) -> int:
        return x.size

    @staticmethod
    @onepass.jit
    def name(x: Floats) -> str:
        return ""

x: Floats = np.ones(3)
assert_type(scale(x, by=3), Floats)
assert_type(same("text"), str)
assert_type(Model().predict(x), Floats)
assert_type(Model.count(x), int)
assert_type(Model().name(x), str)
assert_type(onepass.jit(Model().predict)(x), Floats)
assert_type(onepass.explain(scale, x).profile().kernels[0].code, str)

# Under --strict, each of these is an error unless the mistake is found.
scale(x, by="3")  # type: ignore[arg-type]
scale(x, 3)  # type: ignore[call-arg]
Model().predict()  # type: ignore[call-arg]
"""


@onepass.jit
def scale(x: np.ndarray, *, by: float = 2.0) -> np.ndarray:
    """Multiply.

    >>> scale(np.ones(1))
    array([2.])
    """
    return x * by


class Model:
    @onepass.jit
    def predict(self, x: np.ndarray) -> np.ndarray:
        """Guess."""


def test_a_jitted_function_looks_like_its_original():
    assert (scale.__name__, scale.__module__) == ("scale", __name__)
    assert typing.get_type_hints(scale) == {"x": np.ndarray, "by": float, "return": np.ndarray}
    assert "scale(x: numpy.ndarray, *, by: float = 2.0) -> numpy.ndarray\n    Multiply." in pydoc.plaintext.document(
        scale
    )
    assert "return x * by" in inspect.getsource(scale)
    assert [test.name for test in doctest.DocTestFinder().find(sys.modules[__name__]) if test.examples] == [
        f"{__name__}.scale"
    ]


def test_so_does_a_jitted_method():
    assert list(inspect.signature(Model().predict).parameters) == ["x"]
    assert (Model().predict.__doc__, Model.predict.__qualname__) == ("Guess.", "Model.predict")


def test_a_type_checker_sees_through_jit(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--strict", "user.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_compile_is_logged_and_a_replay_is_not(caplog):
    caplog.set_level(logging.INFO, "onepass")
    function = onepass.jit(lambda x: np.arctan(x) * np.cbrt(x) - np.exp2(x).max(0), strict=True)
    for _ in range(3):
        function(X)
    [message] = caplog.messages
    assert message.startswith(f"compiled <lambda> ({__file__}:")


def test_a_fallback_is_logged_once_with_its_line(caplog, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "onepass")
    function = onepass.jit(saves)
    for _ in range(3):
        function(X)
    [message] = caplog.messages
    assert message.startswith("saves runs as plain NumPy") and f"reported.py:{line_of(saves, 2)}" in message


def call_everything_while_disabled():
    def peek(x):
        assert type(x) is np.ndarray and sys._getframe().f_globals is globals()
        return normalise(x)

    with np.errstate(all="raise"):
        np.testing.assert_array_equal(onepass.jit(peek, strict=True)(X), normalise(X))
    np.testing.assert_array_equal(onepass.jit(peek, strict=True)(X), normalise(X))
    np.testing.assert_array_equal(onepass.evaluate(normalise(onepass.lazy(X))), normalise(X))
    np.testing.assert_array_equal(onepass.scan(np.add, 0.0, X), X.cumsum(0))
    gather = onepass.vertex_program(lambda v: v.in_edges.sum(v.in_edges.src.h))
    np.testing.assert_array_equal(gather(onepass.Graph([0, 1], [1, 0], 2), nodes={"h": X[:2]}), X[1::-1])
    assert onepass.cache_info() == (0, 0, 0)
    np.testing.assert_array_equal(onepass.grad(lambda x: (x * x).sum())(X), 2 * X)  # It has no plain form.


def test_onepass_disable(monkeypatch):
    monkeypatch.setenv("ONEPASS_DISABLE", "1")
    run_alone(call_everything_while_disabled)


def test_importing_loads_no_plumbing():
    slow = {"argparse", "jinja2", "logging", "pygments", "tqdm", "onepass.report"}
    script = f"import sys, numpy; before = set(sys.modules); import onepass; print(*{slow} & set(sys.modules) - before)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


def test_jit_may_stand_above_staticmethod_and_classmethod():
    class Model:
        gain = 3

        @onepass.jit(strict=True)
        @staticmethod
        def shift(x):
            return x + 1

        @onepass.jit(strict=True)
        @classmethod
        def scale(cls, x):
            return x * cls.gain

    for owner in (Model, Model()):
        np.testing.assert_array_equal(owner.scale(owner.shift(X)), (X + 1) * 3)


def test_a_newcomers_mistakes_are_named():
    with pytest.raises(TypeError, match="explain needs a function and then its arguments"):
        onepass.explain(normalise(X))
    with pytest.raises(TypeError, match="axis must be one integer"):
        onepass.reduce(np.add, 0.0, np.ones((3, 3)), axis=(0, 1))
    with pytest.raises(TypeError, match="Dask arrays are not differentiated"):
        onepass.grad(np.sum)(pytest.importorskip("dask.array").ones(3))


def test_the_version_is_the_installed_one():
    assert onepass.__version__ == importlib.metadata.version("onepass")
