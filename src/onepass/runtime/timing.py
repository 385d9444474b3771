"""Times each kernel of a graph, on real arrays that it leaves unchanged."""

import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from onepass.fusion.plan import Kernel, Plan
from onepass.passes.share import Shared
from onepass.runtime.device import HOST, Array, Device, Runner, Target, copy_with_strides
from onepass.runtime.program import plan_for, watched

FEWEST_RUNS, MOST_RUNS = 3, 30
ENOUGH_SECONDS = 0.1


class Timing(NamedTuple):
    plan: Plan
    """The one that ran. With edges, it depends on their values."""
    seconds: Mapping[Kernel, float]
    """The best of several runs."""


def time_kernels(shared: Shared, arrays: Sequence[Array], target: Target, device: Device) -> Timing:
    stopwatch = _Stopwatch(device)
    run = watched(shared, target, stopwatch.watch)
    updated = {update.target for update in shared.graph.updates}
    inputs = list(zip(shared.graph.inputs, arrays, strict=True))
    best: dict[Kernel, float] = defaultdict(lambda: math.inf)
    deadline = time.perf_counter() + ENOUGH_SECONDS
    for runs in range(1, MOST_RUNS + 1):
        stopwatch.seconds.clear()
        run(*(copy_with_strides(x) if node in updated else x for node, x in inputs))
        best |= {kernel: min(best[kernel], seconds) for kernel, seconds in stopwatch.seconds.items()}
        if runs >= FEWEST_RUNS and time.perf_counter() > deadline:
            break
    plan = stopwatch.plan or plan_for(shared, target)
    return Timing(plan, {kernel: best.get(kernel, 0.0) for kernel in plan.kernels})


class _Stopwatch:
    def __init__(self, device: Device) -> None:
        self._device = device
        self.plan: Plan | None = None
        self.seconds: dict[Kernel, float] = defaultdict(float)

    def watch(self, plan: Plan, kernel: Kernel, runner: Runner) -> Runner:
        def bind(arguments: Sequence[bytes]) -> Callable[..., Any]:
            launch = runner(arguments)

            def timed(*arrays: Array) -> None:
                start = self._now()
                launch(*arrays)
                self.seconds[kernel] += self._now() - start
                self.plan = plan

            return timed

        return bind

    def _now(self) -> float:
        if self._device != HOST:
            sys.modules["cupy"].cuda.get_current_stream().synchronize()
        return time.perf_counter()
