"""A fusion compiler for NumPy: the same answer from far fewer passes over memory."""

import importlib
from types import ModuleType

from onepass.frontend import TraceError, jit
from onepass.frontend.gradients import grad, value_and_grad, vjp
from onepass.frontend.graphs import Graph, vertex_program
from onepass.frontend.lazy import LazyArray, evaluate, lazy
from onepass.frontend.operators import fold, reduce, scan, scatter
from onepass.options import settings
from onepass.report.explain import explain
from onepass.runtime.counters import cache_info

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


def __getattr__(name: str) -> ModuleType:
    if name == "array_api":  # Imported on use, since it goes through all of NumPy's namespace.
        return importlib.import_module("onepass.array_api")
    raise AttributeError(f"module 'onepass' has no attribute {name!r}")
