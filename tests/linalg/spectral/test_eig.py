"""The derivatives of `numpy.linalg.eig` and `eigvals`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbops
from nbops import grad, linalg
from nbops.testing import check_grads
from tests.linalg.spectral.matrices import normal, unitary

RNG = np.random.default_rng(0)
FRAME = normal(RNG, (3, 3)) + 2 * np.eye(3)
MATRICES = {
    "real values": FRAME * [1, 2, -3] @ np.linalg.inv(FRAME),
    "a complex pair": FRAME @ [[1, 2, 0], [-2, 1, 0], [0, 0, 3]] @ np.linalg.inv(FRAME),
    "complex": normal(RNG, (2, 3, 3), complex),
}


def cubes(a):
    return (np.linalg.eigvals(a) ** 3).sum().real


def exponential(a):
    w, v = np.linalg.eig(a)
    return ((v * np.expm1(w)) @ np.linalg.inv(v))[1, 0].real


@pytest.mark.parametrize("kind", MATRICES)
def test_values_and_vectors_with_lapacks_lengths_and_phases(kind):
    check_grads(lambda a: (*np.linalg.eig(a), np.linalg.eigvals(a)), [MATRICES[kind]], 2)


def test_under_transformations_where_the_dtype_follows_the_data():
    batch = np.array([MATRICES["real values"], MATRICES["a complex pair"], MATRICES["real values"].T])
    for f, twin in (cubes, lambda a: np.trace(a @ a @ a)), (exponential, lambda a: linalg.expm(a)[1, 0]):
        compiled, expected = nbops.jit(grad(f)), [grad(twin)(a) for a in batch]
        assert_allclose([compiled(a) for a in batch], expected, atol=1e-11)
        assert_allclose(nbops.vmap(grad(f))(batch), expected, atol=1e-11)
    compiled = nbops.jit(lambda a: 2 * np.linalg.eigvals(a))
    for a in batch:
        assert_array_equal(compiled(a), 2 * np.linalg.eigvals(a), strict=True)


def test_the_values_of_a_large_matrix_come_in_numpys_order():
    a, weights = normal(RNG, (300, 300)), normal(RNG, 300)
    values, pullback = nbops.vjp(np.linalg.eigvals, a)
    assert_array_equal(values, np.linalg.eigvals(a))
    # Each value is homogeneous of degree 1.
    assert_allclose(np.sum(pullback(weights + 0j)[0] * a), weights @ values.real, 1e-9)


def test_repeated_values_with_a_full_set_of_vectors():
    a = FRAME * [2, 2, 3] @ np.linalg.inv(FRAME)
    assert_allclose(grad(cubes)(a), 3 * (a @ a).T, atol=1e-11)
    assert_allclose(grad(lambda a: np.linalg.eigvals(a)[0].real)(np.eye(2)), np.eye(2) / 2)
    for tied in a, np.zeros((3, 3)):
        assert np.isnan(grad(exponential)(tied)).all()


@pytest.mark.parametrize("n", [2, 3, 6])
def test_a_defective_matrix_is_right_or_nan(n):
    block, q = np.eye(n) + np.eye(n, k=1), unitary(RNG, n)
    for gap in 0, 1e-12, 1e-8, 1e-4, 1e-1:
        a = block + gap * np.diag(np.arange(n))
        for x in a, q @ a @ q.T:
            found = grad(cubes)(x)
            assert (gap < 0.1 and np.isnan(found).all()) or np.allclose(found, 3 * (x @ x).T, atol=1e-2)
    assert np.isnan(grad(lambda a: ((np.linalg.eigvals(a) - 1) ** 2).sum().real)(block)).all()
    assert_array_equal(grad(lambda a: np.linalg.eigvals(a)[0].sum().real)(np.array([np.eye(n), block]))[1], 0)


def test_a_phase_that_may_jump_has_no_derivative():
    turn = np.array([[0.0, 1], [-1, 0]])
    assert np.isnan(grad(lambda a: np.linalg.eig(a)[1][1, 0].real)(turn)).all()
    check_grads(lambda a: abs(np.linalg.eig(a)[1]), [turn], 1)
