"""A report as plain text."""

import linecache
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from onepass.frontend.tracing.recording import LibraryCall
from onepass.ir.graph import SourceLine
from onepass.report.report import Findings, KernelReport

MOST_LISTED = 8


def report_text(report: Findings) -> str:
    if report.fallback:
        lines = [f"{report.function} runs as plain NumPy: {report.fallback.reason}", _source(report.fallback.where)]
        return "\n".join(lines)
    paragraphs = [_summary(report)]
    # The steps of a Python loop repeat. Each is shown once.
    for number, (step, count) in enumerate(Counter(report.steps).items(), 1):
        heading = f"{number}. " + (f"({count:,} times) " if count > 1 else "")
        paragraphs.append(heading + "\n".join(_kernel(step) if isinstance(step, KernelReport) else _call(step)))
    if report.refusals:
        reasons = (f"{_source(refusal.where)}\n      {refusal.reason}" for refusal in report.refusals)
        paragraphs.append("\n".join(["Not fused:", *reasons]))
    return "\n\n".join(paragraphs)


def _summary(report: Findings) -> str:
    parts = [_counted(len(report.kernels), "kernel")]
    if report.library_calls:
        parts.append(_counted(len(report.library_calls), "library call"))
    moved = f"{_size(report.bytes_moved)} moved, against NumPy's {_size(report.numpy_bytes)}"
    temporaries = f"{_size(report.temporary_bytes)} of temporaries" if report.temporary_bytes else "no temporaries"
    return f"{report.function}: {' and '.join(parts)}; {moved}; {temporaries}"


def _kernel(kernel: KernelReport) -> Iterator[str]:
    yield f"Kernel: {_listed(kernel.operations) or 'copy'}"
    yield from map(_source, kernel.lines)
    yield f"    reads {_listed(kernel.reads)} ({_size(kernel.bytes_read)})" if kernel.reads else "    reads nothing"
    yield f"    writes {_listed(kernel.writes)} ({_size(kernel.bytes_written)})"


def _call(call: LibraryCall) -> Iterator[str]:
    yield f"Library call: {call.name} ({call.reason})"
    yield _source(call.where)
    yield f"    reads {_size(call.bytes_read)}, writes {_size(call.bytes_written)}"


def _source(where: SourceLine | None) -> str:
    if where is None:
        return "    at an unknown line"
    return f"    {Path(where.file).name}:{where.line}  {linecache.getline(where.file, where.line).strip()}".rstrip()


def _listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - MOST_LISTED:,} more" if len(distinct) > MOST_LISTED else ""
    return ", ".join(distinct[:MOST_LISTED]) + more


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"
