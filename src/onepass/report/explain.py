"""`explain`: trace a call, and say how it would run."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from onepass import options
from onepass.frontend import LibraryCall, Recording, foreign, record
from onepass.frontend.chunked.arguments import holds_dask
from onepass.frontend.tracer import definition, name_of
from onepass.frontend.tracing.recording import Measure
from onepass.progress import progress
from onepass.report.describe import describe
from onepass.report.findings import Findings, contents
from onepass.report.profile import bandwidth, measurer
from onepass.report.text import report_text
from onepass.runtime.device import Device
from onepass.runtime.targets import target_for


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Report":
    """Say how a call of `function`, jitted or plain, would run. The arguments are left unchanged."""
    if not callable(function):
        raise TypeError(f"explain needs a function and then its arguments, not {type(function).__name__}")
    if foreign.involves_pytorch((function, getattr(function, "__self__", None), *args), kwargs):
        pytorch = import_module("onepass.pytorch.recording")
        subject = Findings(name_of(function), pytorch.definition(function), "PyTorch")
        return report_on(subject, partial(pytorch.record, function, args, kwargs))
    recorder = import_module("onepass.frontend.chunked.recording").record if holds_dask(args, kwargs) else record
    return report_on(Findings(name_of(function), definition(function)), partial(recorder, function, args, kwargs))


@dataclass(frozen=True, slots=True)
class _Call:
    """All that is needed to trace it again."""

    record: Callable[[Measure | None], Recording]
    settings: options.Settings
    device: Device
    graphs: int


@dataclass(frozen=True, repr=False)
class Report(Findings):
    """It prints as text, and shows as a page in a notebook."""

    _call: _Call = field(kw_only=True, compare=False)

    def profile(self) -> "Report":
        """A report that also has each step's measured time. It runs on the arguments as they are now, unchanged."""
        call = self._call
        if self.fallback or any(kernel.tasks for kernel in self.kernels):  # Dask has profilers of its own.
            return self
        with options.settings(**call.settings._asdict()), progress(f"Timing {self.function}", call.graphs) as advance:
            subject = Findings(
                self.function, self.where, self.library, bandwidth=bandwidth(call.settings.threads, call.device)
            )
            return report_on(subject, call.record, measurer(call.device, advance))

    def html(self) -> str:
        """One page that needs no other file, and no network."""
        from onepass.report.page import page

        return page([self], self.function)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to a file."""
        Path(path).write_text(self.html(), encoding="utf-8")

    def __repr__(self) -> str:
        return report_text(self)

    def _repr_html_(self) -> str:
        from onepass.report.page import fragment

        return fragment([self])


def report_on(
    subject: Findings, record: Callable[[Measure | None], Recording], measure: Measure | None = None
) -> Report:
    recording, settings = record(measure), options.current.get()
    findings = describe(subject, recording, target_for(settings, recording.device))
    graphs = sum(not isinstance(step, LibraryCall) for step in recording.steps)
    call = _Call(record, settings, recording.device, graphs)
    return Report(**contents(findings), _call=call)
