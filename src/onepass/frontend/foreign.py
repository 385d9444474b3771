"""CUDA arrays such as PyTorch's. A call sees them as CuPy's, through DLPack, and returns their own kind."""

import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from onepass.frontend import purity
from onepass.frontend.tracing.places import is_cupy
from onepass.runtime import cuda

_DLPACK_CUDA = (2, 13)  # Device memory, and managed memory.
_SEARCHED_ITEMS = 16
"""Of each container. Looking through a long list would slow down calls that have nothing to do with a GPU."""


def cuda_arrays(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Any]:
    """Of any library."""
    return filter(_is_on_cuda, searched(args, kwargs))


def involves_pytorch(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether there is a tensor or a module among the arguments."""
    torch: Any = sys.modules.get("torch")
    if not hasattr(torch, "nn"):
        return False
    kinds = torch.Tensor, torch.nn.Module
    return any(issubclass(type(value), kinds) for value in searched(args, kwargs))


def searched(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Any]:
    """The arguments, and the first items of their tuples, lists and dicts."""
    pending = [*args, *kwargs.values()]
    for value in itertools.islice(pending, len(pending) + _SEARCHED_ITEMS**2):  # A list may hold itself.
        kind = type(value)
        if kind is list or kind is dict or _is_tuple(kind):
            pending += itertools.islice(value.values() if kind is dict else value, _SEARCHED_ITEMS)
        else:
            yield value


def call_with_cupy(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Results are of the kind of the first array that is not CuPy's, if its library can make them."""
    model = next(filter(_is_foreign, cuda_arrays(args, kwargs)))
    cupy, library = cuda.required("cupy"), sys.modules[type(model).__module__.partition(".")[0]]
    if isinstance(model, getattr(sys.modules.get("torch"), "Tensor", ())):  # A subclass may come from anywhere.
        library = sys.modules["torch"]
    namespace = model.__array_namespace__() if hasattr(model, "__array_namespace__") else library
    number = model.__dlpack_device__()[1]
    cuda.gpu(number)

    def exported(array: Any) -> Any:
        if not is_cupy(array) or not hasattr(namespace, "from_dlpack"):
            return array
        return namespace.from_dlpack(array.copy() if min(array.strides, default=0) < 0 else array)

    inward = _Translation(lambda x: cupy.from_dlpack(x) if _is_foreign(x) else x)
    theirs = on_stream_of_pytorch(cupy, library, model.device) if library.__name__ == "torch" else nullcontext()
    with cupy.cuda.Device(number), theirs:
        positional, named = inward(args), inward(kwargs)
        outward = _Translation(exported)
        outward.known = {id(inner): (inner, outer) for outer, inner in inward.known.values()}
        try:
            return outward(function(*positional, **named))
        finally:
            for outer, inner in inward.known.values():
                if type(outer) in (list, dict) and outer is not kwargs:
                    outward.refill(outer, inner)


def has_foreign_arrays(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return any(map(_is_foreign, cuda_arrays(args, kwargs)))


def _is_foreign(value: Any) -> bool:
    """A subclass of CuPy's array is not, and runs plain as one of NumPy's does."""
    return _is_on_cuda(value) and not isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def _is_on_cuda(value: Any) -> bool:
    kind = type(value)
    if kind is np.ndarray or not hasattr(kind, "__dlpack_device__"):
        return False
    try:
        return value.__dlpack_device__()[0] in _DLPACK_CUDA
    except (ValueError, BufferError):  # DLPack has no name for its device.
        return False


def _is_tuple(kind: type) -> bool:
    return kind is tuple or (issubclass(kind, tuple) and purity.is_named_tuple(kind))


class _Translation:
    """A copy of some containers, with their leaves converted. One object stays one object."""

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self.known: dict[int, tuple[Any, Any]] = {}
        self._convert = convert

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if id(value) not in self.known:
            if kind is list or kind is dict:
                self.known[id(value)] = value, kind()
                self.refill(self.known[id(value)][1], value)
            elif _is_tuple(kind):
                self.known[id(value)] = value, tuple.__new__(kind, map(self, value))
            else:
                self.known[id(value)] = value, self._convert(value)
        return self.known[id(value)][1]

    def refill(self, container: Any, source: Any) -> None:
        if type(source) is list:
            container[:] = map(self, source)
            return
        if list(container) != list(source):  # The caller may be iterating over it.
            container.clear()
        container.update({key: self(item) for key, item in source.items()})


@contextmanager
def on_stream_of_pytorch(cupy: Any, torch: Any, device: Any) -> Iterator[None]:
    """With its allocator too. With any other library CuPy's are used, and DLPack orders the two streams."""
    theirs = torch.cuda.current_stream(device)
    is_recent = hasattr(cupy.cuda.Stream, "from_external") and hasattr(theirs, "__cuda_stream__")
    stream = cupy.cuda.Stream.from_external(theirs) if is_recent else cupy.cuda.ExternalStream(theirs.cuda_stream)
    with stream, cupy.cuda.using_allocator(partial(_allocate, cupy.cuda, torch, device)):
        yield


def _allocate(memory: Any, torch: Any, device: Any, size: int) -> Any:
    owner = torch.empty(size, dtype=torch.uint8, device=device)
    return memory.MemoryPointer(memory.UnownedMemory(owner.data_ptr(), size, owner, device.index), 0)
