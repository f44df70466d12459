"""Fast, accurate and differentiable numerical ops on NumPy arrays."""

# Imported here so that NumPy's and SciPy's own functions find their adjoints.
from nbops import linalg, random, special, testing
from nbops._jit import get_num_threads, set_num_threads
from nbops._version import __version__
from nbops.autodiff import custom_vjp, grad, hessian, hvp, jacobian, stop_gradient, value_and_grad, vjp

__all__ = [
    "__version__",
    "custom_vjp",
    "get_num_threads",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "linalg",
    "random",
    "set_num_threads",
    "special",
    "stop_gradient",
    "testing",
    "value_and_grad",
    "vjp",
]
