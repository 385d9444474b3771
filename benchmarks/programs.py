"""The benchmark programs: plain NumPy, written as users write it."""

import numpy as np

# Elementwise chains and views


def axpby(a, b):
    return 2.0 * a + 3.0 * b


def normal_cdf(d):
    k = 1.0 / (1.0 + 0.2316419 * np.abs(d))
    poly = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
    tail = 0.3989422804014327 * np.exp(-0.5 * d * d) * poly
    return np.where(d > 0, 1.0 - tail, tail)


def black_scholes(spot, strike, years, rate, vol):
    spread = vol * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + 0.5 * vol * vol) * years) / spread
    discounted = strike * np.exp(-rate * years)
    call = spot * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
    return call, call - spot + discounted


def haversine(lat1, lon1, lat2, lon2):
    h = np.sin((lat2 - lat1) / 2) ** 2 + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371.0 * np.arcsin(np.sqrt(h))


def adam(p, g, m, v, lr):
    m = 0.9 * m + 0.1 * g
    v = 0.999 * v + 0.001 * g * g
    return p - lr * m / (np.sqrt(v) + 1e-8), m, v


def heat_step(u):
    new = u.copy()
    new[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return new


def transpose_mix(x, y, bias):
    return np.tanh((2 * x).T * y + bias).reshape(-1, 64) + 1


# Reductions


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def add_layernorm(x, residual, gain, bias):
    h = x + residual
    centred = h - h.mean(axis=-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5) * gain + bias


def standardize(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def error_summary(prediction, truth):
    error = np.abs(prediction - truth)
    return error.mean(), np.sqrt((error * error).mean()), error.max(), (error > 2).sum()


def nbody(position, mass):
    offset = position[None, :, :] - position[:, None, :]
    r2 = (offset * offset).sum(axis=-1) + 0.01
    return (offset * (mass / (r2 * np.sqrt(r2)))[:, :, None]).sum(axis=1)


# Scans, filters and histograms


def select_events(px, py):
    pt = np.sqrt(px * px + py * py)
    return pt[(pt > 1.0) & (px > -0.5)]


def max_drawdown(shocks):
    price = np.exp(np.cumsum(0.0002 + 0.01 * shocks, axis=1))
    return (1 - price / np.maximum.accumulate(price, axis=1)).max(axis=1)


def binned_moments(x, y):
    bins = np.clip((x + 4) * 32, 0, 255).astype(np.int64)
    return np.bincount(bins, minlength=256), np.bincount(bins, y, 256), np.bincount(bins, y * y, 256)


def density_2d(x, y):
    row = np.clip((x + 4) * 16, 0, 127).astype(np.int64)
    column = np.clip((y + 4) * 16, 0, 127).astype(np.int64)
    return np.bincount(row * 128 + column, minlength=128 * 128).reshape(128, 128)


# Matrix products with post-ops


def linear_gelu(x, w, bias):
    h = x @ w + bias
    return 0.5 * h * (1 + np.tanh(0.7978845608 * (h + 0.044715 * h * h * h)))


def nearest_centroid(points, centroids):
    d2 = (points * points).sum(axis=1)[:, None] - 2 * (points @ centroids.T) + (centroids * centroids).sum(axis=1)
    return d2.argmin(axis=1), d2.min(axis=1)


def rbf_predict(x, support, weight):
    d2 = (x * x).sum(axis=1)[:, None] - 2 * (x @ support.T) + (support * support).sum(axis=1)
    return np.exp(-0.05 * d2) @ weight


def attention(q, k, v):
    return softmax(q @ k.swapaxes(-1, -2) * 0.125) @ v


def linear_cross_entropy(x, w, label):
    logits = x @ w.T
    top = logits.max(axis=1)
    log_sum = top + np.log(np.exp(logits - top[:, None]).sum(axis=1))
    return (log_sum - logits[np.arange(len(label)), label]).mean()


# Message passing on graphs (edges arrive unsorted)


def gcn(h, src, dst, norm):
    out = np.zeros_like(h)
    np.add.at(out, dst, h[src] * (norm[src] * norm[dst])[:, None])
    return np.maximum(out, 0)


def gat(h, a_src, a_dst, src, dst):
    score = a_src[src] + a_dst[dst]
    score = np.where(score > 0, score, 0.2 * score)
    top = np.full_like(a_dst, -np.inf)
    np.maximum.at(top, dst, score)
    weight = np.exp(score - top[dst])
    total = np.zeros_like(a_dst)
    np.add.at(total, dst, weight)
    out = np.zeros_like(h)
    np.add.at(out, dst, h[src] * (weight / total[dst])[:, :, None])
    return out


def edge_max(h, centre, src, dst):
    out = np.zeros_like(h)
    np.maximum.at(out, dst, np.maximum(h[src] - h[dst] + centre[dst], 0))
    return out


def pagerank_step(rank, degree, src, dst):
    inflow = np.bincount(dst, (rank / degree)[src], len(rank))
    new = 0.15 / len(rank) + 0.85 * inflow
    return new, np.abs(new - rank).sum()
