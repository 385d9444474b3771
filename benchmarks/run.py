#!/usr/bin/env python3
"""Time onepass beside its peers, and check every answer against a float64 run.

Each engine runs in a process of its own, so that no thread pool spins against another's.
Times are medians in ms and include allocating the result. The ratio is best peer / subject.

Peers run at their best: glibc keeps freed memory for them, on huge pages. Without that, page
faults are most of their time (`--stock-heap` shows it). onepass always runs with its defaults.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import engines
import inputs
import numpy as np

WARM_HEAP = (
    "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184:glibc.malloc.hugetlb=1:glibc.malloc.arena_max=1"
)


def on_host(part):
    if hasattr(part, "cpu"):
        return np.asarray(part.cpu())
    return part.get() if hasattr(part, "get") else np.asarray(part)


def arrays(result):
    return [on_host(part) for part in (result if isinstance(result, tuple) else (result,))]


def finished(call, device):
    """The same call, returning only when the device has done its work."""
    if device == "cpu":
        return call
    from cupy.cuda.runtime import deviceSynchronize

    return lambda: (call(), deviceSynchronize())[0]


def agrees(got, want, tolerance):
    """Loose enough for float32 against float64; `tests/conformance` is the strict check."""
    if got.shape != want.shape:
        if got.ndim != 1 or want.ndim != 1 or abs(len(got) - len(want)) > 1e-6 * len(want):
            return False
        # A filter may keep or drop the few values that round across its threshold.
        got, want = got[:1000], want[:1000]
    if want.dtype.kind == "i":
        return np.isclose(got, want, rtol=1e-3, atol=2 if want.ndim != 1 else 0).mean() > 0.999
    return np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want)


def reference(name, args, options):
    path = Path(options.folder, f"{name}.npz")
    if not path.exists():
        wide = engines.converted(args, lambda a: a.astype(np.float64) if a.dtype.kind == "f" else a)
        oracle = engines.ENGINES["numpy" if options.device == "cpu" else "torch"]
        np.savez(path, *arrays(oracle(name, wide, options.device)()))
    return list(np.load(path).values())


def measure(engine, name, options):
    args = inputs.make(name, options.seed, options.scale)
    try:
        call = finished(engines.ENGINES[engine](name, args, options.device), options.device)
        start = time.perf_counter()
        call()
        first = time.perf_counter() - start
    except Exception as error:
        return {"skipped": f"{type(error).__name__}: {error}"[:200]}
    call()
    times = []
    while len(times) < 3 or (sum(times) < options.seconds and len(times) < 10_000):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    got, want = arrays(call()), reference(name, args, options)
    single = any(getattr(arg, "dtype", None) in (np.float32, np.uint8) for arg in args)
    right = len(got) == len(want) and all(
        agrees(g, w, 1e-4 if single else 1e-10) for g, w in zip(got, want, strict=True)
    )
    time.sleep(0.2)  # Let the BLAS threads that computed the reference go idle.
    return {"ms": 1e3 * statistics.median(times), "first_ms": 1e3 * first, "right": bool(right)}


def in_subprocess(engine, names, options, folder):
    command = [sys.executable, __file__, *names, "--worker", engine, "--folder", folder]
    command += [f"--{key}={getattr(options, key)}" for key in ("seed", "scale", "seconds", "device")]
    env = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    if engine in engines.OPENMP:
        env["OMP_PROC_BIND"] = "true"  # Some kernels stack spinning threads on one core, which is unfair to them.
    if engine in engines.PEERS and not options.stock_heap:
        env["GLIBC_TUNABLES"] = WARM_HEAP
    env["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if options.cold:
        env["TRITON_CACHE_DIR"] = f"{folder}/{engine}-triton"
        env |= {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor", "ONEPASS_CACHE_DIR": f"{folder}/onepass"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    found = dict(json.loads(line[1:]) for line in done.stdout.splitlines() if line.startswith("\0"))
    return {name: found.get(name, {"skipped": f"exit {done.returncode}: {done.stderr[-200:]}"}) for name in names}


def cell(result, key):
    if key not in result:
        return "-"
    return f"{result[key]:.{3 if result[key] < 1 else 1}f}" + ("" if result["right"] else "!")


def report(results, names, subject, key):
    """Print one table; return the subject's ratio for each program, 0 where it failed or was wrong."""
    print(f"{key:22}" + "".join(f"{engine:>14}" for engine in results) + f"{'ratio':>8}")
    ratios = {}
    for name in names:
        row = {engine: found[name] for engine, found in results.items()}
        peers = [r[key] for engine, r in row.items() if engine != subject and r.get("right")]
        ours = row.get(subject, {})
        ratios[name] = min(peers) / ours[key] if peers and ours.get("right") else 0.0
        print(f"{name:22}" + "".join(f"{cell(r, key):>14}" for r in row.values()) + f"{ratios[name]:8.2f}")
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"programs, or families: {', '.join(inputs.FAMILIES)}")
    parser.add_argument("--subject", default="onepass", choices=engines.ENGINES)
    parser.add_argument("--peers", help="comma-separated; by default every peer of the device")
    parser.add_argument("--device", default="cpu", choices=engines.PEERS_ON)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=0.7, help="timing budget per program and engine")
    parser.add_argument("--cold", action="store_true", help="use empty compile caches, and show first-call times")
    parser.add_argument("--stock-heap", action="store_true", help="leave the peers' allocator as installed")
    parser.add_argument("--need", type=float, default=0.0, help="fail below this geometric mean")
    parser.add_argument("--floor", type=float, default=0.0, help="fail if any program is below this ratio")
    parser.add_argument("--json", type=Path, help="also write every figure here")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    parser.add_argument("--folder", help=argparse.SUPPRESS)
    options = parser.parse_args()
    names = inputs.expand(options.names or inputs.FAMILIES)

    if options.worker:
        for name in names:
            print("\0" + json.dumps([name, measure(options.worker, name, options)]), flush=True)
        return 0

    with tempfile.TemporaryDirectory() as folder:
        peers = options.peers or engines.PEERS_ON[options.device]
        order = dict.fromkeys([*peers.split(","), options.subject])
        results = {engine: in_subprocess(engine, names, options, folder) for engine in order}
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    if options.cold:
        report(results, names, options.subject, "first_ms")
    ratios = report(results, names, options.subject, "ms")
    print("('-': no such form, or not installed; '!': wrong answer, not counted)")
    for name, result in results[options.subject].items():
        if "skipped" in result:
            print(f"{name}: {result['skipped']}")
    worst = min(ratios, key=ratios.get)
    mean = statistics.geometric_mean(ratios.values()) if ratios[worst] else 0.0
    print(f"{options.subject} against the best peer: geometric mean {mean:.2f}x, worst {ratios[worst]:.2f}x ({worst})")
    return 0 if ratios[worst] > options.floor and mean >= options.need else 1


if __name__ == "__main__":
    sys.exit(main())
