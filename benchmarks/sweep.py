#!/usr/bin/env python3
"""Time a grid of small programs through every interface, print the worst first, and fail if one misses a target.

A case is named interface/program/dtype/layout/shape/elements, such as jit/sum0/f4/C/n3/1e6. Its marks are:

WRONG    its answer is not the baseline's, or it raised
SLOWER   it takes 5% and 5 us more than its baseline: NumPy, Inductor for torch, or Dask alone
MEMORY   memory bounds it, and it reaches under 90% of this machine's bandwidth
THREADS  arithmetic bounds it, and two threads are under 1.8 times as fast as one
"""

import argparse
import dataclasses
import json
import re
import statistics
import subprocess
import sys
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import machine
import measuring
import numpy as np
import sweep_cases

import onepass

INTERFACES = [*sweep_cases.TABLES, "dask"]
BANDWIDTH_SHARE, TWO_THREADS = 0.9, 1.8
JUDGED_SECONDS = 100e-6
"""Below this, the cost of a call and of waking threads hides what bounds a kernel."""
BLAS_SPIN_SECONDS = 0.12
"""How long its threads go on spinning after a product."""
ARITHMETIC = re.compile(r"/(exp|log|sin|tanh|power|abs|formula|softmax|histogram|floor_divide|layer|bias|matmul\w*)/")
IRREGULAR = re.compile(r"^(vertex|dask|lazy)/|/(gather|scatter|bincount|any)")
"""These move other bytes than those of their arguments and results, so bandwidth is no target for them."""


@dataclasses.dataclass
class Result:
    case: str
    ours: float = np.inf
    baseline: float = np.inf
    limit: float = 0.0
    scaling: float | None = None
    error: str = ""

    @property
    def speed_up(self):
        return 0.0 if self.error else self.baseline / self.ours

    @property
    def marks(self):
        if self.error:
            return ["WRONG"]
        is_streaming = self.ours > JUDGED_SECONDS and not (ARITHMETIC.search(self.case) or IRREGULAR.search(self.case))
        verdicts = {
            "SLOWER": measuring.is_slower(self.ours, self.baseline),
            "MEMORY": is_streaming and self.limit < BANDWIDTH_SHARE * self.ours,
            "THREADS": self.scaling is not None and self.scaling < TWO_THREADS,
        }
        return [mark for mark, is_missed in verdicts.items() if is_missed]

    @property
    def badness(self):
        """Wrong answers come first, then losses to the baseline, then the distance from the machine's limit."""
        if self.error or "SLOWER" in self.marks:
            return 0, self.speed_up
        return 1 if self.marks else 2, self.limit / self.ours

    def __str__(self):
        if self.error:
            return f"{self.case:44} WRONG {self.error}"
        figures = (
            f"{1e6 * self.ours:11.1f}{1e6 * self.baseline:12.1f}{self.speed_up:9.2f}{self.limit / self.ours:10.0%}"
        )
        return f"{self.case:44}{figures}{f'{self.scaling:.2f}' if self.scaling else '':>11}  {' '.join(self.marks)}"


HEADER = f"{'':44}{'onepass us':>11}{'baseline us':>12}{'speed-up':>9}{'of limit':>10}{'2 threads':>11}"


def contenders(case, args, strict):
    """onepass's call and the baseline's."""
    baseline = partial(case.baseline, *args)
    match case.interface:
        case "lazy":
            held = [onepass.lazy(arg) for arg in args]  # This copies, as loading the data would.
            return lambda: onepass.evaluate(case.program(*held)), baseline
        case "grad":
            return partial(onepass.grad(case.program), *args), baseline
        case "vertex":
            x, src, dst = args
            return partial(
                onepass.vertex_program(case.program), onepass.Graph(src, dst, len(x)), nodes={"x": x}
            ), baseline
        case "torch":
            import torch

            torch.compiler.reset()  # Or Dynamo would take the next shape as a reason to make every size dynamic.
            return [partial(torch.compile(case.program, backend=name), *args) for name in ("onepass", "inductor")]
    return partial(onepass.jit(case.program, strict=strict), *args), baseline


def answer(case, args, call):
    """What the call gives, after a check against NumPy. Long float32 sums are more exact here than there."""
    got = measuring.arrays(call())
    for given in (args, (measuring.widened(arg) for arg in args)):
        if measuring.all_agree(got, measuring.arrays(case.baseline(*given)), 1e-3):
            return got
    raise AssertionError("the answer differs from NumPy's")


def measure(case, options):
    args = case.arguments()
    ours, baseline = contenders(case, args, options.strict)
    traffic = machine.traffic(args, answer(case, args, ours))
    baseline()
    for _ in range(1 if options.strict else measuring.SETTLING_CALLS):
        ours()
    pause = BLAS_SPIN_SECONDS if re.search("mat|layer", case.name) and case.size > 10_000 else 0
    result = Result(str(case), *measuring.least_times(ours, baseline, options.seconds, pause))
    if ARITHMETIC.search(result.case) and result.ours > JUDGED_SECONDS and case.interface == "jit":
        ours, _ = contenders(case, args, strict=True)
        one, two = (on_threads(count, ours, options.seconds, pause) for count in (1, 2))
        is_arithmetic = (
            one > 4 * machine.memory_seconds(*traffic) and not onepass.explain(ours.func, *args).library_calls
        )
        result.scaling = one / two if is_arithmetic and machine.CORES > 1 else None
    result.limit = machine.least_seconds(*traffic, machine.float32_multiply_adds(case.multiply_adds(args), case.dtype))
    return result


def on_threads(count, call, budget, pause):
    with onepass.settings(threads=count):
        return measuring.least_time(call, budget, pause)


def is_chosen(name, options):
    return any(fnmatchcase(name, pattern if "/" in pattern else f"*/{pattern}/*") for pattern in options.cases)


def results_of(interface, options):
    if interface == "dask":
        yield from dask_results(options)
        return
    for case in sweep_cases.cases(interface, options.sizes):
        if is_chosen(str(case), options):
            try:
                yield measure(case, options)
            except Exception as error:
                yield Result(str(case), error=f"{type(error).__name__}: {error}".splitlines()[0][:200])


def dask_results(options):
    """The programs of `chunked.py`, on threads and eight blocks."""
    import chunked

    for size in (size for size in options.sizes if size >= 100_000):
        shape, arrays = (size // 100, 100), None
        for function in chunked.CASES:
            case = sweep_cases.Case("dask", function.__name__, "f8", "C", "blocks", size, function, function)
            if is_chosen(str(case), options):
                arrays = arrays or chunked.persisted(shape, (shape[0] // 8, 100))
                theirs, ours = chunked.compare(function, arrays, None, repeat=3)
                yield Result(str(case), ours, theirs, machine.memory_seconds(arrays[0].nbytes, 0))


def in_subprocess(interface):
    """A process for each interface, so that PyTorch's threads do not spin against the others."""
    command = [sys.executable, __file__, *sys.argv[1:], "--worker", interface]
    env = measuring.environment(binds_threads=interface == "torch")
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as worker:
        yield from (Result(**json.loads(line)) for line in worker.stdout if line.startswith("{"))
    if worker.returncode:
        yield Result(f"{interface}/", error=f"the process ended with status {worker.returncode}")


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["*"], help="names of cases or of programs, with * as a wildcard")
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--sizes", nargs="+", type=float, help="in elements; by default 1e4 and 2e6")
    parser.add_argument("--strict", action="store_true", help="always run the kernels, where jit might choose NumPy")
    parser.add_argument("--seconds", type=float, default=0.01, help="to time each side of each case")
    parser.add_argument("--worst", type=int, default=40, help="how many rows to print")
    parser.add_argument("--verbose", action="store_true", help="also print each row as it is measured")
    parser.add_argument("--json", type=Path, help="also write every figure here")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    named = {float(size) for case in options.cases for size in re.findall(r"/(\de\d)$", case)}
    options.sizes = sorted(int(size) for size in options.sizes or named or (1e4, 2e6))
    return options


def main():
    options = parse_options()
    if options.worker:
        for result in results_of(options.worker, options):
            print(json.dumps(dataclasses.asdict(result)), flush=True)
        return 0

    results = []
    for interface in options.interfaces:
        if any("/" not in case or fnmatchcase(interface, case.split("/")[0]) for case in options.cases):
            for result in in_subprocess(interface):
                results.append(result)
                if options.verbose:
                    print(result, flush=True)
    if not results:
        sys.exit("No case has such a name.")
    results.sort(key=lambda result: result.badness)
    if options.json:
        options.json.write_text(json.dumps([dataclasses.asdict(result) for result in results], indent=1))
    print(HEADER, *results[: options.worst], sep="\n")
    marks = [mark for result in results for mark in result.marks]
    mean = statistics.geometric_mean([result.speed_up for result in results if not result.error] or [np.nan])
    counts = ", ".join(f"{marks.count(mark)} {mark}" for mark in ("WRONG", "SLOWER", "MEMORY", "THREADS"))
    print(f"{len(results)} cases, geometric mean {mean:.2f}x the baseline: {counts}")
    return 1 if marks else 0


if __name__ == "__main__":
    sys.exit(main())
