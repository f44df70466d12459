"""Compute the constants of the incomplete beta function, and print the module that holds them.

python -m tools.betainc_fit > nbops/special/_cpu/beta/coefficients.py
"""

import numpy as np
from mpmath import mp, mpf
from scipy.optimize import linprog

from nbops.special._cpu.beta import tail
from nbops.special._cpu.beta.methods import fraction_length
from tools.special_fit import Fit, assignment, source, stirling_error

STIRLING_SHIFT = mpf(3) / 4


def stirling_quotient(v):
    return stirling_error(1 / v - STIRLING_SHIFT) / v if v else mpf(1) / 12


def half_range_hermite(count):
    """Gauss's rule for the weight exp(-t²/2) on t > 0, from the Cholesky factor of its moments."""
    moments = [mp.gamma(mpf(k + 1) / 2) * 2 ** (mpf(k - 1) / 2) for k in range(2 * count + 1)]
    factor = mp.cholesky(mp.matrix([moments[row : row + count + 1] for row in range(count + 1)]))
    ratios = [0] + [factor[k + 1, k] / factor[k, k] for k in range(count)]
    jacobi = mp.diag([ratios[k + 1] - ratios[k] for k in range(count)])
    for k in range(1, count):
        jacobi[k, k - 1] = jacobi[k - 1, k] = factor[k, k] / factor[k - 1, k - 1]
    nodes, vectors = mp.eigsy(jacobi)
    return nodes, [moments[0] * vectors[0, k] ** 2 * mp.exp(nodes[k] ** 2 / 2) for k in range(count)]


def fraction_points(rng, count):
    """(a, b, x, y, λ) all over the fraction's region. A fifth are at the switch between the tails."""
    low, high = np.transpose(rng.choice([(-1.5, 3.3), (-12, -1), (3, 12)], (count, 2), p=[0.75, 0.1, 0.15]))
    a, b = 10 ** rng.uniform(low, high)
    deviations = np.where(rng.random(count) < 0.2, 0, 10 ** rng.uniform(-2, 1.8, count))
    odds = (a + 1) / (b + 1) * np.exp(-deviations * np.sqrt(1 / (a + 1) + 1 / (b + 1)))
    x, y = odds / (1 + odds), 1 / (1 + odds)
    offset = a * y - b * x
    small = (a < tail.SMALL_SHAPE) & (a / b - a * np.log((a + b + 2) * x / (a + 1)) < tail.NEARLY_ONE)
    central = (np.minimum(a, b) >= tail.LARGE_SHAPE) & (offset < tail.CENTRAL_WIDTH * np.sqrt(a * y))
    return np.array([a, b, x, y, offset])[:, ~small & ~central]


def truncation_errors(a, b, x, y, offset, most=120):
    """For 0, 1, 2, ... levels, the relative error of the rate: a product, in which nothing cancels."""

    def level(n):
        return n * (b - n) * x, a + 2 * n, (a + n) * (offset + 1 + n * (2 + y)) + n * (n + 1)

    rests = [0]
    for w, q, d in map(level, range(most + 40, 0, -1)):
        rests.insert(0, w * (q + 1 + rests[0]) / (d + q * rests[0]))
    weight, ratio, errors = abs(1 / (offset + 1 + rests[0]) - 1 / (a + 1 + rests[0])), 0, []
    for n in range(1, most + 1):
        errors.append(weight * abs(rests[n - 1] / (1 + ratio * rests[n - 1])))
        w, q, d = level(n)
        bottom = ratio * w * (q + 1) + d
        ratio, weight = (ratio * w + q) / bottom, weight * abs(w * (a + n) * (a + b + n) * x) / bottom**2
    return np.array(errors)


def print_levels():
    """Lines above the levels that the points need. Each is as low as can be at a typical length."""
    samples = [fraction_points(np.random.default_rng(seed), 20_000) for seed in range(25)]
    lengths = np.concatenate([fraction_length(*points) for points in samples])
    for name, tolerance in ("DOUBLE_LEVELS", 3e-17), ("SINGLE_LEVELS", 1e-9):
        is_large = np.hstack([truncation_errors(*points) > tolerance for points in samples])
        needed = np.maximum.accumulate(is_large[::-1]).sum(axis=0)
        shortest = [(lengths[needed == n].min(), 1, n - 1) for n in np.unique(needed)]
        line = linprog([0.05, 1], -np.array(shortest)[:, :2], -np.array(shortest)[:, 2]).x
        print(f"# More levels than this line in `fraction_length` leave under {tolerance:.0e}")
        print(assignment(name, np.ceil(line * 10 + [10, 1]) / 10))


def print_fit(name, meaning, function, end, terms):
    coefficients, error = mp.chebyfit(function, [0, end], terms, error=True)
    print(f"# {meaning}; error {float(error):.0e}\n{assignment(name, coefficients)}")


if __name__ == "__main__":
    print('"""Written by tools/betainc_fit.py. Highest powers come first."""\n\n# fmt: off')
    print(f"STIRLING_SHIFT = {float(STIRLING_SHIFT)}")
    meaning = "δ(z) / v for v = 1 / (z + STIRLING_SHIFT) and z ≥ 1"
    print_fit("STIRLING", meaning, stirling_quotient, 1 / (1 + STIRLING_SHIFT), 20)
    for name, degrees in ("STIRLING_DOUBLE", (6, 7)), ("STIRLING_SINGLE", (2, 3)):
        meaning = "δ(z) for z ≥ 1.5, in absolute terms"
        print(source(Fit(name, meaning, stirling_error, lambda s: 1.5 / s, degrees, stirling_error)))
    meaning = "2 atanh(s) / s in z = s² ≤ 0.045"
    print_fit("ATANH_SINGLE", meaning, lambda z: 2 * mp.hyp2f1(1, 0.5, 1.5, z), 0.045, 7)
    print_levels()
    print_fit("DECAY", "(1 - exp(-w)) / w for 0 ≤ w ≤ 0.6", lambda w: mp.hyp1f1(1, 2, -w), 0.6, 11)
    nodes, weights = half_range_hermite(16)
    print("# A rule for the integral over t > 0 that is exact for exp(-t²/2) times a polynomial of degree 31")
    print(assignment("NODES", nodes), assignment("WEIGHTS", weights), sep="\n")
