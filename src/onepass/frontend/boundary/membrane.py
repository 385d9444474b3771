"""The one way in for outside values. Each read leaves a guard on the tape, so that nothing can go stale."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onepass.frontend import purity
from onepass.frontend.arrays.array import Lazy, whole
from onepass.frontend.arrays.varying import NUMBER_TYPES, Varying
from onepass.frontend.boundary import bytecode, effects
from onepass.frontend.boundary.namespaces import Cell, Globals
from onepass.frontend.boundary.proxy import Handler, Proxy
from onepass.frontend.lazy.handle import LazyArray, view
from onepass.frontend.tracing import places
from onepass.frontend.tracing.memory import is_traceable
from onepass.frontend.tracing.tape import Ref
from onepass.frontend.tracing.trace import Trace, abandon
from onepass.runtime.cuda import required
from onepass.runtime.device import Device

Changes: TypeAlias = Callable[[str, Any], bool]
"""Whether the number of some name is known to change between calls."""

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
    def __init__(self, trace: Trace, handler: Callable[[Membrane, Ref, str], Handler], changes: Changes) -> None:
        self._changes = changes
        self.trace, self.tape = trace, trace.tape
        self.containers: dict[int, Container] = {}
        """By the identity of the copy."""
        self.proxies: list[Proxy] = []
        """Of outside objects. Those that the function makes must be free to go, with their arrays."""
        self.globals: dict[int, Globals] = {}
        self.cells: dict[int, Cell] = {}
        self.deferred: list[Callable[[], Any]] = []
        """Effects, such as printing, in their order."""
        self._handler = handler
        self._entered: dict[int, tuple[Ref, Any]] = {}
        self._interchangeable: list[Ref] = []
        self._floats: dict[int, tuple[Ref, Any]] = {}
        self._assigns_nonlocals = self._tests_identity = False
        self._stand_ins: dict[int, Callable[..., Any]] = {}

    def enter_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any], names: list[str]) -> tuple[Any, Any]:
        refs = self.tape.read_items(Ref("args", args))
        positional = [self._enter_argument(ref, name) for ref, name in zip(refs, names, strict=True)]
        keywords = Ref("kwargs", kwargs)
        if not kwargs:
            self.tape.require("not {}", keywords)
            return positional, {}
        self.tape.require("tuple({}) == {}", keywords, self.tape.constant(tuple(kwargs)))
        return positional, {name: self._enter_argument(self._read_item(keywords, name), name) for name in kwargs}

    def enter(self, ref: Ref, name: str) -> Any:
        """What traced code sees of an outside value. The name is for reports."""
        tape, value, kind = self.tape, ref.value, type(ref.value)
        if kind in NUMBER_TYPES:
            return self._enter_number(ref, name)
        if purity.is_value(value):
            tape.require_equal(ref)
            return value
        if kind is tuple or purity.is_named_tuple(kind):
            self._require_type(ref)
            return tuple.__new__(kind, self._enter_items(ref, name))
        if (generator := effects.bound_generator(value)) is not None:
            tape.require("{} == {}", ref, tape.constant(value))
            return getattr(self.enter(tape.constant(generator), name), value.__name__)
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
        if twin := places.numpy_twin(value):
            tape.require("{} is {}", ref, tape.constant(value))
            self._use_cupy(name)
            return self.enter_constant(twin)
        if kind is FunctionType and purity.is_users(value):
            tape.require("{}.__code__ is {}", ref, tape.constant(value.__code__))
        elif issubclass(kind, _UNIQUE):
            tape.require("{} is {}", ref, tape.constant(value))
            return self._proxy(ref, name)
        self._interchangeable.append(ref)
        if is_traceable(value):
            return self._enter_array(ref, name)
        self._require_type(ref)
        if kind is LazyArray:
            return self._enter_lazy(ref, name)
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
        return self.enter(self._read_item(owner, key), name)

    def stand_in(self, ref: Ref) -> Callable[..., Any]:
        """The same code, whose globals, closure and defaults come through the membrane."""
        function, tape = ref.value, self.tape
        if known := self._stand_ins.get(id(function)):
            return known
        code = function.__code__
        tape.require(
            "{0}.__code__ is {1} and {0}.__globals__ is {2}", ref, *map(tape.constant, (code, function.__globals__))
        )
        scan = bytecode.scan(code, code.co_filename)
        if scan.obstacle:
            abandon(scan.obstacle.reason, scan.obstacle.where)
        self._assigns_nonlocals |= scan.assigns_nonlocals
        self._tests_identity |= scan.tests_identity
        if id(function.__globals__) not in self.globals:
            self.globals[id(function.__globals__)] = Globals(self, function)
        cells = tuple([self._enter_cell(ref, number, name) for number, name in enumerate(code.co_freevars)])
        copy = FunctionType(scan.code, self.globals[id(function.__globals__)], function.__name__, None, cells)
        if function.__defaults__:
            copy.__defaults__ = self.attribute(ref, "__defaults__", "default")
        if function.__kwdefaults__:
            copy.__kwdefaults__ = self.attribute(ref, "__kwdefaults__", "default")
        known = self._stand_ins[id(function)] = partial(_without_handlers, copy) if scan.had_handlers else copy
        return known

    def seal(self) -> None:
        """Objects that were told apart by identity must stay apart."""
        self.tape.require_distinct(self._interchangeable)
        if self._tests_identity:
            self.tape.require_distinct([ref for ref, _ in self._floats.values()])
        if self._assigns_nonlocals:
            self.tape.require_distinct([cell.original for cell in self.cells.values()])

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Break the cycles at the end, so that arrays are freed without waiting for the collector."""
        try:
            yield
        finally:
            for namespace in self.globals.values():
                namespace.close()
            for proxy in self.proxies:
                object.__setattr__(proxy, "_onepass_handler", None)
            vars(self).clear()

    def _use_cupy(self, name: str) -> None:
        """With no array to go by, CuPy's functions work on its current device."""
        if self.trace.place is places.ON_HOST:
            current = required("cupy").cuda.runtime.getDevice
            number = self.tape.read("{}()", current(), self.tape.constant(current))
            self.tape.require_equal(number)
            self.trace.settle(Device(number.value), name)

    def _enter_argument(self, ref: Ref, name: str) -> Any:
        if type(ref.value) in (bool, int, str):
            self.tape.hints.append(ref)
        return self.enter(ref, name)

    def _read_item(self, owner: Ref, key: Any) -> Ref:
        return self.tape.read("{}[{}]", owner.value[key], owner, self.tape.constant(key))

    def _require_type(self, ref: Ref) -> None:
        self.tape.require("type({}) is {}", ref, self.tape.constant(type(ref.value)))

    def _enter_items(self, sequence: Ref, name: str, labels: list[Any] | None = None) -> list[Any]:
        if len(sequence.value) > LARGEST_CONTAINER:
            abandon(f"{name} has more than {LARGEST_CONTAINER} items")
        items = self.tape.read_items(sequence)
        keys = [key if purity.is_value(key) else ... for key in labels] if labels else range(len(items))
        return [self.enter(item, f"{name}[{key!r}]") for item, key in zip(items, keys, strict=True)]

    def _enter_number(self, ref: Ref, name: str) -> Any:
        """One float outside is one inside, for `tolerance is DEFAULT` and `p is np.inf`."""
        value, changes = ref.value, self._changes(name, ref.value)
        if id(value) in self._floats:
            first, inside = self._floats[id(value)]
            self.tape.require("{} is {}", ref, first)
            return inside
        if changes:
            self.trace.has_varying = True
            self._require_type(ref)
        else:
            self.tape.require_equal(ref)
        inside = Varying(ref) if changes else value
        if type(value) is not int:  # Small integers are often one object by chance.
            self._floats[id(value)] = ref, inside
        return inside

    def _enter_array(self, ref: Ref, name: str) -> Any:
        self.tape.require_layout(ref)
        array = whole(self.trace.admit(ref, name))
        self._entered[id(ref.value)] = ref, array
        if self.trace.recorder:
            self.trace.recorder.named(ref, name)
        return array

    def _enter_lazy(self, ref: Ref, name: str) -> Any:
        inside = self.enter(self.tape.read("{}({})", view(ref.value), self.tape.constant(view), ref), name)
        if type(inside) is Lazy:
            reason = f"it writes to the lazy array {name}, which is not itself an argument"
            self.trace.borrowed.forbid_writes(inside.memory, reason)
        self._entered[id(ref.value)] = ref, inside
        return inside

    def _enter_container(self, ref: Ref, name: str) -> Any:
        copy = type(ref.value)()
        self._entered[id(ref.value)] = ref, copy
        frozen = Ref(ref.name, ref.value.copy())  # Another thread may be adding to it.
        items = self._enter_items(frozen, name)
        if isinstance(copy, dict):
            values = self._enter_items(self.tape.read("{}.values()", frozen.value.values(), ref), name, items)
            copy.update(zip(items, values, strict=True))
        else:
            copy.extend(items)
        self.containers[id(copy)] = Container(ref, copy, contents(copy))
        return copy

    def _enter_cell(self, function: Ref, number: int, name: str) -> CellType:
        cell = function.value.__closure__[number]
        original = self.tape.read(f"{{}}.__closure__[{number}]", cell, function)
        if known := self.cells.get(id(cell)):
            self.tape.require("{} is {}", original, known.original)
            return known.copy
        try:
            value = cell.cell_contents
        except ValueError:
            abandon(f"its free variable {name} has no value yet")
        inside = self.enter(self.tape.read("{}.cell_contents", value, original), name)
        self.cells[id(cell)] = Cell(original, CellType(inside), inside)
        return self.cells[id(cell)].copy

    def _proxy(self, ref: Ref, name: str) -> Proxy:
        is_generator = effects.is_generator(type(ref.value))
        proxy = Proxy(effects.Generator(ref, True) if is_generator else self._handler(self, ref, name))
        self.proxies.append(proxy)
        self._entered[id(ref.value)] = ref, proxy
        return proxy


def _without_handlers(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    """An error that a handler might have caught must end the trace, even if the caller is `hasattr` or `next`."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        raise RuntimeError(f"a try statement may catch {error!r}").with_traceback(error.__traceback__) from None
