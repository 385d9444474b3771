"""A report as plain text."""

import linecache
from collections.abc import Iterator
from pathlib import Path

from onepass.fusion.plan import Refusal
from onepass.ir.graph import SourceLine
from onepass.report.findings import Entry, Findings, KernelReport, bandwidth_share
from onepass.report.wording import counted, duration, listed, size


def report_text(report: Findings) -> str:
    return "\n\n".join(_paragraphs(report))


def _paragraphs(report: Findings) -> Iterator[str]:
    if report.fallback:
        yield f"{report.function} runs as plain NumPy: {report.fallback.reason}\n{_source(report.fallback.where)}"
        if not report.steps:
            return
    yield ("With strict=True, " if report.fallback else "") + _summary(report)
    yield from ("\n".join(_entry(entry, report.bandwidth)) for entry in report.entries)
    if report.refusals:
        yield "\n".join(["Not fused:", *map(_refusal, report.refusals)])


def _source(where: SourceLine | None) -> str:
    if where is None:
        return "    at an unknown line"
    return f"    {Path(where.file).name}:{where.line}  {linecache.getline(where.file, where.line).strip()}".rstrip()


def _summary(report: Findings) -> str:
    parts = [counted(len(report.kernels), "kernel")]
    if report.library_calls:
        parts.append(counted(len(report.library_calls), "library call"))
    moved = f"{size(report.bytes_moved)} moved, against {report.library}'s {size(report.numpy_bytes)}"
    temporaries = f"{size(report.temporary_bytes)} of temporaries" if report.temporary_bytes else "no temporaries"
    took = "" if report.seconds is None else f"; {duration(report.seconds)}"
    return f"{report.function}: {' and '.join(parts)}; {moved}; {temporaries}{took}"


def _entry(entry: Entry, bandwidth: float | None) -> Iterator[str]:
    step, read, written = entry.step, size(entry.bytes_read), size(entry.bytes_written)
    heading = f"{entry.number}. " + (f"({len(entry.runs):,} times, in all) " if len(entry.runs) > 1 else "")
    if isinstance(step, KernelReport):
        yield f"{heading}Kernel: {listed(step.operations) or 'copy'}"
        yield from map(_source, step.lines)
        yield f"    reads {listed(entry.reads)} ({read})" if entry.reads else "    reads nothing"
        yield f"    writes {listed(entry.writes)} ({written})"
        if step.tasks:
            yield f"    runs in {step.tasks}"
    else:
        yield f"{heading}Library call: {step.name} ({step.reason})"
        yield _source(step.where)
        yield f"    reads {read}, writes {written}"
    if bandwidth and step.seconds is not None:
        share = bandwidth_share(entry.bytes_moved, entry.seconds, bandwidth)
        yield f"    takes {duration(entry.seconds)}, at {share:.0%} of the memory's {size(bandwidth)}/s"


def _refusal(refusal: Refusal) -> str:
    return "\n      ".join(filter(None, [_source(refusal.where), refusal.reason, refusal.advice]))
