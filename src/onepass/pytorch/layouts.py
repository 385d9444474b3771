"""Keeps images channels-last from one convolution to the next, which a CPU's library would otherwise reorder twice."""

import operator

import torch
from torch import fx

from onepass.pytorch.analysis import mutates
from onepass.pytorch.aten.table import Role, operators, row_for
from onepass.pytorch.metadata import example, is_tensor, likely, tensors_of

aten = torch.ops.aten

FEWEST_CHANNELS = 16
"""With fewer in each group, a convolution has no vector's worth at one pixel."""
_INDIFFERENT = frozenset(
    operators("""
        convolution.default _native_batch_norm_legit_no_training.default max_pool2d_with_indices.default
        avg_pool2d.default _adaptive_avg_pool2d.default cat.default
    """)
)


def use_channels_last(graph: fx.Graph) -> None:
    """Results, and whatever reads an image in another way, still get the strides that the graph promised."""
    convolutions = set(graph.find_nodes(op="call_function", target=aten.convolution.default))
    if sum(map(_gains, convolutions)) < max(2, len(convolutions) / 2) or any(map(mutates, graph.nodes)):
        return
    changed: set[fx.Node] = set()
    copies: dict[fx.Node, fx.Node] = {}
    for node in list(graph.nodes):
        operands = node.all_input_nodes
        if node in convolutions and _is_plain_image(example(node)):
            if operands[0] not in changed and _is_plain_image(example(operands[0])):
                node.update_arg(0, _copy(graph, operands[0], node, torch.channels_last, copies))
        elif not (_follows_operands(node, changed) and all(map(_is_plain_image, _images(node)))):
            for x in filter(changed.__contains__, operands):
                node.replace_input_with(x, _copy(graph, x, node, torch.contiguous_format, copies))
            continue
        if _images(node):
            changed.add(node)
            node.meta["val"] = _as_channels_last(example(node))


def _gains(convolution: fx.Node) -> bool:
    weight = example(convolution.all_input_nodes[1])
    return _is_plain_image(example(convolution)) and likely(weight.shape[1]) >= FEWEST_CHANNELS


def _is_plain_image(x: torch.Tensor) -> bool:
    return x.ndim == 4 and x.device.type == "cpu" and torch._prims_common.is_contiguous_or_false(x)


def _images(node: fx.Node) -> list[torch.Tensor]:
    return [x for x in tensors_of(node) if x.ndim == 4]


def _follows_operands(node: fx.Node, changed: set[fx.Node]) -> bool:
    """Whether PyTorch's own kernel too would give it the layout of those that have changed."""
    if node.target is operator.getitem or node.target in _INDIFFERENT:
        return node.all_input_nodes[0] in changed
    row = row_for(node)
    is_pointwise = row and row.role is Role.MAP and torch.Tag.pointwise in node.target.tags and not node.kwargs  # type: ignore[union-attr]
    first = next((x for x in node.all_input_nodes if is_tensor(x) and example(x).ndim == 4), None)
    return bool(is_pointwise) and first in changed


def _as_channels_last(value: object) -> object:
    if isinstance(value, list | tuple):
        return type(value)(map(_as_channels_last, value))
    if isinstance(value, torch.Tensor) and value.ndim == 4:
        return torch.empty_like(value, memory_format=torch.channels_last)
    return value


def _copy(
    graph: fx.Graph, x: fx.Node, user: fx.Node, layout: torch.memory_format, copies: dict[fx.Node, fx.Node]
) -> fx.Node:
    """One for each value, which joins the kernel that computes it."""
    if x not in copies:
        with graph.inserting_before(user):
            copies[x] = graph.call_function(aten.clone.default, (x,), {"memory_format": layout})
        copies[x].meta |= {"val": torch.empty_like(example(x), memory_format=layout), "stack_trace": x.stack_trace}
    return copies[x]
