"""Three orders of derivatives at and beside the edges of supports and domains, against mpmath."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpmath import mp
from numpy.testing import assert_allclose, assert_array_equal

import nbops
from nbops.distributions import (
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    Exponential,
    F,
    Gamma,
    LogNormal,
    NegativeBinomial,
    Normal,
    Poisson,
    StudentT,
    Weibull,
)
from tests.special.differences import check_derivatives, derivative

inf = np.inf
ORDERS = (1, 2, 3)


def binomial(k, p, n=5):
    return mp.binomial(n, k) * p**k * (1 - p) ** (n - k)


def negative_binomial(k, n, p):
    return mp.rf(n, k) / mp.factorial(k) * p**n * (1 - p) ** k


def by_mean(k, n, mean):
    return negative_binomial(k, n, n / (n + mean))


def beta(x, a, b):
    return x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b)


def f(r, dfn, dfd):
    return beta(dfn * r / (dfn * r + dfd), dfn / 2, dfd / 2) * dfn * dfd / (dfn * r + dfd) ** 2


#: The distribution, its probability at a count, and parameters at an edge and beside it.
COUNTS = {
    "Bernoulli": (Bernoulli, lambda k, p: binomial(k, p, 1) if k < 2 else 0, [(0,), (1,)], [(1e-12,)]),
    "Binomial": (lambda p: Binomial(5, p), binomial, [(0,), (1,)], [(1e-12,), (1e-5,), (1 - 1e-9,)]),
    "probs": (NegativeBinomial, negative_binomial, [(0.5, 1), (2, 1)], [(3, 1 - 1e-12)]),
    "mean": (lambda n, mean: NegativeBinomial(n, mean=mean), by_mean, [(0.5, 0), (2, 0)], [(3, 1e-12)]),
    "Poisson": (
        lambda mean: NegativeBinomial(inf, mean=mean),
        lambda k, mean: mean**k * mp.exp(-mean) / mp.factorial(k),
        [(0,)],
        [(1e-12,)],
    ),
}
COUNTS["rate"] = (Poisson, *COUNTS["Poisson"][1:])


@pytest.mark.parametrize("k", range(5))
@pytest.mark.parametrize("name", COUNTS)
def test_probability_of_a_count(name, k):
    make, truth, at_edge, beside = COUNTS[name]
    points = at_edge + beside
    check_derivatives(lambda *x: make(*x).prob(k), lambda *x: truth(k, *x), points, ORDERS, atol=1e-12)


@pytest.mark.parametrize("name", COUNTS)
def test_entropy_of_a_certain_count(name):
    make, truth, at_edge, _ = COUNTS[name]

    def entropy(*x):
        return -sum(p * mp.log(p) for k in range(6) if (p := truth(k, *x)))

    check_derivatives(lambda *x: make(*x).entropy(), entropy, at_edge, (1, 2), atol=1e-12)
    assert abs(derivative(lambda *x: make(*x).entropy(), [-1])(*map(float, at_edge[0]))) == inf


def test_entropy_with_a_class_of_no_probability():
    gradient = nbops.grad(lambda p: Categorical(p).entropy())(np.array([0, 0.5, 0.5]))
    assert_allclose(gradient, [inf, np.log(2) - 1, np.log(2) - 1])
    logits = np.array([0, 1, -inf])
    for differentiate in (nbops.grad, nbops.hessian):
        by_probs = differentiate(lambda x: Categorical(nbops.special.softmax(x)).entropy())(logits)
        assert_allclose(by_probs, differentiate(lambda x: Categorical(logits=x).entropy())(logits))


@given(st.integers(1, 10**15), st.integers(1, 4), st.floats(-300, -20))
def test_the_derivative_that_uses_up_the_power_of_a_rare_count(extra, k, exponent):
    n, p = k + extra, 10**exponent / extra
    got = derivative(lambda p: Binomial(n, p).prob(k), [0] * k)(p)
    assert_allclose(got, float(mp.ff(n, k)), rtol=1e-11)


def test_a_small_probability_has_the_same_bits_under_a_gradient():
    p, k = np.array([0, 1e-200, 1e-9, 0.5, 1 - 1e-9, 1]), np.arange(6)[:, None]
    assert_array_equal(nbops.vjp(lambda p: Binomial(5, p).prob(k), p)[0], Binomial(5, p).prob(k))


def test_a_density_at_and_beside_its_ends():
    shapes = (1.5, 2, 3, 4, 6)
    points = [*itertools.product([0], shapes, [2.5]), *itertools.product([1], [0.5], shapes)]
    check_derivatives(lambda x, a, b: Beta(a, b).prob(x), beta, points, (1, 2), atol=1e-12)
    points += [(1e-12, 2, 2.5), (1 - 1e-12, 0.5, 3), (0, 1, 2.5)]
    check_derivatives(lambda x, a, b: Beta(a, b).prob(x), beta, points, ORDERS, argnums=[0], atol=1e-12)
    points = [(0, 2 * a, 5) for a in shapes]
    check_derivatives(lambda r, dfn, dfd: F(dfn, dfd).prob(r), f, points, (1, 2), atol=1e-12)
    points += [(1e-12, 4, 5), (1e-12, 6, 1e9)]
    check_derivatives(lambda r, dfn, dfd: F(dfn, dfd).prob(r), f, points, ORDERS, argnums=[0], atol=1e-12)


@pytest.mark.parametrize("argnums", [(0, 1), (1, 0)])
def test_a_log_density_at_zero_has_no_mixed_derivative_in_its_power(argnums):
    assert derivative(lambda x, a: Beta(a, 3).log_prob(x), argnums)(0.0, 1.0) == inf
    assert not np.isfinite(derivative(lambda r, dfn: F(dfn, 3).log_prob(r), argnums)(0.0, 2.0))


@pytest.mark.parametrize("method", ["cdf", "sf", "log_sf"])
def test_tails_of_f_at_zero(method):
    def truth(r, dfn, dfd):
        mass = mp.betainc(dfn / 2, dfd / 2, 0, dfn * r / (dfn * r + dfd), regularized=True)
        return {"cdf": mass, "sf": 1 - mass, "log_sf": mp.log1p(-mass)}[method]

    points = [(0, dfn, 5) for dfn in (1, 2, 4, 6)]
    check_derivatives(lambda r, *dfs: getattr(F(*dfs), method)(r), truth, points, (1, 2), atol=1e-12)
    check_derivatives(
        lambda r, *dfs: getattr(F(*dfs), method)(r), truth, points, (3,), argnums=[0], atol=1e-12
    )


def gamma(x, a, scale):
    return x ** (a - 1) * mp.exp(-x / scale) / mp.gamma(a) / scale**a, mp.gammainc(a, 0, x / scale, True)


def weibull(x, k, scale):
    return k / scale * (x / scale) ** (k - 1) * mp.exp(-((x / scale) ** k)), -mp.expm1(-((x / scale) ** k))


@pytest.mark.parametrize("method", ["prob", "cdf", "log_sf"])
@pytest.mark.parametrize(
    ("make", "formula", "shapes"),
    [
        (lambda a, scale: Gamma(a, scale=scale), gamma, (1, 2, 3, 4.5)),
        (Weibull, weibull, (1, 2, 3, 4.5)),
        (lambda k, scale: Exponential(scale=scale), weibull, (1,)),
        (Beta, lambda x, a, b: (beta(x, a, b), mp.betainc(a, b, 0, x, True)), (1, 2, 3, 4.5)),
    ],
    ids=["Gamma", "Weibull", "Exponential", "Beta"],
)
def test_a_time_of_zero(make, formula, shapes, method):
    def truth(*point):
        density, mass = formula(*point)
        return {"prob": density, "cdf": mass, "log_sf": mp.log1p(-mass)}[method]

    def ours(x, *parameters):
        return getattr(make(*parameters), method)(x)

    points = [(0, shape, 0.75) for shape in shapes]
    check_derivatives(ours, truth, points, ORDERS, argnums=[0], atol=1e-12)
    check_derivatives(ours, truth, points, (1, 2), argnums=[0, 2], atol=1e-12)


def test_quantiles_at_a_finite_end():
    assert_allclose(nbops.grad(Beta(1, 3).quantile)(0.0), 1 / 3, rtol=1e-14)
    for ours, truth, points in [
        (
            lambda p, b: Beta(1, b).quantile(p),
            lambda p, b: 1 - (1 - p) ** (1 / b),
            [(0, 3), (1, 0.5), (1, 3)],
        ),
        (
            lambda p, dfd: F(2, dfd).quantile(p),
            lambda p, dfd: dfd / 2 * ((1 - p) ** (-2 / dfd) - 1),
            [(0, 5)],
        ),
        (
            lambda p, scale: Exponential(scale=scale).quantile(p),
            lambda p, scale: -scale * mp.log1p(-p),
            [(0, 3)],
        ),
        (Weibull(0.5).quantile, lambda p: mp.log1p(-p) ** 2, [(0,)]),
        (Gamma(1, rate=2).quantile, lambda p: -mp.log1p(-p) / 2, [(0,)]),
        (F(1, 1).quantile, lambda p: mp.tan(mp.pi * p / 2) ** 2, [(0,)]),
    ]:
        check_derivatives(ours, truth, points, (1, 2), atol=1e-12)


@pytest.mark.parametrize(
    ("family", "p"),
    [(Normal, 0.0), (Normal, 1.0), (StudentT, 0.0), (F, 1.0), (Weibull, 1.0), (LogNormal, 1.0)],
)
def test_quantiles_at_an_infinite_end(family, p):
    assert nbops.grad(lambda p, *given: family(*given).quantile(p), (0, 1, 2))(p, 3.0, 2.0) == (inf, 0, 0)


def test_third_derivatives_far_in_the_tails():
    def student_t(x, loc, scale):
        return -2 * mp.log1p(((x - loc) / scale) ** 2 / 3) - mp.log(scale)

    def normal(x, loc, scale):
        return mp.log(mp.ncdf((x - loc) / scale))

    points = [(x, 0.5, 0.7) for x in (-1e9, -1e5, -1000, -30, 9)]
    for ours, truth in [
        (lambda x, loc, scale: StudentT(3, loc, scale).log_prob(x), student_t),
        (lambda x, loc, scale: Normal(loc, scale).log_cdf(x), normal),
        (lambda x, loc, scale: Normal(-loc, scale).log_sf(-x), normal),
    ]:
        check_derivatives(ours, truth, points, (2, 3), rtol=1e-8)
