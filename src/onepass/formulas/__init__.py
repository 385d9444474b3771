"""Operators that no machine has, written once over the primitives that every machine has."""
