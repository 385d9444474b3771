"""Makes a module into a mirror of one of NumPy's, whose functions give lazy arrays."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from onepass.frontend.arrays.nesting import replace_leaves
from onepass.frontend.lazy import LazyArray, lazy
from onepass.frontend.lazy.calls import is_real
from onepass.frontend.lazy.members import call_function


def mirror(source: ModuleType, namespace: dict[str, Any]) -> None:
    """Dtypes, classes and constants are NumPy's own, and so are submodules that have no mirror."""
    members = {name: vars(source)[name] for name in source.__all__ if name in vars(source) and name != "__version__"}
    for name, member in members.items():
        if not isinstance(member, ModuleType):
            namespace[name] = _lazily(member) if callable(member) and not isinstance(member, type) else member

    def submodule(name: str) -> Any:
        if name.startswith("_") or name not in source.__all__:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        return getattr(source, name)  # NumPy imports many of them on use.

    namespace["__getattr__"] = submodule


def _lazily(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("copy") is False and args and type(args[0]) is not LazyArray:
            raise ValueError("a lazy array cannot share the memory of another kind of array")
        is_ufunc = isinstance(original, np.ufunc)
        result = original(*args, **kwargs) if is_ufunc else call_function(original, args, kwargs)
        return replace_leaves(result, lambda x: lazy(x) if is_real(x) else x)

    return function
