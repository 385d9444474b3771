#!/usr/bin/env python3
"""Test and time onepass on a machine with an NVIDIA GPU, in pieces that each have a time limit and a log.

It needs the `test` extra, CuPy, PyTorch with CUDA, and compute-sanitizer on the PATH. JAX is a further peer.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import time
from fnmatch import fnmatch
from pathlib import Path

ROOT = Path(__file__).parents[1]
PYTEST = [sys.executable, "-m", "pytest", "-q", "-rfEs"]
HARDWARE, RUNTIME = "tests/test_gpu_hardware.py", "tests/test_gpu_runtime.py"
FAMILIES = ("elementwise", "reduce", "scan", "contract", "graph")
ASSORTED = ("chains", "stencils", "statistics", "streams", "products", "networks")
SHARDS = 4
PROBE = "from onepass.runtime import cuda; print(cuda.gpu(0).memory() >> 20, 'MB of device memory')"


def pieces(folder):
    """Each one's name and command."""
    files = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("tests/**/test_*.py"))
    yield "hardware", [*PYTEST, "-n", "4", HARDWARE, "-k", "not beyond"]
    yield "huge", [*PYTEST, HARDWARE, "-k", "beyond"]
    yield "fuzz", [*PYTEST, "-n", "4", RUNTIME, "-k", "random and real_device"]
    for shard in range(SHARDS):
        rest = [file for file in files if file != HARDWARE][shard::SHARDS]
        yield f"tests-{shard}", [*PYTEST, "-n", "4", *rest, "-k", "not (random and real_device)"]
    for tool in ("memcheck", "racecheck"):
        sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        for name, tests in (("races", "racing"), ("products", "products")):
            yield f"{tool}-{name}", [*sanitizer, *PYTEST, HARDWARE, "-k", tests]
        yield f"{tool}-fusion", [*sanitizer, *PYTEST, RUNTIME, "-k", "every_case"]
    for group, families, more in (
        ("large", FAMILIES + ASSORTED, ["--scale", "4"]),
        ("small", FAMILIES, ["--scale", "0.01"]),
        ("torch", FAMILIES, ["--scale", "4", "--subject", "onepass-torch"]),
    ):
        for family in families:
            figures = ["--json", str(folder / f"{group}-{family}.json")]
            yield f"{group}-{family}", [sys.executable, "benchmarks/run.py", family, "--device=cuda", *more, *figures]
    for family in ("elementwise", "reduce", "contract", "graph"):  # Scans and bins mean little in eight bits.
        yield f"bfloat16-{family}", [sys.executable, "benchmarks/gpu_torch.py", family]
    for layer in ("GATConv", "GATv2Conv"):
        yield f"training-{layer}", [sys.executable, "benchmarks/gpu_torch.py", layer]


def outcome(command, log, limit):
    # Without a pool, each array is an allocation of its own, whose bounds the sanitizer knows.
    env = os.environ | ({"ONEPASS_TEST_WITHOUT_POOL": "1"} if "memcheck" in command else {})
    with log.open("w") as file:
        try:
            process = subprocess.Popen(command, cwd=ROOT, env=env, stdout=file, stderr=file, process_group=0)
        except FileNotFoundError:
            return f"{command[0]} is missing"
        try:
            return "FAILED" if process.wait(limit) else "ok"
        except subprocess.TimeoutExpired:
            return "TIMED OUT"
        finally:
            if process.poll() is None:  # Its workers would go on using the device.
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="of pieces, with * as a wildcard")
    parser.add_argument("--list", action="store_true", help="print the pieces' commands, and run nothing")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu", help="where logs and figures go")
    parser.add_argument("--limit", type=float, default=570, help="seconds for each piece")
    options = parser.parse_args()
    folder = options.out.resolve()
    chosen = {name: command for name, command in pieces(folder) if any(fnmatch(name, x) for x in options.names)}
    if not chosen:
        parser.error("no piece has such a name: see --list")
    if options.list:
        print("\n".join(f"{name:22}{shlex.join(command)}" for name, command in chosen.items()))
        return 0
    probe = subprocess.run([sys.executable, "-c", PROBE], capture_output=True, text=True, check=False)
    if probe.returncode:  # The tests would be skipped, and seem to pass.
        return probe.stderr.splitlines()[-1]
    print(probe.stdout, end="")
    folder.mkdir(parents=True, exist_ok=True)
    failures = 0
    for name, command in chosen.items():
        log, start = folder / f"{name}.log", time.monotonic()
        found = outcome(command, log, options.limit)
        failures += found != "ok"
        print(f"{name:22}{found:12}{time.monotonic() - start:5.0f} s  {log}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
