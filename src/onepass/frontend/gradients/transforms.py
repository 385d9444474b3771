"""The three functions, outside a trace and inside one."""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from onepass.frontend import tracer
from onepass.frontend.arrays.varying import pin
from onepass.frontend.boundary import reflection
from onepass.frontend.boundary.membrane import Membrane
from onepass.frontend.chunked.arguments import holds_dask
from onepass.frontend.decorator import Jitted
from onepass.frontend.errors import TraceError
from onepass.frontend.gradients import traced
from onepass.frontend.gradients.resumable import Resumable
from onepass.frontend.gradients.traced import Function, Misuse, Request
from onepass.frontend.trees import leaves, rebuilt

Argnums: TypeAlias = int | Sequence[int]


def grad(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of a scalar function, by the positional arguments that `argnums` names.

    Those are float arrays or floats, in any tuples, lists and dicts, and the gradient has the same structure.
    With `has_aux`, the function returns a pair `(scalar, aux)`, and the result is `(gradient, aux)`.
    """
    return Jitted(_call(function, argnums, has_aux, with_value=False), strict=True)


def value_and_grad(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """As `grad`, but the result is `(value, gradient)`, or `((value, aux), gradient)` with `has_aux`."""
    return Jitted(_call(function, argnums, has_aux, with_value=True), strict=True)


def vjp(function: Function, /, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(function(*primals), pullback)`, and then `aux` if the function returns a pair `(result, aux)`.

    The pullback takes a cotangent with the result's structure and shapes, and gives a tuple of one for each primal.
    """
    trace, (result, *aux) = _completed(_bound(_vjp, function, has_aux), primals, {})
    return result, trace.resume, *aux


def _call(function: Function, argnums: Argnums, has_aux: bool, with_value: bool) -> functools.partial[Any]:
    return _bound(_gradient, function, _request(argnums, has_aux, with_value))


def _request(argnums: Any, has_aux: bool, with_value: bool) -> Request:
    numbers = tuple(argnums) if isinstance(argnums, list | tuple) else argnums
    if not all(isinstance(x, int | np.integer) for x in pin(numbers if type(numbers) is tuple else [numbers])):
        raise Misuse(f"argnums is an integer or a sequence of integers, not {argnums!r}")
    return numbers, bool(has_aux), with_value


def _bound(transform: Function, function: Function, options: Any) -> functools.partial[Any]:
    """A trace looks through a partial, and guards its arguments."""
    if not callable(function):
        raise TypeError(f"only a function can be differentiated, not {type(function).__name__}")
    call = functools.partial(transform, function, options)
    functools.update_wrapper(call, function, updated=())
    return call


def _gradient(function: Function, request: Request, /, *args: Any, **kwargs: Any) -> Any:
    """A trace replaces this. It is called where `jit` would run the plain function, and so is mostly for errors."""
    return _completed(_bound(_gradient, function, request), args, kwargs)[1]


def _vjp(membrane: Membrane, function: Function, has_aux: bool, /, *primals: Any) -> tuple[Any, ...]:
    """For a call outside any trace, whose pullback stays behind in the trace that it starts."""
    assert isinstance(membrane.trace, Resumable)
    result, membrane.trace.continuation, *aux = traced.vjp(function, *primals, has_aux=has_aux)
    return result, *aux


def _completed(call: functools.partial[Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Resumable, Any]:
    if holds_dask(args, kwargs):
        raise Misuse("functions of Dask arrays are not differentiated: compute them first, or use map_blocks")
    trace, outcome = tracer.run_surely(Resumable(tracer.definition(call)), call, args, kwargs)
    if not isinstance(outcome, tracer.Failure):
        return trace, outcome.value
    if error := trace.fault or outcome.error or (isinstance(trace.cause, TraceError | Misuse) and trace.cause):
        raise error
    if trace.cause:  # If the function itself is at fault, NumPy's own error says it best.
        call.args[0](*rebuilt(args, [x.copy() if type(x) is np.ndarray else x for _, x in leaves(args)]), **kwargs)
    raise TraceError(outcome.fallback.reason, outcome.fallback.where) from trace.cause


def _made_in_trace(
    with_value: bool, membrane: Membrane, function: Function, argnums: Argnums = 0, has_aux: bool = False
) -> Function:
    return functools.partial(traced.gradient, function, _request(argnums, has_aux, with_value))


reflection.REPLACEMENTS |= {
    id(grad): functools.partial(_made_in_trace, False),
    id(value_and_grad): functools.partial(_made_in_trace, True),
    id(vjp): lambda _, /, *args, **kwargs: traced.vjp(*args, **kwargs),
    id(_gradient): lambda _, /, *args, **kwargs: traced.gradient(*args, **kwargs),
    id(_vjp): _vjp,
}
