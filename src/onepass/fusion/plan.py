"""What the planner produces. Every kernel has one form:

for each chunk of rows, in parallel:
    sweep, sweep, ...       a later sweep may use an earlier one's totals
combine the chunks' partial results, in order
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from onepass.fusion.element import Element
from onepass.fusion.kinds import initial_bins
from onepass.fusion.stage import Stage
from onepass.ir.graph import Origin, SourceLine
from onepass.ir.index import Axis, Index, axes_in, dense_strides, flatten, volume
from onepass.ir.memo import cached_property
from onepass.ir.nodes import Input, Node, Shape


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why two operations are in different kernels, in the user's terms."""

    reason: str
    where: SourceLine | None
    advice: str = ""
    """What the user could change."""

    def __str__(self) -> str:
        return f"{self.where}: {self.reason}" if self.where else self.reason


@dataclass(frozen=True, slots=True)
class Layouts:
    """How values lie in memory: inputs as they came, and the rest densely, slowest dimension first."""

    orders: dict[Node, tuple[int, ...]]
    _addresses: dict[Element, Index] = field(default_factory=dict)

    def strides(self, node: Node) -> tuple[int, ...]:
        return node.kind.strides if isinstance(node.kind, Input) else dense_strides(node.shape, self.orders[node])

    def address(self, element: Element) -> Index:
        """In elements, from the array's first."""
        if (address := self._addresses.get(element)) is None:
            address = self._addresses[element] = flatten(element.position, self.strides(element.node))
        return address


@dataclass(frozen=True, slots=True)
class Sweep:
    """A loop along one axis."""

    axis: Axis
    body: Body


Body: TypeAlias = tuple[Sweep | Stage, ...]


def placed(body: Body, outer: tuple[Sweep, ...] = ()) -> Iterator[tuple[Stage, tuple[Sweep, ...]]]:
    """Each stage, with the sweeps around it."""
    for item in body:
        if isinstance(item, Sweep):
            yield from placed(item.body, (*outer, item))
        else:
            yield item, outer


@dataclass(frozen=True, slots=True)
class Phase:
    rows: tuple[Axis, ...]
    """The axes that are cut into chunks. Every stage lies inside their loops, but for any that all chunks repeat."""
    body: Body

    @property
    def stages(self) -> list[Stage]:
        return [stage for stage, _ in placed(self.body)]


@dataclass(frozen=True, eq=False)
class Kernel:
    main: Phase
    finish: Phase
    """Reductions that span chunks appear in both phases. Here they are combined, and used."""
    memory_order: tuple[Axis, ...]
    """The axes, from the slowest in memory to the fastest."""
    short: frozenset[Axis]
    """Axes so short that no sweep runs along them: a tile covers each whole."""
    reads: tuple[Element, ...]
    """What it reads from memory."""
    writes: Mapping[Node, Element]
    """Where each value that is wanted afterwards goes."""

    @property
    def stages(self) -> list[Stage]:
        return list(dict.fromkeys(self.main.stages + self.finish.stages))

    @property
    def updates_inputs(self) -> bool:
        return any(stage.is_update for stage in self.stages)

    @cached_property
    def bytes_read(self) -> int:
        bins = {node for stage in self.main.stages for node in initial_bins(stage.node)}
        return _traffic(self.reads) + sum(node.nbytes for node in bins)

    @cached_property
    def bytes_written(self) -> int:
        scattered = {stage.node: stage for stage in self.main.stages if stage.is_scattered}
        touched = (min(volume(x.axes), node.size) if x.is_update else node.size for node, x in scattered.items())
        in_order = _traffic(element for node, element in self.writes.items() if node not in scattered)
        return in_order + sum(count * node.dtype.itemsize for count, node in zip(touched, scattered, strict=True))


def _traffic(elements: Iterable[Element]) -> int:
    """No array counts more than once, however many times a kernel comes back to it."""
    visited: Counter[Node] = Counter()
    for node, position in elements:
        visited[node] += volume(axes_in(position))
    return sum(min(count, node.size) * node.dtype.itemsize for node, count in visited.items())


class Matrices(NamedTuple):
    """A strided view of an array, in elements. Its last two dimensions are a matrix."""

    array: Node
    offset: int
    shape: Shape
    strides: tuple[int, ...]


class LibraryProduct(NamedTuple):
    """`matmul(a, b, out)`, in place of a kernel."""

    operands: tuple[Matrices, ...]
    why: Refusal


@dataclass(frozen=True, slots=True)
class Plan:
    inputs: tuple[Node, ...]
    results: tuple[Node, ...]
    checks: tuple[Node, ...]
    kernels: tuple[Kernel, ...]
    """In running order. All checks are complete before the first kernel that updates an input."""
    layouts: Layouts
    refusals: tuple[Refusal, ...]
    origins: Mapping[Node, Origin]
    calls: Mapping[Kernel, LibraryProduct]

    @property
    def temporaries(self) -> list[Node]:
        lasting = {*self.inputs, *self.results, *self.checks}
        return [node for kernel in self.kernels for node, _ in kernel.writes.values() if node not in lasting]

    @property
    def temporary_bytes(self) -> int:
        return sum(node.nbytes for node in self.temporaries)
