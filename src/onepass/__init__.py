"""A fusion compiler for NumPy: the same answer from far fewer passes over memory."""
