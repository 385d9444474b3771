"""From a graph to a function of arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from onepass import options
from onepass.fusion.plan import Plan
from onepass.fusion.planner import plan
from onepass.ir.graph import Graph
from onepass.ir.nodes import Const
from onepass.ir.verify import verify
from onepass.passes.edges import Grouped, group_edges
from onepass.passes.picks import with_picks_in_sweeps
from onepass.passes.quantised import with_byte_products
from onepass.passes.share import Shared, share
from onepass.passes.simplify import simplify
from onepass.runtime.counters import counts
from onepass.runtime.device import HOST, Device, Run, Target
from onepass.runtime.driver import CheckFailed
from onepass.runtime.edges import EdgeTemplate
from onepass.runtime.targets import target_for
from onepass.runtime.template import Template, Watch
from onepass.runtime.threads import available_threads

__all__ = ["CheckFailed", "Program", "plan_for", "prepare", "watched"]

MOST_CACHED_PLANS = 256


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
    settings = options.current.get()
    template = _template(shared, settings._replace(threads=settings.threads or available_threads()), device)
    bits = _bits(shared)
    return Program(template.with_constants(bits), template.seconds, bits, template.with_constants)


def watched(shared: Shared, target: Target, watch: Watch) -> Run:
    """A run of its own, which no cache keeps."""
    return _new_template(shared, target, watch).with_constants(_bits(shared))


def plan_for(shared: Shared, target: Target) -> Plan:
    """The plan that a run follows while its edges, if it has any, stay the same and have no hub."""
    graph, grouped = _optimised(shared, target)
    return plan(grouped.graph if grouped else graph, target.budget)


def _bits(shared: Shared) -> list[bytes]:
    return [node.kind.bits for node in shared.constants if isinstance(node.kind, Const)]


def _optimised(shared: Shared, target: Target) -> tuple[Graph, Grouped | None]:
    verify(shared.graph)
    graph = with_picks_in_sweeps(simplify(shared.graph))
    if form := target.budget.byte_products:
        graph = with_byte_products(graph, form)
    return graph, group_edges(graph, target.grouper.longest_piece)


@lru_cache(MOST_CACHED_PLANS)
def _template(shared: Shared, settings: options.Settings, device: Device) -> Template | EdgeTemplate:
    counts["plans"] += 1
    return _new_template(shared, target_for(settings, device))


def _new_template(shared: Shared, target: Target, watch: Watch | None = None) -> Template | EdgeTemplate:
    graph, grouped = _optimised(shared, target)
    if grouped:
        return EdgeTemplate(graph, grouped, shared.constants, target, watch)
    return Template(graph, shared.constants, target, watch)
