"""The table of ATen operators, and PyTorch's rules for numbers that all its rows share."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import torch
from torch import fx

from onepass.frontend.arrays.array import fresh, read
from onepass.frontend.errors import Declined
from onepass.frontend.rules.terms import SINGLE, Term, widened
from onepass.frontend.tracing.windows import c_order
from onepass.ir import build
from onepass.ir.nodes import DType, Node, Shape, is_storage_only
from onepass.pytorch.metadata import numpy_dtype, torch_dtype

Rule: TypeAlias = Callable[..., Any]
"""Takes the dtype of the first result, and then the operator's own arguments, with a node for each tensor.

It gives a node or a term for each result, which is then converted to the right dtype. It raises `Declined` to leave the
operator to PyTorch. Where PyTorch would raise for some values, it adds a check: PyTorch then runs, and gives the error.
"""
Objection: TypeAlias = Callable[[fx.Node], str | None]
"""Says why one use of an operator is better left to PyTorch, if it is."""
_R = TypeVar("_R", bound=Rule)


class Role(Enum):
    """How an operator bears on what is stored, and what is computed again."""

    VIEW = auto()
    """Its result is its first operand's memory."""
    MAP = auto()
    """Each element of the result comes from a few of the operands'."""
    GATHER = auto()
    REDUCTION = auto()
    PRODUCT = auto()
    STORED = auto()
    """A scatter or a scan. Like a product, it is never computed twice."""
    FILTER = auto()
    """Its length depends on a mask, so nothing else in its region can read it."""


class Row(NamedTuple):
    rule: Rule
    role: Role
    objection: Objection


class Selected(NamedTuple):
    """What a rule gives for the elements that a mask picks."""

    vector: Node
    shape: Shape
    """With -1 for the dimension whose size depends on the mask."""


ROWS: dict[Any, Row] = {}
"""By overload, or by packet for all of its overloads."""


def no_objection(node: fx.Node) -> None:
    return None


def row(names: str, role: Role, objection: Objection = no_objection) -> Callable[[_R], _R]:
    """Register a rule for operators such as "add sum.dim_IntList prims::iota"."""

    def register(rule: _R) -> _R:
        ROWS.update(dict.fromkeys(operators(names), Row(rule, role, objection)))
        return rule

    return register


def operators(names: str) -> list[Any]:
    """Those of them that this version of PyTorch has."""
    found = []
    for name in names.split():
        namespace, _, path = name.rpartition("::")
        with suppress(AttributeError):
            target = getattr(torch.ops, namespace or "aten")
            for part in path.split("."):
                target = getattr(target, part)
            found.append(target)
    return found


def row_for(node: fx.Node) -> Row | None:
    if not isinstance(node.target, torch._ops.OpOverload):
        return None
    return ROWS.get(node.target) or ROWS.get(node.target.overloadpacket)


def converted(value: Any, dtype: DType) -> Node:
    """A node, a term or a number, in another dtype. PyTorch reaches a 16-bit float by way of float32."""
    node = value.node if type(value) is Term else value
    if not isinstance(node, Node):
        node = _number(node, opmath(dtype))
    return build.cast(build.cast(node, SINGLE) if is_storage_only(dtype) and node.dtype != dtype else node, dtype)


def opmath(dtype: DType) -> DType:
    """The dtype in which an operator computes. Only its result is rounded to 16 bits."""
    return SINGLE if is_storage_only(dtype) else dtype


def operand(value: Any, dtype: DType) -> Any:
    """A term for an operator whose common dtype this is. A number is not rounded to 16 bits."""
    return Term(widened(converted(value, dtype if isinstance(value, Node) else opmath(dtype))))


def common_dtype(a: Any, b: Any) -> DType:
    """By PyTorch's promotion, in which numbers and tensors with no dimensions count for less."""

    def stand_in(x: Any) -> Any:
        return torch.empty([1][: len(x.shape)], dtype=torch_dtype(x.dtype), device="meta") if type(x) is Node else x

    return numpy_dtype(torch.result_type(stand_in(a), stand_in(b)))


def as_numpy(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Node:
    """One of NumPy's functions on nodes, where it means the same as PyTorch's."""

    def lazy(x: Any) -> Any:
        if type(x) is tuple:
            return tuple(map(lazy, x))
        return fresh(x, c_order(len(x.shape))) if type(x) is Node else x

    return read(function(*lazy(args), **kwargs))


def axis_of(x: Node, dim: int) -> int:
    if not x.shape:
        raise Declined("the tensor has no dimensions")
    return dim % len(x.shape)


def replaced(items: Sequence[Any], place: int, *new: Any) -> tuple[Any, ...]:
    return (*items[:place], *new, *items[place + 1 :])


def along(vector: Node, axis: int, rank: int) -> Node:
    """A vector that broadcasts along all dimensions but one."""
    return build.reshape(vector, replaced((1,) * rank, axis, vector.size))


def _number(value: Any, dtype: DType) -> Node:
    """Some operators wrap a number that does not fit, and others raise."""
    if not isinstance(value, bool | int | float):
        raise Declined(f"a {type(value).__name__} is not compiled")
    if dtype.kind in "iu":
        fits = np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
    else:
        fits = dtype.kind == "b" or not float(np.finfo(dtype).max) < abs(value) < np.inf
    if not fits:
        raise Declined(f"{value} does not fit {dtype}")
    return build.const(dtype.type(value))
