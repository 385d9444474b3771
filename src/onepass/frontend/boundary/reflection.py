"""Forms of the functions that would otherwise see a lazy array or a proxy for what it is, or have an effect."""

import abc
import contextlib
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from onepass.frontend import errstate, purity
from onepass.frontend.arrays.array import Lazy, type_of
from onepass.frontend.arrays.varying import Varying, formula, pin
from onepass.frontend.boundary import effects
from onepass.frontend.boundary.membrane import Membrane
from onepass.frontend.boundary.proxy import Proxy, handler_of
from onepass.frontend.tracing.trace import abandon


def real_type(value: Any) -> type:
    if type(value) is Lazy:
        return type_of(value)
    if type(value) is Varying:
        return type(value.ref.value)
    return handler_of(value).kind if type(value) is Proxy else type(value)


def cast(kind: type, /, *args: Any, **kwargs: Any) -> Any:
    """np.float32(x) and its like. A scalar may not fit in an integer type, which NumPy then reports."""
    x: Any = args[0] if len(args) == 1 and not kwargs else None
    if type(x) is Lazy and x.dtype.kind in "biuf":
        if x.ndim and type_of(x) is not np.memmap:
            return args[0].astype(kind, copy=False)
        if x.is_scalar and issubclass(kind, np.floating):
            return args[0].astype(kind)
    return formula(kind, *args, **kwargs)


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
    return hasattr(real_type(value) if type(value) in (Lazy, Varying) else value, name)


def _callable(membrane: Membrane, value: Any) -> bool:
    return any("__call__" in vars(base) for base in real_type(value).__mro__)


def _isscalar(membrane: Membrane, element: Any) -> bool:
    if type(element) is Proxy:
        abandon("it asks whether an object is a scalar")
    return element.is_scalar if type(element) is Lazy else np.isscalar(pin(element))


def _errstate(membrane: Membrane, **modes: Any) -> Any:
    if not all(map(purity.is_value, modes.values())) or not errstate.are_quiet(modes.values()):
        abandon("it asks np.errstate to report floating-point errors")
    np.errstate(**modes)
    return contextlib.nullcontext()


def _print(
    membrane: Membrane, *values: Any, sep: Any = None, end: Any = None, file: Any = None, flush: Any = False
) -> None:
    files = []
    if file is not None:
        files.append(stream := handler_of(file).ref)
        if stream.value is not sys.stdout and stream.value is not sys.stderr:
            abandon("it prints to a file")
        membrane.tape.require("{} is {}", stream, membrane.tape.constant(stream.value))
    text = effects.line_of_text(values, sep, end)
    membrane.deferred.append(partial(membrane.tape.call, partial(effects.write_text, bool(flush)), text, *files))


def _log(level: int, membrane: Membrane, logger: Proxy, /, *args: Any, **kwargs: Any) -> None:
    """A message below the logger's level has no effect."""
    ref = handler_of(logger).ref
    is_enabled = bool(ref.value.isEnabledFor(level))
    membrane.tape.require(f"bool({{}}.isEnabledFor({level})) is {is_enabled}", ref)
    if is_enabled:
        abandon("it logs a message")


def replacement_for(function: Any) -> Callable[..., Any] | None:
    """It takes the membrane, and then the function's arguments."""
    logging = sys.modules.get("logging")  # Slow to import, and of no concern until the user has.
    if logging and (function is logging.Logger.debug or function is logging.Logger.info):
        return partial(_log, logging.DEBUG if function is logging.Logger.debug else logging.INFO)
    return REPLACEMENTS.get(id(function))


REPLACEMENTS: dict[int, Callable[..., Any]] = {
    id(print): _print,
    id(type): _type,
    id(isinstance): _isinstance,
    id(issubclass): _issubclass,
    id(hasattr): _hasattr,
    id(callable): _callable,
    id(np.isscalar): _isscalar,
    id(np.errstate): _errstate,
}
