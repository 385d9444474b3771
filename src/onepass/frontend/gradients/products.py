"""Derivatives of matrix products. Each is read as an einsum, and its backward products are calls of `np.matmul`."""

import functools
import math
import operator
import string
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onepass.frontend.arrays.array import Lazy, read
from onepass.frontend.arrays.operands import as_array
from onepass.frontend.gradients.arrays import array_of, unaliased
from onepass.frontend.tracing.history import Called
from onepass.frontend.tracing.windows import Window, integers
from onepass.ir import build
from onepass.ir.index import every_position
from onepass.ir.nodes import Node
from onepass.passes.derivatives import wide

Labels: TypeAlias = Sequence[Hashable]
"""A name for each dimension. Those that the result lacks are summed over."""
Formula: TypeAlias = tuple[Sequence[tuple[Any, Labels]], Labels]
"""The operands with their labels, and those of the result."""

_OPTIONS = frozenset(["axes", "axis", "casting", "dtype", "optimize", "order"])


class Factor(NamedTuple):
    """An array whose labels are all different, and whose dimensions are all longer than 1."""

    array: Any
    labels: Labels


class _Operand(NamedTuple):
    """An operand as it was at the call, whatever is written to its memory later."""

    memory: Node
    window: Window
    labels: Labels

    def factor(self) -> Factor:
        return _factor(Lazy(array_of(self.memory).memory, self.window), self.labels)


def formula_of(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Formula | None:
    """None unless the call is a product, in a spelling that is known."""
    parse = _FORMULAS.get(function)
    if parse is None or not _OPTIONS.issuperset(kwargs):
        return None
    if parse is _tensordot or (type(args[0]) is str if parse is _einsum else len(args) == 2 and "axes" not in kwargs):
        return parse(*args, **kwargs)
    return None


def with_way_back(call: Called, formula: Formula) -> Called:
    given, labels = formula
    arrays = [(as_array(x), names) for x, names in given]
    if not all(x.size for x, _ in arrays):
        return Called(call.output, (), call.origin)  # A sum of nothing is constant.
    operands = [_Operand(x.memory.value, x.window, names) for x, names in arrays if x.memory.value]
    if len(operands) < len(arrays) or any(x.memory.dtype.kind == "c" for x, _ in arrays):
        return call
    nodes = [read(_factor(x, names).array) for x, names in arrays]
    return Called(call.output, nodes, call.origin, functools.partial(_backward, operands, labels, nodes))


def _backward(operands: Sequence[_Operand], labels: Labels, nodes: Sequence[Node], g: Lazy, number: int) -> Node:
    """The product of the cotangent and the other operands, with the labels of this one."""
    factors = [operand.factor() for operand in operands]
    wanted, result = factors.pop(number).labels, _factor(g, labels)
    while factors:
        other = factors.pop()
        result = _contracted(result, other, [*wanted, *(label for factor in factors for label in factor.labels)])
    value, shape = build.cast(read(result.array), wide(nodes[number].dtype)), nodes[number].shape
    axes = dict(zip(wanted, every_position(shape), strict=True))
    return unaliased(build.view(value, shape, tuple([axes[label] for label in result.labels])))


def _contracted(a: Factor, b: Factor, kept: Labels) -> Factor:
    """Sum the product over all labels but those to keep, whose order it follows if it can."""
    a, b = _summed(a, [*kept, *b.labels]), _summed(b, [*kept, *a.labels])
    if next((label in b.labels for label in kept if (label in a.labels) != (label in b.labels)), False):
        a, b = b, a
    extents = dict(zip([*a.labels, *b.labels], a.array.shape + b.array.shape, strict=True))
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = [label for label in shared if label in kept], [label for label in shared if label not in kept]
    rows, columns = ([label for label in x.labels if label not in shared] for x in (a, b))
    labels = [*batch, *rows, *columns]
    if not (inner and rows + columns):  # A kernel does as well as the library, and fuses with what is around it.
        terms = np.multiply(*[_grouped(x, [[label] for label in labels + inner], extents) for x in (a, b)])
        return _summed(Factor(terms, labels + inner), labels)
    stack = [[label] for label in batch]
    product = np.matmul(_grouped(a, [*stack, rows, inner], extents), _grouped(b, [*stack, inner, columns], extents))
    return Factor(_reshaped(product, [extents[label] for label in labels]), labels)


def _summed(x: Factor, kept: Labels) -> Factor:
    axes = tuple([dimension for dimension, label in enumerate(x.labels) if label not in kept])
    return Factor(x.array.sum(axes), [label for label in x.labels if label in kept]) if axes else x


def _grouped(x: Factor, groups: Sequence[Labels], extents: Mapping[Hashable, int]) -> Any:
    """With one dimension for each group of labels."""
    groups = [[label for label in group if label in x.labels] for group in groups]
    order = [x.labels.index(label) for group in groups for label in group]
    array = x.array if order == sorted(order) else x.array.transpose(order)
    return _reshaped(array, [math.prod(extents[label] for label in group) for group in groups])


def _reshaped(x: Any, shape: Sequence[int]) -> Any:
    return x if x.shape == tuple(shape) else x.reshape(shape)


def _factor(x: Lazy, labels: Labels) -> Factor:
    """A dimension of 1 broadcasts, and a repeated label takes a diagonal."""
    names = [label for label, extent in zip(labels, x.shape, strict=True) if extent > 1]
    array: Any = Lazy(x.memory, x.window.indexed([slice(None) if n > 1 else 0 for n in x.shape])) if 1 in x.shape else x
    while repeated := [label for label in names if names.count(label) > 1]:
        first, second, *_ = [dimension for dimension, label in enumerate(names) if label == repeated[0]]
        array = np.diagonal(array, 0, first, second)
        names = [label for dimension, label in enumerate(names) if dimension not in (first, second)] + repeated[:1]
    return Factor(array, names)


def _stacked(count: int) -> list[int]:
    """Labels for leading dimensions, which broadcast."""
    return list(range(-count, 0))


def _matmul(a: Any, b: Any, **options: Any) -> Formula:
    left, right = "ij"[-np.ndim(a) :], "jk"[: np.ndim(b)]
    operands = [(a, [*_stacked(np.ndim(a) - 2), *left]), (b, [*_stacked(np.ndim(b) - 2), *right])]
    return operands, [*_stacked(max(np.ndim(a), np.ndim(b)) - 2), *left[:-1], *right[1:]]


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Formula:
    left, right = [*range(np.ndim(a))], [*range(np.ndim(a), np.ndim(a) + np.ndim(b))]
    mine, yours = map(integers, axes) if isinstance(axes, list | tuple) else (range(-axes, 0), range(axes))
    for first, second in zip(mine, yours, strict=True):
        right[second] = left[first]
    return [(a, left), (b, right)], [label for label in left + right if (label in left) != (label in right)]


def _dot(a: Any, b: Any) -> Formula:
    return _tensordot(a, b, (-1, -min(np.ndim(b), 2)) if np.ndim(a) and np.ndim(b) else 0)


def _inner(a: Any, b: Any) -> Formula:
    return _tensordot(a, b, (-1, -1) if np.ndim(a) and np.ndim(b) else 0)


def _vecdot(a: Any, b: Any, axis: int = -1, **options: Any) -> Formula:
    operands: list[tuple[Any, list[Hashable]]] = [(x, [*_stacked(np.ndim(x) - 1)]) for x in (a, b)]
    for x, labels in operands:
        labels.insert(axis % np.ndim(x), "i")
    return operands, _stacked(max(np.ndim(a), np.ndim(b)) - 1)


def _einsum(subscripts: Any, *operands: Any, **options: Any) -> Formula:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")

    def labels(term: str, stacked: int) -> Labels:
        before, ellipsis, after = term.partition("...")
        return [*before, *_stacked(stacked if ellipsis else 0), *after]

    terms = inputs.split(",")
    counts = [np.ndim(x) - len(term.replace("...", "")) for x, term in zip(operands, terms, strict=True)]
    if not arrow:
        output = "..." + "".join([letter for letter in sorted(string.ascii_letters) if inputs.count(letter) == 1])
    return list(zip(operands, map(labels, terms, counts), strict=True)), labels(output, max(counts))


_FORMULAS: dict[Any, Callable[..., Formula]] = {
    **dict.fromkeys([operator.matmul, np.matmul, np.linalg.matmul], _matmul),
    **dict.fromkeys([np.dot, np.ndarray.dot], _dot),
    **dict.fromkeys([np.tensordot, np.linalg.tensordot], _tensordot),
    np.inner: _inner,
    np.vdot: lambda a, b: _dot(np.ravel(a), np.ravel(b)),
    np.vecdot: _vecdot,
    np.einsum: _einsum,
}
