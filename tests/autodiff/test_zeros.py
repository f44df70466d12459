"""Where the chain rule meets 0 · inf: structural zeros, saturation and poles."""

import math

import numpy
import pytest
import scipy.linalg
import scipy.optimize
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import nbops.numpy as np
from nbops import custom_vjp, grad, hessian, indexing, jacobian, ragged, value_and_grad, vjp
from nbops.special import expit, gammaln, log_softmax, logit, logsumexp, ndtr, ndtri, softmax, xlogy


@pytest.fixture(autouse=True)
def _quiet():
    with numpy.errstate(all="ignore"):
        yield


def by_columns(f):
    return lambda x: jacobian(lambda x: f(x) * numpy.ones(5, x.dtype))(x)[0]


def pair(w):
    return np.stack([np.log(w) + 1, np.log1p(-w)])


def with_ridge(variance):
    return np.diag(1 / np.stack([variance, variance + 1])) + 1


def in_row(w):
    return ragged.from_row_lengths(pair(w), [2])


@pytest.mark.parametrize("dtype", [numpy.float32, numpy.float64])
@pytest.mark.parametrize(
    "f",
    [
        lambda w: np.logaddexp(*pair(w)),
        lambda w: logsumexp(pair(w)),
        lambda w: np.logaddexp(*(pair(w) + 750)),
        lambda w: logsumexp(pair(w) + 750),
        lambda v: (v ** (1 / 400)) ** 400,
        lambda v: np.cbrt(np.sin(v) - v),
        lambda v: np.cbrt(v * (np.exp(v) - 1 - v)),
        lambda v: np.linalg.solve(with_ridge(v), numpy.ones(2, v.dtype))[0],
        lambda v: np.exp(-np.linalg.slogdet(with_ridge(v))[1]),
        lambda w: softmax(pair(w))[0],
        lambda w: log_softmax(pair(w))[1],
        lambda w: indexing.segment_logsumexp(pair(w), [0, 0])[0],
        lambda w: logsumexp(in_row(w), axis=1)[0],
        lambda w: softmax(in_row(w), axis=1).values[0],
        lambda v: np.sqrt(v) ** 2,
        lambda v: np.cbrt(v**3),
        lambda v: np.exp(np.log(-np.expm1(-1e8 * v))),
        lambda v: np.exp(np.log(v) / 2) * np.exp(np.log(v) / 2),
        lambda v: np.cos(np.arcsin(1 - v) - np.pi / 2 + np.sqrt(v)),
        lambda v: np.cosh(np.arccosh(1 + v)),
        lambda v: 1 / (1 + 1 / v),
        lambda v: np.exp(-gammaln(v)),
        lambda v: np.exp(xlogy(1, v)),
        lambda v: np.exp(np.linalg.slogdet(np.diag(np.stack([v, v + 1])))[1]),
        lambda v: np.exp(logsumexp(numpy.zeros(1, v.dtype), b=v[None])),
        lambda p: expit(logit(p) + 1),
        lambda p: ndtr(ndtri(p)),
    ],
)
def test_a_computed_zero_at_a_pole_gives_no_finite_derivative(f, dtype):
    """Each of these has a slope other than 0, which no product of the partials shows."""
    for derivative in (grad(f), by_columns(f), hessian(f)):
        assert not numpy.isfinite(derivative(dtype(0)))


def test_a_pole_of_the_second_order_alone():
    def square(x):
        return (x ** (4 / 3)) ** 1.5

    assert grad(square)(0.0) == 0
    assert numpy.isnan(hessian(square)(0.0))
    assert hessian(lambda x: x**2.5)(0.0) == 0
    assert numpy.isnan(grad(lambda y: grad(lambda x: y * np.sqrt(x) * np.sqrt(x))(0.0))(0.0))


@pytest.mark.parametrize(
    "cube",
    [
        lambda v: np.sqrt(v) ** 6,
        lambda v: (v**1.5) ** 2,
        lambda v: v**2.5 * np.sqrt(v),
        lambda v: (v**2.5) ** 1.2,
    ],
)
def test_a_third_derivative_at_a_pole(cube):
    assert not numpy.isfinite(grad(grad(grad(cube)))(0.0))


def test_a_fit_of_a_mixture_weight_does_not_report_success_on_its_bound():
    def loss(w):
        return -np.logaddexp(np.log(w[0]) + 1, np.log1p(-w[0]))

    fit = scipy.optimize.minimize(value_and_grad(loss), [0.0], jac=True, bounds=[(0, 1)])
    assert not fit.success or fit.x[0] == 1


def test_a_pole_spoils_only_what_it_depends_on():
    def f(w, scores):
        return logsumexp(np.log(w) + scores)

    of_w, of_scores = grad(f, (0, 1))(numpy.array([0, 0.25, 0.75]), numpy.zeros(3))
    assert_allclose(of_w, [numpy.nan, 1, 1])
    assert_allclose(of_scores, [0, 0.25, 0.75])
    assert_array_equal(jacobian(lambda v: np.sqrt(v) ** 2)(numpy.array([0.0, 4])), [[numpy.nan, 0], [0, 1]])


USED = numpy.array([False, True, True])
doubled = custom_vjp(lambda x: 2 * x)
doubled.defvjp(lambda x: (doubled(x), None), lambda _, g: (2 * g,))


@pytest.mark.parametrize(
    "masked",
    [
        lambda y: np.where(USED, y, 0).sum(),
        lambda y: y[1:].sum(),
        lambda y: y[USED].sum(),
        lambda y: np.sum(y, where=USED),
        lambda y: np.maximum(y, 0.5).sum() - 0.5,
        lambda y: y[1] + y.max(),
        lambda y: np.nansum(y + numpy.array([numpy.nan, 0, 0])),
        lambda y: (y * USED).sum(),
        lambda y: y @ USED,
        lambda y: 2 * np.average(y, weights=USED),
        lambda y: (y * np.where(USED, y / y, 0)).sum(),
        lambda y: indexing.segment_sum(y, [-1, 0, 0])[0],
        lambda y: indexing.top_k(y, 2)[0].sum(),
        lambda y: logsumexp(y[:, None], axis=1)[1:].sum(),
        lambda y: doubled(y)[1:].sum() / 2,
    ],
)
def test_a_structural_zero_beats_a_pole(masked):
    def f(x):
        return masked(np.sqrt(x)) ** 3

    x = numpy.array([0.0, 1, 4])
    assert_allclose(grad(f)(x), [0, 13.5, 6.75])
    assert_allclose(hessian(f)(x), [[0, 0, 0], [0, -2.25, 2.25], [0, 2.25, 0.28125]], atol=1e-14)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: 1 / (1 + np.exp(-x)), -800.0),
        (lambda x: 1 / (1 + np.exp(-x)), numpy.float32(-100)),
        (lambda x: 1 / (1 + 10**-x), -400.0),
        (lambda x: 1 / np.cosh(x), 800.0),
        (lambda x: x / np.expm1(x), 800.0),
        (lambda x: np.logaddexp(np.log(np.exp(x)), 0), -800.0),
        (lambda x: np.logaddexp(np.log(1 / (1 + np.exp(-x))), 0), -800.0),
        (lambda x: np.tanh(numpy.inf * x), 2.0),
        (lambda x: np.exp(x * np.log(0.0)), 2.0),
        (lambda x: np.arctan(x / 0.0), 2.0),
    ],
)
def test_saturation_is_flat(f, x):
    assert (grad(f)(x), by_columns(f)(numpy.asarray(x)), hessian(f)(x), grad(hessian(f))(x)) == (0, 0, 0, 0)


@pytest.mark.parametrize(
    "cdf", [expit, ndtr, np.tanh, lambda z: 1 / (1 + np.exp(-z)), lambda z: -np.expm1(-z)]
)
def test_a_probability_that_rounds_to_one_is_saturated(cdf):
    def log_likelihood(slope, covariates):
        return np.logaddexp(np.log(1 - cdf(slope * covariates)), 0).sum()

    for derivative in (grad, hessian):
        found = derivative(log_likelihood)(1.0, numpy.array([1, 2, 40.0]))
        assert_allclose(found, derivative(log_likelihood)(1.0, numpy.array([1.0, 2])), 1e-14)


def test_a_pole_is_seen_beside_a_large_argument():
    assert numpy.isnan(grad(lambda n: np.sqrt(1 - n / 1e20) ** 2)(1e20))
    assert numpy.isnan(grad(lambda n: np.sqrt(1 - n[0] / 1e8) ** 2)(numpy.full(500, 1e8, "f4"))[0])


def test_a_rule_of_the_users_gets_finite_cotangents_unless_there_is_a_pole():
    a = numpy.array([[2.0, 1], [1, 3]])
    solve = custom_vjp(lambda b: scipy.linalg.solve(a, b))
    solve.defvjp(lambda b: (solve(b), None), lambda _, g: (solve(g),))
    assert_allclose(
        grad(lambda x: solve(np.where(x > 0, np.sqrt(x), 0)).sum())(numpy.array([0.0, 4])), [0, 0.05]
    )
    assert_allclose(
        grad(lambda x: logsumexp(np.log(solve(x) * [0, 1])))(numpy.array([1.0, 4])), [-1 / 7, 2 / 7]
    )
    bessel = custom_vjp(scipy.special.j0)
    bessel.defvjp(lambda x: (bessel(x), x), lambda x, g: (-g * scipy.special.j1(x),))
    assert numpy.isnan(grad(lambda v: bessel(np.sqrt(v)))(0.0))


def test_an_underflow_is_no_mask():
    assert numpy.isnan(grad(lambda x: np.log(np.exp(x)))(-800.0))


@pytest.mark.parametrize(
    "normalise", [softmax, lambda z: np.exp(z) / np.exp(z).sum(), lambda z: np.exp(log_softmax(z))]
)
@pytest.mark.parametrize(
    "loss",
    [lambda p: np.log(p)[0], lambda p: logsumexp(2 * np.log(p)), lambda p: np.sqrt(p).sum()],
)
def test_a_masked_class_is_as_if_it_were_not_there(normalise, loss):
    z, mask, kept = numpy.array([0.1, 0.5, -0.3]), numpy.array([0, -numpy.inf, 0]), numpy.eye(3)[::2]
    for derivative in (grad, hessian):
        found = derivative(lambda z: loss(normalise(z + mask)))(z)
        assert_allclose(found, derivative(lambda z: loss(normalise(kept @ z)))(z), atol=1e-15)


D = numpy.array([0.0, -1, 1, 0])


@pytest.mark.parametrize(
    "squares",
    [
        lambda s: (s * D) ** 2,
        lambda s: (D / (1 / s)) ** 2,
        lambda s: D * D * s * s,
        lambda s: (D[:, None] @ s[None]) ** 2,
        lambda s: np.where(D == 0, 0, s) * s,
    ],
)
def test_a_constant_zero_factor_beats_a_pole_after_it(squares):
    def f(s):
        return np.sum(np.exp(-np.sqrt(squares(s))))

    found = grad(f)(2.0), by_columns(f)(numpy.float64(2)), -hessian(f)(2.0)
    assert_allclose(found, -2 * math.exp(-2), 1e-14)


def test_the_distance_of_a_point_from_itself_is_flat():
    def total(x, mask):
        return np.sqrt(((x[:, None] - x) ** 2).sum(-1)[mask]).sum()

    x, everywhere = numpy.random.default_rng(0).normal(size=(3, 2)), numpy.ones((3, 3), bool)
    for derivative in (grad, hessian):
        assert_allclose(derivative(total)(x, everywhere), derivative(total)(x, ~numpy.eye(3, dtype=bool)))


POINTS = numpy.array([[0.0, 1], [1.5, 0.25], [1.5, 0.25], [3, -2]])


def by_products(z):
    norms = (z**2).sum(1)
    return np.maximum(norms[:, None] + norms - 2 * z @ z.T, 0)


@pytest.mark.parametrize(
    "squared_distances",
    [
        lambda scale: ((POINTS[:, None] / scale - POINTS / scale) ** 2).sum(-1),
        lambda scale: (((z := POINTS * np.exp(-np.log(scale)))[:, None] - z) ** 2).sum(-1),
        lambda scale: by_products(POINTS / scale),
    ],
)
def test_a_matern_kernel_with_a_repeated_point(squared_distances):
    def matern(squares):
        return np.sum((1 + np.sqrt(squares)) * np.exp(-np.sqrt(squares)))

    gaps, scale = (POINTS[:, None] - POINTS).reshape(-1, 2), numpy.array([2.0, 0.5])
    for derivative in (grad, hessian):
        true = derivative(lambda scale: matern(((gaps[gaps.any(1)] / scale) ** 2).sum(1)))(scale)
        assert_allclose(derivative(lambda scale: matern(squared_distances(scale)))(scale), true, 1e-12)


def test_an_infinite_bound_of_an_interval():
    found = hessian(lambda s: np.log(ndtr(numpy.inf / s) - ndtr(1 / s)))(2.0)
    assert_allclose(found, -0.330989417144774, 1e-14)


def test_rows_of_nan_that_are_left_out_do_not_reach_the_hessian():
    x = numpy.array([[1.0, 2], [numpy.nan, 1], [3, numpy.inf], [0, 1]])
    kept = numpy.isfinite(x).all(axis=1)
    found = hessian(lambda w: np.where(kept, np.exp(x @ w), 0).sum() ** 2)(numpy.zeros(2))
    assert_allclose(found, hessian(lambda w: np.exp(x[kept] @ w).sum() ** 2)(numpy.zeros(2)))


def test_a_zero_in_the_cotangent_that_is_given_is_structural():
    _, pullback = vjp(np.sqrt, numpy.array([0.0, 4]))
    assert_array_equal(pullback([0, 1])[0], [0, 0.25])


@pytest.mark.parametrize(
    ("dtype", "size"), [("f4", 1e20), ("f4", 1e-30), ("f8", 1e200), ("f8", 1e-200), ("c8", 1e20)]
)
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.linalg.norm(x, axis=1),
        lambda x: np.linalg.norm(x, 3, axis=1),
        lambda x: np.linalg.norm(x, -2, axis=1, keepdims=True),
        lambda x: np.linalg.norm(x[:, None], axis=(1, 2)),
        lambda x: np.std(x, 1, ddof=1),
        lambda x: np.std(x, 1, mean=x[:, :1]),
        lambda x: np.nanstd(x * numpy.array([1, numpy.nan, 1], "f4"), 1),
        lambda x: ragged.from_row_lengths(x.ravel(), [3, 3]).std(axis=1),
    ],
)
def test_the_gradient_of_a_norm_does_not_depend_on_the_scale(f, dtype, size):
    x = numpy.array([[1, -2, 4], [3, 1, 2]], dtype)
    scaled = x * numpy.array([[size], [1]], dtype)
    value, pullback = vjp(f, scaled)
    assert_allclose(value, f(scaled), 1e-6)
    found = pullback(numpy.ones_like(value))[0]
    assert_allclose(found, grad(lambda x: f(x).sum())(x), 20 * numpy.finfo(dtype).eps, numpy.finfo(dtype).eps)


def test_the_gradient_of_a_norm_with_one_huge_element():
    assert_allclose(grad(np.linalg.norm)(numpy.float32([1e20, 1, 1])), [1, 1e-20, 1e-20], 1e-6)


def test_the_slope_of_a_reciprocal_does_not_leave_the_range_on_the_way():
    x = numpy.array([1e-200, 1e200])
    assert_allclose(grad(lambda x: np.log(np.reciprocal(x)).sum())(x), -1 / x)


@pytest.mark.parametrize("product", [np.prod, np.nanprod])
def test_the_gradient_of_a_product_does_not_leave_the_range_on_the_way(product):
    x = numpy.array([1e300, 2, 1e-200, 1e-200, 1e-50])
    assert_allclose(grad(product)(x), [0, 1e-150, 2e50, 2e50, 2e-100])
    assert_allclose(hessian(product)(x)[1], [0, 0, 1e50, 1e50, 1e-100])


@pytest.mark.parametrize(
    "term",
    [lambda x: np.log(np.logaddexp(1 / x, 2 * x)), lambda x: np.log(x)[:, None] @ x[-1:]],
)
def test_a_masked_infinity_that_goes_through_further_ops_leaves_the_hessian_alone(term):
    second = hessian(lambda x: np.where(x > 0, term(x), 0).sum() + x @ x)
    assert_allclose(second(numpy.array([0.0, 2])), [[2, 0], [0, second(numpy.array([2.0]))[0, 0]]])


def test_a_result_that_is_not_finite_spoils_only_its_own_row_of_a_jacobian():
    data = numpy.array([1, numpy.nan, 2, numpy.inf, 3])
    assert_array_equal(jacobian(lambda t: np.exp(t) * data)(0.0), data)
    assert_array_equal(jacobian(lambda t: np.log(t) * data)(2.0), data / 2)
