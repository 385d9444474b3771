"""Splits a joint graph into a forward and a backward one, which computes edge-sized values again."""

from typing import Any

import torch
from torch import fx
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.utils.checkpoint import CheckpointPolicy

from onepass.pytorch.analysis import Analysis, mutates
from onepass.pytorch.aten.table import Role
from onepass.pytorch.metadata import example, is_tensor


def partition(joint: fx.GraphModule, inputs: Any, **options: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
    """PyTorch's minimum cut decides the rest, and keeps to the user's own checkpoints."""
    analysis = Analysis(joint.graph)
    overwritten = {node.all_input_nodes[0] for node in joint.graph.nodes if mutates(node) and node.all_input_nodes}
    for node in joint.graph.nodes:
        if node in analysis.compared:
            node.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)
        if node in analysis.roles and not overwritten.isdisjoint(node.all_input_nodes):
            overwritten.add(node)
        elif "recompute" in node.meta:
            continue
        elif node in analysis.by_edge or _is_index(node, analysis):
            node.meta |= {"recompute": CheckpointPolicy.MUST_RECOMPUTE, "ac_graph_id": 0}
    return min_cut_rematerialization_partition(joint, inputs, **options)


def _is_index(node: fx.Node, analysis: Analysis) -> bool:
    """Such as an edge list with loops added. Both passes then group the same list, and share that work."""
    is_cheap = node in analysis.cheap or analysis.roles.get(node) is Role.VIEW
    return is_cheap and is_tensor(node) and example(node).dtype == torch.int64
