"""Real linear algebra in 80 decimal digits and an unbounded range, by elimination with no exchanges."""

import decimal
import functools

import numpy as np

precisely = functools.partial(decimal.localcontext, prec=80, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
decimals = np.frompyfunc(lambda x: decimal.Decimal(float(x)), 1, 1)


def definite_logarithm(column):
    """log det of a positive definite Toeplitz matrix, by Durbin's recursion."""
    with precisely():
        t, f = decimals(column), decimals([1])
        determinant = pivot = t[0]
        for k in range(1, len(t)):
            reflection, f = -(t[k:0:-1] @ f) / pivot, np.append(f, 0)
            f, pivot = f + reflection * f[::-1], pivot * (1 - reflection**2)
            determinant *= pivot
        return float(determinant.ln())


def toeplitz_by_elimination(c, r, b):
    """The sign, the logarithm and T⁻¹ b, rounded. `c` and `r` may stop at the edges of the band."""
    with precisely():
        c, r = (decimals(x[: 1 + np.flatnonzero(np.r_[1, x[1:]])[-1]]) for x in (c, r))
        p, q, n = len(c) - 1, len(r) - 1, len(b)
        rows, x = np.tile(np.r_[c[::-1], r[1:]], (n, 1)), decimals(b)
        for j in range(n):
            for i in range(1, min(p, n - 1 - j) + 1):
                factor = rows[j + i, p - i] / rows[j, p]
                rows[j + i, p - i : p - i + q + 1] -= factor * rows[j, p:]
                x[j + i] -= factor * x[j]
        for j in reversed(range(n)):
            later = x[j + 1 : j + 1 + q]
            x[j] = (x[j] - rows[j, p + 1 : p + 1 + len(later)] @ later) / rows[j, p]
        determinant = rows[:, p].prod()
        with np.errstate(over="ignore"):
            return 1 if determinant > 0 else -1, float(abs(determinant).ln()), x.astype(float)
