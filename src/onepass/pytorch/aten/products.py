"""Matrix products, convolutions and attention, and the choice between fusing each and calling PyTorch's library."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import fx

from onepass.backends.cpu import machine
from onepass.backends.cpu import products as cpu_products
from onepass.frontend.errors import Declined
from onepass.frontend.rules.terms import Term, where, widened
from onepass.ir import build
from onepass.ir.factors import Factor, contracted
from onepass.ir.nodes import DType, Node
from onepass.pytorch.aten.reductions import total
from onepass.pytorch.aten.shapes import pad, sliced, unfold
from onepass.pytorch.aten.table import Role, along, operand, row
from onepass.pytorch.metadata import example, likely, likely_shape, operator_name, tensors_of

SHALLOW = 256
"""Terms in each sum. Past this, a GPU's library or a CPU's convolution gains more than fusing saves."""


def objection(node: fx.Node) -> str | None:
    """The choice, for one product, between fusing it and calling PyTorch's library."""
    result, name = tensors_of(node)[0], operator_name(node)
    if result.dtype in (torch.float16, torch.bfloat16):
        return "PyTorch's library has the machine's units for 16-bit products"
    if result.device.type != "cpu":
        is_small = (
            name.endswith(("mm", "mv", "dot")) and likely(example(node.all_input_nodes[-1]).shape[-2:][0]) <= SHALLOW
        )
        if not is_small or torch.backends.cuda.matmul.fp32_precision == "tf32":
            return "PyTorch's library is faster on a GPU"
    elif cpu_products.library(machine.host()):
        return "PyTorch's library is faster on this CPU"
    elif name == "convolution":
        _, channels, *window = likely_shape(example(node.args[1]).shape)  # type: ignore[arg-type]
        if math.prod(window) > 1 and channels * math.prod(window) > SHALLOW:
            return "PyTorch's library is faster for a deep convolution"
    return None


def _product(a: Node, left: str, b: Node, right: str, result: str) -> Any:
    """As in an einsum."""
    return Term(contracted(Factor(widened(a), left), Factor(widened(b), right), result).arranged(result))


@row("mm.default bmm.default mv.default dot.default", Role.PRODUCT, objection)
def multiply(_: DType, a: Node, b: Node) -> Any:
    left, right = "bik"[-len(a.shape) :], ("k", "kj", "bkj")[len(b.shape) - 1]
    if a.shape[-1] != b.shape[right.index("k")]:
        raise Declined("the sizes do not fit")
    return _product(a, left, b, right, left[:-1] + "j" * ("j" in right))


@row("addmm.default baddbmm.default addmv.default", Role.PRODUCT, objection)
def multiply_and_add(dtype: DType, base: Node, a: Node, b: Node, *, beta: Any = 1, alpha: Any = 1) -> Any:
    """With a beta of 0, not even a NaN in the base is read."""
    product, start = multiply(dtype, a, b), operand(base, dtype)
    product = product if alpha == 1 else product * operand(alpha, dtype)
    return product if beta == 0 else product + (start if beta == 1 else start * operand(beta, dtype))


@row("convolution.default", Role.PRODUCT, objection)
def convolve(
    dtype: DType,
    x: Node,
    weight: Node,
    bias: Node | None,
    strides: Sequence[int],
    borders: Sequence[int],
    dilations: Sequence[int],
    transposed: bool,
    _: Sequence[int],
    groups: int,
) -> Any:
    if transposed or groups != 1:
        raise Declined("a transposed or grouped convolution is not compiled")
    rank = len(x.shape) - 2
    strides, borders, dilations = (np.broadcast_to(each, rank).tolist() for each in (strides, borders, dilations))
    if any(borders):
        x = pad(dtype, x, np.repeat(borders[::-1], 2).tolist())
    for axis, (size, stride, dilation) in enumerate(zip(weight.shape[2:], strides, dilations, strict=True), 2):
        x = sliced(dtype, unfold(dtype, x, axis, (size - 1) * dilation + 1, stride), -1, step=dilation)
    places, offsets = "xyz"[:rank], "uvw"[:rank]
    sums = _product(x, f"nc{places}{offsets}", weight, f"oc{offsets}", f"no{places}")
    return sums if bias is None else sums + operand(along(bias, 1, rank + 2), dtype)


@row("_scaled_dot_product_flash_attention_for_cpu", Role.PRODUCT, objection)
def attend(
    dtype: DType,
    query: Node,
    key: Node,
    value: Node,
    dropout: float = 0,
    is_causal: bool = False,
    *,
    attn_mask: Node | None = None,
    scale: float | None = None,
) -> tuple[Any, Node]:
    """The result, and each row's log-sum-exp for the backward pass. A row that is all masked gives zeros."""
    if dropout or not query.shape[:2] == key.shape[:2] == value.shape[:2]:
        raise Declined("attention with dropout or with shared heads is not compiled")
    scores = _product(query, "bhid", key, "bhjd", "bhij")
    scores = scores * operand(query.shape[-1] ** -0.5 if scale is None else scale, dtype)
    if attn_mask:
        scores = scores + operand(attn_mask, dtype)
    if is_causal:
        rows, columns = (Term(build.coordinate(scores.node.shape, axis)) for axis in (2, 3))
        scores = where(columns <= rows, scores, -math.inf)
    top = total("maximum", scores, -1)
    top = where(top == -math.inf, 0, top)
    weights = np.exp(scores - top)
    sums = total("add", weights, -1)
    sums = where(sums == 0, 1, sums)
    result = _product(weights.node, "bhij", value, "bhjd", "bhid") / sums
    return result, build.reshape((top + np.log(sums)).node, query.shape[:3])
