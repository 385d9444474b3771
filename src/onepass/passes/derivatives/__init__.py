"""Reverse-mode derivatives. The backward program is made of ordinary nodes, so it is fused like any other."""

from onepass.passes.derivatives.algebra import NotDifferentiable, is_inexact, total, wide
from onepass.passes.derivatives.sweep import pull_back, varies_with

__all__ = ["NotDifferentiable", "is_inexact", "pull_back", "total", "varies_with", "wide"]
