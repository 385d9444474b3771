"""Forms of the functions that would otherwise see a lazy array or a proxy for what it is."""

import abc
import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from onepass.frontend import errstate, purity
from onepass.frontend.array import Lazy, type_of
from onepass.frontend.membrane import Membrane
from onepass.frontend.proxy import Proxy, handler_of
from onepass.frontend.trace import abandon


def real_type(value: Any) -> type:
    if type(value) is Lazy:
        return type_of(value)
    return handler_of(value).kind if type(value) is Proxy else type(value)


def _real_class(classes: Any) -> Any:
    if type(classes) is tuple:
        return tuple(map(_real_class, classes))
    if type(classes) is not Proxy:
        return classes
    handler = handler_of(classes)
    if getattr(handler.kind, "__instancecheck__", None) not in (type.__instancecheck__, abc.ABCMeta.__instancecheck__):
        abandon("it tests for a class that has its own idea of membership")
    return handler.ref.value


def _type(membrane: Membrane, value: Any) -> Any:
    return membrane.enter_constant(real_type(value))


def _isinstance(membrane: Membrane, value: Any, classes: Any) -> bool:
    return issubclass(real_type(value), _real_class(classes))


def _issubclass(membrane: Membrane, kind: Any, classes: Any) -> bool:
    return issubclass(_real_class(kind), _real_class(classes))


def _hasattr(membrane: Membrane, value: Any, name: str) -> bool:
    return hasattr(type_of(value) if type(value) is Lazy else value, name)


def _callable(membrane: Membrane, value: Any) -> bool:
    return any("__call__" in vars(base) for base in real_type(value).__mro__)


def _isscalar(membrane: Membrane, element: Any) -> bool:
    if type(element) is Proxy:
        abandon("it asks whether an object is a scalar")
    return element.is_scalar if type(element) is Lazy else np.isscalar(element)


def _errstate(membrane: Membrane, **modes: Any) -> Any:
    if not all(map(purity.is_value, modes.values())) or not errstate.are_quiet(modes.values()):
        abandon("it asks np.errstate to report floating-point errors")
    np.errstate(**modes)
    return contextlib.nullcontext()


REPLACEMENTS: dict[int, Callable[..., Any]] = {
    id(type): _type,
    id(isinstance): _isinstance,
    id(issubclass): _issubclass,
    id(hasattr): _hasattr,
    id(callable): _callable,
    id(np.isscalar): _isscalar,
    id(np.errstate): _errstate,
}
