#!/usr/bin/env python3
"""Time onepass beside its peers, and check every answer against a float64 run.

Each engine runs in a process of its own, so that no thread pool spins against another's.
Times are medians in ms and include allocating the result. The ratio is best peer / subject.
'of limit' is the time that this machine needs for the arguments, results and products, over the subject's.

Peers run at their best: glibc keeps freed memory for them, on huge pages. Without that, page
faults are most of their time (`--stock-heap` shows it). onepass always runs with its defaults.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import engines
import inputs
import machine
import numpy as np
from measuring import all_agree, arrays, environment, seconds, times, widened


def finished(call, device):
    """The same call, returning only when the device has done its work."""
    if device == "cpu":
        return call
    from cupy.cuda.runtime import deviceSynchronize

    return lambda: (call(), deviceSynchronize())[0]


def reference(name, args, options):
    path = Path(options.folder, f"{name}.npz")
    if not path.exists():
        wide = engines.converted(args, widened)
        oracle = engines.ENGINES["numpy" if options.device == "cpu" else "torch"]
        np.savez(path, *arrays(oracle(name, wide, options.device)()))
    return list(np.load(path).values())


def measure(engine, name, options):
    args = inputs.make(name, options.seed, options.scale)
    try:
        call = finished(engines.ENGINES[engine](name, args, options.device), options.device)
        first = seconds(call)
    except Exception as error:
        return {"skipped": f"{type(error).__name__}: {error}"[:200]}
    call()
    median = statistics.median(times(call, options.seconds))
    got, want = arrays(call()), reference(name, args, options)
    single = any(getattr(arg, "dtype", None) in (np.float32, np.complex64, np.uint8, np.int8, np.int16) for arg in args)
    right = all_agree(got, want, 1e-4 if single else 1e-10)
    time.sleep(0.2)  # Let the BLAS threads that computed the reference go idle.
    multiply_adds = inputs.MULTIPLY_ADDS.get(name, lambda *_: 0)(*args)
    work = [*machine.traffic(args, got), machine.float32_multiply_adds(multiply_adds, args[0].dtype)]
    return {"ms": 1e3 * median, "first_ms": 1e3 * first, "right": right, "work": work}


def in_subprocess(engine, names, options, folder):
    command = [sys.executable, __file__, *names, "--worker", engine, "--folder", folder]
    command += [f"--{key}={getattr(options, key)}" for key in ("seed", "scale", "seconds", "device")]
    env = environment(engine in engines.PEERS and not options.stock_heap, engine in engines.OPENMP)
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


def report(results, names, subject, key, shows_limit=False):
    """Print one table; return the subject's ratio for each program, 0 where it failed or was wrong."""
    print(f"{key:22}" + "".join(f"{engine:>14}" for engine in results) + f"{'ratio':>8}" + "  of limit" * shows_limit)
    ratios = {}
    for name in names:
        row = {engine: found[name] for engine, found in results.items()}
        peers = [r[key] for engine, r in row.items() if engine != subject and r.get("right")]
        ours = row.get(subject, {})
        ratios[name] = min(peers) / ours[key] if peers and ours.get("right") else 0.0
        limit = f"{1e3 * machine.least_seconds(*ours['work']) / ours[key]:10.0%}" if shows_limit and key in ours else ""
        print(f"{name:22}" + "".join(f"{cell(r, key):>14}" for r in row.values()) + f"{ratios[name]:8.2f}{limit}")
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"programs, or families: {', '.join(inputs.GROUPS)}")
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
    ratios = report(results, names, options.subject, "ms", shows_limit=options.device == "cpu")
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
