"""Runs a function once on lazy arrays, from its arguments to its result or to the reason why there is none."""

import sys
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from onepass import options
from onepass.frontend import errstate, foreign, protocol
from onepass.frontend.boundary.departure import Departure
from onepass.frontend.boundary.membrane import Changes, Membrane
from onepass.frontend.boundary.objects import Outsider, Wrapper
from onepass.frontend.errors import Abandoned, Fallback, raising_line
from onepass.frontend.tracing.recording import Measure, Recorder, Recording
from onepass.frontend.tracing.tape import Ref
from onepass.frontend.tracing.trace import Trace, active
from onepass.ir.graph import SourceLine
from onepass.runtime.device import GpuUnavailable
from onepass.runtime.program import CheckFailed

protocol.install()

_T = TypeVar("_T", bound=Trace)

LOUD_ERRSTATE = "np.errstate asks for floating-point errors to be reported"


class Failure(NamedTuple):
    fallback: Fallback
    is_error: bool
    """Whether an exception ended the trace. The plain function will probably raise one too."""
    error: Exception | None = None
    """What to raise in place of running the plain function."""


def _never(name: str, number: Any) -> bool:
    return False


def run(
    trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], changes: Changes = _never
) -> Ref | Failure:
    """Unless the result is a failure, the call is complete. If it is, nothing outside has changed."""
    tape, membrane = trace.tape, Membrane(trace, Outsider, changes)
    token = active.set(trace)
    trace.loops.base = id(sys._getframe())
    try:
        with membrane.opened(), np.errstate(all="ignore"):
            settings = tape.read("{}()", options.current.get(), tape.constant(options.current.get))
            tape.require("{} == {}", settings, tape.constant(settings.value))
            tape.hints.append(settings)
            departure = Departure(membrane, _call(membrane, function, args, kwargs))
            membrane.seal()
            trace.finish(departure.memories)
            return tape.operand(None) if trace.recorder else departure.complete()
    except Abandoned:
        assert trace.fallback
        return Failure(trace.fallback, False, trace.error)
    except Exception as error:
        if trace.committed:
            raise
        if trace.fallback:
            return Failure(trace.fallback, False, trace.error)
        trace.raised(error)
        reason = f"tracing it raises {type(error).__name__}: {error}"
        if isinstance(error, CheckFailed):
            reason = "an index or an exponent is out of range, a table is out of order, or a count is wrong"
        return Failure(Fallback(reason, raising_line(error) or trace.definition), True, trace.error)
    finally:
        if not trace.committed:
            tape.undo()
        active.reset(token)


def run_surely(
    trace: _T, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], changes: Changes = _never
) -> tuple[_T, Ref | Failure]:
    """The same, and again in a trace that assumes nothing if an assumption may have failed. Gives the last trace."""
    outcome = run(trace, function, args, kwargs, changes)
    if isinstance(outcome, Failure) and outcome.is_error and trace.tape.has_assumptions:
        trace = trace.anew(may_assume=False)
        outcome = run(trace, function, args, kwargs)
    return trace, outcome


def record(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], measure: Measure | None = None) -> Recording:
    """What a strict call would do. Nothing outside changes, and the plain function never runs."""
    if foreign.has_foreign_arrays(args, kwargs):
        found: Recording = foreign.call_with_cupy(
            lambda *xs, **named: record(function, xs, named, measure), args, kwargs
        )
        return found
    where = definition(function)
    if not errstate.is_quiet():
        return Recording([], 0, 0, Fallback(LOUD_ERRSTATE, where))
    trace, outcome = run_surely(Trace(where, strict=True, recorder=Recorder(where, measure)), function, args, kwargs)
    recorder = trace.recorder
    assert recorder
    if trace.fault:
        raise trace.fault
    if isinstance(trace.error, GpuUnavailable):
        raise trace.error
    if isinstance(outcome, Failure):
        return Recording([], 0, 0, outcome.fallback)
    temporary_bytes = sum(recorder.temporaries.values())
    numpy_bytes = trace.costs.numpy_bytes + trace.costs.library_bytes
    refusals, device = tuple(recorder.refusals), trace.place.device
    return Recording(recorder.steps, temporary_bytes, numpy_bytes, None, refusals, device, recorder.arrays)


def definition(function: Any) -> SourceLine:
    code, _ = _code_of(function)
    return SourceLine(code.co_filename, code.co_firstlineno) if code else SourceLine("<unknown>", 0)


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def _call(membrane: Membrane, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    code, bound = _code_of(function)
    names = list(code.co_varnames[bound : code.co_argcount][: len(args)]) if code else []
    names += [f"args[{number}]" for number in range(len(args) - len(names))]
    positional, keywords = membrane.enter_arguments(args, kwargs, names)
    if type(function) is FunctionType:
        return membrane.enter_constant(function)(*positional, **keywords)
    return membrane.enter(membrane.tape.constant(function), "self")(*positional, **keywords)


def _code_of(function: Any) -> tuple[CodeType | None, int]:
    """The code behind a callable, and how many of its parameters are bound already."""
    if isinstance(function, Wrapper):
        return _code_of(function.function)
    if type(function) is partial and hasattr(function, "__wrapped__"):
        return _code_of(function.__wrapped__)
    if isinstance(function, MethodType):
        code, bound = _code_of(function.__func__)
        return code, bound + 1
    return (function.__code__ if isinstance(function, FunctionType) else None), 0
