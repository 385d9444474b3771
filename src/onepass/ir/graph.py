"""A whole program: what it reads, returns, updates and checks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from onepass.ir.nodes import Input, Node, View


@dataclass(frozen=True, slots=True, order=True)
class SourceLine:
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True, slots=True)
class Origin:
    """The operation in the user's program that made a value, such as "sum" or "exp"."""

    name: str
    where: SourceLine


@dataclass(frozen=True, slots=True)
class Result:
    """A value to return in new, dense memory. `order` lists its dimensions from the slowest to the fastest."""

    value: Node
    order: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Update:
    """A value to leave in an input's memory, which overlaps neither itself nor another input."""

    target: Node
    value: Node


@dataclass(frozen=True, slots=True)
class Graph:
    """Every value sees the inputs as they were before any update.

    Each check is a scalar bool. If one is true the run fails, and no update has been made.
    """

    inputs: tuple[Node, ...]
    results: tuple[Result, ...]
    updates: tuple[Update, ...] = ()
    checks: tuple[Node, ...] = ()
    origins: Mapping[Node, Origin] = field(default_factory=dict)

    @property
    def roots(self) -> list[Node]:
        return [*self.checks, *(result.value for result in self.results), *(update.value for update in self.updates)]

    def replaced(self, new: Mapping[Node, Node]) -> Graph:
        """The same program over other nodes. `new` covers the inputs and the roots."""
        # Where nodes become one, the first origin wins, but a view yields to the operation that made its values.
        origins = sorted(self.origins.items(), key=lambda pair: isinstance(pair[0].kind, View))
        return Graph(
            tuple(new[node] for node in self.inputs),
            tuple(Result(new[result.value], result.order) for result in self.results),
            tuple(Update(new[update.target], new[update.value]) for update in self.updates),
            tuple(new[check] for check in self.checks),
            {new[node]: origin for node, origin in reversed(origins) if node in new},
        )

    def _with_inherited_origins(self) -> Graph:
        """What a pass has made takes the origin of its first user."""
        origins = dict(self.origins)
        for node in reversed(ancestry(self.roots)):
            if node in origins:
                origins |= {x: origins[node] for x in node.inputs if x.inputs and x not in origins}
        return replace(self, origins=origins)

    def rewritten(self, rule: Callable[[Node], Node | None]) -> Graph:
        """The rule sees each node once its inputs are rewritten. It gives an equal one, or None."""
        new: dict[Node, Node] = {}
        for node in ancestry([*self.inputs, *self.roots]):
            kept = node.with_inputs(new[x] for x in node.inputs)
            new[node] = rule(kept) or kept
        is_same = all(old is node for old, node in new.items())
        return self if is_same else self.replaced(new)._with_inherited_origins()


def graph_of(values: Sequence[Node], checks: Sequence[Node] = (), inputs: Sequence[Node] = ()) -> Graph:
    """One that returns these values in row-major order. Its inputs are those given, and then any others it reads."""
    read = tuple(node for node in ancestry([*inputs, *checks, *values]) if isinstance(node.kind, Input))
    results = tuple(Result(value, tuple(range(len(value.shape)))) for value in values)
    return Graph(read, results, checks=tuple(checks))


def ancestry(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """The roots and all that they depend on, each after its inputs, without looking past a `stop` node."""
    done: dict[Node, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, expanded = pending.pop()
        if node in done:
            continue
        if expanded or not node.inputs or (stop and stop(node)):
            done[node] = None
        else:
            pending.append((node, True))
            pending += [(operand, False) for operand in reversed(node.inputs)]
    return list(done)
