"""A limit at infinity has a slope of 0, which must not pass for a mask when the caller's pole meets it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nbops
from nbops.distributions import Bernoulli, Beta, Binomial, Categorical, F, NegativeBinomial, Normal, StudentT
from nbops.special import logit, ndtri


def logs(p):
    return np.log(nbops.numpy.array([p, 1.0]))


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (lambda p: Binomial(5, logits=logit(p)).prob(1), 5),
        (lambda p: Binomial(5, logits=logit(p)).cdf(0), -5),
        (lambda p: Bernoulli(logits=logit(p)).log_prob(0), -1),
        (lambda p: np.exp(Bernoulli(p).log_prob(1)), 1),
        (lambda p: Categorical(logits=logs(p)).prob(0), 1),
        (lambda p: Categorical(logits=logs(p)).log_sf(0), -1),
        (lambda v: NegativeBinomial(2, mean=np.sqrt(v)).prob(2), 0.75),
        (lambda alpha: NegativeBinomial(1 / alpha, mean=2).log_prob(0), 2),
        (lambda u: StudentT(1 / u).log_prob(0), -0.25),
        (lambda u: Normal().cdf(ndtri(u)), 1),
        (lambda u: F(3, 2).sf(1 / u), 1),
        (lambda u: Beta(2, 1).cdf(Beta(2, 1).quantile(u)), 1),
    ],
)
def test_the_slope_at_zero_is_right_or_nan(function, slope):
    with np.errstate(divide="ignore"):
        got = nbops.grad(function)(0.0)
    if not np.isnan(got):
        assert_allclose(got, slope)
