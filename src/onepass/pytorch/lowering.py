"""From some nodes of an ATen graph, and the layouts of their inputs, to a graph of the IR."""

import logging
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.utils._pytree import tree_map

from onepass.frontend.errors import Abandoned, Declined
from onepass.frontend.tracing.trace import Trace, active
from onepass.ir import build
from onepass.ir.graph import Graph, Origin, Result, SourceLine, Update, ancestry
from onepass.ir.nodes import Filter, Node, Shape
from onepass.pytorch.aten.table import Role, Selected, converted, row_for
from onepass.pytorch.metadata import (
    NOT_PLAIN,
    example,
    is_dense,
    is_plain,
    is_tensor,
    likely,
    likely_shape,
    numpy_dtype,
    operator_name,
    order_of,
    source_line,
    tensors_of,
)

UNKNOWN_LINE = SourceLine("<PyTorch>", 0)
UPDATE = torch.ops.aten.copy_.default


class Layout(NamedTuple):
    dtype: torch.dtype
    shape: Shape
    strides: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Lowered:
    graph: Graph
    """It has an input for each tensor among the inputs, and a result for each output."""
    shapes: Mapping[int, Shape]
    """For each result that is a filter, the shape to give it."""


class _Checks(Trace):
    """All that the NumPy front end's rules need of a trace, when nothing is to be evaluated."""

    def __init__(self, may_assume: bool) -> None:
        super().__init__(UNKNOWN_LINE, strict=True)
        self.may_assume, self.is_in_operator = may_assume, True
        self.failures: list[Node] = []

    def check(self, failure: Node, error: Exception | None = None) -> None:
        self.failures.append(failure)


@contextmanager
def _collecting_checks(may_assume: bool) -> Iterator[list[Node]]:
    token = active.set(trace := _Checks(may_assume))
    try:
        yield trace.failures
    except Abandoned:
        raise Declined("it is not compiled with these arguments") from None
    finally:
        active.reset(token)


def lower(
    inputs: Mapping[fx.Node, Any],
    nodes: Sequence[fx.Node],
    outputs: Sequence[fx.Node],
    may_assume: bool = True,
    with_origins: bool = False,
) -> Lowered:
    """`inputs` has a `Layout` or a number for each. A graph that `may_assume` can fail a check for valid data."""
    arrays = {node: _array(x) for node, x in inputs.items() if type(x) is Layout}
    values = {**inputs, **{node: build.broadcast(x, inputs[node].shape) for node, x in arrays.items()}}
    updates, origins = [], dict[Node, Origin]()
    with _collecting_checks(may_assume) as checks:
        for node in nodes:
            if node.target is UPDATE:
                updates.append(_update(*[values[x] for x in node.all_input_nodes]))
                continue
            checked = len(checks)
            values[node] = value = _apply(node, values)
            if with_origins:
                origin = Origin(operator_name(node), source_line(node) or UNKNOWN_LINE)
                made = [_stored(x) for x in (value if type(value) is list else [value]) if x]
                for new in ancestry([*made, *checks[checked:]], origins.__contains__):
                    if new.inputs:
                        origins.setdefault(new, origin)
    results = [_stored(values[node]) for node in outputs]
    orders = [
        (0,) if type(x.kind) is Filter else order_of(example(node)) for node, x in zip(outputs, results, strict=True)
    ]
    graph = Graph(tuple(arrays.values()), tuple(map(Result, results, orders)), tuple(updates), tuple(checks), origins)
    return Lowered(graph, {place: values[x].shape for place, x in enumerate(outputs) if type(values[x]) is Selected})


def objection(node: fx.Node) -> str | None:
    """Why an operator is left to PyTorch, if it is. The rule is tried on operands of their likely sizes."""
    row = row_for(node)
    if row is None:
        return f"{operator_name(node)} is not compiled"
    if reason := row.objection(node) or unfit_tensors(node):
        return reason
    try:
        value = _tried(node)
    except Declined as declined:
        return str(declined)
    if type(value) is Selected:
        return None if order_of(example(node)) == tuple(range(len(value.shape))) else "its result is transposed"
    parts = {user: _apply(user, {node: value}) for user in node.users} if type(value) is list else {node: value}
    for part, made in parts.items():
        if made is None or not (row.role is Role.VIEW or is_dense(example(part)) or _hides_strides(part)):
            return "its result is empty, or has gaps"
        if any(type(size) is int and size != own for size, own in zip(example(part).shape, made.shape, strict=True)):
            return "its result does not have the shape that the graph promises"
    return None


def failure(error: Exception, subject: str, strict: bool) -> str:
    """For a fault of onepass itself. Unless it is `strict`, PyTorch can still give the answer."""
    if strict or isinstance(error, MemoryError):
        raise error
    reason = f"onepass failed to compile {subject} ({type(error).__name__}: {error})"
    logging.getLogger("onepass").warning(reason)
    return reason


def _hides_strides(node: fx.Node) -> bool:
    """Whether only operators of the table read it. Assigning to a slice makes such values, with the slice's strides."""
    rows = {user: row_for(user) for user in node.users}
    readers = (row and (row.role is not Role.VIEW or _hides_strides(user)) for user, row in rows.items())
    return all(readers) and all(map(likely, tensors_of(node)[0].stride()))


def unfit_tensors(node: fx.Node) -> str | None:
    tensors = [tensor for each in (node, *node.all_input_nodes) for tensor in tensors_of(each)]
    devices = {tensor.device for tensor in tensors}
    if len(devices) != 1 or devices.pop().type not in ("cpu", "cuda") or node.kwargs.get("pin_memory"):
        return "its tensors are not all on the CPU, or on one CUDA device"
    if any(example(x) is None for x in (node, *node.all_input_nodes)):
        return "the graph does not say what its operands are"
    return None if all(map(is_plain, tensors)) else NOT_PLAIN


def is_selection(node: fx.Node) -> bool:
    """Whether it indexes by a mask, and not by integers."""
    masks = [x for x in node.all_input_nodes[-1:] if is_tensor(x) and example(x).dtype == torch.bool]
    return operator_name(node) == "index" and bool(masks) and type(_tried(node)) is Selected


def _tried(node: fx.Node) -> Any:
    def stand_in(x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            shape = likely_shape(x.shape)
            return _array(Layout(x.dtype, shape, (1,) * len(shape)))
        return likely(x)

    with _collecting_checks(may_assume=True):
        return _apply(node, {x: tree_map(stand_in, example(x)) for x in node.all_input_nodes})


def _array(layout: Layout) -> Node:
    """Without the dimensions along which it has been expanded, so that rules can see those."""
    dtype, shape, strides = layout
    if 0 in shape:
        raise Declined("an operand is empty")
    own = tuple([size if stride else 1 for size, stride in zip(shape, strides, strict=True)])
    return build.array(numpy_dtype(dtype), own, strides)


def _apply(node: fx.Node, values: Mapping[fx.Node, Any]) -> Any:
    """A node, a list of them, or a selection."""
    arguments: Any = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
    args, kwargs = arguments
    if node.target is operator.getitem:
        return args[0][args[1]]
    row, dtypes = row_for(node), [numpy_dtype(tensor.dtype) for tensor in tensors_of(node)]
    assert row
    if not dtypes:
        raise Declined("it has no results")
    try:
        value = row.rule(dtypes[0], *args, **kwargs)
    except (ValueError, IndexError) as error:  # Sizes that depend on data are checked only as the graph runs.
        raise Declined(f"its operands do not fit ({error})") from error
    if type(value) is Selected:
        return value
    if is_tensor(node):
        return _checked(converted(value, dtypes[0]))
    return [None if x is None else _checked(converted(x, dtype)) for x, dtype in zip(value, dtypes, strict=True)]


def _checked(value: Node) -> Node:
    if value.size <= 0:
        raise Declined("a result is empty")
    return value


def _update(target: Node, value: Node) -> Update:
    if target.inputs:
        raise Declined("it writes to an expanded tensor")
    return Update(target, build.broadcast(converted(value, target.dtype), target.shape))


def _stored(value: Node | Selected) -> Node:
    return value.vector if isinstance(value, Selected) else value
