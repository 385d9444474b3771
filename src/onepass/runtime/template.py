"""A compiled plan that still lacks the values of its constants."""

import struct
from collections.abc import Callable, Sequence
from typing import TypeAlias

from onepass.fusion.plan import Kernel, Plan
from onepass.fusion.planner import plan
from onepass.ir.graph import Graph
from onepass.ir.nodes import Node
from onepass.lower.launch import Launch
from onepass.lower.lowering import lower
from onepass.runtime.device import Run, Runner, Target
from onepass.runtime.driver import driver
from onepass.runtime.library import library_launch

LAUNCH_SECONDS = 0.3e-6

Watch: TypeAlias = Callable[[Plan, Kernel, Runner], Runner]
"""Gives what to run in place of one of a kernel's launches."""


class Template:
    def __init__(self, graph: Graph, constants: Sequence[Node], target: Target, watch: Watch | None = None) -> None:
        self._target, planned = target, plan(graph, target.budget)
        slots = {constant: slot for slot, constant in enumerate(constants)}
        self._runners: list[tuple[Runner, list[int | bytes]]] = []
        """Each with its arguments: a constant's slot, or the bytes of a size."""
        launches, is_interruptible = [], True
        for kernel in planned.kernels:
            is_interruptible &= not kernel.updates_inputs  # Or the caller's arrays could be left half updated.
            for launch, runner in _compiled(kernel, planned, target, is_interruptible):
                if launch.chunks:
                    launches.append((kernel, launch))
                    arguments = [slots[x] if isinstance(x, Node) else struct.pack("q", x) for x in launch.arguments]
                    self._runners.append((watch(planned, kernel, runner) if watch else runner, arguments))
        self.seconds = LAUNCH_SECONDS * len(launches) + sum(map(target.seconds, planned.kernels))
        self._bind = driver(planned, launches, target)

    def with_constants(self, constants: Sequence[bytes]) -> Run:
        words = [bits.ljust(8, b"\0") for bits in constants]
        launches = [runner([words[x] if isinstance(x, int) else x for x in slots]) for runner, slots in self._runners]
        return self._target.on_device(self._bind(*launches))


def _compiled(kernel: Kernel, planned: Plan, target: Target, interruptible: bool) -> list[tuple[Launch, Runner]]:
    if kernel in planned.calls:
        return [library_launch(planned.calls[kernel])]
    return [(launch, target.compile(launch, interruptible)) for launch in lower(kernel, planned.layouts, target)]
