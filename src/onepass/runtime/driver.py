"""Writes the Python function that runs a plan: allocate, launch, free, and nothing else."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from types import CodeType
from typing import Any

from onepass.fusion.plan import Kernel, Plan
from onepass.ir.nodes import DType, Node
from onepass.lower.launch import Launch
from onepass.runtime.device import Run, Target


class CheckFailed(Exception):
    """One of the graph's checks was true. No input has been updated."""


def driver(plan: Plan, launches: Sequence[tuple[Kernel, Launch]], target: Target) -> Callable[..., Run]:
    """A function from one callable for each launch to a function of the plan's inputs."""
    arrays = dict.fromkeys([*plan.inputs, *(array for _, launch in launches for array in launch.buffers)])
    names = {array: f"array{number}" for number, array in enumerate(arrays)}
    scope: dict[str, Any] = {"CheckFailed": CheckFailed, "is_set": target.is_set}
    for array in list(arrays)[len(plan.inputs) :]:
        order = plan.layouts.orders.get(array, range(len(array.shape)))
        scope[f"new_{names[array]}"] = target.allocator(array.shape, array.dtype, order)
    for counted in (counted for _, launch in launches for counted in launch.counted):
        scope[f"new_{names[counted.array]}"] = partial(_vector, target, counted.array.dtype)
    lines = [
        f"def bind({', '.join(f'launch{number}' for number in range(len(launches)))}):",
        f"    def run({', '.join(names[array] for array in plan.inputs)}):",
        *(f"        {line}" for line in _statements(plan, launches, names)),
        f"        return ({''.join(f'{names[array]}, ' for array in plan.results)})",
        "    return run",
    ]
    exec(_compiled("\n".join(lines)), scope)
    bind: Callable[..., Run] = scope["bind"]
    return bind


def _statements(plan: Plan, launches: Sequence[tuple[Kernel, Launch]], names: dict[Node, str]) -> Iterator[str]:
    last_use = {array: number for number, (_, launch) in enumerate(launches) for array in launch.buffers}
    complete_after = {array: number for number, (kernel, _) in enumerate(launches) for array in kernel.writes}
    first_update = next((number for number, (kernel, _) in enumerate(launches) if kernel.updates_inputs), None)
    allocated, lasting = set(plan.inputs), {*plan.inputs, *plan.results}
    for number, (_, launch) in enumerate(launches):
        for counted in launch.counted:
            name = names[counted.array]
            yield f"{name} = new_{name}(int({names[counted.counts]}[{counted.position}]))"
            allocated.add(counted.array)
        # Once an input has been updated, nothing may fail.
        for _, later in launches[number : None if number == first_update else number + 1]:
            yield from (f"{names[array]} = new_{names[array]}()" for array in later.buffers if array not in allocated)
            allocated.update(later.buffers)
        yield f"launch{number}({', '.join(names[array] for array in launch.buffers)})"
        for check in plan.checks:
            if min(complete_after[check], last_use[check]) == number:
                yield f"if is_set({names[check]}): raise CheckFailed"
        for array in dict.fromkeys(launch.buffers):
            if last_use[array] == number < len(launches) - 1 and array not in lasting:
                yield f"del {names[array]}"


def _vector(target: Target, dtype: DType, length: int) -> Any:
    return target.allocator((length,), dtype, (0,))()


@lru_cache(256)
def _compiled(source: str) -> CodeType:
    return compile(source, "<onepass driver>", "exec")
