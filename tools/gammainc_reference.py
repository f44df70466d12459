"""The incomplete gamma function and its derivatives in Arb's arithmetic, by a method that nbops does not use.

The density of s = log x is integrated by Gauss-Legendre panels, to about 1e-22. Its log is linear in the
shape, so the derivatives of log T are the tail's moments of s, less the whole's.
"""

import math

import numpy as np
from flint import arb, ctx

from tools.betainc_reference import NEGLIGIBLE, gauss_legendre

#: T is the smaller tail. Derivatives are those of log T, by log a and log x.
ROW = np.dtype(
    [(name, float) for name in ("a", "x", "tail", "log_tail")]
    + [("upper", bool), ("gradient", float, 2), ("hessian", float, 3)]
)


def moments(a, x, sign):
    """The integrals of 1, u, u² and expm1(u) under exp(a u - x expm1(u)), over the u that have this sign."""
    totals, u = [arb(0)] * 4, arb(0)
    while True:
        point = x * u.exp()
        fall = sign * (point - a)
        # The density is log-concave, so its tangent bounds all that is left.
        if fall > 0 and (a * u - x * u.expm1()).exp() < NEGLIGIBLE * fall * totals[0]:
            return totals
        # Far to the left the log of the density is nearly straight, and panels may grow.
        room = max(arb(1), (-point.log() / (1 if sign < 0 else 2)).mid())
        length = sign / max((1 / room).mid(), abs(fall / 10).mid(), (point.sqrt() / 2).mid())
        for node, weight in gauss_legendre():
            v = (u + node * length).mid()
            growth = v.expm1()
            mass = weight * abs(length) * (a * v - x * growth).exp()
            totals = [total + mass * term for total, term in zip(totals, (1, v, v * v, growth))]
        u = (u + length).mid()


def tail(a, x, sign):
    """log T, and its gradient and Hessian as in `ROW`."""
    mass, *others = moments(a, x, sign)
    mean, square, growth = (moment / mass for moment in others)
    slope, da = -sign / mass, a * (x.log() + mean - a.digamma())
    hessian = (a * a * (square - mean * mean - arb(2).zeta(a)) + da, -a * slope * mean, slope * x * growth)
    return a * x.log() - x - a.lgamma() + mass.log(), (da, slope), hessian


def reference(a, x):
    """One `ROW`, for arguments that are taken as exact."""
    if not (0 < a < math.inf and 0 < x < math.inf):
        raise ValueError(f"({a}, {x}) is not inside the domain")
    with ctx.workprec(192 + 4 * int(max(0, math.log2(a)))):
        beyond = x > a or (a < 1 and a * math.log(x) > -0.5)
        for upper in (beyond, not beyond):
            log_tail, *derivatives = tail(arb(a), arb(x), 1 if upper else -1)
            if log_tail < math.log(0.5):
                break
        numbers = [[float(entry) for entry in group] for group in derivatives]
        return a, x, float(log_tail.exp()), float(log_tail), upper, *numbers


def references(a, x):
    return np.array([reference(*map(float, point)) for point in zip(a, x)], ROW)
