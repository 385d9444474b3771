"""`explain`: trace a call, plan its graphs, and describe the plans in the user's terms."""

import itertools
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from onepass import options
from onepass.frontend import record
from onepass.frontend.tracing.recording import Evaluation, LibraryCall
from onepass.fusion.plan import Kernel, Plan, Refusal
from onepass.ir.nodes import Node, View
from onepass.lower.lowering import lower
from onepass.lower.ssa import Routine
from onepass.lower.text import routine_text
from onepass.passes.share import share
from onepass.report.report import Findings, KernelReport
from onepass.report.text import report_text
from onepass.runtime.program import plan_for
from onepass.runtime.targets import target_for


class Report(Findings):
    def __repr__(self) -> str:
        return report_text(self)


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Say how a call of `function`, jitted or plain, would run. The arguments are left unchanged."""
    recording, settings = record(function, args, kwargs), options.current.get()
    target = target_for(settings, recording.device)
    texts = cache(lambda routine: (routine_text(routine), target.code(routine)))
    steps: list[KernelReport | LibraryCall] = []
    refusals: list[Refusal] = list(recording.refusals)
    temporary_bytes = recording.temporary_bytes
    for step in recording.steps:
        if isinstance(step, LibraryCall):
            steps.append(step)
            continue
        plan = plan_for(share(step.graph), target)
        names = dict(_array_names(plan, step))
        for kernel in plan.kernels:
            routines = [launch.routine for launch in lower(kernel, plan.layouts, target)]
            steps.append(_kernel_report(kernel, plan, names, routines, texts))
        refusals += plan.refusals
        temporary_bytes += sum(node.nbytes for node in plan.temporaries)
    name = getattr(function, "__name__", type(function).__name__)
    distinct = tuple(dict.fromkeys(refusals))
    return Report(name, tuple(steps), distinct, temporary_bytes, recording.numpy_bytes, recording.fallback)


def _array_names(plan: Plan, evaluation: Evaluation) -> Iterator[tuple[Node, str]]:
    for node in (*plan.temporaries, *plan.results):
        origin = plan.origins.get(node)
        yield node, f"{origin.name} (line {origin.where.line})" if origin else "a copy"
    if evaluation.final:
        for number, node in enumerate(plan.results, 1):
            yield node, f"result {number}" if len(plan.results) > 1 else "the result"
    yield from ((node, "a check") for node in plan.checks)
    yield from zip(
        plan.inputs, itertools.chain(evaluation.input_names, itertools.repeat("the grouped edges")), strict=False
    )


def _kernel_report(
    kernel: Kernel,
    plan: Plan,
    names: dict[Node, str],
    routines: list[Routine],
    texts: Callable[[Routine], tuple[str, str]],
) -> KernelReport:
    nodes = [
        node for stage in kernel.stages for node in (*(node for node, _ in reversed(list(stage.steps))), stage.node)
    ]
    origins = {node: plan.origins[node] for node in nodes if node in plan.origins}
    ir, code = zip(*map(texts, routines), strict=True)
    return KernelReport(
        lines=tuple(sorted({origin.where for origin in origins.values()})),
        operations=tuple(dict.fromkeys(x.name for node, x in origins.items() if not isinstance(node.kind, View))),
        reads=tuple(dict.fromkeys(names[node] for node, _ in kernel.reads)),
        writes=tuple(dict.fromkeys(names[node] for node, _ in kernel.writes.values())),
        bytes_read=kernel.bytes_read,
        bytes_written=kernel.bytes_written,
        ir="\n\n".join(ir),
        code="\n\n".join(code),
    )
