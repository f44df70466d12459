"""Compute the constants of the incomplete beta function, and print the module that holds them.

python -m tools.betainc_fit > nbops/special/_cpu/beta/coefficients.py
"""

from mpmath import mp, mpf

from tools.special_fit import assignment

STIRLING_SHIFT = mpf(3) / 4


def stirling_quotient(v):
    if not v:
        return mpf(1) / 12
    z = 1 / v - STIRLING_SHIFT
    return (mp.loggamma(z) - (z - 0.5) * mp.log(z) + z - mp.log(2 * mp.pi) / 2) / v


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


def print_fit(name, meaning, function, end, terms):
    coefficients, error = mp.chebyfit(function, [0, end], terms, error=True)
    print(f"# {meaning}; error {float(error):.0e}\n{assignment(name, coefficients)}")


if __name__ == "__main__":
    print('"""Written by tools/betainc_fit.py. Highest powers come first."""\n\n# fmt: off')
    print(f"STIRLING_SHIFT = {float(STIRLING_SHIFT)}")
    meaning = "δ(z) / v for v = 1 / (z + STIRLING_SHIFT) and z ≥ 1"
    print_fit("STIRLING", meaning, stirling_quotient, 1 / (1 + STIRLING_SHIFT), 20)
    print_fit("DECAY", "(1 - exp(-w)) / w for 0 ≤ w ≤ 0.6", lambda w: mp.hyp1f1(1, 2, -w), 0.6, 11)
    nodes, weights = half_range_hermite(16)
    print("# A rule for the integral over t > 0 that is exact for exp(-t²/2) times a polynomial of degree 31")
    print(assignment("NODES", nodes), assignment("WEIGHTS", weights), sep="\n")
