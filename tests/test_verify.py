"""An ill-formed graph is an error that names the fault."""

import numpy as np
import pytest

from onepass.ir import build, combiners
from onepass.ir.graph import Graph, Result, Update
from onepass.ir.nodes import Input, Node
from onepass.ir.operators import OPERATORS
from onepass.ir.verify import IllFormed, verify

F64 = np.dtype(np.float64)
X, I = build.array(F64, (4, 5), (5, 1)), build.array(np.dtype(np.int32), (4, 5), (5, 1))  # noqa: E741
RANK_AGAINST_STRIDES = Node(Input((1,)), (), F64, (4, 5))


@pytest.mark.parametrize(
    ("value", "fault"),
    [
        (build.array(F64, (3,), (1,)), "unknown argument"),
        (build.reduce(combiners.of_ufunc("add", F64), [X], [2]), "axis out of range"),
        (build.reduce(combiners.of_ufunc("add", F64), [I], [0]), "unfit dtypes"),
        (build.apply(OPERATORS["add"], X, I), "unfit dtypes for add"),
        (build.apply(OPERATORS["exp"], I), "unfit dtypes for exp"),
        (build.apply(OPERATORS["exp"], X, X), "takes 1 operands"),
        (build.select(X, [range(4), range(1, 6)]), "reads outside"),
        (build.splice(X, [range(2), range(5)], X), "does not fit"),
        (build.gather(X, I), "unfit dtype for an index"),
    ],
)
def test_a_bad_node(value, fault):
    with pytest.raises(IllFormed, match=fault):
        verify(Graph((X, I), (Result(value, tuple(range(len(value.shape)))),)))


@pytest.mark.parametrize(
    ("graph", "fault"),
    [
        (Graph((RANK_AGAINST_STRIDES,), ()), "1 strides for rank 2"),
        (Graph((X,), (Result(X, (0, 0)),)), "not an order"),
        (Graph((X, I), (), (Update(X, I),)), "cannot update"),
        (Graph((X,), (), checks=(X,)), "scalar bool"),
    ],
)
def test_a_bad_graph(graph, fault):
    with pytest.raises(IllFormed, match=fault):
        verify(graph)
