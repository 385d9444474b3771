"""Operators for onepass.reduce, scan, scatter and fold, and those four as plain loops to compare them with."""

from types import SimpleNamespace

import numpy as np


def compose(f, g):
    """Maps x -> ax + b of integers. It is associative and does not commute; the identity is (1, 0)."""
    return f[0] * g[0], f[1] * g[0] + g[1]


def latest(a, b):
    """The last value that is not 0."""
    return np.where(b != 0, b, a)


def total_and_highest(a, b):
    return a[0] + b[0], np.maximum(a[1], b[1])


def segmented_maximum(a, b):
    """Pairs of a value and whether it starts a segment."""
    return np.where(b[1], b[0], np.maximum(a[0], b[0])), a[1] | b[1]


def smooth(state, x):
    state = state * 0.5 + x
    return state, state - x


def delay(state, x):
    return (state[1], x), np.where(x > state[1], state[0], x)


def _each(function, *trees):
    if isinstance(trees[0], tuple):
        return tuple(function(*fields) for fields in zip(*trees, strict=True))
    return function(*trees)


def _steps(xs, axis):
    moved = _each(lambda x: np.moveaxis(x, axis, 0), xs)
    return zip(*moved, strict=True) if isinstance(xs, tuple) else moved


def _fold(step, state, xs, axis=0):
    ys = [step(state, _each(lambda x: x.sum(axis, x.dtype), xs))[1]]  # For the shapes, in case there are no steps.
    for x in _steps(xs, axis):
        state, y = step(state, x)
        ys.append(y)
    return _each(lambda field: field[()], state), _each(lambda *y: np.moveaxis(np.stack(y)[1:], 0, axis), *ys)


def _running(op, identity, xs, axis):
    start = _each(lambda value, x: np.full(np.delete(x.shape, axis), value, x.dtype), identity, xs)
    return _fold(lambda total, x: (op(total, x),) * 2, start, xs, axis)


def _reduce(op, identity, xs, axis):
    return _running(op, identity, xs, axis)[0]


def _scan(op, identity, xs, axis, reverse=False):
    if not reverse:
        return _running(op, identity, xs, axis)[1]
    backwards = _scan(op, identity, _each(lambda x: np.flip(x, axis), xs), axis)
    return _each(lambda x: np.flip(x, axis), backwards)


def _scatter(op, identity, dest, index, values):
    dest = _each(np.copy, dest)
    for place, value in zip(index, _steps(values, 0), strict=True):
        total = op(_each(lambda bins: bins[place], dest), value)  # noqa: B023
        _each(lambda bins, field: bins.__setitem__(place, field), dest, total)  # noqa: B023
    return dest


OPERATORS = {op.__name__: op for op in (compose, latest, total_and_highest, segmented_maximum, smooth, delay)}
PLAIN_LOOPS = SimpleNamespace(reduce=_reduce, scan=_scan, scatter=_scatter, fold=_fold)
