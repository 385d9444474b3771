"""Random NumPy programs, and the means to run, judge and shrink them. See docs/testing.md."""
