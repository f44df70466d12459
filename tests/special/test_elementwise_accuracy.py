"""Values and two derivatives against mpmath, in the tails, at the roots and where methods meet."""

import functools

import numpy as np
import pytest
from mpmath import mp, mpf

import nbops
from nbops import special
from nbops.special import _stirling

RNG = np.random.default_rng(4)
BUDGET = 1e-13
ULPS_ALLOWED = 50
# What the methods reach where nothing cancels: far under the budget, so that a wrong digit shows.
TIGHT = 3e-15


def around(*points):
    steps = np.array([-1e-3, -1e-8, -2e-16, 0, 3e-16, 1e-8, 1e-3])
    return (np.array(points)[:, None] * (1 + steps)).ravel()


def decades(low, high, n=25):
    return 10 ** RNG.uniform(low, high, n)


def both_signs(x):
    return np.r_[x, -x]


POSITIVE = np.r_[
    RNG.uniform(0, 12, 40), decades(-9, 9), decades(-300, 300), around(1, 1.4616321449683622, 2, 8)
]
NEGATIVE = -np.r_[RNG.uniform(0, 20, 40), decades(-30, 2), around(0.5040830082644554, 2.457024738220801, 7.5)]
NEGATIVE = np.r_[NEGATIVE, -3 + 1e-12, -1 - 2e-16, -1000.25]
REAL = both_signs(np.r_[RNG.uniform(0, 7, 40), RNG.uniform(7, 38.4, 20), decades(-40, 0, 10), 6, 26.5])
WIDE = np.r_[REAL, both_signs(RNG.uniform(38, 708, 10)), -decades(2, 25, 15)]
UNIT = np.r_[RNG.random(40), decades(-320, 0), decades(-12, 0), 1 - decades(-16, 0, 15), around(0.5, 0.34)]
UNIT = np.r_[UNIT, around(4.828e-4, 3.472e-12), 5e-324]


@pytest.fixture(autouse=True)
def digits():
    with mp.workdps(130):
        yield


def gamma_family(x):
    return mp.loggamma(x).real, *(psi(n, x) for n in range(4))


def psi(n, x):
    if x > 1e20:  # mpmath is slow here
        return mp.log(x) - 1 / (2 * x) if n == 0 else -((-1) ** n) * mp.gamma(n) / x**n * (1 + n / (2 * x))
    return mp.psi(n, x)


def erf_family(x):
    slope = 2 / mp.sqrt(mp.pi) * mp.exp(-x * x)
    return mp.erf(x), slope, -2 * x * slope


def log_ndtr_family(x):
    slope = mp.npdf(x) / mp.ncdf(x)
    return mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x)), slope, -slope * (x + slope)


def ndtri_family(p):
    least = min(p, 1 - p)
    y = mp.findroot(lambda y: mp.log(mp.ncdf(y) / least), -mp.sqrt(-2 * mp.log(2 * least))) * mp.sign(0.5 - p)
    return y, 1 / mp.npdf(y), y / mp.npdf(y) ** 2


def erfcx_family(x):
    value = mp.erfc(x) * mp.exp(x * x)
    slope = 2 * x * value - 2 / mp.sqrt(mp.pi)
    return value, slope, 2 * value + 2 * x * slope


def erfcinv_family(y):
    x, slope, curvature = (-term / mp.sqrt(2) for term in ndtri_family(y / 2))
    return x, slope / 2, curvature / 4


def erfinv_family(y):
    x = mp.erfinv(y)
    slope = mp.sqrt(mp.pi) / 2 * mp.exp(x * x)
    return x, slope, 2 * x * slope**2


def ndtri_exp_family(y):
    if y > -0.7:
        x = -ndtri_family(-mp.expm1(y))[0]
    else:
        x = -mp.sqrt(-2 * y)
        for _ in range(14):
            value, slope, _ = log_ndtr_family(x)
            x -= (value - y) / slope
    slope = mp.ncdf(x) / mp.npdf(x)
    return x, slope, slope * (1 + x * slope)


def gamma_itself(x):
    value, slope = mp.gamma(x), psi(0, x)
    return value, value * slope, value * (slope**2 + psi(1, x))


def bessel_family(n, scaled):
    def family(x):
        i0, i1, i2, i3 = (mp.besseli(k, abs(x)) * mp.sign(x) ** k for k in range(4))
        value, slope, curvature = (i0, i1, (i0 + i2) / 2, (3 * i1 + i3) / 4)[n : n + 3]
        if not scaled:
            return value, slope, curvature
        sign, factor = mp.sign(x), mp.exp(-abs(x))
        return (
            factor * value,
            factor * (slope - sign * value),
            factor * (curvature - 2 * sign * slope + value),
        )

    return family


def expit_family(x):
    p, q = mp.sigmoid(x), mp.sigmoid(-x)
    return -mp.log1p(mp.exp(-x)), q, -p * q, p, p * q, p * q * (q - p)


def stirling_family(x):
    value, *slopes = gamma_family(x)
    value -= (x - 0.5) * mp.log(x) - x + mp.log(2 * mp.pi) / 2
    leading = (mp.log(x) - 1 / (2 * x), 1 / x + 1 / (2 * x**2), -1 / x**2 - 1 / x**3)
    return value, *(slope - lead for slope, lead in zip(slopes, leading))


MODERATE = POSITIVE[(POSITIVE > 1e-30) & (POSITIVE < 1e15)]
BESSEL = np.r_[REAL[::2], around(16, -16), 300.5, 713.9]
SCALED_BESSEL = np.r_[BESSEL, decades(2, 20, 10)]
# For each function, its arguments and its derivatives of order 0, 1, 2...
TRUTHS = {
    special.gammaln: (POSITIVE, lambda x: gamma_family(x)[:3]),
    special.digamma: (POSITIVE, lambda x: gamma_family(x)[1:4]),
    special.erf: (REAL, erf_family),
    special.erfc: (REAL, lambda x: (mp.erfc(x), *(-slope for slope in erf_family(x)[1:]))),
    special.ndtr: (REAL, lambda x: (mp.ncdf(x), mp.npdf(x), -x * mp.npdf(x))),
    special.log_ndtr: (WIDE, log_ndtr_family),
    special.ndtri: (UNIT, ndtri_family),
    special.erfcx: (np.r_[REAL, decades(2, 24, 10)], erfcx_family),
    special.erfinv: (both_signs(np.r_[UNIT[::3], 1 - decades(-16, 0, 9)]), erfinv_family),
    special.erfcinv: (np.r_[UNIT[::3], 2 - decades(-7, 0, 9), around(1)], erfcinv_family),
    special.ndtri_exp: (-np.r_[MODERATE[::3], decades(-300, 24), around(np.log(2), 750)], ndtri_exp_family),
    special.gamma: (np.r_[MODERATE[MODERATE < 171], RNG.uniform(12, 170.5, 30)], gamma_itself),
    special.i0: (BESSEL, bessel_family(0, scaled=False)),
    special.i1: (BESSEL, bessel_family(1, scaled=False)),
    special.i0e: (SCALED_BESSEL, bessel_family(0, scaled=True)),
    # Away from the roots of its slope and its curvature, near 1.55 and 2.8.
    special.i1e: (SCALED_BESSEL[abs(abs(SCALED_BESSEL) - 2.7) > 2], bessel_family(1, scaled=True)),
    special.expit: (WIDE, lambda x: expit_family(x)[3:]),
    special.log_expit: (WIDE, lambda x: expit_family(x)[:3]),
    special.logit: (UNIT, lambda p: (mp.log(p / (1 - p)), 1 / (p - p * p), (2 * p - 1) / (p - p * p) ** 2)),
    _stirling.stirling_error: (MODERATE, stirling_family),
    _stirling.log1pmx: (
        np.r_[MODERATE, -MODERATE[MODERATE < 1], around(-0.5)],
        lambda x: (mp.log1p(x) - x, -x / (1 + x), -1 / (1 + x) ** 2),
    ),
}
each_function = pytest.mark.parametrize(
    "function", TRUTHS, ids=lambda f: getattr(f, "__name__", None) or f.name
)


def derivative(function, order, argnum=0):
    if order == 0:
        return function
    return nbops.grad(lambda *args: derivative(function, order - 1, argnum)(*args).sum(), argnum)


def table(truth, *args):
    """A row for each thing that `truth` gives."""
    return np.array([truth(*map(mpf, map(float, point))) for point in zip(*args)], float).T


def assert_accurate(got, expected, tolerance, allowance=0.0):
    info = np.finfo(float)
    normal = (abs(expected) > info.tiny) & (abs(expected) < info.max)
    with np.errstate(all="ignore"):
        fine = abs(got - expected) <= np.maximum(tolerance * abs(expected), allowance)
        fine |= ~normal & ((got == expected) | (abs(got - expected) < 1e-3 * info.tiny))
    assert fine.all(), (np.flatnonzero(~fine), got[~fine], expected[~fine])


def assert_within_two_ulp(got, expected):
    assert got.dtype == np.float32
    with np.errstate(over="ignore"):
        np.testing.assert_array_max_ulp(got, expected.astype(np.float32), 2)


def in_single(x):
    return x[(abs(x) > 1e-44) & (abs(x) < 1e38)].astype(np.float32)


@each_function
def test_value_and_derivatives(function):
    x, truth = TRUTHS[function]
    tolerance = 3 * TIGHT if function is _stirling.stirling_error else TIGHT
    for order, expected in enumerate(table(truth, x)):
        assert_accurate(derivative(function, order)(x), expected, tolerance)


@each_function
def test_single_precision(function):
    x, truth = TRUTHS[function]
    x = in_single(x)
    x = x[abs(x) != 1]  # rounded onto a pole of some
    assert_within_two_ulp(function(x), table(truth, x)[0])


@pytest.mark.parametrize(
    "name", ["gammaln", "digamma", "erf", "erfc", "ndtr", "log_ndtr", "ndtri", "expit", "log_expit", "logit"]
)
def test_single_precision_follows_double_across_all_floats(name):
    function = getattr(special, name)
    x = both_signs(np.arange(0, 0x7F800000, 4001, dtype=np.int32).view(np.float32))
    single, double = function(x), function(x.astype(float))
    np.testing.assert_array_equal(np.isnan(single), np.isnan(double))
    assert_within_two_ulp(single[~np.isnan(single)], double[~np.isnan(single)])


@pytest.mark.parametrize("order", range(4))
def test_gammaln_and_its_derivatives_at_negative_arguments(order):
    truths = table(gamma_family, NEGATIVE)
    one_ulp = abs(truths[order + 1] * np.spacing(NEGATIVE))
    assert_accurate(derivative(special.gammaln, order)(NEGATIVE), truths[order], 4 * TIGHT, 10 * one_ulp)


@pytest.mark.parametrize("n", [2, 3, 4, 7, 12, 25, 60, 171, 400])
def test_polygamma(n):
    x = np.r_[n * decades(-1.5, 1.5), decades(-3, 15, 10), n / np.e, -RNG.uniform(0, 9, 6), -20.5]
    x = x[(x > 0) | (n < 100)]
    with mp.workdps(160):  # at -20.5, terms of 2**n cancel
        value, slope = table(lambda x: (psi(n, x), psi(n + 1, x)), x)
    allowance = np.where(x < 0, 10 * abs(slope * np.spacing(x)), 0)
    assert_accurate(special.polygamma(n, x), value, 4e-16 * (n + 5), allowance)


def betaln_family(a, b):
    """The value, then the derivatives in a, b, aa, ab and bb."""
    with mp.workdps(60 + abs(int(mp.log10(abs(a / b)))) + int(mp.log10(1 + abs(a) + abs(b)))):
        (la, da, daa), (lb, db, dbb), (ls, ds, dss) = (
            (mp.loggamma(x).real, mp.psi(0, x), mp.psi(1, x)) for x in (a, b, a + b)
        )
        return la + lb - ls, da - ds, db - ds, daa - dss, -dss, dbb - dss


def betaln_derivatives(a, b):
    by_a = derivative(special.betaln, 1, 0)
    by_b = derivative(special.betaln, 1, 1)
    second = derivative(by_a, 1, 0), derivative(by_a, 1, 1), derivative(by_b, 1, 1)
    return [function(a, b) for function in (by_a, by_b, *second)]


@functools.cache
def betaln_arguments(regime):
    n = 40
    if regime == "moderate":
        return np.r_[RNG.uniform(0, 17, n), around(8, 1, 2, 9)], np.r_[
            RNG.uniform(0, 17, n), around(1, 8, 1.5, 8)
        ]
    if regime == "near the roots":
        return np.r_[7.484523, 8.1, 1e3, 1e10, 1e100, 1 + 1e-9], np.r_[
            0.40167615, 0.3813, 0.21, 0.098, 0.0175, 1
        ]
    if regime == "huge":
        return np.r_[decades(3, 20, n), 1e308], np.r_[decades(3, 20, n), 1e308]
    if regime == "tiny":
        return decades(-100, 0, n), decades(-100, 0, n)
    if regime == "lopsided":
        return np.r_[decades(0, 40, n), 1e150], np.r_[decades(-40, 2, n), 3e-3]
    if regime == "negative":
        return RNG.uniform(-12, 0, 2 * n), RNG.uniform(-12, 20, 2 * n)
    return np.r_[-RNG.uniform(0, 30, n), decades(5, 30, 9)], np.r_[
        both_signs(decades(-30, -1, 20)), -RNG.random(9)
    ]


POSITIVE_REGIMES = ["moderate", "near the roots", "huge", "tiny", "lopsided"]


@pytest.mark.parametrize("regime", [*POSITIVE_REGIMES, "negative", "negative and lopsided"])
def test_betaln_and_its_derivatives(regime):
    a, b = betaln_arguments(regime)
    value, *slopes = table(betaln_family, a, b)
    one_ulp = abs(slopes[0] * np.spacing(a)) + abs(slopes[1] * np.spacing(b))
    assert_accurate(special.betaln(a, b), value, BUDGET / 10, ULPS_ALLOWED * one_ulp)
    np.testing.assert_array_equal(special.betaln(a, b), special.betaln(b, a))
    finite = a < 1e308  # the second derivatives take a + b
    with np.errstate(over="ignore"):
        for got, expected in zip(betaln_derivatives(a[finite], b[finite]), slopes):
            assert_accurate(got, expected[finite], TIGHT if regime in POSITIVE_REGIMES else 10 * BUDGET)


@pytest.mark.parametrize("regime", ["moderate", "near the roots", "negative"])
def test_betaln_in_single_precision(regime):
    a, b = (x.clip(-1e38, 1e38).astype(np.float32) for x in betaln_arguments(regime))
    assert_within_two_ulp(special.betaln(a, b), table(betaln_family, a, b)[0])


def test_gamma_at_negative_arguments():
    x = np.r_[NEGATIVE[NEGATIVE % 1 != 0], -RNG.uniform(20, 180, 20), -175 - 1e-13]
    value, slope, _ = table(gamma_itself, x)
    assert_accurate(special.gamma(x), value, TIGHT)
    assert_accurate(derivative(special.gamma, 1)(x), slope, BUDGET, 10 * abs(value * np.spacing(x)))


def test_i1e_beside_the_roots_of_its_derivatives():
    x = np.linspace(0.7, 4.7, 41)
    for order, expected in enumerate(table(bessel_family(1, scaled=True), x)):
        assert_accurate(derivative(special.i1e, order)(x), expected, TIGHT, 3e-16)


@pytest.mark.parametrize("regime", [*POSITIVE_REGIMES, "negative", "negative and lopsided"])
def test_beta_and_its_slope(regime):
    def truth(a, b):
        with mp.workdps(400 if abs(a / b) > 1e60 else 130):
            return mp.beta(a, b), *betaln_family(a, b)[1:3]

    a, b = betaln_arguments(regime)
    value, by_a, by_b = table(truth, a, b)
    one_ulp = 0 if regime in POSITIVE_REGIMES else abs(by_a * np.spacing(a)) + abs(by_b * np.spacing(b))
    assert_accurate(special.beta(a, b), value, TIGHT, 10 * abs(value) * one_ulp)
    np.testing.assert_array_equal(special.beta(a, b), special.beta(b, a))
    assert_accurate(
        derivative(special.beta, 1)(a, b),
        value * by_a,
        2 * TIGHT if regime in POSITIVE_REGIMES else 10 * BUDGET,
    )


@pytest.mark.parametrize("d", [0, 1, 2, 7, 300])
def test_multigammaln(d):
    def truth(a):
        terms = [gamma_family(a - mpf(j) / 2)[:3] for j in range(d)]
        return np.sum([[d * (d - 1) * mp.log(mp.pi) / 4, 0, 0], *terms], axis=0)

    a = (d - 1) / 2 + np.array([1e-9, 9.5, 1e15])
    with mp.workdps(25):
        truths = table(truth, a)
    for order, expected in enumerate(truths):
        assert_accurate(derivative(special.multigammaln, order)(a, d), expected, TIGHT + d * 2e-17)


@pytest.mark.parametrize(("function", "log"), [(special.xlogy, np.log), (special.xlog1py, np.log1p)])
def test_products_with_a_log(function, log):
    x, y = RNG.normal(size=200_000), np.r_[RNG.uniform(0, 3, 100_000), decades(-37, 37, 100_000)]
    assert_accurate(function(x, y), x * log(y), TIGHT)
    x, y = x.astype(np.float32), y.astype(np.float32)
    assert_within_two_ulp(function(x, y), x * log(y.astype(float)))
