"""The part of CuPy that the runtime uses, on host memory.

A launch is decoded as the driver would decode it, by the signature in the PTX, and run under Triton's interpreter.
"""

import ctypes
import re
import threading
from types import SimpleNamespace

import numpy as np

from onepass.backends.gpu.emulator import emulate


class Pointer:
    def __init__(self, memory, offset=0):
        self.memory, self.offset, self.ptr = memory, offset, memory.ctypes.data + offset

    def __add__(self, offset):
        return Pointer(self.memory, self.offset + offset)


class MockCupy:
    def __init__(self, capability="90"):
        self.calls, self.launches, self.binaries = [], [], {}
        self.stream, self._functions, self._thread = 0, [None], threading.local()
        mock = self

        class Array:
            def __init__(self, shape, dtype, memptr=None, strides=None):
                self.data = memptr or mock.alloc(int(np.prod(shape)) * np.dtype(dtype).itemsize)
                self.host = np.ndarray(shape, dtype, self.data.memory, self.data.offset, strides)

            def get(self):
                return self.host.copy()

            def __bool__(self):
                mock.calls.append("wait")
                return bool(self.host)

        class Device:
            def __init__(self, number):
                self._number, self.compute_capability = number, capability

            def __enter__(self):
                self._outer = mock.get_device()
                mock.set_device(self._number)

            def __exit__(self, *_):
                mock.set_device(self._outer)

        class Module:
            def load(self, cubin):
                self._kernel = *mock.binaries[cubin], mock.get_device()

            def get_function(self, name):
                assert f".entry {name}(" in self._kernel[2].ptx
                mock._functions.append(self._kernel)
                return SimpleNamespace(ptr=len(mock._functions) - 1)

        self.ndarray = Array
        self.cuda = SimpleNamespace(
            Device=Device,
            Module=Module,
            alloc=self.alloc,
            get_current_stream=lambda: SimpleNamespace(ptr=self.stream),
            runtime=SimpleNamespace(getDevice=self.get_device, setDevice=self.set_device),
            driver=SimpleNamespace(launchKernel=self.launch_kernel),
        )

    def get_device(self):
        return getattr(self._thread, "context", 0)

    def set_device(self, number):
        self._thread.context = number

    def alloc(self, size):
        self.calls.append("allocate")
        memory = np.full(size + 256, 0xA5, np.uint8)
        return Pointer(memory, -memory.ctypes.data % 256)

    def asarray(self, host):
        array = self.ndarray(host.shape, host.dtype)
        array.host[...] = host
        return array

    def watch(self, toolchain, monkeypatch):
        """Learn what each cubin was made from."""
        real = toolchain.compile_source

        def compile_source(source, divisors, capability):
            binary = real(source, divisors, capability)
            self.binaries[binary.cubin] = source, divisors, binary
            return binary

        monkeypatch.setattr(toolchain, "compile_source", compile_source)

    def launch_kernel(self, function, grid_x, grid_y, grid_z, x, y, z, shared_bytes, stream, table, extra):
        source, divisors, binary, device = self._functions[function]
        assert self._thread.context == device
        assert (grid_y, grid_z, y, z, extra, shared_bytes) == (1, 1, 1, 1, 0, binary.shared_bytes)
        assert x == int(re.search(r"\.reqntid (\d+)", binary.ptx)[1])
        signature = re.search(r"\.entry kernel\((.*?)\)", binary.ptx, re.DOTALL)[1]
        declared = re.findall(r"\.[usbf](\d+) .*kernel_param_\d+(?:\[(\d+)\])?", signature)
        widths = [int(bits) // 8 * int(length or 1) for bits, length in declared]
        count = len(source.pointers)
        assert widths == [8] * count + [dtype.itemsize for dtype in source.scalars] + [8, 8]
        places = (ctypes.c_void_p * len(widths)).from_address(table)
        words = [ctypes.string_at(place, width) for place, width in zip(places, widths, strict=True)]
        numbers = [int.from_bytes(word, "little") for word in words]
        assert numbers[-2:] == [0, 0]
        assert all(number % divisor == 0 for number, divisor in zip(numbers[:-2], divisors, strict=True))
        self.calls.append("launch")
        self.launches.append(SimpleNamespace(stream=stream, device=device, ptx=binary.ptx))
        arrays = [SimpleNamespace(ctypes=SimpleNamespace(data=pointer)) for pointer in numbers[:count]]
        emulate(source, words[count:-2], grid_x, *arrays)
