"""The Python around the arrays: nothing goes stale, effects happen once, and what cannot be traced says why."""

import collections
import contextlib
import dataclasses
import enum
import functools
import io
import numbers
import pickle
import types
import typing

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from agreement import agree, assert_same, library_calls, sample, traces_of

import onepass
from onepass.frontend import Evaluation, LibraryCall, record

GAIN = 2.0
X = sample(8)
LOG = io.StringIO()


@onepass.jit
def decorated(x):
    return x + 1


class Mode(enum.Enum):
    UP = 1
    DOWN = 2


@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    x: np.ndarray
    tags: list = dataclasses.field(default_factory=list)

    @property
    def doubled(self):
        return self.x * 2

    def __add__(self, other):
        return Point(self.x + other.x)


class Scaled(typing.NamedTuple):
    x: np.ndarray

    def apply(self):
        return self.x * GAIN


Pair = collections.namedtuple("Pair", "a b", defaults=[3])


def follows(function, change, *args):
    """The function replays while nothing changes, and sees the change when it comes."""
    jitted = onepass.jit(function, strict=True)
    before = jitted(*args)
    assert traces_of(jitted, *args) == 0
    assert_same(before, function(*args))
    change()
    assert_same(jitted(*args), function(*args))
    assert not np.array_equal(before, function(*args))


def test_a_global_that_comes_to_hide_a_builtin(monkeypatch):
    follows(lambda x: x * len(x), lambda: monkeypatch.setitem(globals(), "len", lambda x: 3), X)


def test_a_module_attribute():
    module = types.ModuleType("settings")
    module.gain = 2
    follows(lambda x: x * module.gain, lambda: setattr(module, "gain", 2.5), X)


def test_an_attribute_that_appears():
    config = types.SimpleNamespace()
    follows(lambda x: x * getattr(config, "gain", 1), lambda: setattr(config, "gain", 3), X)


def test_a_nested_container():
    config = {"layers": [{"gain": 1}]}
    follows(lambda x: x * sum(c["gain"] for c in config["layers"]), lambda: config["layers"].append({"gain": 2}), X)


def test_a_default_argument():
    def helper(x, gain=2, *, shift=0):
        return x * gain + shift

    follows(lambda x: helper(x), lambda: setattr(helper, "__defaults__", (3,)), X)
    follows(lambda x: helper(x), lambda: helper.__kwdefaults__.update(shift=1), X)


def test_a_method_or_property_that_is_replaced():
    class Layer:
        gain = property(lambda self: 2)

        def __call__(self, x):
            return self.shift(x) * self.gain

        @staticmethod
        def shift(x):
            return x + 1

    for name, new in [("gain", property(lambda self: 5)), ("shift", lambda self, x: x), ("__call__", lambda s, x: -x)]:
        follows(lambda layer, x: layer(x), functools.partial(setattr, Layer, name, new), Layer(), X)


def test_a_global_behind_a_named_tuples_method(monkeypatch):
    follows(lambda scaled: scaled.apply(), lambda: monkeypatch.setitem(globals(), "GAIN", 3.0), Scaled(X))


def test_fresh_objects_and_closures_replay():
    jitted = onepass.jit(lambda f, point, mode: f(point.doubled) * mode.value, strict=True)
    for seed in range(3):
        x = sample(8, seed=seed)
        arguments = (lambda y, x=x: y + x), Point(x), Mode.DOWN
        assert traces_of(jitted, *arguments) == (seed == 0)
        assert_same(jitted(*arguments), x * 6)


def test_identity_among_containers_is_guarded():
    jitted = onepass.jit(lambda a, b, c: X * ((a is b) + 2 * (b is c)), strict=True)
    a, b, c = [], [], []
    for arguments, factor in [((a, b, c), 0), ((a, a, c), 1), ((a, b, b), 2), ((a, b, c), 0)]:
        assert_same(jitted(*arguments), X * factor)


def test_objects_made_inside_come_out_real():
    def f(x):
        point = Point(x) + Point(x * 2)
        point.tags.append("sum")
        return point, point, Pair(x * 1)

    jitted = onepass.jit(f, strict=True)
    results = [jitted(X) for _ in range(2)]
    for point, again, pair in results:
        assert type(point) is Point
        assert point is again
        assert_same([point.x, point.tags, pair], [X * 3, ["sum"], Pair(X * 1, 3)])
    assert results[0][0].tags is not results[1][0].tags


def test_writes_to_containers_and_objects_happen_once_in_each_call():
    def step(state, parameters, log):
        parameters["w"] = parameters["w"] - 1
        state.previous, state.x = state.x, state.x * 2
        log.append(state.x.sum())
        return parameters

    def run(function):
        state, parameters, log = types.SimpleNamespace(x=sample(8)), {"w": sample(8)}, []
        for _ in range(3):
            assert function(state, parameters, log) is parameters
            function(state, parameters, [])
        return vars(state), parameters, log

    assert_same(run(onepass.jit(step, strict=True)), run(step))


def test_questions_about_types():
    def f(x, point):
        total = x.sum()
        return [
            (type(x) is np.ndarray, type(total), type(point) is Point, callable(point), hasattr(total, "__len__")),
            (isinstance(total, float), isinstance(x, numbers.Number), isinstance(point, (int, Point)), np.isscalar(x)),
        ]

    assert onepass.jit(f, strict=True)(X, Point(X)) == f(X, Point(X))


def test_scipy():
    def f(a, b):
        return scipy.special.erf(scipy.linalg.solve(a + 20 * np.eye(4), b)) + scipy.special.gammaln(b)

    assert library_calls(f, sample((4, 4)), sample(4)) == ["solve", "gammaln"]
    agree(f, lambda: (sample((4, 4)), sample(4)), ulps=8)


def test_a_ufunc_made_from_python_runs_on_every_call():
    calls = []
    add = np.frompyfunc(lambda a: calls.append(a) or a, 1, 1)
    jitted = onepass.jit(lambda x: add(x).astype(float))
    for _ in range(3):
        jitted(X)
    assert len(calls) == 3 * len(X)


class Suppress:
    def __enter__(self):
        return self

    def __exit__(self, *error):
        return True


def writes_a_file(x):
    print(end="", file=LOG)


def shuffles(x):
    np.random.default_rng(0).shuffle(x)


def suppresses(x):
    with Suppress():
        return x[[99]]


def suppresses_with_the_library(x):
    with contextlib.suppress(IndexError):
        return x[[99]]


def reads_strides(x):
    return x.strides


def calls_back(x):
    return np.apply_along_axis(lambda row: row * GAIN, 0, x)


def raises_on_overflow(x):
    with np.errstate(over="raise"):
        return x * 2


@pytest.mark.parametrize(
    ("function", "reason", "offset"),
    [
        (writes_a_file, "prints to a file", 1),
        (shuffles, "shuffle", 1),
        (suppresses, "__enter__", 1),
        (suppresses_with_the_library, "suppress", 1),
        (reads_strides, ".strides", 1),
        (calls_back, "apply_along_axis", 1),
        (raises_on_overflow, "errstate", 1),
    ],
)
def test_what_is_left_to_numpy_has_a_reason_and_a_line(function, reason, offset):
    with pytest.raises(onepass.TraceError, match=reason) as caught:
        onepass.jit(function, strict=True)(X)
    assert (caught.value.where.file, caught.value.where.line) == (__file__, function.__code__.co_firstlineno + offset)
    assert record(function, [X], {}).fallback.reason == caught.value.reason
    agree(function, lambda: [X.copy()], strict=False)
    jitted = onepass.jit(function)
    assert [traces_of(jitted, X) for _ in range(2)] == [1, 0]


def test_the_users_own_exception_comes_through_strict():
    class Invalid(Exception):
        pass

    def f(x):
        if x.min() > 0:
            raise Invalid(f"{x.min()} is positive")

    with pytest.raises(Invalid, match="is positive") as caught:
        onepass.jit(f, strict=True)(X)
    assert caught.value.__context__ is None


def test_an_error_in_the_data_is_not_remembered():
    jitted = onepass.jit(lambda x, i: x[i])
    with pytest.raises(IndexError):
        jitted(X, np.array([99]))
    assert [traces_of(jitted, X, np.array([1])) for _ in range(2)] == [1, 0]


def test_a_fault_in_the_compiler_surfaces_only_under_strict(monkeypatch):
    monkeypatch.setattr("onepass.runtime.program.prepare", lambda graph, device: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        onepass.jit(lambda x: x + 1, strict=True)(X)
    assert_same(onepass.jit(lambda x: x + 1)(X), X + 1)


@pytest.mark.filterwarnings("error")
def test_floating_point_warnings_are_not_issued():
    jitted = onepass.jit(lambda x: np.cumprod(x * 1e300) / 0, strict=True)
    for _ in range(2):
        assert np.isinf(jitted(X)).all()


def test_settings_are_guarded():
    jitted = onepass.jit(lambda x: x + 1)
    assert traces_of(jitted, X) == 1
    with onepass.settings(backend="interpreter"):
        assert [traces_of(jitted, X) for _ in range(2)] == [1, 0]
    assert traces_of(jitted, X) == 0


def test_new_scalars_and_sizes_compile_nothing():
    jitted = onepass.jit(lambda x, rate: (x * rate).mean() + np.float64(rate), strict=True)
    jitted(sample(1000), 0.5)
    before = onepass.cache_info().compiles
    for size, rate in [(1000, 0.0), (1000, 1.0), (1500, 2.0)]:
        jitted(sample(size), rate)
    assert onepass.cache_info().compiles == before


def test_tracing_that_keeps_losing_stops_but_not_for_large_arrays():
    jitted = onepass.jit(lambda x: x / float(x.sum()))
    assert sum(traces_of(jitted, X) for _ in range(200)) < 20
    assert traces_of(jitted, np.ones(100_000)) == 1


def test_a_long_scalar_loop_is_dropped_early():
    def f(x):
        for i in range(1, len(x)):
            x[i] += x[i - 1]

    plans, jitted, x = onepass.cache_info().plans, onepass.jit(f), np.ones(5000)
    assert [traces_of(jitted, x) for _ in range(2)] == [1, 0]
    assert onepass.cache_info().plans == plans
    assert_same(x, np.ones(5000).cumsum().cumsum())


def test_a_shape_that_follows_the_data_is_rarely_bet_on(monkeypatch):
    stale = []
    jitted = onepass.jit(lambda x: x[x > 0] * 2, strict=True)
    note = jitted._ledger.replay_was_stale
    monkeypatch.setattr(jitted._ledger, "replay_was_stale", lambda: stale.append(note()))
    for count in range(40):
        x = (np.arange(40) < count) * 1.0
        assert_same(jitted(x), x[x > 0] * 2)
    assert len(stale) <= 3


def test_text_never_reaches_generated_code():
    name = "'); raise SystemExit({0}) #\n"
    jitted = onepass.jit(lambda **named: {name: named[name] + 1}, strict=True)
    assert [traces_of(jitted, **{name: X}) for _ in range(2)] == [1, 0]


def test_a_decorated_function_pickles_by_name():
    assert pickle.loads(pickle.dumps(decorated)) is decorated


def test_jit_needs_a_function():
    with pytest.raises(TypeError, match="needs a function"):
        onepass.jit(3)


def test_a_recording_names_its_steps_and_changes_nothing():
    def f(x, log, *, weights):
        x += 1
        ordered = np.sort(x * weights)
        log.append(1)
        return np.exp(ordered).mean()

    x, log, line = sample(8), [], f.__code__.co_firstlineno
    recording = record(onepass.jit(f), (x, log), {"weights": X})
    first, call, last = recording.steps
    assert [type(step) for step in recording.steps] == [Evaluation, LibraryCall, Evaluation]
    assert (first.input_names, first.final, last.final) == (("x", "weights"), False, True)
    assert (call.name, call.where.line - line, call.bytes_read, call.bytes_written) == ("sort", 2, 64, 64)
    assert {(origin.name, origin.where.line - line) for origin in last.graph.origins.values()} == {
        ("exp", 4),
        ("mean", 4),
    }
    assert recording.temporary_bytes == 3 * 64
    assert_same([x, log], [sample(8), []])
