"""Arguments and results that hold others: lists, tuples, named tuples, dicts and slices."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

from onepass.frontend import purity


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Within lists, tuples and slices, all of which are copied."""
    kind = type(value)
    if kind is list or kind is tuple:
        return kind([map_leaves(function, item) for item in value])
    if kind is slice:
        return slice(function(value.start), function(value.stop), function(value.step))
    if purity.is_named_tuple(kind):
        return kind._make([map_leaves(function, item) for item in value])
    return function(value)


def leaves(value: Any) -> Iterator[Any]:
    """Of lists and tuples alone."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def replace_leaves(value: Any, replace: Callable[[Any], Any]) -> Any:
    """Within lists, tuples and dicts. One in which nothing changes keeps its identity."""
    kind = type(value)
    if kind not in (list, tuple, dict) and not (isinstance(value, tuple) and hasattr(kind, "_make")):
        return replace(value)
    old = value.values() if kind is dict else value
    new = [replace_leaves(item, replace) for item in old]
    if all(map(operator.is_, old, new)):
        return value
    return dict(zip(value, new, strict=True)) if kind is dict else getattr(kind, "_make", kind)(new)


def instances_in(kind: Any, value: Any) -> list[Any]:
    """Among the leaves that `replace_leaves` reaches."""
    found = []

    def collect(leaf: Any) -> Any:
        if isinstance(leaf, kind):
            found.append(leaf)
        return leaf

    replace_leaves(value, collect)
    return found
