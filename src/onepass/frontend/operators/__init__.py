"""Reductions, scans, scatters and folds with the user's own operators.

Each has a meaning in `plain` NumPy, and a `traced` form for elementwise operators. Outside a trace it jits itself.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from onepass.frontend import purity
from onepass.frontend.chunked.arguments import current_call, holds_dask
from onepass.frontend.decorator import jit
from onepass.frontend.errors import TraceError
from onepass.frontend.lazy import LazyArray, evaluate
from onepass.frontend.operators import plain, traced
from onepass.frontend.tracing.trace import active

__all__ = ["fold", "reduce", "scan", "scatter"]

Operator = Callable[[Any, Any], Any]


@purity.transparent
def reduce(op: Operator, identity: Any, xs: Any, axis: int | None = 0) -> Any:
    """Combine an array, or a tuple of arrays, along an axis. `op` must be associative, but need not commute."""
    return _call("reduce", op, identity, xs, axis)


@purity.transparent
def scan(op: Operator, identity: Any, xs: Any, axis: int = 0, reverse: bool = False) -> Any:
    """Every running total of `reduce`, each including its own element.

    With `reverse` the totals run from the end, so that the left operand of `op` holds the higher indices.
    """
    return _call("scan", op, identity, xs, axis, reverse)


@purity.transparent
def scatter(op: Operator, identity: Any, dest: Any, index: Any, values: Any) -> Any:
    """A copy of `dest` after dest[i] = op(dest[i], value) for each index and value. `op` must also commute."""
    return _call("scatter", op, identity, dest, index, values)


@purity.transparent
def fold(step: Operator, state: Any, xs: Any, axis: int = 0) -> tuple[Any, Any]:
    """Run `state, y = step(state, x)` for each slice along an axis. Gives the last state, and every y along it."""
    state, ys = _call("fold", step, state, xs, axis)
    return state, ys


def _call(name: str, op: Operator, *args: Any) -> Any:
    if not callable(op):
        raise TypeError(f"{name} needs a function as its first argument, not {type(op).__name__}")
    if active.get(None):
        return _either(name, op, *args)
    if LazyArray in map(type, args):
        args = evaluate(*args)
    code: Any = getattr(op, "__code__", None) or getattr(op, "__name__", type(op))
    with suppress(TraceError):
        return _jitted(name, code)(name, op, *args)
    return _either(name, op, *args)


@purity.transparent
def _either(name: str, op: Operator, *args: Any) -> Any:
    if active.get(None):
        return traced.perform(name, op, *args)
    if (on_dask := current_call.get()) and holds_dask(args, {}):
        return on_dask.perform(name, partial(traced.perform, name, op), partial(getattr(plain, name), op), args, {})
    return getattr(plain, name)(op, *args)


@lru_cache(maxsize=256)
def _jitted(name: str, code: Hashable) -> Callable[..., Any]:
    """One for each operator, so that they do not push out each other's replays. A Python loop is never faster."""
    return jit(_either, strict=True)
