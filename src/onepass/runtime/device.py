"""Where arrays live, and what the runtime needs of a back end that runs there."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from onepass.fusion.context import Budget
from onepass.fusion.plan import Kernel, Layouts, Phase
from onepass.ir.nodes import DType, Shape
from onepass.lower.launch import Launch
from onepass.lower.schedule import Schedule
from onepass.lower.ssa import Routine

Run: TypeAlias = Callable[..., tuple[Any, ...]]
Runner: TypeAlias = Callable[[Sequence[bytes]], Callable[..., Any]]
"""From a routine's arguments, eight bytes each, to a function of its arrays. It keeps the code alive."""


class Device(NamedTuple):
    """The host, whose arrays are NumPy's, or the CUDA device of that number, whose arrays are CuPy's."""

    cuda: int | None = None

    def __str__(self) -> str:
        return "the host" if self.cuda is None else f"CUDA device {self.cuda}"


HOST = Device()


class GpuUnavailable(RuntimeError):
    """Says what is missing, and how to get it."""


class Target(Protocol):
    @property
    def budget(self) -> Budget: ...

    def schedule(self, kernel: Kernel, phase: Phase, layouts: Layouts) -> Schedule: ...

    def seconds(self, kernel: Kernel) -> float:
        """A rough estimate of how long it runs."""

    def code(self, routine: Routine) -> str: ...

    def compile(self, launch: Launch, interruptible: bool) -> Runner: ...

    def allocator(self, shape: Shape, dtype: DType, order: Sequence[int]) -> Callable[[], Any]:
        """A function that makes dense, uninitialised arrays. `order` lists their dimensions, slowest first."""

    @property
    def is_set(self) -> Callable[[Any], bool]:
        """Reads a check's flag, once the launches before it are done."""

    def on_device(self, run: Run) -> Run:
        """The same, whichever device is the caller's current one."""
