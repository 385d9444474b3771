"""Matrix products, convolutions and attention, which PyTorch's own libraries compute."""

from typing import Any, NoReturn

from torch import fx

from onepass.frontend.errors import Declined
from onepass.pytorch.aten.table import Role, row


def objection(node: fx.Node) -> str | None:
    """The choice, for one product, between fusing it and calling PyTorch."""
    return "PyTorch's own kernel is faster"


@row("mm bmm addmm baddbmm mv convolution _scaled_dot_product_flash_attention_for_cpu", Role.STORED, objection)
def product(*args: Any, **kwargs: Any) -> NoReturn:
    raise Declined("products are not compiled")
