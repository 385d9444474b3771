"""What lowering hands to the runtime."""

from dataclasses import dataclass

from onepass.ir.nodes import Node
from onepass.lower import ssa


@dataclass(frozen=True, slots=True)
class Counted:
    """A vector whose length is known only once element `position` of `counts` has been computed."""

    array: Node
    counts: Node
    position: int


@dataclass(frozen=True, slots=True)
class Launch:
    """A routine, with all that it needs to run."""

    routine: ssa.Routine
    buffers: tuple[Node, ...]
    """The plan's arrays, and working space that only this kernel uses."""
    arguments: tuple[int | Node, ...]
    chunks: int
    """Zero if only larger arrays need this routine. It is compiled all the same, so that they compile nothing."""
    workers: int
    counted: tuple[Counted, ...] = ()
