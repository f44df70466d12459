import functools
import gc
import math
import weakref

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbops.numpy as np
from nbops import custom_vjp, grad, hessian, jacobian
from nbops.testing import check_grads

X = numpy.array([0.5, 1.0, 2.0])


def sine_with_slope(slope):
    sine = custom_vjp(np.sin)
    sine.defvjp(lambda x: (sine(x), x), lambda x, g: (slope(x, g),))
    return sine


def test_a_rule_around_code_that_cannot_be_traced():
    @custom_vjp
    def bell(x):
        return numpy.array([math.erf(k * x) for k in range(9)])

    def backward(x, g):
        return (sum(float(g[k]) * k * 2 / math.sqrt(math.pi) * math.exp(-((k * x) ** 2)) for k in range(9)),)

    bell.defvjp(lambda x: (bell(x), x), backward)
    check_grads(bell, (0.3,))
    assert_allclose(jacobian(bell)(0.0), numpy.arange(9) * 2 / math.sqrt(math.pi))
    with pytest.raises(TypeError, match="lose the gradient"):
        hessian(lambda x: bell(x)[1])(0.3)


def test_containers_keywords_and_constant_arguments():
    @functools.partial(custom_vjp, nondiff_argnums=(0,))
    def f(power, pair, offset=1.0):
        return {"y": pair[0] ** power * pair[1] + offset, "unused": pair[0], "count": numpy.arange(2)}

    def backward(power, pair, g):
        return (
            g["y"] * power * pair[0] ** (power - 1) * pair[1] + g["unused"],
            g["y"] * pair[0] ** power,
        ), None

    f.defvjp(lambda power, pair, offset: (f(power, pair, offset), pair), backward)
    check_grads(lambda x, y: f(3, pair=(x, y))["y"], (X, 2 * X), order=2)
    assert_array_equal(grad(lambda x: f(2, (x, X))["y"].sum())(X), 2 * X * X)


def test_mistakes_are_named():
    def closing_over(y):
        f = custom_vjp(lambda x: x * y)
        f.defvjp(lambda x: (x * y, None), lambda saved, g: (g,))
        return f(y)

    with pytest.raises(TypeError, match="closes over"):
        grad(closing_over)(1.0)
    with pytest.raises(TypeError, match="defvjp"):
        grad(custom_vjp(lambda x: x))(1.0)
    with pytest.raises(ValueError, match=r"backward rule.*shape \(3,\), not \(2,\)"):
        grad(lambda x: sine_with_slope(lambda x, g: g[:2])(x).sum())(X)


@pytest.mark.parametrize("dtype", [numpy.float64, numpy.float32, numpy.complex128])
def test_check_grads_accepts_a_right_adjoint(dtype):
    check_grads(sine_with_slope(lambda x, g: g * np.cos(x)), (X.astype(dtype),), order=2)


@pytest.mark.parametrize(
    ("slope", "x"),
    [
        (lambda x, g: -g * np.cos(x), X),
        (lambda x, g: g * np.cos(x) * (1 + 1e-5), X),
        (lambda x, g: g * np.cos(x) * 1.02, X.astype("f4")),
        (lambda x, g: g[::-1] * np.cos(x), X),
        (lambda x, g: g * np.cos(x) * [1, 1, 0], X),
        (lambda x, g: g * np.nan, X),
        (lambda x, g: g * np.inf, X),
        (lambda x, g: None, X),
        (lambda x, g: g * np.conj(np.cos(x)), X + 0.5j),
    ],
)
def test_check_grads_rejects_a_planted_first_derivative(slope, x):
    with pytest.raises(AssertionError, match="derivative 1"):
        check_grads(sine_with_slope(slope), (x,))


@pytest.mark.parametrize("frozen", [0, 1])
def test_check_grads_rejects_a_planted_second_derivative(frozen):
    from nbops import stop_gradient

    sine = sine_with_slope(
        lambda x, g: stop_gradient(g) * np.cos(x) if frozen else g * np.cos(stop_gradient(x))
    )
    check_grads(sine, (X,))
    with pytest.raises(AssertionError, match="derivative 2"):
        check_grads(sine, (X,), order=2)


def test_a_large_gradient_does_not_hide_a_wrong_small_one():
    wrong = sine_with_slope(lambda x, g: g)
    with pytest.raises(AssertionError, match="result leaf 1 in argument leaf 0"):
        check_grads(lambda x: (1e12 * x, wrong(x)), (X,))
    with pytest.raises(AssertionError, match="argument leaf 1"):
        check_grads(lambda x, y: 1e8 * x + wrong(y), (X, X))


def test_check_grads_follows_the_size_of_the_point():
    def log_with_slope(factor):
        log = custom_vjp(np.log)
        log.defvjp(lambda x: (log(x), x), lambda x, g: (factor * g / x,))
        return log

    for x in (1e-5, numpy.float32(1e4), 1e11):
        check_grads(log_with_slope(1), (x,))
        with pytest.raises(AssertionError):
            check_grads(log_with_slope(0), (x,))
    with numpy.errstate(invalid="ignore"), pytest.raises(ValueError, match="finite result"):
        check_grads(log_with_slope(17), (-1.0,))


def test_a_rule_may_look_at_its_cotangent_in_a_tall_jacobian():
    tiled = custom_vjp(lambda x: np.tile(x, 3))
    tiled.defvjp(lambda x: (tiled(x), None), lambda _, g: (g.reshape(3, -1).sum(0) if g.any() else None,))
    assert_array_equal(jacobian(tiled)(X), numpy.tile(numpy.eye(3), (3, 1)))


def test_a_rule_keeps_its_constants_and_lets_the_tape_go():
    scaled, kept = custom_vjp(lambda x, w: x * w, nondiff_argnums=[-1]), []
    scaled.defvjp(lambda x, w: (x * w, None), lambda w, _, g: (g * w,))

    def f(x):
        weights = numpy.ones(3)
        y = scaled(x, weights)
        weights[:] = 7
        kept.append(weakref.ref(x))
        return y.sum()

    gc.disable()
    try:
        assert_array_equal(grad(f)(X), [1, 1, 1])
        assert kept[0]() is None
    finally:
        gc.enable()
