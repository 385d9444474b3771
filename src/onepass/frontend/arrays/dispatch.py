"""From one of NumPy's operations to the rule that compiles it or, failing that, to a library call."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

import numpy as np

from onepass.frontend import purity
from onepass.frontend.arrays import library, selection, varying
from onepass.frontend.arrays.array import Lazy
from onepass.frontend.arrays.nesting import leaves
from onepass.frontend.errors import Declined
from onepass.frontend.tracing.memory import MaybeMapped
from onepass.frontend.tracing.trace import active

Rule: TypeAlias = Callable[..., Any]
_R = TypeVar("_R", bound=Rule)

RULES: dict[Any, Rule] = {}
"""By NumPy's function, ndarray's method, or the full name of a function of scipy.special, which we never import.

A rule takes those of its arguments that it can compile.
It raises `Declined`, before it has written to any array, to leave the operation to the library. It must raise
something wherever NumPy would, but need not match the error: the plain function runs to give that.
"""
ON_SELECTIONS: dict[str, Rule] = {}
"""By the operation's name, for filtered operands. Each takes the ordinary rule and then its arguments."""
interceptor: ContextVar[Rule | None] = ContextVar("onepass.interceptor", default=None)
"""Is offered (function, args, kwargs) first, for operands that wrap lazy arrays. It declines with NotImplemented."""
_KEEP_SUBCLASSES: set[Rule] = set()
_CREATORS: set[Rule] = set()


def rule(*functions: Any, keeps_subclass: bool = False, creates: bool = False) -> Callable[[_R], _R]:
    """Register a rule.

    `keeps_subclass` says that NumPy may give a np.memmap for one, which a rule cannot. `creates` says that a function
    which NumPy dispatches is worth compiling even with no lazy operand.
    """

    def register(implementation: _R) -> _R:
        RULES.update(dict.fromkeys(functions, implementation))
        if keeps_subclass:
            _KEEP_SUBCLASSES.add(implementation)
        if creates:
            _CREATORS.add(implementation)
        return implementation

    return register


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    # np.prod(x.shape) must give Python a number at once. Only functions that make arrays need no lazy operand.
    name, implementation = function.__name__, RULES.get(function)
    if implementation is None and getattr(sys.modules.get("scipy.special"), name, None) is function:
        implementation = RULES.get(f"scipy.special.{name}")
    is_lazy = not purity.is_dispatched(function) or implementation in _CREATORS or holds_lazy([*args, *kwargs.values()])
    return perform(name, implementation if is_lazy else None, function, args, kwargs)


def perform(
    name: str, implementation: Rule | None, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """function(*args, **kwargs). An operation within a rule keeps the name of the user's own."""
    if (intercept := interceptor.get()) and (result := intercept(function, args, kwargs)) is not NotImplemented:
        return result
    trace = active.get()
    outer = trace.operation
    if not outer:
        trace.begin(name)
        if trace.has_varying:
            args, kwargs = varying.pin((args, kwargs)) if kwargs else (varying.as_operands(name, args), kwargs)
    try:
        if trace.has_selections and (filtered := list(selection.selections_in([args, list(kwargs.values())]))):
            special, names = ON_SELECTIONS.get(name), tuple(kwargs)
            if special and implementation and _accepts(implementation, len(args), names):
                with suppress(Declined):
                    if _accepts(special, len(args) + 1, names):
                        return special(implementation, *args, **kwargs)
            selection.resolve(filtered)  # Now, since evaluation leaves the nodes that a rule holds out of date.
        try:
            if implementation is None:
                raise Declined(f"{name} is not compiled")
            if not _accepts(implementation, len(args), tuple(kwargs)):
                raise Declined(f"{name} is not compiled with these arguments")
            if implementation in _KEEP_SUBCLASSES and any(map(_is_mapped, args)):
                return _on_mapped(name, implementation, args, kwargs)
            return implementation(*args, **kwargs)
        except Declined as declined:
            reason = str(declined)
        return library.call(function, args, kwargs, reason)
    finally:
        trace.operation = outer


def holds_lazy(value: Any) -> bool:
    return Lazy in map(type, leaves(value))


def _is_mapped(value: Any) -> bool:
    return type(value) is Lazy and value.memory.type in (np.memmap, MaybeMapped)


def _on_mapped(name: str, implementation: Rule, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Bet that nothing asks for the type of a new array. A view of a file is left to NumPy, which copies nothing."""
    declined = Declined(f"{name} of a memory-mapped array is not compiled")
    if not active.get().may_assume:
        raise declined
    given = {x.memory: x.memory.value for x in leaves([args, list(kwargs.values())]) if type(x) is Lazy}
    result = implementation(*args, **kwargs)
    arrays = [x for x in leaves(result) if type(x) is Lazy and (x.selection or not x.is_scalar)]
    if any(x.selection or (x.memory.type is np.memmap and given.get(x.memory) is x.memory.value) for x in arrays):
        raise declined
    for x in arrays:
        if x.memory not in given:
            x.memory.type = MaybeMapped
    return result


@lru_cache(maxsize=1024)
def _accepts(implementation: Rule, count: int, names: tuple[str, ...]) -> bool:
    try:
        inspect.signature(implementation).bind(*range(count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True
