"""Runs a graph that is built by hand, with no front end."""

import onepass
from onepass.ir import build
from onepass.ir.graph import Graph, Result
from onepass.runtime.program import prepare


def graph_of(function, arrays):
    inputs = tuple(build.array(x.dtype, x.shape, [stride // x.itemsize for stride in x.strides]) for x in arrays)
    value = function(*inputs)
    return Graph(inputs, (Result(value, tuple(range(len(value.shape)))),))


def run_graph(function, arrays, backend):
    """`function` takes a node for each array, and gives a node."""
    with onepass.settings(backend=backend):
        return prepare(graph_of(function, arrays)).run(*arrays)[0]
