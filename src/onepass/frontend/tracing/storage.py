"""Which of a trace's memories are pending, and which real arrays their values read.

Everything is held weakly, so an array is freed as soon as neither the function nor a pending value needs it.
"""

import math
import weakref
from collections.abc import Callable, Iterable, Mapping

from onepass.frontend.tracing import pending
from onepass.frontend.tracing.memory import Memory, input_for
from onepass.frontend.tracing.tape import Ref
from onepass.ir.graph import ancestry
from onepass.ir.nodes import Node

_LEAST_SWEPT = 256


class Storage:
    def __init__(self) -> None:
        self.arrays: weakref.WeakKeyDictionary[Node, Ref] = weakref.WeakKeyDictionary()
        """The real array behind each Input node."""
        self.new_bytes = 0
        """Stored since the pinned arrays were last looked for."""
        self._holders: weakref.WeakKeyDictionary[Node, weakref.ref[Memory]] = weakref.WeakKeyDictionary()
        self._pending: list[weakref.ref[Memory]] = []
        """Some have been stored or freed since, and one that was written again comes twice."""
        self._sweep_at = _LEAST_SWEPT
        self._by_value: dict[int, list[weakref.ref[Memory]]] = {}
        """The first `_indexed` of them, by the identity that their values had."""
        self._indexed = 0

    def hold(self, memory: Memory, array: Ref) -> None:
        """Make a real array the memory's current value."""
        memory.stored, memory.value = array, input_for(array.value)
        if memory.value is not None:
            self.arrays[memory.value] = array
            self._holders[memory.value] = weakref.ref(memory)
            self.new_bytes += array.value.nbytes

    def defer(self, memory: Memory, value: Node) -> None:
        """Make a pending value the memory's current one."""
        memory.stored, memory.value = None, value
        self._pending.append(weakref.ref(memory))

    def live(self) -> dict[Memory, Node]:
        """Every pending memory, with its value."""
        live = pending_values(filter(None, [reference() for reference in self._pending]))
        self._pending = [weakref.ref(memory) for memory in live]
        self._sweep_at, self._by_value, self._indexed = _LEAST_SWEPT + 2 * len(live), {}, 0
        return live

    def with_values(self, nodes: Iterable[Node]) -> dict[Memory, Node]:
        """The pending memories that have one of these values. Unrelated ones cost no time."""
        if len(self._pending) > self._sweep_at:
            self.live()
        for reference in self._pending[self._indexed :]:
            if memory := reference():
                self._by_value.setdefault(id(memory.value), []).append(reference)
        self._indexed = len(self._pending)
        return {
            memory: node
            for node in nodes
            for reference in self._by_value.get(id(node), ())
            if (memory := reference()) and memory.value is node and memory.stored is None
        }

    def readers(self, is_source: Callable[[Node], bool], most_bytes: float = math.inf) -> list[Memory]:
        """The pending memories, up to a size, whose values depend on a source."""
        live = self.live()
        reached: set[Node] = set()
        for node in ancestry(live.values()):
            if not reached.isdisjoint(node.inputs) or is_source(node):
                reached.add(node)
        return [memory for memory, value in live.items() if value in reached and value.nbytes <= most_bytes]

    def pinned(self) -> set[Node]:
        """The temporary arrays that are kept only because pending values read them."""
        self.new_bytes = 0
        holders = [(node, holder()) for node, holder in self._holders.items()]
        return {node for node, memory in holders if memory is None or (memory.value is not node and not memory.origin)}

    def substitute(self, new: dict[Node, Node]) -> None:
        """Rebuild the pending values over these replacements. `new` gains the nodes that are made on the way."""
        live = self.live()
        pending.substitute(live.values(), new)
        for memory, value in live.items():
            memory.value = new[value]

    def is_callers(self, node: Node, memory: Memory) -> bool:
        """Whether the node is the caller's array, as the memory was given it."""
        return memory.origin is not None and self.arrays.get(node) is memory.origin

    def patchable(self, wanted: Mapping[Memory, Node]) -> dict[Memory, Node]:
        """Those of these memories that can be updated in place, each with the input that is its private array."""
        patched = {
            memory: base
            for memory, value in wanted.items()
            if (base := pending.patched_input(value)) and self._is_private(base, memory)
        }
        values = set(wanted.values())
        if not patched or len(values) < len(wanted):  # A copy with the same value must have an array of its own.
            return {}
        still_read = set(ancestry(self.live().values(), values.__contains__))
        return {memory: base for memory, base in patched.items() if base not in still_read}

    def _is_private(self, node: Node, memory: Memory) -> bool:
        is_own = node in self._holders and self._holders[node]() is memory
        return is_own and not (self.is_callers(node, memory) or memory.shared or memory.is_snapshot)


def pending_values(memories: Iterable[Memory]) -> dict[Memory, Node]:
    return {memory: memory.value for memory in memories if memory.stored is None and memory.value is not None}
