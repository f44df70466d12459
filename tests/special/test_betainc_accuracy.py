"""The budgets of docs/betainc.md, in every regime and along the borders between methods."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from nbops import special
from nbops.special._cpu.beta.methods import fraction_levels
from tests.special.tail_errors import MEASURES, all_rows, forms, load_table, point, scaled_error
from tools.betainc_fit import fraction_points, truncation_errors

TABLE = load_table("betainc")


@pytest.mark.parametrize("regime", TABLE)
@pytest.mark.parametrize("measure", MEASURES)
def test_within_budget(measure, regime):
    errors = MEASURES[measure](TABLE[regime])
    assert errors.max() <= 1, point(TABLE[regime][errors.argmax()])


@pytest.mark.parametrize("regime", [regime for regime in TABLE if regime != "Worst points found"])
def test_median_error_of_the_smaller_tail(regime):
    rows = TABLE[regime]
    got = np.where(rows["upper"], special.betaincc(*point(rows)), special.betainc(*point(rows)))
    assert np.median(scaled_error(got, rows, rows["upper"])[rows["tail"] > 0]) <= 1e-15


@pytest.mark.parametrize("row", TABLE["Shapes 0.1 to 100"][:4])
def test_the_table_agrees_with_mpmath(row):
    def log_tail(log_a, log_b, logit):
        x = mpmath.sigmoid(logit)
        ends = (x, 1) if row["upper"] else (0, x)
        return mpmath.log(mpmath.betainc(mpmath.exp(log_a), mpmath.exp(log_b), *ends, regularized=True))

    with mpmath.workdps(40):
        a, b, x = map(mpmath.mpf, point(row))
        at = (mpmath.log(a), mpmath.log(b), mpmath.log(x / (1 - x)))
        first = [(1, 0, 0), (0, 1, 0), (0, 0, 1)]
        second = [(2, 0, 0), (1, 1, 0), (0, 2, 0), (1, 0, 1), (0, 1, 1), (0, 0, 2)]
        true = [float(mpmath.diff(log_tail, at, order)) for order in [(0, 0, 0), *first, *second]]
    assert_allclose([row["log_tail"], *row["gradient"], *row["hessian"]], true, rtol=3e-16)


@pytest.mark.parametrize(
    "function",
    [
        *(form[0] for form in forms("betainc")),
        special.betainc_partials,
        special.betaincinv,
        special.betainccinv,
    ],
)
def test_float32_is_within_two_ulp(function):
    """Against float64, which the table has shown to be exact for this purpose."""
    with np.errstate(over="ignore"):
        single = np.float32(point(all_rows("betainc")))
        expected = np.float32(function(*np.float64(single)))
    got = np.asarray(function(*single))
    finite = np.isfinite(expected)
    assert got.dtype == np.float32
    np.testing.assert_array_equal(got[~finite], expected[~finite])
    np.testing.assert_array_max_ulp(got[finite], expected[finite], 2)


@pytest.mark.parametrize(
    ("function", "args", "expected"),
    [
        (
            special.betainc,
            (3.1622776601699636e16, 3.130654883566682e18, 0.010000000000005001),
            0.49999999475234,
        ),
        (special.betainc, (1e15, 1e15, 0.5), 0.5),
        (special.betainc, (1e308, 1e308, 0.5), 0.5),
        (special.betainc, (5e-324, 1.5e-323, 0.9), 0.75),
        (special.betainc, (1, 1e308, 1e-308), 0.6321205588285577),
        (special.log_betaincc, (5e-324, 1, 0.5), -744.8065848419630),
        (special.log_betainc, (1e308, 1, 0.5), -6.931471805599453e307),
        (special.betaincinv, (75, 66334470, 0.9999999999997369), 2.3436208029823925e-6),
        (special.betaincinv, (1e-309, 5, 0.2), 0),
        (special.betaincinv, (1e300, 3e300, 1e-100), 0.25),
    ],
)
def test_hard_values(function, args, expected):
    assert_allclose(function(*args), expected, rtol=2e-14)


def test_both_shapes_tiny_in_float32():
    assert_allclose(
        special.betainc(*np.float32([1e-20, 1e-21, 0.5])), np.float32(1 / 11), rtol=2e-7, strict=True
    )


def test_an_integer_b_ends_the_series_of_the_value_but_not_of_its_derivative():
    expected = [0.6875, -0.1952886866349624, 0.15410849392498291, 1.5]
    assert_allclose(special.betainc_partials(2, 3, 0.5), expected, rtol=1e-14)


def test_a_derivative_is_accurate_where_the_value_underflows():
    assert_allclose(special.betainc_partials(2, 1, 1e-200), [0, 0, 0, 2e-200], rtol=1e-14)
    assert_allclose(special.betainc_partials(1, 5e-324, 0.5)[2], np.log(2), rtol=1e-14)


@pytest.mark.parametrize(("single", "tolerance"), [(False, 3e-17), (True, 1e-9)])
def test_the_fraction_is_deep_enough(single, tolerance):
    points = fraction_points(np.random.default_rng(100), 5000)
    levels = np.array([fraction_levels(*column, single) for column in points.T])
    errors = truncation_errors(*points)
    assert errors[np.arange(len(errors))[:, None] > levels].max() <= tolerance


def test_float32_with_its_slopes_at_ordinary_points():
    """Out to the borders of the shortcut, and from the mean to where the tail underflows."""
    rng = np.random.default_rng(0)
    a, b = rng.permuted([0.5 * 1000 ** rng.random(20_000), 0.5 * 16_000 ** rng.random(20_000)], axis=0)
    deviations = rng.normal(size=a.size) * 10 ** rng.uniform(-1, 1, a.size)
    single = np.float32([a, b, special.expit(np.log(a / b) + deviations * np.sqrt(1 / a + 1 / b))])
    with np.errstate(over="ignore"):
        expected = np.float32(special.betainc_partials(*np.float64(single)))
    np.testing.assert_array_max_ulp(np.array(special.betainc_partials(*single)), expected, 2)
