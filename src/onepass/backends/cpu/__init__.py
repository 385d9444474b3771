"""Tile SSA to vector machine code, through llvmlite."""
