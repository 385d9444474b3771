"""Vertex programs on CUDA arrays: those of a mock, and real ones where there is a GPU."""
# ruff: noqa: F811

import pytest

pytest.importorskip("triton")

from fusing import assert_agree
from gpu_fixtures import cupy, forget_devices, mock, real  # noqa: F401
from test_vertex_programs import attend, attention_features, gat, looped_attention, random_graph

from onepass import Graph, vertex_program


def test_a_graph_of_cuda_arrays(cupy):
    host, nodes = random_graph(9, 30), attention_features(9)
    graph = Graph(cupy.asarray(host.src), cupy.asarray(host.dst), 9).remove_edges([3]).add_edges([0], [1])
    on_device, wanted = {name: cupy.asarray(x) for name, x in nodes.items()}, host.remove_edges([3]).add_edges([0], [1])
    for program in (gat, gat, gat.function):
        assert_agree(program(graph, nodes=on_device).get(), looped_attention(wanted, **nodes))
    with pytest.raises(TypeError, match="move them to one device"):
        vertex_program(attend)(host, nodes=on_device)
