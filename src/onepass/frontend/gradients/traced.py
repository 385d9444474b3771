"""Differentiation as a trace sees it: checks on the arguments and the result, and their structure."""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from onepass.frontend.arrays.array import Lazy, computed, read
from onepass.frontend.arrays.operands import as_array
from onepass.frontend.arrays.varying import Varying, pin
from onepass.frontend.boundary import reflection
from onepass.frontend.gradients.pullback import Pullback
from onepass.frontend.trees import leaves, rebuilt
from onepass.ir import build
from onepass.ir.nodes import Node, is_supported
from onepass.passes.derivatives import is_inexact, wide

Function: TypeAlias = Callable[..., Any]
Request: TypeAlias = tuple[Any, bool, bool]
"""(argnums, has_aux, whether the value is wanted too)"""


class Misuse(TypeError):
    """An argument, a result or a cotangent that cannot be differentiated."""


def gradient(function: Function, request: Request, /, *args: Any, **kwargs: Any) -> Any:
    argnums, has_aux, with_value = pin(request)
    numbers = argnums if type(argnums) is tuple else (argnums,)
    if not all(-len(args) <= number < len(args) for number in numbers):
        raise Misuse(f"argnums is {argnums}, but there are {len(args)} positional arguments")
    places = [operator.index(number) % len(args) for number in numbers]
    if len(set(places)) < len(places):
        raise Misuse(f"argnums names an argument twice: {argnums}")

    def of_chosen(*chosen: Any) -> Any:
        given = dict(zip(places, chosen, strict=True))
        return function(*[given.get(place, x) for place, x in enumerate(args)], **kwargs)

    value, pullback, aux = _linearized(of_chosen, {place: args[place] for place in places}, has_aux)
    if not _is_number(value) or _array(value).shape:
        kind = f"an array of shape {value.shape}" if _is_number(value) else f"a {reflection.real_type(value).__name__}"
        advice = "has_aux=True" if isinstance(value, tuple) and not has_aux else "vjp"
        raise Misuse(f"grad needs a function that returns a float scalar, not {kind}; see {advice}")
    if not is_inexact(dtype := _array(value).dtype):
        raise Misuse(f"grad needs a function that returns a float scalar, not one of dtype {dtype}")
    gradients = pullback(computed(build.literal(1, dtype), ()))
    found = gradients if type(argnums) is tuple else gradients[0]
    if with_value:
        return (value, aux[0]) if has_aux else value, found
    return (found, *aux) if has_aux else found


def vjp(function: Function, /, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    result, pullback, aux = _linearized(function, dict(enumerate(primals)), has_aux)
    return result, pullback, *aux


def _linearized(function: Function, primals: dict[int, Any], has_aux: bool) -> tuple[Any, Function, list[Any]]:
    """The function's result, its pullback, and a list with any aux."""
    arguments = [
        _argument(x, f"argument {place}{path}") for place, primal in primals.items() for path, x in leaves(primal)
    ]
    structure = rebuilt(tuple(primals.values()), [...] * len(arguments))
    way_back = Pullback()
    result = way_back.run(lambda copies: function(*rebuilt(structure, copies)), arguments)
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise Misuse("with has_aux=True, the function must return a pair (result, aux)")
    result, *aux = result if has_aux else [result]
    outputs = {path: (_array(x).shape, _value_of(x)) for path, x in leaves(result) if _is_number(x)}

    def pullback(cotangent: Any) -> Any:
        given = dict(leaves(cotangent))
        if given.keys() != outputs.keys():
            wanted, found = (", ".join(f"result{path}" for path in paths) or "nothing" for paths in (outputs, given))
            raise Misuse(f"the cotangent must have the structure of the result, with {wanted}, but it has {found}")
        seeds = []
        for path, (shape, value) in outputs.items():
            if not _is_number(given[path]) or _array(given[path]).dtype.kind not in "biufV":
                raise Misuse(f"the cotangent of result{path} is not an array of real numbers")
            if (g := _array(given[path])).shape != shape:
                raise Misuse(f"the cotangent of result{path} has shape {g.shape}, but the result has {shape}")
            if value:
                seeds.append((value, build.cast(read(g), wide(value.dtype))))
        return rebuilt(structure, way_back(seeds))

    return result, pullback, aux


def _is_number(x: Any) -> bool:
    return type(x) in (Lazy, Varying, np.ndarray) or isinstance(x, int | float | complex | np.generic)


def _array(x: Any) -> Lazy:
    if type(x) is Varying:
        return computed(x.constant(np.asarray(x.ref.value).dtype), ())
    return as_array(x)


def _argument(x: Any, name: str) -> Lazy:
    if not _is_number(x):
        kind = reflection.real_type(x).__name__
        raise Misuse(f"{name} is a {kind}; only arrays and floats, in tuples, lists and dicts, are differentiated")
    array = _array(x)
    if not (is_inexact(array.dtype) and is_supported(array.dtype)):
        raise Misuse(f"{name} has dtype {array.dtype}, but only real floats are differentiated")
    return array


def _value_of(output: Any) -> Node | None:
    array = _array(output)
    if array.dtype.kind == "c":
        raise Misuse(f"the result has dtype {array.dtype}, but only real floats are differentiated")
    return read(array) if is_inexact(array.dtype) and array.size else None
