"""Derivatives in a parameter that acts on an interval almost only through a factor, against mpmath."""

import itertools

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import nbops
from nbops import distributions as nd
from tests.distributions import formulas as exact
from tests.distributions.test_intervals import FORMULAS

inf = np.inf
FAMILIES = FORMULAS | {
    "by probs": (nd.NegativeBinomial, lambda k, n, p: exact.negative_binomial(k, n, p, 1 - p), (-1, mp.inf)),
    "by scale": (lambda a, s: nd.Gamma(a, scale=s), lambda x, a, s: exact.gamma(x, a, 1 / s), (0, mp.inf)),
    "scaled t": (
        lambda df, s: nd.StudentT(df, 0, s),
        lambda x, df, s: ((t := exact.student_t(x / s, df))[0] - mp.log(s), t[1]),
        (-mp.inf, mp.inf),
    ),
}


def check_two_derivatives(ours, truth, point):
    """Each to its own size, in the floats of the point."""
    reals = [i for i, x in enumerate(point) if isinstance(x, float)]
    with mp.workdps(200):
        gradient = [exact.central_difference(truth, point, (i,)) for i in reals]
        pairs = itertools.combinations_with_replacement(reals, 2)
        hessian = [exact.central_difference(truth, point, pair) for pair in pairs]
    for function, slopes, curvatures in zip(ours, np.array(gradient, float).T, np.array(hessian, float).T):

        def of_reals(theta, function=function):
            return function(*(dict(enumerate(point)) | dict(zip(reals, theta))).values())

        theta = np.array(point, float)[reals]
        value, found = nbops.value_and_grad(of_reals)(theta)
        assert value == function(*point)
        assert_allclose(found, slopes, rtol=1e-10)
        found = nbops.hessian(of_reals)(theta)
        for half in found, found.T:
            assert_allclose(half[np.triu_indices(len(reals))], curvatures, rtol=1e-8, atol=1e-60)


@pytest.mark.parametrize(
    "case",
    [
        ("by probs", 1, 1, inf, 1e-9, 0.5),
        ("by probs", 7, 3, 40, 1e-14, 0.01),
        ("NegativeBinomial", 2, 1, 9, 1e-12, 3),
        ("BetaBinomial", 2, 1, 20, 20, 1e-12, 2.5),
        ("BetaBinomial", 17, 1, 19, 20, 1e-12, 1e-9),
        ("Gamma", 0.7, 0.5, inf, 1e-12, 2.0),
        ("Gamma", 0.7, 0, 1, 2.5, 1e-12),
        ("Exponential", 0.7, 0, 1, 1e-9),
        ("Weibull", 0.7, 0, 1, 1.5, 1e9),
        ("Weibull", 0.7, 0.5, 3, 1e-9, 2.0),
        ("Beta", 0.7, 0.5, 1, 1e-12, 0.5),
        ("Beta", 0.3, 0, 0.5, 2.5, 1e-12),
        ("F", 0.7, 0.5, 3, 1e-12, 5),
        ("F", 0.7, 0.5, 3, 5, 1e-12),
        ("scaled t", 0.7, 0.5, 3, 1e-12, 2),
        ("scaled t", 7, 5, inf, 3.5, 1e-7),
    ],
    ids=str,
)
def test_a_truncated_family(case):
    name, x, low, high, *point = case
    make, formula, support = FAMILIES[name]

    def truth(*parameters):
        start = mp.mpf(low - (support[0] == -1))
        part, whole = (
            exact.log_between(formula, start, mp.mpf(end), *parameters, support=support) for end in (x, high)
        )
        return np.array([formula(mp.mpf(x), *parameters)[0] - whole, mp.exp(part - whole)])

    ours = [lambda *p, m=m: getattr(nd.Truncated(make(*p), low, high), m)(x) for m in ("log_prob", "cdf")]
    check_two_derivatives(ours, truth, point)


@pytest.mark.parametrize(
    "case",
    [
        ("by scale", 1e-12, 1.02e-12, 2.5, 2.0),
        ("Gamma", 0.5, 0.7, 1e-12, 2.0),
        ("Exponential", 1e-12, 1.001e-12, 2.0),
        ("Weibull", 1e-12, 1.02e-12, 1.0, 2.0),
        ("Beta", 1e-12, 3e-12, 2.5, 3.5),
        ("scaled t", -3e7, -2e7, 3.5, 2.0),
    ],
    ids=str,
)
def test_an_interval_in_its_ends_and_the_parameters(case):
    make, formula, support = FAMILIES[case[0]]
    check_two_derivatives(
        [lambda low, high, *parameters: make(*parameters).log_prob_between(low, high)],
        lambda *point: np.array([exact.log_between(formula, *point, support=support)]),
        case[1:],
    )


@pytest.mark.parametrize(
    "case",
    [
        ("by probs", 2, 1e-14, 0.5),
        ("NegativeBinomial", 2, 1e-14, 3.0),
        ("BetaBinomial", 2, 9, 1e-14, 2.5),
        ("BetaBinomial", 2, 9, 2.5, 1e-14),
        ("Gamma", 0.7, 1e-14, 2.0),
        ("Exponential", 0.7, 1e-14),
        ("Beta", 0.7, 1e-14, 2.5),
        ("Beta", 0.7, 1e-14, 1e-9),
        ("F", 0.7, 1e-14, 3),
        ("F", 0.7, 3, 1e-14),
        ("StudentT", 0.7, 1e-14),
        ("Weibull", 0.7, 1e-14, 2.0),
    ],
    ids=str,
)
def test_a_probability_that_vanishes_with_a_parameter(case):
    name, x, *point = case
    make, formula, _ = FAMILIES[name]

    def truth(*parameters):
        log_prob, masses = formula(mp.mpf(x), *parameters)
        return np.array([mp.exp(log_prob), *masses()])

    methods = ["prob", "cdf", "sf"] if name == "BetaBinomial" else ["prob"]
    check_two_derivatives([lambda *p, m=m: getattr(make(*p), m)(x) for m in methods], truth, point)


def test_moments_and_quantiles():
    def mean_of_counts(n, p):
        return np.array([n * (1 - p) / p / (1 - p**n)])

    def of_reals(rate):
        return np.array([1 / rate - 1 / mp.expm1(rate), -mp.log1p(mp.expm1(-rate) / 4) / rate])

    def below_1(rate):
        return nd.Truncated(nd.Exponential(rate=rate), high=1)

    check_two_derivatives(
        [lambda *x: nd.Truncated(nd.NegativeBinomial(*x), 1).mean()], mean_of_counts, (1e-12, 0.5)
    )
    slopes = [
        nbops.grad(f)(1e-12) for f in (lambda r: below_1(r).mean(), lambda r: below_1(r).quantile(0.25))
    ]
    with mp.workdps(200):
        assert_allclose(slopes, exact.central_difference(of_reals, (1e-12,), (0,)).astype(float), rtol=1e-10)


def test_each_member_of_a_batch_takes_its_own_way():
    slope = nbops.grad(
        lambda a, b: nd.Truncated(nd.BetaBinomial(9, a, b), 1, 8).log_prob([[0], [2]])[1].sum(), (0, 1)
    )
    a, b = np.array([[1e-12, 1e-12, 2, 2], [1e-12, 3, 1e-12, 3]])
    for function in slope, nbops.vmap(slope):
        assert_allclose(np.transpose(function(a, b)), list(map(slope, a, b)), rtol=1e-13)


def test_an_end_on_the_edge_or_beyond_keeps_its_slope():
    def below_1(rate, low, shape=1):
        return nd.Truncated(nd.Gamma(shape, rate=rate), low, 1)

    for function, slopes in [
        (lambda *x: below_1(*x).log_prob(0.25), [1 / 4, 1]),
        (lambda *x: below_1(*x).mean(), [-1 / 12, 1 / 2]),
        (lambda *x: below_1(*x, shape=90).log_prob(0.5), [90 / 91 - 1 / 2, 0]),
        (lambda rate, low: nd.Exponential(rate=rate).log_prob_between(low, 1), [1e14, -1]),
        (lambda rate, low: nd.Exponential(rate=rate).log_prob_between(low - 5, [-1, 1])[1], [1e14, 0]),
        (lambda rate, x: nbops.grad(below_1(rate, 0, shape=2).prob)(x), [4 / 3, -4e-14]),
    ]:
        assert_allclose(nbops.grad(function, (0, 1))(1e-14, 0.0), slopes, rtol=1e-11)
