"""One operation on lazy arrays: through the tracer's rules if they can do it, and in plain NumPy if not.

The plain call stands to an operation as the plain function does to a jitted call. It gives NumPy's own exception,
and does whatever would abandon a trace.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from onepass import options
from onepass.frontend import errstate
from onepass.frontend.arrays.array import Lazy, realize
from onepass.frontend.arrays.library import overlaps
from onepass.frontend.arrays.nesting import instances_in, replace_leaves
from onepass.frontend.arrays.selection import resolve, selections_in
from onepass.frontend.errors import Abandoned
from onepass.frontend.lazy.handle import LazyArray, adopted, evaluate, lazy
from onepass.frontend.lazy.stream import stream
from onepass.frontend.tracing.memory import is_traceable

Function = Callable[..., Any]


def perform(traced: Function | None, plain: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """`traced` takes the tracer's arrays, and `plain` does the same to real ones. New arrays come back lazy."""
    arrays = instances_in((LazyArray, np.ndarray), [args, kwargs])
    operands = {id(x.traced): x for x in arrays if type(x) is LazyArray}
    may_trace = not options.DISABLED and errstate.is_quiet()
    if traced and may_trace and all(_has_rules(x.traced) for x in operands.values()):
        with suppress(Abandoned, Exception), stream.entered():
            positional, named = replace_leaves([args, kwargs], lambda x: x.traced if type(x) is LazyArray else x)
            result = traced(*positional, **named)
            resolve(list(selections_in(result)))  # A handle must know its shape.
            return replace_leaves(result, lambda x: _handle(x, operands) if type(x) is Lazy else x)
    result = call_plainly(plain, args, kwargs)
    if any(x.dtype.hasobject for x in operands.values()) and getattr(result, "dtype", None) != np.object_:
        return result  # It may be one of the objects.
    real = [x for x in arrays if type(x) is not LazyArray]
    return replace_leaves(result, lambda x: lazy(x) if is_real(x) and not overlaps(x, real) else x)


def call_plainly(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a function on the real arrays behind lazy ones. It may write to them, and views of them come back lazy."""
    operands = instances_in(LazyArray, [args, kwargs])
    with stream.entered():
        reals = {id(x): ref.value for x, ref in zip(operands, realize([x.traced for x in operands]), strict=True)}
        mutable = [x for x in operands if not x.traced.is_scalar]
        stream.settle_readers([reals[id(x)] for x in mutable])
    positional, named = replace_leaves([args, kwargs], lambda x: reals.get(id(x), x))

    def protected(output: Any) -> Any:
        if type(output) is np.void and not output.flags.owndata:
            output = np.asarray(output)  # A record is a view.
        if not isinstance(output, np.ndarray):
            return output
        viewed = [x for x in mutable if overlaps(output, [reals[id(x)]])]
        if same := [x for x in viewed if reals[id(x)] is output]:
            return same[0]
        if not viewed or type(output) is not np.ndarray:
            return output.copy("K") if viewed else output
        alias = adopted(output)
        for x in (alias, *viewed):
            x.traced.memory.shared = True  # From now on it is written in place, by plain calls.
        return alias

    return replace_leaves(function(*positional, **named), protected)


def call_and_evaluate(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A jitted call on lazy arguments, which queue its operations with their own. Views of them stay lazy."""
    result = function(*args, **kwargs)
    given = {x.traced.memory for x in instances_in(LazyArray, [args, kwargs])}
    new = {id(x): x for x in instances_in(LazyArray, result) if x.traced.memory not in given}
    reals = dict(zip(new, evaluate(*new.values()) if len(new) != 1 else [evaluate(*new.values())], strict=True))
    return replace_leaves(result, lambda x: reals.get(id(x), x))


def is_real(value: Any) -> bool:
    return type(value) is np.ndarray or isinstance(value, np.generic)


def _has_rules(x: Lazy) -> bool:
    return x.memory.stored is None or is_traceable(x.memory.stored.value)


def _handle(x: Lazy, operands: Mapping[int, LazyArray]) -> LazyArray:
    return operands[id(x)] if id(x) in operands else LazyArray(x)
