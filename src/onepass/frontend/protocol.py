"""How Python and NumPy reach the rules: the operators, methods and conversions of a lazy array."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from onepass.frontend import purity
from onepass.frontend.arrays import dispatch, selection
from onepass.frontend.arrays.array import Lazy, decide, reveal, type_of
from onepass.frontend.arrays.dispatch import RULES, Rule, perform
from onepass.frontend.rules import (  # noqa: F401  Importing one registers its rules.
    arranging,
    convolutions,
    creation,
    einsum,
    elementwise,
    filtered,
    filters,
    grids,
    histograms,
    lookup,
    numpy_code,
    products,
    reductions,
    scans,
    scatters,
    segments,
    shaping,
    statistics,
)
from onepass.frontend.tracing.trace import abandon, active
from onepass.frontend.tracing.windows import c_order

_ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "matmul": np.matmul,
}
_COMPARISONS: dict[str, np.ufunc] = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
_UNARY: dict[str, np.ufunc] = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
CONVERSIONS: dict[str, Callable[..., Any]] = {
    "__bool__": bool,
    "__int__": int,
    "__float__": float,
    "__complex__": complex,
    "__index__": operator.index,
    "__hash__": hash,
    "__round__": round,
    "__floor__": math.floor,
    "__ceil__": math.ceil,
    "__trunc__": math.trunc,
    "__format__": format,
    "__str__": str,
    "__repr__": repr,
    "__contains__": operator.contains,
}
_UFUNC_METHODS: dict[str, Rule] = {
    "reduce": reductions.reduce,
    "outer": elementwise.outer,
    "accumulate": scans.accumulate,
    "at": scatters.at,
    "reduceat": segments.reduceat,
}
_METHODS = """all any argmax argmin argpartition argsort astype choose clip compress conj conjugate copy cumprod cumsum
    diagonal dot fill flatten max mean min nonzero partition prod put ravel repeat reshape round searchsorted sort
    squeeze std sum swapaxes take trace transpose var view"""
READERS = ("item", "tolist", "tobytes", "is_integer")
_ATTRIBUTES: dict[str, Any] = {"T": np.transpose, "mT": np.matrix_transpose, "real": np.real, "imag": np.imag}


@dataclass(frozen=True, slots=True)
class Flags:
    c_contiguous: bool
    f_contiguous: bool

    @property
    def contiguous(self) -> bool:
        return self.c_contiguous

    def __getattr__(self, name: str) -> Any:
        abandon(f"it uses an array's .flags.{name}")


def _array_ufunc(self: Lazy, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if method == "__call__":
        return perform(ufunc.__name__, elementwise.rule_for(ufunc, ufunc), ufunc, inputs, kwargs)
    return perform(f"{ufunc.__name__}.{method}", _method_rule(ufunc, method), getattr(ufunc, method), inputs, kwargs)


@lru_cache(maxsize=512)
def _method_rule(ufunc: np.ufunc, method: str) -> Rule | None:
    """The same object each time, since `dispatch` remembers which arguments a rule accepts."""
    return partial(_UFUNC_METHODS[method], ufunc) if method in _UFUNC_METHODS else None


def _array_function(self: Lazy, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if not purity.is_library_function(function):
        abandon(f"it calls {function.__name__}, which may have effects")
    return dispatch.call(function, args, kwargs)


def _array(self: Lazy, dtype: Any = None, copy: bool | None = None) -> Any:
    """For C code that NumPy does not dispatch, such as np.float32(x)."""
    real = reveal(self)
    array = np.array(real, dtype, copy=copy)
    if not self.is_scalar and np.may_share_memory(array, real):
        self.memory.shared = True
        array = array.view()
        array.flags.writeable = False
    return array


def _operator(ufunc: np.ufunc, spelling: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    name, implementation = ufunc.__name__, elementwise.rule_for(ufunc, spelling)

    def method(self: Lazy, *other: Any) -> Any:
        if self.is_scalar and other and isinstance(other[0], list | tuple):  # It may be a count: [0] * n.
            return spelling(*other, reveal(self)) if reflected else spelling(reveal(self), *other)
        return perform(name, implementation, spelling, (*other, self) if reflected else (self, *other), {})

    return method


def _in_place(ufunc: np.ufunc, spelling: Callable[..., Any]) -> Callable[..., Any]:
    def implementation(x: Lazy, other: Any) -> Any:
        return elementwise.rule_for(ufunc, spelling)(x, other, out=x)

    def method(self: Lazy, other: Any) -> Any:
        return (
            NotImplemented if self.is_scalar else perform(ufunc.__name__, implementation, spelling, (self, other), {})
        )

    return method


def _method(name: str) -> Callable[..., Any]:
    function = getattr(np.ndarray, name)

    def method(self: Lazy, *args: Any, **kwargs: Any) -> Any:
        original = getattr(self.dtype.type, name) if self.is_scalar else function
        return perform(name, RULES.get(function), original, (self, *args), kwargs)

    return method


def _attribute(name: str, function: Any) -> property:
    fetch = operator.attrgetter(name)

    def get(self: Lazy) -> Any:
        return perform(function.__name__, RULES.get(function), fetch, (self,), {})

    def assign(self: Lazy, value: Any) -> None:
        if self.is_scalar or name not in ("real", "imag"):
            abandon(f"it sets an array's .{name}")
        get(self)[...] = value

    return property(get, assign)


def _conversion(convert: Callable[..., Any]) -> Callable[..., Any]:
    if convert in (bool, int, operator.index):
        return lambda self: decide(convert, self)
    return lambda self, *args: convert(reveal(self, as_floats=convert in (float, complex)), *args)


def _reader(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(reveal(self), name)(*args, **kwargs)


def _length(self: Lazy) -> int:
    if not self.shape:
        raise TypeError("len() of unsized object")
    return self.shape[0]


def _rows(self: Any) -> Iterator[Any]:
    return (self[row] for row in range(_length(self)))


def _flags(self: Lazy) -> Flags:
    return Flags(*(self.window.is_dense(c_order(self.ndim)[::step], self.itemsize) for step in (1, -1)))


def _unknown_attribute(self: Lazy, name: str) -> Any:
    if name in ("memory", "window"):
        selection.resolve([self])
        return getattr(self, name)
    if name == "flush" and type_of(self) is np.memmap and self.memory.origin:
        return lambda: active.get().borrowed.flush(self.memory)
    # NumPy probes for the array interface, and goes on to __array__ without it.
    if hasattr(type_of(self), name) and not name.startswith("__array_"):
        abandon(f"it uses an array's .{name}")
    raise AttributeError(name)


def _members() -> Iterator[tuple[str, Any]]:
    yield "__array_ufunc__", _array_ufunc
    yield "__array_function__", _array_function
    yield "__array__", _array
    yield "__getattr__", _unknown_attribute
    yield "__len__", _length
    yield "__iter__", _rows
    yield "__getitem__", lambda self, key: perform("index", filters.getitem, operator.getitem, (self, key), {})
    yield "__setitem__", lambda *args: perform("assign", filters.setitem, operator.setitem, args, {})
    yield "__divmod__", _operator(np.divmod, divmod)
    yield "__rdivmod__", _operator(np.divmod, divmod, reflected=True)
    yield "flags", property(_flags)
    for name, ufunc in (_ARITHMETIC | _COMPARISONS | _UNARY).items():
        yield f"__{name}__", _operator(ufunc, getattr(operator, f"__{name}__"))
    for name, ufunc in _ARITHMETIC.items():
        yield f"__r{name}__", _operator(ufunc, getattr(operator, f"__{name}__"), reflected=True)
        yield f"__i{name}__", _in_place(ufunc, getattr(operator, f"__i{name}__"))
    yield from ((name, _method(name)) for name in _METHODS.split())
    yield from ((name, _reader(name)) for name in READERS)
    yield from ((name, _attribute(name, function)) for name, function in _ATTRIBUTES.items())
    yield from ((name, _conversion(convert)) for name, convert in CONVERSIONS.items())


def install() -> None:
    for name, member in _members():
        setattr(Lazy, name, member)
