"""Third derivatives of the three logs in the value, the centre and the scale, against mpmath."""

import functools
import itertools

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import nbops
from nbops import distributions as nd
from tests.distributions import formulas as exact
from tests.special.differences import derivative

METHODS = ("log_prob", "log_cdf", "log_sf")


def student_t(df):
    def formula(x, loc, scale):
        log_prob, masses = exact.student_t((x - loc) / scale, mp.mpf(df))
        return log_prob - mp.log(scale), masses

    return exact.normal if df == np.inf else formula


def above_a_tenth(x, loc, scale):
    log_prob, masses = exact.normal(x, loc, scale)
    whole = exact.normal(mp.mpf(0.1), loc, scale)[1]()[1]
    above = masses()[1] / whole
    return log_prob - mp.log(whole), lambda: (1 - above, above)


def by_mean(k, n):
    return lambda mean: exact.negative_binomial(k, n, n / (n + mean), mean / (n + mean))


def located(*distances):
    return [(0.5 + 0.7 * z, 0.5, 0.7) for z in distances]


def scaled(*ratios):
    return [(0.7 * m, 0.7) for m in ratios]


def points(*values):
    return [(x,) for x in values]


#: From the arguments that vary: the distribution and the value; the formula; and points far out on each side.
FAMILIES = {
    "Normal": (lambda x, *p: (nd.Normal(*p), x), exact.normal, located(-1e5, -30, -2, 0.3, 9, 1e5)),
    "Logistic": (
        lambda x, *p: (nd.Logistic(*p), x),
        exact.shifted_logistic,
        located(-200, -20, 1e-9, 3, 200),
    ),
    "LogNormal": (
        lambda x, *p: (nd.LogNormal(*p), x),
        exact.log_normal,
        [(x, 0.5, 0.7) for x in (1e-40, 0.1, 9, 1e40)],
    ),
    **{
        f"StudentT({df})": (
            lambda x, *p, df=df: (nd.StudentT(df, *p), x),
            student_t(df),
            located(-1e9, -1e5, -900, -30, -9, -0.02, 1e-3, 2.5, 12, 1e5),
        )
        for df in (0.01, 3.5, 2000.0, np.inf)
    },
    "Exponential": (
        lambda x, scale: (nd.Exponential(scale=scale), x),
        lambda x, scale: exact.weibull(x, 1, scale),
        scaled(1e-30, 1e-5, 0.2, 0.3, 5, 200, 1e12),
    ),
    **{
        f"Weibull({k})": (
            lambda x, scale, k=k: (nd.Weibull(k, scale), x),
            lambda x, scale, k=k: exact.weibull(x, k, scale),
            scaled(1e-20, 1e-3, 0.3, 1.1, 4, 1e9),
        )
        for k in (0.3, 1, 2, 3.5)
    },
    **{
        f"Gamma({a})": (
            lambda x, scale, a=a: (nd.Gamma(a, scale=scale), x),
            lambda x, scale, a=a: exact.gamma(x, mp.mpf(a), 1 / scale),
            scaled(1e-20, 1e-6, 0.06, 0.3 * a, 0.9 * a, 1.2 * a + 1, 2 * a + 90, 1e4, 1e12),
        )
        for a in (0.01, 2, 7.5, 3000)
    },
    **{
        f"Beta({a}, {b})": (
            lambda x, a=a, b=b: (nd.Beta(a, b), x),
            lambda x, a=a, b=b: exact.beta(x, mp.mpf(a), mp.mpf(b)),
            points(1e-30, 1e-9, 1e-3, 0.2, 0.42, 0.7, 0.999, 1 - 1e-12),
        )
        for a, b in [(0.01, 0.3), (1, 2.5), (2, 1e7), (7.5, 2), (4e5, 6e5)]
    },
    **{
        f"F({dfn}, {dfd})": (
            lambda r, dfs=(dfn, dfd): (nd.F(*dfs), r),
            lambda r, dfs=(dfn, dfd): exact.fisher(r, *map(mp.mpf, dfs)),
            points(1e-20, 1e-6, 0.1, 1.3, 40, 1e5, 1e20),
        )
        for dfn, dfd in [(0.3, 5), (4, 9), (5, 1e9), (900, 7)]
    },
    "Truncated": (
        lambda x, *p: (nd.Truncated(nd.Normal(*p), 0.1), x),
        above_a_tenth,
        located(-0.5, 1, 4, 6, 30, 1e5),
    ),
    "Binomial": (
        lambda logit: (nd.Binomial(40, logits=logit), 7),
        lambda logit: exact.binomial(mp.mpf(7), mp.mpf(40), *exact.logistic(logit)),
        points(-9, -1, 0.5, 9),
    ),
    "NegativeBinomial": (
        lambda mean: (nd.NegativeBinomial(2.5, mean=mean), 7),
        by_mean(mp.mpf(7), mp.mpf(2.5)),
        points(1e-9, 0.1, 6, 1e3, 1e12),
    ),
    "Poisson": (
        lambda rate: (nd.Poisson(rate), 7),
        lambda rate: exact.poisson(mp.mpf(7), rate),
        points(1e-9, 0.1, 6, 90, 1e9),
    ),
}


def evaluated(make, method):
    def function(*arguments):
        distribution, value = make(*arguments)
        return getattr(distribution, method)(value)

    return function


@pytest.mark.parametrize("name", FAMILIES)
def test_in_both_tails(name):
    make, formula, chosen = FAMILIES[name]
    logs, missed = functools.cache(lambda *point: exact.logs(formula, point)), []
    for argnums in itertools.combinations_with_replacement(range(len(chosen[0])), 3):
        with mp.workdps(300):
            expected = np.array([exact.central_difference(logs, point, argnums) for point in chosen], float)
        for method, truths in zip(METHODS, expected.T):
            got = derivative(evaluated(make, method), argnums)(*np.array(chosen, float).T)
            # Where the truth is 0, this much is left by the differences, and by a df of 1e100 for inf.
            is_close = np.isclose(got, truths, rtol=1e-8, atol=np.where(abs(truths) < 1e-110, 1e-80, 0))
            missed += [(method, argnums, *row) for ok, *row in zip(is_close, chosen, got, truths) if not ok]
    assert missed == []


@pytest.mark.parametrize("df", [4.5, 5000.0])
def test_the_gradient_of_a_laplace_approximation(df):
    """The curvature in the centre is differentiated in all the parameters, which come in one vector."""

    def log_likelihood(theta):
        return nd.StudentT(*theta).log_sf(2.0)

    def truth(df, loc, scale):
        return exact.logs(exact.student_t, ((2 - loc) / scale, df))[2]

    point = df, 0.5, 0.7
    with mp.workdps(300):
        expected = [float(exact.central_difference(truth, point, (1, 1, i))) for i in range(3)]
    assert_allclose(
        nbops.grad(lambda t: nbops.hessian(log_likelihood)(t)[1, 1])(np.array(point)), expected, 1e-8
    )
    with pytest.raises(NotImplementedError, match="two in its shapes"):
        nbops.grad(lambda t: nbops.hessian(log_likelihood)(t)[0, 1])(np.array(point))
