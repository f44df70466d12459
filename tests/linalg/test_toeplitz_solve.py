"""Toeplitz solves and determinants on the matrices that defeat Levinson's recursion."""

import tracemalloc

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

import nbops
from nbops.linalg import matmul_toeplitz, solve_toeplitz
from nbops.linalg._toeplitz import cauchy, levinson, methods, refinement, schur
from nbops.operators import Toeplitz
from nbops.testing import check_grads
from tests.cases.operators import dense_likelihood, toeplitz_likelihood
from tests.cases.structured import covariance, decaying, dense_toeplitz
from tests.linalg.backward_error import assert_as_stable_as_lapack, random_array
from tests.linalg.decimals import definite_logarithm, toeplitz_by_elimination

EPS = np.finfo(float).eps


def symmetric(column):
    return lambda rng, lag: (column(lag), column(lag))


def with_diagonal(value, dtype=float):
    def make(rng, lag):
        c, r = random_array(rng, (2, len(lag)), dtype)
        c[0] = value
        return c, r

    return make


def hermitian(rng, lag):
    c = with_diagonal(0.5, complex)(rng, lag)[0]
    return c, c.conj()


MATRICES = {
    "Gaussian": symmetric(lambda lag: np.exp(-((lag / 30) ** 2) / 2) + 1e-10 * (lag == 0)),
    "prolate": symmetric(lambda lag: np.sinc(lag / 2) + 1e-11 * (lag == 0)),
    "nearly rank two": symmetric(lambda lag: np.cos(0.3 * lag) + 1e-9 * (lag == 0)),
    "indefinite and ill-conditioned": symmetric(lambda lag: np.exp(-((lag / 9) ** 2)) - 1e-8 * (lag == 0)),
    "subnormal tail": symmetric(lambda lag: 0.05**lag),
    "singular second minor": symmetric(lambda lag: np.where(lag < 2, 1, np.sin(lag**2))),
    "random": with_diagonal(0.5),
    "tiny diagonal": with_diagonal(1e-12),
    "zero diagonal": with_diagonal(0),
    "complex zero diagonal": with_diagonal(0, complex),
    "Hermitian indefinite": hermitian,
    "cyclic shift": lambda rng, lag: (1.0 * (lag == 1), 1.0 * (lag == lag[-1])),
}


@pytest.fixture
def no_dense_matrix(monkeypatch):
    monkeypatch.delattr(refinement, "spread_diagonals")


def check_against_lapack(name, n):
    rng = np.random.default_rng(n)
    c, r = MATRICES[name](rng, np.arange(n))
    a = dense_toeplitz(c, r)
    # A right side in the range of the large singular values is the hard one for an explicit inverse.
    b = np.column_stack((rng.normal(size=n), a @ rng.normal(size=n)))
    assert_as_stable_as_lapack(a, solve_toeplitz((c, r), b), b)
    (sign, logarithm), expected = Toeplitz(c, r).slogdet(), np.linalg.slogdet(a)
    # A backward error η moves log det A by up to n η cond(A). This is the bound that the docs give.
    allowed = n * EPS * (4 * np.linalg.cond(a, 1).real + abs(logarithm))
    assert abs(sign - expected.sign) <= allowed
    assert abs(logarithm - expected.logabsdet) <= allowed


@pytest.mark.parametrize("n", [7, 230])
@pytest.mark.parametrize("name", MATRICES)
def test_hard_matrices(name, n):
    check_against_lapack(name, n)


@pytest.mark.parametrize("n", [300, 401])
@pytest.mark.parametrize("name", MATRICES)
def test_hard_matrices_in_linear_memory(name, n, no_dense_matrix):
    check_against_lapack(name, n)


@pytest.mark.parametrize("n", [257, 258, 259, 260])
def test_the_sign_after_pivoting_at_each_power_of_i(n, no_dense_matrix):
    check_against_lapack("complex zero diagonal", n)


@pytest.mark.parametrize("noise", [1e-2, 1e-3, 1e-4, 1e-5, 1e-6])
def test_determinant_where_only_the_leading_blocks_are_nearly_singular(noise):
    """These are nearly orthogonal. Levinson's last vectors often come out right, but not its first pivots."""
    n, rng = 42, np.random.default_rng(0)
    c = noise * rng.normal(size=(200, n)) * (rng.random((200, n)) < 0.1)
    c[:, 0], c[:, n // 2] = noise * rng.normal(size=200), 1
    (sign, logarithm), expected = Toeplitz(c).slogdet(), np.linalg.slogdet(dense_toeplitz(c))
    assert_array_equal(sign, expected.sign)
    assert_allclose(logarithm, expected.logabsdet, rtol=0, atol=4 * n * EPS)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_single_precision(dtype):
    c, r, b = random_array(np.random.default_rng(0), (3, 300), dtype)
    x = solve_toeplitz((c, r), b[:, None])
    assert x.dtype == dtype
    assert_as_stable_as_lapack(dense_toeplitz(c, r), x, b[:, None])


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("first_leap", [2, 9, 70, 4096])
def test_levinson_needs_no_refinement_on_easy_matrices(dtype, first_leap, monkeypatch):
    """The fallbacks would hide a fault here, so the recursion is checked bare: in leaps and resumed."""
    monkeypatch.setattr(levinson, "_FIRST_LEAP", first_leap)
    monkeypatch.setattr(levinson, "ELEMENTS_PER_CALL", 2000)
    for n in (2, 3, 16, 17, 150):
        c, r = random_array(np.random.default_rng(n), (2, 2, n), dtype) / np.arange(2, n + 2) ** 2
        c[:, 0], r[1] = 1, c[1].conj()
        a, factors = dense_toeplitz(c, r), levinson.levinson_factors(np.hstack((c[:, ::-1], r[:, 1:])))
        inverse = levinson.levinson_solver(factors)(np.eye(n, dtype=dtype)[None]).mT
        assert_allclose(inverse, np.linalg.inv(a), atol=1e-13)
        assert_allclose(factors[:, 2].prod(axis=1), np.linalg.det(a), rtol=1e-12)
        assert_allclose((1 - factors[:, 3]).cumprod(axis=1), factors[:, 2], rtol=1e-13)


def test_pivoting_needs_no_refinement_and_can_be_resumed(monkeypatch):
    monkeypatch.setattr(cauchy, "ELEMENTS_PER_CALL", 5000)
    c, r, b = random_array(np.random.default_rng(0), (3, 50), complex)
    x, pivots = cauchy.cauchy_solve(np.r_[c[::-1], r[1:]], b[None])
    assert_as_stable_as_lapack(dense_toeplitz(c, r), x.T, b[:, None])
    assert_allclose(pivots.prod(), np.linalg.det(dense_toeplitz(c, r)), rtol=1e-12)


def test_a_tiny_leading_minor():
    assert_allclose(solve_toeplitz([1e-17, 1, 0.5], [1, 2, 3]), [3, 1.5, -1], rtol=4 * EPS)


@pytest.mark.parametrize("factor", [2.0**-1000, 2.0**1000])
def test_scale_changes_nothing(factor):
    c, b = covariance(230), np.arange(1.0, 231)
    assert_array_equal(solve_toeplitz(factor * c, factor * b), solve_toeplitz(c, b))
    assert_allclose(Toeplitz(factor * c).slogdet()[1], Toeplitz(c).slogdet()[1] + 230 * np.log(factor))


@pytest.mark.parametrize("n", [3, 171, 301, 4099])
def test_singular_members_are_named(n):
    lag = np.arange(n)
    for column in (0 * lag, lag >= 0, lag == 1):
        columns = np.stack([covariance(n), column])
        with pytest.raises(LinAlgError, match="batch index 1"):
            solve_toeplitz(columns, np.sin(lag))
        sign, logarithm = Toeplitz(columns).slogdet()
        assert (*sign, logarithm[1]) == (1, 0, -np.inf)


def test_a_long_matrix_that_is_only_nearly_singular_is_not_called_singular(monkeypatch):
    monkeypatch.setattr(refinement, "_LARGE", 300)
    column = np.ones(601)
    column[2:] += 2.0**-50 * np.random.default_rng(0).integers(1, 4, 599)
    assert np.isnan(Toeplitz(column).slogdet()).all()
    with pytest.raises(LinAlgError, match="Ill-conditioned matrix"):
        solve_toeplitz(column, np.arange(601))


@pytest.mark.parametrize("n", [5, 300])
def test_nan_stays_in_its_member_and_column(n):
    c, b = covariance(n) * np.ones((2, 1)), np.ones((n, 3))
    c[0, 2], b[1, 0], b[:, 2] = np.nan, np.nan, 0
    with pytest.raises(ValueError, match="c must not contain infs or NaNs"):
        solve_toeplitz(c, b)
    x = solve_toeplitz(c, b, check_finite=False)
    assert np.isnan(x[0]).all()
    assert np.isnan(x[1, :, 0]).all()
    assert_allclose(x[1, :, 1:], np.linalg.solve(dense_toeplitz(c[1]), b[:, 1:]), atol=1e-12)
    assert_array_equal(np.isnan(Toeplitz(c).slogdet().logabsdet), [True, False])


def test_bad_input():
    with pytest.raises(ValueError, match="one length, not 2 and 3"):
        solve_toeplitz(([1, 2], [1, 2, 3]), [1, 2, 3])
    with pytest.raises(ValueError, match=r"b of shape \(2,\)"):
        solve_toeplitz([1, 2], [1, 2, 3])
    with pytest.raises(TypeError, match="float16"):
        solve_toeplitz(np.float16([1, 2]), [1, 2])


def test_a_shared_matrix_is_factored_once_for_everything(monkeypatch):
    factored, factor = [], methods.factor
    monkeypatch.setattr(methods, "factor", lambda d: factored.append(len(d)) or factor(d))

    def loss(c):
        operator = Toeplitz(c).broadcast_to((7,))
        return operator.solvevec(np.ones((7, 200))).sum() + operator.slogdet().logabsdet.sum()

    nbops.grad(loss)(covariance(200))
    assert factored == [1]


@pytest.mark.parametrize("name", ["random", "complex zero diagonal"])
def test_second_derivatives_in_linear_memory(name, no_dense_matrix):
    rng = np.random.default_rng(0)
    c, r = MATRICES[name](rng, np.arange(260))
    c[1] = r[-1] = 100  # a cyclic shift, which keeps the matrix far from singular
    check_grads(lambda c, r: (Toeplitz(c, r).solve(r), *Toeplitz(c, r).slogdet()), (c, r), order=2)


def test_gradient_of_an_ill_conditioned_likelihood():
    rng, lag = np.random.default_rng(0), np.arange(200)
    c = np.exp(-((lag / 150) ** 2)) + 1e-7 * (lag == 0)
    y = np.linalg.cholesky(dense_toeplitz(c)) @ rng.normal(size=200)
    (_, gradient), (_, expected) = toeplitz_likelihood(c, y), dense_likelihood(c, y)
    assert_allclose(
        gradient, expected, atol=10 * EPS * np.linalg.cond(dense_toeplitz(c)) * abs(expected).max()
    )


COVARIANCES = {
    "Gaussian": lambda lag: np.exp(-0.5 * (lag / 20) ** 2),
    "short Gaussian": lambda lag: np.exp(-0.5 * (lag / 2) ** 2) * (lag < 15),
    "prolate": lambda lag: np.sinc(lag / 2),
    "periodic": lambda lag: np.exp(-(np.sin(lag / 4) ** 2)),
}


@pytest.mark.parametrize("noise", [1e-2, 1e-6, 1e-10])
@pytest.mark.parametrize("name", COVARIANCES)
@pytest.mark.parametrize("steps", [32, 256])
def test_determinant_of_a_covariance_with_little_noise(name, noise, steps, monkeypatch):
    """Powers of i on the diagonals are a similarity that rounds nothing."""
    monkeypatch.setattr(schur, "_STEPS_PER_CALL", steps)
    monkeypatch.setattr(schur, "_DOUBLED_ELEMENTS", 0)
    monkeypatch.setattr(methods, "_SCHUR_ELEMENTS", 0)
    lag = np.arange(301)
    column = COVARIANCES[name](lag) + noise * (lag == 0)
    expected, eigenvalues = definite_logarithm(column), np.linalg.eigvalsh(dense_toeplitz(column))
    budget = 5 * EPS * (eigenvalues[-1] / eigenvalues[0] + abs(expected))
    for factor, sign in ((1, 1), (-1, -1), (np.array([1, 1j, -1, -1j])[lag % 4], 1)):
        assert_allclose(Toeplitz(factor * column).slogdet(), (sign, expected), rtol=0, atol=budget)


@pytest.mark.parametrize("n", [4, 20, 128, 300, 600])
@pytest.mark.parametrize(
    "kernel",
    [lambda lag: 1 / (1 + lag), lambda lag: 0.5**lag, lambda lag: 0.7 * (lag == len(lag) // 2) + (lag == 0)],
    ids=["harmonic", "autoregressive", "seasonal"],
)
def test_a_determinant_near_one_keeps_its_digits(kernel, n):
    """The budget is then far less than the n eps that rounding each pivot would cost."""
    lag = np.arange(n)
    column = kernel(lag) + 1.0 * (lag == 0)
    eigenvalues = np.linalg.eigvalsh(dense_toeplitz(column))
    column /= np.exp(np.log(eigenvalues).mean())
    columns = column * np.array([lag**0, -(lag**0), np.array([1, 1j, -1, -1j])[lag % 4]])
    expected, budget = definite_logarithm(column), 5 * EPS * eigenvalues[-1] / eigenvalues[0]
    for given in (column, columns):
        sign, logarithm = Toeplitz(given).slogdet()
        assert_array_equal(sign, 1)
        assert_allclose(logarithm, expected, rtol=0, atol=budget)


@pytest.mark.parametrize("n", [7, 100, 300])
def test_a_semidefinite_matrix_is_singular(n):
    assert tuple(Toeplitz(np.resize([3, 0, 0], n)).slogdet()) == (0, -np.inf)
    assert tuple(Toeplitz(np.resize([6, 3, -3, -6, -3, 3], n)).slogdet()) == (0, -np.inf)


def test_determinant_of_a_complex_covariance_beside_an_indefinite_matrix():
    lag = np.arange(150)
    columns = np.exp(0.3j * lag - (lag / 9) ** 2) + np.array([[1e-4], [-1e-4]]) * (lag == 0)
    assert_allclose(Toeplitz(columns).slogdet(), np.linalg.slogdet(dense_toeplitz(columns)), rtol=1e-9)


def test_gradient_of_the_determinant_of_a_covariance_with_little_noise():
    n, lag = 130, np.arange(130)
    column = COVARIANCES["Gaussian"](lag) + 1e-10 * (lag == 0)
    inverse = toeplitz_by_elimination(column, column, np.eye(n))[2]
    expected = np.array([np.trace(inverse, k) * (2 if k else 1) for k in lag])
    allowed = EPS * np.linalg.cond(dense_toeplitz(column)) * expected[0]
    assert_allclose(nbops.grad(lambda c: Toeplitz(c).slogdet()[1])(column), expected, rtol=0, atol=allowed)


def test_a_long_likelihood_and_its_gradient_in_linear_memory(no_dense_matrix):
    """A first-order autoregression has a closed form."""
    n, rho = 32768, 0.999
    y = np.random.default_rng(0).normal(size=n).cumsum() / 30

    def by_operator(rho):
        matrix = Toeplitz(rho ** np.arange(n))
        return y @ matrix.solve(y) + matrix.slogdet().logabsdet

    def closed_form(rho):
        return y[0] ** 2 + np.sum((y[1:] - rho * y[:-1]) ** 2) / (1 - rho**2) + (n - 1) * np.log(1 - rho**2)

    Toeplitz(covariance(200)).slogdet()  # compiles
    tracemalloc.start()
    result = nbops.value_and_grad(by_operator)(rho)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(result, nbops.value_and_grad(closed_form)(rho), rtol=1e-7)
    assert peak < 100 * y.nbytes


def test_a_long_system_with_a_zero_diagonal(no_dense_matrix):
    rng = np.random.default_rng(0)
    c, r, x = decaying(rng, 5000), decaying(rng, 5000), rng.normal(size=5000)
    c[0], c[1], r[-1] = 0, 3, 3
    assert_allclose(solve_toeplitz((c, r), matmul_toeplitz((c, r), x)), x, atol=1e-12)
