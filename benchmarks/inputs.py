"""Seeded inputs for each program, by family. `scale` multiplies the leading dimension."""

import assorted_inputs
import numpy as np

F32, F64 = np.float32, np.float64


class Draw:
    def __init__(self, seed, scale):
        self.rng = np.random.default_rng(seed)
        self.scale = scale

    def rows(self, count):
        return max(2, round(count * self.scale))

    def normal(self, dtype, *shape):
        return self.rng.standard_normal(shape, dtype=dtype)

    def uniform(self, low, high, count, dtype=F64):
        return self.rng.uniform(low, high, count).astype(dtype)

    def integers(self, low, high, shape, dtype):
        return self.rng.integers(low, high, shape, np.int32).astype(dtype)

    def complex(self, dtype, *shape):
        return self.normal(np.finfo(dtype).dtype, *shape, 2).view(dtype).reshape(shape)

    def edges(self, nodes, count):
        """Unsorted edges whose in-degrees are skewed, as in real graphs."""
        popularity = self.rng.permutation(nodes)
        return self.rng.integers(0, nodes, count), popularity[(nodes * self.rng.random(count) ** 2).astype(np.int64)]


def vectors(count, dtype, length):
    return lambda d: tuple(d.normal(dtype, d.rows(length)) for _ in range(count))


def black_scholes(d):
    n = d.rows(4_000_000)
    return d.uniform(5, 30, n), d.uniform(1, 100, n), d.uniform(0.25, 10, n), 0.02, 0.3


def haversine(d):
    return tuple(d.uniform(-limit, limit, d.rows(4_000_000)) for limit in (1.5, 3.1, 1.5, 3.1))


def adam(d):
    p, g, m, v = vectors(4, F32, 10_000_000)(d)
    return p, g, m, v * v, 1e-3


def transpose_mix(d):
    n = d.rows(4000)
    return d.normal(F32, 2560, n), d.normal(F32, n, 2560), d.normal(F32, 2560)


def add_layernorm(d):
    n = d.rows(16_000)
    return d.normal(F32, n, 768), d.normal(F32, n, 768), d.normal(F32, 768), d.normal(F32, 768)


def nbody(d):
    n = d.rows(3000)
    return d.normal(F32, n, 3), d.uniform(0.5, 1.5, n, F32)


def linear_cross_entropy(d):
    n = d.rows(2000)
    return d.normal(F32, n, 64), d.normal(F32, 16_000, 64) / 8, d.rng.integers(0, 16_000, n)


def gcn(d):
    n = d.rows(100_000)
    return d.normal(F32, n, 64), *d.edges(n, 12 * n), d.uniform(0.1, 1, n, F32)


def gat(d):
    n = d.rows(100_000)
    return d.normal(F32, n, 4, 16), d.normal(F32, n, 4), d.normal(F32, n, 4), *d.edges(n, 12 * n)


def edge_max(d):
    n = d.rows(100_000)
    return d.normal(F32, n, 64), d.normal(F32, n, 64), *d.edges(n, 12 * n)


def pagerank_step(d):
    n = d.rows(500_000)
    src, dst = d.edges(n, 16 * n)
    return d.uniform(0, 2 / n, n), np.maximum(np.bincount(src, minlength=n), 1).astype(F64), src, dst


FAMILIES = {
    "elementwise": {
        "axpby": vectors(2, F64, 10_000_000),
        "black_scholes": black_scholes,
        "haversine": haversine,
        "adam": adam,
        "heat_step": lambda d: (d.normal(F64, d.rows(3000), 3000),),
        "transpose_mix": transpose_mix,
    },
    "reduce": {
        "softmax": lambda d: (d.normal(F32, d.rows(6000), 2000),),
        "add_layernorm": add_layernorm,
        "standardize": lambda d: (d.normal(F64, d.rows(200_000), 50) + 100,),
        "error_summary": vectors(2, F32, 20_000_000),
        "nbody": nbody,
    },
    "scan": {
        "select_events": vectors(2, F32, 20_000_000),
        "max_drawdown": lambda d: (d.normal(F64, d.rows(4000), 2520),),
        "binned_moments": vectors(2, F64, 10_000_000),
        "density_2d": vectors(2, F32, 20_000_000),
    },
    "contract": {
        "linear_gelu": lambda d: (d.normal(F32, d.rows(8000), 256), d.normal(F32, 256, 1024) / 16, d.normal(F32, 1024)),
        "nearest_centroid": lambda d: (d.normal(F32, d.rows(100_000), 32), d.normal(F32, 256, 32)),
        "rbf_predict": lambda d: (d.normal(F32, d.rows(6000), 16), d.normal(F32, 5000, 16), d.normal(F32, 5000)),
        "attention": lambda d: tuple(d.normal(F32, 1, 8, d.rows(1500), 64) for _ in "qkv"),
        "linear_cross_entropy": linear_cross_entropy,
    },
    "graph": {"gcn": gcn, "gat": gat, "edge_max": edge_max, "pagerank_step": pagerank_step},
}
MAKERS = {name: maker for family in (FAMILIES | assorted_inputs.FAMILIES).values() for name, maker in family.items()}
GROUPS = FAMILIES | assorted_inputs.FAMILIES
GROUPS["assorted"] = [name for family in assorted_inputs.FAMILIES.values() for name in family]

MULTIPLY_ADDS = {
    "linear_gelu": lambda x, w, bias: len(x) * w.size,
    "nearest_centroid": lambda points, centroids: len(points) * centroids.size,
    "rbf_predict": lambda x, support, weight: len(x) * support.size,
    "attention": lambda q, k, v: 2 * q.size * k.shape[-2],
    "linear_cross_entropy": lambda x, w, label: len(x) * w.size,
    "rectified_fir": lambda signal, taps: signal.size * taps.size,
    "covariance": lambda returns: returns.size * (returns.shape[1] + 1) // 2,
    "beam_power": lambda snapshots, steering: len(snapshots) * steering.size,
    "quantized_search": lambda queries, codes: len(queries) * codes.size,
}
"""For the programs that their products bound, in the dtype of the first argument."""


def make(name, seed=0, scale=1.0):
    return MAKERS[name](Draw(seed, scale))


def expand(words):
    """The programs that these names of programs and families stand for."""
    return [name for word in words for name in GROUPS.get(word, [word])]
