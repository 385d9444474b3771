"""From a graph to a function of arrays."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from onepass import options
from onepass.fusion.plan import Plan
from onepass.fusion.planner import plan
from onepass.ir.graph import Graph
from onepass.ir.nodes import Const, Node
from onepass.ir.verify import verify
from onepass.lower.lowering import lower
from onepass.passes.share import Shared, share
from onepass.passes.simplify import simplify
from onepass.runtime.counters import counts
from onepass.runtime.device import HOST, Device, Run, Target
from onepass.runtime.driver import CheckFailed, driver
from onepass.runtime.targets import target_for

__all__ = ["CheckFailed", "Program", "plan_for", "prepare"]

MOST_CACHED_PLANS = 256
LAUNCH_SECONDS = 0.3e-6


@dataclass(frozen=True, slots=True)
class Program:
    run: Run
    """Takes one array for each of the graph's inputs, makes its updates, and gives one array for each result."""
    seconds: float
    """An estimate of how long a run takes."""
    constants: Sequence[bytes]
    """The bits of the graph's constants, once for each use."""
    with_constants: Callable[[Sequence[bytes]], Run]
    """The same run with other values in their places."""


def prepare(graph: Graph, device: Device = HOST) -> Program:
    """It holds for arrays on that device, with the dtypes, shapes and strides of the graph's inputs."""
    shared = share(graph)
    return _template(shared, options.current.get(), device).bind(shared.constants)


def plan_for(shared: Shared, target: Target) -> Plan:
    verify(shared.graph)
    return plan(simplify(shared.graph), target.budget)


class _Template:
    """A compiled plan that still lacks the values of its constants."""

    def __init__(self, shared: Shared, settings: options.Settings, device: Device) -> None:
        counts["plans"] += 1
        self._target = target = target_for(settings, device)
        planned = plan_for(shared, target)
        launches = [(kernel, x) for kernel in planned.kernels for x in lower(kernel, planned.layouts, target)]
        for _, launch in launches:
            if not launch.chunks:
                target.compile(launch, True)
        launches = [(kernel, launch) for kernel, launch in launches if launch.chunks]
        slots = {constant: slot for slot, constant in enumerate(shared.constants)}
        self._seconds = LAUNCH_SECONDS * len(launches) + sum(map(target.seconds, planned.kernels))
        self._bind = driver(planned, launches, target)
        self._launches = []
        interruptible = True
        for kernel, launch in launches:
            interruptible &= not kernel.updates_inputs  # Or the caller's arrays could be left half updated.
            arguments = [slots[x] if isinstance(x, Node) else struct.pack("q", x) for x in launch.arguments]
            self._launches.append((target.compile(launch, interruptible), arguments))

    def bind(self, constants: Sequence[Node]) -> Program:
        bits = [node.kind.bits for node in constants if isinstance(node.kind, Const)]
        return Program(self._with_constants(bits), self._seconds, bits, self._with_constants)

    def _with_constants(self, constants: Sequence[bytes]) -> Run:
        words = [bits.ljust(8, b"\0") for bits in constants]
        launches = [runner([words[x] if isinstance(x, int) else x for x in slots]) for runner, slots in self._launches]
        return self._target.on_device(self._bind(*launches))


_template = lru_cache(MOST_CACHED_PLANS)(_Template)
