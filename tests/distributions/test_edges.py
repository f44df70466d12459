"""Parameters and values on the boundary, quantiles of counts, and the cost of huge parameters."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import nbops
from nbops.distributions import (
    Bernoulli,
    Beta,
    BetaBinomial,
    Binomial,
    Categorical,
    F,
    NegativeBinomial,
    Normal,
    StudentT,
)

inf = np.inf


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_certain_outcomes(dtype):
    k, expected = np.array([[0], [1]]), [[0, -inf], [-inf, 0]]
    for chance in ({"probs": dtype([0, 1])}, {"logits": dtype([-inf, inf])}):
        for distribution in (Bernoulli(**chance), Binomial(1, **chance)):
            assert_array_equal(distribution.log_prob(k), expected)
            assert_array_equal(distribution.log_cdf(0), expected[0])
            assert_array_equal(distribution.entropy(), [0, 0])
            assert_array_equal(distribution.quantile(0.5), [0, 1])
            assert_array_equal(distribution.sample(nbops.random.key(0)), [0, 1])


def test_bernoulli_keeps_its_digits_in_both_tails():
    assert_allclose(Bernoulli([1e-300, 1e-10]).log_prob(0), np.log1p([-1e-300, -1e-10]), rtol=3e-16)
    assert_allclose(Bernoulli(logits=[700, -700]).log_prob(1), [-np.exp(-700), -700], rtol=5e-16)
    slopes = nbops.grad(lambda x: Bernoulli(logits=x).log_prob(1).sum())(np.array([700, -700, inf, -inf, 0]))
    assert_allclose(slopes, [np.exp(-700), 1, 0, 1, 0.5], rtol=5e-16)
    assert nbops.hessian(lambda x: Bernoulli(logits=x).log_prob(1))(0.0) == -0.25


def test_bernoulli_does_not_round_a_python_number_to_float32():
    k = np.float32([0, 1])
    assert_array_equal(
        Bernoulli(1 - 2**-40).log_prob(k), np.float32(np.log([2**-40, 1 - 2**-40])), strict=True
    )
    assert np.isnan(Bernoulli(1 + 2**-40).log_prob(k)).all()
    assert_array_equal(Bernoulli(logits=1e60).log_prob(k), [-inf, 0])
    assert Bernoulli(np.float32(0.5)).log_prob(1 + 2**-40) == -inf


def test_bernoulli_takes_any_dtype_of_outcome():
    logits = np.float32([0.5, 0.5, 0.5])
    expected = Bernoulli(logits=logits).log_prob(np.float32([0, 1, 2]))
    for k in (np.uint8([0, 1, 255]), np.uint64([0, 1, 2**63]), np.int8([0, 1, -1]), np.array([False, True])):
        got = Bernoulli(logits=logits[: len(k)]).log_prob(k)
        assert_array_equal(got, expected[: len(k)], strict=True)


@pytest.mark.parametrize(
    ("distribution", "certain"),
    [
        (Bernoulli(0), 0),
        (Bernoulli(1), 1),
        (Bernoulli(logits=-inf), 0),
        (Bernoulli(logits=inf), 1),
        (Binomial(0, 0.3), 0),
        (Binomial(0, 1), 0),
        (Binomial(10, 0), 0),
        (Binomial(10, 1), 10),
        (Binomial(10, logits=-inf), 0),
        (Binomial(10, logits=inf), 10),
        (BetaBinomial(0, 1, 2), 0),
        (NegativeBinomial(2, 1), 0),
        (NegativeBinomial(2, mean=0), 0),
        (NegativeBinomial(inf, mean=0), 0),
        (Categorical([0, 0, 1, 0]), 2),
        (Categorical(logits=[-inf, 3, -inf]), 1),
        (Categorical(logits=[0, inf, 5]), 1),
    ],
    ids=repr,
)
def test_all_the_mass_at_one_count(distribution, certain):
    k = np.arange(-1, 13)
    for method, is_one in (("prob", k == certain), ("cdf", k >= certain), ("sf", k < certain)):
        assert_array_equal(getattr(distribution, method)(k), is_one)
        assert_array_equal(getattr(distribution, f"log_{method}")(k), np.where(is_one, 0, -inf))
    assert (distribution.mean(), distribution.variance(), distribution.entropy()) == (certain, 0, 0)
    assert_array_equal(distribution.quantile([0, 1e-300, 0.5, 1 - 1e-16, 1]), certain)
    assert distribution.quantile(1) == distribution.sample(nbops.random.key(0)) == certain


def test_the_ends_of_a_support_are_counts_that_can_occur():
    ends = [[0], [1]]
    assert_array_equal(Binomial(4, [0, 1e-300, 1]).quantile(ends), [[0, 0, 4], [0, 4, 4]])
    assert_array_equal(Binomial(4, logits=[-1e4, 1e4]).quantile(ends), [[0, 0], [4, 4]])
    assert_array_equal(NegativeBinomial(2, mean=[0, 1e-300]).quantile(ends), [[0, 0], [0, inf]])
    assert_array_equal(Categorical([[0, 1, 1e-300, 0], [0.5, 0, 0, 0.5]]).quantile(ends), [[1, 0], [2, 3]])
    assert_array_equal(Categorical(logits=[-inf, -1e4, 0, -1e4, -inf]).quantile([0, 1]), [1, 3])


@pytest.mark.parametrize(
    ("function", "point", "slope", "curvature"),
    [
        (lambda p: Bernoulli(p).prob(1), 0.0, 1, 0),
        (lambda p: Binomial(4, p).log_prob(0), 0.0, -4, -4),
        (lambda p: Binomial(4, p).prob(1), 0.0, 4, -24),
        (lambda p: Binomial(4, p).prob(2), 1.0, 0, 12),
        (lambda p: Binomial(4, p).prob(3), 0.0, 0, 0),
        (lambda p: Binomial(4, p).sf(0), 0.0, 4, -12),
        (lambda mean: NegativeBinomial(2, mean=mean).log_prob(0), 0.0, -1, 0.5),
        (lambda mean: NegativeBinomial(2, mean=mean).prob(1), 0.0, 1, -3),
        (lambda mean: NegativeBinomial(2, mean=mean).sf(0), 0.0, 1, -1.5),
        (lambda p: NegativeBinomial(2, p).prob(2), 1.0, 0, 6),
        (lambda x: Beta(1, 8).log_prob(x), 0.0, -7, -7),
        (lambda x: Beta(2, 2).prob(x), 1.0, -6, -12),
        (lambda x: Beta(1, 3).cdf(x), 0.0, 3, -6),
        (lambda a: Beta(a, 2).prob(0), 3.0, 0, 0),
        (lambda x: Beta(7, 2).prob(x), 0.0, 0, 0),
        (lambda dfn: F(dfn, 4).prob(0), 5.0, 0, 0),
        (lambda dfn: F(dfn, 4).cdf(0), 1.0, 0, 0),
        (lambda dfd: F(1, dfd).log_sf(0), 4.0, 0, 0),
        (lambda x: Categorical(logits=[x, 0]).log_cdf(-1), 1.0, 0, 0),
        (lambda x: Categorical(logits=[x, 0]).log_sf(1), 1.0, 0, 0),
        (lambda scale: StudentT(3, 0, scale).mean(), -1.0, np.nan, np.nan),
        (lambda a: Beta(a, 2).cdf(0), -1.0, np.nan, np.nan),
        (lambda x: F(2, 4).log_prob(x), 0.0, -1.5, 0.75),
        (lambda x: F(4, 4).prob(x), 0.0, 6, -48),
        (lambda x: F(2, 4).cdf(x), 0.0, 1, -1.5),
        (lambda x: StudentT(1).cdf(x), 0.0, 1 / np.pi, 0),
        (lambda x: StudentT(1).log_sf(x), 0.0, -2 / np.pi, -4 / np.pi**2),
        (lambda p: StudentT(1).quantile(p), 0.5, np.pi, 0),
        (lambda df: StudentT(df).quantile(0.5), 3.0, 0, 0),
    ],
)
def test_derivatives_on_a_boundary(function, point, slope, curvature):
    assert_allclose(nbops.grad(function)(point), slope, rtol=1e-14)
    assert_allclose(nbops.hessian(function)(point), curvature, rtol=1e-14)


def test_densities_at_the_ends():
    assert_allclose(Beta([0.5, 1, 5, 5], [5, 5, 5, 1]).prob([[0], [1]]), [[inf, 5, 0, 0], [0, 0, 0, 5]])
    assert_allclose(F([1, 2, 3, 9], 5).prob(0), [inf, 1, 0, 0])
    assert_array_equal(Beta(1, 1).log_prob([0, 0.3, 1]), 0)


def test_moments_that_do_not_exist():
    df = np.array([0.5, 1, 1.5, 2, 3, 4, 5])
    assert_allclose(StudentT(df).mean(), np.where(df > 1, 0, np.nan))
    assert_allclose(StudentT(df).variance(), stats.t(df).var())
    assert_allclose(F(3, df).mean(), stats.f(3, df).mean())
    assert_allclose(F(3, df).variance(), stats.f(3, df).var())


SHAPES = st.floats(-8, 8).map(lambda exponent: 10**exponent)
TRIALS = st.floats(0, 15).map(lambda exponent: int(10**exponent))
COUNTS = st.one_of(
    st.builds(Binomial, TRIALS, logits=st.floats(-30, 30)),
    st.builds(NegativeBinomial, SHAPES, mean=SHAPES),
    st.builds(BetaBinomial, st.integers(0, 3000), SHAPES, SHAPES),
)


@given(COUNTS, st.floats(1e-300, 1 - 1e-16))
def test_a_quantile_is_the_first_count_that_reaches_its_level(distribution, p):
    k = distribution.quantile(p)
    assert distribution.cdf(np.nextafter(k, -1)) < p
    assert distribution.cdf(k) >= p - 2.0**-48 * min(p, 1 - p)  # the documented width of a tie


def test_a_level_that_the_cdf_meets_exactly_gives_that_count():
    for n in (3, 10, 25, 40):
        levels = np.cumsum([math.comb(n, k) for k in range(n)]) / 2**n
        assert_array_equal(Binomial(n, 0.5).quantile(levels), np.arange(n))
    odd = np.arange(1, 400, 2)
    assert_array_equal(Binomial(odd, 0.5).quantile(0.5), odd // 2)
    assert_array_equal(BetaBinomial(odd, 3, 3).quantile(0.5), odd // 2)
    assert_array_equal(NegativeBinomial(odd, 0.5).quantile(0.5), odd - 1)
    assert Binomial(5, 0.5).quantile(0.5 + 1e-14) == 3


def test_a_quantile_is_a_class_that_has_mass():
    assert_array_equal(Categorical([0.33333, 0.33333, 0.33333, 0]).quantile([0.999999, 1]), [2, 2])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_quantile_inverts_the_cdf_of_a_count(dtype):
    k = np.arange(12)
    for distribution in (
        Binomial(20, dtype(0.4)),
        NegativeBinomial(2, mean=dtype(5)),
        BetaBinomial(20, dtype(2), 3),
    ):
        assert_array_equal(distribution.quantile(distribution.cdf(k)), k)


def test_a_count_that_float32_cannot_hold_is_rounded_up():
    levels = np.linspace(0.05, 0.95, 19, dtype=np.float32)
    distribution = Binomial(10**12, np.float32(0.5))
    counts = distribution.quantile(levels)
    assert counts.dtype == np.float32
    assert (distribution.cdf(counts) >= levels).all()
    assert (distribution.cdf(np.nextafter(counts, 0)) < levels).all()
    with pytest.raises(ValueError, match="float16 cannot tell 3000 classes apart"):
        Categorical(logits=np.zeros(3000, np.float16)).quantile(0.5)


def test_a_distance_from_the_centre_may_overflow():
    for make in (Normal, lambda loc, scale: StudentT(3, loc, scale)):
        wide, standard = make([-1e308, 0], [1e308, 5e307]), make(0, 1)
        assert_allclose(wide.sf(1e308), standard.sf(2), rtol=1e-15)
        assert_allclose(wide.log_prob(1e308), standard.log_prob(2) - np.log([1e308, 5e307]), rtol=1e-15)


def test_huge_counts_take_few_steps():
    assert_allclose(NegativeBinomial(1, mean=1e200).quantile(0.5), 1e200 * np.log(2), rtol=1e-13)
    assert NegativeBinomial(1, mean=1e308).quantile(0.99) == inf
    assert BetaBinomial(10**12, 1, 1).quantile(0.25) == 10**12 // 4
    with pytest.raises(ValueError, match="for the entropy"):
        NegativeBinomial(1, mean=1e308).entropy()


def test_a_sum_does_not_depend_on_its_neighbours():
    n, k = np.array([3, 100, 10**6, 40]), np.array([1, 70, 5000, 2])
    assert_array_equal(BetaBinomial(n, 0.5, 2).cdf(k), [BetaBinomial(m, 0.5, 2).cdf(j) for m, j in zip(n, k)])


def test_a_ratio_of_parameters_may_underflow():
    assert_array_equal(NegativeBinomial([1e300, inf], mean=1e-250).log_prob(0), -1e-250)
    assert_allclose(F(1e-200, 1e307).cdf(2), 1, rtol=1e-15)


@pytest.mark.parametrize("shape", [5e-324, 1e-310, 1.7e308])
def test_a_shape_at_the_edge_of_the_floats_is_out_of_the_domain(shape):
    for make in (Beta, F, lambda a, b, **options: BetaBinomial(3, a, b, **options)):
        assert np.isnan([make(shape, shape).mean(), make(shape, 1).cdf(0.5)]).all()
        with pytest.raises(ValueError, match="1e-307 to 1e307"):
            make(shape, 1, validate_args=True)


SIZES = [1e-150, 1e-20, 0.3, 1, 2, 1e20, 1e150]


@pytest.mark.parametrize(
    ("make", "values"),
    [
        (Beta, [0, 1e-300, 0.5, 1 - 1e-16, 1]),
        (F, [0, 1e-300, 1, 1e300]),
        (lambda df, scale: StudentT(df, 0, scale), [-1e300, -1, 0, 1e-300, 1e300]),
        (lambda n, mean: NegativeBinomial(n, mean=mean), [0, 1, 1e15, 1e300]),
        (lambda a, b: BetaBinomial(1000, a, b), [0, 1, 500, 1000]),
    ],
)
def test_extreme_parameters_give_probabilities(make, values):
    for first, second in itertools.product(SIZES, SIZES):
        distribution = make(first, second)
        cdf, sf = distribution.cdf(values), distribution.sf(values)
        assert not np.isnan(distribution.log_prob(values)).any(), distribution
        assert_allclose(cdf + sf, 1, rtol=1e-12, err_msg=repr(distribution))
        assert (np.diff(cdf, prepend=0, append=1) >= -1e-13).all(), distribution


def test_the_normal_density_at_extreme_scales_and_beside_a_masked_overflow():
    def log_prob(loc, scale, x):
        return Normal(loc, scale).log_prob(x)

    assert_allclose(log_prob(-1e308, 1e308, 1e308), -2 - np.log(1e308) - np.log(2 * np.pi) / 2, rtol=1e-15)
    assert nbops.grad(log_prob)(0.0, 1e-310, 0.0) == 0
    slopes = nbops.grad(lambda *given: log_prob(*given, [3.0, 1e300])[0], (0, 1))(1.0, 2.0)
    assert slopes == (0.5, 0)
