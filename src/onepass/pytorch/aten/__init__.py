"""What PyTorch's operators mean, over the IR's node kinds. Importing a module adds its rows to the table."""

from onepass.pytorch.aten import activations, indexing, pointwise, products, reductions, shapes

__all__ = ["activations", "indexing", "pointwise", "products", "reductions", "shapes"]
