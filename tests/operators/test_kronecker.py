"""Kronecker products: rectangular, nested, and with a shift where eigenvalues repeat."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nbops
from nbops.operators import Dense, Diagonal, Kronecker, Toeplitz
from tests.cases.operators import dense_kronecker, log_likelihood
from tests.linalg.backward_error import random_array
from tests.operators.test_conformance import check_every_method

RNG = np.random.default_rng(0)


def with_eigenvalues(values, dtype=float):
    q = np.linalg.qr(random_array(np.random.default_rng(len(values)), (len(values),) * 2, dtype)).Q
    return q * values @ q.conj().T


@pytest.mark.parametrize("shapes", [((2, 3), (4, 4)), ((2, 3), (3, 2)), ((3, 3), (1, 4)), ((2, 2), (0, 3))])
def test_rectangular_factors(shapes):
    a, b = (random_array(RNG, (2, *shape), complex) for shape in shapes)
    operator, dense = Kronecker(a, b), dense_kronecker(a, b)
    x = RNG.normal(size=dense.shape[-1])
    assert_allclose(operator.to_dense(), dense)
    assert_allclose(operator @ x, dense @ x)
    assert_allclose(operator.H @ dense, dense.conj().mT @ dense)
    assert_allclose(operator.diagonal(), np.diagonal(dense, 0, -2, -1))


def test_a_square_product_of_rectangular_factors_is_singular():
    operator = Kronecker(np.ones((2, 3)), np.eye(3, 2))
    assert operator.slogdet() == (0, -np.inf)
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        operator.solve(np.ones(6))
    with pytest.raises(NotImplementedError, match="rectangular factor"):
        operator.add_diagonal(1).slogdet()


def test_a_tall_and_a_wide_factor_need_no_large_array():
    n = 10**6
    assert_allclose(Kronecker(np.ones((n, 1)), np.ones((1, n))) @ np.ones(n), n)


def test_three_axes():
    a, b, c = with_eigenvalues([1, -2]), with_eigenvalues([1, 1, 3], complex), np.diag([2.0, 5.0])
    dense, x = np.kron(np.kron(a, b), c), random_array(RNG, (12, 2), complex)
    for operator in Kronecker(Kronecker(a, b), c), Kronecker(a, Kronecker(b, Diagonal([2, 5]))):
        check_every_method(operator, dense, x)
        check_every_method(operator.add_diagonal(0.5), dense + np.eye(12) / 2, x)
    check_every_method(
        Kronecker(Kronecker(a, b, 0.5), c, 1), dense + np.kron(np.eye(6) / 2, c) + np.eye(12), x
    )


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(
    "spectra",
    [([1, 1, 1], [2, 2]), ([1, 1 + 1e-13, 3], [0, 0, 2]), ([2, 2], [-1, 3], [1, 1 + 1e-8])],
    ids=["identities", "close and singular", "three factors"],
)
def test_derivatives_in_any_direction_where_eigenvalues_repeat(spectra, dtype):
    def loss(operator):
        sign, logarithm = operator.slogdet()
        return np.sum(np.sin(operator.solve(y)).real) + logarithm + np.imag(sign)

    def structured(point):
        return loss(nested(point[1:], Kronecker).add_diagonal(point[0]))

    def dense(point):
        return loss(Dense(nested(point[1:], np.kron) + point[0] * np.eye(len(y))))

    def nested(factors, product):
        return factors[0] if len(factors) == 1 else product(factors[0], nested(factors[1:], product))

    point = [np.array(0.7, dtype), *(with_eigenvalues(values, dtype) for values in spectra)]
    y, step = (
        RNG.normal(size=np.prod(list(map(len, spectra)))),
        [random_array(RNG, x.shape, dtype) for x in point],
    )
    found, expected = ([*nbops.grad(f)(point), *nbops.hvp(f, point, step)] for f in (structured, dense))
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=0, atol=1e-12 * np.max(abs(theirs)))


def test_a_third_derivative_is_right_or_raises():
    def third(f):
        return nbops.grad(nbops.grad(nbops.grad(f)))(0.5)

    a, b, y = with_eigenvalues([1, 2, 2]), with_eigenvalues([1, 3]), np.arange(6.0)
    for f in (lambda make, t: make(a, t).slogdet()[1], lambda make, t: make(a + t, t).solve(y)[0]):
        makers = lambda a, s: Kronecker(a, b, s), lambda a, s: Dense(np.kron(a, b) + s * np.eye(6))
        assert_allclose(*(third(lambda t, f=f, make=make: f(make, t)) for make in makers), rtol=1e-11)
    with pytest.raises(NotImplementedError, match="third derivative"):
        third(lambda t: Kronecker(a + t, b, 1).slogdet()[1])


def test_a_factor_that_is_not_hermitian_is_named():
    operator = Kronecker([np.eye(2), [[1, 1e-9], [0, 1]]], np.eye(2)).add_diagonal(1)
    with pytest.raises(
        np.linalg.LinAlgError, match=r"Hermitian factors, and one at batch index 1 .*to_scipy"
    ):
        operator.solve(np.ones(4))


def test_a_gaussian_process_on_a_large_grid():
    n = 300
    lags, y = np.arange(n), RNG.normal(size=n * n)

    def likelihood(p):
        rows, columns = Toeplitz(np.exp(-((lags / p[0]) ** 2))), np.exp(-abs(lags[:, None] - lags) / p[1])
        return log_likelihood((p[2] * Kronecker(rows, columns)).add_diagonal(p[3]), y)

    def reference(p):
        (s, u), (t, v) = (
            np.linalg.eigh(np.exp(-((abs(lags[:, None] - lags) / p[i]) ** (2 - i)))) for i in (0, 1)
        )
        variances = p[2] * np.outer(s, t) + p[3]
        return -np.sum((u.T @ y.reshape(n, n) @ v) ** 2 / variances + np.log(2 * np.pi * variances)) / 2

    # Most eigenvalues of the Gaussian kernel are 0 to rounding.
    point, step = np.array([9.0, 20.0, 1.5, 0.3]), 1e-5 * np.array([3.0, -7.0, 1.0, 0.1])
    nbops.grad(likelihood)(point)
    tracemalloc.start()
    try:
        value, gradient = nbops.value_and_grad(likelihood)(point)
        assert tracemalloc.get_traced_memory()[1] < 80 * y.nbytes  # and a factor is as large as y
    finally:
        tracemalloc.stop()
    assert_allclose(value, reference(point), rtol=1e-12)
    assert_allclose(2 * gradient @ step, reference(point + step) - reference(point - step), rtol=1e-7)


@pytest.mark.parametrize(
    "a", [np.float32(np.eye(300) + 5e-4 * np.tri(300, k=-1)), np.array([[1e16, 0, 0], [0, 1, 5], [0, 0, 1]])]
)
def test_asymmetry_is_seen_in_many_small_elements_and_beside_a_large_one(a):
    with pytest.raises(np.linalg.LinAlgError, match="Hermitian"):
        Kronecker(a, np.ones((1, 1), a.dtype), 0.1).slogdet()


def test_a_complex_multiple_of_hermitian_factors():
    a, b, x = (
        with_eigenvalues([1, 1, -3], complex),
        with_eigenvalues([2, 5]),
        random_array(RNG, (6, 2), complex),
    )
    c, product = np.array([1j, 2, 0.3 - 2j]), np.kron(a, b)
    check_every_method(c * Kronecker(a, b, 1), c[:, None, None] * (product + np.eye(6)), x)
    check_every_method(Kronecker(a, 1j * b).add_diagonal(1), 1j * product + np.eye(6), x)

    def loss(operator):
        return operator.slogdet()[1] + operator.solve(x).real.sum()

    makers = lambda a: Kronecker(a, b, 1), lambda a: Dense(np.kron(a, b) + np.eye(6))
    step = random_array(RNG, (3, 3), complex)
    assert_allclose(*(nbops.hvp(lambda a, f=f: loss(c[2] * f(a)), a, step) for f in makers), atol=1e-12)
    with pytest.raises(np.linalg.LinAlgError, match="multiples of Hermitian"):
        Kronecker(np.diag([1, 1j]), b, 1).slogdet()


@pytest.mark.parametrize(("dtype", "huge", "size"), [(float, 1e200, 1e150), (np.float32, 1e30, 1e20)])
def test_a_huge_factor_beside_a_tiny_one(dtype, huge, size):
    a, b = np.array([[2, 1], [1, 3]], dtype), np.array([3, 5], dtype)
    scales = np.array([huge, 1, 1 / huge], dtype)
    dense, tolerance = np.kron(a, np.diag(b)), 100 * np.finfo(dtype).eps
    for first in a, Kronecker(np.ones((1, 1), dtype), a):
        left = scales * (first if isinstance(first, Kronecker) else Dense(first))
        operator = Kronecker(left, Diagonal(b) / scales)
        for x in np.full(4, size, dtype), np.full(4, 1 / size, dtype):
            assert_allclose(operator @ x, [dense @ x] * 3, tolerance)
            assert_allclose(Kronecker(a / huge, Diagonal(b * huge)) @ x, dense @ x, tolerance)
            assert_allclose(operator.solve(x), [np.linalg.solve(dense, x)] * 3, tolerance)
            slopes = nbops.grad(lambda y, x=x, operator=operator: (operator @ y)[0] @ x)(np.ones(4, dtype))
            assert_allclose(slopes, x @ dense, tolerance)
        assert_allclose((size * operator).to_dense(), [size * dense] * 3, tolerance)
