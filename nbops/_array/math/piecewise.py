"""Elementwise functions with kinks and steps: sign, rounding, extrema and selection."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.math.arithmetic import SQUARES, conjugated, squared_magnitude
from nbops._array.math.ufunc_ops import adjoint_of, no_gradient, or_one
from nbops._array.protocols import Out, deliver
from nbops._array.raw import WORDS
from nbops._core import (
    ELEMENTWISE,
    NUMPY_RULES,
    Array,
    Gradients,
    Op,
    Wanted,
    as_array,
    as_operand,
    dtype_of,
    implements,
    quotient,
    scale,
    untraced,
)

adjoint_of(np.floor, np.ceil, np.trunc, np.rint, np.floor_divide, reads="neither")(no_gradient)
# With fewer elements, `np.where` is done sooner.
_FEWEST_MASKED = 2000
_round = Op("round", np.round, no_gradient, signature=ELEMENTWISE, reads="neither")


@implements(np.round, np.around)
def round_(a: ArrayLike, decimals: int = 0, out: Out = None) -> Array:
    return deliver(_round(as_array(a, "a"), decimals=decimals), out)


@implements(np.fix)
def fix(x: ArrayLike, out: Out = None) -> Array:
    return deliver(np.trunc(as_array(x, "x")), out)


@implements(np.divmod)
def divmod_(x: Array, y: Array) -> tuple[Array, Array]:
    return np.floor_divide(x, y), np.remainder(x, y)


@implements(np.modf)
def modf(x: Array) -> tuple[Array, Array]:
    return np.fmod(where(np.isinf(x), 0, x), 1), np.trunc(x)


@implements(np.frexp)
def frexp(x: Array) -> tuple[Array, Array]:
    exponent = np.frexp(untraced(x))[1]
    return np.ldexp(x, -exponent), exponent


@adjoint_of(np.absolute, np.fabs, reads="inputs", kink="absolute")
def _absolute_adjoint(g: Array, out: Array, wanted: Wanted, x: Array) -> Gradients:
    return (scale(g, conjugated(np.sign(x)), either=True),)


SQUARES.update({NUMPY_RULES[np.absolute]: squared_magnitude, NUMPY_RULES[np.fabs]: squared_magnitude})


@adjoint_of(np.sign, reads="both")
def _sign_adjoint(g: Array, out: Array, wanted: Wanted, x: Array) -> Gradients:
    # A complex sign turns with its argument: d sign = i · sign · Im(dx / x).
    return (quotient(1j * scale(g, out).imag, or_one(x)) if x.dtype.kind == "c" else None,)


@adjoint_of(np.copysign, reads="both", kink="absolute")
def _copysign_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, sign: Array) -> Gradients:
    return np.where(np.signbit(out) == np.signbit(x), g, -g) if wanted[0] else None, None


@adjoint_of(np.heaviside, reads="inputs")
def _heaviside_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, at_zero: Array) -> Gradients:
    return None, np.where(x == 0, g, 0) if wanted[1] else None


def is_extremum(x: Array, extremum: Array) -> Array:
    """Where `x` is what a minimum or maximum chose, which may be a NaN."""
    return (x == extremum) | ((x != x) & (extremum != extremum))


@adjoint_of(np.maximum, np.fmax, reads="both", kink="maximum")
@adjoint_of(np.minimum, np.fmin, reads="both", kink="minimum")
def _extremum_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, y: Array) -> Gradients:
    chosen = is_extremum(x, out), is_extremum(y, out)
    share = np.where(chosen[0] & chosen[1], g / 2, g)
    return tuple(np.where(mask, share, 0) if want else None for want, mask in zip(wanted, chosen))


@implements(np.clip)
def clip(
    a: ArrayLike,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
    out: Out = None,
    *,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
    **options: Any,
) -> Array:
    if (min is not None or max is not None) and (a_min is not None or a_max is not None):
        raise ValueError("clip takes min and max, or a_min and a_max, not both")
    clipped = as_operand(a, "a")
    for extremum, bound in ((np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)):
        if bound is not None:
            clipped = extremum(clipped, as_operand(bound, "a bound"))
    return np.positive(clipped, out=out, **options) if clipped is a or out is not None or options else clipped


def _where_adjoint(g: Array, out: Array, wanted: Wanted, condition: Array, x: Array, y: Array) -> Gradients:
    return (
        None,
        select(condition, g, 0) if wanted[1] else None,
        select(condition, 0, g) if wanted[2] else None,
    )


def _select(condition: Array, x: Any, y: Any) -> Array:
    """`np.where` branches on each element. Against 0, a product of the bits is five times as fast."""
    kept, other = (x, y) if type(x) is np.ndarray else (y, x)
    is_zero = (type(other) is int or type(other) is float) and other == 0 and math.copysign(1, other) > 0
    is_large = type(kept) is type(condition) is np.ndarray and kept.size > _FEWEST_MASKED
    if is_zero and is_large and kept.dtype.char in "fd" and kept.dtype.isnative and condition.dtype == bool:
        bits = kept.view(WORDS[kept.itemsize])
        return (bits * (condition if kept is x else ~condition)).view(kept.dtype)
    return np.where(condition, x, y)


select = Op("where", _select, _where_adjoint, signature=ELEMENTWISE, reads="inputs")


@implements(np.where)
def where(condition: ArrayLike, /, *choices: ArrayLike) -> Array:
    condition = untraced(as_array(condition, "condition"))
    if len(choices) != 2:
        return np.where(condition, *choices)
    return select(condition, as_operand(choices[0], "x"), as_operand(choices[1], "y"))


@implements(np.select)
def first_that_holds(condlist: Any, choicelist: Any, default: ArrayLike = 0) -> Array:
    conditions = [as_array(x, "a condition") for x in condlist]
    *choices, chosen = (as_operand(x, "a choice") for x in (*choicelist, default))
    if not conditions or len(conditions) != len(choices):
        raise ValueError(
            f"select needs a choice for each condition, not {len(choices)} for {len(conditions)}"
        )
    chosen = as_array(chosen, "default").astype(
        np.result_type(*map(dtype_of, (*choices, chosen))), copy=False
    )
    for condition, choice in zip(conditions[::-1], choices[::-1]):
        if condition.dtype != bool:
            raise TypeError(f"each condition must hold booleans, not {condition.dtype}")
        chosen = select(condition, choice, chosen)
    return chosen


@implements(np.nan_to_num)
def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Array:
    x = as_array(x, "x")
    if x.dtype.kind == "c":
        real, imag = (nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag))
        cleaned = real + 1j * imag
    else:
        cleaned, largest = x, np.finfo(x.dtype).max
        replacements = (np.isnan, nan, 0), (np.isposinf, posinf, largest), (np.isneginf, neginf, -largest)
        for is_replaced, given, default in replacements:
            value = as_array(default if given is None else given, "a value").astype(x.dtype)
            cleaned = where(is_replaced(x), value, cleaned)
    return deliver(cleaned, None if copy else x) if x.ndim else cleaned[()]
