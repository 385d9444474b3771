"""Lazy arrays without a decorator. They are the tracer's own arrays and rules, in a trace that never ends."""

from onepass.frontend.lazy import members
from onepass.frontend.lazy.handle import LazyArray, evaluate, lazy

members.install()

__all__ = ["LazyArray", "evaluate", "lazy"]
