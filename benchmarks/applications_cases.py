"""Each application with seeded arguments, whose largest array has about `n` elements, and how answers are compared."""

import copy
import math

import applications_programs as programs
import numpy as np

SIZES = {"tiny": 100, "small": 4_000, "medium": 100_000, "large": 2_000_000}


def grid(n, depth=1):
    side = max(4, math.isqrt(n // depth))
    return side, side + 1


def photograph(rng, n):
    return rng.integers(0, 256, (*grid(n, 3), 3), dtype=np.uint8)


def shock_tube(rng, n):
    left = np.arange(n // 3) < n // 6
    return np.where(left, [[1.0], [0.0], [2.5]], [[0.125], [0.0], [0.25]]), 3 / n, 6


def lattice_boltzmann(rng, n):
    rows, columns = grid(n, 9)
    y, x = np.ogrid[:rows, :columns]
    cylinder = np.hypot(x - columns / 4, y - rows / 2) < rows / 4
    return 1 + 0.01 * rng.standard_normal((rows, columns, 9)), cylinder, 4


def implied_volatility(rng, n):
    strike, expiry, sigma = rng.uniform([[90], [0.5], [0.15]], [[110], [2], [0.5]], (3, n // 2))
    spread = sigma * np.sqrt(expiry)
    d1 = (np.log(100 / strike) + 0.02 * expiry) / spread + spread / 2
    price = 100 * programs.normal_cdf(d1) - strike * np.exp(-0.02 * expiry) * programs.normal_cdf(d1 - spread)
    return price, 100.0, strike, expiry


def anomalies(rng, n):
    readings = rng.standard_t(5, grid(n))
    readings[rng.random(readings.shape) < 0.05] = np.nan
    return (readings,)


def fluid(rng, n):
    count = math.isqrt(n // 3)
    side = math.ceil(count ** (1 / 3))
    sites = 1.2 * np.indices((side,) * 3).reshape(3, -1).T[:count]
    return programs.Fluid(sites + rng.uniform(0, 0.1, (count, 3)), rng.normal(size=(count, 3)), 1.2 * side), 3


def lomb_scargle(rng, n):
    samples, frequencies = grid(n)
    t = np.sort(rng.uniform(0, 100, samples))
    return t, np.sin(t) + rng.normal(size=samples), np.linspace(0.01, 2, frequencies)


def demodulate(rng, n):
    t = np.arange(n // 2) / 48e3
    return np.cos(2 * np.pi * 12e3 * t + 3 * np.sin(2 * np.pi * 440 * t)) + rng.normal(0, 0.05, n // 2), 48e3, 12e3


def network(rng, n):
    batch = max(2, n // 64)
    return programs.Network(rng, 20, 64, 10), rng.normal(size=(batch, 20)), rng.integers(0, 10, batch), 3


ARGUMENTS = {
    programs.gray_scott: lambda rng, n: (rng.uniform(0.5, 1, grid(n)), rng.uniform(0, 0.25, grid(n)), 10),
    programs.poisson: lambda rng, n: (rng.normal(size=grid(n)), 0.01),
    programs.Wave.run: lambda rng, n: (programs.Wave(rng.uniform(1, 2, grid(n)), rng.uniform(0.99, 1, grid(n))), 12),
    programs.shock_tube: shock_tube,
    programs.lattice_boltzmann: lattice_boltzmann,
    programs.edges: lambda rng, n: (photograph(rng, n),),
    programs.perona_malik: lambda rng, n: (rng.integers(0, 256, grid(n), dtype=np.uint8), 10),
    programs.srgb_to_lab: lambda rng, n: (photograph(rng, n),),
    programs.mandelbrot: lambda rng, n: (*grid(n, 2), 15),
    programs.implied_volatility: implied_volatility,
    programs.asian_option: lambda rng, n: (programs.Heston(), 100.0, n // 4, 12),
    programs.backtest: lambda rng, n: (100 * np.exp(rng.normal(0, 0.01, grid(n)).cumsum(axis=0)),),
    programs.gaussian_mixture: lambda rng, n: (rng.normal(rng.choice([-4, 0, 2, 5], n // 4)), np.arange(-3.0, 5, 2), 4),
    programs.anomalies: anomalies,
    programs.kmeans: lambda rng, n: (rng.normal(size=(max(12, n // 24), 3)), 8),
    programs.Fluid.run: fluid,
    programs.boris: lambda rng, n: (rng.uniform(-4, 4, (n // 3, 3)), rng.normal(size=(n // 3, 3)), 4),
    programs.lomb_scargle: lomb_scargle,
    programs.demodulate: demodulate,
    programs.Network.train: network,
}
PROGRAMS = {function.__qualname__: function for function in ARGUMENTS}


def arguments(name, size):
    return ARGUMENTS[PROGRAMS[name]](np.random.default_rng(0), SIZES[size])


def check(name, jitted, args):
    """A call gives the plain function's result, and leaves the same in its arguments."""
    assert_same(outcome(name, jitted, args), outcome(name, PROGRAMS[name], args))


def outcome(name, function, args):
    args = copy.deepcopy(args)
    result = function(*args)
    if name == "edges":  # The direction of a zero gradient is rounding noise, and 180 degrees is -180.
        result = result[0] * np.exp(1j * np.deg2rad(result[1]))
    return result, args


def assert_same(got, want):
    """Types, shapes and integers are equal. Floats agree to half their digits, at the scale of their array."""
    assert type(got) is type(want), f"{type(got)} is not {type(want)}"
    if isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()))
    elif isinstance(want, list | tuple):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif hasattr(want, "__dict__"):
        assert_same(vars(got), vars(want))
    elif np.asarray(want).dtype.kind in "fc":
        tolerance = np.finfo(np.asarray(want).dtype).eps ** 0.5 * np.nanmax(np.abs(want))
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, strict=True)
    else:
        np.testing.assert_array_equal(got, want, strict=True)
