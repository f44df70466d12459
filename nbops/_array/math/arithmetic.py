"""The adjoints of NumPy's arithmetic, and of the parts of a complex number."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.math.ufunc_ops import adjoint_of, declare_slope, or_one, same_gradient
from nbops._core import (
    ELEMENTWISE,
    PYTHON_SCALARS,
    Array,
    Gradients,
    Numeric,
    Op,
    Wanted,
    as_array,
    has_zero,
    implements,
    is_device_array,
    is_wrapper,
    quotient,
    repeated,
    scale,
)
from nbops._core.scale import is_ordinary

adjoint_of(np.add, np.positive, reads="neither")(same_gradient)


@adjoint_of(np.subtract, reads="neither")
def _subtract_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, y: Array) -> Gradients:
    return g, _negated(g) if wanted[1] else None


@adjoint_of(np.negative, reads="neither")
def _negative_adjoint(g: Array, out: Array, wanted: Wanted, x: Array) -> Gradients:
    return (_negated(g),)


def _negated(g: Array) -> Array:
    """The cotangent of a sum stays one number."""
    is_one_number = type(g) is np.ndarray and g.size > 1 and not any(g.strides)
    return repeated(-g.flat[0], g.shape) if is_one_number else -g


@adjoint_of(np.multiply, reads="inputs")
def _multiply_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, y: Array) -> Gradients:
    if wanted[0] and wanted[1]:
        return scale(g, y), scale(g, x)
    constant = y if wanted[0] else x
    gradient = g * constant if is_ordinary(constant) else scale(g, constant, either=True)
    return gradient, gradient


@adjoint_of(np.divide, reads="both")
def _divide_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, y: Array) -> Gradients:
    if not is_wrapper(x) and not wanted[0] and (is_device_array(x) or has_zero(x)):
        g = np.where(x == 0, 0, g)  # a constant 0 stays 0, whatever divides it
    of_x = quotient(g, y)
    return of_x, scale(-of_x, out) if wanted[1] else None


@adjoint_of(np.remainder, np.fmod, reads="both")
def _remainder_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, y: Array) -> Gradients:
    return g, scale(g, np.rint((out - x) / y)) if wanted[1] else None


@adjoint_of(np.power, np.float_power, reads="both")
def _power_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, y: Array) -> Gradients:
    x = _promoted(x, out.dtype)
    if type(y) in PYTHON_SCALARS:
        return None if y == 0 else scale(g, 2 * x if y == 2 else y * x ** (y - 1)), None
    y = _promoted(y, out.dtype)
    # x**0 is constant, even at x = 0; and so is 0**y for y > 0.
    return (
        scale(g, y * x ** np.where((x == 0) & (y == 0), 0, y - 1)) if wanted[0] else None,
        scale(g, out * np.log(or_one(x))) if wanted[1] else None,
    )


def _promoted(x: Numeric, dtype: np.dtype) -> Array:
    x = as_array(x, "an operand")
    return x if x.dtype == dtype else x.astype(dtype)


@adjoint_of(np.hypot, reads="both", kink="cone")
def _hypot_adjoint(g: Array, out: Array, wanted: Wanted, *sides: Array) -> Gradients:
    return tuple(scale(g, side / or_one(out)) if want else None for want, side in zip(wanted, sides))


@adjoint_of(np.ldexp, reads="inputs")
def _ldexp_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, exponent: Array) -> Gradients:
    return np.ldexp(g, exponent), None


@adjoint_of(np.reciprocal, reads="both")
def _reciprocal_adjoint(g: Array, out: Array, wanted: Wanted, x: Array) -> Gradients:
    return (scale(-quotient(g, x), out),)


declare_slope(np.square, lambda x: 2 * x, "inputs")
declare_slope(np.sqrt, lambda y: 0.5 / y, "output")
declare_slope(np.cbrt, lambda y: 1 / (3 * np.square(y)), "output")
declare_slope(np.deg2rad, lambda x: math.pi / 180, "neither")
declare_slope(np.radians, lambda x: math.pi / 180, "neither")
declare_slope(np.rad2deg, lambda x: 180 / math.pi, "neither")
declare_slope(np.degrees, lambda x: 180 / math.pi, "neither")

# Complex cotangents follow JAX: a change dx in the input changes the loss by Re(gradient · dx).


@adjoint_of(np.conjugate, reads="neither")
def _conjugate_adjoint(g: Array, out: Array, wanted: Wanted, x: Array) -> Gradients:
    return (np.conjugate(g),)


def _imag_adjoint(g: Array, out: Array, wanted: Wanted, x: Array) -> Gradients:
    return (-1j * g if x.dtype.kind == "c" else None,)


_real = Op("real", np.real, same_gradient, signature=ELEMENTWISE, reads="neither")
_imag = Op("imag", np.imag, _imag_adjoint, signature=ELEMENTWISE, reads="neither")


@implements(np.real)
def real(val: ArrayLike) -> Array:
    val = as_array(val, "val")
    return _real(val) if val.dtype.kind == "c" else val


@implements(np.imag)
def imag(val: ArrayLike) -> Array:
    return _imag(as_array(val, "val"))


@implements(np.real_if_close)
def real_if_close(a: ArrayLike, tol: float = 100) -> Array:
    a = as_array(a, "a")
    is_close = a.dtype.kind == "c" and (abs(a.imag) < (tol * np.finfo(a.dtype).eps if tol > 1 else tol)).all()
    return real(a) if is_close else a


@implements(np.angle)
def angle(z: ArrayLike, deg: bool = False) -> Array:
    radians = np.arctan2(imag(z), real(z))
    return np.rad2deg(radians) if deg else radians


def conjugated(x: Array) -> Array:
    return np.conjugate(x) if x.dtype.kind == "c" else x


def squared_magnitude(x: Array) -> Array:
    """|x|², which unlike abs(x) ** 2 has the right second derivative at 0."""
    return np.square(x.real) + np.square(x.imag) if x.dtype.kind == "c" else np.square(x)


#: For an op with a kink at 0 and a smooth square, that square as a function of the op's input. Through the
#: kink, the chain rule would make the second derivative of abs(x) ** 2 or norm(x) ** 2 vanish at 0.
SQUARES: dict[object, Callable[[Array], Array]] = {}


def is_squaring(op: Op, inputs: Sequence[object]) -> bool:
    if op.name == "power":
        return type(inputs[1]) in (int, float) and inputs[1] == 2
    return op.name == "square" or (op.name == "multiply" and inputs[0] is inputs[1])
