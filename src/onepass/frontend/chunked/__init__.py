"""Dask arrays. A function's graph is cut into sweeps, each of which is one task for each block of a grid.

Only `arguments` may be imported without Dask.
"""
