"""A fusion compiler for NumPy: the same answer from far fewer passes over memory."""

from onepass.frontend import TraceError, jit
from onepass.options import settings
from onepass.report.explain import explain
from onepass.runtime.counters import cache_info

__all__ = ["TraceError", "cache_info", "explain", "jit", "settings"]
