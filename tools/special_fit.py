"""Fit the coefficients of nbops.special with mpmath, and print the module that holds them.

python tools/special_fit.py > nbops/special/_cpu/coefficients.py
"""

import sys
import textwrap
from collections.abc import Callable
from typing import NamedTuple

from mpmath import mp, mpf

mp.dps = 90
NODES_PER_UNKNOWN = 4
ROUNDS = 8
BESSEL_SWITCH = 16
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46) - 1


class Fit(NamedTuple):
    """`function` at `node(s)` for 0 < s < 1, as a rational of `degrees`; a polynomial if the second is 0.

    `effect(x)` is the relative change of the final result for a unit relative change of the fit.
    """

    name: str
    meaning: str
    function: Callable
    node: Callable
    degrees: tuple[int, int]
    effect: Callable = lambda x: 1


def stirling_error(x, order=0):
    if order == 0:
        return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2
    leading = (mp.log(x) - 1 / (2 * x), 1 / x + 1 / (2 * x**2), -1 / x**2 - 1 / x**3)
    return mp.psi(order - 1, x) - leading[order - 1]


def atanh_remainder(z):
    return (2 * mp.atanh(z**0.5) / z**0.5 - 2) / z


def erfcx(x):
    return mp.erfc(x) * mp.exp(x * x)


def normal_quantile(w):
    """The y > 0 with 4 Φ(y) Φ(-y) = exp(-w)."""
    return mp.findroot(lambda y: mp.log(4 * mp.ncdf(y) * mp.ncdf(-y)) + w, mp.sqrt(1.8 * w))


def erf_effect(x):
    return -mp.log(mp.erfc(x)) * mp.erfc(x) / mp.erf(x)


def half_line(s):
    return 4 * s / (1 - s)


def mills_excess(x):
    return mp.npdf(x) / mp.ncdf(-x) - x


def temme_integrand(eta):
    """η / (λ - 1), where η² / 2 = λ - 1 - log λ and η has the sign of λ - 1."""
    return eta / (-mp.lambertw(-mp.exp(-1 - eta**2 / 2), -1 if eta > 0 else 0).real - 1)


def temme_effect(eta):
    """The Gaussian beside the integrand, for the least shape and the greatest η that it serves."""
    return mp.exp(-5 * max(0, eta**2 - 1.2**2) / 2)


def bessel_fit(name, meaning, factor, a, b, degree):
    """Of factor · M(a, b, -2x), with Kummer's function M, which falls as x^-a."""
    meaning = f"x^{a} · {meaning} in u = 1 / x for x ≥ {BESSEL_SWITCH}"
    return Fit(
        name,
        meaning,
        lambda u: factor * mp.hyp1f1(a, b, -2 / u) / u**a,
        lambda s: s / BESSEL_SWITCH,
        (degree, 0),
    )


# fmt: off
FITS = [
    Fit("LOG_GAMMA", "lgamma(1 + t) / (t (t - 1)) for 0 ≤ t ≤ 7",
        lambda t: mp.loggamma(1 + t) / (t * (t - 1)), lambda s: 8**s - 1, (9, 9)),
    Fit("DIGAMMA", "ψ(1 + t) / (t - root) for 0 ≤ t ≤ 7",
        lambda t: mp.digamma(1 + t) / (t - DIGAMMA_ROOT), lambda s: 8**s - 1, (8, 8)),
    Fit("STIRLING_SERIES", "x δ(x) in z = 1 / x² for x ≥ 8",
        lambda z: stirling_error(z**-0.5) * z**-0.5, lambda s: s / 64, (6, 0)),
    Fit("STIRLING_SLOPE_SERIES", "x² δ'(x) in z = 1 / x² for x ≥ 8",
        lambda z: stirling_error(z**-0.5, 1) / z, lambda s: s / 64, (6, 0)),
    Fit("STIRLING", "x δ(x) in u = 1 / x for x ≥ 1",
        lambda u: stirling_error(1 / u) / u, lambda s: s / (3 - 2 * s), (9, 9)),
    Fit("STIRLING_SLOPE", "x² δ'(x) in u = 1 / x for x ≥ 1",
        lambda u: stirling_error(1 / u, 1) / u**2, lambda s: s / (3 - 2 * s), (9, 10)),
    Fit("STIRLING_CURVATURE", "x³ δ''(x) in u = 1 / x for x ≥ 1",
        lambda u: stirling_error(1 / u, 2) / u**3, lambda s: s / (3 - 2 * s), (9, 10)),
    Fit("STIRLING_THIRD", "x⁴ δ'''(x) in u = 1 / x for x ≥ 1",
        lambda u: stirling_error(1 / u, 3) / u**4, lambda s: s / (3 - 2 * s), (9, 10)),
    Fit("ATANH", "(2 atanh(s) / s - 2) / z in z = s² for |s| ≤ 1 / 3",
        atanh_remainder, lambda s: s / 9, (10, 0)),
    Fit("ATANH_NEAR", "(atanh(s) / s - 1) / z in z = s² ≤ 0.045",
        lambda z: atanh_remainder(z) / 2, lambda s: 0.045 * s, (8, 0)),
    Fit("SINC", "sin(π r) / (π r) in z = r² for |r| ≤ 1 / 2",
        lambda z: mp.sincpi(z**0.5), lambda s: s / 4, (8, 0)),
    Fit("ATANH_SINGLE", "the same as ATANH", atanh_remainder, lambda s: s / 9, (3, 0), lambda z: z / 3),
    Fit("ERF_SINGLE", "erf(x) / x in z = x² for |x| ≤ 4",
        lambda z: mp.erf(z**0.5) / z**0.5, lambda s: 16 * s, (5, 6)),
    Fit("ERFCX_SINGLE", "exp(x²) erfc(x) for 0 ≤ x ≤ 11", erfcx, lambda s: 11 * s / (4 - 3 * s), (4, 5)),
    Fit("ERFCX", "exp(x²) erfc(x) for x ≥ 0", erfcx, half_line, (10, 11)),
    Fit("ERFCX_NEAR", "exp(x²) erfc(x) for 0 ≤ x ≤ 5", erfcx, lambda s: 5 * s / (2 - s), (8, 9)),
    Fit("MILLS_EXCESS", "φ(x) / Φ(-x) - x for x ≥ 0", mills_excess, half_line, (10, 11)),
    Fit("SECOND_EXCESS", "1 / (φ(x) / Φ(-x) - x) - x for x ≥ 0",
        lambda x: 1 / mills_excess(x) - x, half_line, (10, 11)),
    Fit("ERF", "-log(erfc(x)) / x for 0 ≤ x ≤ 6",
        lambda x: -mp.log(mp.erfc(x)) / x, lambda s: 6 * s, (8, 7), erf_effect),
    Fit("NDTRI_CENTRE", "ndtri(p) / (p - 1 / 2) in w = -log(4 p (1 - p)) for w ≤ 6.25",
        lambda w: 2 * normal_quantile(w) / mp.sqrt(-mp.expm1(-w)), lambda s: 6.25 * s, (9, 8)),
    Fit("NDTRI_TAIL", "|ndtri(p)| in r = √w - 2.5 for 6.25 ≤ w ≤ 25",
        lambda r: normal_quantile((r + 2.5) ** 2), lambda s: 2.5 * s, (9, 9)),
    Fit("NDTRI_FAR_TAIL", "|ndtri(p)| in r = √w - 5 for 25 ≤ w ≤ 750",
        lambda r: normal_quantile((r + 5) ** 2), lambda s: 5 * 5.5**s - 5, (9, 9)),
    Fit("NDTRI_GUESS", "t - |ndtri(p)| in t = √(-2 log p) for p ≤ 1 / 2",
        lambda t: t - normal_quantile(t * t / 2 - mp.log(-4 * mp.expm1(-t * t / 2))),
        lambda s: 1.178 * 30**s, (2, 3), lambda t: t**-0.5),
    Fit("EXPREL", "expm1(w) / w for -0.4 ≤ w ≤ 0.55",
        lambda w: mp.expm1(w) / w, lambda s: 0.95 * s - 0.4, (12, 0)),
    Fit("EXPM1_SINGLE", "(expm1(r) - r) / r² for |r| ≤ log(2) / 2", lambda r: (mp.expm1(r) - r) / r**2,
        lambda s: 0.694 * (s - 0.5), (4, 0), lambda r: r * r / 2 * mp.exp(-r)),
    Fit("TEMME", "η / (λ - 1) where η² / 2 = λ - 1 - log λ, under Temme's Gaussian",
        temme_integrand, lambda s: 8.2 * (s - 0.5), (31, 0), temme_effect),
    bessel_fit("I0E", "i0e(x)", 1, 0.5, 1, 13),
    bessel_fit("I1E", "i1e(x) / x", 0.5, 1.5, 3, 13),
    bessel_fit("I2E", "exp(-x) I₂(x) / x²", 0.125, 2.5, 5, 13),
    bessel_fit("I0E_SLOPE", "-i0e'(x)", 1, 1.5, 2, 15),
    bessel_fit("I0E_CURVATURE", "i0e''(x)", 1.5, 2.5, 3, 17),
    bessel_fit("I0E_THIRD", "-i0e'''(x)", 2.5, 3.5, 4, 19),
]
# fmt: on
#: For nbops/_backend/simd/decay.py.
DECAY_FITS = [
    Fit(
        "EXP",
        "expm1(r) / r for |r| ≤ log(2) / 2",
        lambda r: mp.expm1(r) / r,
        lambda s: 0.694 * (s - 0.5),
        (10, 0),
    ),
    Fit("EXP2_SINGLE", "(2^r - 1) / r for |r| ≤ 1 / 2", lambda r: (2**r - 1) / r, lambda s: s - 0.5, (5, 0)),
]


def solve(fit):
    """The numerator, the denominator and the largest relative error at the nodes.

    Each round is linear least squares on P - f Q, divided by the last round's Q. Nodes with large errors
    then gain weight, which moves the solution towards the minimax one.
    """
    m, n = fit.degrees
    count = NODES_PER_UNKNOWN * (m + n + 1)
    nodes = [fit.node((1 - mp.cospi(mpf(2 * i + 1) / (2 * count))) / 2) for i in range(count)]
    values, effects = [fit.function(x) for x in nodes], [fit.effect(x) for x in nodes]
    columns = [[x**j for x in nodes] for j in range(m + 1)]
    columns += [[-f * x**j for x, f in zip(nodes, values)] for j in range(1, n + 1)]
    weights, bottoms, results = [1] * count, [(1 + x / 2) ** n for x in nodes], []
    for round_ in range(ROUNDS):
        scales = [(e / (f * q)) ** 2 * w for e, f, q, w in zip(effects, values, bottoms, weights)]
        scaled = [[s * c for s, c in zip(scales, column)] for column in columns]
        normal = mp.matrix([[mp.fdot(row, column) for column in columns] for row in scaled])
        solution = list(mp.lu_solve(normal, [mp.fdot(row, values) for row in scaled]))
        top, bottom = solution[: m + 1][::-1], [*solution[m + 1 :][::-1], 1]
        bottoms = [horner(bottom, x) for x in nodes]
        errors = [
            abs(horner(top, x) / (q * f) - 1) * e for x, q, f, e in zip(nodes, bottoms, values, effects)
        ]
        results.append((top, bottom, max(errors)))
        if round_ >= 2:
            weights = [w * (error / max(errors) + 0.1) for w, error in zip(weights, errors)]
    return min(results, key=lambda result: result[2])


def horner(coefficients, x):
    total = 0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


def assignment(name, numbers):
    text = ", ".join(repr(float(number)) for number in numbers) + ","
    return f"{name} = (\n{textwrap.indent(textwrap.fill(text, 106), '    ')}\n)"


def source(fit):
    top, bottom, error = solve(fit)
    if min(bottom) <= 0:
        raise ValueError(f"the denominator of {fit.name} may vanish; try other degrees")
    tables = {fit.name + "_P": top, fit.name + "_Q": bottom} if fit.degrees[1] else {fit.name: top}
    comment = f"# {fit.meaning}; error {float(error):.0e}"
    return "\n".join([comment, *(assignment(*table) for table in tables.items())])


if __name__ == "__main__" and sys.argv[1:] == ["decay"]:
    print(*map(source, DECAY_FITS), sep="\n")
elif __name__ == "__main__":
    print('"""Written by tools/special_fit.py. Highest powers come first; a rational function is P / Q."""\n')
    print("# fmt: off\n# The positive root of ψ(1 + t), as a sum of two numbers")
    print(assignment("DIGAMMA_ROOT", [DIGAMMA_ROOT, DIGAMMA_ROOT - float(DIGAMMA_ROOT)]))
    print("# B(2j) / (2j)! for j = 10, 9, ..., 1")
    print(assignment("EULER_MACLAURIN", [mp.bernoulli(k) / mp.factorial(k) for k in range(20, 0, -2)]))
    print(f"BESSEL_SWITCH = {float(BESSEL_SWITCH)}")
    print(*map(source, FITS), sep="\n")
