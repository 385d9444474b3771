"""A trace as data, for reports."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from onepass.frontend.errors import Fallback, user_line
from onepass.frontend.tracing.tape import Ref
from onepass.fusion.plan import Refusal
from onepass.ir.graph import Graph, Origin, SourceLine, ancestry
from onepass.ir.nodes import DType, Node, Shape
from onepass.runtime.device import HOST, Device
from onepass.runtime.timing import Timing

DERIVED = "grad of "
Measure: TypeAlias = Callable[[Graph, Sequence[Any]], Timing]
"""Times a graph on its real inputs, and leaves them unchanged."""
Use: TypeAlias = tuple[Ref | None, int]
"""An array, and how many of its bytes a call touches."""


class Stored(NamedTuple):
    """An array in memory."""

    name: str
    dtype: DType
    shape: Shape


@dataclass(frozen=True, slots=True)
class Evaluation:
    graph: Graph
    input_names: tuple[str, ...]
    final: bool
    """Whether its results are the function's, or intermediates."""
    input_keys: tuple[str, ...] = ()
    """Steps that hold the same key touch the same array."""
    output_keys: tuple[str, ...] = ()
    timing: Timing | None = None
    tasks: str = ""
    """For Dask arrays, how it is shared out."""


@dataclass(frozen=True, slots=True)
class LibraryCall:
    name: str
    where: SourceLine
    reason: str
    bytes_read: int
    bytes_written: int
    input_keys: tuple[str, ...] = field(default=(), compare=False, repr=False)
    output_keys: tuple[str, ...] = field(default=(), compare=False, repr=False)
    seconds: float | None = field(default=None, compare=False)
    """In a profile, how long it took."""


@dataclass(frozen=True, slots=True)
class Recording:
    steps: list[Evaluation | LibraryCall]
    temporary_bytes: int
    """What evaluations and library calls stored, and the function did not return."""
    numpy_bytes: int
    """What plain NumPy would read and write, over all operations."""
    fallback: Fallback | None
    """Why the function is left to NumPy, if it is. There are then no steps."""
    refusals: tuple[Refusal, ...] = ()
    """Why graphs end where no library call makes them."""
    device: Device = HOST
    arrays: Mapping[str, Stored] = field(default_factory=dict)
    """By their keys."""


class Recorder:
    """Watches a trace. Ordinary calls have none, and so do not pay for names and lines."""

    def __init__(self, definition: SourceLine, measure: Measure | None = None) -> None:
        self.steps: list[Evaluation | LibraryCall] = []
        self.arrays: dict[str, Stored] = {}
        self.temporaries: dict[str, int] = {}
        self.refusals: list[Refusal] = []
        self._definition, self._measure = definition, measure
        self._viewed: dict[str, str] = {}
        self._origins: WeakKeyDictionary[Node, Origin] = WeakKeyDictionary()

    def anew(self) -> "Recorder":
        return Recorder(self._definition, self._measure)

    def named(self, array: Ref, name: str) -> None:
        self.arrays[self._key(array)] = Stored(name, array.value.dtype, array.value.shape)

    def computed(self, value: Node, operation: str) -> None:
        name = operation or type(value.kind).__name__.lower()  # A filter may be stored between operations.
        origin = Origin(name, user_line() or self._definition)
        for node in self._unplaced(value):
            self._origins[node] = origin

    def derived(self, part: Node, forward: Node) -> None:
        """A part of a derivative belongs to the line of the operation that it comes from."""
        if origin := self._origins.get(forward):
            origin = Origin(DERIVED + origin.name.removeprefix(DERIVED), origin.where)
            self._origins.update(dict.fromkeys(self._unplaced(part), origin))

    def gathered(self, gradient: Node) -> None:
        """Adding up the parts of a derivative belongs with those parts."""
        for node in self._unplaced(gradient):
            if origin := next(filter(None, map(self._origins.get, reversed(node.inputs))), None):
                self._origins[node] = origin

    def replaced(self, new: dict[Node, Node]) -> None:
        for old, node in new.items():
            if node.inputs and old in self._origins:
                self._origins[node] = self._origins[old]

    def evaluated(self, graph: Graph, inputs: Sequence[Ref], final: bool) -> None:
        origins = {node: self._origins[node] for node in ancestry(graph.roots) if node in self._origins}
        graph, keys = replace(graph, origins=origins), self._keys(inputs)
        names = tuple(self.arrays[key].name if key in self.arrays else "constant" for key in keys)
        timing = self._measure(graph, [array.value for array in inputs]) if self._measure else None
        self.steps.append(Evaluation(graph, names, final, keys, timing=timing))

    def produced(self, results: Sequence[Ref]) -> None:
        """By the latest evaluation."""
        self.steps[-1] = replace(self.steps[-1], output_keys=self._keys(results))

    def interrupted(self, reason: str, advice: str) -> None:
        self.refusals.append(Refusal(reason, user_line() or self._definition, advice))

    def viewed(self, view: Ref, array: Ref) -> None:
        self._viewed[view.name] = self._key(array)

    def stored(self, array: Ref, value: Node) -> None:
        self._temporary(array, self._origins.get(value) or Origin("array", user_line() or self._definition))

    def returned(self, arrays: Sequence[Ref]) -> None:
        for array in arrays:
            self.temporaries.pop(array.name, None)

    def called(
        self, name: str, reason: str, seconds: float, reads: Sequence[Use], writes: Sequence[Use], new: Sequence[Ref]
    ) -> None:
        """`new` are the arrays that did not exist before: outputs, and private copies of what it writes."""
        where = user_line() or self._definition
        read, written = (sum(size for _, size in uses) for uses in (reads, writes))
        inputs, outputs = (self._keys([array for array, _ in uses if array]) for uses in (reads, writes))
        measured = seconds if self._measure else None
        self.steps.append(LibraryCall(name, where, reason, read, written, inputs, outputs, measured))
        for array in new:
            self._temporary(array, Origin(name, where))

    def _unplaced(self, value: Node) -> list[Node]:
        is_placed = self._origins.__contains__
        return [node for node in ancestry([value], is_placed) if node.inputs and not is_placed(node)]

    def _temporary(self, array: Ref, origin: Origin) -> None:
        self.named(array, f"{origin.name} (line {origin.where.line})")
        self.temporaries[array.name] = array.value.nbytes

    def _key(self, array: Ref) -> str:
        return self._viewed.get(array.name, array.name)

    def _keys(self, arrays: Sequence[Ref]) -> tuple[str, ...]:
        return tuple(map(self._key, arrays))
