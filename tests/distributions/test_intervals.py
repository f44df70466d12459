"""`log_prob_between`: values and gradients against mpmath, and its edges."""

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nbops
from nbops import distributions as nd
from nbops.ragged import from_row_lengths
from tests.distributions import formulas as exact
from tests.distributions.accuracy import GRADIENT, NUDGE, VALUE
from tests.distributions.test_interface import CONTINUOUS, batched, each

inf = np.inf
LINE, POSITIVE = (-mp.inf, mp.inf), (0, mp.inf)


def gamma(a, rate):
    return nd.Gamma(a, rate=rate)


def by_mean(n, mean):
    return nd.NegativeBinomial(n, mean=mean)


#: The family, its formula, and the values at and beyond which its cdf is 0 and 1.
FORMULAS = {
    "Normal": (nd.Normal, exact.normal, LINE),
    "Logistic": (nd.Logistic, exact.shifted_logistic, LINE),
    "StudentT": (nd.StudentT, exact.student_t, LINE),
    "LogNormal": (nd.LogNormal, exact.log_normal, POSITIVE),
    "Weibull": (nd.Weibull, exact.weibull, POSITIVE),
    "Gamma": (gamma, exact.gamma, POSITIVE),
    "Exponential": (lambda r: nd.Exponential(rate=r), lambda x, r: exact.weibull(x, 1, 1 / r), POSITIVE),
    "F": (nd.F, exact.fisher, POSITIVE),
    "Beta": (nd.Beta, exact.beta, (0, 1)),
    "Poisson": (nd.Poisson, exact.poisson, (-1, mp.inf)),
    "Binomial": (nd.Binomial, lambda k, n, p: exact.binomial(k, n, p, 1 - p), (-1, mp.inf)),
    "BetaBinomial": (nd.BetaBinomial, exact.beta_binomial, (-1, mp.inf)),
    "NegativeBinomial": (
        by_mean,
        lambda k, n, mean: exact.negative_binomial(k, n, n / (n + mean), mean / (n + mean)),
        (-1, mp.inf),
    ),
}
#: The family, the two ends, and the parameters. Derivatives are checked in the floats that are finite.
INTERVALS = [
    ("Normal", 9.0, 10.0, 0.25, 1.0),
    *(
        ("Normal", z, z + width, 0.25, 1.5)
        for z in (-76.0, -1.0, 0.25, 7.0, 76.0)
        for width in (1e-12, 0.01, 0.1, 3)
    ),
    ("Normal", -12.0, 13.0, 0.25, 1.5),
    ("Normal", 1e5, inf, 0.25, 1.5),
    ("Normal", -inf, -75.0, 0.25, 1.5),
    ("Logistic", 900.0, 900.001, 0.25, 1.5),
    ("Logistic", -90.0, 80.0, 0.25, 1.5),
    ("StudentT", -1e-9, 2e-9, 3.5),
    ("StudentT", 1e80, 1.001e80, 3.5),
    ("StudentT", -900.0, -800.0, 4000.0),
    ("StudentT", -3.0, 5e3, 1e-9),
    ("LogNormal", 1e-40, 1.0001e-40, 0.25, 1.5),
    ("LogNormal", 1e40, 1e41, 0.25, 1.5),
    ("Weibull", 1e-90, 2e-90, 4.5, 2.0),
    ("Weibull", 70.0, 70.00001, 2.5, 2.0),
    ("Gamma", 3.0, 3 + 1e-10, 2.5, 2.0),
    ("Gamma", 1.5e4, 1.6e4, 1e4, 1.0),
    ("Gamma", 4e3, 5e3, 1e4, 1.0),
    ("Gamma", 1e-100, 1e-99, 1e-3, 1.0),
    ("Exponential", 900.0, 900 + 1e-9, 2.0),
    ("F", 1e9, 1.0001e9, 3.0, 90.0),
    ("Beta", 1 - 2e-13, 1 - 1.99e-13, 2.5, 3.5),
    ("Beta", 1e-50, 1 - 1e-15, 1e-10, 2e-10),
    *(("Poisson", k, k + count, 1e4) for k in (5000, 9600, 15000) for count in (1, 30)),
    *(
        ("Poisson", 10**15 + 10**8 * z, 10**15 + 10**8 * z + count, 1e15)
        for z in (-16, 2)
        for count in (1, 9, 10**4)
    ),
    ("Poisson", 0, 2, 1e-12),
    ("Poisson", -1, 60, 3.5),
    ("Binomial", 10**8 - 200_000, 10**8 - 199_995, 10**9, 0.1),
    ("BetaBinomial", 400, 402, 1000, 0.5, 2.0),
    ("BetaBinomial", 1, 997, 1000, 1e-9, 2e-9),
    ("NegativeBinomial", 3, 5000, 1e-9, 1e200),
    ("NegativeBinomial", 10**5, 10**5 + 100, 0.5, 1e5),
]


def check_with_gradient(ours, truth, point, value_budget=VALUE):
    """Within the budgets of the other methods, which allow for what 50 ulps of an argument do."""
    reals = [i for i, x in enumerate(point) if isinstance(x, float) and abs(x) < inf and x]
    sizes = abs(np.array(point, float)[reals])
    with mp.workdps(300):
        expected = float(truth(*map(mp.mpf, point)))
        slopes = np.array([float(exact.central_difference(truth, point, (i,))) for i in reals]) * sizes
    value, gradient = nbops.value_and_grad(ours, tuple(reals))(*point)
    assert value == ours(*point)
    assert_allclose(value, expected, rtol=value_budget)
    assert_allclose(np.array(gradient) * sizes, slopes, rtol=GRADIENT, atol=NUDGE * abs(slopes).max())


@pytest.mark.parametrize("interval", INTERVALS, ids=str)
def test_against_mpmath(interval):
    make, formula, support = FORMULAS[interval[0]]
    check_with_gradient(
        lambda low, high, *parameters: make(*parameters).log_prob_between(low, high),
        lambda *point: exact.log_between(formula, *point, support=support),
        interval[1:],
    )


@pytest.mark.parametrize(
    ("low", "high"), [(50.0, 50 + 1e-9), (50.0, 51.0), (-50.5, -50.0), (0.5, 0.5 + 1e-9)]
)
def test_derivatives_in_the_parameters_alone_keep_their_digits(low, high):
    """Beside those in the ends of a narrow interval they are tiny."""

    def truth(loc, scale):
        return exact.log_between(exact.normal, mp.mpf(low), mp.mpf(high), loc, scale)

    def ours(theta):
        return nd.Normal(*theta).log_prob_between(low, high)

    point = 0.25, 1.0
    with mp.workdps(300):
        gradient = [float(exact.central_difference(truth, point, (i,))) for i in (0, 1)]
        hessian = [[float(exact.central_difference(truth, point, (i, j))) for i in (0, 1)] for j in (0, 1)]
    assert_allclose(nbops.grad(ours)(np.array(point)), gradient, rtol=1e-13)
    assert_allclose(nbops.hessian(ours)(np.array(point)), hessian, rtol=1e-11)


@given(st.floats(-60, 60), st.floats(-14, 1), st.floats(-14, 1))
def test_neighbouring_intervals_add_up(start, first, second):
    ends = start + np.cumsum([0, 10**first, 10**second])
    logs = nd.Normal().log_prob_between(ends[[0, 1, 0]], ends[[1, 2, 2]])
    assert_allclose(np.logaddexp(*logs[:2]), logs[2], rtol=1e-13, atol=1e-15)


@each
def test_edges(family, given):
    distribution, x = family(**given), 0.5 if family in CONTINUOUS else 0
    lows, highs = np.array(
        [(-inf, inf), (-inf, x), (x, inf), (x, x), (1, 0), (inf, inf), (np.nan, 1), (0, np.nan)]
    ).T
    expected = [0, distribution.log_cdf(x), distribution.log_sf(x), -inf, -inf, -inf, np.nan, np.nan]
    assert_allclose(distribution.log_prob_between(lows, highs), expected, rtol=1e-14)
    assert_allclose(list(map(distribution.log_prob_between, lows, highs)), expected, rtol=1e-14)
    if family not in CONTINUOUS:
        counts = np.arange(-1, 8)
        assert_allclose(
            distribution.log_prob_between(counts - 0.5, counts + 0.25), distribution.log_prob(counts), 1e-13
        )


@each
def test_masked_intervals_leave_the_derivatives_alone(family, given):
    name = list(given)[-1]

    def first(parameter, lows, highs):
        results = family(**given | {name: parameter}).log_prob_between(lows, highs)
        return np.sum(np.where(np.arange(len(lows)) == 0, results, 0))

    lows, highs = np.array([(0, 1), (-inf, 0), (0.5, 0.5), (2, 1), (1e300, inf), (np.nan, 1), (0, inf)]).T
    for derivative in (nbops.grad, nbops.hessian):
        alone = derivative(first)(np.array(given[name]), lows[:1], highs[:1])
        assert_allclose(derivative(first)(np.array(given[name]), lows, highs), alone, 1e-14, equal_nan=False)


@each
def test_shapes_dtypes_and_bad_parameters(family, given):
    name, single = list(given)[-1], family(**given).log_prob_between(0, 1)
    pair = batched(given, name, (2,))
    pair[name] = pair[name].astype(np.float32)
    pair[name][1] = np.nan
    result = family(**pair).log_prob_between(np.zeros((3, 1, 1), np.float32), np.ones((4, 1), np.float32))
    assert_allclose(result, np.broadcast_to(np.float32([single, np.nan]), (3, 4, 2)), rtol=1e-6, strict=True)
    assert family(**given).log_prob_between([], 1).shape == (0,)
    ragged = family(**given).log_prob_between(high=from_row_lengths(np.ones(3), [2, 1]), low=0)
    assert_array_equal(ragged.row_lengths(), [2, 1])
    assert_allclose(ragged.flat_values, single, rtol=1e-15)


def test_integers_whose_distance_rounding_would_change():
    poisson, start = nd.Poisson(1e17), 10**17
    assert np.isnan(poisson.log_prob_between(start, start + 5))
    expected = [-np.inf, np.nan, np.nan, np.log(32) - np.log(2 * np.pi * 1e17) / 2]
    assert_allclose(poisson.log_prob_between(start, start + np.array([0, 5, 20, 32])), expected, rtol=1e-13)


def test_refusals():
    with pytest.raises(ValueError, match=r"low must be at most high, not 2\.0 at index 1"):
        nd.Normal(validate_args=True).log_prob_between([-inf, 2], 1)
    with pytest.raises(ValueError, match=r"low of shape \(2,\) and high of shape \(3,\)"):
        nd.Normal().log_prob_between([0, 1], [1, 2, 3])


def test_an_end_at_the_edge_of_the_support_has_its_slope_from_inside():
    slopes = nbops.grad(lambda low, rate: nd.Exponential(rate=rate).log_prob_between(low, 1.0), (0, 1))(
        0.0, 2.0
    )
    assert_allclose(slopes, [2 / np.expm1(-2), 1 / np.expm1(2)], rtol=1e-14)


def test_a_tail_that_a_certain_outcome_leaves_empty_has_its_slope():
    slopes = nbops.grad(lambda p: nd.Binomial(3, p).log_prob_between([2, 1], [3, 3]).sum())(np.ones(2))
    assert_allclose(slopes, [3, 0], rtol=1e-14)
    slopes = nbops.grad(lambda p: nd.Bernoulli(p).log_prob_between(0.0, 1.0).sum())(np.array([1, 0.3]))
    assert_allclose(slopes, [1, 1 / 0.3], rtol=1e-14)


@pytest.mark.parametrize("classes", [5, 77])
def test_classes(classes):
    logits = np.random.default_rng(0).normal(size=(2, classes)) * [[1], [400]]
    lows, highs = np.array(np.triu_indices(classes + 1, 1))[:, :: classes // 4, None] - 1
    is_inside = (lows[..., None] < np.arange(classes)) & (np.arange(classes) <= highs[..., None])

    def by_mask(logits):
        return nbops.special.logsumexp(np.where(is_inside, nbops.special.log_softmax(logits, -1), -inf), -1)

    def ours(logits):
        return nd.Categorical(logits=logits).log_prob_between(lows, highs)

    assert_allclose(ours(logits), by_mask(logits), rtol=1e-13, atol=1e-15)
    gradients = [nbops.grad(lambda x, f=f: f(x).sum())(logits) for f in (ours, by_mask)]
    assert_allclose(*gradients, rtol=1e-11, atol=1e-11)
    by_probs = nd.Categorical(nbops.special.softmax(logits[0])).log_prob_between(lows, highs)
    assert_allclose(by_probs, by_mask(logits)[:, :1], rtol=1e-13, atol=1e-15)
    assert_allclose(nd.Categorical(logits=[0, 0, -80]).log_prob_between(-1, 1), -np.exp(-80) / 2, rtol=1e-13)
