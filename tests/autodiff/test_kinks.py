"""Second and higher derivatives exactly at a kink."""

from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbops.numpy as np
from nbops import custom_vjp, grad, hessian, hvp, indexing, ragged

X = numpy.random.default_rng(0).normal(size=(20, 3))
X[0] = 0
Y = X[:, 0] > X[:, 1]


def beside_zero(z):
    return np.stack([z, 0 * z], axis=1)


POSITIVE_PARTS = [
    lambda z: np.maximum(z, 0),
    lambda z: np.fmax(0, z),
    lambda z: -np.minimum(-z, numpy.zeros(20, int)),
    lambda z: np.clip(z, 0, None),
    lambda z: (z + np.fabs(-z)) / 2,
    lambda z: np.max(z[:, None], axis=1, initial=0),
    lambda z: np.nanmax(np.column_stack([beside_zero(z), z * numpy.nan]), axis=1),
    lambda z: -np.nanmin(-z[:, None], axis=1, initial=0),
    lambda z: indexing.segment_max(beside_zero(z).ravel(), numpy.arange(40) // 2),
    lambda z: -indexing.segment_min(-beside_zero(z).ravel(), numpy.arange(40) // 2),
    lambda z: ragged.from_dense(beside_zero(z)).max(axis=1),
    lambda z: -ragged.from_dense(-beside_zero(z)).min(axis=1),
]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("positive_part", POSITIVE_PARTS)
def test_the_stable_logistic_loss_has_its_hessian_at_zero(positive_part, dtype):
    def loss(w):
        z = X.astype(dtype) @ w
        return np.sum(np.maximum(z, 0) - z * Y + np.log1p(np.exp(z - 2 * positive_part(z))))

    w, tolerance = numpy.zeros(3, dtype), 50 * numpy.finfo(dtype).eps
    assert_allclose(grad(loss)(w), X.T @ (0.5 - Y), tolerance)
    assert_allclose(hessian(loss)(w), X.T @ X / 4, tolerance)
    assert_allclose(hvp(loss, w, w + 1), X.T @ X.sum(axis=1) / 4, tolerance)


def test_higher_derivatives_of_softplus():
    def derivative(z):
        return np.maximum(z, 0) + np.log1p(np.exp(-abs(z)))

    for true in (0.5, 0.25, 0, -0.125):
        derivative = grad(derivative)
        assert_allclose(derivative(0.0), true, atol=1e-15)


@pytest.mark.parametrize(
    ("f", "true"),
    [
        (lambda x: abs(x) ** np.float64(2), 2),
        (lambda x: abs(x) * abs(-x), 2),
        (lambda x: np.copysign(x, 1) * np.fabs(x), 2),
        (lambda x: np.copysign(np.expm1(abs(x)) - abs(x), x) + np.copysign(2.0, x + 1), 0),
        (lambda x: np.maximum(x, 0) * np.maximum(-x, 0), 0),
        (lambda x: np.maximum(x, 0) ** 2 + np.minimum(0, x) ** 2, 2),
        (lambda x: abs(1 - np.cos(x)), 1),
        (lambda x: np.cosh(np.maximum(abs(x), x / 2)), 1),
        (lambda x: np.max(np.stack([x, -x, 0 * x, x - 1e-12])) ** 2, 2),
        (lambda x: np.cosh(abs(x)) + abs(x + 1e-12) * x, 3),
        (lambda x: np.cosh(x) + abs(x - x) * x, 1),
    ],
)
def test_smooth_functions_that_are_written_with_kinks(f, true):
    assert_allclose([hessian(f)(0.0), grad(grad(f))(0.0)], true, atol=1e-15)


def test_a_mixed_derivative_through_a_closure():
    assert grad(lambda y: grad(lambda x: np.cosh(abs(x + 1 - y)))(0.0))(1.0) == -1


def test_a_closure_in_another_thread_is_refused_at_a_kink():
    with ThreadPoolExecutor(1) as pool:
        mixed = grad(lambda y: pool.submit(grad(lambda x: np.cosh(abs(x + y))), 0.0).result())
        assert_allclose(mixed(1.0), numpy.cosh(1))
        with pytest.raises(NotImplementedError, match="another thread"):
            mixed(0.0)


def test_piecewise_linear_terms_keep_their_zero_and_gradients_their_values():
    def f(x):
        return abs(x).sum() + x.max() + np.linalg.norm(x, numpy.inf) + np.clip(x, 0, 1).sum() + x @ x

    found = hvp(f, numpy.zeros(3), numpy.arange(3.0))
    assert_array_equal(found, [0, 2, 4])
    assert_allclose(grad(lambda x: (grad(f)(x) ** 2).sum())(numpy.zeros(3)), 4 * (1 / 3 + 1 / 2))


def test_where_the_sides_differ_the_second_derivative_is_their_mean():
    assert hessian(lambda x: np.maximum(x, 0) ** 2)(0.0) == 1


@pytest.mark.parametrize(
    "size",
    [
        np.linalg.norm,
        lambda x: np.linalg.norm(x, 3),
        lambda x: np.hypot(*x),
        lambda x: abs(x[0] + 1j * x[1]),
        np.std,
        np.nanstd,
        lambda x: ragged.from_row_lengths(x, [2]).std(axis=1)[0],
    ],
)
def test_the_tip_of_a_cone_has_a_gradient_of_zero_and_no_hessian(size):
    def f(x):
        return np.exp(-0.5 * (size(x[:2]) / 2) ** 2) + x[2] ** 2

    assert_array_equal(grad(f)(numpy.zeros(3)), 0)
    found = hessian(f)(numpy.zeros(3))
    assert numpy.isnan(found.diagonal()[:2]).all()
    assert_array_equal(found[2], [0, 0, 2])


def test_a_tip_that_is_left_out_or_that_stays_put_has_no_effect():
    def f(x, pairs):
        return np.exp(-np.linalg.norm(x[:, None] - x, axis=-1)[pairs]).sum()

    apart = ~numpy.eye(3, dtype=bool)
    assert_allclose(hessian(f)(X[:3], apart | True), hessian(f)(X[:3], apart), atol=1e-15)
    assert_array_equal(hessian(lambda x: np.linalg.norm(x, axis=1)[1])(X[:2])[0], 0)


def test_the_function_runs_once_and_its_own_rules_and_writes_are_replayed():
    cosh, calls = custom_vjp(lambda scale, x, shift: np.cosh(scale * x + shift), [0]), []
    cosh.defvjp(
        lambda scale, x, shift: (cosh(scale, x, shift), scale * x + shift),
        lambda scale, saved, g: (g * scale * np.sinh(saved), None),
    )

    def f(x):
        calls.append(1)
        buffer, y = numpy.ones(2), x.copy()
        y += buffer
        buffer[:] = 7
        y[1] = abs(y[0] - 1)
        return cosh(3, y[1], 0.0)

    assert_allclose(hessian(f)(numpy.zeros(2)), [[9, 0], [0, 0]])
    assert len(calls) == 1
