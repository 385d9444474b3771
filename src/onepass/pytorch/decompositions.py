"""Operators that AOTAutograd writes in terms of others while it traces, before the table sees them."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._prims_common import is_contiguous_or_false

from onepass.pytorch.aten.table import operators

aten = torch.ops.aten

BORROWED = """
    native_layer_norm_backward native_group_norm native_group_norm_backward _native_batch_norm_legit_functional
    native_batch_norm_backward _fused_rms_norm _fused_rms_norm_backward nll_loss_forward nll_loss_backward
    mse_loss mse_loss_backward huber_loss huber_loss_backward smooth_l1_loss smooth_l1_loss_backward
    binary_cross_entropy_with_logits elu_backward native_dropout_backward glu glu_backward softshrink hardshrink
"""
"""PyTorch's own decompositions, for those whose parts all fuse."""


def _new(value: Any, like: torch.Tensor, size: Any, **options: Any) -> torch.Tensor:
    """It does not read `like`, which then need not be stored."""
    given = {name: option for name, option in options.items() if option is not None}
    return torch.full(size, value, **{"dtype": like.dtype, "device": like.device, **given})


def _like(value: Any, like: torch.Tensor, *, memory_format: Any = None, **options: Any) -> Any:
    is_plain = memory_format in (None, torch.preserve_format, torch.contiguous_format) and like.layout == torch.strided
    return _new(value, like, like.shape, **options) if is_plain and is_contiguous_or_false(like) else NotImplemented


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    return {
        **get_decompositions(operators(BORROWED)),
        aten.new_zeros.default: partial(_new, 0),
        aten.new_ones.default: partial(_new, 1),
        aten.new_full.default: lambda like, size, value, **options: _new(value, like, size, **options),
        aten.zeros_like.default: partial(_like, 0),
        aten.ones_like.default: partial(_like, 1),
        aten.full_like.default: lambda like, value, **options: _like(value, like, **options),
    }
