"""A fusion compiler for NumPy: the same answer from far fewer passes over memory."""

import importlib
from typing import TYPE_CHECKING, Any

from onepass.frontend import TraceError, jit
from onepass.frontend.lazy import LazyArray, evaluate, lazy
from onepass.options import settings
from onepass.runtime.counters import cache_info

if TYPE_CHECKING:
    from onepass.frontend.gradients import grad, value_and_grad, vjp
    from onepass.frontend.graphs import Graph, vertex_program
    from onepass.frontend.operators import fold, reduce, scan, scatter
    from onepass.report.explain import explain

__all__ = [
    "Graph",
    "LazyArray",
    "TraceError",
    "cache_info",
    "evaluate",
    "explain",
    "fold",
    "grad",
    "jit",
    "lazy",
    "reduce",
    "scan",
    "scatter",
    "settings",
    "value_and_grad",
    "vertex_program",
    "vjp",
]

_IMPORTED_ON_USE = {
    **dict.fromkeys(["grad", "value_and_grad", "vjp"], "frontend.gradients"),
    **dict.fromkeys(["Graph", "vertex_program"], "frontend.graphs"),
    **dict.fromkeys(["fold", "reduce", "scan", "scatter"], "frontend.operators"),
    "explain": "report.explain",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("onepass")
    if name == "array_api":
        return importlib.import_module("onepass.array_api")
    if name not in _IMPORTED_ON_USE:
        raise AttributeError(f"module 'onepass' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"onepass.{_IMPORTED_ON_USE[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
