"""The third derivatives of the incomplete beta function of which at least two are in x.

A tail T has the slope ±f in x, where f is the density. So log |T'| and log |(log T)'| are closed forms in f
and T, and each third derivative follows from the first two. Far out that cancels, and a continued fraction
takes over.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nbops._array.cotangent import with_value
from nbops._core import ELEMENTWISE, Array, Op, no_further_derivative, untraced
from nbops.special._cpu.beta.forms import DOUBLED, LOG, MIRRORED, UPPER
from nbops.special._gamma import betaln
from nbops.special._monomial import monomial

# The square of a distance from the mean, in standard deviations. Short of it the closed form loses four
# digits at most, and beyond it so many levels of the fraction are exact to rounding.
_FAR, _LEVELS = 100, 20
# Where the log of a tail is nearly straight, its curvature is what is left of terms this many times as large.
_STRAIGHT = 1e3
# Beside an end, the density's second derivative vanishes with (a - 1)(a - 2). Under this shape that shows.
_SMALL_SHAPE = 4


class _Side(NamedTuple):
    """The density as x^(a - 1) y^(b - 1), seen from one end. x grows with the argument times `sign`."""

    a: Array
    b: Array
    x: Array
    y: Array
    sign: int
    #: Where the result is the log of the tail at this end.
    is_own_log: Array

    @property
    def offset(self) -> Array:
        return self.a * self.y - self.b * self.x

    def is_far(self) -> Array:
        return self.is_own_log & (self.offset > np.sqrt(_FAR * (self.a + self.b) * self.x * self.y))

    def of_far_log(self) -> tuple[Array, Array]:
        """The second and third derivatives of a log x + (b - 1) log y + log ₂F₁(1 - b, 1; a + 1; -x / y).

        By the hypergeometric equation, the ratios of ₂F₁'s successive derivatives obey a recurrence.
        """
        (a, b, x, y), offset = self[:4], self.offset
        first: Any = 0.0
        second = third = first
        for n in range(_LEVELS, 0, -1):
            first, second, third = (b - n) * n / (offset + n * y + (2 * n + 1 + first) * x), first, second
        bend = first * (second - first + 2) - (b - 1)
        twist = first * (second * (third - 3 * first) + 2 * first * first + 6 * (second - first) + 6) - 2 * (
            b - 1
        )
        return bend / y / y - a / x / x, self.sign * (twist / y / y / y + 2 * a / x / x / x)

    def beside_end(self, slope: Array, rises: Array) -> Array:
        """slope · f'' / f. At the end itself the slope is ±f."""
        a, b, x, y = self[:4]
        factors = (a - 1) * (a - 2), -2 * (a - 1) * ((b - 1) / y), (b - 1) * (b - 2) / y**2
        inside = slope * ((factors[0] / x + factors[1]) / x + factors[2])
        if not np.any(x == 0):
            return inside
        at_end = sum(monomial(factor, 0 * x, a + (n - 3)) for n, factor in enumerate(factors))
        return np.where(x == 0, np.where(rises, at_end, -at_end) * np.exp(-betaln(a, b)), inside)


def _plain(*arrays: Any) -> Iterator[Any]:
    return (np.float64(x) if type(x) in (int, float) else untraced(x).astype(np.float64) for x in arrays)


def _has(form: Array, flag: int) -> Array:
    return np.floor(form / flag) != 2 * np.floor(form / (2 * flag))


def _sides(a: Array, b: Array, x: Array, form: Array) -> tuple[_Side, _Side]:
    is_mirrored, is_log = _has(form, MIRRORED), _has(form, LOG) & (form < DOUBLED)
    own, other, rises = (
        np.where(is_mirrored, b, a),
        np.where(is_mirrored, a, b),
        _has(form, UPPER) == is_mirrored,
    )
    return _Side(own, other, x, 1 - x, 1, is_log & rises), _Side(other, own, 1 - x, x, -1, is_log & ~rises)


def curvature_in_x(xx: Array, *inputs: Any) -> Array:
    """The kernel's, mended where it cancels. Through x = z², a third in z needs its digits."""
    if not np.any(np.maximum(*map(untraced, inputs[:2])) > _STRAIGHT):
        return xx
    with np.errstate(all="ignore"):
        for side in _sides(*_plain(*inputs)):
            if np.any(
                is_straight := side.is_far() & (side.offset > _STRAIGHT * (side.b + 1)) & (side.x > 0.5)
            ):
                xx = with_value(
                    xx, np.where(is_straight, side.of_far_log()[0], untraced(xx)).astype(xx.dtype)
                )
    return xx


def third_derivatives(slope: Array, bends: tuple[Array, ...], *inputs: Any) -> tuple[Array, ...]:
    """Those in axx, bxx and xxx, from that in x and those in ax, bx and xx, at a, b, x and a form."""
    slope, ax, bx, xx, a, b, x, form = _plain(slope, *bends, *inputs)
    is_mirrored, of_log = _has(form, MIRRORED), np.where(_has(form, LOG), slope, 0.0)
    with np.errstate(all="ignore"):
        sides, bend = _sides(a, b, x, form), np.where(slope == 0, 0.0, xx / slope)
        (own, other, _, y), in_own = sides[0][:4], slope / x
        in_other = -slope / y
        axx = ax * (bend - of_log) + np.where(is_mirrored, in_other, in_own)
        bxx = bx * (bend - of_log) + np.where(is_mirrored, in_own, in_other)
        xxx = xx * (bend - of_log) - (own - 1) * (in_own / x) + (other - 1) * (in_other / y)
        for side in sides:
            if np.any(
                is_near := ((side.a < _SMALL_SHAPE) | (side.x == 0))
                & (side.x * (a + b) < 1)
                & (side.x <= side.y)
            ):
                beside = side.beside_end(slope, _has(form, UPPER) == is_mirrored)
                xxx = np.where(is_near, beside - of_log * (3 * xx + of_log * of_log), xxx)
        for side in sides:
            if np.any(is_far := side.is_far()):
                xxx = np.where(is_far, side.of_far_log()[1], xxx)
    return tuple(_highest(y, *inputs[:3]) for y in (axx, bxx, xxx))


#: Its first input, as a function of the others.
_highest = Op(
    "betainc_third",
    lambda value, *_: value,
    no_further_derivative("fourth derivative of the incomplete beta function"),
    signature=ELEMENTWISE,
    reads="neither",
)
