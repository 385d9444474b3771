#!/usr/bin/env python3
"""Time bfloat16 programs and PyTorch Geometric's training steps on a GPU, beside eager mode and Inductor.

Times are the least of several, in ms. Memory is the peak of PyTorch's allocator beyond the arguments, in MB.
"""

import argparse
import sys
from functools import partial

import inputs
import numpy as np
import programs_torch
import torch
from measuring import MB, times
from models import ENGINES, FEATURES, HEADS, compiled, graph_layer

VERTICES, EDGES = 62_500, 1_000_000
"""At a scale of 1."""
LAYERS = ("GATConv", "GATv2Conv")
LAYER_SPEED = LAYER_MEMORY = 3


def program(name, engine, options, dtype):
    """Its arguments are rounded to bfloat16 whatever the dtype, so that a wider run can judge the others."""

    def converted(array):
        tensor = torch.from_numpy(array).to(options.device)
        return tensor.bfloat16().to(dtype) if tensor.is_floating_point() else tensor

    args = [converted(x) if isinstance(x, np.ndarray) else x for x in inputs.make(name, scale=options.scale)]
    return partial(compiled(getattr(programs_torch, name), engine), *args)


def training_step(name, engine, options, dtype):
    torch.manual_seed(0)
    draw = inputs.Draw(0, options.scale)
    edges = torch.from_numpy(np.stack(draw.edges(draw.rows(VERTICES), draw.rows(EDGES)))).to(options.device)
    x, target = torch.randn(2, draw.rows(VERTICES), FEATURES).to(options.device, dtype)
    layer = graph_layer(name, FEATURES, HEADS).to(options.device, dtype)
    model, leaves = compiled(layer, engine), [x.requires_grad_(), *layer.parameters()]

    def step():
        out = model(x, edges)
        return out.detach(), *torch.autograd.grad(out, leaves, target, materialize_grads=True)

    return step


def flat(results):
    return torch.cat([x.flatten().cpu().float() for x in (results if isinstance(results, tuple) else [results])])


def measure(call, want, device):
    """(ms, MB, relative error)"""
    module = torch.get_device_module(device)

    def finished():
        call()
        module.synchronize()

    got = flat(call())
    error = float((got - want).norm() / want.norm()) if got.shape == want.shape else np.inf
    least, megabytes = min(times(finished, 0.3)), np.nan
    if device == "cuda":
        module.reset_peak_memory_stats()
        before = module.memory_allocated()
        finished()
        megabytes = (module.max_memory_allocated() - before) / MB
    return 1e3 * least, megabytes, error


def compare(make, name, dtype, options):
    """Print a row. Gives the better peer's time and memory over ours, or zeros if we err over twice as much as one."""
    want, runs = flat(make(name, "eager", options, torch.float32)()), {}
    for engine in options.engines:
        torch.compiler.reset()
        runs[engine] = measure(make(name, engine, options, dtype), want, options.device)
    ours, peers = np.array(runs["onepass"]), np.array([run for engine, run in runs.items() if engine != "onepass"])
    is_right = ours[2] <= 2 * peers[:, 2].max() + 1e-4
    speed, memory = peers.min(axis=0)[:2] / ours[:2]
    cells = "".join(f"  {engine} {ms:.3f} ms {mb:.0f} MB" for engine, (ms, mb, _) in runs.items())
    print(f"{name:22}{dtype!s:15}{speed:6.2f}x{memory:6.2f}x{cells}{'' if is_right else '  WRONG'}", flush=True)
    return (speed, memory) if is_right else (0, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", help=f"{', '.join(LAYERS)}, or the programs and families of run.py")
    parser.add_argument("--scale", type=float, default=4)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="cpu only tries this script out")
    parser.add_argument("--engines", nargs="+", default=ENGINES, choices=ENGINES, help="onepass, and at least one peer")
    options, verdicts = parser.parse_args(), []
    for name in inputs.expand(options.names):
        if name in LAYERS:
            speed, memory = compare(training_step, name, torch.float32, options)
            verdicts.append(speed >= LAYER_SPEED and memory >= LAYER_MEMORY)
        speed, _ = compare(training_step if name in LAYERS else program, name, torch.bfloat16, options)
        verdicts.append(speed > 0)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
