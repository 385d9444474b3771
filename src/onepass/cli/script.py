"""`onepass explain`: run a script, and report on each jitted function that it calls."""

import math
import runpy
import sys
import traceback
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from onepass import options
from onepass.frontend import Fallback, Recording, events, operators
from onepass.frontend.events import Function
from onepass.frontend.ledger import size_class
from onepass.frontend.tracer import definition, name_of
from onepass.report.explain import Report, explain, report_on
from onepass.report.findings import Findings, contents
from onepass.report.page import page
from onepass.report.text import report_text


def explain_script(script: Path, arguments: Sequence[str], html: Path | None, profile: bool) -> int:
    """Gives the script's own exit status. A script that fails is reported on as far as it got."""
    if options.DISABLED:
        sys.exit("onepass: ONEPASS_DISABLE is set, so there would be nothing to explain")
    collector = _Collector(profile)
    with events.observed_by(collector):
        status = _run(script, arguments)
    reports = [call.report for call in collector.calls.values()]
    print("", "\n\n\n".join(map(report_text, reports)) or f"{script.name} called no jitted function.", sep="\n")
    if html:
        try:
            html.write_text(page(reports, script.name), encoding="utf-8")
        except OSError as error:
            sys.exit(f"onepass: cannot write the page: {error}")
        print(f"\nWrote {html}")
    return status


def _run(script: Path, arguments: Sequence[str]) -> int:
    """As `python script.py arguments` would."""
    saved = sys.argv, sys.path[:]
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as exit:
        if exit.code is None or isinstance(exit.code, int):
            return exit.code or 0
        print(exit.code, file=sys.stderr)
        return 1
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != str(script):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    finally:
        sys.argv, sys.path[:] = saved
    return 0


@dataclass(slots=True)
class _Call:
    size_class: int
    report: Findings
    is_latest: bool = True
    """Whether the function has had no smaller call since."""


class _Collector:
    """Keeps a report on each function's largest call, since small ones are often only warm-ups."""

    def __init__(self, profile: bool) -> None:
        self.calls: dict[Hashable, _Call] = {}
        self._profile = profile

    def will_trace(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._consider(function, size_class((*args, *kwargs.values())), partial(explain, function, *args, **kwargs))

    def recorded(self, function: Function, recording: Recording) -> None:
        size = max((math.prod(array.shape) for array in recording.arrays.values()), default=0)
        self._consider(function, size.bit_length(), partial(report_on, _subject(function), lambda _: recording))

    def fell_back(self, function: Function, fallback: Fallback) -> None:
        """`explain` tells what a strict call would do, but a real one also gives up where it would not gain."""
        call = self.calls.setdefault(_identity(function), _Call(-1, _subject(function)))
        if call.is_latest and not call.report.fallback:
            call.report = replace(call.report, fallback=fallback)

    def _consider(self, function: Function, size: int, make_report: Callable[[], Report]) -> None:
        if getattr(function, "__module__", "") == operators.__name__:  # It is what runs onepass.scan and the like.
            return
        known = self.calls.get(_identity(function))
        if known and known.size_class >= size:
            known.is_latest = known.size_class == size
        else:
            self.calls[_identity(function)] = _Call(size, self._findings(function, make_report))

    def _findings(self, function: Function, make_report: Callable[[], Report]) -> Findings:
        try:
            report = make_report()
            return Findings(**contents(report.profile() if self._profile else report))  # This keeps no arguments.
        except Exception as error:  # The script must run as it would without us.
            reason = f"onepass failed to compile it ({type(error).__name__}: {error})"
            return replace(_subject(function), fallback=Fallback(reason, definition(function)))


def _subject(function: Function) -> Findings:
    return Findings(name_of(function), definition(function))


def _identity(function: Function) -> Hashable:
    """Closures of one definition count as one function, but its gradient is another."""
    return definition(function), name_of(function), getattr(function, "func", None)
