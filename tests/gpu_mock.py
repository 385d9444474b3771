"""CuPy on host memory, with its habits: it refuses NumPy's arrays, has no scalars, and lets indices wrap around.

A launch is decoded as the driver would decode it, by the signature in the PTX, and run under Triton's interpreter.
`calls` lists allocations, launches, uploads, library calls and waits for the device.
"""

import ctypes
import functools
import operator
import re
import sys
import threading
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import numpy as np

from onepass.backends.gpu.emulator import emulate

OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul"
METHODS = "all any argmax argmin argsort astype clip copy cumsum dot flatten max mean min prod sort std sum take var"
VIEWS = "diagonal ravel reshape squeeze swapaxes transpose view"
MISSING = {"insert", "geomspace", "block", "errstate", "memmap"}


def mock():
    return sys.modules["cupy"]


class Pointer:
    def __init__(self, memory, offset=0):
        """`memory` is a whole allocation."""
        self.memory, self.offset, self.ptr, self.device_id = memory, offset, memory.ptr + offset, memory.device_id

    def __add__(self, offset):
        return Pointer(self.memory, self.offset + offset)


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id):
        self.ptr, self.owner, self.device_id = ptr, owner, device_id
        self.bytes = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(ptr))


class Array:
    __array_priority__ = 100

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        self.data = memptr or mock().cuda.alloc(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        self.host = np.ndarray(shape, dtype, self.data.memory.bytes, self.data.offset, strides)
        self.base = None

    @property
    def flags(self):
        c, f = self.host.flags.c_contiguous, self.host.flags.f_contiguous
        return SimpleNamespace(c_contiguous=c, f_contiguous=f, owndata=self.base is None)

    def get(self, order="C"):
        mock().calls.append("wait")
        return self.host.copy(order)

    def __len__(self):
        return len(self.host)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return on_device(getattr(ufunc, method), *inputs, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        try:
            twin = functools.reduce(getattr, [*function.__module__.split(".")[1:], function.__name__], mock())
        except AttributeError:
            return NotImplemented
        return twin(*args, **kwargs)

    def __getitem__(self, key):
        items = key if isinstance(key, tuple) else (key,)
        if type(key) is Array and key.dtype.kind in "iu":
            return on_device(functools.partial(np.take, axis=0, mode="wrap"), self, key)
        is_basic = not any(isinstance(item, Array | list) or item is ... for item in items)
        return on_device(operator.getitem, self, (*items, ...) if is_basic else key)

    def __setitem__(self, key, value):
        on_device(operator.setitem, self, key, value)

    def __dlpack_device__(self):
        return 2, self.data.device_id


def _install():
    for name in ("shape", "strides", "dtype", "ndim", "size", "itemsize", "nbytes"):
        setattr(Array, name, property(operator.attrgetter(f"host.{name}")))
    for name in ("T", "real", "imag"):
        setattr(Array, name, property(functools.partial(on_device, operator.attrgetter(name))))
    binary = [f"__{side}{name}__" for name in OPERATORS.split() for side in ("", "r", "i")]
    others = [f"__{name}__" for name in "lt le gt ge eq ne neg abs invert".split()]  # noqa: SIM905
    for name in (*binary, *others, *METHODS.split(), *VIEWS.split()):
        setattr(Array, name, twin_of(getattr(np.ndarray, name)))
    for name in ("__bool__", "__int__", "__float__", "__str__", "item", "tolist"):
        setattr(Array, name, lambda self, name=name: getattr(self.get(), name)())


def twin_of(function):
    return lambda *args, **kwargs: on_device(function, *args, **kwargs)


def on_device(function, *args, **kwargs):
    """NumPy's answer, as arrays of the mock that share memory as NumPy's do."""
    operands = []

    def inward(value):
        if isinstance(value, np.ndarray):
            raise TypeError(f"Unsupported type {type(value)}")
        if type(value) is Array:
            operands.append(value)
            return value.host
        return type(value)(map(inward, value)) if type(value) in (list, tuple) else value

    def outward(value):
        if isinstance(value, list | tuple):
            return getattr(value, "_make", type(value))(map(outward, value))
        if not isinstance(value, np.ndarray | np.generic):
            return value
        for x in operands:
            if value is x.host:
                return x
            if isinstance(value, np.ndarray) and 0 <= value.ctypes.data - x.data.memory.ptr < len(x.data.memory.bytes):
                view = Array(value.shape, value.dtype, x.data + (value.ctypes.data - x.data.ptr), value.strides)
                view.base = x
                return view
        mock().calls.append("library")
        return copy_of(value)

    args, kwargs = inward(args), {name: inward(value) for name, value in kwargs.items()}
    if len({x.data.device_id for x in operands}) > 1:
        raise ValueError("The device where the array resides is different from the current device")
    return outward(function(*args, **kwargs))


def copy_of(host):
    dense = np.array(host, order="K")
    array = Array(dense.shape, dense.dtype, strides=dense.strides)
    array.host[...] = dense
    return array


class Stream:
    def __init__(self, ptr=None):
        self.ptr = ptr or id(self)

    def __enter__(self):
        self._outer, mock().stream = mock().stream, self.ptr
        return self

    def __exit__(self, *_):
        mock().stream = self._outer


def module_like(original, name):
    module = ModuleType(name)
    for member, value in vars(original).items():
        if member[0] != "_" and member not in MISSING and not isinstance(value, ModuleType):
            setattr(module, member, twin_of(value) if callable(value) and not isinstance(value, type) else value)
    return module


class MockCupy(ModuleType):
    def __init__(self, capability="90"):
        super().__init__("cupy")
        vars(self).update({k: v for k, v in vars(module_like(np, "cupy")).items() if not hasattr(MockCupy, k)})
        self.linalg, self.fft = module_like(np.linalg, "cupy.linalg"), module_like(np.fft, "cupy.fft")
        self.lib = SimpleNamespace(stride_tricks=module_like(np.lib.stride_tricks, "cupy.lib.stride_tricks"))
        self.calls, self.launches, self.binaries = [], [], {}
        self.stream, self._functions, self._thread, self._allocator = 0, [None], threading.local(), None
        mock = self

        class Device:
            mem_info = 1 << 30, 1 << 30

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

        def asarray(source, dtype=None, **options):
            if type(source) is Array or (isinstance(source, list) and source and type(source[0]) is Array):
                return on_device(np.asarray, source, dtype, **options)
            self.calls.append("upload")
            return copy_of(np.asarray(source, dtype, **options))

        self.ndarray, self.asarray, self.asnumpy = Array, asarray, lambda x: x.get()
        self.array = lambda *args, **kwargs: asarray(*args, **kwargs).copy("K")
        self.may_share_memory = lambda a, b: np.may_share_memory(a.host, b.host)
        self.from_dlpack = lambda x: x.__dlpack__(stream=self.stream)[...]
        self.get_array_module = lambda *args: self if Array in map(type, args) else np
        self.cuda = SimpleNamespace(
            Device=Device,
            Module=Module,
            Stream=Stream,
            ExternalStream=Stream,
            MemoryPointer=Pointer,
            UnownedMemory=UnownedMemory,
            alloc=self.alloc,
            using_allocator=self.using_allocator,
            get_current_stream=lambda: SimpleNamespace(ptr=self.stream, synchronize=lambda: None),
            runtime=SimpleNamespace(getDevice=self.get_device, setDevice=self.set_device),
            driver=SimpleNamespace(launchKernel=self.launch_kernel),
        )

    def get_device(self):
        return getattr(self._thread, "context", 0)

    def set_device(self, number):
        self._thread.context = number

    def alloc(self, size):
        if self._allocator:
            return self._allocator(size)
        self.calls.append("allocate")
        memory = np.full(size + 257, 0xA5, np.uint8)
        start = memory.ctypes.data - memory.ctypes.data % -256
        return Pointer(UnownedMemory(start, size + 1, memory, self.get_device()))

    @contextmanager
    def using_allocator(self, allocator):
        outer, self._allocator = self._allocator, allocator
        try:
            yield
        finally:
            self._allocator = outer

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


_install()
