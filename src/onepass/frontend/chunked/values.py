"""The values of one call: each in one canonical form, with its cuts, and with its Dask array if it is given."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from onepass.frontend.chunked import chunking, rewrites
from onepass.frontend.chunked.chunking import Cuts
from onepass.ir import build
from onepass.ir.graph import Origin, ancestry
from onepass.ir.index import row_major_strides
from onepass.ir.nodes import Input, Node, Shape
from onepass.passes.simplify import drop_identity_view, drop_whole_splice


class Values:
    def __init__(self, host_array: Callable[[Node], Any]) -> None:
        """`host_array` makes a Dask array for any input that `given` did not make."""
        self.cuts: dict[Node, Cuts] = {}
        self.arrays: dict[Node, Any] = {}
        self.dependents: set[Node] = set()
        """The values that read some array."""
        self.errors: dict[Node, Exception] = {}
        """What to raise if one of these scalars is true."""
        self.origins: dict[Node, Origin] = {}
        self.origin: Origin | None = None
        """Of the values that come next. Only a report needs it."""
        self._host_array = host_array
        self._canonical: dict[Node, Node] = {}
        self._by_meaning: dict[Hashable, Node] = {}

    def given(self, array: Any) -> Node:
        shape = tuple(chunking.edges_of(sizes)[-1] for sizes in array.chunks)
        meaning = array.name, array.chunks, array.dtype
        if meaning not in self._by_meaning:
            node = self._by_meaning[meaning] = build.array(array.dtype, shape, row_major_strides(shape))
            self._canonical[node], self.arrays[node] = node, array
            self.dependents.add(node)
            self.cuts[node] = chunking.cuts_of_chunks(array.chunks)
        return self._by_meaning[meaning]

    def admit(self, value: Node) -> Node:
        """Its canonical form. Raises `Misfit` if that cannot be computed in blocks."""
        for node in ancestry([value], self._canonical.__contains__):
            if node in self._canonical:
                continue
            if isinstance(node.kind, Input):
                self._canonical[node] = self.given(self._host_array(node))
            else:
                self._canonical[node] = self._shared(node.with_inputs(self._canonical[x] for x in node.inputs))
        return self._canonical[value]

    def common_cuts(self, operands: Sequence[Node], shape: Shape) -> Cuts:
        return chunking.common_cuts(operands, shape, self.cuts)

    def is_total(self, node: Node) -> bool:
        return chunking.is_total(node, self.cuts)

    def is_shuffle(self, node: Node) -> bool:
        return chunking.is_shuffle(node, self.cuts)

    def _shared(self, node: Node) -> Node:
        meaning = node.kind, node.inputs, node.dtype, node.shape
        if meaning not in self._by_meaning:
            cuts = chunking.cuts_for(node, self.cuts)
            better = drop_identity_view(node) or drop_whole_splice(node)
            if self.is_total(node):
                better = rewrites.squares_from_moments(node) or rewrites.scatter_into_identity(node)
            if better is None:
                self._canonical[node], self.cuts[node] = node, cuts
                if not self.dependents.isdisjoint(node.inputs):
                    self.dependents.add(node)
                if self.origin and node.inputs:
                    self.origins[node] = self.origin
            self._by_meaning[meaning] = node if better is None else self.admit(better)
        return self._by_meaning[meaning]
