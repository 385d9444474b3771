"""The Dask array that a function's body sees, and the way of one operation on it.

It is a real Dask array, whose graph is made only if something asks for it. Dask's functions and xarray therefore take
it as any other. An operation goes through the tracer's rules if they can do it in blocks, and to Dask if not.
"""

from __future__ import annotations

import copy
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import dask.array as da
import numpy as np

from onepass.frontend.arrays.array import Lazy, realize
from onepass.frontend.arrays.nesting import instances_in, replace_leaves
from onepass.frontend.chunked.chunking import Misfit
from onepass.frontend.chunked.trace import NEEDS_VALUES, ChunkedTrace, assign, can_trace, copy_of, memories_of
from onepass.frontend.errors import Abandoned

Function = Callable[..., Any]


class Observer(Protocol):
    def began(self, name: str) -> None: ...
    def left_to_dask(self, name: str, reason: str, operands: Sequence[Any], results: Sequence[Any]) -> None: ...


class Handle(da.Array):  # type: ignore[misc]
    """When its call ends, it turns into an ordinary Dask array, wherever the function has put it."""

    call: Call
    traced: Lazy
    previewed: tuple[list[Any], Any] | None = None


class Call:
    """The handles of one call."""

    def __init__(self, trace: ChunkedTrace, observer: Observer | None = None) -> None:
        self.trace, self._observer = trace, observer
        self.handles: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()

    def wrap(self, value: Any) -> Any:
        """A handle for a Dask array that kernels can read. Anything else stays as it is."""
        if not isinstance(value, da.Array) or self.owns(value) or not can_trace(value):
            return value
        with self.trace.entered():
            return self._handle(self.trace.enter(value))

    def owns(self, value: Any) -> bool:
        return type(value) is Handle and value.call is self

    def preview(self, handle: Handle) -> Any:
        """Its present value as a Dask array, for whoever asks for its graph, name or chunks."""
        state = [handle.traced, *(memory.value for memory in memories_of(handle.traced))]
        if handle.previewed is None or not all(map(operator.is_, handle.previewed[0], state)):
            handle.previewed = state, self.trace.dask_arrays([handle.traced], self.trace.preview)[0]
        return handle.previewed[1]

    def settle(self, handles: Sequence[Any]) -> None:
        """Their sweeps are shared."""
        with self.trace.lock:
            handles = list({id(x): x for x in handles if self.owns(x)}.values())
            arrays = self.trace.dask_arrays([x.traced for x in handles], self.trace.translation)
            for handle, array in zip(handles, arrays, strict=True):
                self._become(handle, array)

    def perform(
        self, name: str, traced: Function | None, plain: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """`traced` takes the tracer's arrays, and `plain` does the same to Dask's."""
        with self.trace.lock:
            if self._observer:
                self._observer.began(name)
            reason = "it is Dask's own"
            if traced:
                try:
                    return self._traced(traced, args, kwargs)
                except (Abandoned, Exception) as error:
                    reason = str(error) if isinstance(error, Misfit) else NEEDS_VALUES
            try:
                return self._plain(name, reason, plain, args, kwargs)
            except (ValueError, NotImplementedError):  # Dask has no histogram without a range, for one.
                if traced:
                    with suppress(Abandoned, Exception):
                        return self._traced(traced, args, kwargs, may_compute=True)
                raise

    def _traced(self, function: Function, args: Any, kwargs: Any, may_compute: bool = False) -> Any:
        trace, handles, strangers = self.trace, dict[int, Handle](), dict[int, Lazy]()

        def inward(value: Any) -> Any:
            if self.owns(value):
                return handles.setdefault(id(value.traced), value).traced
            if not isinstance(value, da.Array):
                return value
            if not can_trace(value):
                raise Misfit("an operand's blocks do not suit kernels")
            return strangers.setdefault(id(value), trace.enter(value))

        def operation() -> Any:
            before = [(memory, memory.value) for x in strangers.values() for memory in memories_of(x)]
            result = function(*positional, **named)
            if any(memory.value is not value and not memory.stored for memory, value in before):
                raise Misfit("it writes to a Dask array that is not an argument")
            return result

        def outward(x: Any) -> Any:
            if type(x) is not Lazy or id(x) in handles:
                return handles.get(id(x), x)
            if x.selection:
                return self._handle(x)
            if x.memory.stored is not None:
                return realize([x])[0].value.copy()
            if whole := [handle for handle in handles.values() if _is_all_of(x, handle.traced)]:
                return whole[0]  # Dask gives back x itself for x[:].
            return self._handle(Lazy(copy.copy(x.memory), x.window, x.is_scalar))  # Dask's views share no writes.

        with trace.entered():
            trace.may_compute = may_compute
            positional, named = replace_leaves([args, kwargs], inward)
            operands = [*(x.traced for x in handles.values()), *strangers.values()]
            return replace_leaves(trace.attempt(operation, operands, partial(instances_in, Lazy)), outward)

    def _plain(self, name: str, reason: str, function: Function, args: Any, kwargs: Any) -> Any:
        handles = {id(x): x for x in instances_in(Handle, [args, kwargs]) if self.owns(x)}
        before = self.trace.dask_arrays([x.traced for x in handles.values()], self.trace.translation)
        given = dict(zip(handles, map(copy_of, before), strict=True))
        positional, named = replace_leaves([args, kwargs], lambda x: given.get(id(x), x))
        result = function(*positional, **named)
        written = [
            (handles[key], array)
            for (key, array), old in zip(given.items(), before, strict=True)
            if array.name != old.name or array.chunks is not old.chunks
        ]
        for handle, array in written:
            self._overwrite(handle, array)
        if self._observer and result is not NotImplemented:
            self._observer.left_to_dask(
                name, reason, before, [*instances_in(da.Array, result), *(x for _, x in written)]
            )
        same = {id(array): handles[key] for key, array in given.items()}
        return replace_leaves(result, lambda x: same[id(x)] if id(x) in same else self.wrap(x))

    def _overwrite(self, handle: Handle, array: Any) -> None:
        """Dask has assigned to it."""
        # Dask's `out=` takes the result's dtype, and NumPy's keeps its own. Where NumPy would refuse, Dask's stands.
        if handle.ndim and np.can_cast(array.dtype, handle.dtype, "same_kind"):
            array = array.astype(handle.dtype)
        if not can_trace(array):
            self._become(handle, array)
            return
        with self.trace.entered():
            handle.traced = self.trace.enter(array)

    def _handle(self, x: Lazy) -> Handle:
        handle = object.__new__(Handle)
        handle.call, handle.traced, self.handles[id(handle)] = self, x, handle
        return handle

    def _become(self, handle: Any, array: Any) -> None:
        del self.handles[id(handle)]
        vars(handle).clear()
        handle.__class__ = da.Array
        assign(handle, array)


def _is_all_of(view: Lazy, x: Lazy) -> bool:
    if x.selection or view.memory is not x.memory or view.is_scalar != x.is_scalar:
        return False
    return (view.shape, view.dtype, view.window.strides) == (x.shape, x.dtype, x.window.strides)
