"""The operators, methods and protocols of a `LazyArray`, made from those of an ndarray and of the tracer's array."""

import importlib
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from onepass.frontend import protocol, purity
from onepass.frontend.arrays import dispatch
from onepass.frontend.lazy.calls import perform
from onepass.frontend.lazy.handle import LazyArray, current, evaluate, lazy, view

_METADATA = "dtype shape ndim size itemsize nbytes"
# These would let the memory be written or moved unseen.
_WITHHELD = frozenset(["base", "ctypes", "data", "resize", "setflags"])
_READERS = "item tolist tobytes tofile dump dumps"
_OPERATORS = [name for name, member in vars(NDArrayOperatorsMixin).items() if callable(member)]
_HOST = (1, 0)  # DLPack's name for the CPU.


def call_function(function: Any, args: Any, kwargs: Any) -> Any:
    """Any of NumPy's functions. It needs no lazy operand to give a lazy result."""

    def traced(*args: Any, **kwargs: Any) -> Any:
        return dispatch.call(function, args, kwargs)

    # Undispatched, or a lazy array in a container that is not searched would bring the call back here.
    plain = function._implementation if purity.is_dispatched(function) else function
    return perform(traced if purity.is_library_function(function) else None, plain, args, kwargs)


def _array_function(self: LazyArray, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    known = all(issubclass(kind, LazyArray | np.ndarray) for kind in types)
    return call_function(function, args, kwargs) if known else NotImplemented


def _array_ufunc(self: LazyArray, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if any(map(_is_foreign, (*inputs, *kwargs.get("out", ())))):
        return NotImplemented
    function = getattr(ufunc, method)
    return perform(function if purity.is_known_ufunc(ufunc) else None, function, inputs, kwargs)


def _is_foreign(value: Any) -> bool:
    """Whether it is another library's array, which may know how to hold a lazy one."""
    return hasattr(type(value), "__array_ufunc__") and not isinstance(value, LazyArray | np.ndarray)


def _method(call: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: perform(call, call, args, kwargs)


def _operator(name: str) -> Callable[..., Any]:
    def call(x: Any, *other: Any) -> Any:
        return getattr(x, name)(*other) if hasattr(x, name) else NotImplemented  # Scalars have no `+=`.

    return lambda *args: NotImplemented if _is_foreign(args[-1]) else perform(call, call, args, {})


def traced_attribute(name: str, x: Any) -> Any:
    """xarray asks every array for `.imag` to see whether it has one, which must not evaluate it."""
    if name != "imag" or x.dtype.kind not in "biuf":
        return getattr(x, name)
    return np.zeros_like(x)[()] if x.is_scalar else np.broadcast_to(np.zeros_like(x), x.shape)


def _attribute(name: str) -> property:
    def get(self: LazyArray) -> Any:
        return perform(partial(traced_attribute, name), operator.attrgetter(name), (self,), {})

    def assign(self: LazyArray, value: Any) -> None:
        get(self)[...] = value

    return property(get, assign if name in ("real", "imag") else None)


def _reader(read: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: read(current(self), *args, **kwargs)


def call_method(name: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(x, name)(*args, **kwargs)


def _array(self: LazyArray, dtype: Any = None, copy: bool | None = None) -> Any:
    return np.array(view(self), dtype, copy=False) if copy is False else np.asarray(evaluate(self), dtype)


def _dlpack(
    self: LazyArray, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
) -> Any:
    options = {"stream": stream, "max_version": max_version, "dl_device": dl_device}
    given = {name: value for name, value in options.items() if value is not None}  # NumPy 2.0 knows only `stream`.
    array = _array(self, copy=copy)
    if copy is False and (max_version or (0, 0)) < (1, 0):
        array = np.asarray(current(self))  # This version cannot say that it is read-only.
    return array.__dlpack__(**given)


def _namespace(self: LazyArray, /, *, api_version: str | None = None) -> Any:
    np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
    return importlib.import_module("onepass.array_api")


def _to_device(self: LazyArray, device: Any, /, *, stream: Any = None) -> LazyArray:
    np.empty(0).to_device(device, stream=stream)
    return self


def _rows(self: Any) -> Iterator[Any]:
    """Rows are lazy views. Elements are real scalars, since a kernel for each would gain nothing."""
    count = len(self)
    current(self)
    return (self[row] if self.ndim > 1 else current(self)[row] for row in range(count))


def _hash(self: LazyArray) -> int:
    if not self.traced.is_scalar:
        raise TypeError("unhashable type: 'LazyArray'")
    return hash(current(self))


def _members() -> Iterator[tuple[str, Any]]:
    """A later member replaces an earlier one of its name."""
    for name, member in vars(np.ndarray).items():
        if not name.startswith("_") and name not in _WITHHELD:
            yield name, _method(partial(call_method, name)) if callable(member) else _attribute(name)
    yield from ((name, _operator(name)) for name in _OPERATORS)
    yield "__getitem__", _method(operator.getitem)
    yield "__setitem__", _method(operator.setitem)
    yield from ((name, property(operator.attrgetter(f"traced.{name}"))) for name in _METADATA.split())
    yield from ((name, _reader(partial(call_method, name))) for name in _READERS.split())
    yield from ((name, _reader(convert)) for name, convert in protocol.CONVERSIONS.items())
    yield "strides", property(operator.attrgetter("traced.window.strides"))
    yield "flat", property(lambda self: view(self).flat)
    yield "device", "cpu"
    yield "to_device", _to_device
    yield "__len__", lambda self: len(self.traced)
    yield "__iter__", _rows
    yield "__hash__", _hash
    yield "__repr__", lambda self: f"lazy({current(self)!r})".replace("\n", "\n     ")
    yield "__copy__", lazy
    yield "__reduce__", lambda self: (lazy, (evaluate(self),))
    yield "__array__", _array
    yield "__array_ufunc__", _array_ufunc
    yield "__array_function__", _array_function
    yield "__array_namespace__", _namespace
    yield "__dlpack__", _dlpack
    yield "__dlpack_device__", lambda self: _HOST


def install() -> None:
    for name, member in _members():
        setattr(LazyArray, name, member)
