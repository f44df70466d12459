"""Seeded goodness-of-fit tests, against SciPy's cdfs, and the derivatives of draws."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import nbops
from nbops import distributions as nd

DRAWS = 20_000
KEY = nbops.random.key(7)
PROBS = np.array([0.1, 0, 0.25, 0.6, 0.05, 0])


def table(probs):
    return stats.rv_discrete(values=(np.arange(len(probs)), probs))


TWINS = [
    (nd.Bernoulli(0.3), stats.bernoulli(0.3)),
    (nd.Bernoulli(logits=2.0), stats.bernoulli(special.expit(2))),
    (nd.Categorical(PROBS), table(PROBS)),
    (nd.Categorical(logits=[1, -np.inf, 0, 2]), table(special.softmax([1, -np.inf, 0, 2]))),
    (nd.Binomial(12, 0.8), stats.binom(12, 0.8)),
    (nd.Binomial(5000, logits=-1.0), stats.binom(5000, special.expit(-1))),
    (nd.Binomial(10**15, 1e-13), stats.poisson(100)),
    (nd.NegativeBinomial(0.4, 0.1), stats.nbinom(0.4, 0.1)),
    (nd.NegativeBinomial(3.5, mean=7), stats.nbinom(3.5, 1 / 3)),
    (nd.NegativeBinomial(np.inf, mean=4), stats.poisson(4)),
    (nd.NegativeBinomial(np.inf, mean=1e15), stats.norm(1e15, 10**7.5)),
    (nd.BetaBinomial(15, 2.5, 0.4), stats.betabinom(15, 2.5, 0.4)),
    (nd.Beta(0.3, 4), stats.beta(0.3, 4)),
    (nd.Normal(-3, 0.5), stats.norm(-3, 0.5)),
    (nd.StudentT(2.5, 1, 3), stats.t(2.5, 1, 3)),
    (nd.StudentT(0.05), stats.t(0.05)),
    (nd.StudentT(np.inf), stats.norm()),
    (nd.F(3, 8), stats.f(3, 8)),
    (nd.F(0.1, 0.2), stats.f(0.1, 0.2)),
    (nd.Poisson(4.5), stats.poisson(4.5)),
    (nd.Poisson(1e15), stats.norm(1e15, 10**7.5)),
    (nd.Gamma(0.3, rate=4), stats.gamma(0.3, scale=0.25)),
    (nd.Exponential(scale=3), stats.expon(scale=3)),
    (nd.Weibull(0.7, 3), stats.weibull_min(0.7, scale=3)),
    (nd.LogNormal(1, 2), stats.lognorm(2, scale=np.e)),
    (nd.Logistic(1, 2), stats.logistic(1, 2)),
]


@pytest.mark.parametrize(("distribution", "twin"), TWINS, ids=[repr(pair[0]) for pair in TWINS])
def test_goodness_of_fit(distribution, twin):
    draws = distribution.sample(KEY, DRAWS)
    assert (distribution.prob(draws) > 0).all()
    levels = twin.cdf(draws)
    if draws.dtype.kind == "i":
        # Spread each count evenly over its step of the cdf, which makes the levels uniform.
        levels -= np.random.default_rng(0).random(DRAWS) * (levels - twin.cdf(draws - 1))
    assert stats.kstest(levels, "uniform").pvalue > 0.002


def test_each_member_of_a_batch_has_its_own_independent_draws():
    draws = nd.Categorical([[[0.5, 0.5, 0]], [[0, 0.5, 0.5]]] * np.ones((2, 2, 1))).sample(KEY, (50, 40))
    columns = draws.reshape(2000, 4).T
    assert [set(column) for column in columns] == [{0, 1}, {0, 1}, {1, 2}, {1, 2}]
    assert abs(np.corrcoef(columns) - np.eye(4)).max() < 0.08


def test_the_same_key_gives_the_same_draws_and_a_generator_moves_on():
    distribution, generator = nd.StudentT([3.0, 4.0]), np.random.default_rng(0)
    assert_array_equal(distribution.sample(KEY, 5), distribution.sample(KEY, (5,)))
    assert (distribution.sample(generator) != distribution.sample(generator)).all()


def test_a_key_gives_the_draws_that_it_always_gave():
    """Each is this function of NumPy's generator, to the bit, with and without a gradient."""

    def log_mean_square(rng, df):
        return np.log(rng.standard_gamma(df / 2 + 1, 50) / (df / 2)) - rng.standard_exponential(50) / (df / 2)

    def student_t(rng, df, loc, scale):
        spread = np.exp(log_mean_square(rng, df) / -2)
        return loc + scale * rng.standard_normal(50) * spread

    for family, draw, parameters in [
        (nd.Normal, lambda rng, loc, scale: loc + scale * rng.standard_normal(50), (0.3, 1.7)),
        (nd.Beta, lambda rng, a, b: rng.beta(a, b, 50), (0.3, 1.7)),
        (
            nd.F,
            lambda rng, *dfs: np.exp(log_mean_square(rng, dfs[0]) - log_mean_square(rng, dfs[1])),
            (0.3, 1.7),
        ),
        (nd.StudentT, student_t, (2.5, 0.3, 1.7)),
    ]:
        expected = draw(np.random.default_rng(np.random.SeedSequence(KEY, spawn_key=(0,))), *parameters)
        assert_array_equal(family(*parameters).sample(KEY, 50), expected)
        assert_array_equal(nbops.vjp(lambda *x, f=family: f(*x).sample(KEY, 50), *parameters)[0], expected)


REPARAMETRISED = {
    "Normal": (nd.Normal, (0.3, 1.7)),
    "Logistic": (nd.Logistic, (0.3, 1.7)),
    "LogNormal": (nd.LogNormal, (0.3, 1.7)),
    "Weibull": (nd.Weibull, (0.6, 1.7)),
    "Exponential": (lambda rate: nd.Exponential(rate=rate), (1.7,)),
    "Gamma": (lambda a, scale: nd.Gamma(a, scale=scale), (0.3, 1.7)),
    "Beta": (nd.Beta, (0.6, 1.7)),
    "F": (nd.F, (2.5, 7.0)),
    "StudentT": (nd.StudentT, (2.5, 0.3, 1.7)),
    "Truncated": (lambda loc, low: nd.Truncated(nd.Normal(loc), low, 51), (0.3, 50.0)),
}


@pytest.mark.parametrize("name", REPARAMETRISED)
def test_a_draw_moves_as_the_quantile_at_its_level(name):
    family, point = REPARAMETRISED[name][0], np.array(REPARAMETRISED[name][1])
    levels = family(*point).cdf(family(*point).sample(KEY, 6))

    def differences(function):
        steps = 1e-5 * np.eye(len(point))
        return np.stack([(function(point + step) - function(point - step)) / 2e-5 for step in steps], -1)

    def draws(theta):
        return family(*theta).sample(KEY, 6)

    def quantiles(theta):
        return family(*theta).quantile(levels)

    assert_allclose(nbops.jacobian(draws)(point), differences(quantiles), rtol=1e-6, atol=1e-9)
    hessian = nbops.hessian(lambda theta: draws(theta).sum())(point)
    assert_allclose(
        hessian, differences(nbops.grad(lambda theta: quantiles(theta).sum())), rtol=1e-6, atol=1e-7
    )


def test_the_gradient_of_draws_in_their_shape_is_compiled():
    slope = nbops.grad(lambda a, key: nd.Gamma(a, rate=2).sample(key, 20).sum())
    jitted, keys = nbops.jit(slope), nbops.random.split(KEY, 3)
    for call in zip([1.5, 2.0, 2.5], keys):
        assert_allclose(jitted(*call), slope(*call), rtol=1e-13)
    assert jitted.explain(2.2, KEY).startswith("Compiled, as 1 of 1")


def test_a_draw_that_was_rounded_to_an_end_has_no_slope():
    for family in (lambda a: nd.Gamma(a, rate=1), lambda a: nd.Beta(a, 1e-4)):
        draws, pullback = nbops.vjp(lambda a, family=family: family(a).sample(KEY), np.full(50, 1e-4))
        at_end, (slopes,) = (draws == 0) | (draws == 1), pullback(np.ones(50))
        assert at_end.any()
        assert (slopes[at_end] == 0).all()
        assert np.isfinite(slopes).all()


def test_a_count_may_be_drawn_and_scored_under_a_gradient():
    def score(logit):
        distribution = nd.Bernoulli(logits=logit)
        return distribution.log_prob(distribution.sample(KEY))

    assert abs(nbops.grad(score)(0.0)) == 0.5


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nd.Normal().sample(KEY, -1), ValueError, "shape"),
        (lambda: nd.Normal().sample(KEY, (2**40, 2**40)), (ValueError, MemoryError), None),
        (lambda: nd.Normal().sample(7), TypeError, "key"),
        (lambda: nd.NegativeBinomial(5, mean=1e30).sample(KEY), ValueError, "int64"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
