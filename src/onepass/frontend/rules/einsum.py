"""np.einsum, in all its spellings."""

import string
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from onepass.frontend.arrays.array import Lazy
from onepass.frontend.arrays.dispatch import rule
from onepass.frontend.errors import Declined
from onepass.frontend.rules.labelled import form_of, operands, product, require_any_order, stacked
from onepass.frontend.rules.reductions import deliver
from onepass.frontend.rules.shaping import diagonal, transpose
from onepass.frontend.tracing.trace import active
from onepass.frontend.tracing.windows import integer
from onepass.ir.factors import Labels

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


@rule(np.einsum)
def einsum(
    *arguments: Any, out: Any = None, optimize: Any = False, dtype: Any = None, order: Any = "K", casting: Any = "safe"
) -> Lazy:
    subscripts, given = _spelled(arguments)
    arrays = operands(*given, takes_complex=True)
    path = optimize if optimize is False else _numpys_path(subscripts, arrays, optimize)
    wanted = None if dtype is None else np.dtype(dtype)
    form = form_of(_einsum, arrays, subscripts=subscripts, path=path, dtype=wanted, order=order, casting=casting)
    terms, result = _labels(subscripts, [x.ndim for x in arrays])
    if form.is_view and out is None:
        return _view(given[0], terms[0], result)
    if path:
        require_any_order(arrays, terms, result, form.dtype)
    if form.is_view and wanted is not None:
        raise Declined("einsum is not compiled with these arguments")
    value = product(arrays, terms, result, form.dtype)
    return form.holding(value) if out is None else deliver(value, form.order, out)


def implicit_output(inputs: str) -> str:
    """What follows the arrow, in subscripts that have none."""
    return "..." * ("..." in inputs) + "".join([letter for letter in _LETTERS if inputs.count(letter) == 1])


def _spelled(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and the operands."""
    if type(arguments[0]) is str:
        return arguments[0], arguments[1:]

    def spell(sublist: Any) -> str:
        if type(sublist) not in (list, tuple) or any(x is not ... and integer(x) < 0 for x in sublist):
            raise Declined("the subscripts are not plain labels")
        return "".join(["..." if label is ... else _LETTERS[label] for label in sublist])

    output = f"->{spell(arguments[-1])}" if len(arguments) % 2 else ""
    return ",".join(map(spell, arguments[1::2])) + output, arguments[:-1:2]


def _labels(subscripts: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """Those of each operand, and of the result. NumPy has accepted the subscripts."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")

    def labels(term: str, count: int) -> Labels:
        before, ellipsis, after = term.partition("...")
        return [*before, *stacked(count if ellipsis else 0), *after]

    terms = inputs.split(",")
    counts = [rank - len(term.replace("...", "")) for rank, term in zip(ranks, terms, strict=True)]
    return list(map(labels, terms, counts)), labels(output if arrow else implicit_output(inputs), max(counts))


def _numpys_path(subscripts: str, arrays: Sequence[Lazy], optimize: Any) -> tuple[Hashable, ...]:
    """It settles the result's memory order, and the miniatures would take another."""
    hollow = [np.broadcast_to(0, x.shape) for x in arrays]
    return tuple([x if type(x) is str else tuple(x) for x in np.einsum_path(subscripts, *hollow, optimize=optimize)[0]])


def _einsum(*arrays: Any, subscripts: str, path: Any, **options: Any) -> Any:
    return np.einsum(subscripts, *arrays, optimize=path and list(path), **options)


def _view(x: Any, labels: Labels, result: Labels) -> Lazy:
    if len(labels) > len(result) and not active.get().history():  # A library call would have no derivative.
        raise Declined("unlike other diagonals, this one can be written to")
    while repeated := [label for label in labels if labels.count(label) > 1]:
        pair = [dimension for dimension, label in enumerate(labels) if label == repeated[0]][:2]
        x = diagonal(x, 0, *pair)
        labels = [label for dimension, label in enumerate(labels) if dimension not in pair] + repeated[:1]
    return transpose(x, [labels.index(label) for label in result])
