"""Where arrays live, and what the runtime needs of a back end that runs there."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from onepass.fusion.context import Budget
from onepass.fusion.plan import Kernel, Layouts, Phase
from onepass.ir.nodes import DType, Shape
from onepass.lower.launch import Launch
from onepass.lower.schedule import Schedule
from onepass.lower.ssa import Routine

Array: TypeAlias = NDArray[Any]
"""NumPy's or CuPy's."""
Run: TypeAlias = Callable[..., tuple[Any, ...]]
Runner: TypeAlias = Callable[[Sequence[bytes]], Callable[..., Any]]
"""From a routine's arguments, eight bytes each, to a function of its arrays. It keeps the code alive."""


class Device(NamedTuple):
    """The host, whose arrays are NumPy's, or the CUDA device of that number, whose arrays are CuPy's."""

    cuda: int | None = None

    def __str__(self) -> str:
        return "the host" if self.cuda is None else f"CUDA device {self.cuda}"


HOST = Device()


def device_of(array: Any) -> Device:
    return HOST if isinstance(array, np.ndarray) else Device(array.data.device_id)


def module_of(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else sys.modules["cupy"]


def copy_with_strides(array: Array) -> Any:
    module, copy = module_of(array), array.copy("K")
    if copy.strides == array.strides:
        return copy
    reaches = [stride * (extent - 1) for stride, extent in zip(array.strides, array.shape, strict=True)]
    before, after = (math.ceil(sum(max(sign * x, 0) for x in reaches) / array.itemsize) for sign in (-1, 1))
    copy = module.lib.stride_tricks.as_strided(
        module.empty(before + after + 1, array.dtype)[before:], array.shape, array.strides
    )
    copy[...] = array
    return copy


class GpuUnavailable(RuntimeError):
    """Says what is missing, and how to get it."""


class Grouper(Protocol):
    def sort(self, keys: Array, rows: int) -> tuple[Array, Array]:
        """(offsets, order), all int32: order[offsets[r]:offsets[r + 1]] are the places of the keys r, rising."""

    def longest_row(self, edges: int, rows: int) -> int:
        """A row with more edges is a hub, and then all rows are cut into pieces."""

    def longest_piece(self, edges: int, rows: int) -> int: ...


class Target(Protocol):
    @property
    def budget(self) -> Budget: ...

    @property
    def grouper(self) -> Grouper: ...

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
