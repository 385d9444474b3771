"""NumPy: the Python around the arrays, from captured state and side effects to threads and processes."""

import contextlib
import inspect
import io
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from marks import may_fall_back
from samples import N, floats, outcome, whole

GAIN = 2.0


def amplify(x):
    """Scale by the module's gain."""
    return x * GAIN


def case_global_changes_between_calls(jit):
    """A global is read on every call, also when only a called function reads it."""
    global GAIN
    f = jit(lambda x: amplify(x) + 1)
    seen = []
    for GAIN in (2.0, 2.0, 3.0, np.float64(3), 2.0):  # noqa: B007
        seen.append(f(floats(dtype=np.float32)))
    return seen


def case_closure_changes_between_calls(jit):
    """A captured number may be rebound, and a captured array edited in place."""
    shift, weights = 1.0, floats(seed=1)
    f = jit(lambda x: x * (weights * 2) + shift)
    seen = [f(floats()), f(floats())]
    shift = 5.0
    seen.append(f(floats()))
    weights[40_000] = 100
    return seen, f(floats())


def case_scalar_argument_changes_between_calls(jit):
    """A scalar argument is not frozen, and 0.0 is told from -0.0."""
    f = jit(lambda x, s: x / s + (s * 2 - 1))
    return [f(floats(), s) for s in (2.0, 2.0, 3.0, 0.0, -0.0, float("nan"), float("inf"))]


def case_flags_choose_the_program(jit):
    """Python branches and loops on plain arguments and on shapes are decided afresh for each call."""

    @jit
    def f(x, steps, mode=None):
        for _ in range(steps):
            x = x * 0.5 + 1
        if mode == "flip":
            x = -x
        return x / len(x) if x.shape[0] % 2 else x

    return f(floats(), 2), f(floats(), 3), f(floats(), 3, "flip"), f(floats(N + 1), 3), f(floats(N + 2), 3)


def case_keywords_and_containers(jit):
    """Arrays may arrive by keyword in any order or inside containers, and leave inside containers."""

    @jit
    def f(layers, *, x, y, scale=2):
        for layer in layers:
            x = x * layer["w"] - layer["b"][0]
        return {"out": [x * scale, (y - x,)], "layers": len(layers), "note": None}

    x, y = floats(), floats(seed=1)
    one, two = {"w": floats(seed=2), "b": (1.5,)}, {"b": (floats(seed=3),), "w": floats(seed=4)}
    return f([one], x=x, y=y), f([one], y=x, x=y), f([one, two], scale=3, x=x, y=y), f([two, one], x=x, y=y)


def case_methods(jit):
    """A jitted method binds self, tells instances apart and sees attributes change."""

    class Line:
        def __init__(self, slope):
            self.slope = slope

        @jit
        def at(self, x):
            return x * self.slope + 1

    a, b = Line(2.0), Line(3.0)
    seen = [a.at(floats()), b.at(floats()), a.at(floats())]
    a.slope = 7.0
    return seen, a.at(floats()), Line.at(b, floats())


def case_jitted_calls_jitted(jit):
    """A jitted function may call another, which still works alone afterwards."""
    inner = jit(lambda x: x * x + 1)
    outer = jit(lambda x: inner(x) - inner(x * 2))
    return outer(floats()), inner(floats()), outer(floats(seed=1))


def case_arrays_made_inside(jit):
    """np.zeros and np.arange inside the function follow the input's size and start fresh on every call."""

    @jit
    def f(x):
        total = np.zeros(x.shape)
        total += x * np.arange(len(x))
        total[1:] += x[:-1]
        return total

    return f(floats()), f(floats(seed=1)), f(floats(N + 7))


@may_fall_back
def case_random_numbers_are_drawn_on_every_call(jit):
    """np.random inside the function advances the global stream exactly once per call."""
    f = jit(lambda x: x * 2 + np.random.rand(len(x)) * np.random.rand())
    np.random.seed(3)
    return f(floats()), f(floats()), f(floats()), np.random.rand()


@may_fall_back
def case_side_effects_happen_once_per_call(jit):
    """print and list.append run once per call, with real values, even when tracing gives up later."""
    log = []

    @jit
    def f(x):
        log.append(len(log))
        y = x * 2
        print("largest", y.max())
        return np.sort(y)

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        results = [f(floats(seed=seed)) for seed in range(3)]
    return results, log, printed.getvalue()


@may_fall_back
def case_escaping_values_are_real_arrays(jit):
    """An intermediate stored outside the function is an ordinary array, stored on every call."""
    history = []

    @jit
    def f(x):
        y = x * 2
        history.append(y)
        return y + 1

    return [f(floats(seed=seed)) for seed in range(3)], history


@may_fall_back
def case_data_dependent_control_flow(jit):
    """if and while follow the data of each call, and a write before the branch happens once."""

    @jit
    def f(x):
        x += 1
        if x.sum() < 0:
            return -x
        while x.max() > 1:
            x = x / 2
        return x

    inputs = [whole(), whole() - 20, whole() * 100]
    return [f(x) for x in inputs], inputs


@may_fall_back
def case_type_checks_see_arrays(jit):
    """isinstance, type and np.isscalar answer inside the function as they would without the jit."""

    @jit
    def f(x):
        y = x * 2
        return y + isinstance(y, np.ndarray) + 2 * (type(y) is np.ndarray) + 4 * np.isscalar(y.max())

    return f(floats()), f(floats())


@may_fall_back
def case_error_after_a_write(jit):
    """When a call fails half-way, earlier writes have happened once and later ones not at all."""

    @jit
    def f(a, b, i):
        a += 1
        picked = a[i]
        b += 1
        return picked * 2

    a, b, i = whole(), whole(seed=1), np.arange(N)
    return outcome(f, a, b, i), outcome(f, a, b, i), outcome(f, a, b, i + 1), a, b


@may_fall_back
def case_subclasses_keep_their_rules(jit):
    """A masked array keeps its mask and np.matrix multiplies as a matrix, after a call on a plain array."""
    f = jit(lambda x: (x * x + 1, x.sum()))
    x = whole((256, 256))
    masked, masked_total = f(np.ma.masked_greater(x, 7))
    return f(x), type(masked).__name__, np.ma.filled(masked, -1), masked_total, f(np.matrix(x)), f(np.ma.array(x))


@may_fall_back
def case_arguments_that_are_not_numeric_arrays(jit):
    """Lists, strings, Python numbers and object arrays behave as they do in plain Python."""
    f = jit(lambda x: x * 2 + x)
    return [outcome(f, x) for x in (floats(), [1, 2], "ab", 2**70, np.full(N, 2**70, object), None)]


@may_fall_back
def case_pickling_and_introspection(jit):
    """A jitted function keeps its name, docstring and signature, and survives pickling after a call."""
    f = jit(amplify)
    first = f(floats())
    return first, pickle.loads(pickle.dumps(f))(floats()), f.__name__, f.__doc__, str(inspect.signature(f))


def case_calls_from_several_threads(jit):
    """Threads may compile and run one function at the same time, on different shapes."""
    f = jit(lambda x: ((x - x.max(axis=1, keepdims=True)) * 2).sum(axis=0))
    inputs = [whole((300 + seed % 3, 400), seed=seed) for seed in range(32)]
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(f, inputs))


def case_call_after_fork(jit):
    """A forked child can run what its parent has already run, and compile something new."""
    f = jit(lambda x: (x * 2 + 1).sum())
    x = whole(2_000_000)
    before = f(x), f(x)
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send((f(x), f(x.astype(np.int32)))), daemon=True)
    child.start()
    sender.close()
    return before, receiver.recv(), f(x)
