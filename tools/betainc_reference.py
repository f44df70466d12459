"""The incomplete beta function and its derivatives in Arb's arithmetic, by a method that nbops does not use.

The density of s = logit x is integrated by Gauss-Legendre panels, to about 1e-22. Its log is linear in
the shapes, so the derivatives of log T are the tail's moments of log x and log y, less the whole's.
"""

import functools
import math

import numpy as np
from flint import arb, ctx

NODES = 20
NEGLIGIBLE = 1e-28
#: T is the smaller tail. Derivatives are those of log T, by log a, log b and logit x.
ROW = np.dtype(
    [(name, float) for name in ("a", "b", "x", "tail", "log_tail")]
    + [("upper", bool), ("gradient", float, 3), ("hessian", float, 6)]
)


@functools.cache
def gauss_legendre():
    with ctx.workprec(256):
        roots = [arb.legendre_p_root(NODES, k, weight=True) for k in range(NODES)]
        return [(((node + 1) / 2).mid(), (weight / 2).mid()) for node, weight in roots]


def logs(s):
    """log x and log y at logit x = s."""
    shared = -(-abs(s)).exp().log1p()
    return (shared + s, shared) if s < 0 else (shared, shared - s)


def lower_moments(a, b, s):
    """The integrals of 1, u, v, u², uv and v² under x**a y**b up to s, where u = log x and v = log y."""
    totals, bend = [arb(0)] * 6, (a + b + 1).log()
    while True:
        u, v = logs(s)
        slope, curvature = a * v.exp() - b * u.exp(), (a + b) * (u + v).exp()
        # The density is log-concave, so its tangent bounds all that is left.
        if slope > 0 and (a * u + b * v).exp() < NEGLIGIBLE * slope * totals[0]:
            return totals
        # Beyond |s| = log(a + b) the log of the density is nearly straight, and panels may grow.
        room = max(arb(1.5), ((abs(s) - bend) / (1 if s < 0 else 2)).mid())
        length = (1 / max((1 / room).mid(), abs(slope / 14).mid(), (curvature.sqrt() / 3).mid())).mid()
        for node, weight in gauss_legendre():
            u, v = logs((s - node * length).mid())
            mass = weight * length * (a * u + b * v).exp()
            by_u, by_v = mass * u, mass * v
            terms = (mass, by_u, by_v, by_u * u, by_u * v, by_v * v)
            totals = [total + term for total, term in zip(totals, terms)]
        s = (s - length).mid()


def lower_tail(a, b, s):
    """log T, and its gradient and Hessian as in `ROW`."""
    mass, *moments = lower_moments(a, b, s)
    mean_u, mean_v, uu, uv, vv = (moment / mass for moment in moments)
    (u, v), c = logs(s), a + b
    rate, shared = (a * u + b * v).exp() / mass, arb(2).zeta(c)
    da, db = a * (mean_u - a.digamma() + c.digamma()), b * (mean_v - b.digamma() + c.digamma())
    hessian = (
        a * a * (uu - mean_u * mean_u - arb(2).zeta(a) + shared) + da,
        a * b * (uv - mean_u * mean_v + shared),
        b * b * (vv - mean_v * mean_v - arb(2).zeta(b) + shared) + db,
        a * rate * (u - mean_u),
        b * rate * (v - mean_v),
        rate * (a * v.exp() - b * u.exp() - rate),
    )
    return mass.log() - a.lgamma() - b.lgamma() + c.lgamma(), (da, db, rate), hessian


def reference(a, b, x):
    """One `ROW`, for arguments that are taken as exact."""
    if not (0 < a < math.inf and 0 < b < math.inf and 0 < x < 1):
        raise ValueError(f"({a}, {b}, {x}) is not inside the domain")
    with ctx.workprec(192 + 4 * int(max(0, math.log2(max(a, b))))):
        p, q, s = arb(a), arb(b), (arb(x) / (1 - arb(x))).log().mid()
        beyond = s > ((p + 1) / (q + 1)).log()
        for upper in (beyond, not beyond):
            log_tail, gradient, hessian = lower_tail(q, p, -s) if upper else lower_tail(p, q, s)
            if log_tail < math.log(0.5):
                break
        if upper:
            (db, da, ds), (bb, ab, aa, bs, as_, ss) = gradient, hessian
            gradient, hessian = (da, db, -ds), (aa, ab, bb, -as_, -bs, ss)
        numbers = [[float(entry) for entry in group] for group in (gradient, hessian)]
        return a, b, x, float(log_tail.exp()), float(log_tail), upper, *numbers


def references(a, b, x):
    return np.array([reference(*map(float, point)) for point in zip(a, b, x)], ROW)
