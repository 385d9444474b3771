"""Puts regions and library calls together as one straight line of Python, which frees each value after its last use."""

import operator
from collections import ChainMap
from collections.abc import MutableMapping
from typing import Any

import sympy
from torch import fx
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from onepass.pytorch.analysis import Analysis
from onepass.pytorch.cutting import Region, cut
from onepass.pytorch.metadata import SYMBOLIC, example
from onepass.pytorch.running import Runner
from onepass.pytorch.stages import SIZES

RUNNER, REASON = "onepass_runner", "onepass_reason"
"""In the metadata of a call: the region that it runs, or why PyTorch runs it."""
LONE = "one small operator gains nothing from a kernel of its own"


def assemble(module: fx.GraphModule, strict: bool) -> fx.GraphModule:
    """The same function. It takes one list of inputs and empties it, so that they too can be freed early."""
    _compute_sizes(module.graph)
    analysis, graph = Analysis(module.graph, strict), fx.Graph()
    made: dict[fx.Node, fx.Node] = {}

    def value(node: fx.Node, known: MutableMapping[fx.Node, fx.Node] = made) -> fx.Node:
        if node not in known:
            known[node] = graph.node_copy(node, lambda x: value(x, known))
            known[node].meta[REASON] = analysis.objections.get(node, LONE)
        return known[node]

    for node in module.graph.find_nodes(op="placeholder"):
        value(node)
    for step in cut(module.graph, analysis):
        if not isinstance(step, Region):
            value(step)
        elif strict or step.is_worth_fusing:
            runner = Runner(step, strict)
            call = graph.call_function(runner.function(), tuple(map(value, step.inputs)))
            call.meta[RUNNER] = runner
            for place, node in enumerate(step.outputs):
                made[node] = graph.call_function(operator.getitem, (call, place))
        else:
            local = ChainMap({}, {node: value(node) for node in step.inputs})
            copies = {node: value(node, local) for node in step.nodes}
            made |= {node: copies[node] for node in step.outputs}
    value(module.graph.output_node())
    graph.set_codegen(fx.graph._BoxedCodeGen())
    return fx.GraphModule(module, graph)


def _compute_sizes(graph: fx.Graph) -> None:
    """Work out a size from sizes that are known, so that no tensor is stored only to be measured."""
    known: dict[sympy.Expr, fx.Proxy] = {}
    tracer = fx.proxy.GraphAppendingTracer(graph)
    for node in list(graph.nodes):
        number: Any = example(node)
        if not isinstance(number, SYMBOLIC):
            continue
        formula = number.node._expr  # Without the equalities that the graph has yet to assert.
        if node.target in SIZES and formula.free_symbols and formula.free_symbols <= known.keys():
            with graph.inserting_before(node):
                new = sympy_interp(PythonReferenceAnalysis, known, formula).node
            _mark_as_numbers(new, number)
            node.replace_all_uses_with(new)
            graph.erase_node(node)
        elif formula.is_Symbol:
            for name in (formula, number.node.expr):  # Tracing again has renamed a size that depends on data.
                known.setdefault(name, fx.Proxy(node, tracer))


def _mark_as_numbers(node: fx.Node, number: object) -> None:
    if "val" not in node.meta:
        node.meta["val"] = number
        for operand in node.all_input_nodes:
            _mark_as_numbers(operand, 0)
