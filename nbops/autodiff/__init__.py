"""Reverse-mode differentiation, to any order. Its public functions are in the `nbops` namespace."""

from nbops.autodiff.custom import custom_vjp
from nbops.autodiff.matrices import hessian, hvp, jacobian
from nbops.autodiff.reverse import grad, stop_gradient, value_and_grad, vjp

__all__ = ["custom_vjp", "grad", "hessian", "hvp", "jacobian", "stop_gradient", "value_and_grad", "vjp"]
