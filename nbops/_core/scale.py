"""The product of a cotangent and a partial derivative, in which a zero cotangent wins.

That is right for a mask and for saturation, and wrong at a pole. So each win over an inf or a NaN is
reported to the running backward pass, and `autodiff.poles` tells which it was.
"""

import math
from contextvars import ContextVar
from typing import Any

import numpy as np

from nbops._core.dispatch import ARRAY_TYPES, Array, is_device_array, is_staged
from nbops._core.inputs import repeated, unrepeated
from nbops._core.op import Gradients, Op, Wanted, all_members, untraced
from nbops._core.signature import ELEMENTWISE

# Below this size, the cheapest call beats the fastest loop.
_SMALL = 1024

#: A clash is a zero cotangent times an inf or a NaN. The backward pass collects their masks in this list.
CLASHES: ContextVar[list[Array] | None] = ContextVar("clashes", default=None)


def has_zero(g: Array) -> bool:
    if type(g) is np.ndarray and g.size > _SMALL:
        return bool((unrepeated(g) == 0).any())
    if type(g) in ARRAY_TYPES:
        g = all_members(g)
    return bool(np.any(g == 0)) if is_staged(g) else np.count_nonzero(g) != getattr(g, "size", 1)


def has_nan(x: Array) -> bool:
    if type(x) is not np.ndarray:
        return bool(np.isnan(untraced(x)).any() if type(x) in ARRAY_TYPES else x != x)
    # argmin finds a NaN, and starts in a fifth of the time of any other reduction. But it may copy.
    if x.size <= _SMALL or x.flags.carray:
        return x.size > 0 and (least := x.item(x.argmin())) != least
    return bool(np.isnan(np.minimum.reduce(unrepeated(x), None)))


def _with_winning_zeros(product: Array, g: Array, partial: Array | None = None) -> Array:
    """The product, with 0 where `g` is 0, and also where `partial` is if that is given."""
    clash = (g == 0) & np.isnan(product)
    if (clashes := CLASHES.get()) is not None:
        clashes.append(clash)
    return np.where(clash if partial is None else clash | (partial == 0), 0, product)


def _scale(g: Array, partial: Array, either: bool = False) -> Array:
    if type(g) is np.ndarray and g.size > _SMALL and not any(g.strides) and 0 < abs(g.flat[0]) < math.inf:
        # The cotangent of a sum. If it is 1, a view of the partial will do: read-only, as it is the tape's.
        is_alike = type(partial) is np.ndarray and partial.shape == g.shape and partial.dtype == g.dtype
        if is_alike and g.flat[0] == 1:
            return np.broadcast_to(partial, g.shape)
        return repeated(g.flat[0] * partial, g.shape) if type(partial) is float else g * partial
    product = g * partial
    if (type(partial) is float and 0 < abs(partial) < math.inf) or not has_nan(product):
        return product
    return _with_winning_zeros(product, g, partial if either else None)


def _scale_on_gpu(g: Array, partial: Array, either: bool = False) -> Array:
    """Asking whether there is a NaN would make the host wait."""
    product = g * partial
    return product if is_ordinary(partial) else _with_winning_zeros(product, g, partial if either else None)


def is_ordinary(factor: Any) -> bool:
    """Whether this is a finite, nonzero Python number, with which a product is never 0 · inf."""
    return type(factor) in (float, int) and 0 < abs(factor) < math.inf


def _scale_adjoint(
    h: Array, out: Array, wanted: Wanted, g: Array, partial: Array, either: bool = False
) -> Gradients:
    # Still linear in g. Masking by where(g == 0) would make the Hessian of a square 0 at its root.
    if not is_ordinary(partial):
        h, partial = _at_clashes(h, untraced(g) * untraced(partial), g, partial, None if either else 0)
    return (
        scale(h, partial, either=either) if wanted[0] else None,
        scale(h, g, either=not wanted[0]) if wanted[1] else None,
    )


def _at_clashes(
    h: Array, product: Array, g: Array, factor: Array, vanishing: float | None
) -> tuple[Array, Array]:
    """`h` and `factor`, corrected where the plain `product` is NaN.

    If `g` is 0 there, the result was the constant 0, so `h` becomes 0. If |factor| is `vanishing`, a zero
    slope met an infinite `g`: the result was NaN, and `factor` becomes NaN so that its derivative is too.
    """
    if not (is_device_array(product) or has_nan(all_members(product))):
        return h, factor
    clash = np.isnan(product)
    if vanishing is not None:
        undefined = clash & (abs(untraced(factor)) == vanishing)
        factor = factor + np.where(undefined, np.nan, 0).astype(product.dtype)
    return np.where(clash & (untraced(g) == 0), 0, h), factor


def _quotient(g: Array, divisor: Array) -> Array:
    ratio = g / divisor
    return _with_winning_zeros(ratio, g) if has_nan(ratio) else ratio


def _quotient_adjoint(h: Array, out: Array, wanted: Wanted, g: Array, divisor: Array) -> Gradients:
    if not is_ordinary(divisor):
        h, divisor = _at_clashes(h, untraced(g) / untraced(divisor), g, divisor, math.inf)
    of_g = quotient(h, divisor)
    return of_g, scale(-of_g, out) if wanted[1] else None


#: `scale(g, partial)` is g · partial, but exactly 0 where g is 0, even if the partial is infinite or NaN.
#: With `either=True` a zero partial wins too. That is for a zero that is constant or saturated, and never
#: for one that is only a root, as that of 2x is: beside an infinite g, it may stand for any slope.
scale = Op("scale", _scale, _scale_adjoint, signature=ELEMENTWISE, reads="inputs", cuda=_scale_on_gpu)
#: `scale(g, 1 / divisor)`, without the reciprocal, which overflows for a subnormal divisor.
quotient = Op(
    "quotient",
    _quotient,
    _quotient_adjoint,
    signature=ELEMENTWISE,
    cuda=lambda g, divisor: _with_winning_zeros(g / divisor, g),
)
