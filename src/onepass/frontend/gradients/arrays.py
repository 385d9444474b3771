"""Lazy arrays for given nodes, which copy nothing that is in memory already."""

from onepass.frontend.arrays.array import Lazy, fresh, read, whole
from onepass.frontend.tracing.memory import Memory
from onepass.frontend.tracing.trace import active
from onepass.frontend.tracing.windows import Order, c_order, order_of
from onepass.ir import build
from onepass.ir.nodes import Node
from onepass.passes.simplify import drop_identity_view


def unaliased(value: Node) -> Node:
    while original := drop_identity_view(value):
        value = original
    return value


def array_of(value: Node, order: Order | None = None, is_scalar: bool = False) -> Lazy:
    """A new array. If the value is a stored one, they share its real array until one of them is written."""
    array = active.get().storage.arrays.get(unaliased(value))
    if array is None or array.value.dtype != value.dtype:
        return fresh(value, order or c_order(len(value.shape)), is_scalar)
    memory = Memory.like(array.value)
    memory.stored, memory.value, memory.type = array, value, active.get().place.array_type
    return whole(memory, is_scalar)


def marked(x: Lazy) -> Lazy:
    """A copy whose value is a node of its own, so that its uses are told apart from those of the original."""
    return array_of(build.alias(read(x)), order_of(x.window.strides), x.is_scalar)
