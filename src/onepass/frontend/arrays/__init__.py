"""The arrays and numbers that traced code holds, and the way from an operation to its rule or to a library call."""
