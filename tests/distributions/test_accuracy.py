"""Values and derivatives against high-precision arithmetic."""

import json
import math

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import nbops
from nbops.distributions import (
    Beta,
    BetaBinomial,
    Binomial,
    Exponential,
    F,
    Gamma,
    Logistic,
    LogNormal,
    NegativeBinomial,
    Normal,
    Poisson,
    StudentT,
    Weibull,
)
from tests.distributions.accuracy import TABLE, excesses
from tests.distributions.formulas import log_beta

RECORDS = json.loads(TABLE.read_text())


@pytest.fixture(autouse=True)
def many_digits():
    with mp.workdps(120):
        yield


@pytest.mark.parametrize("family", sorted({record["family"] for record in RECORDS}))
def test_reference_table(family):
    over_budget = [
        (what, excess, record["arguments"])
        for record in RECORDS
        if record["family"] == family
        for what, excess in excesses(record).items()
        if excess > 1
    ]
    assert over_budget == []


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: NegativeBinomial(200, 0.01).log_cdf(5), -899.30562077458421),
        (lambda: StudentT(5).log_cdf(-1e9), -101.36607294891858),
        (lambda: StudentT(1).cdf(1e-9), 0.50000000031830989),
        (lambda: BetaBinomial(1000, 5e18, 5e18).log_prob(500), -3.6799189920941294),
        (lambda: Beta(1, 8).log_prob(0), math.log(8)),
        (lambda: StudentT(1).cdf(-1e300), 1e-300 / math.pi),
        (lambda: StudentT(1).quantile(1e-300), -1e300 / math.pi),
        (lambda: Binomial(3, logits=-5000.0).log_sf(0), math.log(3) - 5000),
        (lambda: Binomial(3, logits=5000.0).log_prob(1), math.log(3) - 10000),
        (lambda: Normal().log_prob_between(9, 10), -43.628216632280822),
        (lambda: Poisson(1e15).log_prob(10**15), -math.log(2e15 * math.pi) / 2),
        (lambda: Gamma(1, scale=1e300).log_cdf(1e-300), -600 * math.log(10)),
        (lambda: Weibull(500).log_cdf(1e-300), -150_000 * math.log(10)),
        (lambda: Weibull(1e307).log_prob(1e300), -math.inf),
        (lambda: Weibull(1e17).variance(), math.pi**2 / 6e34),
    ],
)
def test_inputs_that_other_libraries_get_wrong(call, expected):
    assert_allclose(call(), expected, rtol=2e-15)


@pytest.mark.parametrize("n", [1e9, 1e15, 1e30, np.inf])
@pytest.mark.parametrize("k", [0, 3, 40])
def test_poisson_limit(n, k):
    """To first order in 1 / n, the probability of j is the Poisson's times 1 + ((j - mean)² - j) / (2n)."""
    mean = mp.mpf(4.5)
    poisson = [mp.exp(-mean) * mean**j / mp.factorial(j) for j in range(150)]
    for method, counts in {"log_prob": [k], "log_cdf": range(k + 1), "log_sf": range(k + 1, 150)}.items():
        mass = mp.fsum(poisson[j] for j in counts)
        slope = float(mp.fsum(poisson[j] * ((j - mean) ** 2 - j) / 2 for j in counts) / mass)

        def of_dispersion(alpha, method=method):
            return getattr(NegativeBinomial(1 / alpha, mean=4.5), method)(k)

        limit = getattr(NegativeBinomial(n, mean=4.5), method)(k)
        assert_allclose(limit, float(mp.log(mass)) + slope / n, rtol=1e-13 + (2000 / n) ** 2)
        if n < np.inf:
            assert_allclose(nbops.grad(of_dispersion)(1 / n), slope, rtol=1e-11 + 2000 / n)


def test_infinite_degrees_of_freedom_give_the_normal():
    x = np.array([-30, -2, 0, 1e-3, 5])
    for method in ("log_prob", "log_cdf", "log_sf", "cdf"):
        assert_allclose(getattr(StudentT(np.inf), method)(x), getattr(Normal(), method)(x), rtol=2e-13)
    assert_allclose(StudentT(np.inf).quantile([1e-200, 0.3]), Normal().quantile([1e-200, 0.3]), rtol=1e-14)
    assert_allclose(StudentT(np.inf).entropy(), Normal().entropy(), rtol=1e-15)
    assert StudentT(np.inf).variance() == 1


@pytest.mark.parametrize("n", [5000, 10**9, 2**53])
@pytest.mark.parametrize(("a", "b"), [(1, 1), (2, 7), (60, 3), (150, 200)])
def test_beta_binomial_tails_at_any_n(n, a, b):
    """With whole shapes, X ≤ k if at least a of a + b - 1 marks fall in the first a + k of all the places."""
    for k in (0, 17, n // 100, n * 2 // 5, n - 3):
        ways = [math.comb(a + k, j) * math.comb(n - k + b - 1, a + b - 1 - j) for j in range(a + b)]
        lower, upper = (mp.mpf(sum(part)) / sum(ways) for part in (ways[a:], ways[:a]))
        for method, mass, rest in (("log_cdf", lower, upper), ("log_sf", upper, lower)):
            expected = float(mp.log(mass) if mass < rest else mp.log1p(-rest))
            # A log near 0 is the other tail, which an ulp of a shape moves by this many ulps.
            rtol = 1e-13 if mass < rest else 1e-13 + 1e-15 * float(-mp.log(rest))
            assert_allclose(getattr(BetaBinomial(n, a, b), method)(k), expected, rtol=rtol, atol=1e-307)


@pytest.mark.parametrize(
    ("ours", "twin"),
    [
        (Exponential(rate=4), stats.expon(scale=0.25)),
        (LogNormal(0.5, 1.5), stats.lognorm(1.5, scale=math.exp(0.5))),
        (Logistic(0.5, 1.5), stats.logistic(0.5, 1.5)),
        (Weibull(12, 1.5), stats.weibull_min(12, scale=1.5)),
    ],
)
def test_moments_in_closed_form(ours, twin):
    assert_allclose(
        [ours.mean(), ours.variance(), ours.entropy()], [*twin.stats(), twin.entropy()], rtol=1e-13
    )


def beta_entropy(a, b):
    return log_beta(a, b) - (a - 1) * mp.psi(0, a) - (b - 1) * mp.psi(0, b) + (a + b - 2) * mp.psi(0, a + b)


def f_entropy(dfn, dfd):
    a, b = dfn / 2, dfd / 2
    digammas = (1 - a) * mp.psi(0, a) - (1 + b) * mp.psi(0, b) + (a + b) * mp.psi(0, a + b)
    return mp.log(b / a) + log_beta(a, b) + digammas


def t_entropy(df):
    return (
        (df + 1) / 2 * (mp.psi(0, (df + 1) / 2) - mp.psi(0, df / 2)) + mp.log(df) / 2 + log_beta(df / 2, 0.5)
    )


def gamma_entropy(a):
    return a + mp.loggamma(a) + (1 - a) * mp.psi(0, a)


def geometric_entropy(mean):
    return (1 + mean) * mp.log1p(mean) - mean * mp.log(mean)


def summed_entropy(ratio, first, last):
    """From the ratio of each probability to the one before."""
    weights = [mp.mpf(1)]
    for j in range(first, last):
        weights.append(weights[-1] * ratio(j))
    total = mp.fsum(weights)
    return mp.log(total) - mp.fsum(w * mp.log(w) for w in weights) / total


def binomial(n, first, last):
    return (
        lambda p: Binomial(n, p),
        lambda p: summed_entropy(lambda j: (n - j) * p / ((j + 1) * (1 - p)), first, last),
    )


def poisson(first, last):
    return Poisson, lambda rate: summed_entropy(lambda j: rate / (j + 1), first, last)


def negative_binomial(first, last):
    return (
        lambda n, mean: NegativeBinomial(n, mean=mean),
        lambda n, mean: summed_entropy(lambda j: (n + j) * mean / ((j + 1) * (n + mean)), first, last),
    )


def beta_binomial(n, first, last):
    return (
        lambda a, b: BetaBinomial(n, a, b),
        lambda a, b: summed_entropy(lambda j: (n - j) * (a + j) / ((j + 1) * (b + n - j - 1)), first, last),
    )


ENTROPIES = [
    *((Beta, beta_entropy, point) for point in [(1e-15, 1e-12), (0.5, 3.0), (1e15, 2.5), (1e14, 3e16)]),
    *((F, f_entropy, point) for point in [(1e-9, 2.0), (3.0, 1e14), (1e14, 7.0), (1e12, 1e13)]),
    *((StudentT, t_entropy, (df,)) for df in [1e-8, 1.0, 30.0, 1e14]),
    *(
        (lambda mean: NegativeBinomial(1, mean=mean), geometric_entropy, (x,))
        for x in [1e-20, 90.0, 1e15, 1e200]
    ),
    *((lambda a: Gamma(a, rate=1), gamma_entropy, (a,)) for a in [1e-12, 2.5, 1e15]),
    (*poisson(0, 60), (1e-20,)),
    (*poisson(0, 200), (40.0,)),
    (*poisson(48_400, 53_600), (51_000.0,)),
    (*binomial(7, 0, 7), (1e-30,)),
    (*binomial(7, 0, 7), (1 - 1e-12,)),
    (*binomial(10**15, 0, 90), (1e-14,)),
    (*binomial(100_000, 28_500, 31_500), (0.3,)),
    (*binomial(250_000, 72_700, 77_300), (0.3,)),
    (*negative_binomial(0, 60), (1e-20, 1e-20)),
    (*negative_binomial(0, 3000), (0.1, 6.0)),
    (*negative_binomial(0, 60), (1e12, 3.0)),
    (*negative_binomial(48_400, 53_600), (1e6, 51_000.0)),
    (*beta_binomial(3000, 0, 3000), (1e-12, 3e-13)),
    (*beta_binomial(3000, 0, 3000), (1e-10, 4.0)),
    (*beta_binomial(3000, 0, 3000), (40.0, 0.3)),
    (*beta_binomial(200_000, 77_500, 82_500), (2e6, 3e6)),
    (*beta_binomial(210_000, 49_600, 55_400), (5.5e4, 1.65e5)),
]


@pytest.mark.parametrize(("make", "exact", "point"), ENTROPIES, ids=lambda x: str(x) * isinstance(x, tuple))
def test_entropy_and_its_gradient(make, exact, point):
    step = mp.mpf(10) ** -25
    with mp.workdps(300 if exact is geometric_entropy else 90):
        here = np.array([mp.mpf(x) for x in point])
        expected = exact(*here)
        slopes = np.array(
            [float((exact(*here * (1 + step * axis)) - expected) / step) for axis in np.eye(len(here))]
        )
    value, gradient = nbops.value_and_grad(lambda factors: make(*point * factors).entropy())(
        np.ones(len(point))
    )
    assert_allclose(value, float(expected), rtol=1e-13)
    assert_allclose(gradient, slopes, rtol=1e-11, atol=1e-11 * abs(slopes).max())


def test_entropy_of_a_huge_beta_binomial_is_that_of_its_beta():
    a, b = np.array([1.0, 2.0, 300.0, 4e4, 900.0, 6e4]), np.array([1.0, 5.0, 2.0, 3e4, 1e4, 9e5])
    binomial_share = 0.5 * np.log1p((a + b) / 2**53)
    expected = Beta(a, b).entropy() + 53 * math.log(2) + binomial_share
    assert_allclose(BetaBinomial(2**53, a, b).entropy(), expected, rtol=1e-13)
