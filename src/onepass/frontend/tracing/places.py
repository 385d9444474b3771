"""Where a trace's real arrays live: all that differs between NumPy on the host and CuPy on a CUDA device.

Rules never see the difference. They are written for NumPy, and a place translates the few steps that touch real arrays.
"""

import importlib
import itertools
import sys
from collections.abc import Callable
from functools import cache, partial
from types import MethodDescriptorType, SimpleNamespace
from typing import Any

import numpy as np

from onepass.frontend import purity
from onepass.frontend.tracing.tape import Ref, Tape
from onepass.runtime import cuda
from onepass.runtime.device import HOST, Device

_WRITEABLE = 0x400
_CONVERTERS = (np.array, np.asarray, np.asanyarray)
_TWIN_MODULES = ("numpy", "numpy.linalg", "numpy.fft", "numpy.lib.stride_tricks", "scipy.special")


class Place:
    """The host."""

    device: Device = HOST
    module: Any = np
    array_type: type = np.ndarray

    def bring(self, tape: Tape, array: Ref) -> Ref:
        """An array that NumPy may have made, as one that lives here."""
        return array

    def fetch(self, tape: Tape, array: Ref, is_scalar: bool) -> Ref:
        """An array that lives here, as one that Python and NumPy can read."""
        return array

    def form_of(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """One of NumPy's or SciPy's functions or methods, for arrays that live here."""
        return function


class Cuda(Place):
    def __init__(self, number: int) -> None:
        cuda.gpu(number)  # It says so if anything is missing.
        self.module = sys.modules["cupy"]
        self.device, self.array_type = Device(number), self.module.ndarray

    def bring(self, tape: Tape, array: Ref) -> Ref:
        if type(array.value) is self.array_type:
            return array
        return tape.call(partial(self._there, self.module.asarray), array)

    def fetch(self, tape: Tape, array: Ref, is_scalar: bool) -> Ref:
        return tape.call(partial(_download, is_scalar), array)

    def form_of(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if isinstance(function, MethodDescriptorType):
            function = getattr(self.array_type, function.__name__)
        elif function in _CONVERTERS:
            function = partial(self._convert, getattr(self.module, function.__name__))
        elif purity.is_library_function(function) and not purity.is_dispatched(function):
            public = itertools.takewhile(lambda part: part[0] != "_", function.__module__.split("."))
            function = getattr(importlib.import_module(_twin_module(".".join(public))), function.__name__)
        return partial(self._there, function)

    def _there(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self.module.cuda.Device(self.device.cuda):
            return function(*args, **kwargs)

    def _convert(self, function: Callable[..., Any], source: Any, /, *args: Any, **kwargs: Any) -> Any:
        """CuPy takes a list of numbers or a list of its arrays, but no mixture."""
        if isinstance(source, list | tuple):
            source = [self._convert(self.module.asarray, item) for item in source]
        return function(source, *args, **kwargs)


ON_HOST = Place()


def is_cupy(value: Any) -> bool:
    return "cupy" in sys.modules and type(value) is getattr(sys.modules["cupy"], "ndarray", None)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_cupy(value)


def is_writeable(array: Any) -> bool:
    """CuPy has no read-only arrays. Reading the flag by name would warn of what np.broadcast_arrays has made."""
    return not isinstance(array, np.ndarray) or bool(array.flags.num & _WRITEABLE)


def may_share_memory(a: Any, b: Any, effort: Any = 0) -> bool:
    """As NumPy's function does. With no effort it compares only their bounds."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.may_share_memory(a, b, effort)
    if not (type(a) is type(b) and is_cupy(a) and sys.modules["cupy"].may_share_memory(a, b)):
        return False
    # CuPy compares only bounds. NumPy does better from addresses alone, but must never be made to read at these.
    return not effort or np.may_share_memory(_addresses(a), _addresses(b), effort)


def is_module_finder(function: Any) -> bool:
    return function is getattr(sys.modules.get("cupy"), "get_array_module", ON_HOST)


def numpy_twin(value: Any) -> Any:
    """The function that a trace calls in place of one of CuPy's, if there is one."""
    cupy = sys.modules.get("cupy")
    return cupy and _twins(cupy, "cupyx.scipy.special" in sys.modules).get(id(value))


@cache
def _twins(cupy: Any, with_scipy: bool) -> dict[int, Any]:
    twins = {}
    for name in _TWIN_MODULES:
        theirs, ours = (getattr(sys.modules.get(module), "__dict__", {}) for module in (_twin_module(name), name))
        for member in theirs.keys() & ours.keys():
            twin = ours[member]
            if theirs[member] is not twin and (isinstance(twin, np.ufunc) or purity.is_library_function(twin)):
                twins[id(theirs[member])] = twin
    return twins


def _twin_module(name: str) -> str:
    return name.replace("numpy", "cupy", 1) if name.startswith("numpy") else f"cupyx.{name}"


def _addresses(array: Any) -> Any:
    facts = {"shape": array.shape, "strides": array.strides, "typestr": f"|V{array.itemsize}", "version": 3}
    return SimpleNamespace(__array_interface__={**facts, "data": (array.data.ptr, True)})


def _download(is_scalar: bool, array: Any) -> Any:
    """Read-only, since a write would not reach the device."""
    copy = array.get(order="A")
    copy.flags.writeable = False
    return copy[()] if is_scalar else copy
