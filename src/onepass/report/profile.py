"""Measurements for a report: the time of each kernel, and the bandwidth to hold it against."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

import numpy as np

from onepass import options
from onepass.frontend import Evaluation, purity, record
from onepass.frontend.tracing.recording import Measure
from onepass.ir.graph import Graph
from onepass.passes.share import share
from onepass.report.describe import likeness
from onepass.runtime import cuda, limits
from onepass.runtime.device import Device
from onepass.runtime.targets import target_for
from onepass.runtime.timing import Timing, time_kernels

PROBE_BYTES = 256 << 20
"""Of each array that bandwidth is measured on, which is more than a cache holds."""
_PROBES = [purity.transparent(f) for f in (lambda a, b: (a + b).sum(), lambda a, b: a + b, lambda a, _: a + 1)]


def measurer(device: Device, advance: Callable[[], object] = lambda: None) -> Measure:
    """The steps of a loop are timed once, on the first step's arrays."""
    target = target_for(options.current.get(), device)
    timings: dict[Hashable, Timing] = {}

    def measure(graph: Graph, arrays: Sequence[Any]) -> Timing:
        if (key := likeness(graph)) not in timings:
            timings[key] = time_kernels(share(graph), arrays, target, device)
        advance()
        return timings[key]

    return measure


@cache
def bandwidth(threads: int | None, device: Device) -> float:
    """In bytes per second: the best of some kernels that only stream, with different shares of writes."""
    with options.settings(threads=threads, backend="cpu"), np.errstate(all="ignore"):
        arrays = _ones(device), _ones(device)
        steps = [step for probe in _PROBES for step in record(probe, arrays, {}, measurer(device)).steps]
    timings = [step.timing.seconds for step in steps if isinstance(step, Evaluation) and step.timing]
    return max((x.bytes_read + x.bytes_written) / seconds for timing in timings for x, seconds in timing.items())


def _ones(device: Device) -> Any:
    if device.cuda is None:
        return np.ones(min(PROBE_BYTES, limits.usable_memory() // 32) // 8)
    cupy = cuda.required("cupy")
    with cupy.cuda.Device(device.cuda):
        return cupy.ones(min(PROBE_BYTES, cuda.gpu(device.cuda).memory() // 32) // 8)
