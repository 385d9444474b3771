"""`Graph` and `vertex_program`: code for one vertex, which expands to gathers and scatters over all of them."""

from onepass.frontend.graphs.graph import Graph
from onepass.frontend.graphs.program import vertex_program

__all__ = ["Graph", "vertex_program"]
