"""The rules that compile NumPy's operations, by subject."""
