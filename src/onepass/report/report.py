"""What a call would do, as data."""

from dataclasses import dataclass, field

from onepass.frontend.errors import Fallback
from onepass.frontend.tracing.recording import LibraryCall
from onepass.fusion.plan import Refusal
from onepass.ir.graph import SourceLine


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


@dataclass(frozen=True, repr=False)
class Findings:
    function: str
    steps: tuple[KernelReport | LibraryCall, ...]
    """In running order."""
    refusals: tuple[Refusal, ...]
    temporary_bytes: int
    """Intermediates that are written to memory. A thread's own scratch space does not count."""
    numpy_bytes: int
    """What plain NumPy reads and writes."""
    fallback: Fallback | None
    """Why the function is left to NumPy, if it is."""

    @property
    def kernels(self) -> list[KernelReport]:
        return [step for step in self.steps if isinstance(step, KernelReport)]

    @property
    def library_calls(self) -> list[LibraryCall]:
        return [step for step in self.steps if isinstance(step, LibraryCall)]

    @property
    def bytes_moved(self) -> int:
        return sum(step.bytes_read + step.bytes_written for step in self.steps)
