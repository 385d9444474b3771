"""The user's functions, line by line, with what a report has to say at each line."""

import ast
import linecache
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

from markupsafe import Markup
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers.python import PythonLexer

from onepass.frontend import LibraryCall
from onepass.ir.graph import SourceLine
from onepass.report.findings import Entry, Findings

LONG_FUNCTION, NEARBY = 40, 3
STRICT_ADVICE = "Give it more work in each call, or compile it all the same with jit(strict=True)."
MOVE_ADVICE = "Move this out of the jitted function, or jit the parts on each side of it."


@dataclass(frozen=True, slots=True)
class Note:
    kind: Literal["refusal", "call", "fallback"]
    reasons: tuple[str, ...]
    advice: str = ""


@dataclass(slots=True)
class Line:
    number: int
    html: Markup = field(default_factory=Markup)
    entries: list[Entry] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Listing:
    file: str
    passages: list[list[Line]]


def listings(report: Findings) -> list[Listing]:
    """One for each file, starting with that of the function itself."""
    files: dict[str, dict[int, Line]] = defaultdict(dict)

    def at(where: SourceLine) -> Line:
        return files[where.file].setdefault(where.line, Line(where.line))

    at(report.where)
    for entry in report.entries:
        for where in entry.lines:
            at(where).entries.append(entry)
    for where, note in _notes(report):
        at(where).notes.append(note)
    return [Listing(file, _passages(file, lines)) for file, lines in files.items()]


def _notes(report: Findings) -> Iterator[tuple[SourceLine, Note]]:
    if report.fallback:
        is_one_line = report.fallback.where != report.where
        advice = STRICT_ADVICE if report.steps else MOVE_ADVICE if is_one_line else ""
        yield report.fallback.where, Note("fallback", (report.fallback.reason,), advice)
    for entry in report.entries:
        if isinstance(call := entry.step, LibraryCall):
            yield (
                call.where,
                Note("call", (call.reason if call.name in call.reason else f"{call.name}: {call.reason}",)),
            )
    reasons = defaultdict(list)
    for refusal in report.refusals:
        reasons[refusal.where or report.where, refusal.advice].append(refusal.reason)
    yield from ((where, Note("refusal", tuple(said), advice)) for (where, advice), said in reasons.items())


def _passages(file: str, marked: dict[int, Line]) -> list[list[Line]]:
    """Runs of neighbouring lines. A file that cannot be read has only the marked ones, without their text."""
    text = "".join(linecache.getlines(file))
    coloured = highlight(text, PythonLexer(stripnl=False), HtmlFormatter(nowrap=True)).split("\n") if text else []
    spans = sorted(_spans(text), key=len)
    lines = {number: Line(number) for line in marked for number in _context(line, spans)} | marked
    for number, line in lines.items():
        if 0 < number <= len(coloured):
            line.html = Markup(coloured[number - 1])  # Pygments has escaped it.
    runs = groupby(enumerate(sorted(lines)), lambda pair: pair[1] - pair[0])
    return [[lines[number] for _, number in run] for _, run in runs]


def _context(line: int, spans: Sequence[range]) -> Sequence[int]:
    """The first span that holds the line, or if that is long, the part of it that is near."""
    span = next((span for span in spans if line in span), range(0))
    return span if len(span) <= LONG_FUNCTION else [number for number in span if abs(number - line) <= NEARBY]


def _spans(text: str) -> Iterator[range]:
    """The lines of each function, with its decorators."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):  # It has been edited since, or is a notebook's cell with a magic command.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            yield range(first, (node.end_lineno or first) + 1)
