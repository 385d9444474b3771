"""Mean and variance in one pass, without the cancellation of a sum of squares: of a whole array, and by group."""

import numpy as np

import onepass

NOTHING = (0.0, 0.0, 0.0)


def merge(left, right):
    """Each side is a count, a mean, and a sum of squared deviations from it."""
    (m, a, s), (n, b, t) = left, right
    share = n / np.maximum(m + n, 1)
    return m + n, a + (b - a) * share, s + t + (b - a) * (m * share) * (b - a)


@onepass.jit
def moments(x):
    count, mean, squares = onepass.reduce(merge, NOTHING, (1.0, x, 0.0))
    return mean, squares / count


@onepass.jit
def variance_by_group(x, group, groups):
    zeros = np.zeros(groups)
    count, _, squares = onepass.scatter(merge, NOTHING, (zeros, zeros, zeros), group, (1.0, x, 0.0))
    return squares / count


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x, group = 1e6 + rng.standard_normal(1_000_000), rng.integers(0, 8, 1_000_000)
    np.testing.assert_allclose(moments(x), (x.mean(), x.var()), rtol=1e-8)
    np.testing.assert_allclose(variance_by_group(x, group, 8), [x[group == g].var() for g in range(8)], rtol=1e-8)
    print(onepass.explain(moments, x))
