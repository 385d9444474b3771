"""Arguments and results that hold others: lists, tuples, named tuples and slices."""

from collections.abc import Callable, Iterator
from typing import Any

from onepass.frontend import purity


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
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
