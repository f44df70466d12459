"""Derivatives of any order by differences in mpmath, which also tell where there is none."""

import functools
import itertools
import math

import numpy as np
from mpmath import mp, mpf

import nbops


def derivative(function, argnums):
    for argnum in argnums:
        function = nbops.grad(lambda *args, inner=function: np.sum(inner(*args)), argnum)
    return function


def difference(function, point, argnums, bits):
    """One-sided, so that a probability or a mean of 0 or 1 stays in its domain."""
    steps = [mpf(2) ** -bits * (abs(x) or 1) * (-1 if x == 1 else 1) for x in point]
    total = 0
    for moves in itertools.product((0, 1), repeat=len(argnums)):
        counts = [sum(move for move, i in zip(moves, argnums) if i == j) for j in range(len(point))]
        total += (-1) ** moves.count(0) * function(*(x + n * h for x, n, h in zip(point, counts, steps)))
    return total / math.prod(steps[i] for i in argnums)


def check_derivatives(ours, truth, points, orders, *, argnums=None, rtol=1e-11, atol=0):
    """Each derivative of these orders is the true one, and is not finite where there is none."""
    truth, columns = functools.cache(truth), np.array(points, float).T
    for order in orders:
        for chosen in itertools.product(argnums or range(len(columns)), repeat=order):
            with mp.workdps(70 * max(orders) + 100):
                coarse, fine = (
                    np.array([float(difference(truth, point, chosen, bits)) for point in points])
                    for bits in (130, 200)
                )
            with np.errstate(invalid="ignore"):  # infinite slopes of both signs are summed
                got = derivative(ours, chosen)(*columns)
            exists = np.isclose(coarse, fine, rtol=1e-6, atol=1e-9) & np.isfinite(fine)
            np.testing.assert_allclose(got[exists], fine[exists], rtol, atol, err_msg=f"in {chosen}")
            assert not np.isfinite(got[~exists]).any(), (chosen, columns.T[~exists], got[~exists])
