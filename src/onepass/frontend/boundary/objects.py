"""What the use of a proxy means: reading and writing attributes, special methods, and calls."""

from __future__ import annotations

import abc
import enum
import functools
from types import (
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

from onepass.frontend import purity
from onepass.frontend.arrays import dispatch, varying
from onepass.frontend.arrays.array import Lazy
from onepass.frontend.boundary import bytecode, effects, reflection
from onepass.frontend.boundary.membrane import Membrane
from onepass.frontend.boundary.proxy import Proxy, handler_of, written
from onepass.frontend.errors import user_frame
from onepass.frontend.tracing import places
from onepass.frontend.tracing.tape import Ref
from onepass.frontend.tracing.trace import abandon

ABSENT: Any = object()
_GENERIC = (object, SimpleNamespace, ModuleType, type, FunctionType, tuple, functools.partial, property, int, str, dict)


class Wrapper:
    """A callable that a trace looks through: a jitted function inside another is just its code."""

    function: Any

    def __get__(self: Any, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)


# Reading an attribute through one of these runs no code that could have an effect.
_PASSIVE = (FunctionType, Wrapper, staticmethod, classmethod, MemberDescriptorType, purity.FIELD_GETTER)


def class_member(kind: type, name: str, after: type | None = None) -> Any:
    """What a class holds under a name, without running a descriptor."""
    for base in kind.__mro__[kind.__mro__.index(after) + 1 :] if after else kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return ABSENT


def can_store(kind: type, name: str) -> bool:
    """Whether object.__setattr__ would simply keep the value."""
    member = class_member(kind, name)
    if type(member) is MemberDescriptorType:
        return hasattr(member.__objclass__, "__slots__")
    return not hasattr(type(member), "__set__") and class_member(kind, "__dict__") is not ABSENT


class Instance:
    """An object that the function has made. It exists only as its attributes until it is returned or stored."""

    def __init__(self, membrane: Membrane, kind: type) -> None:
        self.membrane, self.kind = membrane, kind
        self._members: dict[str, Any] = {}

    def get(self, proxy: Proxy, name: str) -> Any:
        member = class_member(self.kind, name)
        if not self._is_generic("__getattribute__"):
            abandon(f"{self.kind.__name__} has its own way to read attributes")
        if type(member) is property:
            return self._member(name).fget(proxy)
        if name in written(proxy):
            return written(proxy)[name]
        return self._stored(proxy, name, member)

    def set(self, proxy: Proxy, name: str, value: Any) -> None:
        if not self._is_generic("__setattr__") or issubclass(self.kind, ModuleType | type | FunctionType | Wrapper):
            abandon(f"it sets .{name} of a {self.kind.__name__}")
        if type(class_member(self.kind, name)) is property:
            self._member(name).fset(proxy, value)
        else:
            written(proxy)[name] = value

    def special(self, proxy: Proxy, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        member = class_member(self.kind, name)
        if _is_users_method(member) and name != "__enter__":  # Its __exit__ could swallow errors, as a handler does.
            return self._member(name)(proxy, *args, **kwargs)
        if name in ("__eq__", "__ne__", "__hash__") and class_member(self.kind, "__eq__") is object.__eq__:
            return id(proxy) if name == "__hash__" else NotImplemented
        if name == "__bool__" and member is ABSENT:
            return class_member(self.kind, "__len__") is ABSENT or len(proxy) > 0
        if member is ABSENT and name.startswith("__i") and hasattr(Proxy, f"__r{name[3:]}"):
            return NotImplemented  # Python goes on from += to +.
        return abandon(f"it uses {name} of a {self.kind.__name__}")

    def _stored(self, proxy: Proxy, name: str, member: Any) -> Any:
        if member is ABSENT or type(member) is MemberDescriptorType:
            raise self._missing(name)
        if isinstance(member, FunctionType | Wrapper):
            return MethodType(self._member(name), proxy)
        if hasattr(type(member), "__get__"):
            abandon(f"it reads .{name} through a {type(member).__name__}")
        return self._member(name)

    def _member(self, name: str) -> Any:
        if name not in self._members:
            tape = self.membrane.tape
            ref = tape.read(
                "{}({}, {})", class_member(self.kind, name), *map(tape.constant, (class_member, self.kind, name))
            )
            self._members[name] = self.membrane.enter(ref, name)
        return self._members[name]

    def _missing(self, name: str) -> AttributeError:
        if class_member(self.kind, "__getattr__") is not ABSENT:
            abandon(f"{self.kind.__name__} has its own way to read attributes")
        return AttributeError(name)

    def _is_generic(self, hook: str) -> bool:
        member = class_member(self.kind, hook)
        return type(member) is WrapperDescriptorType and member.__objclass__ in _GENERIC


class Outsider(Instance):
    """An object that was there before the call."""

    def __init__(self, membrane: Membrane, ref: Ref, name: str) -> None:
        super().__init__(membrane, type(ref.value))
        self.ref, self._name = ref, name
        self.seen: set[str] = set()
        """The attributes that it has been asked for."""
        self._read: dict[str, Any] = {}

    def get(self, proxy: Proxy, name: str) -> Any:
        self.seen.add(name)
        value = self._read[name] if name in self._read and name not in written(proxy) else super().get(proxy, name)
        # These must stay themselves, for `is` and for dtype=, but their calls would ask for their arguments' values.
        is_cast = purity.is_number_type(value)
        is_formula = self.membrane.trace.has_varying and purity.is_math_function(value)
        if (is_cast or is_formula) and (frame := user_frame()) and bytecode.is_reading_callee(frame):
            return functools.partial(reflection.cast if is_cast else varying.formula, value)
        return value

    def special(self, proxy: Proxy, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name == "__call__":
            return self._call(proxy, args, kwargs)
        if type(member := class_member(self.kind, name)) is FunctionType and member in dispatch.RULES:  # np.mgrid[...]
            return dispatch.call(member, (self.ref.value, *args), kwargs)
        return super().special(proxy, name, args, kwargs)

    def _stored(self, proxy: Proxy, name: str, member: Any) -> Any:
        target, tape = self.ref.value, self.membrane.tape
        if isinstance(target, enum.Enum) and name in ("name", "value") and type(member) is enum.property:
            return self.get(proxy, f"_{name}_")
        own = class_member(target, name) if isinstance(target, type) else ABSENT
        if name != "__name__" and not (_is_passive(member) and (_is_passive(own) or type(own) is enum.property)):
            abandon(f"it reads .{name} through a descriptor")
        if member is ABSENT and own is ABSENT and name not in getattr(target, "__dict__", ()):
            self._missing(name)
        if not hasattr(target, name):
            tape.require("not hasattr({}, {})", self.ref, tape.constant(name))
            raise self._missing(name)
        value = self._read[name] = self.membrane.attribute(self.ref, name, f"{self._name}.{name}")
        return value

    def _call(self, proxy: Proxy, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        target = self.ref.value
        if self.kind is FunctionType and purity.is_users(target):
            return self.membrane.stand_in(self.ref)(*args, **kwargs)
        if isinstance(target, Wrapper):
            return self.get(proxy, "function")(*args, **kwargs)
        if self.kind is functools.partial:
            function, first, keywords = (self.get(proxy, name) for name in ("func", "args", "keywords"))
            return function(*first, *args, **{**keywords, **kwargs})
        if replacement := reflection.replacement_for(target):
            return replacement(self.membrane, *args, **kwargs)
        if places.is_module_finder(target):
            is_lazy = any(type(argument) is Lazy for argument in args)
            return self.membrane.enter_constant((self.membrane.trace.place if is_lazy else places.ON_HOST).module)
        if target is super:
            return Proxy(Super(self.membrane, *(args or _implicit_arguments())))
        if effects.makes_generator(target):
            self.membrane.tape.require("{} is {}", self.ref, self.membrane.tape.constant(target))
            return Proxy(effects.Generator.make(target, args, kwargs))
        if purity.is_library_function(target):
            return dispatch.call(target, args, kwargs)
        if isinstance(target, type):
            return self._construct(target, args, kwargs)
        if _is_users_method(class_member(self.kind, "__call__")):
            return super().special(proxy, "__call__", args, kwargs)
        return abandon(f"it calls {self._name}, which may have effects")

    def _construct(self, kind: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if issubclass(kind, BaseException):
            raise RuntimeError(f"the function makes a {kind.__name__}")
        if purity.is_named_tuple(kind):
            given = dict(zip(kind._fields, args, strict=False)) | kwargs  # type: ignore[attr-defined]
            defaults = self.membrane.attribute(self.ref, "_field_defaults", kind.__name__)
            return kind(*args, **kwargs, **{field: value for field, value in defaults.items() if field not in given})
        is_plain = type(kind) in (type, abc.ABCMeta) and not getattr(kind, "__abstractmethods__", None)
        if not is_plain or class_member(kind, "__new__") is not object.__new__ or hasattr(kind, "__del__"):
            abandon(f"it makes a {kind.__name__}, which may have effects")
        instance = Proxy(Instance(self.membrane, kind))
        if args or kwargs or class_member(kind, "__init__") is not object.__init__:
            handler_of(instance).special(instance, "__init__", args, kwargs)
        return instance


class Super:
    """What super() gives: the members of an object's class that come after one of its bases."""

    kind = super

    def __init__(self, membrane: Membrane, start: Any, instance: Any) -> None:
        if type(start) is not Proxy or type(instance) is not Proxy or issubclass(handler_of(instance).kind, type):
            abandon("it calls super() for a class or a built-in type")
        self._membrane, self._start, self._instance = membrane, handler_of(start).ref.value, instance

    def get(self, proxy: Proxy, name: str) -> Any:
        tape, search = self._membrane.tape, (handler_of(self._instance).kind, name, self._start)
        ref = tape.read("{}({}, {}, {})", class_member(*search), *map(tape.constant, (class_member, *search)))
        if ref.value is object.__init__:
            tape.require("{} is {}", ref, tape.constant(ref.value))
            return lambda: None
        if type(ref.value) is property:
            return self._membrane.enter(ref, name).fget(self._instance)
        if not _is_users_method(ref.value):
            abandon(f"it uses super().{name}")
        return MethodType(self._membrane.enter(ref, name), self._instance)

    def set(self, proxy: Proxy, name: str, value: Any) -> None:
        raise AttributeError(name)

    def special(self, proxy: Proxy, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return abandon(f"it uses {name} of super()")


def _implicit_arguments() -> tuple[Any, Any]:
    frame = user_frame()
    assert frame
    return frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[: frame.f_code.co_argcount][0]]


def _is_users_method(member: Any) -> bool:
    return isinstance(member, Wrapper) or (type(member) is FunctionType and purity.is_users(member))


def _is_passive(member: Any) -> bool:
    if isinstance(member, classmethod):
        return isinstance(member.__func__, FunctionType | Wrapper)
    return isinstance(member, _PASSIVE) or not hasattr(type(member), "__get__")
