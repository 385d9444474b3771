"""NumPy's views. A window is a path of lenses from a piece of memory to an array that shares it.

A lens reads its part of a node, writes a part back, and says how to make the same view of a real array.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onepass.ir import build
from onepass.ir.index import ZERO, Position, every_position
from onepass.ir.nodes import Node, Shape

Order: TypeAlias = tuple[int, ...]
"""Dimensions, from the slowest in memory to the fastest."""
Region: TypeAlias = tuple[range, ...]
ViewCall: TypeAlias = tuple[Callable[..., Any], Any]
"""A step toward a real view: a function of an array and this one argument."""


class Slicing(NamedTuple):
    """Any mix of basic indexing, transposing and broadcasting."""

    region: Region
    """The part of each of the parent's dimensions that is seen."""
    sources: tuple[int | None, ...]
    """For each dimension of the view, the parent's dimension, or None if it is new."""
    shape: Shape

    def read(self, parent: Node) -> Node:
        return build.view(parent, self.shape, _position(self))

    def write(self, parent: Node, part: Node) -> Node:
        shape = tuple([len(span) for span in self.region])
        if self.sources != tuple(range(len(shape))):
            axes = every_position(shape)
            part = build.view(part, shape, tuple(ZERO if source is None else axes[source] for source in self.sources))
        if self.region == tuple(map(range, parent.shape)):
            return part
        return build.splice(parent, self.region, part)

    def packed(self) -> Slicing:
        return Slicing((*self.region, range(2)), (*self.sources, len(self.region)), (*self.shape, 2))

    def calls(self) -> Iterator[ViewCall]:
        kept = [source for source in self.sources if source is not None]
        key = [_as_slice(span) if dimension in kept else span.start for dimension, span in enumerate(self.region)]
        yield operator.getitem, (*key, ...)
        if kept != sorted(kept):
            yield np.ndarray.transpose, tuple(map(sorted(kept).index, kept))
        if new := [extent for source, extent in zip(self.sources, self.shape, strict=True) if source is None]:
            yield operator.getitem, tuple(None if source is None else slice(None) for source in self.sources)
            if 0 in new:
                yield operator.getitem, tuple(map(slice, self.shape))
            if max(new) > 1:
                yield np.broadcast_to, self.shape


class Reshaping(NamedTuple):
    shape: Shape

    def read(self, parent: Node) -> Node:
        return build.reshape(parent, self.shape)

    def write(self, parent: Node, part: Node) -> Node:
        return build.reshape(part, parent.shape)

    def calls(self) -> Iterator[ViewCall]:
        yield np.ndarray.reshape, self.shape

    def packed(self) -> Reshaping:
        return Reshaping((*self.shape, 2))


class Skewing(NamedTuple):
    """Diagonals and sliding windows, which are read-only."""

    shape: Shape
    position: Position
    call: ViewCall

    def read(self, parent: Node) -> Node:
        return build.view(parent, self.shape, self.position)

    def calls(self) -> Iterator[ViewCall]:
        yield self.call


Lens: TypeAlias = Slicing | Reshaping | Skewing


class Window(NamedTuple):
    shape: Shape
    strides: tuple[int, ...]
    """In bytes, as NumPy would have them."""
    lenses: tuple[Lens, ...] = ()
    """Empty only for the array that owns the memory."""
    writeable: bool = True
    part: int | None = None
    """0 if it sees only the real parts of complex memory, and 1 if only the imaginary ones."""

    @property
    def region(self) -> Region | None:
        """The part of the memory that it may see. None is all of it."""
        return first.region if self.lenses and isinstance(first := self.lenses[0], Slicing) else None

    def read(self, whole: Node) -> Node:
        for lens in self.lenses:
            whole = lens.read(whole)
        return whole

    def write(self, whole: Node, part: Node) -> Node:
        """The memory's value once `part` is seen through this window."""
        parents = [whole]
        for lens in self.lenses[:-1]:
            parents.append(lens.read(parents[-1]))
        for lens in reversed(self.lenses):
            assert not isinstance(lens, Skewing)
            part = lens.write(parents.pop(), part)
        return part

    def packed(self) -> Window:
        """The same writeable window, on complex memory as kernels see it."""
        lenses = tuple([lens.packed() for lens in self.lenses if not isinstance(lens, Skewing)])
        both = Window((*self.shape, 2), (*self.strides, 0), lenses)
        return both if self.part is None else both.indexed([*[slice(None)] * len(self.shape), self.part])

    def calls(self) -> list[ViewCall]:
        calls = [call for lens in self.lenses for call in lens.calls()]
        if self.part is not None:
            calls.append((getattr, ("real", "imag")[self.part]))
        is_skewed = any(isinstance(lens, Skewing) for lens in self.lenses)  # Then NumPy has set the flag.
        if not self.writeable and not is_skewed and calls[-1][0] is not np.broadcast_to:
            calls.append((np.broadcast_to, self.shape))
        return calls

    def indexed(self, key: Sequence[Any]) -> Window:
        """The key has an integer or a slice for each dimension, and any number of Nones."""
        earlier, slicing = self._last_slicing()
        region, dimensions = list(slicing.region), zip(slicing.sources, self.shape, self.strides, strict=True)
        kept: list[tuple[int | None, int, int]] = []
        for item in key:
            if item is None:
                kept.append((None, 1, 0))
                continue
            source, extent, stride = next(dimensions)
            span = range(extent) if source is None else region[source]
            if type(item) is slice:
                part = span[item]
                kept.append((source, len(part), stride * (part.step // span.step) if part else stride))
            else:
                part = range(span[item], span[item] + 1)
            if source is not None:
                region[source] = part
        return self._sliced(earlier, tuple(region), kept)

    def transposed(self, order: Sequence[int]) -> Window:
        earlier, slicing = self._last_slicing()
        kept = [(slicing.sources[d], self.shape[d], self.strides[d]) for d in order]
        return self._sliced(earlier, slicing.region, kept)

    def broadcast(self, shape: Shape) -> Window:
        if np.broadcast_shapes(self.shape, shape) != shape:
            raise ValueError(f"cannot broadcast {self.shape} to {shape}")
        padded = self.indexed([None] * (len(shape) - len(self.shape)) + [slice(None)] * len(self.shape))
        earlier, slicing = padded._last_slicing()
        dimensions = zip(slicing.sources, padded.shape, padded.strides, strict=True)
        kept = [old if old[1] == extent else (None, extent, 0) for old, extent in zip(dimensions, shape, strict=True)]
        return self._sliced(earlier, slicing.region, kept)._replace(writeable=False)

    def reshaped(self, shape: Shape) -> Window | None:
        """None if no strides can give this shape, so that NumPy would copy. The window is not empty."""
        runs: list[tuple[int, int]] = []  # The extent and stride of each stretch of evenly spaced elements.
        for extent, stride in zip(self.shape, self.strides, strict=True):
            if extent > 1 and runs and runs[-1][1] == extent * stride:
                runs[-1] = (runs[-1][0] * extent, stride)
            elif extent > 1:
                runs.append((extent, stride))
        strides, left, step = [], 1, 0
        for extent in reversed(shape):
            if left == 1 and runs:
                left, step = runs.pop()
            if left % extent:
                return None
            strides.append(step)
            left, step = left // extent, step * extent
        return Window(shape, tuple(strides[::-1]), (*self.lenses, Reshaping(shape)), self.writeable, self.part)

    def skewed(self, sources: Sequence[Sequence[int]], shape: Shape, call: ViewCall) -> Window:
        """A step along each dimension of the view is a step along all of its sources, among the present ones."""
        position = [ZERO] * len(self.shape)
        for axis, dimensions in zip(every_position(shape), sources, strict=True):
            for dimension in dimensions:
                position[dimension] += axis
        strides = tuple([sum(self.strides[dimension] for dimension in dimensions) for dimensions in sources])
        return Window(shape, strides, (*self.lenses, Skewing(shape, tuple(position), call)), False, self.part)

    def is_dense(self, order: Order, itemsize: int) -> bool:
        wanted = dense(self.shape, order, itemsize).strides
        triples = zip(self.shape, self.strides, wanted, strict=True)
        return 0 in self.shape or all(extent == 1 or have == want for extent, have, want in triples)

    def _last_slicing(self) -> tuple[tuple[Lens, ...], Slicing]:
        if self.lenses and isinstance(last := self.lenses[-1], Slicing):
            return self.lenses[:-1], last
        return self.lenses, Slicing(tuple(map(range, self.shape)), c_order(len(self.shape)), self.shape)

    def _sliced(
        self,
        earlier: tuple[Lens, ...],
        region: Region,
        dimensions: Sequence[tuple[int | None, int, int]],
    ) -> Window:
        sources, shape, strides = zip(*dimensions, strict=True) if dimensions else ((), (), ())
        return Window(shape, strides, (*earlier, Slicing(region, sources, shape)), self.writeable, self.part)


def c_order(rank: int) -> Order:
    return tuple(range(rank))


@lru_cache(maxsize=1024)
def dense(shape: Shape, order: Order, itemsize: int) -> Window:
    """All of a new array."""
    strides = {dimension: math.prod(shape[d] for d in order[place + 1 :]) for place, dimension in enumerate(order)}
    return Window(shape, tuple(strides[dimension] * itemsize for dimension in range(len(shape))))


def order_of(strides: Sequence[int]) -> Order:
    return tuple(sorted(range(len(strides)), key=lambda dimension: -abs(strides[dimension])))


def integer(value: Any) -> int:
    """An extent or an axis. NumPy takes no bool for these."""
    if isinstance(value, bool | np.bool_):
        raise TypeError("an integer is required")
    return operator.index(value)


def integers(values: Any) -> tuple[int, ...]:
    """A shape or some axes, given as one integer or a sequence of them."""
    several = isinstance(values, tuple | list | range) or getattr(values, "ndim", 0) > 0
    return tuple([integer(value) for value in values]) if several else (integer(values),)


@lru_cache(maxsize=1024)
def _position(slicing: Slicing) -> Position:
    axes = dict(zip(slicing.sources, every_position(slicing.shape), strict=True))
    return tuple([axes.get(dimension, ZERO) * span.step + span.start for dimension, span in enumerate(slicing.region)])


def _as_slice(span: range) -> slice:
    return slice(span.start, span.stop if span.stop >= 0 else None, span.step) if span else slice(0)
