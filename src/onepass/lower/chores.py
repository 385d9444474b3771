"""The setting up and combining around a kernel. Each chore is a small graph, and is planned like any other."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from onepass.fusion.context import Budget
from onepass.fusion.plan import Kernel, Layouts
from onepass.fusion.planner import plan
from onepass.ir import build
from onepass.ir.graph import Graph, Update, ancestry
from onepass.ir.nodes import Input, Node, Shape
from onepass.lower.launch import Launch


class Chores:
    def __init__(self, layouts: Layouts, budget: Budget, lower: Callable[[Kernel, Layouts], list[Launch]]) -> None:
        self.layouts, self._lower = layouts, lower
        self._budget = replace(budget, cuts_scans=False)  # Or a scan's totals would need a chore of their own.
        self._arrays: dict[Node, Node] = {}

    def whole(self, array: Node) -> Node:
        """An input that stands for one of the plan's arrays."""
        if isinstance(array.kind, Input):
            return array
        return self.view(array, array.shape, self.layouts.strides(array))

    def view(self, array: Node, shape: Shape, strides: Sequence[int]) -> Node:
        """An input that stands for the same memory in another shape."""
        view = build.array(array.dtype, shape, strides)
        self._arrays[view] = array
        return view

    def assign(self, values: Mapping[Node, Node]) -> Iterator[Launch]:
        """Leave each value in its input."""
        inputs = tuple(node for node in ancestry([*values, *values.values()]) if isinstance(node.kind, Input))
        chore = plan(Graph(inputs, (), tuple(Update(*pair) for pair in values.items())), self._budget)
        for kernel in chore.kernels:
            for launch in self._lower(kernel, chore.layouts):
                yield replace(launch, buffers=tuple(self._arrays.get(array, array) for array in launch.buffers))
