"""Limits, extreme inputs, derivatives and the plumbing of the incomplete beta family."""

import itertools
from math import inf, nan

import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from mpmath import mp
from numpy.testing import assert_allclose, assert_array_equal

import nbops
from nbops import special
from nbops.special._incomplete_beta import beta_tail
from nbops.special._inverse_beta import beta_tail_inverse
from nbops.testing import check_grads
from tests.special.differences import derivative, difference
from tests.special.tail_errors import all_rows, forms, gradient_of, point

FORMS = forms("betainc")
IN_SCIPY = ("betainc", "betaincc", "betaincinv", "betainccinv")
TAILS = [function for function, _, _ in FORMS]
LARGEST = np.finfo(float).max
EXTREME_SHAPES = [5e-324, 1e-308, 1e-100, 1e-3, 0.5, 1, 500, 2.0**53 + 2, 1e50, 1e155, 1e305, LARGEST]
EXTREME_POINTS = [5e-324, 1e-308, 1e-155, 1e-17, 0.1, 0.5 - 2**-54, 0.5, 0.9, 1 - 2**-53]

positive = st.floats(0, exclude_min=True, allow_infinity=False)


def grid(*axes):
    return np.array(list(itertools.product(*axes))).T


def hessian_of(function, *at):
    return nbops.hessian(lambda v: function(*v))(np.array(at, float))


@pytest.mark.parametrize("name", IN_SCIPY)
def test_limits_are_scipys(name):
    args = grid(*[[-1, 0, 0.5, 1, 1.5, inf, nan]] * 3)
    assert_allclose(getattr(special, name)(*args), getattr(scipy.special, name)(*args), rtol=1e-14)


def test_limits_of_the_logs_and_partials_follow_the_value():
    args = grid(*[[-1, -0.0, 0.5, 1, 1.5, inf, nan]] * 3)
    lower, upper = special.betainc(*args), special.betaincc(*args)
    assert_allclose(np.exp(special.log_betainc(*args)), lower, rtol=1e-15)
    assert_allclose(np.exp(special.log_betaincc(*args)), upper, rtol=1e-15)
    assert_array_equal(np.isnan(special.betainc_partials(*args)), [np.isnan(lower)] * 4)


def test_a_shape_at_its_limit():
    assert special.betainc(0, 3, 0.5) == 1
    assert special.betainc(3001, 0, 0.5) == 0
    # I(a, 1, x) = x**a.
    assert_allclose(special.betainc_partials(0, 1, 0.5), [1, np.log(0.5), 0, 0], atol=1e-15)
    assert special.betainc_partials(inf, 2, 0.5) == (0, 0, 0, 0)


@pytest.mark.parametrize(("a", "density"), [(0.5, inf), (1, 2), (1.5, 0)])
def test_gradient_at_the_ends(a, density):
    assert special.betainc_partials(a, 2, 0) == (0, 0, 0, density)
    assert special.betainc_partials(2, a, 1) == (1, 0, 0, density)
    assert gradient_of(special.log_betaincc)(float(a), 2.0, 0.0) == (0, 0, -density)
    assert gradient_of(special.log_betaincc)(2.0, float(a), 1.0) == (0, 0, -inf)


@pytest.mark.parametrize("function", TAILS)
@pytest.mark.parametrize("shape", [0.5, 1, 1.5, 2, 3])
@pytest.mark.parametrize("end", [0, 1])
def test_second_derivatives_in_x_at_the_ends_are_their_limits(function, shape, end):
    a, b = (4.0, shape) if end else (shape, 4.0)
    at_end, nearby = (hessian_of(function, a, b, x)[2] for x in (end, abs(end - 1e-15)))
    finite = np.isfinite(at_end)
    assert_allclose(at_end[finite], nearby[finite], atol=1e-4)
    assert (np.sign(at_end[~finite]) * nearby[~finite] > 100).all()


@pytest.mark.parametrize(("function", "upper", "log"), FORMS)
def test_extreme_inputs_give_ordered_results(function, upper, log):
    args = tuple(grid(EXTREME_SHAPES, EXTREME_SHAPES, EXTREME_POINTS))
    values, sign = function(*args), -1 if upper else 1
    assert ((values >= (-inf if log else 0)) & (values <= (0 if log else 1))).all()
    (da, db, dx), pullback = nbops.vjp(
        lambda *args: nbops.vjp(function, *args)[1](np.ones_like(values)), *args
    )
    assert (sign * np.array([-da, db, dx]) >= 0).all()
    for unit in np.eye(3):
        assert not np.isnan(pullback(tuple(np.outer(unit, np.ones_like(values))))).any()


def assert_brackets(inverse, tail, a, b, p):
    root = inverse(a, b, p)
    around = [tail(a, b, np.clip(root + sign * (1e-12 * root + 1e-323), 0, 1)) for sign in (-1, 1)]
    assert (np.min(around, axis=0) <= p * (1 + 1e-14) + 1e-323).all()
    assert (np.max(around, axis=0) >= p * (1 - 1e-14) - 1e-323).all()


def test_inverses_of_extreme_inputs():
    args = grid(EXTREME_SHAPES, EXTREME_SHAPES, EXTREME_POINTS)
    assert_brackets(special.betaincinv, special.betainc, *args)
    assert_brackets(special.betainccinv, special.betaincc, *args)


@given(positive, positive, st.floats(0, 1))
def test_any_valid_input(a, b, x):
    lower, upper = special.betainc(a, b, x), special.betaincc(a, b, x)
    assert min(lower, upper) >= 0
    assert abs(lower + upper - 1) <= 2**-53
    assert_brackets(special.betaincinv, special.betainc, a, b, x)


def test_float32_is_never_nan():
    shapes = np.logspace(-8, 5, 40, dtype=np.float32)
    x = np.linspace(1e-16, 1 - 1e-16, 30, dtype=np.float32)
    assert not np.isnan(special.betainc_partials(shapes[:, None, None], shapes[:, None], x)).any()


@pytest.mark.parametrize("function", [special.log_betainc, special.betainc_partials, special.betaincinv])
def test_a_result_does_not_depend_on_its_neighbours(function):
    """Alone, among all regimes, and as a stray among points that take the shortcut."""
    mixed = np.array(point(all_rows("betainc")))
    alone = np.transpose([function(*column) for column in mixed.T])
    assert_array_equal(function(*mixed), alone)
    sparse = np.full((3, 5 * mixed.shape[1]), 0.75)
    sparse[:, ::5] = mixed
    assert_array_equal(np.asarray(function(*sparse))[..., ::5], alone)


def test_broadcast_shapes_give_the_same_bits():
    a, x = np.array([[1e-3], [0.4], [5.5], [900]]), np.linspace(0, 1, 3001)
    assert_array_equal(special.betainc(a, 600, x), special.betainc(*np.array(np.broadcast_arrays(a, 600, x))))


def test_the_value_has_the_same_bits_under_a_gradient():
    args = point(all_rows("betainc"))
    assert_array_equal(nbops.vjp(special.betainc, *args)[0], special.betainc(*args))


@pytest.mark.parametrize("function", [*TAILS, special.betaincinv, special.betainccinv])
def test_out(function):
    x = np.linspace(0, 1, 3000)
    expected = function(0.1, 3, x)
    assert function(0.1, 3, x, out=x) is x
    assert_array_equal(x, expected)


def test_out_may_be_traced():
    def written(a, b, x):
        return special.betainc(a, b, x, out=np.zeros_like(x))

    check_grads(written, (2.0, 3.0, np.array([0.2, 0.7])), order=2)


def test_float16_stays_float16():
    assert_array_equal(special.betainc(2, 3, np.float16([0.5])), np.float16([0.6875]), strict=True)


def test_bad_arguments():
    with pytest.raises(TypeError, match="betainc takes real numbers"):
        special.betainc(1j, 1, 0.5)
    with pytest.raises(ValueError, match=r"betaincinv cannot broadcast the shapes \(2,\), \(3,\) together"):
        special.betaincinv([1, 2], [1, 2, 3], 0.5)


@pytest.mark.parametrize("name", IN_SCIPY)
def test_scipys_ufuncs_are_differentiable(name):
    ours, theirs = (gradient_of(getattr(module, name))(2.0, 3.0, 0.4) for module in (special, scipy.special))
    assert ours == theirs


@pytest.mark.parametrize("function", [special.betainc, special.betaincinv])
def test_a_third_derivative_in_a_shape_raises(function):
    with pytest.raises(NotImplementedError, match="third derivative"):
        nbops.grad(nbops.grad(nbops.grad(lambda a: function(a, 3.0, 0.4))))(2.0)


@pytest.mark.parametrize("name", ["betainc", "log_betainc", "log_betaincc"])
def test_third_derivatives_with_two_in_x(name):
    def truth(a, b, x):
        mass = mp.betainc(*((b, a, 0, 1 - x) if name.endswith("cc") else (a, b, 0, x)), regularized=True)
        return mp.log(mass) if "log" in name else mass

    for argnums in (2, 2, 2), (0, 2, 2), (2, 1, 2), (2, 2, 0):
        for where in (2.5, 3.5, 0.3), (0.5, 40.0, 0.9):
            with mp.workdps(300):
                expected = float(difference(truth, where, argnums, 100))
            assert_allclose(derivative(getattr(special, name), argnums)(*where), expected, rtol=1e-9)
    with pytest.raises(NotImplementedError, match="fourth derivative"):
        derivative(getattr(special, name), [2] * 4)(2.5, 3.5, 0.3)


def test_a_masked_element_has_no_gradient():
    x = np.array([0.0, 0.5, nan])
    gradient = nbops.grad(lambda x: np.where(x > 0, special.log_betainc(1.0, 1.0, x), 0).sum())(x)
    assert_allclose(gradient, [0, 2, 0], rtol=1e-15)


@pytest.mark.parametrize(("a", "p"), [(4.0, 1e-250), (4.0, 1e-20), (4.0, 0.3), (4.0, 1 - 1e-12), (2e-3, 0.3)])
def test_derivatives_of_the_inverse(a, p):
    """betaincinv(a, 1, p) = p**(1 / a), and betainccinv(1, a, p) is its complement."""
    root, slope = p ** (1 / a), -np.log(p) / a**2
    first, second = root * slope, root * slope * (slope - 2 / a)
    for sign, root_of in (
        (1, lambda a, p: special.betaincinv(a, 1.0, p)),
        (-1, lambda a, p: special.betainccinv(1.0, a, p)),
    ):
        assert_allclose(nbops.grad(root_of, (0, 1))(a, p), [sign * first, sign * root / (a * p)], rtol=1e-11)
        assert_allclose(nbops.grad(nbops.grad(root_of))(a, p), sign * second, rtol=1e-8)


def test_gradient_of_the_inverse_at_the_ends():
    assert gradient_of(special.betaincinv)(2.0, 3.0, 0.0) == (0, 0, inf)
    assert gradient_of(special.betaincinv)(2.0, 1.0, 1.0) == (0, 0, 0.5)
    assert gradient_of(special.betaincinv)(1e-5, 3.0, 0.5) == (0, 0, 0)


@pytest.mark.parametrize("inverse", [special.betaincinv, special.betainccinv])
def test_roots_at_the_ends_add_nothing_to_a_hessian_in_the_shapes(inverse):
    def total(p):
        return nbops.hessian(lambda shapes: inverse(*shapes, p).sum())(np.array([2.0, 3.0]))

    assert_allclose(total([0, 0.4, 1]), total([0.4]), rtol=1e-15)


@pytest.mark.parametrize(
    "root", [special.betaincinv, lambda *args: beta_tail_inverse(*args, upper=True)[1]], ids=["x", "y"]
)
@pytest.mark.parametrize("shape", [1e4, 1e12, 1e16])
def test_float32_gradient_of_the_inverse_in_a_narrow_peak(root, shape):
    args = np.float32([shape, 3 * shape, 0.3])
    expected = np.float32(gradient_of(root)(*np.float64(args)))
    np.testing.assert_array_max_ulp(np.array(gradient_of(root)(*args)), expected, 2)


def test_gradient_of_the_inverse_for_huge_shapes():
    """The normal limit, and NaN where the floats cannot resolve the peak."""
    slope = np.sqrt(3 / 16 / 4e20) * nbops.grad(special.ndtri)(0.3)
    assert_allclose(gradient_of(special.betaincinv)(1e20, 3e20, 0.3), [3 / 16e20, -1 / 16e20, slope], 1e-5)
    assert np.isnan(gradient_of(special.betaincinv)(1e40, 3e40, 0.3)).all()


@pytest.mark.parametrize("y", [1e-30, np.array([1e-30, 1e-200])])
def test_both_ends_keep_their_digits(y):
    """1 - I(1, b, x) = y**b."""

    def log_upper(y):
        return beta_tail(1.0, 1.25, 1 - y, y, upper=True, log=True)

    assert_allclose(log_upper(y), 1.25 * np.log(y), rtol=1e-15)
    assert_allclose(nbops.grad(lambda y: log_upper(y).sum())(y), 1.25 / y, rtol=1e-14)
    assert_allclose(beta_tail_inverse(1.0, 1.25, y**1.25, upper=True), (1 - y, y), rtol=1e-14)
