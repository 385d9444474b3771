"""A report as plain text."""

import linecache
from collections.abc import Iterator
from pathlib import Path

from onepass.fusion.plan import Refusal
from onepass.ir.graph import SourceLine
from onepass.report.report import Entry, Findings, KernelReport, bandwidth_share
from onepass.report.wording import counted, duration, listed, size


def report_text(report: Findings) -> str:
    if report.fallback:
        lines = [f"{report.function} runs as plain NumPy: {report.fallback.reason}", source(report.fallback.where)]
        return "\n".join(lines)
    paragraphs = [_summary(report), *("\n".join(_entry(entry, report.bandwidth)) for entry in report.entries)]
    if report.refusals:
        paragraphs.append("\n".join(["Not fused:", *map(_refusal, report.refusals)]))
    return "\n\n".join(paragraphs)


def source(where: SourceLine | None) -> str:
    if where is None:
        return "    at an unknown line"
    return f"    {Path(where.file).name}:{where.line}  {linecache.getline(where.file, where.line).strip()}".rstrip()


def _summary(report: Findings) -> str:
    parts = [counted(len(report.kernels), "kernel")]
    if report.library_calls:
        parts.append(counted(len(report.library_calls), "library call"))
    moved = f"{size(report.bytes_moved)} moved, against NumPy's {size(report.numpy_bytes)}"
    temporaries = f"{size(report.temporary_bytes)} of temporaries" if report.temporary_bytes else "no temporaries"
    took = "" if report.seconds is None else f"; {duration(report.seconds)}"
    return f"{report.function}: {' and '.join(parts)}; {moved}; {temporaries}{took}"


def _entry(entry: Entry, bandwidth: float | None) -> Iterator[str]:
    step, read, written = entry.step, size(entry.bytes_read), size(entry.bytes_written)
    heading = f"{entry.number}. " + (f"({len(entry.runs):,} times, in all) " if len(entry.runs) > 1 else "")
    if isinstance(step, KernelReport):
        yield f"{heading}Kernel: {listed(step.operations) or 'copy'}"
        yield from map(source, step.lines)
        yield f"    reads {listed(step.reads)} ({read})" if step.reads else "    reads nothing"
        yield f"    writes {listed(step.writes)} ({written})"
    else:
        yield f"{heading}Library call: {step.name} ({step.reason})"
        yield source(step.where)
        yield f"    reads {read}, writes {written}"
    if bandwidth and step.seconds is not None:
        share = bandwidth_share(entry.bytes_moved, entry.seconds, bandwidth)
        yield f"    takes {duration(entry.seconds)}, at {share:.0%} of the memory's {size(bandwidth)}/s"


def _refusal(refusal: Refusal) -> str:
    return "\n      ".join(filter(None, [source(refusal.where), refusal.reason, refusal.advice]))
