"""Derivatives where the generic checks do not go: singular matrices, unused members, each method."""

import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbops
from nbops import linalg
from nbops.testing import check_grads

B = np.array([1.0, -2.0, 0.5])
FUNCTIONS = {
    "solve": lambda a: linalg.solve(a, B, on_singular="nan"),
    "inv": lambda a: linalg.inv(a, on_singular="nan"),
    "det": linalg.det,
    "slogdet": lambda a: linalg.slogdet(a).logabsdet,
    "cholesky": lambda a: linalg.cholesky(a, on_singular="nan"),
    "lu_packed": lambda a: linalg.lu_packed(a)[0],
    "lu_solve": lambda a: linalg.lu_solve((a, [1, 2, 2]), B),
    "lu_solve transposed": lambda a: linalg.lu_solve((a, [1, 2, 2]), B, trans=1),
    "cho_solve": lambda a: linalg.cho_solve((a, True), B, check_finite=False),
    "solve_triangular": lambda a: linalg.solve_triangular(a, B, unit_diagonal=True, check_finite=False),
}


def leibniz(a):
    """The determinant as a polynomial, which the tape differentiates by itself."""
    n, total = len(a), 0
    for order in itertools.permutations(range(n)):
        term = (-1.0) ** sum(i > j for i, j in itertools.combinations(order, 2))
        for i in range(n):
            term = term * a[i, order[i]]
        total = total + term
    return total


def test_gradient_of_det_at_a_singular_matrix():
    assert_allclose(nbops.grad(linalg.det)(np.array([[1.0, 2], [2, 4]])), [[4, -2], [-2, 1]], rtol=1e-14)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize(("n", "rank"), [(1, 0), (2, 0), (2, 1), (3, 1), (3, 2), (4, 1), (4, 2), (4, 3)])
@pytest.mark.parametrize("nudge", [0, 1e-13, 1e-6])
def test_two_derivatives_of_det_at_and_near_any_rank(normal, dtype, n, rank, nudge):
    left, right = np.round(normal(n, rank, dtype=dtype) * 2), np.round(normal(rank, n, dtype=dtype) * 2)
    a, v = left @ right + nudge * normal(n, n), normal(n, n, dtype=dtype)
    size = max(1, abs(a).max()) ** (n - 1)
    ours, exact = (lambda a, det=det: np.real(det(a)) for det in (linalg.det, leibniz))
    assert_allclose(nbops.grad(ours)(a), nbops.grad(exact)(a), atol=1e-13 * size)
    assert_allclose(nbops.hvp(ours, a, v), nbops.hvp(exact, a, v), atol=1e-13 * size)


def test_gradient_of_a_det_that_underflows():
    gradient = nbops.grad(linalg.det)(np.diag([1e-200, -1e-200]))
    assert_allclose(gradient, np.diag([-1e-200, 1e-200]), rtol=1e-12)


def test_third_derivative_of_det_raises():
    with pytest.raises(NotImplementedError, match="third derivative of det"):
        nbops.grad(nbops.grad(nbops.grad(lambda t: linalg.det(t * np.eye(3)))))(2.0)


def test_lu_is_differentiable_with_a_zero_last_pivot():
    check_grads(FUNCTIONS["lu_packed"], [np.array([[1.0, 2], [2, 4]])], order=2)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("bad", [0, np.nan, np.inf])
def test_an_unused_member_adds_exactly_zero(normal, name, bad):
    a, v = normal(3, 3, 3) / 4 + 2 * np.eye(3), normal(3, 3, 3)

    def loss(a):
        return np.sum(FUNCTIONS[name](a)[::2] ** 2)

    expected = nbops.grad(loss)(a), nbops.hvp(loss, a, v)
    a[1] = bad
    for got, wanted in zip((nbops.grad(loss)(a), nbops.hvp(loss, a, v)), expected):
        assert_array_equal(got[1], 0)
        assert_allclose(got, wanted, atol=1e-13)


def test_an_unused_right_side_adds_exactly_zero(normal):
    a, b = normal(3, 3), np.stack([B, B * np.nan], axis=1)
    ga, gb = nbops.grad(lambda a, b: linalg.solve(a, b)[:, 0].sum(), (0, 1))(a, b)
    assert_allclose(ga, nbops.grad(lambda a: linalg.solve(a, B).sum())(a))
    assert_array_equal(gb[:, 1], 0)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_hessian_of_a_square_at_its_root(normal, name):
    """The cotangent is 0 there, but its derivative is not."""
    a, function = normal(3, 3) / 4 + 2 * np.eye(3), FUNCTIONS[name]
    jacobian = nbops.jacobian(function)(a).reshape(-1, 9)
    hessian = nbops.hessian(lambda x: np.sum((function(x) - function(a)) ** 2) / 2)(a)
    assert_allclose(hessian.reshape(9, 9), jacobian.T @ jacobian, atol=1e-11)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_method(method, normal, name):
    check_grads(FUNCTIONS[name], [normal(2, 3, 3, dtype=complex) / 4 + 2 * np.eye(3)], order=2)


def test_real_matrix_beside_a_complex_right_side(normal):
    check_grads(linalg.solve, [normal(3, 3) + 3 * np.eye(3), normal(3, dtype=complex)], order=2)


@pytest.mark.parametrize("name", ["solve", "det", "slogdet"])
def test_the_factors_are_reused(factored, normal, name):
    a = normal(3, 3) / 4 + 2 * np.eye(3)
    nbops.hvp(lambda a: FUNCTIONS[name](a).sum(), a, a)
    assert factored == [1]


def test_a_shared_matrix_needs_no_gradient_for_each_member(normal):
    a, b = normal(20, 20), normal(5000, 20)
    gradient = nbops.grad(lambda a: linalg.solvevec(a, b).sum())
    gradient(a)
    tracemalloc.start()
    gradient(a)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * b.nbytes


@pytest.mark.parametrize("name", ["solve", "det", "slogdet"])
def test_a_broadcast_view_keeps_one_factorisation(method, factored, normal, name):
    a, weights = normal(2, 1, 3, 3) / 4 + 2 * np.eye(3), normal(2, 40)

    def loss(a, batch):
        return np.sum(FUNCTIONS[name](np.broadcast_to(a, (*batch, 3, 3))).T * weights.T)

    assert_allclose(nbops.grad(loss)(a, (2, 40)), nbops.grad(loss)(a, (2, 1)), atol=1e-12)
    assert factored == [2, 2]


def test_numpys_functions_work_on_traced_arrays(normal):
    def through(module, a):
        parts = module.solve(a, B), module.inv(a), module.det(a), module.slogdet(a).logabsdet
        return sum(np.sum(part) for part in (*parts, module.cholesky(a, upper=True)))

    a = normal(3, 3) / 4 + 2 * np.eye(3)
    assert_array_equal(nbops.grad(through, 1)(np.linalg, a), nbops.grad(through, 1)(linalg, a))


def test_the_sign_of_a_complex_determinant_alone():
    def phase(t):
        return linalg.slogdet(np.array([[1, 1], [0, 2]]) + 1j * t * np.diag([1, 0])).sign.imag

    assert_allclose(nbops.grad(phase)(0.0), 1)
    assert_allclose(nbops.grad(nbops.grad(phase))(1.0), -3 / 2**2.5)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(
    ("function", "index"), [(linalg.lu, 1), (linalg.lu, 2), (linalg.lu_factor, 0), (linalg.lu_packed, 0)]
)
def test_one_of_several_results(normal, dtype, function, index):
    check_grads(lambda a: function(a)[index], (normal(3, 3, dtype=dtype),), order=2)
