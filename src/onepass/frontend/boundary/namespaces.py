"""Stand-ins for a module's globals and for closure cells, and the imports that traced code makes."""

from __future__ import annotations

import builtins
import importlib.util
import sys
from functools import partial
from types import CellType
from typing import TYPE_CHECKING, Any, NamedTuple

from onepass.frontend import purity
from onepass.frontend.errors import TracedGlobals
from onepass.frontend.tracing.tape import Ref
from onepass.frontend.tracing.trace import abandon

if TYPE_CHECKING:
    from onepass.frontend.boundary.membrane import Membrane


class Cell(NamedTuple):
    original: Ref
    copy: CellType
    first: Any
    """What the copy held at first."""


class Globals(TracedGlobals):
    """A module's globals and builtins, each entered when it is first read."""

    def __init__(self, membrane: Membrane, function: Any) -> None:
        # Imports and warnings find these without going by __missing__.
        own_builtins = {**function.__builtins__, "__import__": partial(_import, membrane, function.__globals__)}
        super().__init__(__builtins__=own_builtins, __name__=function.__globals__.get("__name__"))
        self.module, self._builtins = map(membrane.tape.constant, (function.__globals__, function.__builtins__))
        self._membrane = membrane
        self._first = dict(self)

    def __missing__(self, name: str) -> Any:
        membrane, namespace = self._membrane, self.module
        if name not in namespace.value:
            membrane.tape.require("{} not in {}", membrane.tape.constant(name), namespace)
            namespace = self._builtins
        value = self[name] = self._first[name] = membrane.item(namespace, name, name)
        return value

    def assigned(self) -> dict[str, Any]:
        return {name: value for name, value in self.items() if self._first.get(name, self) is not value}

    def close(self) -> None:
        self.clear()
        self._first.clear()


def _import(
    membrane: Membrane,
    module: dict[str, Any],
    name: str,
    scope: Any = None,
    _: Any = None,
    items: Any = (),
    level: int = 0,
) -> Any:
    if type(items) is list:  # The caller is C code, which needs the module itself.
        return builtins.__import__(name, scope, None, items, level)
    if level:
        name = importlib.util.resolve_name("." * level + name, module.get("__package__"))
    tape = membrane.tape
    modules = tape.constant(sys.modules)
    if purity.is_library_module(name):
        builtins.__import__(name, None, None, items)
    # The first import of the user's own module runs its code, which the plain function must do in its turn.
    for needed in (name, *(f"{name}.{item}" for item in items or () if not hasattr(sys.modules.get(name), item))):
        if needed not in sys.modules:
            tape.require("{} not in {}", tape.constant(needed), modules)
            abandon(f"it imports {needed} for the first time")
        if needed != name or sys.modules[name] is None:
            raise ImportError(needed)
    bound = name if items else name.partition(".")[0]
    return membrane.item(modules, bound, bound)
