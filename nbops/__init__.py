"""Fast, accurate and differentiable numerical ops on NumPy arrays."""

import sys as _sys

from nbops import distributions, indexing, linalg, numpy, operators, ragged, random, special, testing
from nbops._backend import get_num_threads, set_num_threads
from nbops._compiler import jit, scan
from nbops._config import show_config
from nbops._precompile import precompile
from nbops._version import __version__
from nbops.autodiff import (
    custom_vjp,
    grad,
    hessian,
    hvp,
    jacobian,
    jvp,
    ravel_pytree,
    stop_gradient,
    value_and_grad,
    vjp,
    vmap,
)
from nbops.interop import _numba  # noqa: F401  (it tells Numba the public names)

__all__ = [
    "__version__",
    "custom_vjp",
    "distributions",
    "get_num_threads",
    "grad",
    "hessian",
    "hvp",
    "indexing",
    "jacobian",
    "jit",
    "jvp",
    "linalg",
    "operators",
    "precompile",
    "ragged",
    "random",
    "ravel_pytree",
    "scan",
    "set_num_threads",
    "show_config",
    "special",
    "stop_gradient",
    "testing",
    "value_and_grad",
    "vjp",
    "vmap",
]

# A pickle names a function or a class by its module, and must outlive any move of the private ones.
for _package in (_sys.modules[__name__], distributions, indexing, linalg, operators, ragged, special, numpy):
    _private = ("nbops._", "nbops.autodiff.", f"{_package.__name__}._")
    for _public in map(vars(_package).get, _package.__all__):
        if getattr(_public, "__module__", "").startswith(_private):
            _public.__module__ = _package.__name__
