"""The one way in for outside values. Each read leaves a guard on the tape, so that nothing can go stale."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from onepass.frontend import bytecode, purity
from onepass.frontend.array import whole
from onepass.frontend.errors import TracedGlobals
from onepass.frontend.memory import is_traceable
from onepass.frontend.proxy import Handler, Proxy
from onepass.frontend.tape import Ref
from onepass.frontend.trace import Trace, abandon

LARGEST_CONTAINER = 10_000
_UNIQUE = (ModuleType, type, BuiltinFunctionType, np.ufunc, type(np.sum), FunctionType)


class Container(NamedTuple):
    """An outside list or dict. The function works on a copy, so every operation on it is Python's own."""

    original: Ref
    copy: list[Any] | dict[Any, Any]
    contents: list[Any]
    """What the copy held at first."""


def contents(container: list[Any] | dict[Any, Any]) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


class Membrane:
    def __init__(self, trace: Trace, handler: Callable[[Membrane, Ref, str], Handler]) -> None:
        self.trace, self.tape = trace, trace.tape
        self.containers: dict[int, Container] = {}
        """By the identity of the copy."""
        self.proxies: list[Proxy] = []
        self._handler = handler
        self._entered: dict[int, tuple[Ref, Any]] = {}
        self._interchangeable: list[Ref] = []
        self._globals: dict[int, _Globals] = {}
        self._stand_ins: dict[int, FunctionType] = {}

    def enter_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any], names: list[str]) -> tuple[Any, Any]:
        refs = self.tape.read_items(Ref("args", args))
        positional = [self.enter(ref, name) for ref, name in zip(refs, names, strict=True)]
        keywords = Ref("kwargs", kwargs)
        if not kwargs:
            self.tape.require("not {}", keywords)
            return positional, {}
        self.tape.require("tuple({}) == {}", keywords, self.tape.constant(tuple(kwargs)))
        return positional, {name: self.item(keywords, name, name) for name in kwargs}

    def enter(self, ref: Ref, name: str) -> Any:
        """What traced code sees of an outside value. The name is for reports."""
        tape, value, kind = self.tape, ref.value, type(ref.value)
        if purity.is_value(value):
            self._require_equal(ref)
            return value
        if kind is tuple or purity.is_named_tuple(kind):
            self._require_type(ref)
            return tuple.__new__(kind, self._enter_items(ref, name))
        if kind is slice or kind is MethodType:
            self._require_type(ref)
            fields = ("start", "stop", "step") if kind is slice else ("__func__", "__self__")
            return kind(*[self.attribute(ref, field, name) for field in fields])
        if id(value) in self._entered:
            first, inside = self._entered[id(value)]
            tape.require("{} is {}", ref, first)
            return inside
        if purity.is_inert(value):
            tape.require("{} is {}", ref, tape.constant(value))
            return value
        if kind is FunctionType and purity.is_users(value):
            tape.require("{}.__code__ is {}", ref, tape.constant(value.__code__))
        elif issubclass(kind, _UNIQUE):
            tape.require("{} is {}", ref, tape.constant(value))
            return self._proxy(ref, name)
        self._interchangeable.append(ref)
        if is_traceable(value):
            return self._enter_array(ref, name)
        self._require_type(ref)
        return self._enter_container(ref, name) if kind is list or kind is dict else self._proxy(ref, name)

    def enter_constant(self, value: Any) -> Any:
        """For an object that the guards so far imply, such as the type of a value."""
        if id(value) in self._entered:
            return self._entered[id(value)][1]
        return (
            value
            if purity.is_inert(value)
            else self._proxy(self.tape.constant(value), getattr(value, "__name__", "it"))
        )

    def attribute(self, owner: Ref, attribute: str, name: str) -> Any:
        value = getattr(owner.value, attribute)
        return self.enter(self.tape.read("getattr({}, {})", value, owner, self.tape.constant(attribute)), name)

    def item(self, owner: Ref, key: Any, name: str) -> Any:
        return self.enter(self.tape.read("{}[{}]", owner.value[key], owner, self.tape.constant(key)), name)

    def stand_in(self, ref: Ref) -> FunctionType:
        """The same code, whose globals, closure and defaults come through the membrane."""
        function, tape = ref.value, self.tape
        if known := self._stand_ins.get(id(function)):
            return known
        code = function.__code__
        tape.require(
            "{0}.__code__ is {1} and {0}.__globals__ is {2}", ref, *map(tape.constant, (code, function.__globals__))
        )
        if obstacle := bytecode.obstacle(code, code.co_filename):
            abandon(obstacle.reason, obstacle.where)
        if id(function.__globals__) not in self._globals:
            self._globals[id(function.__globals__)] = _Globals(self, function)
        cells = tuple(self._enter_cell(ref, number, name) for number, name in enumerate(code.co_freevars))
        copy = FunctionType(code, self._globals[id(function.__globals__)], function.__name__, None, cells)
        if function.__defaults__:
            copy.__defaults__ = self.attribute(ref, "__defaults__", "default")
        if function.__kwdefaults__:
            copy.__kwdefaults__ = self.attribute(ref, "__kwdefaults__", "default")
        self._stand_ins[id(function)] = copy
        return copy

    def seal(self) -> None:
        """Objects that were told apart by identity must stay apart."""
        self.tape.require_distinct(self._interchangeable)

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Break the cycles at the end, so that arrays are freed without waiting for the collector."""
        try:
            yield
        finally:
            for namespace in self._globals.values():
                namespace.clear()
            for proxy in self.proxies:
                object.__setattr__(proxy, "_onepass_handler", None)
            vars(self).clear()

    def _require_type(self, ref: Ref) -> None:
        self.tape.require("type({}) is {}", ref, self.tape.constant(type(ref.value)))

    def _require_equal(self, ref: Ref) -> None:
        value = ref.value
        same = "{0} == {1}"
        if isinstance(value, np.generic):
            same = "{0}.dtype == {1}.dtype and {0}.tobytes() == {1}.tobytes()"
        elif isinstance(value, complex | range) or (isinstance(value, float) and not abs(value) > 0):
            same = "repr({0}) == repr({1})"  # Equality would confuse 0.0 with -0.0, and NaN with nothing.
        self.tape.require(f"{{0}} is {{1}} or type({{0}}) is type({{1}}) and {same}", ref, self.tape.constant(value))

    def _enter_items(self, sequence: Ref, name: str, labels: list[Any] | None = None) -> list[Any]:
        if len(sequence.value) > LARGEST_CONTAINER:
            abandon(f"{name} has more than {LARGEST_CONTAINER} items")
        items = self.tape.read_items(sequence)
        keys = [key if purity.is_value(key) else ... for key in labels] if labels else range(len(items))
        return [self.enter(item, f"{name}[{key!r}]") for item, key in zip(items, keys, strict=True)]

    def _enter_array(self, ref: Ref, name: str) -> Any:
        self.tape.require_layout(ref)
        array = whole(self.trace.admit(ref))
        self._entered[id(ref.value)] = ref, array
        if self.trace.recorder:
            self.trace.recorder.names[ref.name] = name
        return array

    def _enter_container(self, ref: Ref, name: str) -> Any:
        copy = type(ref.value)()
        self._entered[id(ref.value)] = ref, copy
        items = self._enter_items(ref, name)
        if isinstance(copy, dict):
            values = self._enter_items(self.tape.read("{}.values()", ref.value.values(), ref), name, items)
            copy.update(zip(items, values, strict=True))
        else:
            copy.extend(items)
        self.containers[id(copy)] = Container(ref, copy, contents(copy))
        return copy

    def _enter_cell(self, function: Ref, number: int, name: str) -> CellType:
        try:
            value = function.value.__closure__[number].cell_contents
        except ValueError:
            abandon(f"its free variable {name} has no value yet")
        return CellType(self.enter(self.tape.read(f"{{}}.__closure__[{number}].cell_contents", value, function), name))

    def _proxy(self, ref: Ref, name: str) -> Proxy:
        proxy = Proxy(self._handler(self, ref, name))
        self._entered[id(ref.value)] = ref, proxy
        self.proxies.append(proxy)
        return proxy


class _Globals(TracedGlobals):
    """A module's globals and builtins, each entered when it is first read."""

    def __init__(self, membrane: Membrane, function: Any) -> None:
        # C code imports and warns through these, without going by __missing__.
        super().__init__(__builtins__=function.__builtins__, __name__=function.__globals__.get("__name__"))
        self._membrane = membrane
        self._module, self._builtins = map(membrane.tape.constant, (function.__globals__, function.__builtins__))

    def __missing__(self, name: str) -> Any:
        membrane, namespace = self._membrane, self._module
        if name not in namespace.value:
            membrane.tape.require("{} not in {}", membrane.tape.constant(name), namespace)
            namespace = self._builtins
        value = self[name] = membrane.item(namespace, name, name)
        return value
