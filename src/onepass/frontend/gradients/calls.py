"""The library calls that a derivative can pass through."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from onepass.frontend.arrays.array import Lazy, read
from onepass.frontend.gradients import products
from onepass.frontend.tracing.history import Called, History
from onepass.ir.nodes import Node


def record(history: History, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
    """A call has left an event that has no way back. Put one in its place that has, if there is one."""
    event = history.events[-1] if history.events else None
    updates_places = function is operator.setitem or getattr(function, "__name__", "") == "at"
    output = args[0] if updates_places else result
    if not isinstance(event, Called) or type(output) is not Lazy or event.output is not output.memory.value:
        return
    if updates_places:
        key = args[1] if type(args[1]) is tuple else [args[1]]
        if output.size and any(getattr(index, "size", 1) == 0 for index in key):  # A graph may have no edges.
            history.events[-1] = Called(event.output, event.operands[:1], event.origin, _unchanged)
    elif output.dtype.kind in "fV" and (formula := products.formula_of(function, args, kwargs)):
        history.begin()  # Or an operand that becomes an array only now would pass for one of the call's outputs.
        history.events[-1] = products.with_way_back(event, formula)


def _unchanged(g: Lazy, number: int) -> Node:
    return read(g)
