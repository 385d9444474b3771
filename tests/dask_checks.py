"""Comparing a jitted function on Dask arrays with the plain one on NumPy's."""

from contextlib import contextmanager

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

import onepass


def chunked(array, chunks):
    return da.from_array(array, chunks=chunks)


@contextmanager
def forbidding_computation():
    def refuse(*args, **kwargs):
        raise AssertionError("something was computed")

    with dask.config.set(scheduler=refuse):
        yield


def tasks_of(*arrays):
    """The graph that a scheduler would get."""
    graph = HighLevelGraph.merge(*[x.dask for x in arrays])
    return dict(da.optimize(graph, [x.__dask_keys__() for x in arrays]))


def leaves(tree):
    if isinstance(tree, dict | tuple | list):
        return [leaf for item in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(item)]
    return [tree]


def agrees(function, *args, rtol=1e-11):
    """Gives the lazy result."""
    with np.errstate(all="ignore"):
        expected = function(*[np.array(x) if isinstance(x, da.Array | np.ndarray) else x for x in args])
    with forbidding_computation():
        result = onepass.jit(function)(*args)
    assert type(leaves(result)[0]) is da.Array
    for lazy, got, want in zip(leaves(result), dask.compute(*leaves(result)), leaves(expected), strict=True):
        assert lazy.dtype == want.dtype
        assert all(np.isnan(a) or a == b for a, b in zip(lazy.shape, want.shape, strict=True))
        np.testing.assert_allclose(got, want, rtol=rtol, atol=rtol / 10, strict=True)
    return result


def standardised_errors(x, target):
    error = (x - x.mean(axis=0)) / x.std(axis=0) - target
    return np.abs(error).mean(), np.abs(error[1:] - error[:-1]).max(), np.histogram(error, 8, (-4, 4))[0]
