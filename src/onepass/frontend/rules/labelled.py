"""What all products share: NumPy says what the result is like, and labels say what is multiplied and summed."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from onepass.frontend.arrays import layouts
from onepass.frontend.arrays.array import Lazy, fresh
from onepass.frontend.arrays.operands import as_array, node_of, value_of
from onepass.frontend.errors import Declined
from onepass.frontend.rules.terms import apply, widened
from onepass.frontend.tracing import values
from onepass.frontend.tracing.values import Pair, Value, compiled
from onepass.frontend.tracing.windows import Order, c_order
from onepass.ir import build
from onepass.ir.factors import Factor, Labels, contracted, summed
from onepass.ir.graph import ancestry
from onepass.ir.nodes import DType, Node, Shape
from onepass.ir.products import THIN, is_contraction, sizes

_MOST_TO_SEARCH = 5  # Factors. Trying every order takes factorial time.
_FEWEST_COMPLEX_ROWS = 32  # Each of the four real products packs its own factors.
_MOST_LABELS = 52  # As many as np.einsum_path can name.


class Form(NamedTuple):
    """All about a result but its shape and values."""

    dtype: DType
    order: Order
    is_scalar: bool
    is_view: bool

    def holding(self, value: Value) -> Lazy:
        return fresh(values.cast(value, self.dtype), self.order, self.is_scalar)


def operands(*given: Any, takes_complex: bool = False) -> list[Lazy]:
    arrays = [as_array(x) for x in given]
    if any(compiled(x.dtype).kind == "c" for x in arrays) and not takes_complex:
        raise Declined("this product of complex numbers is not compiled")
    if not all(x.size for x in arrays):
        raise Declined("an operand is empty")
    return arrays


def form_of(function: Callable[..., Any], arrays: Sequence[Lazy], **options: Hashable) -> Form:
    """Found by a call on miniatures, which also raises NumPy's errors, except where extents over 1 differ."""
    likenesses = tuple([(layouts.pattern(x.window), x.dtype, _has_gaps(x)) for x in arrays])
    form = _form(function, likenesses, **options)
    compiled(form.dtype)
    return form


def _has_gaps(x: Lazy) -> bool:
    return not any(x.window.is_dense(c_order(x.ndim)[::step], x.itemsize) for step in (1, -1))


@lru_cache(maxsize=1024, typed=True)
def _form(
    function: Callable[..., Any], likenesses: tuple[tuple[layouts.Pattern, DType, bool], ...], **options: Hashable
) -> Form:
    miniatures = [
        (pattern.spaced() if has_gaps else pattern).miniature(dtype) for pattern, dtype, has_gaps in likenesses
    ]
    result = function(*miniatures, **options)
    is_view = np.may_share_memory(result, miniatures[0])
    return Form(result.dtype, layouts.order_like(result), isinstance(result, np.generic), is_view)


def require_any_order(arrays: Sequence[Lazy], terms: Sequence[Labels], result: Labels, dtype: DType) -> None:
    """For a product that NumPy does in steps. One that has only narrower integers would wrap in their dtype."""
    narrow = [labels for x, labels in zip(arrays, terms, strict=True) if x.dtype != dtype and x.dtype.kind in "biu"]
    uses = Counter(label for labels in (*terms, result) for label in set(labels))
    if (len(narrow) > 1 and len(terms) > 2) or any(uses[label] == 1 for labels in narrow for label in labels):
        raise Declined("the dtype of each step depends on NumPy's order")


def stacked(count: int) -> list[int]:
    """Labels for leading dimensions, which broadcast."""
    return list(range(-count, 0))


def factor_node(x: Lazy, dtype: DType) -> Node:
    """16-bit floats are multiplied and summed in float32."""
    return widened(node_of(x, dtype))


def product(arrays: Sequence[Lazy], terms: Sequence[Labels], result: Labels, dtype: DType) -> Value:
    """The arrays' product, summed along the labels that the result lacks."""
    if dtype.kind != "c":
        return build.cast(_real_product([factor_node(x, dtype) for x in arrays], terms, result), dtype)
    if len(arrays) != 2 or not set(terms[0]).intersection(terms[1]).difference(result):
        raise Declined("only a sum over the product of two complex arrays is compiled")
    (a, b), (c, d) = (values.parts(value_of(x, dtype)) for x in arrays)
    ac, bd, ad, bc = (_real_product(pair, terms, result) for pair in ((a, c), (b, d), (a, d), (b, c)))
    for rows, depth, columns in (sizes(x) for x in ancestry([ac], is_contraction) if is_contraction(x)):
        if depth > THIN and min(rows, columns) < _FEWEST_COMPLEX_ROWS:
            raise Declined("BLAS is faster at thin products of complex numbers")
    return Pair(apply("subtract", ac, bd), apply("add", ad, bc))


def _real_product(nodes: Sequence[Node], terms: Sequence[Labels], result: Labels) -> Node:
    factors = list(map(Factor, nodes, terms))
    extents = {label: extent for factor in factors for label, extent in factor.extents.items()}
    for node, labels in factors:
        if any(extent not in (1, extents.get(label)) for label, extent in zip(labels, node.shape, strict=True)):
            raise ValueError("the operands' shapes do not match")
    for step in _path(factors, result):
        total, *rest = [factors.pop(place) for place in sorted(step, reverse=True)][::-1]
        while rest:
            other = rest.pop(0)
            total = contracted(total, other, [*result, *(label for x in factors + rest for label in x.extents)])
        factors.append(total)
    value = summed(factors[0], result).arranged(result)
    if value.dtype.kind == "f" and all(x.shape for x in nodes) and set(extents) <= set(result):
        value = apply("add", value, build.literal(0, value.dtype))  # A sum of one term starts from zero too.
    return value


def _path(factors: Sequence[Factor], result: Labels) -> Sequence[Sequence[int]]:
    """Each step takes some factors from the list, and appends their product."""
    extents = [x.extents for x in factors]
    numbers = {label: number for number, label in enumerate(dict.fromkeys(label for x in extents for label in x))}
    if len(factors) < 3 or len(numbers) > _MOST_LABELS:
        return [range(len(factors))]
    terms = tuple([(tuple(x.values()), tuple([numbers[label] for label in x])) for x in extents])
    return _cheapest_path(terms, tuple([numbers[label] for label in result if label in numbers]))


@lru_cache(maxsize=256)
def _cheapest_path(terms: tuple[tuple[Shape, tuple[int, ...]], ...], result: tuple[int, ...]) -> list[tuple[int, ...]]:
    arguments: list[Any] = [x for shape, labels in terms for x in (np.broadcast_to(0, shape), labels)]
    search = "optimal" if len(terms) <= _MOST_TO_SEARCH else "greedy"
    return np.einsum_path(*arguments, result, optimize=(search, 2**62))[0][1:]
