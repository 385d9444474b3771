"""Checks that a jitted call cannot be told from the plain one: by values, types, layouts, aliasing or errors."""

import itertools
import warnings

import numpy as np

import onepass
from onepass.frontend import LibraryCall, record

LAYOUTS = {
    "C": lambda a: a,
    "F": np.asfortranarray,
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "stepped": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "rolled": lambda a: np.moveaxis(np.moveaxis(a, 0, -1).copy(), -1, 0),
}


def sample(shape, dtype="f8", layout="C", seed=0):
    """Whole numbers from 1 to 9, whose sums are exact in any order."""
    values = np.random.default_rng(seed).integers(1, 10, shape)
    return LAYOUTS[layout](np.asarray(values % 2 if np.dtype(dtype) == bool else values).astype(dtype))


def outcome(function, args):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return function(*args)
        except onepass.TraceError:
            raise
        except Exception as error:
            return error


def leaves(value):
    if isinstance(value, dict):
        return [type(value), *leaves(list(value.items()))]
    if isinstance(value, list | tuple):
        return [type(value), len(value), *(leaf for item in value for leaf in leaves(item))]
    return [value]


def memory_order(array):
    dimensions = [d for d in range(array.ndim) if array.shape[d] > 1 and array.size]
    return sorted(dimensions, key=lambda d: -abs(array.strides[d]))


def assert_same(got, want, rtol=0):
    got, want = leaves(got), leaves(want)
    assert list(map(type, got)) == list(map(type, want)), (got, want)
    for a, b in zip(got, want, strict=True):
        if isinstance(b, np.ndarray | np.generic):
            assert (a.dtype, a.shape, memory_order(a)) == (b.dtype, b.shape, memory_order(b))
            assert a.flags.writeable == b.flags.writeable
            if rtol and b.dtype.kind in "fc":
                np.testing.assert_allclose(a, b, rtol=rtol * np.finfo(b.dtype).eps)
            else:
                np.testing.assert_array_equal(a, b)
        else:
            assert str(a) == str(b) if isinstance(b, Exception) else a == b
    arrays = [(a, b) for a, b in zip(got, want, strict=True) if isinstance(b, np.ndarray)]
    for (a, b), (c, d) in itertools.combinations(arrays, 2):
        assert (a is c, np.shares_memory(a, c)) == (b is d, np.shares_memory(b, d))


def agree(function, arguments, *, ulps=0, strict=True):
    """Compare a traced call and the next, which may be replayed, with NumPy. `arguments` makes them anew each time."""
    jitted = onepass.jit(function, strict=strict)
    for _ in range(2):
        ours, theirs = arguments(), arguments()
        assert_same([outcome(jitted, ours), ours], [outcome(function, theirs), theirs], ulps)


def library_calls(function, *args):
    recording = record(function, args, {})
    assert recording.fallback is None, recording.fallback
    return [step.name for step in recording.steps if isinstance(step, LibraryCall)]


def traces_of(function, *args, **kwargs):
    """How many traces one call takes."""
    before = onepass.cache_info().traces
    function(*args, **kwargs)
    return onepass.cache_info().traces - before


def program(source, parameters="x, y", **names):
    """A function from an expression, or from statements that are separated by semicolons."""
    *statements, last = source.split("; ")
    namespace = {"np": np, **names}
    exec(f"def f({parameters}): {'; '.join([*statements, f'return {last}'])}", namespace)
    return namespace["f"]
