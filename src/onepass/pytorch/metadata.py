"""What AOTAutograd says of the nodes of its graphs: dtypes, likely sizes, layouts and source lines."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from onepass.frontend.errors import Declined
from onepass.frontend.tracing.windows import Order
from onepass.ir.graph import SourceLine
from onepass.ir.index import dense_strides
from onepass.ir.nodes import DTYPES, DType, Shape

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
UNKNOWN_SIZE = 4096
"""Stands for a size that depends on data, and has no upper bound."""
NOT_PLAIN = "only plain, strided tensors are compiled"

_DTYPES: dict[torch.dtype, DType] = {getattr(torch, dtype.name): dtype for dtype in DTYPES}
_FRAME = re.compile(r'File "(.+)", line (\d+)')
_PYTORCH = f"{Path(torch.__file__).parent}/"


def numpy_dtype(dtype: torch.dtype) -> DType:
    if dtype == torch.bfloat16:
        import ml_dtypes  # On use, since it is slow to load.

        narrow: DType = np.dtype(ml_dtypes.bfloat16)
        return narrow
    if dtype not in _DTYPES:
        raise Declined(f"{dtype} is not compiled")
    return _DTYPES[dtype]


def torch_dtype(dtype: DType) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.name)
    return found


def example(node: fx.Node) -> Any:
    """A fake tensor, a symbolic number, a sequence of these, or None."""
    return node.meta.get("val")


def is_tensor(node: fx.Node) -> bool:
    return isinstance(example(node), torch.Tensor)


def tensors_of(node: fx.Node) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(example(node)) if isinstance(leaf, torch.Tensor)]


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its values are those in its memory."""
    return tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_neg() or tensor._is_zerotensor())


def likely(number: Any) -> Any:
    """The value that a symbolic number had when it was traced, or a guess. Asking adds no guard."""
    if not isinstance(number, SYMBOLIC):
        return number
    node: Any = number.node
    if node.hint is not None:
        return node.hint
    known = getattr(
        node.shape_env, "backed_var_to_val" if hasattr(node.shape_env, "backed_var_to_val") else "var_to_val"
    )

    def guess(symbol: Any) -> Any:
        bounds = node.shape_env.var_to_range.get(symbol)
        if bounds is None or not bounds.is_int:
            return UNKNOWN_SIZE
        return bounds.upper if bounds.upper < 1 << 40 else max(bounds.lower, UNKNOWN_SIZE)

    values = {symbol: known[symbol] if symbol in known else guess(symbol) for symbol in node.expr.free_symbols}
    return node.pytype(node.expr.subs(values))


def likely_shape(sizes: Sequence[Any]) -> Shape:
    return tuple([likely(size) for size in sizes])


def likely_bytes(node: fx.Node) -> int:
    return sum(math.prod(likely_shape(x.shape)) * x.element_size() for x in tensors_of(node))


def order_of(tensor: torch.Tensor) -> Order:
    """From the slowest dimension to the fastest. Of two with equal strides, that of one element is the inner."""
    shape, strides = likely_shape(tensor.shape), likely_shape(tensor.stride())
    return tuple(sorted(range(len(shape)), key=lambda dimension: (-strides[dimension], -shape[dimension])))


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether new memory in its `order_of` would have its strides."""
    shape = likely_shape(tensor.shape)
    triples = zip(shape, likely_shape(tensor.stride()), dense_strides(shape, order_of(tensor)), strict=True)
    return not likely(tensor.storage_offset()) and all(size == 1 or have == want for size, have, want in triples)


def source_line(node: fx.Node) -> SourceLine | None:
    """The innermost line outside PyTorch. A node of a backward pass has that of its forward operation."""
    frames = _FRAME.findall(node.stack_trace or "")
    outside = [frame for frame in frames if not frame[0].startswith(_PYTORCH)] or frames
    return SourceLine(outside[-1][0], int(outside[-1][1])) if outside else None


def operator_name(node: fx.Node) -> str:
    target = getattr(node.target, "overloadpacket", node.target)
    return str(getattr(target, "__name__", target))
