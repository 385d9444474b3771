"""Independent answers for derivatives."""

import numpy as np

import onepass


def normal(*shape, seed=0, dtype=np.float64):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def weighted(function):
    """A scalar function, in which each element of the result has a weight of its own."""

    def loss(*args):
        y = function(*args)
        return np.sum(y * np.cos(np.arange(1, y.size + 1)).reshape(y.shape))

    return loss


def differences(loss, args, number, step=1e-6):
    """Central differences in plain NumPy."""

    def moved(index, by):
        copies = [np.array(x) for x in args]
        copies[number][index] += by
        return loss(*copies)

    shape = np.shape(args[number])
    return np.reshape([(moved(i, step) - moved(i, -step)) / (2 * step) for i in np.ndindex(shape)], shape)


def assert_differentiates(function, *args):
    """By each float argument."""
    loss, numbers = weighted(function), [n for n, x in enumerate(args) if x.dtype.kind == "f"]
    before = [x.copy() for x in args]
    value, gradients = onepass.value_and_grad(loss, numbers)(*args)
    for x, copy in zip(args, before, strict=True):
        np.testing.assert_array_equal(x, copy)
    np.testing.assert_allclose(value, loss(*before), rtol=1e-9, atol=1e-12)
    for number, gradient in zip(numbers, gradients, strict=True):
        assert (gradient.shape, gradient.dtype) == (args[number].shape, args[number].dtype)
        np.testing.assert_allclose(gradient, differences(loss, args, number), rtol=1e-5, atol=2e-7)


def assert_differentiates_twice(function, x, *rest):
    """The Hessian's product with a vector, against differences of the gradient."""
    slope, direction = onepass.grad(weighted(function)), normal(*x.shape, seed=99)
    found = onepass.grad(lambda x, *rest: np.sum(slope(x, *rest) * direction))(x, *rest)
    expected = (slope(x + 1e-6 * direction, *rest) - slope(x - 1e-6 * direction, *rest)) / 2e-6
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
