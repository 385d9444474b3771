#!/usr/bin/env python3
"""Time unmodified PyTorch models under `torch.compile`, beside eager mode and Inductor, and fail on a missed target.

Each engine runs in a process of its own, and each pretrained model with empty caches.
Times are the least of several, in ms.
"""

import argparse
import json
import statistics
import sys
import tempfile
import warnings

import inputs
import measuring
import numpy as np
import run
import torch

ENGINES = ("onepass", "eager", "inductor")
VERTICES, EDGES, FEATURES, HEADS = 20_000, 320_000, 64, 4
LAYERS = ("GCNConv", "GATConv", "GATv2Conv", "SAGEConv", "GINConv", "TransformerConv")
ATTENTION = ("GATConv", "GATv2Conv", "TransformerConv")
PRETRAINED = {
    "sentence-transformers/all-MiniLM-L6-v2": ("AutoModel", (8, 128)),
    "distilbert/distilgpt2": ("AutoModelForCausalLM", (1, 128)),
    "microsoft/resnet-50": ("AutoModelForImageClassification", (4, 3, 224, 224)),
}
LAYER_SPEED, ATTENTION_MEMORY, MODEL_SPEED, COMPILE_SPEED = 2, 3, 0.95, 3
TIGHT_HEAP = "glibc.malloc.mmap_threshold=65536"
"""It gives large blocks back at once, so that the memory in use is what is resident."""
MOST_OVERHEAD = 1.15
"""A program's time through PyTorch, over its time through NumPy."""


def graph_layer(name, features, heads):
    from torch_geometric import nn

    if name == "GINConv":
        linear = [torch.nn.Linear(features, features) for _ in range(2)]
        return nn.GINConv(torch.nn.Sequential(linear[0], torch.nn.ReLU(), linear[1]))
    if name in ATTENTION:
        return getattr(nn, name)(features, features // heads, heads=heads)
    return getattr(nn, name)(features, features)


def compiled(model, engine):
    return model if engine == "eager" else torch.compile(model, backend=engine)


def timed(call, budget):
    """`mb` is the growth of the peak resident memory after compiling, from a heap and a pool with nothing to spare."""
    first = measuring.seconds(call)
    growth = measuring.watch_memory()
    least = min(measuring.times(call, budget))
    megabytes = growth() / measuring.MB
    sample = [x.detach().flatten()[:: x.numel() // 999 + 1].tolist() for x in call()]
    return {"ms": 1e3 * least, "compile_s": first - least, "mb": megabytes, "sample": sample}


def training_step(name, engine, budget):
    draw = inputs.Draw(0, 1)
    edges = torch.from_numpy(np.stack(draw.edges(VERTICES, EDGES)))
    x, target = (torch.from_numpy(draw.normal(np.float32, VERTICES, FEATURES)) for _ in range(2))
    layer = graph_layer(name, FEATURES, HEADS)
    model, leaves = compiled(layer, engine), [x.requires_grad_(), *layer.parameters()]

    def step():
        out = model(x, edges)
        return [out.detach(), *torch.autograd.grad(out, leaves, target, materialize_grads=True)]

    return timed(step, budget)


def inference(name, engine, budget):
    import transformers

    transformers.logging.disable_progress_bar()
    kind, shape = PRETRAINED[name]
    model = compiled(getattr(transformers, kind).from_pretrained(name).eval(), engine)
    if len(shape) == 2:
        mask = torch.arange(shape[1]) < torch.linspace(shape[1], shape[1] // 2, shape[0])[:, None]
        given = {"input_ids": torch.randint(1000, 20_000, shape), "attention_mask": mask.long()}
    else:
        given = {"pixel_values": torch.randn(shape)}
    with torch.no_grad():
        return timed(lambda: [model(**given)[0]], budget)


def work(function, names, engine, budget):
    warnings.simplefilter("ignore")
    for name in names:
        torch.compiler.reset()
        torch.manual_seed(0)
        yield name, globals()[function](name, engine, budget)


def in_subprocesses(function, names, engines, budget, caches, **variables):
    """For each name, each engine's figures. An engine does them all in one process."""
    variables |= {name: f"{caches}/{name}" for name in ("TORCHINDUCTOR_CACHE_DIR", "ONEPASS_CACHE_DIR")}
    found = {}
    for engine in engines if names else ():
        env = measuring.environment(is_peer=engine != "onepass", binds_threads=True) | variables
        found[engine] = measuring.python(
            __file__, "--worker", json.dumps([function.__name__, names, engine, budget]), env=env
        )
    return {name: {engine: found[engine][name] for engine in engines} for name in names}


def agree(runs):
    """To a thousandth of each result's largest value. A gradient that is zero in theory is only rounding errors."""
    pairs = [
        tuple(map(np.array, pair)) for pair in zip(runs["onepass"]["sample"], runs["eager"]["sample"], strict=True)
    ]
    noise = 1e-5 * max(abs(want).max() for _, want in pairs)
    return all(abs(got - want).max() <= 1e-3 * abs(want).max() + noise for got, want in pairs)


def show(title, runs, key, need=None):
    """Print a row. Gives the better peer's figure over ours, or 0 if our answer is wrong."""
    figures = {engine: found[key] for engine, found in runs.items() if key != "compile_s" or engine != "eager"}
    ratio = min(figure for engine, figure in figures.items() if engine != "onepass") / figures["onepass"]
    verdict = "WRONG" if not agree(runs) else "" if need is None else "ok" if ratio >= need else "MISSED"
    cells = "".join(f"{figures[engine]:10.1f}" if engine in figures else f"{'-':>10}" for engine in ENGINES)
    print(f"{title:40}{key:>10}{cells}{ratio:7.2f}{need or '':>7}  {verdict}", flush=True)
    return ratio * (verdict != "WRONG")


def check_layers(names, engines, budget):
    with tempfile.TemporaryDirectory() as caches:
        timings = in_subprocesses(training_step, names, engines, budget, caches)
        ratios = [show(name, runs, "ms") for name, runs in timings.items()]
        attention = [name for name in names if name in ATTENTION]
        sizes = in_subprocesses(training_step, attention, engines, 0, caches, GLIBC_TUNABLES=TIGHT_HEAP)
    for name, runs in sizes.items():
        yield show(name, runs, "mb", ATTENTION_MEMORY) >= ATTENTION_MEMORY
    if ratios:
        mean = statistics.geometric_mean(ratios) if all(ratios) else 0
        print(f"{'geometric mean':80}{mean:7.2f}{LAYER_SPEED:7}  {'ok' if mean >= LAYER_SPEED else 'MISSED'}")
        yield mean >= LAYER_SPEED


def check_pretrained(names, engines, budget):
    for name in names:
        with tempfile.TemporaryDirectory() as caches:
            runs = in_subprocesses(inference, [name], engines, budget, caches)[name]
        yield show(name, runs, "ms", MODEL_SPEED) >= MODEL_SPEED
        if "inductor" in runs:
            yield show(name, runs, "compile_s", COMPILE_SPEED) >= COMPILE_SPEED


def check_programs():
    options = argparse.Namespace(seed=0, scale=1.0, seconds=1.0, device="cpu", stock_heap=False, cold=False)
    names = [name for family in inputs.FAMILIES.values() for name in family]
    with tempfile.TemporaryDirectory() as folder:
        results = {engine: run.in_subprocess(engine, names, options, folder) for engine in ("onepass-torch", "onepass")}
    missed = [
        name for name, ratio in run.report(results, names, "onepass-torch", "ms").items() if ratio < 1 / MOST_OVERHEAD
    ]
    print(f"MISSED: {', '.join(missed)}" if missed else "ok")
    return not missed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"layers, pretrained, programs, or any of: {', '.join([*LAYERS, *PRETRAINED])}"
    )
    parser.add_argument("--seconds", type=float, default=2.0, help="for timing each model")
    parser.add_argument("--no-inductor", action="store_true", help="for a quick look; it flatters the ratios")
    parser.add_argument("--worker", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        print(json.dumps(dict(work(*options.worker))))
        return 0
    if unknown := set(options.names) - {"layers", "pretrained", "programs", *LAYERS, *PRETRAINED}:
        parser.error(f"unknown: {', '.join(unknown)}")
    engines, verdicts = ENGINES[:2] if options.no_inductor else ENGINES, []
    print(f"{'':40}{'unit':>10}{''.join(f'{engine:>10}' for engine in ENGINES)}{'ratio':>7}{'need':>7}")
    for group, members, check in (("layers", LAYERS, check_layers), ("pretrained", PRETRAINED, check_pretrained)):
        names = [name for name in members if not options.names or {name, group} & set(options.names)]
        verdicts += check(names, engines, options.seconds)
    if not options.names or "programs" in options.names:
        verdicts.append(check_programs())
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
