#!/usr/bin/env python3
"""Measure products beside NumPy, and convolutions and 8-bit layers beside oneDNN. Fail if a figure misses its target.

Each side runs in a process of its own, as in `run.py`. Times are the least of several. Memory needs Linux's /proc.
"""

import argparse
import json
import sys
from functools import partial

import inputs
import measuring
import numpy as np
import programs
from numpy.lib.stride_tricks import sliding_window_view

import onepass

F32 = np.float32
MEMORY_RATIO, ONEDNN_RATIO = 10, 0.9
REDUCING = ("nearest_centroid", "rbf_predict", "attention", "linear_cross_entropy")
SHAPES = {
    "square": [(n, n, n) for n in (8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)],
    "tall": [(4096, 8, 8), (4096, 64, 64), (4096, 512, 64), (4096, 4096, 8), (1000, 333, 77)],
    "wide": [(8, 8, 4096), (64, 64, 4096), (32, 1024, 1024), (8, 4096, 4096), (4096, 8, 4096)],
    "deep": [(8, 4096, 8), (64, 4096, 64)],
    "batched": [(8, 8, 8, 8), (4096, 8, 8, 8), (256, 64, 64, 64), (8, 512, 512, 512)],
}
"""The batch if there is one, rows, depth and columns."""
CONVOLUTIONS = [
    (8, 64, 56, 64, 3, 1),
    (8, 128, 28, 128, 3, 1),
    (8, 256, 14, 256, 3, 1),
    (8, 512, 7, 512, 3, 1),
    (8, 3, 224, 64, 7, 2),
    (8, 256, 56, 64, 1, 1),
    (1, 64, 56, 64, 3, 1),
    (32, 16, 32, 32, 3, 1),
    (8, 128, 56, 128, 3, 2),
]
"""The batch, channels in, image side, channels out, filter side and stride."""
LINEAR_LAYERS = [(2048, 1024, 1024), (128, 768, 3072), (8000, 256, 256), (32, 1024, 1024)]
ZERO_IN, ZERO_OUT = 120, 128


def windows(x, side, stride, axes):
    padded = np.pad(x, [(side // 2,) * 2 if axis in axes else (0, 0) for axis in range(4)])
    steps = tuple(slice(None, None, stride if axis in axes else 1) for axis in range(4))
    return sliding_window_view(padded, (side, side), axes)[steps]


def channels_first(x, w, bias, stride):
    return np.maximum(
        np.einsum("ncyxij,ocij->noyx", windows(x, w.shape[2], stride, (2, 3)), w) + bias[:, None, None], 0
    )


def channels_last(x, w, bias, stride):
    return np.maximum(np.einsum("nyxcij,ijco->nyxo", windows(x, w.shape[0], stride, (1, 2)), w) + bias, 0)


def quantized_linear(x, w, scale, bias):
    total = (x.astype(np.int32) - ZERO_IN) @ w.astype(np.int32).T
    return np.clip(np.rint(total.astype(F32) * scale + bias) + ZERO_OUT, 0, 255).astype(np.uint8)


def bound(is_ours, function, *args, strict=True):
    return partial(onepass.jit(function, strict=strict) if is_ours else function, *args)


def reducing(is_ours, draw, name):
    return bound(is_ours, getattr(programs, name), *inputs.MAKERS[name](draw))


def product(is_ours, draw, kind, *sizes):
    *batch, rows, depth, columns = sizes
    a, b = draw.normal(F32, *batch, rows, depth), draw.normal(F32, *batch, depth, columns)
    call = bound(is_ours, lambda a, b: a @ b, a, b, strict=False)
    for _ in range(measuring.SETTLING_CALLS if is_ours else 0):
        call()
    return call


def convolution(is_ours, draw, layout, batch, channels, image, filters, side, stride):
    x, w = draw.normal(F32, batch, channels, image, image), draw.normal(F32, filters, channels, side, side)
    bias = draw.normal(F32, filters)
    if is_ours and layout == "NCHW":
        return bound(is_ours, channels_first, x, w, bias, stride)
    if is_ours:
        return bound(
            is_ours, channels_last, x.transpose(0, 2, 3, 1).copy(), w.transpose(2, 3, 1, 0).copy(), bias, stride
        )
    import torch

    form = torch.contiguous_format if layout == "NCHW" else torch.channels_last
    x, w = (torch.from_numpy(each).contiguous(memory_format=form) for each in (x, w))
    bias, order = torch.from_numpy(bias), (0, 1, 2, 3) if layout == "NCHW" else (0, 2, 3, 1)
    return lambda: torch.nn.functional.conv2d(x, w, bias, stride, side // 2).relu_().permute(order)


def linear_layer(is_ours, draw, rows, depth, columns):
    """oneDNN packs its weights outside the timing."""
    x, w = draw.integers(0, 256, (rows, depth), np.uint8), draw.integers(-128, 128, (columns, depth), np.int8)
    scale, bias = draw.uniform(1e-4, 3e-4, columns, F32), draw.normal(F32, columns)
    if is_ours:
        return bound(is_ours, quantized_linear, x, w, scale, bias)
    import torch

    x, w, scale, bias = map(torch.from_numpy, (x, w, scale, bias))
    weights = torch.ops.onednn.qlinear_prepack(w, [rows, depth]), scale, torch.zeros(columns, dtype=torch.long)
    return partial(
        torch.ops.onednn.qlinear_pointwise, x, 1.0, ZERO_IN, *weights, bias, 1.0, ZERO_OUT, None, "none", [], ""
    )


CHECKS = {
    "memory": (reducing, [(name,) for name in REDUCING]),
    "shapes": (product, [(kind, *sizes) for kind, shapes in SHAPES.items() for sizes in shapes]),
    "convolutions": (convolution, [(layout, *sizes) for sizes in CONVOLUTIONS for layout in ("NCHW", "NHWC")]),
    "quantized": (linear_layer, LINEAR_LAYERS),
}


def measure(check, is_ours, budget):
    """For each case, its figure, and a sample of its answer."""
    prepare, cases = CHECKS[check]
    for case in cases:
        call = prepare(is_ours, inputs.Draw(0, 1), *case)
        sample = measuring.sample(call())
        if check == "memory":
            growth = measuring.watch_memory()
            call()
            yield max(growth(), measuring.MB), sample  # The heap hides less than this.
        else:
            yield measuring.least_time(call, budget), sample


def in_subprocess(check, is_ours, budget):
    is_onednn = not is_ours and check in ("convolutions", "quantized")
    env = measuring.environment(is_peer=is_onednn, binds_threads=is_onednn)
    if check == "memory":
        env["GLIBC_TUNABLES"] = "glibc.malloc.mmap_threshold=131072"  # Freed arrays must not stay resident.
    return measuring.python(__file__, "--worker", json.dumps([check, is_ours, budget]), env=env)


def is_missed(check, ours, theirs):
    if check == "shapes":
        return measuring.is_slower(ours, theirs)
    return theirs / ours < (MEMORY_RATIO if check == "memory" else ONEDNN_RATIO)


def report(check, budget):
    """Print a table, and return how many of its rows miss."""
    unit, factor = ("MB", 1 / measuring.MB) if check == "memory" else ("ms", 1e3)
    print(f"{f'{check}, {unit}':32}{'onepass':>10}{'peer':>10}{'ratio':>8}")
    sides, misses = [in_subprocess(check, is_ours, budget) for is_ours in (True, False)], 0
    for case, (ours, got), (theirs, want) in zip(CHECKS[check][1], *sides, strict=True):
        is_right = measuring.samples_agree(got, want)
        verdict = "WRONG" if not is_right else "MISSED" if is_missed(check, ours, theirs) else ""
        print(
            f"{' '.join(map(str, case)):32}{factor * ours:10.3f}{factor * theirs:10.3f}{theirs / ours:8.2f}  {verdict}"
        )
        misses += bool(verdict)
    return misses


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(CHECKS)}; by default all")
    parser.add_argument("--seconds", type=float, default=0.2, help="to time each side of each case")
    parser.add_argument("--worker", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        print(json.dumps(list(measure(*options.worker))))
        return 0
    if unknown := set(options.names) - set(CHECKS):
        parser.error(f"unknown: {', '.join(unknown)}")
    misses = sum(report(check, options.seconds) for check in options.names or CHECKS)
    print(f"{misses} missed")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
