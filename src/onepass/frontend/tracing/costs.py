"""What a trace's operations would cost in NumPy, and what they cost compiled."""

from dataclasses import dataclass

from onepass.ir.graph import Graph, ancestry
from onepass.ir.nodes import Map, Node
from onepass.ir.products import is_contraction

_COST_OF_UNIT_WEIGHT = 12  # Instructions. A math function weighs more, since it takes longer to compile.
_TERMS_OF_BLAS = 8  # In the time of one instruction, on one thread.
_SLACK_SECONDS = 5e-6
_LIBRARY_SHARE = 0.05
_NUMPY_SECONDS_PER_OPERATION = 7e-7
_NUMPY_SECONDS_PER_BYTE = 1e-10
_NUMPY_SECONDS_PER_INSTRUCTION = 1e-10


@dataclass(slots=True)
class Costs:
    operations: int = 0
    instructions: int = 0
    numpy_bytes: int = 0
    """What NumPy would read and write, outside library calls."""
    library_bytes: int = 0
    library_seconds: float = 0.0
    copied_bytes: int = 0
    """Private copies for library calls to write to, which NumPy would not make."""
    own_seconds: float = 0.0
    """An estimate for the kernels and copies."""
    weight: int = 0
    """Of the work since everything was last evaluated. It stands for the time to compile that."""

    @property
    def numpy_seconds(self) -> float:
        """An estimate of NumPy's time, without the library calls."""
        return (
            self.operations * _NUMPY_SECONDS_PER_OPERATION
            + self.numpy_bytes * _NUMPY_SECONDS_PER_BYTE
            + self.instructions * _NUMPY_SECONDS_PER_INSTRUCTION
        )

    @property
    def is_clear_loss(self) -> bool:
        return self.own_seconds > 2 * self.numpy_seconds + _LIBRARY_SHARE * self.library_seconds + _SLACK_SECONDS

    def moves_under(self, bytes_per_operation: int) -> bool:
        return self.numpy_bytes + self.library_bytes < self.operations * bytes_per_operation

    def computed(self, value: Node) -> None:
        size = value.size
        self.numpy_bytes += size * value.dtype.itemsize
        self.weight += 1
        if type(value.kind) is Map:
            self.instructions += size * value.kind.operator.cost
            self.weight += value.kind.operator.cost // _COST_OF_UNIT_WEIGHT

    def multiplied(self, graph: Graph) -> None:
        """Count the terms of a graph's products. NumPy has BLAS for floats, and a scalar loop for the rest."""
        for product in filter(is_contraction, ancestry(graph.roots)):
            self.instructions += product.inputs[0].size // (_TERMS_OF_BLAS if product.dtype.kind == "f" else 1)

    def copy_seconds(self, written_back: int) -> float:
        return 2 * (self.copied_bytes + written_back) * _NUMPY_SECONDS_PER_BYTE
