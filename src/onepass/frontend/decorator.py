"""The decorator: replay a call if its guards hold, trace it if that pays, and run the plain function otherwise."""

import functools
import sys
import time
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

from onepass.frontend import errstate, tracer
from onepass.frontend.errors import Fallback, TraceError
from onepass.frontend.ledger import Account, Ledger, size_class
from onepass.frontend.objects import Wrapper
from onepass.frontend.tape import Replay, Verdict
from onepass.frontend.trace import Trace
from onepass.runtime.counters import counts

_P = ParamSpec("_P")
_R = TypeVar("_R")

MOST_REPLAYS = 8
_STALE, _PLAIN = Verdict.STALE, Verdict.PLAIN
_error_state = errstate.state


@overload
def jit(function: Callable[_P, _R], /, *, strict: bool = False) -> Callable[_P, _R]: ...
@overload
def jit(*, strict: bool = False) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]: ...
def jit(function: Any = None, /, *, strict: bool = False) -> Any:
    """Run a NumPy function as fused kernels, with NumPy's answer.

    Whatever cannot be compiled, or is too small to gain, runs in NumPy. With `strict`, work of any size is compiled,
    and a function that would be left to NumPy raises `TraceError`. A library call, such as `np.sort`, is fine.
    """
    if function is None:
        return functools.partial(jit, strict=strict)
    if not callable(function):
        raise TypeError(f"jit needs a function, not {type(function).__name__}")
    return Jitted(function, strict)


class Jitted(Wrapper):
    def __init__(self, function: Callable[..., Any], strict: bool) -> None:
        functools.update_wrapper(self, function)
        self.function, self.strict = function, strict
        self._replays: tuple[Replay, ...] = ()  # Replaced whole, so that threads need no lock.
        self._ledger = Ledger()
        self._quiet_state: object = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _error_state() is not self._quiet_state:
            if not errstate.is_quiet():
                self._refuse(Fallback(tracer.LOUD_ERRSTATE, tracer.definition(self.function)))
                return self.function(*args, **kwargs)
            self._quiet_state = _error_state()
        for replay in self._replays:
            result = replay(args, kwargs)
            if type(result) is not Verdict:
                return result
            if result is _PLAIN:
                return self.function(*args, **kwargs)
            if result is _STALE:
                self._replays = tuple(other for other in self._replays if other is not replay)
                self._ledger.replay_was_stale()
                break
        account = self._ledger.accounts[size_class(args)]
        if account.rest > 0 and not self.strict:
            return account.run_plain(self.function, args, kwargs)
        return self._trace(account, args, kwargs)

    def __repr__(self) -> str:
        return f"onepass.jit({self.function!r})"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function has taken its original's name, and is pickled by that as functions are."""
        name = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Jitted, (self.function, self.strict))

    def _trace(self, account: Account, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        counts["traces"] += 1
        start = time.perf_counter()
        trace = Trace(tracer.definition(self.function), self.strict)
        outcome, tape = tracer.run(trace, self.function, args, kwargs), trace.tape
        if not isinstance(outcome, tracer.Failure):
            if tape.replayable and (not tape.has_expectations or self._ledger.trusts_shapes()):
                self._remember(tape.replay(outcome))
            account.traced(time.perf_counter() - start, trace.numpy_seconds, trace.library_seconds)
            return outcome.value
        if self.strict and trace.fault:
            raise trace.fault
        del trace  # Its arrays are of no more use.
        if not outcome.is_error:
            self._refuse(outcome.fallback)
        restart = time.perf_counter()
        result = self.function(*args, **kwargs)
        self._refuse(outcome.fallback)  # The error was the tracer's own, since NumPy has not raised it.
        self._remember(tape.refusal())
        end = time.perf_counter()
        account.traced(end - start, 0, end - restart)
        return result

    def _refuse(self, fallback: Fallback) -> None:
        if self.strict:
            raise TraceError(fallback.reason, fallback.where)

    def _remember(self, replay: Replay) -> None:
        self._replays = (replay, *self._replays[: MOST_REPLAYS - 1])
