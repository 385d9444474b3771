"""The values of a vertex program. Each looks like the array of one vertex or edge, and holds those of all.

An operation is done once for each vertex while its operands lie at one end of the edges, and for each edge otherwise.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from onepass.frontend.arrays.varying import BINARY_OPERATORS, OTHER_OPERATORS
from onepass.frontend.graphs import batching
from onepass.frontend.graphs.batching import Batch
from onepass.frontend.tracing.trace import active
from onepass.frontend.trees import leaves
from onepass.ir.nodes import DType, Shape

_METHODS = """all any argmax argmin argsort astype copy cumprod cumsum dot max mean min prod ravel repeat round
    squeeze std sum swapaxes take var"""


@dataclass(frozen=True, slots=True, eq=False)
class End:
    """The sources or the destinations. The graph is read only when needed, since a trace guards every read."""

    graph: Any
    is_source: bool

    @property
    def ids(self) -> Any:
        return self.graph.src if self.is_source else self.graph.dst

    @property
    def count(self) -> int:
        return operator.index(self.graph.num_sources if self.is_source else self.graph.num_destinations)

    @property
    def degrees(self) -> Any:
        return self.graph.out_degrees if self.is_source else self.graph.in_degrees

    def where_linked(self, array: Any, otherwise: Any) -> Any:
        """The rows of those vertices that are at this end of some edge."""
        return np.where(Batch(self.degrees > 0).padded(array.ndim - 1), array, otherwise)


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    array: Any
    centre: End | None = None
    """For a value of each in-edge, the destinations; of each out-edge, the sources. None for one of the vertex."""
    end: End | None = None
    """If it is the same for all edges that share this end, the array has a row only for each vertex there."""
    is_filled: bool = False
    """Whether the vertices that no edge reads have been given the rows of one that some edge does."""

    @property
    def shape(self) -> Shape:
        return Batch(self.array).shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        dtype: DType = self.array.dtype
        return dtype

    @property
    def T(self) -> Any:
        return self.transpose()

    def transpose(self, *axes: Any) -> Any:
        return perform(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), {})

    def reshape(self, *shape: Any) -> Any:
        return perform(np.reshape, (self, shape[0] if len(shape) == 1 else shape), {})

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return perform(np.clip, (self, min, max), {})

    def flatten(self) -> Any:
        return perform(np.ravel, (self,), {})

    def lookup(self, table: Any) -> Value:
        """`table[self]` for a shared table, which NumPy gives no way to spell so."""
        if self.dtype.kind not in "iu":
            raise TypeError(f"lookup needs integers, not {self.dtype}")
        index = self.by_edge(self.centre) if self.centre else self.array
        return Value(batching.create(np.asarray, index, table)[index], self.centre)

    def by_edge(self, centre: End) -> Any:
        """The array, with a row for each edge."""
        end = self._end(centre)
        return self.array[end.ids] if end else self.array

    def by_vertex(self, end: End) -> Any:
        """The array, for work that stands in for work on each edge.

        A vertex with no edges has no part in that, yet `1 / degree` there would warn, or put NaN into a gradient.
        """
        trace = active.get(None)
        if self.is_filled or (trace and not trace.history()):
            return self.array
        return end.where_linked(self.array, self.array[end.ids[:1]])

    def _end(self, centre: End) -> End | None:
        if self.centre not in (None, centre):
            raise ValueError("values of in-edges and of out-edges cannot be mixed; aggregate one of them first")
        return self.end if self.centre else centre

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a scalar value")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[place] for place in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return perform(operator.getitem, (self, key), {})

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return perform(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return perform(function, args, kwargs)

    def __bool__(self) -> NoReturn:
        raise TypeError("Python cannot branch on a value that differs between vertices or edges; use np.where")

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "a value of a vertex program cannot become an array: join values with np.stack, "
            "and index a shared array with index.lookup(table)"
        )

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} for each {'edge' if self.centre else 'vertex'}>"


def perform(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """function(*args, **kwargs), or NotImplemented if there is no value among them."""
    values = [x for _, x in leaves([args, kwargs]) if isinstance(x, Value)]
    if not values:
        return NotImplemented
    if function in (np.shape, np.ndim, np.size):
        return function(np.broadcast_to(False, values[0].shape), *args[1:], **kwargs)
    if "out" in kwargs:
        raise TypeError("the values of a vertex program cannot be written to an array")
    rule = batching.rule_for(function)
    centre = next((x.centre for x in values if x.centre), None)
    ends = {x._end(centre) for x in values} if centre else set()
    end = ends.pop() if centre and len(ends) == 1 and len(centre.ids) else None

    def batched(x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(batched, x))
        if not isinstance(x, Value):
            return x
        return Batch(x.by_vertex(end) if end else x.by_edge(centre) if centre else x.array)

    result = rule(*batched(list(args)), **{name: batched(x) for name, x in kwargs.items()})
    if isinstance(result, list | tuple):
        return type(result)(Value(array, centre, end, is_filled=bool(end)) for array in result)
    return Value(result, centre, end, is_filled=bool(end))


def _method(function: Any, is_reflected: bool = False) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: perform(function, (*args, self) if is_reflected else (self, *args), kwargs)


for _name in _METHODS.split():
    setattr(Value, _name, _method(getattr(np, _name)))
for _name in [*BINARY_OPERATORS, *OTHER_OPERATORS, "matmul"]:
    setattr(Value, f"__{_name}__", _method(getattr(operator, f"__{_name}__")))
for _name in [*BINARY_OPERATORS, "matmul"]:
    setattr(Value, f"__r{_name}__", _method(getattr(operator, f"__{_name}__"), is_reflected=True))
