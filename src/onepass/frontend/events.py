"""What becomes of jitted calls, told to the log and to whoever observes them. Replays pass unseen."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from onepass.frontend.errors import Fallback
from onepass.frontend.tracer import definition, name_of
from onepass.frontend.tracing.recording import Recording
from onepass.log import DEBUG, INFO, log
from onepass.runtime.counters import CacheInfo, cache_info

Function = Callable[..., Any]


class Observer(Protocol):
    def will_trace(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None: ...

    def recorded(self, function: Function, recording: Recording) -> None:
        """A call on Dask arrays has its effects as it runs, so it cannot be traced once more."""

    def fell_back(self, function: Function, fallback: Fallback) -> None: ...


observers: list[Observer] = []


@contextmanager
def observed_by(observer: Observer) -> Iterator[None]:
    """In every thread."""
    observers.append(observer)
    try:
        yield
    finally:
        observers.remove(observer)


def will_trace(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    for observer in observers:
        observer.will_trace(function, args, kwargs)


def recorded(function: Function, recording: Recording) -> None:
    for observer in observers:
        observer.recorded(function, recording)


def traced(function: Function, seconds: float, before: CacheInfo) -> None:
    """`before` is what the counts were when the trace began."""
    name, milliseconds, now = name_of(function), 1e3 * seconds, cache_info()
    plans, compiles = now.plans - before.plans, now.compiles - before.compiles
    level, verb = (INFO, "compiled") if compiles else (INFO, "planned") if plans else (DEBUG, "traced")
    message = "%s %s (%s) and ran it in %.1f ms; new plans: %d, new routines: %d"
    log(level, message, verb, name, definition(function), milliseconds, plans, compiles)


def fell_back(function: Function, reason: Fallback | str) -> None:
    """A plain string is a reason that concerns the whole function."""
    fallback = Fallback(reason, definition(function)) if isinstance(reason, str) else reason
    log(INFO, "%s runs as plain NumPy (%s): %s", name_of(function), fallback.where, fallback.reason)
    for observer in observers:
        observer.fell_back(function, fallback)
