"""Functions that NumPy writes in Python over others that are compiled, so that its own code serves as the rule.

That code gives the installed version's dtypes, layouts and errors. It runs with stand-ins for the few functions that
NumPy does not dispatch. A function belongs here only if it neither reads values nor asks `isinstance(x, ndarray)`.
"""

from collections.abc import Callable
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from onepass.frontend.arrays import dispatch
from onepass.frontend.arrays.array import Lazy
from onepass.frontend.arrays.dispatch import Rule, rule
from onepass.frontend.errors import Declined

_CONVERTERS = (np.array, np.asarray, np.asanyarray)
_CREATORS = (np.zeros, np.empty, np.full, np.arange, np.indices, np.tri)

_VIEWS = """atleast_1d atleast_2d atleast_3d moveaxis rollaxis flip flipud fliplr split array_split hsplit vsplit dsplit
    unstack"""
_COMPUTATIONS = """append dstack diff trapezoid outer kron tril triu select polyval sinc angle isclose allclose
    array_equal nan_to_num isposinf isneginf iscomplex isreal fft.fftshift fft.ifftshift linalg.vector_norm
    linalg.matrix_norm linalg.outer linalg.cross linalg.diagonal linalg.trace linalg.vecdot linalg.matmul
    linalg.tensordot"""


def own_code(function: Any, is_view: bool = False) -> Rule:
    def implementation(*args: Any, **kwargs: Any) -> Any:
        if not is_view:
            _vet([*args, *kwargs.values()])
        return _with_stand_ins(getattr(function, "__wrapped__", function))(*args, **kwargs)

    return implementation


def _vet(argument: Any) -> None:
    if type(argument) in (list, tuple):
        for item in argument:
            _vet(item)
    elif type(argument) is Lazy and (argument.memory.value is None or not argument.size):
        raise Declined("kernels cannot read an operand")


@cache
def _with_stand_ins(function: FunctionType) -> FunctionType:
    copy = FunctionType(function.__code__, _Globals(function.__globals__), None, function.__defaults__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _stand_in(value: Any) -> Any:
    if isinstance(value, ModuleType) and value.__name__.startswith("numpy"):
        return _Module(value)
    if any(value is converter for converter in _CONVERTERS):
        return _converter(value)
    if any(value is creator for creator in _CREATORS):
        return lambda *args, **kwargs: dispatch.call(value, args, kwargs)
    is_helper = type(value) is FunctionType and value.__name__.startswith("_") and not value.__closure__
    return _with_stand_ins(value) if is_helper else value


def _converter(function: Callable[..., Any]) -> Callable[..., Any]:
    """Axes and other parameters must become real arrays, whose values Python can read."""

    def convert(*args: Any, **kwargs: Any) -> Any:
        return dispatch.call(function, args, kwargs) if dispatch.holds_lazy(args) else function(*args, **kwargs)

    return convert


class _Globals(dict[str, Any]):
    def __init__(self, original: dict[str, Any]) -> None:
        super().__init__(__builtins__=original["__builtins__"], __name__=original["__name__"])
        self._original = original

    def __missing__(self, name: str) -> Any:
        value = self[name] = _stand_in(self._original[name])
        return value


class _Module:
    def __init__(self, original: ModuleType) -> None:
        self._original = original

    def __getattr__(self, name: str) -> Any:
        value = vars(self)[name] = _stand_in(getattr(self._original, name))
        return value


def _register(names: str, is_view: bool) -> None:
    for name in names.split():
        module, _, last = name.rpartition(".")
        if function := getattr(getattr(np, module) if module else np, last, None):
            rule(function, keeps_subclass=not is_view)(own_code(function, is_view))


_register(_VIEWS, is_view=True)
_register(_COMPUTATIONS, is_view=False)
rule(type(np.mgrid).__getitem__)(own_code(type(np.mgrid).__getitem__))


@rule(np.gradient, keeps_subclass=True)
def gradient(f: Any, *spacings: Any, **options: Any) -> Any:
    if any(np.ndim(spacing) for spacing in spacings):
        raise Declined("NumPy reads the coordinates to see if they are evenly spaced")
    return own_code(np.gradient)(f, *spacings, **options)
