"""What a call would do, as data."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, fields
from typing import Any, TypeAlias

from onepass.frontend.errors import Fallback
from onepass.frontend.tracing.recording import LibraryCall
from onepass.fusion.plan import Refusal
from onepass.ir.graph import SourceLine
from onepass.ir.memo import cached_property


@dataclass(frozen=True, slots=True)
class KernelReport:
    lines: tuple[SourceLine, ...]
    """The user's lines that it does work for."""
    operations: tuple[str, ...]
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    bytes_read: int
    bytes_written: int
    ir: str = field(repr=False)
    """Its loops, in tile SSA."""
    code: str = field(repr=False)
    """What the back end makes of them."""
    seconds: float | None = field(default=None, compare=False)
    """In a profile, its best time."""
    bandwidth_share: float | None = field(default=None, compare=False)
    """In a profile, its bytes per second over the machine's. It can pass 1 if the arrays stay in cache."""
    tasks: str = ""
    """For Dask arrays, how it is shared out."""


Step: TypeAlias = KernelReport | LibraryCall


@dataclass(frozen=True, slots=True)
class ArrayReport:
    """An array in memory, from one write to the next. Steps are known by their places in `Findings.steps`."""

    name: str
    type: str
    nbytes: int
    writer: int | None
    """None for what the function was given."""
    readers: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Entry:
    """Steps that are shown as one, since a Python loop repeats the same work. Sizes and times are their totals."""

    number: int
    runs: dict[int, Step]
    """By their places in `Findings.steps`."""

    @property
    def step(self) -> Step:
        return next(iter(self.runs.values()))

    @property
    def is_kernel(self) -> bool:
        return isinstance(self.step, KernelReport)

    @property
    def lines(self) -> tuple[SourceLine, ...]:
        return self.step.lines if isinstance(self.step, KernelReport) else (self.step.where,)

    @property
    def reads(self) -> list[str]:
        return _distinct(step.reads for step in self.runs.values() if isinstance(step, KernelReport))

    @property
    def writes(self) -> list[str]:
        return _distinct(step.writes for step in self.runs.values() if isinstance(step, KernelReport))

    @property
    def bytes_read(self) -> int:
        return sum(step.bytes_read for step in self.runs.values())

    @property
    def bytes_written(self) -> int:
        return sum(step.bytes_written for step in self.runs.values())

    @property
    def bytes_moved(self) -> int:
        return self.bytes_read + self.bytes_written

    @property
    def seconds(self) -> float:
        return sum(step.seconds or 0 for step in self.runs.values())


@dataclass(frozen=True, repr=False)
class Findings:
    function: str
    where: SourceLine
    """Of its definition."""
    library: str = "NumPy"
    """What would run it without onepass."""
    steps: tuple[Step, ...] = ()
    """In running order."""
    arrays: tuple[ArrayReport, ...] = ()
    refusals: tuple[Refusal, ...] = ()
    temporary_bytes: int = 0
    """Intermediates that are written to memory. A thread's own scratch space does not count."""
    numpy_bytes: int = 0
    """What plain NumPy reads and writes."""
    fallback: Fallback | None = None
    """Why the function is left to NumPy, if it is. Any steps are then those of a strict call."""
    bandwidth: float | None = None
    """In a profile, the bytes per second that the machine's memory was measured to move."""

    @property
    def kernels(self) -> list[KernelReport]:
        return [step for step in self.steps if isinstance(step, KernelReport)]

    @property
    def library_calls(self) -> list[LibraryCall]:
        return [step for step in self.steps if isinstance(step, LibraryCall)]

    @property
    def bytes_moved(self) -> int:
        return sum(step.bytes_read + step.bytes_written for step in self.steps)

    @property
    def seconds(self) -> float | None:
        """In a profile, the time of all its steps."""
        return None if self.bandwidth is None else sum(entry.seconds for entry in self.entries)

    @cached_property
    def entries(self) -> list[Entry]:
        alike: dict[Hashable, dict[int, Step]] = defaultdict(dict)
        for place, step in enumerate(self.steps):
            alike[_work(step)][place] = step
        return [Entry(number, runs) for number, runs in enumerate(alike.values(), 1)]


def contents(findings: Findings) -> dict[str, Any]:
    return {member.name: getattr(findings, member.name) for member in fields(Findings)}


def _distinct(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))


def _work(step: Step) -> Hashable:
    """All but the arrays and their sizes, which may change from one step of a loop to the next."""
    if isinstance(step, KernelReport):
        return step.lines, step.operations, step.ir
    return step.name, step.where, step.reason


def bandwidth_share(bytes_moved: int, seconds: float, bandwidth: float) -> float:
    return bytes_moved / (seconds * bandwidth) if seconds else 0.0
