"""A trace as data, for reports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from onepass.frontend.errors import Fallback, user_line
from onepass.frontend.tracing.tape import Ref
from onepass.fusion.plan import Refusal
from onepass.ir.graph import Graph, Origin, SourceLine, ancestry
from onepass.ir.nodes import Node
from onepass.runtime.device import HOST, Device


@dataclass(frozen=True, slots=True)
class Evaluation:
    graph: Graph
    input_names: tuple[str, ...]
    final: bool
    """Whether its results are the function's, or intermediates."""


@dataclass(frozen=True, slots=True)
class LibraryCall:
    name: str
    where: SourceLine
    reason: str
    bytes_read: int
    bytes_written: int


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


class Recorder:
    """Watches a trace. Ordinary calls have none, and so do not pay for names and lines."""

    def __init__(self, definition: SourceLine) -> None:
        self.steps: list[Evaluation | LibraryCall] = []
        self.names: dict[str, str] = {}
        """What to call each of the tape's arrays."""
        self.temporaries: dict[str, int] = {}
        self.refusals: list[Refusal] = []
        self._definition = definition
        self._origins: WeakKeyDictionary[Node, Origin] = WeakKeyDictionary()

    def computed(self, value: Node, operation: str) -> None:
        name = operation or type(value.kind).__name__.lower()  # A filter may be stored between operations.
        origin = Origin(name, user_line() or self._definition)
        for node in ancestry([value], self._origins.__contains__):
            if node.inputs:
                self._origins.setdefault(node, origin)

    def replaced(self, new: dict[Node, Node]) -> None:
        for old, node in new.items():
            if node.inputs and old in self._origins:
                self._origins[node] = self._origins[old]

    def evaluated(self, graph: Graph, inputs: Sequence[Ref], final: bool) -> None:
        origins = {node: self._origins[node] for node in ancestry(graph.roots) if node in self._origins}
        names = tuple(self.names.get(ref.name, "constant") for ref in inputs)
        self.steps.append(Evaluation(replace(graph, origins=origins), names, final))

    def interrupted(self, reason: str, advice: str) -> None:
        self.refusals.append(Refusal(reason, user_line() or self._definition, advice))

    def viewed(self, view: Ref, array: Ref) -> None:
        self.names[view.name] = self.names.get(array.name, "constant")

    def stored(self, array: Ref, value: Node) -> None:
        self._temporary(array, self._origins.get(value) or Origin("array", user_line() or self._definition))

    def returned(self, arrays: Sequence[Ref]) -> None:
        for array in arrays:
            self.temporaries.pop(array.name, None)

    def called(self, name: str, reason: str, read: int, written: int, outputs: Sequence[Ref]) -> None:
        where = user_line() or self._definition
        self.steps.append(LibraryCall(name, where, reason, read, written))
        for output in outputs:
            self._temporary(output, Origin(name, where))

    def _temporary(self, array: Ref, origin: Origin) -> None:
        self.names[array.name] = f"{origin.name} (line {origin.where.line})"
        self.temporaries[array.name] = array.value.nbytes
