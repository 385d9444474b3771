"""Effects that a trace allows: printing, which is put off, and drawing random numbers, which can be undone."""

import copy
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from types import MethodType
from typing import Any

from onepass.frontend import purity
from onepass.frontend.arrays.array import Lazy, fetch, whole
from onepass.frontend.arrays.library import read_only
from onepass.frontend.arrays.varying import Varying, pin
from onepass.frontend.tracing.memory import is_traceable
from onepass.frontend.tracing.tape import Ref
from onepass.frontend.tracing.trace import abandon, active

_NOT_DRAWS = frozenset(["shuffle", "spawn", "get_state", "set_state"])


def line_of_text(values: tuple[Any, ...], sep: str | None, end: str | None) -> Ref:
    """What `print` would write. The trace stays replayable, since no code of the user's sees the text."""
    trace = active.get()
    if not all(part is None or type(part) is str for part in (sep, end)):
        raise TypeError("sep and end must be None or a string")
    if trace.recorder and any(type(value) is Lazy and not value.memory.stored for value in values):
        advice = "Return the value, and print it outside the function."
        trace.recorder.interrupted("print needs a value here, so the work before it must finish first", advice)
    trace.store([value.memory for value in values if type(value) is Lazy])
    parts = [_real(value, str) for value in values]
    return trace.tape.call(partial(_joined, " " if sep is None else sep, "\n" if end is None else end), *parts)


def _real(value: Any, freeze: Callable[[Any], Any]) -> Ref:
    if type(value) is Lazy:
        return fetch([value])[0]
    return value.ref if type(value) is Varying else active.get().tape.operand(freeze(value))


def _joined(sep: str, end: str, *values: Any) -> str:
    return sep.join(map(str, values)) + end


def write_text(flush: bool, text: str, file: Any = None) -> None:
    print(text, end="", file=file, flush=flush)


def is_generator(kind: type) -> bool:
    random = sys.modules.get("numpy.random")  # NumPy loads it on first use.
    return random is not None and kind in (random.Generator, random.RandomState)


def makes_generator(function: Any) -> bool:
    random = sys.modules.get("numpy.random")
    return random is not None and (function is random.default_rng or function is random.RandomState)


def bound_generator(function: Any) -> Any:
    """The generator behind a function such as np.random.rand or rng.normal, if it is one."""
    random = sys.modules.get("numpy.random")
    if random is not None and function is random.seed:
        return random.rand.__self__
    is_method = type(function).__name__ in ("method", "builtin_function_or_method")
    return function.__self__ if is_method and is_generator(type(function.__self__)) else None


class Generator:
    """The handler of a proxy for one of NumPy's random generators."""

    def __init__(self, ref: Ref, is_outside: bool) -> None:
        self.ref, self.kind = ref, type(ref.value)
        self._needs_checkpoint = is_outside

    @classmethod
    def make(cls, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> "Generator":
        return cls(_recorded(function, [], args, kwargs), is_outside=False)

    def get(self, proxy: Any, name: str) -> Any:
        if name.startswith("_") or name in _NOT_DRAWS or not callable(getattr(self.kind, name)):
            abandon(f"it uses .{name} of a random generator")
        return MethodType(_drawing(name), self)

    def set(self, proxy: Any, name: str, value: Any) -> None:
        abandon(f"it sets .{name} of a random generator")

    def special(self, proxy: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return True if name == "__bool__" else abandon(f"it uses {name} of a random generator")

    def draw(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        trace = active.get()
        if name in _NOT_DRAWS or "out" in kwargs:
            abandon(f"it has a random generator's {name} write to an array")
        trace.begin(name)
        if self._needs_checkpoint:
            self._needs_checkpoint = False
            trace.tape.checkpoint(_restorer, self.ref)
        start = time.perf_counter()
        output = _recorded(getattr(self.kind, name), [self.ref], args, kwargs)
        trace.operation = ""
        if output.value is None:
            return None
        if purity.is_value(output.value):
            if isinstance(output.value, float) and (history := trace.history()):
                history.forbid_escape(f"{name} draws a Python number from")
            trace.tape.spoil()
            return output.value
        if not is_traceable(output.value):
            abandon(f"{name} gives a {type(output.value).__name__}")
        trace.tape.expect_alike(output)
        trace.costs.library_bytes += output.value.nbytes
        if trace.recorder:
            seconds, writes = time.perf_counter() - start, [(output, output.value.nbytes)]
            trace.recorder.called(name, "NumPy draws the random numbers", seconds, [], writes, [output])
        memory = trace.adopt(output)
        if history := trace.history():
            history.arrived(memory, name)
        return whole(memory)


@cache
def _drawing(name: str) -> Callable[..., Any]:
    return lambda generator, /, *args, **kwargs: generator.draw(name, *args, **kwargs)


def _recorded(function: Callable[..., Any], first: list[Ref], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Ref:
    """Call a function that neither writes to its array arguments nor keeps them."""
    trace = active.get()
    given = [value if type(value) is Varying else pin(value) for value in (*args, *kwargs.values())]
    if not all(type(value) in (Lazy, Varying) or _is_constant(value) for value in given):
        abandon("it passes a random generator an object that is not an array or a plain value")
    trace.store([value.memory for value in given if type(value) is Lazy])
    refs = [_real(value, copy.deepcopy) for value in given]
    start = time.perf_counter()
    output = trace.tape.call(partial(_call, function, tuple(kwargs)), *first, *refs)
    trace.costs.library_seconds += time.perf_counter() - start
    return output


def _call(function: Callable[..., Any], keywords: tuple[str, ...], *values: Any) -> Any:
    values = tuple([read_only(value) for value in values])
    split = len(values) - len(keywords)
    return function(*values[:split], **dict(zip(keywords, values[split:], strict=True)))


def _is_constant(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_constant, value))
    return purity.is_value(value) or purity.is_inert_class(value)


def _restorer(generator: Any) -> Callable[[], Any]:
    if hasattr(generator, "get_state"):
        return partial(generator.set_state, generator.get_state(legacy=False))
    return partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
