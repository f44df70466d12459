"""The product of a cotangent and a partial derivative, in which a zero cotangent wins."""

import math

import numpy as np

from nbops._core.dispatch import Array
from nbops._core.inputs import unrepeated
from nbops._core.op import Gradients, Op, Wanted

# Below this size count_nonzero's cheap call beats the SIMD comparison.
_SMALL = 1024


def has_zero(g: Array) -> bool:
    if type(g) is np.ndarray and g.size > _SMALL:
        return bool((unrepeated(g) == 0).any())
    return np.count_nonzero(g) != getattr(g, "size", 1)


def _is_broadcast_one(g: np.ndarray, partial: Array) -> bool:
    """As the cotangent of a sum is, beside a partial that can stand for their product."""
    is_alike = type(partial) is np.ndarray and partial.shape == g.shape and partial.dtype == g.dtype
    return is_alike and not any(g.strides) and g.dtype.kind == "f" and g.flat[0] == 1


def _scale(g: Array, partial: Array, either: bool = False) -> Array:
    if type(g) is np.ndarray and g.size > _SMALL and _is_broadcast_one(g, partial):
        return np.broadcast_to(partial, g.shape)  # read-only, since it is the tape's or the user's
    product = g * partial
    if not (type(partial) is float and math.isfinite(partial)) and has_zero(g):
        product = np.where(g == 0, 0, product)
    return np.where(partial == 0, 0, product) if either and has_zero(partial) else product


def _scale_on_gpu(g: Array, partial: Array, either: bool = False) -> Array:
    """Asking whether there is a zero would make the host wait."""
    if type(partial) is float and math.isfinite(partial) and partial != 0:
        return g * partial
    return np.where((g == 0) | (partial == 0) if either else g == 0, 0, g * partial)


def _scale_adjoint(
    h: Array, out: Array, wanted: Wanted, g: Array, partial: Array, either: bool = False
) -> Gradients:
    # Still linear in g. Masking by where(g == 0) would make the Hessian of a square 0 at its root.
    # Here h travels forward, so a zero partial is what masked it on the way back, and wins too.
    return (
        scale(h, partial, either=True) if wanted[0] else None,
        scale(h, g, either=True) if wanted[1] else None,
    )


def _quotient(g: Array, divisor: Array) -> Array:
    return np.where(g == 0, 0, g / divisor) if has_zero(g) else g / divisor


def _quotient_adjoint(h: Array, out: Array, wanted: Wanted, g: Array, divisor: Array) -> Gradients:
    of_g = quotient(h, divisor)
    return of_g, scale(-of_g, out, either=True) if wanted[1] else None


#: `scale(g, partial)` is g · partial, but exactly 0 where g is 0, even if the partial is infinite or NaN.
#: With `either=True`, a zero partial wins too: for one that stands for "not selected".
scale = Op("scale", _scale, _scale_adjoint, family="elementwise", reads="inputs", cuda=_scale_on_gpu)
#: `scale(g, 1 / divisor)`, without the reciprocal, which overflows for a subnormal divisor.
quotient = Op(
    "quotient",
    _quotient,
    _quotient_adjoint,
    family="elementwise",
    cuda=lambda g, divisor: np.where(g == 0, 0, g / divisor),
)
