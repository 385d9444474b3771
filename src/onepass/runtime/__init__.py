"""Threads, buffers, caches and launching: from a graph and arrays to arrays."""
