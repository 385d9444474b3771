"""The memory order of NumPy's results, found by asking NumPy about miniature arrays."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from onepass.frontend.errors import Declined
from onepass.frontend.tracing.windows import Order, Window, c_order, order_of
from onepass.ir.nodes import Shape


class Pattern(NamedTuple):
    """All that NumPy looks at to order a result: which extents are 1, and how the strides compare."""

    shape: Shape
    strides: tuple[int, ...]

    def spaced(self) -> "Pattern":
        """With gaps between its elements, so that it is not contiguous."""
        return self._replace(strides=tuple([2 * stride for stride in self.strides]))

    def miniature(self, dtype: DTypeLike = np.intp) -> NDArray[Any]:
        zeros = np.zeros(sum(self.strides) + 1, dtype)
        return np.ndarray(self.shape, dtype, zeros, strides=[stride * zeros.itemsize for stride in self.strides])


def pattern(window: Window) -> Pattern:
    return _pattern(window.shape, window.strides)


def ask(question: Callable[..., Any], windows: Sequence[Window], *details: Hashable) -> Order:
    """The order of question(miniatures, *details)."""
    return _answer(question, tuple([_pattern(window.shape, window.strides) for window in windows]), details)


def elementwise(windows: Sequence[Window], rank: int) -> Order:
    return c_order(rank) if rank < 2 else ask(_iterate, windows)


def of_copy(window: Window, order: Any, itemsize: int) -> Order:
    """For the `order` argument of copy, astype and empty_like."""
    rank = len(window.shape)
    if order == "K":
        return c_order(rank) if rank < 2 else ask(_allocate_like, [window])
    if order == "A":
        fortran = window.is_dense(c_order(rank)[::-1], itemsize) and not window.is_dense(c_order(rank), itemsize)
        order = "F" if fortran else "C"
    return named(order, rank)


def named(order: Any, rank: int) -> Order:
    if order not in ("C", "F"):
        raise Declined(f"order={order!r} is not compiled")
    return c_order(rank)[:: 1 if order == "C" else -1]


@lru_cache(maxsize=1024)
def _pattern(shape: Shape, strides: tuple[int, ...]) -> Pattern:
    steps = [abs(stride) if extent != 1 else 0 for extent, stride in zip(shape, strides, strict=True)]
    ranking = sorted(set(steps) - {0})
    return Pattern(
        tuple(min(extent, 2) for extent in shape), tuple(step and 2 ** ranking.index(step) for step in steps)
    )


@lru_cache(maxsize=1024)
def _answer(question: Callable[..., Any], patterns: tuple[Pattern, ...], details: tuple[Hashable, ...]) -> Order:
    return order_like(question([each.miniature() for each in patterns], *details))


def order_like(answer: Any) -> Order:
    order = order_of(answer.strides)
    # Dimensions of extent 1 may go anywhere. Leaving them in place gives equal layouts one spelling.
    moving = iter([dimension for dimension in order if answer.shape[dimension] > 1])
    return tuple(next(moving) if extent > 1 else dimension for dimension, extent in enumerate(answer.shape))


def _iterate(operands: list[NDArray[Any]]) -> Any:
    arrays: list[Any] = [*operands, None]
    return np.nditer(arrays).operands[-1]


def _allocate_like(operands: list[NDArray[Any]]) -> Any:
    return np.empty_like(operands[0])
