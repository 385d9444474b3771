"""An exponential moving average, twice: as a fold, and as a scan that is parallel along the series too."""

import numpy as np
from scipy.signal import lfilter

import onepass


def by_fold(x, alpha):
    def step(average, value):
        average = (1 - alpha) * average + alpha * value
        return average, average

    return onepass.fold(step, 0.0, x)[1]


def compose(first, second):
    """Each step is the map y -> a * y + b, and one such map after another is again one."""
    (a, b), (c, d) = first, second
    return a * c, c * b + d


@onepass.jit
def by_scan(x, alpha):
    return onepass.scan(compose, (1.0, 0.0), (1 - alpha, alpha * x))[1]


if __name__ == "__main__":
    series, alpha = np.random.default_rng(0).standard_normal(1_000_000), 0.05
    expected = lfilter([alpha], [1, alpha - 1], series)
    np.testing.assert_allclose(by_fold(series, alpha), expected, atol=1e-12)
    np.testing.assert_allclose(by_scan(series, alpha), expected, atol=1e-12)
    print(onepass.explain(by_scan, series, alpha))
