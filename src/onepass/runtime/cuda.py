"""All that touches a CUDA device. CuPy owns the context, the memory and the stream, and makes the driver's calls."""

from __future__ import annotations

import ctypes
import math
import struct
import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from onepass.ir.index import dense_strides
from onepass.ir.nodes import DType, Shape
from onepass.lower.launch import Launch
from onepass.runtime.counters import counts
from onepass.runtime.device import GpuUnavailable, Run, Runner

if TYPE_CHECKING:
    from onepass.backends.gpu.codegen import Source

OLDEST_CAPABILITY = 80
ALIGNMENT = 16
"""Of a 128-bit load, in bytes."""
MOST_LOADED_KERNELS = 1024
_UNUSED_POINTERS = 2
_PER_THREAD_STREAM = 2
_DEFAULT_SHARED_BYTES, _MAX_DYNAMIC_SHARED_SIZE_BYTES = 48 << 10, 8
_ADVICE = {
    "triton": "Triton: pip install 'onepass[gpu]'",
    "cupy": "CuPy: pip install cupy-cuda12x, or cupy-cuda13x, to match the driver",
}


def required(module: str) -> Any:
    """Imports it, or says how to install what it lacks."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if advice := _ADVICE.get(str(error.name).partition(".")[0]):
            raise GpuUnavailable(f"GPU kernels need {advice}") from error
        raise


class _Kernel(NamedTuple):
    address: int
    threads: int
    shared_bytes: int
    function: Any
    """It keeps its module loaded."""


class _Parameters(threading.local):
    """A word for each parameter, and the table of their addresses that the driver reads. Each thread has its own."""

    def __init__(self, pointers: int, arguments: Sequence[bytes], enter: Callable[[], None]) -> None:
        enter()
        packed = bytes(8 * pointers) + b"".join(arguments) + bytes(8 * _UNUSED_POINTERS)
        words = ctypes.create_string_buffer(packed, len(packed))
        first = ctypes.addressof(words)
        self._table = (ctypes.c_void_p * (len(packed) // 8))(*range(first, first + len(packed), 8))
        self.block = words, ctypes.addressof(self._table)


class Gpu:
    def __init__(self, number: int) -> None:
        self._number, self._cupy = number, required("cupy")
        self._codegen = required("onepass.backends.gpu.codegen")
        self._toolchain = required("onepass.backends.gpu.toolchain")
        self._cuda = self._cupy.cuda
        try:
            self._capability = int(self._cuda.Device(number).compute_capability)
        except RuntimeError as error:
            advice = "check with nvidia-smi that an NVIDIA driver is installed and sees it"
            raise GpuUnavailable(f"CUDA device {number} cannot be used ({error}): {advice}") from error
        if self._capability < OLDEST_CAPABILITY:
            found, needed = self._capability / 10, OLDEST_CAPABILITY / 10
            raise GpuUnavailable(f"CUDA device {number} has compute capability {found}, and Triton needs {needed}")
        self._load = lru_cache(MOST_LOADED_KERNELS)(self._compile_and_load)

    def memory(self) -> int:
        """In bytes, free or not."""
        return int(self._cuda.Device(self._number).mem_info[1])

    def stream(self) -> int:
        """A number for the current one, if this is the current device."""
        handle = int(self._cuda.get_current_stream().ptr)
        return threading.get_ident() if handle == _PER_THREAD_STREAM else handle

    def allocator(self, shape: Shape, dtype: DType, order: Sequence[int]) -> Callable[[], Any]:
        array, allocate = self._cupy.ndarray, self._cuda.alloc
        if list(order) == sorted(order):
            return partial(array, shape, dtype)
        size = math.prod(shape) * dtype.itemsize
        strides = tuple(stride * dtype.itemsize for stride in dense_strides(shape, order))
        return lambda: array(shape, dtype, allocate(size), strides)

    def on_device(self, run: Run) -> Run:
        number, current, device = self._number, self._cuda.runtime.getDevice, self._cuda.Device

        def run_there(*arrays: Any) -> tuple[Any, ...]:
            if current() == number:
                return run(*arrays)
            with device(number):
                return run(*arrays)

        return run_there

    def runner(self, launch: Launch) -> Runner:
        source, count, programs = self._codegen.triton_source(launch.routine), len(launch.buffers), launch.chunks
        aligned = self._load(source, known_divisors(source, launch))
        unaligned = cache(partial(self._load, source, known_divisors(source, launch, 1)))  # For views such as x[1:].
        pack = struct.Struct(f"{count}Q").pack_into
        launch_kernel, current_stream = self._cuda.driver.launchKernel, self._cuda.get_current_stream

        def bind(arguments: Sequence[bytes]) -> Callable[..., None]:
            parameters = _Parameters(count, arguments, self._enter_thread)

            def run(*arrays: Any) -> None:
                pointers = [array.data.ptr for array in arrays]
                words, table = parameters.block
                address, threads, shared_bytes, _ = unaligned() if math.gcd(*pointers) % ALIGNMENT else aligned
                pack(words, 0, *pointers)
                launch_kernel(address, programs, 1, 1, threads, 1, 1, shared_bytes, current_stream().ptr, table, 0)

            return run

        return bind

    def _enter_thread(self) -> None:
        """A new thread has a current device but no context, which the driver's own calls need."""
        runtime = self._cuda.runtime
        if runtime.getDevice() == self._number:
            runtime.setDevice(self._number)

    def _compile_and_load(self, source: Source, divisors: tuple[int, ...]) -> _Kernel:
        counts["compiles"] += 1
        binary = self._toolchain.compile_source(source, divisors, self._capability)
        with self._cuda.Device(self._number):
            module = self._cuda.Module()
            module.load(binary.cubin)
            function = module.get_function(self._codegen.ENTRY)
            if binary.shared_bytes > _DEFAULT_SHARED_BYTES:
                self._cuda.driver.funcSetAttribute(function.ptr, _MAX_DYNAMIC_SHARED_SIZE_BYTES, binary.shared_bytes)
        return _Kernel(function.ptr, binary.threads, binary.shared_bytes, function)


def known_divisors(source: Source, launch: Launch, alignment: int = ALIGNMENT) -> tuple[int, ...]:
    """Of each parameter. Every answer is another binary, so sizes are told no more than a wide load needs."""
    vector = ALIGNMENT // min(dtype.itemsize for dtype in source.pointers)
    sizes = (math.gcd(x, vector) if isinstance(x, int) else 1 for x in launch.arguments)
    return (*[alignment] * len(source.pointers), *sizes)


gpu = cache(Gpu)
