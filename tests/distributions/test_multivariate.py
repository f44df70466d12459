"""`Dirichlet` against mpmath, and `MultivariateNormal` against SciPy on the dense matrix."""

import pickle
import tracemalloc

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import nbops
from nbops import operators
from nbops.distributions import Dirichlet, MultivariateNormal
from nbops.ragged import from_row_lengths
from nbops.testing import check_grads
from tests.distributions.formulas import central_difference

KEY = nbops.random.key(5)


def dirichlet_log_prob(*point):
    x, alpha = point[: len(point) // 2], point[len(point) // 2 :]
    terms = ((a - 1) * mp.log(y / mp.fsum(x)) - mp.loggamma(a) for y, a in zip(x, alpha))
    return mp.fsum(terms) + mp.loggamma(sum(alpha))


def dirichlet_entropy(*alpha):
    total = sum(alpha)
    terms = (mp.loggamma(a) - (a - 1) * (mp.psi(0, a) - mp.psi(0, total)) for a in alpha)
    return mp.fsum(terms) - mp.loggamma(total)


@pytest.mark.parametrize(
    ("x", "alpha"),
    [
        ([0.125, 0.25, 0.625], [0.5, 2.0, 7.5]),
        ([0.25 + 2.0**-26, 0.25, 0.5 - 2.0**-26], [1e15, 1e15, 2e15]),
        ([1 - 2.0**-50, 2.0**-51, 2.0**-51], [1e15, 2.0, 0.5]),
        ([0.3333, 0.3333, 0.33335], [1e4, 1e4, 2e4]),
        ([float(np.float32(1 / 3))] * 3, [1e8, 1e8, 1e8]),
        ([1e-200, 0.5, 0.5], [1e-12, 3e-12, 1.0]),
    ],
)
def test_dirichlet_against_mpmath(x, alpha):
    with mp.workdps(120):
        expected = (
            float(dirichlet_log_prob(*map(mp.mpf, x + alpha))),
            float(dirichlet_entropy(*map(mp.mpf, alpha))),
        )
        slopes = [float(central_difference(dirichlet_log_prob, x + alpha, (i,))) for i in range(6)]
        # What an ulp of a share does to its own slope: beside the mode, far more than an ulp of that slope.
        nudges = [
            float(abs(central_difference(dirichlet_log_prob, x + alpha, (i, i))) * np.spacing(x[i]))
            for i in range(3)
        ]
    value, gradient = nbops.value_and_grad(lambda x, a: Dirichlet(a).log_prob(x), (0, 1))(
        np.array(x), np.array(alpha)
    )
    assert_allclose([value, Dirichlet(alpha).entropy()], expected, rtol=1e-13)
    # An ulp of a share moves the slope in its concentration by an ulp of 1.
    assert_allclose(gradient[1], slopes[3:], rtol=1e-13, atol=1e-15 * (min(x) > 0.1))
    assert (abs(gradient[0] - slopes[:3]) <= 1e-13 * np.abs(slopes[:3]) + 2 * np.array(nudges)).all()


def test_dirichlet_outside_the_simplex_and_with_bad_parameters():
    x = [[0.5, 0.5], [0, 1], [0.5, 0.6], [-0.5, 1.5], [np.inf, 0], [np.nan, 0.5]]
    assert_allclose(
        Dirichlet([1, 3]).log_prob(x), [np.log(0.75), np.log(3), -np.inf, -np.inf, -np.inf, np.nan]
    )
    pair = Dirichlet([[1, 3], [1, -1]])
    for result in (pair.log_prob([0.5, 0.6]), pair.mean(), pair.variance(), pair.entropy()):
        assert np.isnan(result[1]).all()
        assert not np.isnan(result[0]).any()


def test_dirichlet_draws():
    alpha = np.array([0.3, 2.0, 1e-3])
    draws = Dirichlet(alpha).sample(KEY, 20_000)
    assert_allclose(draws.sum(-1), 1, rtol=1e-15)
    assert_allclose(
        [Dirichlet(alpha).mean(), Dirichlet(alpha).variance()], stats.beta.stats(alpha, alpha.sum() - alpha)
    )
    assert stats.kstest(draws[:, 0], stats.beta(0.3, 2.001).cdf).pvalue > 0.002
    assert np.isfinite(Dirichlet([1e-5, 1e-5]).sample(KEY, 100)).all()
    alpha[2] = 4
    slopes = nbops.jacobian(lambda alpha: Dirichlet(alpha).sample(KEY, 20_000).mean(0))(alpha)
    assert_allclose(slopes, nbops.jacobian(lambda alpha: Dirichlet(alpha).mean())(alpha), atol=3e-3)


def test_dirichlet_on_ragged_rows_of_vectors():
    x = np.array([[0.25, 0.75], [0.5, 0.5], [0.125, 0.875]])
    result = Dirichlet([[[1, 2]], [[3, 4]]]).log_prob(from_row_lengths(x, [2, 1]))
    assert_array_equal(result.flat_values, Dirichlet([[1, 2], [1, 2], [3, 4]]).log_prob(x))
    assert Dirichlet(from_row_lengths(x, [2, 1])).sample(KEY).shape == (2, None, 2)


def decay(theta, n):
    return theta[..., :1] * np.exp(-np.arange(n) / theta[..., 1:]) + 0.3 * (np.arange(n) == 0)


def tridiagonal(theta, n):
    band = np.cos(np.arange(n - 1)) / theta[..., 1:]
    return operators.Tridiagonal(band, theta[..., :1] * np.linspace(1, 2, n), band)


def circulant(theta, n):
    return operators.Circulant(decay(theta, n)[..., np.minimum(np.arange(n), n - np.arange(n))])


def kronecker(theta, n):
    m = 2 - n % 2
    return operators.Kronecker(nbops.linalg.toeplitz(decay(theta, m)), tridiagonal(theta, n // m))


def low_rank(theta, n):
    u = np.cos(np.arange(n)[:, None] / theta[..., None, :])
    return theta[..., 0] * operators.LowRankUpdate(
        operators.Diagonal(1 + decay(theta, n)), u, u @ [[2, 1], [1, 1]]
    )


#: A covariance of order n, from two parameters.
KINDS = {
    "array": lambda theta, n: nbops.linalg.toeplitz(decay(theta, n)),
    "Dense": lambda theta, n: operators.Dense(nbops.linalg.toeplitz(decay(theta, n))),
    "Diagonal": lambda theta, n: operators.Diagonal(decay(theta, n)),
    "Tridiagonal": tridiagonal,
    "Circulant": circulant,
    "Toeplitz": lambda theta, n: operators.Toeplitz(decay(theta, n)),
    "Kronecker": kronecker,
    "Kronecker with a shift": lambda theta, n: kronecker(theta, n).add_diagonal(theta[..., :1]),
    "LowRankUpdate": low_rank,
}
THETA = np.array([1.5, 2.5])
each_kind = pytest.mark.parametrize("kind", KINDS)


def written_out(cov):
    return cov.to_dense() if isinstance(cov, operators.LinearOperator) else cov


@each_kind
@settings(max_examples=30)
@given(st.sampled_from([1, 2, 7, 45]), st.sampled_from([0, 0.1, 0.7, 1]), st.integers(0, 99))
def test_marginals_match_scipy(kind, n, missing, seed):
    rng, cov = np.random.default_rng(seed), KINDS[kind](THETA, n)
    (loc, *x), observed, dense = rng.normal(size=(3, n)), rng.random((2, n)) >= missing, written_out(cov)
    expected = [
        stats.multivariate_normal(loc[seen], dense[np.ix_(seen, seen)]).logpdf(row[seen]) if seen.any() else 0
        for row, seen in zip(x, observed)
    ]
    distribution, holed = MultivariateNormal(loc, cov), np.where(observed, x, np.nan)
    assert_allclose(distribution.log_prob(holed, observed), expected, rtol=1e-12)
    assert_allclose(distribution.log_prob(holed[0], observed=observed[0]), expected[0], rtol=1e-12)
    assert_allclose(distribution.log_prob(x), stats.multivariate_normal(loc, dense).logpdf(x), rtol=1e-12)


@each_kind
@pytest.mark.parametrize("observed", [None, [1, 1, 0, 1, 1, 1], [0, 1, 0, 0, 1, 0]])
def test_derivatives(kind, observed):
    mask, x = observed and np.array(observed, bool), np.sin(np.arange(6.0))

    def log_prob(theta, loc, x):
        holed = x if mask is None else np.where(mask, x, np.nan)
        return MultivariateNormal(loc, KINDS[kind](theta, 6)).log_prob(holed, mask)

    check_grads(log_prob, (THETA, np.cos(x), x), order=2)


@each_kind
@pytest.mark.parametrize("n", [1, 6, 11])
def test_draws_and_moments(kind, n):
    cov = KINDS[kind](np.array([THETA, 2 * THETA]), n)
    distribution, dense = MultivariateNormal(np.arange(n), cov), written_out(cov)
    assert_array_equal(distribution.mean(), [np.arange(n)] * 2)
    assert_allclose(distribution.variance(), np.diagonal(dense, 0, 1, 2), rtol=1e-15)
    assert_allclose(
        distribution.entropy(), [stats.multivariate_normal(cov=x).entropy() for x in dense], 1e-13
    )
    draws = distribution.sample(KEY, 4000) - np.arange(n)
    assert_allclose(np.einsum("sbi,sbj->bij", draws, draws) / 4000, dense, atol=0.08 * dense.max())
    distances = np.einsum("sbi,bij,sbj->sb", draws, np.linalg.inv(dense), draws).ravel()
    assert stats.kstest(distances, stats.chi2(n).cdf).pvalue > 0.002
    check_grads(lambda theta: MultivariateNormal(0, KINDS[kind](theta, n)).sample(KEY, 2), (THETA,), order=2)
    assert pickle.loads(pickle.dumps(distribution)).entropy().tolist() == distribution.entropy().tolist()


@pytest.mark.parametrize("length", [3, 900], ids=["embedded", "by Schur's algorithm"])
def test_draws_of_a_long_series(length):
    cov = operators.Toeplitz(np.exp(-((np.arange(600) / length) ** 2)) + 1e-3 * np.eye(1, 600)[0])
    draws = MultivariateNormal(0, cov).sample(KEY, 20)
    whitened = np.linalg.solve(np.linalg.cholesky(cov.to_dense()), draws.T)
    assert stats.kstest(whitened.ravel(), "norm").pvalue > 0.002


def test_a_toeplitz_covariance_with_a_few_gaps_is_not_written_out():
    n, rho = 6000, 0.9
    x, observed = np.sin(np.arange(n)), np.arange(n) % 1500 != 700

    def log_prob(rho):
        return MultivariateNormal(0, operators.Toeplitz(rho ** np.arange(n))).log_prob(x, observed)

    def by_markov_chain(rho):
        seen, ties = x[observed], rho ** np.diff(np.flatnonzero(observed))
        steps = nbops.distributions.Normal(ties * seen[:-1], np.sqrt(1 - ties**2))
        return stats.norm.logpdf(seen[0]) + steps.log_prob(seen[1:]).sum()

    assert_allclose(
        nbops.value_and_grad(log_prob)(rho), nbops.value_and_grad(by_markov_chain)(rho), rtol=1e-11
    )
    tracemalloc.start()
    try:
        nbops.grad(log_prob)(rho)
        assert tracemalloc.get_traced_memory()[1] < 8 * n * n / 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "cov",
    [
        operators.Kronecker(
            -np.eye(2), operators.Kronecker(operators.Toeplitz([-2, 1, 0]), [[2, 1], [1, 1]])
        ),
        operators.Kronecker(np.ones((2, 2)), operators.Kronecker(np.diag([1, 0]), np.eye(2)), 0.5),
        operators.Kronecker([[1, 2], [2, 1]], np.eye(2), 3),
        operators.LowRankUpdate(operators.Diagonal([0, 1, 1]), np.ones((3, 1))),
        operators.LowRankUpdate(operators.Diagonal([4, 4, 4]), np.ones((3, 1)), -np.ones((3, 1))),
        operators.LowRankUpdate(operators.Toeplitz([2, 1, 0, 0]).add_diagonal([1, 2, 3, 4]), [[1, 1, 0]] * 4),
    ],
)
def test_a_covariance_whose_parts_are_none(cov):
    distribution, dense = MultivariateNormal(0, cov), cov.to_dense()
    draws = distribution.sample(KEY, 4000)
    assert_allclose(distribution.log_prob(draws[0]), stats.multivariate_normal(cov=dense).logpdf(draws[0]))
    assert_allclose(draws.T @ draws / 4000, dense, atol=0.08 * dense.max())


def test_composites_are_not_written_out():
    kernel = operators.Toeplitz(np.exp(-((np.arange(300) / 20) ** 2)))
    grid = operators.Kronecker(kernel, kernel).add_diagonal(0.1)
    for cov in grid, operators.LowRankUpdate(grid, np.ones((300**2, 1))):
        distribution = MultivariateNormal(0, cov)
        surprise = -distribution.log_prob(distribution.sample(KEY)) - distribution.entropy()
        assert abs(surprise) < 3 * np.sqrt(300**2 / 2)


def test_gaps_in_a_smooth_series_cost_no_digits():
    n, observed = 200, np.arange(200) % 50 > 1
    cov = operators.Toeplitz(np.exp(-((np.arange(n) / 20) ** 2)) + 1e-6 * np.eye(1, n)[0])
    x = 30 * np.sin(np.arange(n) / 30)
    dense = MultivariateNormal(0, cov.to_dense()[np.ix_(observed, observed)])
    assert_allclose(MultivariateNormal(0, cov).log_prob(x, observed), dense.log_prob(x[observed]), rtol=1e-9)


@pytest.mark.parametrize(
    ("length", "jitter"), [(3.0, 1e-9), (10.0, 1e-10), (40.0, 1e-9), (20.0, 1e-11), (20.0, 1e-12)]
)
def test_gaps_under_a_nearly_singular_covariance(length, jitter):
    t = np.arange(200)
    x, masks = np.sin(t / 9) + 1, np.array([t < 190, np.random.default_rng(0).random(200) > 0.2])

    def log_prob(length, kind, observed):
        column = np.exp(-0.5 * (t / length) ** 2) + jitter * (t == 0)
        return MultivariateNormal(0, kind(column)).log_prob(x, observed).sum()

    for observed in (*masks, masks):
        found, dense = (
            nbops.value_and_grad(log_prob)(length, kind, observed)
            for kind in (operators.Toeplitz, nbops.linalg.toeplitz)
        )
        # The condition number is 2.5 · length / jitter.
        assert_allclose(found[0], dense[0], rtol=0, atol=100 * 2.0**-52 * length / jitter)
        assert_allclose(found[1], dense[1], rtol=100 * 2.0**-52 * length / jitter)


@pytest.mark.parametrize(
    "cov",
    [
        operators.Tridiagonal([0.99999], [1.0, 1], [1.00005]),
        operators.Tridiagonal([0.99999], [1.0, 1], [0.99991]),
        operators.Toeplitz([1, 0.99999], [1, 0.99991]),
        operators.Toeplitz([1, 0.99999], [1, 1.00005]),
        operators.Toeplitz([1, 1.00001], [1, 0.99993]),
        operators.Toeplitz(np.float32([1, 0.999, 0.998])),
        operators.Circulant([1, 0.99999, 0.99991]),
        operators.Kronecker(np.eye(2), operators.Toeplitz([1, 0.99999], [1, 0.99991])),
        operators.LowRankUpdate(operators.Diagonal([1e-4, 1e-4]), [[1], [1]], [[1], [1.00005]]),
    ],
)
def test_an_operator_counts_as_its_symmetric_part_in_float64(cov):
    x, dense = np.cos(3 * np.arange(cov.shape[-1])), cov.to_dense().astype(float)
    dense = (dense + dense.T) / 2
    expected = stats.multivariate_normal(cov=dense).logpdf(x) if np.linalg.det(dense) > 0 else np.nan
    assert_allclose(MultivariateNormal(0, cov).log_prob(x), expected, rtol=1e-10)


@pytest.mark.parametrize(
    "pair",
    [
        np.array([np.eye(2), [[1, 0], [0.5, 1]]]),
        np.array([np.eye(2), -np.eye(2)]),
        np.array([np.eye(2), np.full((2, 2), np.nan)]),
        operators.Diagonal([[1, 1], [1, 0]]),
        operators.Toeplitz([[1, 0, 0], [1, 2, 2]]),
        operators.Toeplitz([[1, 0], [1, 1]]),
        operators.Toeplitz([[1, 0], [1, 0.5]], [1, 0]),
        operators.Tridiagonal([[0], [0]], [[1, 1], [-1, -1]], [0]),
        operators.Tridiagonal([[0], [0.5]], [1, 1], [0]),
        operators.Circulant([[1, 0, 0], [1, 2, 2]]),
        operators.Circulant([[1, 0, 0], [1, 0.2, 0]]),
        operators.Kronecker([np.eye(2), -np.eye(2)], operators.Diagonal([1, 1])),
        operators.Kronecker(np.eye(2), operators.Toeplitz([[1, 0], [1, 1]])),
        operators.Kronecker(np.eye(2), np.eye(2), [0, -1]),
        operators.Kronecker([np.zeros((2, 2)), [[1, 0.5], [0, 1]]], np.eye(2), 1),
        operators.LowRankUpdate(operators.Diagonal([[1, 1], [-1, -1]]), np.zeros((2, 1))),
        operators.LowRankUpdate(operators.Diagonal([1, 1]), [[1], [0]], [[[0], [0]], [[0], [1]]]),
    ],
)
def test_what_is_no_covariance(pair):
    """The second member is not symmetric, or is singular or indefinite. Its determinant may be positive."""
    n, distribution = pair.shape[-1], MultivariateNormal(0, pair)
    assert_allclose(distribution.log_prob(np.zeros(n)), [-n / 2 * np.log(2 * np.pi), np.nan])
    assert_allclose(distribution.log_prob(np.zeros(n), np.arange(n) == 0), [stats.norm.logpdf(0), np.nan])
    for result in (distribution.entropy(), distribution.mean(), distribution.variance()):
        assert np.isnan(result[1]).all()
        assert not np.isnan(result[0]).any()
    for call in (lambda: distribution.sample(KEY), lambda: MultivariateNormal(0, pair, validate_args=True)):
        with pytest.raises(ValueError, match="symmetric and positive definite, but is not at index 1"):
            call()


@each_kind
def test_values_that_are_not_finite_dtypes_and_empty_batches(kind):
    distribution = MultivariateNormal(0, KINDS[kind](THETA, 2))
    results = distribution.log_prob([[0, 0], [np.inf, 0], [np.nan, np.inf]])
    assert_allclose(results, [distribution.log_prob([0, 0]), -np.inf, np.nan], rtol=1e-15)
    assert np.isnan(MultivariateNormal([np.inf, 0], distribution.cov).log_prob([0, 0], [False, True]))
    assert distribution.log_prob(np.zeros((0, 2)), np.ones((0, 2), bool)).shape == (0,)
    assert MultivariateNormal(0, KINDS[kind](np.ones((0, 2)), 2)).sample(KEY, 3).shape == (3, 0, 2)
    narrow = MultivariateNormal(0, written_out(distribution.cov).astype(np.float32))
    assert narrow.log_prob(np.zeros(2, np.float32)).dtype == narrow.sample(KEY).dtype == np.float32


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Dirichlet(1), ValueError, "last axis"),
        (lambda: Dirichlet(from_row_lengths([1, 2, 3], [2, 1])), ValueError, "last axis of one length"),
        (lambda: Dirichlet([1, 2]).log_prob([1]), ValueError, r"value of shape \(\.\.\., 2\), not \(1,\)"),
        (lambda: Dirichlet([1, 0]).sample(KEY), ValueError, "alpha must be positive"),
        (
            lambda: Dirichlet([1, 2], validate_args=True).log_prob([0.5, 0.6]),
            ValueError,
            "sum of value must be 1",
        ),
        (lambda: MultivariateNormal(0, [1, 2]), ValueError, r"cov of shape \(\.\.\., n, n\)"),
        (lambda: MultivariateNormal([1, 2, 3], np.eye(2)), ValueError, r"loc of shape \(\.\.\., 2\)"),
        (lambda: MultivariateNormal(0, operators.Diagonal([1j])), TypeError, "cov takes real numbers"),
        (
            lambda: MultivariateNormal(0, np.eye(2)).log_prob([0, 0], [0, 1]),
            TypeError,
            "observed must be boolean",
        ),
        (
            lambda: MultivariateNormal(np.ones((2, 1)), [[1]]).log_prob(np.ones((3, 1))),
            ValueError,
            "broadcast",
        ),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@each_kind
@pytest.mark.parametrize("observed", [None, [True, True, False, True]])
def test_a_distance_that_overflows(kind, observed):
    distribution, x = MultivariateNormal(0, KINDS[kind](THETA, 4)), np.array([1, 0.1, -0.2, 0.3])
    distance = distribution.log_prob(0 * x, observed) - distribution.log_prob(x, observed)
    found = distribution.log_prob(np.outer([1e153, 1e200, 1e308], x), observed)
    assert_allclose(found, [-1e306 * distance, -np.inf, -np.inf], rtol=1e-13)
