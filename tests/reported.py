"""Programs whose reports the tests look at."""

import numpy as np

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((300, 40))


def normalise(x):
    y = np.exp(x)
    return y / y.sum()


def rank(x, weights):
    doubled = x * 2
    ordered = np.sort(doubled, axis=0)
    return ordered * weights + doubled


def smooth(u, steps):
    for _ in range(steps):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])
    return u.sum()


def tangle(xs):
    """Many arguments, many results, and arrays that are read long after they are written."""
    first = [np.sort(x * 2) for x in xs]
    second = [np.argsort(a + b) for a, b in zip(first, xs, strict=True)]
    total = sum(np.exp(a) * b for a, b in zip(first, second, strict=True))
    total = total - total.mean()
    return [total / total.std() + x for x in xs], first


def saves(x):
    y = x + 1
    np.save("never.npy", y)


def line_of(function, offset):
    return function.__code__.co_firstlineno + offset
