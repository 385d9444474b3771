"""`grad`, `value_and_grad` and `vjp`: the derivative pass, carried across evaluations."""

from onepass.frontend.gradients.transforms import grad, value_and_grad, vjp

__all__ = ["grad", "value_and_grad", "vjp"]
