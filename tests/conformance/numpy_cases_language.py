"""NumPy: ordinary Python that breaks tracers built on stand-in globals and proxies."""

import collections
import dataclasses
import enum
import functools
import math
import sys
import types

import numpy as np
import scipy.ndimage
import scipy.optimize
import scipy.special
from marks import may_fall_back, within
from samples import N, floats, whole

GAIN = 2.0
CALLS = 0
UNSET = object()
Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass
class Record:
    a: np.ndarray
    b: float = 2.0


class Mode(enum.Enum):
    UP = 1
    DOWN = 2


class Scaler:
    def apply(self, x):
        return x * GAIN


def thrice(f, *args):
    return [f(whole(seed=seed), *args) for seed in range(3)]


def case_records_in_and_out(jit):
    """Dataclasses and named tuples carry arrays both ways, and keep their types."""
    f = jit(lambda x, record, pair: (Record(x * record.a + record.b), Pair(x * pair.a, pair.b)))
    return [(type(r).__name__, r.a, r.b, p) for r, p in thrice(f, Record(floats()), Pair(floats(seed=1), 1))]


def case_comprehensions_and_builtins(jit):
    """Comprehensions, generator expressions, partial, zip, sum and len are only Python."""
    scale = functools.partial(lambda x, k: x * k, k=floats())
    f = jit(lambda x, ks: sum(k * y for k, y in zip(ks, [x * GAIN, scale(x)])) / math.sqrt(len(x)))  # noqa: B905
    return thrice(f, [1.0, 2.0])


def case_identity_tests(jit):
    """`is` tells enums, sentinels, scalar types and repeated arguments apart."""

    @jit
    def f(x, y, mode, extra=UNSET):
        return x * (1 + (mode is Mode.UP) + 2 * (extra is UNSET) + 4 * (x is y) + 8 * (x.dtype.type is np.float64))

    x = whole()
    return f(x, x, Mode.UP), f(x, x.copy(), Mode.UP), f(x, x, Mode.DOWN), f(x, x, Mode.UP, object())


def case_class_attribute_changes(jit):
    """A class used as a namespace of settings is read on every call."""

    class Config:
        gain, weights = 2.0, whole(seed=5)

    f = jit(lambda x: x * Config.gain + Config.weights * 2)
    first = thrice(f)
    Config.gain = 3.0
    second = thrice(f)
    Config.weights[0] = 100
    return first, second, thrice(f)


def case_constructors_accept_lazy_values(jit):
    """np.array, np.asarray and scalar types are applied to values computed inside."""
    return thrice(jit(lambda x: np.array([x, x * 2]).sum(0) + np.asarray(x) * np.float32(x + 1)))


def case_a_scalar_is_not_updated_in_place(jit):
    """A reduction gives an immutable scalar, so += rebinds one name only."""

    @jit
    def f(x):
        total = before = x.sum()
        total += 1
        return before, total

    return thrice(f)


def case_python_reads_a_reduced_value(jit):
    """math.sqrt needs a real number, which differs from call to call."""
    return thrice(jit(lambda x: x / math.sqrt(x.sum())))


def case_errstate_ignore_inside(jit):
    """Silencing warnings inside the function does not stop compilation."""

    @jit
    def f(x):
        with np.errstate(all="ignore"):
            return 1 / (x - 1)

    return thrice(f)


def case_attributes_are_updated(jit):
    """A simulation's step may replace and edit the arrays that its object holds."""

    class Wave:
        def __init__(self):
            self.u, self.v, self.steps = whole(), whole(seed=1), 0

        @jit
        def step(self):
            self.v[1:] += self.u[:-1] - self.u[1:]
            self.u = self.u + 0.5 * self.v
            self.steps += 1

    wave = Wave()
    for _ in range(3):
        wave.step()
    return wave.u, wave.v, wave.steps


def case_running_sum_never_decreases(jit):
    """A cumulative sum of weights is sorted, so it can be searched."""
    total = jit(lambda x: np.cumsum(x * x * (x > 1)))(floats(40 * N, np.float32))
    return bool((total[1:] >= total[:-1]).all())


@may_fall_back
def case_super_and_inner_classes(jit):
    """super() finds the base class, and a class may be defined inside the function."""

    class Shifted(Scaler):
        @jit
        def apply(self, x):
            class Inner(Scaler):
                pass

            return super().apply(x) + Inner().apply(x)

    return thrice(Shifted().apply)


@may_fall_back
def case_global_and_nonlocal_writes(jit):
    """Counters outside the function advance once per call."""
    global CALLS
    CALLS = seen = 0

    @jit
    def f(x):
        global CALLS
        nonlocal seen
        CALLS, seen = CALLS + 1, seen + 2
        return x * CALLS + seen

    return thrice(f), CALLS, seen


@may_fall_back
def case_import_inside(jit):
    """A module imported inside the function is read afresh on every call."""
    config = sys.modules["case_config"] = types.ModuleType("case_config")

    @jit
    def f(x):
        import case_config

        return x * case_config.gain

    config.gain = 1.0
    first = thrice(f)
    config.gain = 5.0
    return first, thrice(f)


@may_fall_back
def case_index_error_is_caught_inside(jit):
    """A handler in the function sees the error of the line that it guards."""

    @jit
    def f(x, i):
        try:
            y = x[i]
        except IndexError:
            y = x * 0
        return y + 1

    return f(whole(), np.arange(N)), f(whole(), np.arange(N) + 1)


@may_fall_back
def case_generators_and_closures_outlive_the_call(jit):
    """What the function yields, or closes over, is a real array when it is used."""

    def multiples(x):
        for k in range(2):
            yield x * k * GAIN

    return list(jit(multiples)(whole())), jit(lambda x: lambda: x * GAIN)(whole())()


@may_fall_back
def case_properties_run_on_every_call(jit):
    """A property may count its reads, and sees writes made earlier in the call."""

    class Meter:
        reads, weights = 0, whole()

        @property
        def level(self):
            self.reads += 1
            return float(self.weights.sum()) + self.reads

    meter = Meter()

    @jit
    def f(x):
        meter.weights[:] -= 1
        return x + meter.level

    return thrice(f), meter.reads


@may_fall_back
@within(1e-12)
def case_scipy_in_the_middle(jit):
    """SciPy gets real arrays, also when it calls back."""

    @jit
    def f(x):
        smooth = scipy.ndimage.gaussian_filter(x * 2, 1) + scipy.special.logsumexp(x)
        return smooth * scipy.optimize.brentq(lambda t: (x * t).sum() - N, 0, 1, xtol=1e-15)

    return thrice(f)
