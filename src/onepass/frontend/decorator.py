"""The decorator: replay a call if its guards hold, trace it if that pays, and run the plain function otherwise."""

import functools
import sys
import time
from collections.abc import Callable
from types import FunctionType
from typing import Any, ParamSpec, TypeVar, overload

from numpy import ndarray

from onepass import options
from onepass.frontend import errstate, events, foreign, tracer
from onepass.frontend.boundary import reflection
from onepass.frontend.boundary.objects import Wrapper
from onepass.frontend.chunked.arguments import holds_dask
from onepass.frontend.contest import Contest
from onepass.frontend.errors import Fallback, MixedDevices, TraceError
from onepass.frontend.lazy.calls import call_and_evaluate
from onepass.frontend.lazy.handle import LazyArray
from onepass.frontend.ledger import Account, Ledger, size_class
from onepass.frontend.tracing.places import is_cupy
from onepass.frontend.tracing.tape import Ref, Replay, Verdict
from onepass.frontend.tracing.trace import Trace
from onepass.ir.memo import cached_property
from onepass.ir.nodes import Shape
from onepass.runtime.counters import cache_info, counts

_P = ParamSpec("_P")
_R = TypeVar("_R")

MOST_SHAPES = 64
MOST_REPLAYS = 8
"""For each shape of the first array among the arguments."""
_STALE, _PLAIN = Verdict.STALE, Verdict.PLAIN
_error_state, _modules = errstate.state, sys.modules


@overload
def jit(function: Callable[_P, _R], /, *, strict: bool = False) -> Callable[_P, _R]: ...
@overload
def jit(*, strict: bool = False) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]: ...
def jit(function: Any = None, /, *, strict: bool = False) -> Any:
    """Run a NumPy function as fused kernels, with NumPy's answer. Given CUDA arrays, it runs on their GPU.

    Whatever cannot be compiled, or is too small to gain, runs in NumPy. With `strict`, work of any size is compiled,
    and a function that would be left to NumPy raises `TraceError`. A library call, such as `np.sort`, is fine.
    """
    if function is None:
        return functools.partial(jit, strict=strict)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(jit(function.__func__, strict=strict))
    if not callable(function):
        raise TypeError(f"jit needs a function, not {type(function).__name__}")
    return Jitted(function, strict)


def _jit_in_trace(membrane: object, function: Any = None, /, *, strict: bool = False) -> Any:
    """Traced code is compiled already."""
    return (lambda given: given) if function is None else function


reflection.REPLACEMENTS[id(jit)] = _jit_in_trace


def _find(module: str, name: str) -> Any:
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _restore(original: Callable[..., Any], strict: bool) -> "Jitted":
    """This process's own jitted function, with its replays, if it has one."""
    found = _find(original.__module__, original.__qualname__.removesuffix(".original"))
    return found if isinstance(found, Jitted) and vars(found).get("original") is original else Jitted(original, strict)


class Jitted(Wrapper):
    def __init__(self, function: Callable[..., Any], strict: bool) -> None:
        functools.update_wrapper(self, function)
        self.function, self.strict = function, strict
        self._replays: dict[Shape | None, tuple[Replay, ...]] = {}
        """The tuples are replaced whole, so that threads need no lock."""
        self._ledger = Ledger()
        self._quiet_state: object = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _error_state() is not self._quiet_state:
            if not errstate.is_quiet():
                if not options.DISABLED:
                    self._fall_back(Fallback(tracer.LOUD_ERRSTATE, tracer.definition(self.function)))
                return self.function(*args, **kwargs)
            self._quiet_state = _error_state()
        shape = None
        for argument in args:
            if type(argument) is ndarray:
                shape = argument.shape
                break
        else:
            for argument in args if "cupy" in _modules else ():
                if is_cupy(argument):
                    shape = argument.shape
                    break
        for replay in self._replays.get(shape, ()):
            result = replay(args, kwargs)
            if type(result) is not Verdict:
                return result
            if result is _PLAIN:
                return self.function(*args, **kwargs)
            if result is _STALE:
                self._replace(shape, replay)
                self._ledger.replay_was_stale()
                break
        if LazyArray in map(type, (*args, *kwargs.values()) if kwargs else args):
            return call_and_evaluate(self.function, args, kwargs)
        if options.DISABLED:
            return self.function(*args, **kwargs)
        if "dask.array" in _modules and holds_dask(args, kwargs):
            from onepass.frontend.chunked import calls, recording

            return (recording.observed_call if events.observers else calls.call)(self.function, args, kwargs)
        account = self._ledger.accounts[size := size_class(args)]
        if account.rest > 0 and not self.strict and (size or not list(foreign.cuda_arrays(args, kwargs))):
            return account.run_plain(self.function, args, kwargs)
        if foreign.has_foreign_arrays(args, kwargs):
            return foreign.call_with_cupy(self, args, kwargs)
        return self._trace(account, shape, args, kwargs)

    def __repr__(self) -> str:
        return f"onepass.jit({self.function!r})"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function has taken its original's name, and is pickled by that as functions are."""
        name = getattr(self, "__qualname__", "")
        if _find(self.__module__, name) is not self:
            return type(self), (self.function, self.strict)
        if self.__module__ != "__main__" or type(self.function) is not FunctionType:
            return name
        return _restore, (self.original, self.strict)  # cloudpickle sends a script's functions by value.

    @cached_property
    def original(self) -> Callable[..., Any]:
        """A copy of the function, under a name by which pickle can find it."""
        function = self.function
        copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
        functools.update_wrapper(copy, function)
        copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, f"{function.__qualname__}.original"
        return copy

    def _trace(self, account: Account, shape: Shape | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        events.will_trace(self.function, args, kwargs)
        counts["traces"] += 1
        start, before = time.perf_counter(), cache_info()
        trace, outcome = self._attempt(args, kwargs)
        tape = trace.tape
        if not isinstance(outcome, tracer.Failure):
            if tape.replayable and (not tape.has_expectations or self._ledger.trusts_expectations()):
                settle = functools.partial(self._replace, shape)
                self._remember(
                    shape, Contest(trace, outcome, self.function, settle) if trace.must_pay else tape.replay(outcome)
                )
            seconds = time.perf_counter() - start
            events.traced(self.function, seconds, before)
            if trace.must_pay:
                account.traced(seconds, trace.costs.numpy_seconds, trace.costs.library_seconds)
            return outcome.value
        if self.strict and trace.fault:
            raise trace.fault
        if outcome.error:
            raise outcome.error
        del trace  # Its arrays are of no more use.
        if not outcome.is_error:
            self._fall_back(outcome.fallback)
        restart = time.perf_counter()
        try:
            result = self.function(*args, **kwargs)
        except (TypeError, ValueError) as error:
            if isinstance(outcome.fallback, MixedDevices):
                raise TypeError(str(outcome.fallback)) from error
            raise
        if outcome.is_error:  # It was the tracer's own, since NumPy has not raised it.
            self._fall_back(outcome.fallback)
        self._remember(shape, tape.refusal())
        end = time.perf_counter()
        account.traced(end - start, 0, end - restart)
        return result

    def _attempt(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Trace, Ref | tracer.Failure]:
        """Trace with assumptions and varying numbers, and then without whichever may be to blame for a failure."""
        ledger, trace = self._ledger, Trace(tracer.definition(self.function), self.strict)
        trace.may_assume = may_assume = ledger.may_assume
        ledger.numbers.begin()
        trace, outcome = tracer.run_surely(trace, self.function, args, kwargs, ledger.numbers.changes)
        if may_assume and not trace.may_assume:
            ledger.may_assume = isinstance(outcome, tracer.Failure)  # Then the data are in error.
        if isinstance(outcome, tracer.Failure) and trace.has_varying:  # Something may have needed a real number.
            trace = trace.anew(trace.may_assume and not trace.tape.has_assumptions)
            outcome = tracer.run(trace, self.function, args, kwargs)
            ledger.numbers.may_vary = isinstance(outcome, tracer.Failure)
        return trace, outcome

    def _fall_back(self, fallback: Fallback) -> None:
        if self.strict:
            raise TraceError(fallback.reason, fallback.where)
        events.fell_back(self.function, fallback)

    def _remember(self, shape: Shape | None, replay: Replay) -> None:
        self._replays[shape] = (replay, *self._replays.pop(shape, ())[: MOST_REPLAYS - 1])
        for oldest in list(self._replays)[:-MOST_SHAPES]:
            self._replays.pop(oldest, None)

    def _replace(self, shape: Shape | None, old: Replay, *new: Replay) -> None:
        replays = self._replays.get(shape, ())
        self._replays[shape] = tuple([x for replay in replays for x in (new if replay is old else [replay])])
