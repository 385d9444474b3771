"""Products of arrays whose dimensions have names, as in an einsum. They are built here in the form that plans best."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeAlias

from onepass.ir import build
from onepass.ir.combiners import of_ufunc
from onepass.ir.index import ZERO, every_position
from onepass.ir.nodes import Node
from onepass.ir.operators import OPERATORS
from onepass.ir.products import contract

Labels: TypeAlias = Sequence[Hashable]
"""A name for each dimension."""


class Factor(NamedTuple):
    """A repeated label takes a diagonal. A dimension of 1 broadcasts, so its label means nothing."""

    node: Node
    labels: Labels

    @property
    def extents(self) -> dict[Hashable, int]:
        """Of the labels that it varies along."""
        return {label: extent for label, extent in zip(self.labels, self.node.shape, strict=True) if extent > 1}

    def arranged(self, labels: Labels) -> Node:
        """A view with these dimensions, of extent 1 where it lacks them. They include all that it varies along."""
        extents = self.extents
        shape = tuple([extents.get(label, 1) for label in labels])
        axes = dict(zip(labels, every_position(shape), strict=True))
        position = [axes[x] if extent > 1 else ZERO for x, extent in zip(self.labels, self.node.shape, strict=True)]
        is_same = shape == self.node.shape and tuple(position) == every_position(shape)
        return self.node if is_same else build.view(self.node, shape, tuple(position))


def summed(x: Factor, kept: Labels) -> Factor:
    """The sum along all labels but these."""
    labels = list(x.extents)
    dimensions = [dimension for dimension, label in enumerate(labels) if label not in kept]
    if not dimensions:
        return x
    total = build.reduce(of_ufunc("add", x.node.dtype), [x.arranged(labels)], dimensions)
    return Factor(total, [label for label in labels if label in kept])


def contracted(a: Factor, b: Factor, kept: Labels) -> Factor:
    """The sum of a * b along all labels but these, whose order it follows. The factors have one dtype."""
    a, b = summed(a, [*kept, *b.extents]), summed(b, [*kept, *a.extents])
    extents = a.extents | b.extents
    outer = [label for label in dict.fromkeys(kept) if label in extents]
    labels = outer + [label for label in extents if label not in outer]
    left, right = a.arranged(labels), b.arranged(labels)
    if labels == outer:
        return Factor(build.apply(OPERATORS["multiply"], left, right), outer)
    return Factor(contract(left, right, range(len(outer), len(labels))), outer)
