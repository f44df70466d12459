"""Differentiation to any order, and `vmap`. The public functions are in the `nbops` namespace."""

from nbops.autodiff.batching import vmap
from nbops.autodiff.custom import custom_vjp
from nbops.autodiff.flat import ravel_pytree
from nbops.autodiff.forward import jvp
from nbops.autodiff.matrices import hessian, hvp, jacobian
from nbops.autodiff.reverse import grad, stop_gradient, value_and_grad, vjp

__all__ = [
    "custom_vjp",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "ravel_pytree",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
]
