"""Makes PyTorch's matrix products cheaper on a CPU, by what happens around them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from onepass.pytorch.aten.table import Role, operators, row_for
from onepass.pytorch.lowering import unfit_tensors
from onepass.pytorch.metadata import example, likely_bytes, numpy_dtype
from onepass.runtime import buffers

aten = torch.ops.aten

_PRODUCTS = frozenset(operators("mm.default bmm.default addmm.default baddbmm.default"))


def separate_biases(graph: fx.Graph) -> None:
    """`addmm` copies its bias into the result first. A kernel that follows anyway adds it for nothing."""
    for node in graph.find_nodes(op="call_function", target=aten.addmm.default):
        if _is_large_product(node) and not node.kwargs and _feeds_only_kernels(node):
            bias, *factors = node.args
            with graph.inserting_before(node):
                product = graph.call_function(aten.mm.default, tuple(factors))
            product.meta = dict(node.meta)
            node.target, node.args = aten.add.Tensor, (product, bias)


def into_pool(node: fx.Node) -> Callable[..., torch.Tensor] | None:
    """The same call, if it can be made to write to reused memory. Page faults may take as long as a thin product."""
    if not _is_large_product(node):
        return None
    write, dtype = node.target.overloadpacket.out, numpy_dtype(example(node).dtype)  # type: ignore[union-attr]

    def product(*args: torch.Tensor, **kwargs: Any) -> torch.Tensor:
        shape = (*args[-2].shape[:-1], args[-1].shape[-1])
        memory = torch.from_numpy(buffers.allocator(shape, dtype, range(len(shape)))())
        result: torch.Tensor = write(*args, **kwargs, out=memory)
        return result

    return product


def _is_large_product(node: fx.Node) -> bool:
    if node.target not in _PRODUCTS or unfit_tensors(node):
        return False
    result = example(node)
    is_plain = result.device.type == "cpu" and result.dtype in (torch.float32, torch.float64)
    return is_plain and likely_bytes(node) >= buffers.POOLED_BYTES


def _feeds_only_kernels(node: fx.Node) -> bool:
    rows = {user: row_for(user) for user in node.users}
    return all(
        row and (_feeds_only_kernels(user) if row.role is Role.VIEW else row.role in (Role.MAP, Role.REDUCTION))
        for user, row in rows.items()
    )
