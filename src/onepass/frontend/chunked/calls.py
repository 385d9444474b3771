"""A jitted call on Dask arrays. The body runs once, on handles, and so has its effects as the plain function does."""

import math
from collections.abc import Callable
from typing import Any

import dask.array as da

from onepass.frontend import tracer
from onepass.frontend.chunked import members
from onepass.frontend.chunked.arguments import current_call, swap
from onepass.frontend.chunked.handle import Call
from onepass.frontend.chunked.trace import ChunkedTrace, assign

members.install()


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if current_call.get():
        return function(*args, **kwargs)
    return run(Call(trace_for(function)), function, args, kwargs)


def trace_for(function: Callable[..., Any]) -> ChunkedTrace:
    return ChunkedTrace(tracer.definition(function), tracer.name_of(function).rpartition(".")[2].strip("<>_"))


def run(call: Call, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given: dict[int, tuple[Any, Any]] = {}
    """Each of the caller's arrays, and its handle."""

    def inward(value: Any) -> Any:
        if not isinstance(value, da.Array) or call.owns(value):
            return value
        if id(value) not in given:
            given[id(value)] = value, call.wrap(value)
        return given[id(value)][1]

    result, token = None, current_call.set(call)
    try:
        args, kwargs = swap((args, kwargs), inward)
        result = function(*args, **kwargs)
    finally:
        current_call.reset(token)
        result = _conclude(call, (result, args, kwargs), list(given.values()))[0]
    return result


def _conclude(call: Call, outside: Any, given: list[tuple[Any, Any]]) -> Any:
    """Give the caller its own arrays back, with what the function has written to them."""
    reached = [handle for _, handle in given]

    def collect(value: Any) -> Any:
        reached.append(value)
        return value

    swap(outside, collect)
    call.settle(reached)
    call.settle(list(call.handles.values()))  # Apart, since some may be garbage that is yet to be collected.
    for array, handle in given:
        if handle.name != array.name or math.isnan(array.size) > math.isnan(handle.size):
            assign(array, handle)
    originals = {id(handle): array for array, handle in given}
    return swap(outside, lambda value: originals.get(id(value), value))
