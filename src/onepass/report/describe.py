"""From a recording to findings: plan its graphs, and describe the plans in the user's terms."""

import itertools
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cache

from onepass.frontend.tracing.recording import Evaluation, LibraryCall, Recording, Stored
from onepass.fusion.kinds import initial_bins
from onepass.fusion.plan import Kernel, Plan
from onepass.ir.graph import Graph, ancestry
from onepass.ir.nodes import Node, View
from onepass.lower.lowering import lower
from onepass.lower.text import routine_text
from onepass.passes.share import share
from onepass.progress import progress
from onepass.report.dataflow import Dataflow
from onepass.report.findings import Findings, KernelReport, Step, bandwidth_share
from onepass.runtime.device import Target
from onepass.runtime.program import plan_for


def describe(subject: Findings, recording: Recording, target: Target) -> Findings:
    """`subject` says which function was recorded, and the machine's bandwidth if its steps were timed."""
    describer = _Describer(recording, target, subject.bandwidth)
    with progress(f"Planning {subject.function}", len(recording.steps)) as advance:
        for step in recording.steps:
            if isinstance(step, LibraryCall):
                describer.add_call(step)
            else:
                describer.add_evaluation(step)
            advance()
    return replace(
        subject,
        steps=tuple(describer.steps),
        arrays=describer.flow.arrays(),
        refusals=tuple(dict.fromkeys(describer.refusals)),
        temporary_bytes=describer.temporary_bytes,
        numpy_bytes=recording.numpy_bytes,
        fallback=recording.fallback,
    )


def likeness(graph: Graph) -> Hashable:
    """Equal for graphs that do the same work for the same lines, as the steps of a loop do."""
    shared = share(graph)
    return shared.key, tuple(map(shared.graph.origins.get, ancestry(shared.graph.roots)))


class _Describer:
    def __init__(self, recording: Recording, target: Target, bandwidth: float | None) -> None:
        self.steps: list[Step] = []
        self.flow = Dataflow()
        self.refusals, self.temporary_bytes = list(recording.refusals), recording.temporary_bytes
        self._arrays, self._target, self._bandwidth = recording.arrays, target, bandwidth
        self._plans: dict[Hashable, Plan] = {}
        self._routine_texts = cache(lambda routine: (routine_text(routine), target.code(routine)))
        self._texts: dict[Kernel, tuple[str, str]] = {}

    def add_call(self, call: LibraryCall) -> None:
        for access, keys in ((self.flow.read, call.input_keys), (self.flow.write, call.output_keys)):
            for key in filter(self._arrays.__contains__, keys):
                access(len(self.steps), key, self._arrays[key])
        self.steps.append(call)

    def add_evaluation(self, evaluation: Evaluation) -> None:
        plan = self._plan(evaluation)
        names = dict(_array_names(plan, evaluation))
        keys = dict(zip(plan.inputs, evaluation.input_keys or evaluation.input_names, strict=False))
        keys |= zip(plan.results, evaluation.output_keys, strict=False)
        first = len(self.steps)

        def array(node: Node) -> tuple[Hashable, Stored]:
            known = self._arrays.get(keys.get(node, "")) or node
            return keys.get(node, (first, node)), Stored(names[node], known.dtype, known.shape)

        for kernel in plan.kernels:
            for node in _arrays_read(kernel):
                self.flow.read(len(self.steps), *array(node))
            for node in dict.fromkeys(node for node, _ in kernel.writes.values()):
                self.flow.write(len(self.steps), *array(node))
            if kernel in plan.calls:
                self.steps.append(_library_call(kernel, plan, evaluation))
            else:
                report = replace(self._kernel(kernel, plan, names), tasks=evaluation.tasks)
                self.steps.append(self._timed(report, kernel, evaluation))
        self.refusals += plan.refusals
        self.temporary_bytes += plan.temporary_bytes

    def _plan(self, evaluation: Evaluation) -> Plan:
        if evaluation.timing:
            return evaluation.timing.plan
        if (key := likeness(evaluation.graph)) not in self._plans:
            self._plans[key] = plan_for(share(evaluation.graph), self._target)
        return self._plans[key]

    def _kernel(self, kernel: Kernel, plan: Plan, names: dict[Node, str]) -> KernelReport:
        nodes = [x for stage in kernel.stages for x in (*(node for node, _ in reversed(list(stage.steps))), stage.node)]
        origins = {node: plan.origins[node] for node in nodes if node in plan.origins}
        ir, code = self._text(kernel, plan)
        return KernelReport(
            lines=tuple(sorted({origin.where for origin in origins.values()})),
            operations=tuple(dict.fromkeys(x.name for node, x in origins.items() if not isinstance(node.kind, View))),
            reads=tuple(dict.fromkeys(names[node] for node in _arrays_read(kernel))),
            writes=tuple(dict.fromkeys(names[node] for node, _ in kernel.writes.values())),
            bytes_read=kernel.bytes_read,
            bytes_written=kernel.bytes_written,
            ir=ir,
            code=code,
        )

    def _text(self, kernel: Kernel, plan: Plan) -> tuple[str, str]:
        if kernel not in self._texts:
            launches = lower(kernel, plan.layouts, self._target)
            ir, code = zip(*(self._routine_texts(launch.routine) for launch in launches), strict=True)
            self._texts[kernel] = "\n\n".join(ir), "\n\n".join(code)
        return self._texts[kernel]

    def _timed(self, report: KernelReport, kernel: Kernel, evaluation: Evaluation) -> KernelReport:
        if not (evaluation.timing and self._bandwidth):
            return report
        seconds = evaluation.timing.seconds[kernel]
        reached = bandwidth_share(kernel.bytes_read + kernel.bytes_written, seconds, self._bandwidth)
        return replace(report, seconds=seconds, bandwidth_share=reached)


def _library_call(kernel: Kernel, plan: Plan, evaluation: Evaluation) -> LibraryCall:
    why, seconds = plan.calls[kernel].why, evaluation.timing.seconds[kernel] if evaluation.timing else None
    where = why.where or min(origin.where for origin in plan.origins.values())
    return LibraryCall("matmul", where, why.reason, kernel.bytes_read, kernel.bytes_written, seconds=seconds)


def _arrays_read(kernel: Kernel) -> list[Node]:
    bins = (node for stage in kernel.main.stages for node in initial_bins(stage.node))
    return [*(node for node, _ in kernel.reads), *bins]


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
