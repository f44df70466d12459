"""Seeded goodness-of-fit tests, against SciPy's cdfs."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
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


def test_a_continuous_draw_refuses_to_lose_a_gradient():
    with pytest.raises(TypeError, match="stop_gradient"):
        nbops.grad(lambda loc: nd.Normal(loc).sample(KEY))(0.0)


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
