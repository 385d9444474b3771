"""Tensors as arrays and arrays as tensors, with no copies but of small results.

An array is made from a tensor's address. `Tensor.numpy` would stop the caller's tensor from ever being resized.
"""

import ctypes
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import torch

from onepass.formulas.casts import is_bfloat16
from onepass.frontend import foreign
from onepass.frontend.errors import Declined
from onepass.frontend.tracing.memory import may_overlap_itself
from onepass.ir.nodes import DType, Input, Node
from onepass.runtime import cuda
from onepass.runtime.buffers import POOLED_BYTES
from onepass.runtime.device import HOST, Array, Device, GpuUnavailable

_FIRST_ADDRESS = 1  # NumPy would allocate for a null pointer.
_ADDRESS_SPACE = np.ctypeslib.as_array((ctypes.c_uint8 * (1 << 62)).from_address(_FIRST_ADDRESS))


class Host:
    """A tensor must outlive the array that is made of it."""

    device: Device = HOST

    def array_maker(self, node: Node) -> Callable[[torch.Tensor], Array]:
        shape, dtype, strides = node.shape, node.dtype, _byte_strides(node)
        return lambda tensor: np.ndarray(shape, dtype, _ADDRESS_SPACE, tensor.data_ptr() - _FIRST_ADDRESS, strides)

    def tensor_maker(self, dtype: DType) -> Callable[[Array], torch.Tensor]:
        if is_bfloat16(dtype):
            return lambda array: self._tensor(array.view(np.int16)).view(torch.bfloat16)
        return self._tensor

    def entered(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def _tensor(self, array: Array) -> torch.Tensor:
        """Only PyTorch's own memory can be resized, so a result that gains nothing from the pool moves there."""
        tensor = torch.from_numpy(array)
        return tensor if array.nbytes >= POOLED_BYTES else tensor.clone()


class Cuda(Host):
    """Kernels run on PyTorch's current stream, and write to memory from its allocator."""

    def __init__(self, device: torch.device) -> None:
        cuda.gpu(device.index)
        self.device, self._theirs, self._cupy = Device(device.index), device, cuda.required("cupy")

    def array_maker(self, node: Node) -> Callable[[torch.Tensor], Array]:
        array, memory, number = self._cupy.ndarray, self._cupy.cuda, self.device.cuda
        shape, dtype, strides, size = node.shape, node.dtype, _byte_strides(node), _reach(node)
        return lambda tensor: array(
            shape,
            dtype,
            memory.MemoryPointer(memory.UnownedMemory(tensor.data_ptr(), size, tensor, number), 0),
            strides,
        )

    def entered(self) -> AbstractContextManager[Any]:
        return foreign.on_stream_of_pytorch(self._cupy, torch, self._theirs)

    def _tensor(self, array: Array) -> torch.Tensor:
        return torch.utils.dlpack.from_dlpack(array)


@cache
def memory_of(device: torch.device) -> Host:
    try:
        return Host() if device.type == "cpu" else Cuda(device)
    except GpuUnavailable as error:
        raise Declined(str(error)) from error


def overlap_test(inputs: Sequence[Node], updated: Collection[Node]) -> Callable[[Sequence[torch.Tensor]], bool]:
    """Tells whether the bounds of an updated tensor meet those of any other."""
    if any(may_overlap_itself(np.ndarray(x.shape, x.dtype, _ADDRESS_SPACE, 0, _byte_strides(x))) for x in updated):
        raise Declined("it writes to a tensor that overlaps itself")
    facts = [(_reach(node), node in updated) for node in inputs]

    def overlaps(tensors: Sequence[torch.Tensor]) -> bool:
        end = updated_end = 0
        for start, (size, is_updated) in sorted(zip([x.data_ptr() for x in tensors], facts, strict=True)):
            if start < (end if is_updated else updated_end):
                return True
            end = max(end, start + size)
            updated_end = start + size if is_updated else updated_end
        return False

    return overlaps


def _byte_strides(node: Node) -> tuple[int, ...]:
    assert isinstance(node.kind, Input)
    return tuple([stride * node.dtype.itemsize for stride in node.kind.strides])


def _reach(node: Node) -> int:
    """The bytes from its first element to the end of its last."""
    steps = zip(node.shape, _byte_strides(node), strict=True)
    return node.dtype.itemsize + sum((size - 1) * stride for size, stride in steps)
