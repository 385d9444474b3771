"""The planner: from a graph to kernels, the buffers between them, and the reasons for each split."""
