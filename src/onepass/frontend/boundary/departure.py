"""The one way out: a trace's result and its deferred writes become real objects, with no lazy array left in them."""

import operator
from collections.abc import Callable, Iterable
from functools import partial
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from onepass.frontend import purity
from onepass.frontend.arrays.array import Lazy, ensure_known_type, realize
from onepass.frontend.arrays.selection import Compressed
from onepass.frontend.arrays.varying import Varying
from onepass.frontend.boundary import effects
from onepass.frontend.boundary.membrane import Membrane, contents
from onepass.frontend.boundary.objects import Instance, Outsider, can_store
from onepass.frontend.boundary.proxy import Proxy, handler_of, written
from onepass.frontend.tracing.memory import Memory, is_traceable
from onepass.frontend.tracing.tape import Ref
from onepass.frontend.tracing.trace import abandon

Builder: TypeAlias = Callable[[], Ref]


class Departure:
    """Everything that could refuse does so on construction, before the trace commits. `complete` cannot fail."""

    def __init__(self, membrane: Membrane, result: Any) -> None:
        self.memories: list[Memory] = []
        """What must be evaluated before `complete`."""
        self._tape, self._containers, self._place = membrane.tape, membrane.containers, membrane.trace.place
        self._builders: dict[int, tuple[Any, Builder]] = {}
        self._result = self._leave(result)
        self._effects: list[Callable[[], Any]] = []
        for original, copy, before in membrane.containers.values():
            if not _are_same(contents(copy), before):
                self._effects.append(self._changing(original, copy, before))
        for proxy in membrane.proxies:
            if isinstance(handler := handler_of(proxy), Outsider) and written(proxy):
                self._effects.append(self._calling(_setter(proxy), written(proxy).values(), handler.ref))
        for original, cell, first in membrane.cells.values():
            if cell.cell_contents is not first:
                self._effects.append(self._calling(setattr, ("cell_contents", cell.cell_contents), original))
        for namespace in membrane.globals.values():
            for name, value in namespace.assigned().items():
                if any(_has_read(handler_of(proxy), namespace.module.value, name) for proxy in membrane.proxies):
                    abandon(f"it assigns to the global {name}, and also reads it through its module")
                self._effects.append(self._calling(operator.setitem, (name, value), namespace.module))
        self._effects += membrane.deferred

    def complete(self) -> Ref:
        result = self._result()
        for effect in self._effects:
            effect()
        return result

    def _leave(self, value: Any) -> Builder:
        """One object inside is one object outside."""
        if id(value) not in self._builders:
            self._builders[id(value)] = value, _once(self._builder(value))
        return self._builders[id(value)][1]

    def _builder(self, value: Any) -> Builder:
        tape, kind = self._tape, type(value)
        if kind is Lazy and value.selection:
            vector = Compressed(value)
            self.memories.append(vector.memory)
            return vector.array
        if kind is Lazy:
            ensure_known_type(value)
            self.memories.append(value.memory)
            return lambda: realize([value])[0]
        if kind is Varying:
            return lambda: value.ref
        if purity.is_value(value) or purity.is_inert(value):
            if kind is object:
                tape.spoil()  # It may have been made by this call.
            return lambda: tape.operand(value)
        if id(value) in self._containers:
            original = self._containers[id(value)].original
            return lambda: original
        if kind is tuple:
            items = [self._leave(item) for item in value]
            return lambda: tape.pack([item() for item in items])
        if kind is list or kind is dict:
            return self._calling(partial(_new_container, kind, len(value)), contents(value))
        if kind is slice:
            return self._calling(slice, (value.start, value.stop, value.step))
        if purity.is_named_tuple(kind):
            return self._calling(kind, value)
        if kind is Proxy:
            handler = handler_of(value)
            if isinstance(handler, Outsider | effects.Generator):
                return lambda: handler.ref
            if isinstance(handler, Instance):
                return self._calling(partial(_new_object, handler.kind, _setter(value)), written(value).values())
            kind = handler.kind
        if kind is np.ndarray and is_traceable(value) and value.flags.writeable:
            tape.spoil()  # NumPy made it during this call, out of the trace's sight.
            return lambda: self._place.bring(tape, tape.operand(value))
        return abandon(f"a {kind.__name__} made in it would outlive the call")

    def _changing(self, original: Ref, copy: list[Any] | dict[Any, Any], before: list[Any]) -> Builder:
        """Unless items have gone, only the changes are made, since another thread may have made some too."""
        count = len(before) // 2 if isinstance(copy, dict) else len(before)
        keys, values = (list(copy), list(copy.values())) if isinstance(copy, dict) else (list(range(count)), copy)
        if len(copy) < count or (isinstance(copy, dict) and not _are_same(keys[:count], before[:count])):
            return self._calling(partial(_refill, len(copy)), contents(copy), original)
        old = before[len(before) - count :]
        changed = [place for place in range(len(keys)) if place >= count or values[place] is not old[place]]
        pairs = [item for place in changed for item in (keys[place], values[place])]
        return self._calling(partial(_amend, len(pairs)), [*pairs, *values[len(keys) :]], original)

    def _calling(self, function: Callable[..., Any], values: Iterable[Any], *first: Ref) -> Builder:
        tape, items = self._tape, [self._leave(value) for value in values]
        return lambda: tape.call(function, *first, *[item() for item in items])


def _are_same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _has_read(handler: Any, namespace: dict[str, Any], name: str) -> bool:
    is_module = isinstance(handler, Outsider) and issubclass(handler.kind, ModuleType)
    return is_module and name in handler.seen and vars(handler.ref.value) is namespace


def _once(builder: Builder) -> Builder:
    built: list[Ref] = []

    def build() -> Ref:
        if not built:
            built.append(builder())
        return built[0]

    return build


def _setter(proxy: Proxy) -> Callable[..., Any]:
    kind, names = handler_of(proxy).kind, tuple(written(proxy))
    for name in names:
        if not can_store(kind, name):
            abandon(f"it sets .{name} of a {kind.__name__}")
    return partial(_set_attributes, names)


def _set_attributes(names: tuple[str, ...], target: Any, *values: Any) -> Any:
    for name, value in zip(names, values, strict=True):
        object.__setattr__(target, name, value)
    return target


def _new_object(kind: type, setter: Callable[..., Any], *values: Any) -> Any:
    return setter(object.__new__(kind), *values)


def _new_container(kind: type, length: int, *items: Any) -> Any:
    return _refill(length, kind(), *items)


def _amend(paired: int, container: Any, *items: Any) -> None:
    """The items are keys and values by turns, and then what to append."""
    for key, value in zip(items[:paired:2], items[1:paired:2], strict=True):
        container[key] = value
    if items[paired:]:
        container.extend(items[paired:])


def _refill(length: int, container: Any, *items: Any) -> Any:
    """The inverse of `contents`."""
    if isinstance(container, dict):
        if tuple(container) != items[: min(length, len(container))]:  # The caller may be iterating over it.
            container.clear()
        container.update(zip(items[:length], items[length:], strict=True))
    else:
        container[:] = items
    return container
