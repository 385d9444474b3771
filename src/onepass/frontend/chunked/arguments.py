"""Finding Dask arrays among a call's arguments, also inside xarray's objects, and putting others in their place."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from onepass.frontend import foreign, purity

current_call: ContextVar[Any] = ContextVar("onepass.chunked", default=None)
"""The `handle.Call` whose function is running."""


def holds_dask(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    kind = getattr(sys.modules.get("dask.array"), "Array", None)
    if kind is None:
        return False
    for value in foreign.searched(args, kwargs):
        if isinstance(value, kind) or (hasattr(type(value), "__dask_graph__") and _chunked_variables(value)):
            return True
    return False


def swap(value: Any, replace: Callable[[Any], Any], seen: set[int] | None = None) -> Any:
    """Replace each leaf. Only tuples are copied, so what a function does to its other arguments still reaches them."""
    kind, seen = type(value), set() if seen is None else seen
    if kind is tuple or purity.is_named_tuple(kind):
        items = [swap(item, replace, seen) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else tuple.__new__(kind, items)
    if kind is not list and kind is not dict:
        for variable in _chunked_variables(value):
            if (new := replace(variable.data)) is not variable.data:
                variable.data = new
        return replace(value)
    if id(value) not in seen:
        seen.add(id(value))
        for key, old in list(value.items() if kind is dict else enumerate(value)):
            if (new := swap(old, replace, seen)) is not old:
                value[key] = new
    return value


def _chunked_variables(value: Any) -> list[Any]:
    """Asking any other variable for its data might load them from a file."""
    xarray = sys.modules.get("xarray")
    if xarray is None or not isinstance(value, xarray.Variable | xarray.DataArray | xarray.Dataset):
        return []
    if isinstance(value, xarray.DataArray):
        variables = [value.variable, *value.coords.variables.values()]
    else:
        variables = list(value.variables.values()) if isinstance(value, xarray.Dataset) else [value]
    return [variable for variable in variables if variable.chunks is not None]
