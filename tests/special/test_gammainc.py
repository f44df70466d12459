"""The incomplete gamma family: the budgets of docs/gammainc.md, limits, extreme inputs and derivatives."""

import itertools
from math import inf, nan

import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from mpmath import mp, mpf
from numpy.testing import assert_allclose, assert_array_equal

import nbops
from nbops import special
from nbops.special._incomplete_gamma import gamma_tail
from tests.special.differences import check_derivatives, derivative
from tests.special.tail_errors import MEASURES, all_rows, forms, gradient_of, load_table, point, scaled_error

TABLE, FORMS = load_table("gammainc"), forms("gammainc")
IN_SCIPY = ("gammainc", "gammaincc", "gammaincinv", "gammainccinv")
LARGEST = np.finfo(float).max
EXTREMES = [5e-324, 1e-308, 1e-100, 1e-3, 0.5, 1, 1.5, 5, 500, 2.0**53 + 2, 1e50, 1e155, 1e305, LARGEST]
PROBABILITIES = [5e-324, 1e-308, 1e-155, 1e-17, 0.1, 0.5 - 2**-54, 0.5, 0.9, 1 - 2**-53]

each_form = pytest.mark.parametrize(("function", "upper", "log"), FORMS)
positive = st.floats(0, exclude_min=True, allow_infinity=False)


def grid(*axes):
    return np.array(list(itertools.product(*axes))).T


def exact(upper, log):
    def tail(a, x):
        if x > 1e4:
            rest = mp.gammainc(a, x, regularized=True)
            return (mp.log(rest) if log else rest) if upper else (mp.log1p(-rest) if log else 1 - rest)
        # mpmath's own upper tail is slow near a whole shape. These digits are enough for a subtraction.
        with mp.extradps(120):
            a, x = mpf(a), mpf(x)
            lower = mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * mp.hyp1f1(1, a + 1, x)
            return (mp.log1p(-lower) if log else 1 - lower) if upper else (mp.log(lower) if log else lower)

    return tail


@pytest.mark.parametrize("regime", TABLE)
@pytest.mark.parametrize("measure", MEASURES)
def test_within_budget(measure, regime):
    errors = MEASURES[measure](TABLE[regime])
    assert errors.max() <= 1, point(TABLE[regime][errors.argmax()])


@pytest.mark.parametrize("regime", [regime for regime in TABLE if regime != "Worst points found"])
def test_median_error_of_the_smaller_tail(regime):
    rows = TABLE[regime]
    got = np.where(rows["upper"], special.gammaincc(*point(rows)), special.gammainc(*point(rows)))
    assert np.median(scaled_error(got, rows, rows["upper"])[rows["tail"] > 0]) <= 3e-16


@pytest.mark.parametrize("row", TABLE["a from 0.1 to 100"][:4])
def test_the_table_agrees_with_mpmath(row):
    def log_tail(log_a, log_x):
        return exact(row["upper"], True)(mp.exp(log_a), mp.exp(log_x))

    with mp.workdps(40):
        at, orders = list(map(mp.log, point(row))), [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
        true = [float(mp.diff(log_tail, at, order)) for order in orders]
    assert_allclose([row["log_tail"], *row["gradient"], *row["hessian"]], true, rtol=3e-16)


@pytest.mark.parametrize(
    ("function", "args", "expected"),
    [
        (special.log_gammaincc, (2.5, 2000), -1988.8825792749566),
        (special.log_gammainc, (300, 2), -1208.9550292338661),
        (nbops.grad(special.gammainc), (2.0, 1.5), -0.31348863782507932),
        (special.gammaincc, (1e-12, 3), 1.3048381094221783e-14),
        (special.gammainc, (1e308, 1e308), 0.5),
        (special.log_gammaincc, (1, LARGEST), -LARGEST),
        (special.log_gammaincc, (5e-324, 1), -745.9570038803833),  # log(a E₁(x))
        (nbops.grad(special.gammainc, 1), (2.0, 1e-200), 1e-200),  # although the value underflows
        (special.gammainccinv, (1, 5e-324), 744.4400719213812),
        (special.gammaincinv, (1e300, 1e-100), 1e300),
        (special.gammaincinv, (1e-309, 0.2), 0),
    ],
)
def test_hard_values(function, args, expected):
    assert_allclose(function(*args), expected, rtol=1e-15)


@pytest.mark.parametrize("name", IN_SCIPY)
def test_limits_are_scipys(name):
    args = grid([-inf, -1, 0, 0.25, 1, 3, inf, nan], [-inf, -1, -0.0, 0, 0.25, 1, 3, inf, nan])
    assert_allclose(getattr(special, name)(*args), getattr(scipy.special, name)(*args), rtol=1e-14)


@each_form
def test_limits_of_the_logs_and_slopes_follow_the_value(function, upper, log):
    args = grid(*[[-1, -0.0, 0.5, 1, 1.5, inf, nan]] * 2)
    tail = gamma_tail(*args, upper=upper, log=False)
    assert_allclose(np.exp(function(*args)) if log else function(*args), tail, rtol=1e-15)
    assert_array_equal(np.isnan(gradient_of(function)(*args)), [np.isnan(tail)] * 2)


def test_slopes_at_the_edges():
    assert_allclose(gradient_of(special.gammaincc)(0.0, 2.0), [scipy.special.exp1(2), 0], 1e-15, 1e-300)
    assert gradient_of(special.gammainc)(inf, 2.0) == gradient_of(special.gammainc)(2.0, inf) == (0, 0)
    assert gradient_of(special.log_gammaincc)(2.0, inf) == (0, -1)
    assert gradient_of(special.log_gammainc)(2.0, 0.0) == (0, inf)


@each_form
@pytest.mark.parametrize("a", [0.5, 1, 1.5, 2, 3])
def test_derivatives_in_x_at_0_are_their_limits(function, upper, log, a):
    for argnums in ((1,), (1, 0), (1, 1)):
        at_end, nearby = (derivative(function, argnums)(float(a), x) for x in (0.0, 1e-60))
        assert abs(at_end - nearby) < 1e-15 if np.isfinite(at_end) else np.sign(at_end) * nearby > 100


@each_form
@np.errstate(over="ignore")  # the sum of the values
def test_extreme_inputs_give_ordered_results(function, upper, log):
    args = tuple(grid(EXTREMES, EXTREMES))
    values, sign = function(*args), -1 if upper else 1
    assert ((values >= (-inf if log else 0)) & (values <= (0 if log else 1))).all()
    da, dx = gradient_of(function)(*args)
    assert (sign * np.array([-da, dx]) >= 0).all()
    for argnums in ((0, 0), (0, 1), (1, 1)):
        assert not np.isnan(derivative(function, argnums)(*args)).any()


def inverse(upper):
    return special.gammainccinv if upper else special.gammaincinv


def assert_brackets(a, y, upper):
    root = inverse(upper)(a, y)
    with np.errstate(over="ignore"):
        ends = np.maximum(np.minimum(root, LARGEST) * (1 - 1e-12) - 1e-323, 0), root * (1 + 1e-12) + 1e-323
        around, slack = [gamma_tail(a, x, upper=upper, log=False) for x in ends], abs(y) * 1e-14 + 1e-323
        assert (np.min(around, axis=0) <= y + slack).all()
        assert (np.max(around, axis=0) >= y - slack).all()


@pytest.mark.parametrize("upper", [False, True])
def test_inverses_of_extreme_inputs(upper):
    assert_brackets(*grid(EXTREMES, PROBABILITIES), upper)


@given(positive, positive, st.floats(0, 1), st.booleans())
def test_any_valid_input(a, x, p, upper):
    tails = special.gammainc(a, x), special.gammaincc(a, x)
    assert min(tails) >= 0
    assert abs(sum(tails) - 1) <= 2**-53
    assert_brackets(a, p, upper)


@pytest.mark.parametrize(
    "function", [special.log_gammainc, gradient_of(special.gammainc), special.gammaincinv]
)
def test_a_result_does_not_depend_on_its_neighbours(function):
    """Alone, among all regimes, and as a stray among points that take the shortcut."""
    rows = all_rows("gammainc")
    mixed = np.array([rows["a"], rows["tail"] if function is special.gammaincinv else rows["x"]])
    alone = np.transpose([function(*column) for column in mixed.T])
    assert_array_equal(function(*mixed), alone)
    sparse = np.repeat([[30], [0.5 if function is special.gammaincinv else 28.0]], 5 * len(rows), axis=1)
    sparse[:, ::5] = mixed
    assert_array_equal(np.asarray(function(*sparse))[..., ::5], alone)


@each_form
def test_the_value_has_the_same_bits_under_a_gradient(function, upper, log):
    args = point(all_rows("gammainc"))
    assert_array_equal(nbops.vjp(function, *args)[0], function(*args))


@pytest.mark.parametrize("name", [*IN_SCIPY, "log_gammainc", "log_gammaincc"])
def test_float32_is_rounded_once_and_may_be_written_in_place(name):
    function, a, x = getattr(special, name), np.float32(0.1), np.linspace(0, 1, 3000, dtype=np.float32)
    expected = np.float32(function(float(a), x.astype(float)))
    assert_array_equal(function(a, x), expected, strict=True)
    assert function(a, x, out=x) is x
    assert_array_equal(x, expected)


@pytest.mark.parametrize("name", IN_SCIPY)
def test_scipys_ufuncs_are_differentiable(name):
    ours, theirs = (gradient_of(getattr(module, name))(2.0, 0.4) for module in (special, scipy.special))
    assert ours == theirs


@pytest.mark.parametrize("x", [1e-5, 1.0, 30.0])
def test_the_curvature_in_a_tiny_shape(x):
    """Q = a E₁(x) + O(a²), so no digit of this is in the derivatives by log a."""
    with mp.workdps(60):
        expected = float(mp.diff(exact(True, False), (mpf(1e-18), x), (2, 0)))
    assert_allclose(derivative(special.gammaincc, (0, 0))(1e-18, x), expected, rtol=1e-10)


# In each method's region, at whole shapes beside 0, and far into both tails.
HIGHER = [
    (1e-9, 0.3),
    (1e-9, 80),
    (0.4, 1e-30),
    (0.4, 2),
    (1.5, 1.2),
    (2, 1e-60),
    (3, 1e-70),
    (3, 0.5),
    (2.5, 41),
]
HIGHER += [
    (2.5, 43),
    (7, 3e9),
    (40, 1e-3),
    (40, 17),
    (40, 44),
    (900, 740),
    (900, 1090),
    (900, 1110),
    (1e4, 1),
]


@each_form
@pytest.mark.parametrize("argnums", [(1, 1, 1), (1, 1, 0), (0, 1, 1), (1, 1, 1, 1)])
def test_higher_derivatives_in_x(function, upper, log, argnums):
    def slope(a, x):
        density = mp.exp((a - 1) * mp.log(x) - x - mp.loggamma(a)) * (-1 if upper else 1)
        return density / exact(upper, False)(a, x) if log else density

    def true(a, x):
        orders = argnums.count(0), argnums.count(1) - 1
        with mp.workdps(40 + (220 if x < 1e-20 else 0)):
            return float(mp.diff(lambda a, t: slope(a, t * x), (a, 1), orders) / mpf(x) ** orders[1])

    expected = [true(a, x) for a, x in HIGHER]
    assert_allclose(derivative(function, argnums)(*np.transpose(HIGHER)), expected, rtol=1e-8)


@pytest.mark.parametrize("z", [-1e5, -7, -5, 0.5, 5, 7, 1e5])
def test_third_derivatives_at_a_huge_shape(z):
    """By Riccati's equation for the slope, whose cancellation the digits absorb."""
    a, sign = 1e14, 1 if z > 0 else -1
    x = a + z * a**0.5
    with mp.workdps(70):
        a, x, width = mpf(a), mpf(x), 1 / (a**0.5 * (1 + abs(z)))
        edges = [0, width, 4 * width, 16 * width, 170 * width]
        slope = -sign / x / mp.quad(lambda u: mp.exp(a * sign * u - x * mp.expm1(sign * u)), edges)
        bend = (a - 1) / x - 1 - slope
        expected = slope * (bend * (bend - slope) - (a - 1) / x**2)
    function = special.log_gammaincc if z > 0 else special.log_gammainc
    assert_allclose(derivative(function, (1, 1, 1))(float(a), float(x)), float(expected), rtol=1e-8)


def test_higher_derivatives_at_the_ends():
    third = derivative(special.gammainc, (1, 1, 1))
    assert_allclose(third(np.array([1.0, 2, 3, 4, 2]), np.array([0, 0, 0, 0, inf])), [1, -2, 1, 0, 0], 1e-15)
    assert derivative(special.log_gammaincc, (1, 1, 1))(2.0, inf) == 0


@pytest.mark.parametrize("function", [special.gammainc, special.gammaincinv])
@pytest.mark.parametrize("argnums", [(0, 0, 0), (0, 0, 1), (1, 0, 0)])
def test_a_third_derivative_that_takes_the_shape_twice_raises(function, argnums):
    with pytest.raises(NotImplementedError, match="third derivative"):
        derivative(function, argnums)(2.0, 0.4)


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize(
    ("a", "x"), [(2e-3, 1e-200), (0.6, 0.9), (1, 1e-100), (4, 1e-30), (4, 3.5), (30, 200)]
)
def test_derivatives_of_the_inverse(upper, a, x):
    """Against the implicit derivatives of the tail in mpmath."""
    y, root = gamma_tail(a, x, upper=upper, log=False), inverse(upper)
    if y == 1:
        return
    x = root(a, y)
    with mp.workdps(170):
        orders, tail = [(1, 0), (0, 1), (2, 0), (1, 1), (0, 2)], exact(upper, False)
        fa, fx, faa, fax, fxx = (
            mp.diff(lambda a, t: tail(a, t * x), (a, 1), n) / mpf(x) ** n[1] for n in orders
        )
        xa, xy = -fa / fx, 1 / fx
        true = xa, xy, -(faa + (2 * fax + fxx * xa) * xa) / fx, -(fax + fxx * xa) * xy / fx, -fxx * xy**3
    got = [derivative(root, argnums)(float(a), y) for argnums in [(0,), (1,), (0, 0), (0, 1), (1, 1)]]
    assert_allclose(got[:2], np.array(true[:2], float), rtol=1e-11)
    assert_allclose(got[2:], np.array(true[2:], float), rtol=1e-8, atol=1e-15 * (a == 1))


def test_the_slope_of_one_element_of_a_hessian():
    """A Laplace approximation in x, whose gradient in both parameters is wanted."""
    got = nbops.grad(lambda v: nbops.hessian(lambda v: special.log_gammaincc(*v))(v)[1, 1])(
        np.array([2.0, 3])
    )
    expected = [derivative(special.log_gammaincc, (1, 1, last))(2.0, 3.0) for last in (0, 1)]
    assert_allclose(got, expected, rtol=1e-15)


def test_derivatives_of_the_inverse_of_an_exponential_tail():
    def lower(p):
        return special.gammaincinv(1.0, p)

    check_derivatives(lower, lambda p: -mp.log1p(-p), [(0,), (1e-100,), (0.3,), (1 - 1e-9,)], (1, 2))
    check_derivatives(lower, lambda p: -mp.log1p(-p), [(1e-20,), (0.3,), (1 - 1e-9,)], (3,))
    assert np.isnan(derivative(lower, (0, 0, 0))(0.0))


def test_gradient_of_the_inverse_at_the_ends():
    lower, upper = gradient_of(special.gammaincinv), gradient_of(special.gammainccinv)
    assert lower(2.0, 0.0) == lower(2.0, 1.0) == (0, inf)
    assert upper(2.0, 0.0) == upper(2.0, 1.0) == (0, -inf)
    assert lower(1e-5, 0.5) == lower(1e-310, 0.5) == lower(0.5, 0.0) == upper(1e-25, 1e-17) == (0, 0)
    curvature = derivative(special.gammaincinv, (0, 0))
    assert curvature(2.0, np.array([0, 0.4, 1])) == curvature(2.0, 0.4)


def test_gradient_of_the_inverse_for_huge_shapes():
    """The normal limit, and NaN where the floats cannot resolve the peak."""
    gradient = gradient_of(special.gammaincinv)
    assert_allclose(gradient(1e20, 0.3), [1, 1e10 * nbops.grad(special.ndtri)(0.3)], 1e-5)
    assert np.isnan(gradient(1e40, 0.3)).all()
    single = np.float32([1e12, 0.3])
    assert_array_equal(gradient(*single), np.float32(gradient(*np.float64(single))), strict=True)
