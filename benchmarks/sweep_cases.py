"""The grid that `sweep.py` times: small programs, by dtype, layout and shape.

A program's parameters say what it is given: `x` and `y` are arrays of the case's form, and the rest are in `OPERANDS`.
"""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from inputs import Draw

import onepass

BINS = 1000
WIDTHS = {"n2": 2, "n3": 3, "n7": 7, "tall": 50}
HEIGHTS = {"3n": 3, "wide": 50}


class Case(NamedTuple):
    interface: str
    name: str
    dtype: str
    layout: str
    shape: str
    size: int
    program: Callable
    baseline: Callable
    """The same in plain NumPy."""

    def __str__(self):
        return f"{self.interface}/{self.name}/{self.dtype}/{self.layout}/{self.shape}/{self.size:.0e}".replace("+0", "")

    def arguments(self):
        draw, shape = Draw(0, 1), shape_of(self.shape, self.size)

        def like(*shape):
            return array(draw, self.dtype, self.layout, shape)

        return [OPERANDS[name](draw, like, shape) for name in inspect.signature(self.baseline).parameters]

    def multiply_adds(self, args):
        return args[0].size * args[1].shape[1] if self.name.startswith("matmul") else 0


def shape_of(name, size):
    if name in WIDTHS:
        return max(2, size // WIDTHS[name]), WIDTHS[name]
    if name in HEIGHTS:
        return HEIGHTS[name], max(2, size // HEIGHTS[name])
    return {"flat": (size,), "square": (round(size**0.5),) * 2, "cube": (round(size ** (1 / 3)),) * 3}[name]


def array(draw, dtype, layout, shape):
    """In layout C, F, or S: every second element along the last axis. Half of the values are positive."""
    stored = {"C": shape, "F": shape[::-1], "S": (*shape[:-1], 2 * shape[-1])}[layout]
    kind = np.dtype(dtype).kind
    if kind == "c":
        values = draw.complex(dtype, *stored)
    elif kind == "f":
        values = draw.normal(np.dtype(dtype), *stored)
    else:
        values = draw.rng.integers(-100, 100, stored, np.int8)
        values = (np.maximum(values, 0) if kind == "u" else values).astype(dtype)
    return {"C": values, "F": values.T, "S": values[..., ::2]}[layout]


OPERANDS = {
    "x": lambda draw, like, shape: like(*shape),
    "y": lambda draw, like, shape: like(*shape),
    "row": lambda draw, like, shape: like(shape[-1]),
    "column": lambda draw, like, shape: like(shape[0]),
    "w": lambda draw, like, shape: like(shape[-1], min(shape[-1], 256)),
    "bins": lambda draw, like, shape: draw.rng.integers(0, BINS, shape[0]),
    "index": lambda draw, like, shape: draw.rng.integers(0, shape[0], shape[0]),
    "src": lambda draw, like, shape: draw.rng.integers(0, shape[0], 4 * shape[0]),
    "dst": lambda draw, like, shape: draw.edges(shape[0], 4 * shape[0])[1],
}


def scattered(ufunc, index, values, count):
    out = np.zeros((count, *values.shape[1:]), values.dtype)
    ufunc.at(out, index, values)
    return out


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def along(method, axis):
    return lambda x: getattr(x, method)(axis=axis)


def any_along(axis):
    return lambda x: (x > 3).any(axis=axis)


# Forms are dtype/layout/shape. Each list varies one or two of the three at a time.
FLAT = "f4/C/flat f8/C/flat i1/C/flat f8/S/flat"
DTYPES = f"{FLAT} u1/C/flat i4/C/flat c8/C/flat"
FLOATS = "f4/C/flat f8/C/flat f4/S/flat"
MATRICES = "f4/C/square f8/F/square u1/C/square f4/C/n3 f8/C/n2 f4/C/3n"
AXES = "f4/C/square f8/F/tall f4/S/square i1/C/square f8/C/n2 f4/C/n3 f8/C/n7 f4/C/tall f4/C/3n"
ROWS = "f8/C/flat f4/C/n3 f4/C/tall f8/F/n7"
FACTORS = "f4/C/square f8/F/square f4/C/n3 f8/C/tall c8/C/tall"

OPERATIONS = {
    "copy": (lambda x: x.copy(), "f4/C/flat u1/C/flat f8/S/flat f4/F/square f4/F/n3"),
    "cast": (lambda x: x.astype(np.float32), "f8/C/flat u1/C/flat i2/S/flat"),
    "add": (lambda x, y: x + y, f"{DTYPES} f4/F/square f4/S/n3"),
    "multiply_add": (lambda x, y: x * y + x, DTYPES),
    "add_row": (lambda x, row: x + row, MATRICES),
    "add_column": (lambda x, column: x + column[:, None], MATRICES),
    "where": (lambda x, y: np.where(x > y, x, y), FLAT),
    "floor_divide": (lambda x: x // 7, "i1/C/flat i4/C/flat i8/C/flat f4/C/flat"),
    "abs": (lambda x: np.abs(x), "c8/C/flat c16/C/flat"),
    "exp": (lambda x: np.exp(x), f"{FLOATS} c8/C/flat"),
    "log": (lambda x: np.log(x * x + 1), FLOATS),
    "sin": (lambda x: np.sin(x), FLOATS),
    "tanh": (lambda x: np.tanh(x), FLOATS),
    "power": (lambda x, y: np.abs(x) ** y, FLOATS),
    "transpose": (lambda x: x.T.copy(), f"{MATRICES} f4/C/cube"),
    "add_transposed": (lambda x, y: x + y.T, "f4/C/square u1/C/square c16/C/square"),
    "reverse": (lambda x: x[::-1] + 1, FLAT),
    "diff": (lambda x: np.diff(x), "f4/C/flat f8/C/n7 f4/F/square"),
    "concatenate": (lambda x, y: np.concatenate((x, y), axis=-1), f"f4/C/flat {MATRICES}"),
    "pad": (lambda x: np.pad(x, 1), MATRICES),
    "roll": (lambda x: np.roll(x, 1, axis=-1), f"f4/C/flat {MATRICES}"),
    **{method: (along(method, None), FLAT) for method in ("sum", "max", "argmax", "var", "cumsum")},
    **{
        f"{method}{axis}": (along(method, axis), AXES)
        for method in ("sum", "max", "argmax", "var", "cumsum")
        for axis in (0, 1)
    },
    **{f"{method}_middle": (along(method, 1), "f4/C/cube f8/F/cube") for method in ("sum", "argmax")},
    "any": (any_along(None), FLAT),
    **{f"any{axis}": (any_along(axis), MATRICES) for axis in (0, 1)},
    "dot": (lambda x, y: (x * y).sum(), DTYPES),
    "softmax": (softmax, "f4/C/square f4/F/square f4/C/n3 f8/C/n7 f4/C/3n"),
    "filter": (lambda x: x[x > 0], FLAT),
    "filter_rows": (lambda x: x[x[:, 0] > 0], "f4/C/n3 f8/C/tall"),
    "nonzero": (lambda x: np.nonzero(x > 0), "f4/C/flat u1/C/square"),
    "bincount": (lambda bins: np.bincount(bins, minlength=BINS), "i8/C/flat"),
    "bincount_bytes": (lambda x: np.bincount(x, minlength=256), "u1/C/flat u1/S/flat"),
    "bincount_weights": (lambda bins, x: np.bincount(bins, x, BINS), "f8/C/flat"),
    "histogram": (lambda x: np.histogram(x, 100, (-4, 4))[0], FLOATS),
    "gather": (lambda x, index: x[index], f"{ROWS} u1/C/flat"),
    "scatter": (lambda x, index: scattered(np.add, index, x, len(x)), ROWS),
    "scatter_max": (lambda x, bins: scattered(np.maximum, bins, x, BINS), ROWS),
    "matvec": (lambda x, row: x @ row, FACTORS),
    "vecmat": (lambda x, column: column @ x, FACTORS),
    "matmul": (lambda x, w: x @ w, FACTORS),
    "matmul_relu": (lambda x, w: np.maximum(x @ w, 0), "f4/C/square f8/C/tall"),
}

PIPELINES = {
    "add": (lambda x, y: x + y, "f4/C/flat"),
    "formula": (lambda x, y: np.exp(-(x * x + y * y) / 2) * (1 + 0.5 * x), "f4/C/flat f8/F/square"),
    "sum": (lambda x: x.sum(), "f4/C/flat"),
    "softmax": (softmax, "f4/C/square f4/C/n7"),
    "centre": (lambda x: x - x.mean(axis=0), "f8/C/tall"),
    "cumsum": (lambda x, y: np.cumsum(x * y), "f8/C/flat"),
    "gather": (lambda x, index: 2 * x[index], "f4/C/tall"),
    "matmul_tanh": (lambda x, w: np.tanh(x @ w), "f4/C/tall"),
}
"""For the interfaces that share their kernels with `jit`."""


def compose(first, second):
    return first[0] * second[0], first[1] * second[0] + second[1]


def smooth(level, x):
    level = 0.9 * level + 0.1 * x
    return level, level


def smoothed(x):
    level, out = np.zeros_like(x[0]), np.empty_like(x)
    for step in range(len(x)):
        level, out[step] = smooth(level, x[step])
    return out


def extremes(first, second):
    return np.minimum(first[0], second[0]), np.maximum(first[1], second[1])


def neighbour_sum(v):
    return v.in_edges.sum(v.in_edges.src.x)


def steepest_rise(v):
    return np.maximum(v.in_edges.max(v.in_edges.src.x - v.x), 0)


def softmax_gradient(x, y):
    p = softmax(x)
    return p * (y - (p * y).sum(axis=-1, keepdims=True))


# Each of these has the program, its forms, and the same in plain NumPy.
OPERATORS = {
    "reduce": (lambda x: onepass.reduce(np.add, 0, x), ROWS, lambda x: x.sum(axis=0)),
    "reduce_pair": (
        lambda x: onepass.reduce(extremes, (np.inf, -np.inf), (x, x)),
        ROWS,
        lambda x: (x.min(axis=0), x.max(axis=0)),
    ),
    "scan": (lambda x: onepass.scan(np.maximum, -np.inf, x), ROWS, lambda x: np.maximum.accumulate(x)),
    "scan_pair": (lambda x: onepass.scan(compose, (1.0, 0.0), (0.9, 0.1 * x))[1], "f8/C/square f4/C/wide", smoothed),
    "scatter": (
        lambda x, index: onepass.scatter(np.add, 0, x, index, x),
        ROWS,
        lambda x, index: x + scattered(np.add, index, x, len(x)),
    ),
    "fold": (lambda x: onepass.fold(smooth, np.zeros_like(x[0]), x)[1], "f8/C/square f4/F/square f4/C/wide", smoothed),
}
VERTEX_PROGRAMS = {
    "sum": (neighbour_sum, ROWS, lambda x, src, dst: scattered(np.add, dst, x[src], len(x))),
    "max": (steepest_rise, ROWS, lambda x, src, dst: scattered(np.maximum, dst, x[src] - x[dst], len(x))),
}
LOSSES = {
    "squares": (lambda x, y: ((x - y) ** 2).sum(), FLOATS, lambda x, y: 2 * (x - y)),
    "softmax": (lambda x, y: (softmax(x) * y).sum(), "f4/C/square f8/C/n7", softmax_gradient),
    "bias": (lambda row, x: np.tanh(x + row).sum(), "f4/C/tall", lambda row, x: (1 - np.tanh(x + row) ** 2).sum(0)),
    "gather": (
        lambda x, y, index: (x[index] * y).sum(),
        "f8/C/flat f4/C/tall",
        lambda x, y, index: scattered(np.add, index, y, len(x)),
    ),
    "layer": (lambda w, x: np.tanh(x @ w).sum(), "f4/C/tall", lambda w, x: x.T @ (1 - np.tanh(x @ w) ** 2)),
}
TABLES = {
    "jit": OPERATIONS,
    "lazy": PIPELINES,
    "operators": OPERATORS,
    "vertex": VERTEX_PROGRAMS,
    "grad": LOSSES,
    "torch": PIPELINES,
}


def cases(interface, sizes):
    for name, (program, forms, *baseline) in TABLES[interface].items():
        for form in forms.split():
            for size in sizes:
                yield Case(interface, name, *form.split("/"), size, program, *(baseline or [program]))
