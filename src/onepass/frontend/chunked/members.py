"""The operators, methods and protocols of a `Handle`, made from those of Dask's array and of the tracer's."""

import math
import operator
from collections.abc import Iterator
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.chunk_types import is_valid_chunk_type

from onepass.frontend import protocol, purity
from onepass.frontend.arrays import dispatch
from onepass.frontend.arrays.array import Lazy
from onepass.frontend.chunked import tasks
from onepass.frontend.chunked.chunking import Misfit
from onepass.frontend.chunked.handle import Function, Handle
from onepass.frontend.chunked.trace import assign
from onepass.frontend.lazy.members import call_method, traced_attribute

# Dask only renames blocks for these, where a sweep would copy them.
_JOINS = frozenset([np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack, np.block, np.append])
_READERS = frozenset([*protocol.CONVERSIONS, *protocol.READERS, "__array__", "__getattr__", "__iter__", "flags"])
# Dask has none, so `x += y` makes a new array.
_UPDATES = frozenset(name for name in vars(Lazy) if name.startswith("__i") and f"__r{name[3:]}" in vars(Lazy))
_INHERITED = frozenset(["__dict__", "__hash__", "__new__", "__dask_optimize__", "__dask_scheduler__"])


def _is_wrapper(value: Any) -> bool:
    """Whether it is an array that Dask leaves mixed operations to, as it does xarray's."""
    return hasattr(value, "__array_ufunc__") and not (isinstance(value, da.Array) or is_valid_chunk_type(type(value)))


def _array_ufunc(self: Handle, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if any(map(_is_wrapper, (*inputs, *kwargs.get("out", ())))):
        return NotImplemented
    function = getattr(ufunc, method)
    traced = function if purity.is_known_ufunc(ufunc) else None
    plain = partial(_write_whole, function) if method == "at" and isinstance(inputs[0], da.Array) else function
    return self.call.perform(ufunc.__name__, traced, plain, inputs, kwargs)


def _array_function(self: Handle, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    def traced(_: Any, /, *args: Any, **kwargs: Any) -> Any:
        if function in _JOINS:
            raise Misfit("Dask joins blocks without copying them")
        return dispatch.call(function, args, kwargs)

    def plain(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        if purity.writes_first_argument(function) and args and isinstance(args[0], da.Array):
            return _write_whole(function, *args, **kwargs)
        return array.__array_function__(function, [da.Array if x is Handle else x for x in types], args, kwargs)

    is_known = purity.is_library_function(function) and all(issubclass(kind, da.Array | np.ndarray) for kind in types)
    return self.call.perform(function.__name__, traced if is_known else None, plain, (self, *args), kwargs)


def _write_whole(function: Function, target: Any, /, *args: Any, **kwargs: Any) -> None:
    """NumPy does it in one task. Dask has none of these functions, and would write to a copy that is then lost."""
    written = dask.delayed(tasks.written, pure=True)(function, target, *args, **kwargs)
    assign(target, da.from_delayed(written, target.shape, meta=target._meta).rechunk(target.chunks))


def _method(name: str, is_traced: bool) -> Function:
    is_operator = name.startswith("__")
    plain = partial(call_method, name)
    traced = plain if is_traced else None

    def method(self: Handle, /, *args: Any, **kwargs: Any) -> Any:
        if is_operator and len(args) == 1 and name != "__getitem__" and _is_wrapper(args[0]):
            return NotImplemented
        return self.call.perform(name.strip("_"), traced, plain, (self, *args), kwargs)

    return method


def _attribute(name: str) -> property:
    traced, plain = partial(traced_attribute, name), operator.attrgetter(name)
    return property(lambda self: self.call.perform(name, traced, plain, (self,), {}))


def _previewed(name: str) -> property:
    return property(lambda self: getattr(self.call.preview(self), name))


def _shape(self: Handle) -> tuple[float, ...]:
    x = self.traced
    return (math.nan, *x.selection.full.shape[1:]) if x.selection else x.shape


def _size(self: Any) -> Any:
    """Where Dask would give NaN, a count that is computed with the rest."""
    return np.ones_like(self, np.intp).sum() if self.traced.selection else self.traced.size


def _length(self: Any) -> int:
    return int(self.size) // math.prod(self.shape[1:]) if self.traced.selection else len(self.traced)


def _members() -> Iterator[tuple[str, Any]]:
    """A later member replaces an earlier one of its name."""
    for name, member in vars(da.Array).items():
        if name in _INHERITED or isinstance(member, str | tuple | int | None):
            continue
        is_operation = callable(member) and (not name.startswith("_") or name in protocol.CONVERSIONS)
        yield name, _method(name, is_traced=False) if is_operation and name != "__repr__" else _previewed(name)
    for name, member in vars(Lazy).items():
        if name not in _READERS and name not in _UPDATES and callable(member) and name != "__init__":
            yield name, _method(name, is_traced=True)
    yield from ((name, _attribute(name)) for name in ("T", "mT", "real", "imag"))
    yield from ((name, property(operator.attrgetter(f"traced.{name}"))) for name in ("dtype", "ndim", "itemsize"))
    yield from ((name, _method(name, is_traced=False)) for name in ("__array__", "compute", "persist"))
    yield "shape", property(_shape)
    yield "size", property(_size)
    yield "_meta", property(lambda self: np.empty((0,) * self.ndim, self.dtype))
    yield "__len__", _length
    yield "__iter__", lambda self: (self[row] for row in range(len(self)))
    yield "__deepcopy__", lambda self, memo: self.copy()
    yield "__array_ufunc__", _array_ufunc
    yield "__array_function__", _array_function
    yield "_elemwise", property(lambda self: _elementwise)


def _elementwise(function: Function, *args: Any, **kwargs: Any) -> Any:
    """How da.sqrt and its like reach an array."""
    return function(*args, **kwargs) if isinstance(function, np.ufunc) else da.core.elemwise(function, *args, **kwargs)


def install() -> None:
    for name, member in _members():
        setattr(Handle, name, member)
