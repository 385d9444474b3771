"""Numbers that change from call to call, such as a learning rate or a step count, as variables of the replay.

Arithmetic on one is repeated among the guards, a comparison is guarded by its outcome, and a kernel takes it as an
argument. Any other use pins it: its value becomes a guard, as that of any other number is.
"""

import dis
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from onepass.frontend import purity
from onepass.frontend.arrays.array import Lazy, computed
from onepass.frontend.arrays.nesting import map_leaves
from onepass.frontend.tracing.tape import Ref, ScalarBits
from onepass.frontend.tracing.trace import abandon, active
from onepass.ir.nodes import DTYPES, Const, DType, Node

NUMBER_TYPES = frozenset([float, int, np.float64, np.float32])
BINARY_OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor"]
OTHER_OPERATORS = ["lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"]
_MOST_FORMULAS = 4096
# With a float array, these treat a Python number just as a NumPy scalar of the array's dtype.
_TAKE_ANY_SCALAR = frozenset(
    "add subtract multiply divide remainder maximum minimum less less_equal greater greater_equal".split()  # noqa: SIM905
)


class Varying:
    __slots__ = ("_constants", "_is_pinned", "ref")

    def __init__(self, ref: Ref) -> None:
        self.ref = ref
        self._is_pinned = False
        self._constants: dict[DType, Node] = {}

    def pinned(self) -> Any:
        if not self._is_pinned:
            self._is_pinned = True
            active.get().tape.require_equal(self.ref)
        return self.ref.value

    def constant(self, dtype: DType) -> Node:
        if dtype not in self._constants:
            tape = active.get().tape
            scalar = tape.read("{}({})", dtype.type(self.ref.value), tape.constant(dtype.type), self.ref)
            self._constants[dtype] = Node(Const(ScalarBits.of(scalar)), (), dtype, ())
        return self._constants[dtype]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__array_"):  # NumPy probes for the array interface, and goes on to __array__ without it.
            raise AttributeError(name)
        return getattr(self.pinned(), name)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(type(x) is Lazy for x in (*inputs, *kwargs.get("out", ()))):
            return NotImplemented
        if method == "__call__" and not kwargs and purity.is_known_ufunc(ufunc):
            return formula(ufunc, *inputs)
        return getattr(ufunc, method)(*pin(inputs), **pin(kwargs))


def formula(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a pure function of numbers, and have the replay do the same."""
    trace = active.get()
    is_free = any(type(x) is Varying and not x._is_pinned for x in args) and trace.tape.replayable
    if kwargs or not is_free or trace.formulas > _MOST_FORMULAS or not all(map(_is_number, args)):
        return function(*pin(args), **pin(kwargs))
    tape, trace.formulas = trace.tape, trace.formulas + 1
    operands = [x.ref if type(x) is Varying else tape.constant(x) for x in args]
    value = function(*[operand.value for operand in operands])
    ref = tape.read(f"{{}}({'{}, ' * len(operands)})", value, tape.constant(function), *operands)
    if type(value) not in NUMBER_TYPES:
        tape.require_equal(ref)
        return value
    tape.require("type({}) is {}", ref, tape.constant(type(value)))
    return Varying(ref)


def pin(value: Any) -> Any:
    """With real numbers in place of the varying ones, at any depth."""
    return map_leaves(_pin_leaf, value)


def _pin_leaf(value: Any) -> Any:
    if type(value) is dict:
        return {key: pin(item) for key, item in value.items()}
    return value.pinned() if type(value) is Varying else value


def as_operands(operation: str, args: Sequence[Any]) -> Any:
    """An operation's arguments, with a varying number as a scalar for the kernel where that means the same."""
    if operation == "assign" and type(args[2]) is Varying and _is_float(args[0].dtype):
        return args[0], pin(args[1]), computed(args[2].constant(args[0].dtype), ())
    if operation in _TAKE_ANY_SCALAR and len(args) == 2 and {*map(type, args)} == {Lazy, Varying}:
        array, number = args if type(args[0]) is Lazy else args[::-1]
        if array.dtype in DTYPES and _is_float(dtype := np.result_type(array.dtype, number.ref.value)):
            return [computed(number.constant(dtype), ()) if x is number else x for x in args]
    return pin(args)


def _is_float(dtype: DType) -> bool:
    return dtype.kind == "f" and dtype in DTYPES


def _is_number(value: Any) -> bool:
    return type(value) in (Varying, bool, int, float) or (isinstance(value, np.number) and purity.is_value(value))


def _is_traced_array(value: Any) -> bool:
    """A lazy array, or a wrapper of one."""
    return hasattr(type(value), "__array_function__") and not issubclass(type(value), np.ndarray | np.generic)


def _operator(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Varying, *other: Any) -> Any:
        if other and (_is_traced_array(other[0]) or (type(other[0]) is list and type(self.ref.value) is int)):
            return NotImplemented  # `items *= n` must reach the list itself.
        caller = sys._getframe(1)
        if function is operator.add and dis.opname[caller.f_code.co_code[caller.f_lasti]] != "BINARY_OP":
            abandon("a changing number is summed")  # Python 3.12 rounds differently if `sum` meets only floats.
        return formula(function, *other, self) if is_reflected else formula(function, self, *other)

    return method


def _conversion(convert: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: convert(self.pinned(), *pin(args), **kwargs)


def _members() -> Iterator[tuple[str, Callable[..., Any]]]:
    for name in BINARY_OPERATORS + OTHER_OPERATORS:
        yield f"__{name}__", _operator(getattr(operator, f"__{name}__"))
    for name in BINARY_OPERATORS:
        yield f"__r{name}__", _operator(getattr(operator, f"__{name}__"), is_reflected=True)
    yield "__bool__", _operator(bool)
    yield "__divmod__", _operator(divmod)
    conversions: Any = (int, float, complex, hash, round, format, str, repr, operator.index)
    for convert in (*conversions, math.floor, math.ceil, math.trunc):
        yield f"__{convert.__name__}__", _conversion(convert)
    yield "__array__", _conversion(lambda value, dtype=None, copy=None: np.array(value, dtype))


for _name, _member in _members():
    setattr(Varying, _name, _member)
