"""What is known about objects that are not the user's: which are plain values, and which calls have no effects."""

import builtins
import cmath
import collections
import functools
import itertools
import math
import operator
import sys
import typing
from collections.abc import Iterator
from types import BuiltinFunctionType, EllipsisType, FunctionType, NoneType, NotImplementedType
from typing import Any

import numpy as np

_F = typing.TypeVar("_F")


def _members(module: Any, names: str) -> Iterator[Any]:
    return (getattr(module, name) for name in names.split() if hasattr(module, name))


_VALUE_TYPES = frozenset([bool, int, float, complex, str, bytes, range, NoneType, EllipsisType, NotImplementedType])
_NUMPY_SCALARS = frozenset(np.sctypeDict.values()) - {np.void, np.object_}
_ABSTRACT_SCALARS = "generic number integer signedinteger unsignedinteger inexact floating complexfloating"
_INERT_CLASSES = frozenset(
    [
        *_VALUE_TYPES,
        *_NUMPY_SCALARS,
        *_members(builtins, "tuple list dict set frozenset slice object zip enumerate map filter reversed"),
        *_members(np, f"{_ABSTRACT_SCALARS} ndarray dtype finfo iinfo"),
        *_members(itertools, "accumulate chain combinations count islice pairwise permutations product repeat"),
        *_members(operator, "attrgetter itemgetter"),
        functools.partial,
    ]
)

# These touch their arguments only through special methods, which lazy arrays and proxies both answer.
_TRANSPARENT = {
    id(function): function
    for function in (
        *_members(builtins, "abs all any chr divmod format getattr iter len max min next ord pow repr round"),
        *_members(builtins, "setattr sorted sum"),
        *_members(operator, "abs add and_ eq floordiv ge getitem gt index invert le lt matmul mod mul ne neg not_"),
        *_members(operator, "or_ pos pow sub truediv xor"),
        *(function for module in (math, cmath) for name, function in vars(module).items() if name[0] != "_"),
        functools.reduce,
        np.s_,
        np.index_exp,
    )
}

_DISPATCHING_MODULES = ("numpy", "numpy.linalg", "numpy.fft", "numpy.lib.stride_tricks", "numpy.lib.scimath")
# Input and output, and answers that depend on addresses or on print options.
_IMPURE = frozenset(
    _members(np, "save savez savez_compressed savetxt shares_memory may_share_memory array2string array_repr array_str")
)
_PURE = {
    "numpy": """array asarray asanyarray ascontiguousarray asfortranarray asarray_chkfinite zeros ones empty full arange
        eye identity indices tri tril_indices triu_indices diag_indices bartlett blackman hamming hanning kaiser
        broadcast_shapes promote_types issubdtype isdtype""",
    "numpy.fft": "fftfreq rfftfreq",
    "scipy.linalg": """solve solve_triangular solve_banded inv pinv det norm lstsq cholesky cho_factor cho_solve lu
        lu_factor lu_solve qr svd svdvals eig eigh eigvals eigvalsh expm toeplitz""",
    "scipy.ndimage": """convolve convolve1d correlate correlate1d gaussian_filter gaussian_filter1d gaussian_laplace
        uniform_filter uniform_filter1d median_filter minimum_filter maximum_filter sobel prewitt laplace
        binary_dilation binary_erosion distance_transform_edt map_coordinates shift rotate zoom""",
    "scipy.signal": "convolve convolve2d correlate correlate2d fftconvolve lfilter filtfilt savgol_filter hilbert",
    "scipy.integrate": "trapezoid cumulative_trapezoid simpson",
    "scipy.spatial.distance": "cdist pdist squareform",
    "scipy.special": "logsumexp softmax log_softmax comb factorial",
}
_WRITERS = frozenset(
    [
        *_members(np, "copyto put place putmask put_along_axis fill_diagonal"),
        *_members(np.ndarray, "sort partition fill put"),
        *_members(
            operator, "setitem iadd isub imul itruediv ifloordiv imod ipow ilshift irshift iand ior ixor imatmul"
        ),
    ]
)
_LIBRARIES = {*sys.stdlib_module_names, "numpy", "scipy", "pandas", "torch", "cupy", "cupyx", "onepass"} - {"__main__"}


class _Bare(typing.NamedTuple):
    pass


_NAMED_TUPLE_MEMBERS = frozenset([*vars(_Bare), "__slotnames__", "__firstlineno__", "__static_attributes__"])
FIELD_GETTER = type(vars(collections.namedtuple("Pair", "first"))["first"])


def transparent(function: _F) -> _F:
    """Marks a function of our own that knows lazy arrays and proxies, so that traced code can be given it."""
    _TRANSPARENT[id(function)] = function
    return function


def is_value(value: Any) -> bool:
    """Whether it is immutable, and holds nothing else."""
    kind = type(value)
    return kind in _VALUE_TYPES or kind in _NUMPY_SCALARS or issubclass(kind, np.dtype) or _is_bfloat16(kind)


def is_inert_class(value: Any) -> bool:
    """Whether it is a class that can neither change nor have an effect."""
    if not issubclass(type(value), type):
        return False
    return (
        value in _INERT_CLASSES
        or _is_bfloat16(value)
        or (issubclass(value, BaseException) and value.__module__ == "builtins")
    )


def is_math_function(value: Any) -> bool:
    return isinstance(value, BuiltinFunctionType) and value.__self__ is math


def is_number_type(value: Any) -> bool:
    return type(value) is type and value in _NUMPY_SCALARS and issubclass(value, np.number | np.bool_)


def is_inert(value: Any) -> bool:
    """Whether traced code can be given the object itself, with its identity as the only guard."""
    kind = type(value)
    if kind is np.ufunc:
        return is_known_ufunc(value)
    return kind is object or id(value) in _TRANSPARENT or is_inert_class(value)


def is_known_ufunc(ufunc: np.ufunc) -> bool:
    """Whether it is NumPy's or SciPy's, and not just of the same name."""
    name = ufunc.__name__
    return vars(np).get(name) is ufunc or getattr(sys.modules.get("scipy.special"), name, None) is ufunc


def is_dispatched(function: Any) -> bool:
    """Whether NumPy offers its calls to __array_function__."""
    return type(function) is type(np.sum)


def is_library_function(function: Any) -> bool:
    """Whether its results depend on its arguments alone, and it changes nothing but those."""
    if is_dispatched(function):
        return function.__module__ in _DISPATCHING_MODULES and function not in _IMPURE
    name = getattr(function, "__name__", "") if isinstance(function, FunctionType | type(len)) else ""
    return any(
        getattr(sys.modules.get(module), name, None) is function
        for module in _modules_with_pure_function().get(name, ())
    )


def writes_first_argument(function: Any) -> bool:
    is_ufunc_method = isinstance(getattr(function, "__self__", None), np.ufunc)
    return function.__name__ == "at" if is_ufunc_method else function in _WRITERS


def is_users(function: FunctionType) -> bool:
    return not is_library_module(str(function.__globals__.get("__name__")))


def is_library_module(name: str) -> bool:
    return name.partition(".")[0] in _LIBRARIES and name != "onepass.demo"


def is_named_tuple(kind: type) -> bool:
    """Whether it is a named tuple with no code or data of the user's own."""
    if kind.__bases__ != (tuple,) or not hasattr(kind, "_fields"):
        return False
    return all(name in _NAMED_TUPLE_MEMBERS or type(member) is FIELD_GETTER for name, member in vars(kind).items())


def _is_bfloat16(kind: type) -> bool:
    return kind is getattr(sys.modules.get("ml_dtypes"), "bfloat16", None)


@functools.cache
def _modules_with_pure_function() -> dict[str, list[str]]:
    modules = collections.defaultdict(list)
    for module, names in _PURE.items():
        for name in names.split():
            modules[name].append(module)
    return dict(modules)
