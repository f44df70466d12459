"""Whatever would lose a gradient raises; what is masked gets exactly 0."""

import math
import operator
import pickle
from types import SimpleNamespace

import numpy
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import nbops.numpy as np
from nbops import grad, hessian, jacobian, stop_gradient
from nbops._array.alternatives import ALTERNATIVES
from nbops._core import NUMPY_RULES

X = numpy.array([1.0, 2.0, 3.0])


def write_slice(x):
    numpy.zeros(3)[:] = x


def write_element(x):
    numpy.zeros(3)[0] = x[0]


def add_in_place(x):
    total = numpy.zeros(3)
    total += x


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (numpy.asarray, "plain array"),
        (lambda x: numpy.array([x[0], x[1]]), "plain array"),
        (lambda x: numpy.full(3, x[0]), "plain array"),
        (lambda x: np.exp([x[0], x[1]]), "plain array"),
        (scipy.special.logsumexp, "plain array"),
        (lambda x: float(x[0]), "Python number"),
        (lambda x: math.exp(x[0]), "Python number"),
        (lambda x: x[0].item(), "Python number"),
        (lambda x: x.tolist(), "Python number"),
        (pickle.dumps, "bytes"),
        (lambda x: x.astype(str), "dtype"),
        (lambda x: x * X.astype(object), "dtype object"),
        (lambda x: np.average(x, weights=X.astype(object)), "dtype object"),
        (lambda x: x[0] * numpy.array(2, object), "dtype object"),
        (write_slice, "plain array"),
        (write_element, "Python number"),
        (add_in_place, r"\+= and out="),
        (lambda x: np.sum(x, out=numpy.zeros(())), "out="),
        (np.unique, "numpy.unique.* Use x.np.unique"),
        (scipy.special.j0, "j0.* Give it one with nbops.custom_vjp"),
        (lambda x: np.maximum.reduceat(x, [0]), "maximum.reduceat.* Use a segment reduction"),
        (lambda x: x * numpy.ma.masked_less(X, 2), "masked"),
        (lambda x: numpy.ma.masked_less(X, 2) * x, "masked|plain array"),
    ],
)
def test_the_cause_is_named(f, cause):
    with pytest.raises((TypeError, ValueError)) as caught:
        grad(f)(X)
    # NumPy words a failed assignment itself, and gives ours as the cause.
    with pytest.raises(TypeError, match=cause):
        raise caught.value.__cause__ or caught.value


def test_alternatives_are_for_functions_that_exist_and_have_no_adjoint():
    for name in ALTERNATIVES:
        module = next(x for x in (numpy, numpy.linalg, numpy.fft) if hasattr(x, name.partition(".")[0]))
        assert operator.attrgetter(name)(module) not in NUMPY_RULES, name


def test_an_escaped_array_is_refused():
    kept = []
    grad(lambda x: kept.append(x) or x)(1.0)
    for use in (lambda: kept[0] * 2.0, lambda: np.sum(kept[0]), lambda: grad(lambda x: kept[0])(1.0)):
        with pytest.raises(TypeError, match="outside the function"):
            use()


def test_queries_give_plain_results():
    def f(x):
        answers = [
            x > 1,
            np.isnan(x),
            x.argmax(),
            np.argsort(x),
            np.logical_and(x, x),
            np.allclose(x, x),
            x == "a",
        ]
        assert all(isinstance(answer, numpy.ndarray | numpy.generic | bool) for answer in answers)
        assert (len(x), f"{x[0]:.1f}", int(x[1]), 3 in x, x.astype(int).tolist()) == (
            3,
            "1.0",
            2,
            True,
            [1, 2, 3],
        )
        first, _, _ = x
        return first

    assert_array_equal(grad(f)(X), [1, 0, 0])


DATA = numpy.array([[1.0, 2.0], [numpy.nan, numpy.inf]])


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: np.where(x > 0, np.sqrt(x), 0).sum(), [-1.0, 0.0, 4.0], [0, 0, 0.25]),
        (lambda x: np.log(x)[1], [0.0, 2.0], [0, 0.5]),
        (lambda x: (1 / x)[x != 0].sum(), [0.0, 2.0], [0, -0.25]),
        (lambda x: np.sqrt(np.maximum(x, 0)).sum(), [-1.0, 4.0], [0, 0.25]),
        (lambda x: (DATA * x)[0].sum(), [1.0, 1.0], [1, 2]),
        (lambda x: (DATA @ x)[0], [1.0, 1.0], [1, 2]),
        (lambda x: np.einsum("ij,j", DATA, x)[0], [1.0, 1.0], [1, 2]),
        (lambda x: (DATA @ x)[1], [1.0, 1.0], [numpy.nan, numpy.inf]),
        (lambda x: np.cumprod(x)[1], [2.0, 3.0, numpy.inf, numpy.nan], [3, 2, 0, 0]),
        (np.prod, [2.0, 0.0, 3.0], [0, 6, 0]),
        (np.max, [3.0, 1.0, 3.0], [0.5, 0, 0.5]),
        (lambda x: np.max(x, initial=1), [1.0, 1.0, 1.0], [0.25] * 3),
        (lambda x: np.geomspace(x, 4, 2)[0, 0], [1.0, numpy.nan], [1, 0]),
        (lambda x: np.log(x[0]) * 1e-310, [1e-310], [1]),
        (lambda x: np.interp(1, [0, 1, 2], x) ** 2, [-numpy.inf, 3, numpy.nan], [0, 6, 0]),
        (lambda x: np.trapezoid(x, dx=[[1, 2]], axis=0).sum(), [[0.0, 0], [0, 0]], [[0.5, 1]] * 2),
        (np.min, [3.0, numpy.nan], [0, 1]),
        (lambda x: np.maximum(x[0], x[1]), [1.0, 1.0], [0.5, 0.5]),
        (np.linalg.norm, [0.0, 0.0], [0, 0]),
        (np.std, [2.0, 2.0], [0, 0]),
        (lambda x: x[0] ** x[1], [0.0, 2.0], [0, 0]),
        (lambda x: np.sum(x[0] ** np.arange(3, dtype="u1")), [0.0], [1]),
        (lambda x: np.logaddexp(*x), [-numpy.inf, 0.0], [0, 1]),
        (lambda x: np.logaddexp(*x), [1e300, 1e300], [0.5, 0.5]),
        (lambda x: np.tanh(x).sum(), [30.0, 1e3], [4 * math.exp(-60), 0]),
    ],
)
def test_gradients_at_edges(f, x, expected):
    with numpy.errstate(all="ignore"):
        assert_allclose(grad(f)(numpy.array(x)), expected, rtol=1e-14)


def test_hessians_where_a_cotangent_is_zero():
    assert_array_equal(hessian(lambda x: np.sum((x * x - X * X) ** 2))(X), numpy.diag(8 * X * X))
    assert_array_equal(hessian(np.prod)(numpy.array([0.0, 0.0, 3.0])), [[0, 3, 0], [3, 0, 0], [0, 0, 0]])
    assert_allclose(hessian(lambda x: x[0] ** x[1])(numpy.array([2.0, 0.0]))[0], [0, 0.5])
    with numpy.errstate(all="ignore"):
        found = hessian(lambda x: np.where(x > 0, np.log(x), 0).sum() + (DATA @ x)[0] ** 2)(
            numpy.array([0.0, 2.0])
        )
    assert_array_equal(found, [[2, 4], [4, 7.75]])


def test_an_unsupported_order_raises():
    with pytest.raises(NotImplementedError, match="third derivative"):
        jacobian(hessian(np.linalg.det))(numpy.ones((2, 2)))


def test_a_tall_jacobian_needs_only_first_derivatives():
    assert_allclose(jacobian(lambda s: np.linalg.norm(s * numpy.ones((4, 2, 2)), 2, (1, 2)))(3.0), [2] * 4)


def test_float32_gradients_add_up_in_float64():
    weights = numpy.full((2_000_000, 2), 0.1, "f4")
    assert_allclose(grad(lambda x: np.sum(weights * x))(numpy.ones(2, "f4")), 200_000, rtol=1e-6)


@pytest.mark.parametrize(
    ("f", "factor"),
    [
        (lambda x: np.linalg.norm(x) ** 2, 2),
        (lambda x: np.square(np.abs(x)).sum(), 2),
        (lambda x: (lambda size: size * size)(abs(x)).sum(), 2),
        (lambda x: np.sum(abs(np.fft.fft(x)) ** 2.0), 6),
    ],
)
def test_the_square_of_a_kink_is_smooth(f, factor):
    assert_allclose(hessian(f)(numpy.zeros(3)), factor * numpy.eye(3), atol=1e-15)


def test_a_jacobian_by_columns_masks_what_one_by_rows_does():
    doses, weights = numpy.array([0.0, 1, 2, 4, 8]), numpy.array([[1.0, 0], [0, 1], [0, 2], [0, 3]])
    with numpy.errstate(all="ignore"):
        hill = jacobian(lambda p: 1 / (1 + (p[0] / doses) ** p[1]))(numpy.array([2.0, 1.5]))
    assert_array_equal(hill[0], [0, 0])
    assert_array_equal(
        jacobian(lambda x: weights @ np.sqrt(x))(numpy.array([0.0, 1]))[:, 0], [numpy.inf, 0, 0, 0]
    )


def test_stop_gradient_refuses_what_it_cannot_look_inside():
    with pytest.raises(TypeError, match="SimpleNamespace"):
        grad(lambda x: stop_gradient(SimpleNamespace(x=x)).x)(1.0)
