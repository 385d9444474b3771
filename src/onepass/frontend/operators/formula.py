"""An elementwise operator, found by running it once on operands that have no values."""

from collections.abc import Sequence

import numpy as np

from onepass.frontend.arrays.array import Lazy, computed
from onepass.frontend.operators.fields import Field
from onepass.frontend.tracing.trace import NOT_ELEMENTWISE, abandon
from onepass.frontend.tracing.windows import c_order
from onepass.ir import build
from onepass.ir.graph import ancestry
from onepass.ir.index import every_position, row_major_strides
from onepass.ir.nodes import Const, Literal, Map, Node, View, is_supported


def unknowns(kinds: Sequence[Field]) -> tuple[list[Node], list[Lazy]]:
    """Inputs with no array behind them. An attempt to evaluate one abandons the trace."""
    for dtype, shape in kinds:
        if not is_supported(dtype) or 0 in shape:
            abandon(f"an operator on {dtype}{list(shape)} is not compiled")
    nodes = [build.array(dtype, shape, row_major_strides(shape)) for dtype, shape in kinds]
    return nodes, [computed(node, c_order(len(node.shape))) for node in nodes]


class Formula:
    def __init__(self, parameters: Sequence[Node], results: Sequence[Node], inlines_constants: bool) -> None:
        self._parameters, self._results = parameters, results
        self._inside = set(parameters)
        variable = set(parameters)
        for node in ancestry(results):
            is_elementwise = type(node.kind) is Map or _is_broadcast(node)
            if not variable.isdisjoint(node.inputs):
                variable.add(node)
                if not is_elementwise:
                    abandon(NOT_ELEMENTWISE)
            is_fixed = type(node.kind) is Const and type(node.kind.bits) is bytes and inlines_constants
            is_inner = is_elementwise and self._inside.issuperset(node.inputs)
            if node in variable or is_inner or is_fixed or type(node.kind) is Literal:
                self._inside.add(node)
        self._nodes = ancestry(results, lambda node: node not in self._inside)
        self.captured = [node for node in self._nodes if node not in self._inside]
        """What it reads from outside, which is the same at every step."""

    def __call__(self, arguments: Sequence[Node], captured: Sequence[Node]) -> list[Node]:
        """The results, for scalars."""
        new = dict(zip([*self._parameters, *self.captured], [*arguments, *captured], strict=True))
        for node in self._nodes:
            if node in new:
                continue
            match node.kind:
                case Map(operator):
                    new[node] = build.apply(operator, *[new[x] for x in node.inputs])
                case Const(bits) | Literal(bits):
                    new[node] = Node(Literal(bits), (), node.dtype, ())
                case _:
                    new[node] = new[node.inputs[0]]
        return [new[node] for node in self._results]


def _is_broadcast(node: Node) -> bool:
    if not isinstance(node.kind, View) or len(shape := node.inputs[0].shape) > len(node.shape):
        return False
    fits = np.isin(shape, 1) | np.equal(shape, node.shape[len(node.shape) - len(shape) :])
    return bool(fits.all()) and node.kind.position == build.broadcast_position(every_position(node.shape), shape)
