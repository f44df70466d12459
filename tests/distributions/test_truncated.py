"""`Truncated`, against mpmath and closed forms."""

import copy
import pickle

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import nbops
from nbops import distributions as nd
from nbops.distributions import Truncated
from nbops.ragged import constant, from_row_lengths
from tests.distributions import formulas as exact
from tests.distributions.accuracy import NUDGE
from tests.distributions.test_interface import AT_VALUE, CONTINUOUS, MOMENTS, batched, each
from tests.distributions.test_intervals import FORMULAS

inf, KEY = np.inf, nbops.random.key(3)

#: The family, a value, the two bounds, and the parameters.
POINTS = [
    ("Normal", 0.5, -1.0, 2.0, 0.25, 1.5),
    ("Normal", 50.26, 50.25, inf, 0.25, 1.0),
    ("Normal", 50.9, 50.25, 51.0, 0.25, 1.0),
    ("Normal", -50.01, -inf, -50.0, 0.25, 1.0),
    ("Normal", 50 + 3e-10, 50.0, 50 + 1e-9, 0.25, 1.0),
    ("Normal", 1e-13, -1e-12, 1e-12, 0.25, 1.0),
    ("Logistic", 95.0, 90.0, 120.0, 0.25, 1.0),
    ("StudentT", 2e10, 1e10, inf, 3.5),
    ("LogNormal", 1.1e22, 1e22, inf, 0.25, 1.0),
    ("Weibull", 1e-9, -inf, 1e-8, 40.0, 2.0),
    ("Gamma", 15001.0, 15000.0, 15010.0, 1e4, 1.0),
    ("Beta", 0.9, 0.8, inf, 3.5, 0.5),
    ("F", 0.5, 0.1, 30.0, 3.0, 7.0),
    ("Poisson", 1, 1, inf, 1e-10),
    ("Poisson", 2, 1, inf, 2.5),
    ("Poisson", 15003, 15000, inf, 1e4),
    ("Binomial", 18, 3, 20, 10**4, 0.5),
]


def truths(name):
    """The logs of the probability and of the two tails."""
    _, formula, support = FORMULAS[name]
    is_count = support[0] == -1

    def logs(x, low, high, *parameters):
        def between(start, stop):
            return exact.log_between(formula, start, stop, *parameters, support=support)

        whole = between(low - is_count, high)
        return np.array([formula(x, *parameters)[0], between(low - is_count, x), between(x, high)]) - whole

    return logs


@pytest.mark.parametrize("point", POINTS, ids=str)
def test_probabilities_and_their_gradients(point):
    name, *point = point
    make, logs = FORMULAS[name][0], truths(name)
    reals = tuple(i for i, x in enumerate(point) if isinstance(x, float) and abs(x) < inf)
    sizes = abs(np.array(point, float)[list(reals)])
    with mp.workdps(300):
        expected = logs(*map(mp.mpf, point)).astype(float)
        slopes = np.array([exact.central_difference(logs, point, (i,)) for i in reals], float).T * sizes

    def truncated(low, high, *parameters):
        return Truncated(make(*parameters), low, high)

    for method, log, slope in zip(("prob", "cdf", "sf"), expected, slopes):
        function = nbops.value_and_grad(
            lambda x, *rest, m=method: getattr(truncated(*rest), f"log_{m}")(x), reals
        )
        value, gradient = function(*point)
        # The logs of the whole family, of which these are differences, are up to 1500 in size.
        assert_allclose(value, log, rtol=1e-12)
        assert_allclose(getattr(truncated(*point[1:]), method)(point[0]), np.exp(log), rtol=2e-12)
        assert_allclose(
            np.array(gradient) * sizes, slope, rtol=1e-10, atol=NUDGE * max(abs(slope).max(), 1e-6)
        )

    if 0 in reals and expected[2] > -20:
        quantile = nbops.value_and_grad(lambda p, *rest: truncated(*rest).quantile(p), reals)
        value, gradient = quantile(np.exp(expected[1]), *point[1:])
        assert_allclose(value, point[0], rtol=1e-13)
        implied = -slopes[1, 1:] / slopes[1, 0]
        assert_allclose(np.array(gradient[1:]) * sizes[1:] / sizes[0], implied, rtol=1e-8, atol=1e-13)


def normal_moments(low, high, loc, scale):
    ends = [(end - loc) / scale for end in (low, high)]
    mass = mp.exp(exact.log_between(exact.normal, *ends, 0, 1))
    first, second = (
        sum(sign * z**k * mp.npdf(z) for sign, z in zip((1, -1), ends) if mp.isfinite(z)) / mass
        for k in (0, 1)
    )
    entropy = mp.log(mp.sqrt(2 * mp.pi * mp.e) * scale * mass) + second / 2
    return np.array([loc + scale * first, scale**2 * (1 + second - first**2), entropy])


def poisson_moments(low, high, rate):
    counts = range(int(low), int(min(high, low + 150)) + 1)
    weights = [rate**k / mp.factorial(k) for k in counts]
    probs = np.array(weights) / mp.fsum(weights)
    mean = probs @ counts
    return np.array([mean, probs @ [(k - mean) ** 2 for k in counts], -mp.fsum(p * mp.log(p) for p in probs)])


@pytest.mark.parametrize(
    ("family", "moments", "point"),
    [
        (nd.Normal, normal_moments, (-1.0, 2.0, 0.25, 1.5)),
        (nd.Normal, normal_moments, (50.0, inf, 0.25, 1.0)),
        (nd.Normal, normal_moments, (-inf, 6.0, 0.25, 1.0)),
        (nd.Normal, normal_moments, (-50 - 1e-9, -50.0, 0.25, 1.0)),
        (nd.Poisson, poisson_moments, (1, inf, 1e-12)),
        (nd.Poisson, poisson_moments, (2, 40, 30.0)),
        (nd.Poisson, poisson_moments, (900, inf, 100.0)),
    ],
)
def test_moments_and_their_gradients(family, moments, point):
    reals = tuple(i for i, x in enumerate(point) if isinstance(x, float) and abs(x) < inf)
    with mp.workdps(200):
        expected = moments(*map(mp.mpf, point)).astype(float)
        slopes = np.array([exact.central_difference(moments, point, (i,)) for i in reals], float).T
    for method, truth, slope in zip(MOMENTS, expected, slopes):
        function = nbops.value_and_grad(
            lambda *x, m=method: getattr(Truncated(family(*x[2:]), *x[:2]), m)(), reals
        )
        value, gradient = function(*point)
        assert_allclose(value, truth, rtol=1e-12)
        assert_allclose(gradient, slope, rtol=1e-9, atol=1e-12 * abs(slope).max())


@pytest.mark.parametrize(
    "whole",
    [
        nd.Normal(1e3, 1e-2),
        nd.StudentT([0.5, 1.5, 2.01, 30], 2, 3),
        nd.LogNormal(1, [1e-2, 5]),
        nd.Gamma([1e-3, 1, 1e6], rate=3),
        nd.Weibull([0.2, 50], 1e-9),
        nd.Beta([0.01, 2, 1e4], [3, 0.01, 2e4]),
        nd.F(0.5, [1, 3, 4.05, 100]),
        nd.Poisson([1e-20, 3, 1e6]),
        nd.NegativeBinomial([1e-3, 4], mean=1e4),
        nd.Binomial([1, 10**6], 0.3),
        nd.BetaBinomial(5000, [0.1, 50], 0.2),
        nd.Categorical([0.25, 0, 0.75]),
    ],
    ids=lambda whole: type(whole).__name__,
)
def test_no_bounds_give_the_whole_family(whole):
    """Its own moments are closed forms or other sums. Heavy tails and poles hold much of these."""
    for method in MOMENTS:
        assert_allclose(getattr(Truncated(whole), method)(), getattr(whole, method)(), rtol=2e-11)
    levels = np.array([[0], [0.3], [0.9], [1]])
    assert_allclose(Truncated(whole).quantile(levels), whole.quantile(levels), rtol=1e-12, atol=1e-300)


def test_heavy_tails():
    half = Truncated(nd.StudentT([1, 2]), 0)
    assert_allclose([half.mean(), half.variance()], [[inf, 2**0.5], [inf, inf]], rtol=1e-13)
    assert Truncated(nd.StudentT(1), high=0).mean() == -inf
    assert_allclose(Truncated(nd.StudentT(1), 0, 1e100).mean(), np.log(1e200) / np.pi, rtol=1e-13)
    assert_allclose(Truncated(nd.StudentT(1), high=0).quantile(1e-200), -2e200 / np.pi, rtol=1e-13)
    # This mean is 1e86, but lies where the quadrature has stopped and no power law holds.
    assert np.isnan(Truncated(nd.LogNormal(0, 20)).mean())


def test_a_spread_that_rounding_has_hidden_is_nan():
    far = Truncated(nd.Normal(), [1e3, 1e7])
    assert_allclose(far.mean(), [1e3 + 1e-3 - 2e-9, 1e7 + 1e-7], rtol=1e-15)
    assert_allclose(far.variance(), [1e-6 - 6e-12, np.nan], rtol=1e-9)
    assert_allclose(far.quantile(0.5)[1], 1e7 + np.log(2) * 1e-7, rtol=1e-15)
    assert_allclose(far.log_sf(2e7)[1], -1.5e14 - np.log(2), rtol=1e-14)
    for method, args in ("mean", ()), ("quantile", (0.5,)):
        slope = nbops.grad(lambda low: getattr(Truncated(nd.Normal(), low), method)(*args).sum())  # noqa: B023
        assert_allclose(slope(far.low), [1 - 1e-6, np.nan], rtol=1e-6)


def test_what_rounding_has_hidden_far_out_is_nan():
    far = Truncated(nd.Normal(-1e9), 0)
    hidden = [getattr(far, method)(1e-9) for method in AT_VALUE] + [far.log_prob_between(0, 1e-9)]
    hidden += [far.mean(), far.quantile(0.5), Truncated(nd.Weibull(10, 1), 100).log_prob(100)]
    assert np.isnan([*hidden, Truncated(nd.Poisson(1e15), 2e15).log_prob(2e15)]).all()
    assert_array_equal([far.cdf([-1, 0, 1e6]), far.quantile([0, 0, 1])], [[0, 0, 1], [0, 0, inf]])
    with pytest.raises(ValueError, match="log-probability from low to high must be over -1e10"):
        far.sample(KEY)
    assert Truncated(nd.Poisson(1), 1e9).sample(KEY) == 10**9


@pytest.mark.parametrize(
    ("make", "bound", "slopes", "curvatures"),
    [
        (lambda low: Truncated(nd.Exponential(rate=1), low), 0.0, [1, 0, 0], [0, 0, 0]),
        (lambda high: Truncated(nd.Beta(1, 1), 0, high), 1.0, [1 / 2, 1 / 6, 1], [0, 1 / 6, -1]),
        # The mean is low + 1 + 1 / (1 + low), and the variance 2 - (low / (1 + low))².
        (lambda low: Truncated(nd.Gamma(2, rate=1), low), 0.0, [0, 0, 0], [2, -2, np.nan]),
        (lambda low: Truncated(nd.Gamma(0.5, rate=1), low), 0.0, [np.nan] * 3, [np.nan] * 3),
        (lambda low: Truncated(Truncated(nd.Exponential(rate=1), 1), low), 1.0, [1, 0, 0], [0, 0, 0]),
    ],
)
def test_moments_move_with_a_bound_on_the_edge_of_the_support(make, bound, slopes, curvatures):
    functions = [lambda x, m=method: getattr(make(x), m)() for method in MOMENTS]
    assert_allclose([nbops.grad(f)(bound) for f in functions], slopes, atol=1e-13)
    assert_allclose([nbops.hessian(f)(bound) for f in functions], curvatures, atol=1e-13)


def test_a_bound_has_no_slope_where_the_density_rises_steeply_from_0():
    assert nbops.grad(lambda low: Truncated(nd.Gamma(1.5, rate=1), low).mean())(0.0) == 0


def test_a_bound_on_the_edge_spoils_no_other_slope():
    shapes = np.array([0.5, 1, 1.5, 2])
    for method in MOMENTS:
        found = nbops.grad(
            lambda a, low, m=method: getattr(Truncated(nd.Gamma(a, rate=1), low), m)().sum(), (0, 1)
        )(shapes, np.array([[-1.0], [0.0]]))
        whole = nbops.grad(lambda a, m=method: getattr(nd.Gamma(a, rate=1), m)().sum())(shapes)
        assert_allclose(found[0], 2 * whole, rtol=1e-12)
        assert found[1][0] == 0


@given(st.floats(-300, 300), st.floats(-12, 3), st.floats(1e-9, 1 - 1e-9))
def test_the_quantile_is_within_a_few_floats_of_its_level(low, log_width, p):
    distribution = Truncated(nd.Normal(), low, low + 10**log_width)
    x = distribution.quantile(p)
    step = 1e-14 * max(abs(x), min(1, 10**log_width))
    assert distribution.cdf(x - step) <= p * (1 + 1e-13)
    assert distribution.sf(x + step) <= (1 - p) * (1 + 1e-13)


@pytest.mark.parametrize(("low", "high"), [(1, inf), (60, inf), (0, 2), (2.5, 7.5)])
def test_the_quantile_of_a_count_inverts_its_cdf(low, high):
    distribution, counts = Truncated(nd.Poisson(4.5), low, high), np.ceil(low) + np.arange(3)
    assert_array_equal(distribution.quantile(distribution.cdf(counts)), counts)
    assert_array_equal(distribution.quantile([0, 1]), [np.ceil(low), np.floor(high)])


@pytest.mark.parametrize(("low", "high"), [(-1, 2), (50, inf), (-inf, -50), (3, 3 + 1e-9)])
def test_draws(low, high):
    draws = Truncated(nd.Normal(), low, high).sample(KEY, 5000)
    assert stats.kstest(draws, stats.truncnorm(low, high).cdf).pvalue > 0.002


def test_float32_draws_stay_inside():
    distribution = Truncated(nd.Normal(np.float32(0)), 50.10001, 50.1001)
    draws = distribution.sample(KEY, 2000)
    assert draws.dtype == np.float32
    assert np.isfinite(distribution.log_prob(draws)).all()


def test_no_float32_lies_inside():
    distribution = Truncated(nd.Normal(np.float32(0)), 0.1, 0.1 + 1e-12)
    assert_array_equal(distribution.quantile([np.float32(0.5)]), np.float32([0.1]), strict=True)
    with pytest.raises(ValueError, match="wide enough to hold a float32"):
        distribution.sample(KEY)


def test_none_is_no_bound():
    assert repr(Truncated(nd.Poisson(2), None, None)) == repr(Truncated(nd.Poisson(2)))


@each
def test_every_family(family, given):
    whole, is_count = family(**given), family not in CONTINUOUS
    low, high, x = (1, 2, 1) if is_count else (0.25, 0.75, 0.5)
    distribution, mass = Truncated(whole, low, high), whole.cdf(high) - whole.cdf(low - is_count)
    cdf = (whole.cdf(x) - whole.cdf(low - is_count)) / mass
    values = [low - 1, x, high + 1, np.nan]
    assert_allclose(distribution.prob(values), [0, whole.prob(x) / mass, 0, np.nan], rtol=1e-13)
    assert_allclose(distribution.cdf(values), [0, cdf, 1, np.nan], rtol=1e-13)
    assert_allclose(np.exp(distribution.log_sf(values)), [1, 1 - cdf, 0, np.nan], rtol=1e-13, atol=1e-15)
    assert_allclose(np.exp(distribution.log_prob_between(-5, values)), [0, cdf, 1, np.nan], rtol=1e-13)
    assert_allclose(distribution.quantile(distribution.cdf(x)), x, rtol=1e-13)
    draws = distribution.sample(KEY, 400)
    assert draws.dtype == (np.int64 if is_count else np.float64)
    assert low <= draws.min() <= draws.max() <= high
    assert abs(draws.mean() - distribution.mean()) <= 0.2 * distribution.variance() ** 0.5
    for restored in (pickle.loads(pickle.dumps(distribution)), copy.deepcopy(distribution)):
        assert (repr(restored), restored.log_prob(x)) == (repr(distribution), distribution.log_prob(x))


@pytest.mark.parametrize(
    ("family", "given"),
    [(nd.Normal, {"loc": 0.5}), (nd.Poisson, {"rate": 2.5}), (nd.Categorical, {"logits": [0.5, 0, 1]})],
)
def test_batches_and_bad_members(family, given):
    ((name, _),) = given.items()
    single, parameters = Truncated(family(**given), 1, 2), batched(given, name, (2, 1))
    parameters[name][1] = np.nan
    batch = Truncated(family(**parameters), [1, 3, np.nan], 2)
    ragged = Truncated(family(**given), from_row_lengths([1, 1, 1], [2, 1]), 2)
    empty = Truncated(family(**given), np.ones(0), 2)
    assert (batch.batch_shape, ragged.batch_shape, empty.sample(KEY).shape) == ((2, 3), (2, None), (0,))
    for method in AT_VALUE + MOMENTS:
        args = [1] * (method in AT_VALUE)
        expected = getattr(single, method)(*args)
        assert_allclose(getattr(batch, method)(*args), [[expected, np.nan, np.nan], [np.nan] * 3], rtol=1e-14)
        assert_allclose(getattr(ragged, method)(*args).flat_values, [expected] * 3, rtol=1e-14)
        assert getattr(empty, method)(*args).shape == (0,)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: Truncated(nd.Normal(), 1, 1, validate_args=True),
            ValueError,
            "from low to high must be positive",
        ),
        (lambda: Truncated(nd.Normal(), 2, 1).sample(KEY), ValueError, "low must be at most high, not 2"),
        (lambda: Truncated(nd.Beta(1, 1), [0, 2]).sample(KEY), ValueError, "but is not at index 1"),
        (lambda: Truncated(nd.Poisson(0), 1).sample(KEY), ValueError, "must be positive"),
        (lambda: Truncated(nd.Normal(0, -1), 1).sample(KEY), ValueError, "scale must be positive"),
        (lambda: Truncated(nd.Normal(validate_args=True), 1).cdf(0), ValueError, "from 1 to inf, not 0"),
        (
            lambda: Truncated(nd.Normal([0, 1]), [1, 2, 3]),
            ValueError,
            r"dist of shape \(2,\) and low of shape",
        ),
        (lambda: Truncated(stats.norm()), TypeError, "scalar distribution"),
        (lambda: Truncated(nd.Dirichlet([1, 1])), TypeError, "not a Dirichlet"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("method", "args", "slope"), [("mean", (), 1), ("sf", (0,), 1), ("log_prob", (0,), -1), ("prob", (1,), 1)]
)
def test_a_slope_at_a_rate_of_zero_is_right_or_nan(method, args, slope):
    found = nbops.grad(lambda rate: getattr(Truncated(nd.Poisson(rate), high=5), method)(*args))(0.0)
    assert np.isnan(found) or found == pytest.approx(slope, rel=1e-14)


@pytest.mark.parametrize(
    ("method", "args", "of_poisson", "of_binomial"),
    [
        ("log_prob", (0,), -1, None),
        ("log_prob", (5,), None, 5),
        ("prob", (0,), -1, 0),
        ("cdf", (0,), -1, 0),
        ("sf", (0,), 1, 0),
        ("log_cdf", (0.5,), -1, None),
        ("cdf", (4,), 0, -5),
        ("log_sf", (4,), None, 5),
        ("log_prob_between", (-3, 0), -1, None),
        ("log_prob_between", (4, 9), None, 5),
    ],
)
def test_one_sided_slopes_where_a_count_is_certain(method, args, of_poisson, of_binomial):
    """None stands for the log of 0."""
    for make, edge, slope in (
        (lambda rate: Truncated(nd.Poisson(rate), 0, 3), 0.0, of_poisson),
        (lambda p: Truncated(nd.Binomial(5, p), 1), 1.0, of_binomial),
    ):
        function = nbops.grad(lambda x, make=make: getattr(make(x), method)(*args).sum())
        if slope is not None:
            assert_allclose(function(edge), slope, rtol=1e-14)
            assert_allclose(function(np.array([edge, 0.5])), [slope, function(0.5)], rtol=1e-14)


#: With a bound that is nearly certain, the count beside it, and the probabilities up to a factor.
STEEP = {
    "Poisson": (lambda t: Truncated(nd.Poisson(t), 1), 1, 2, lambda k, t: t**k / mp.factorial(k)),
    "NegativeBinomial": (
        lambda t: Truncated(nd.NegativeBinomial(2.5, mean=t), 2, 5),
        2,
        3,
        lambda k, t: (k <= 5) * mp.binomial(k + 1.5, k) * (t / (t + 2.5)) ** k,
    ),
    "Binomial": (
        lambda t: Truncated(nd.Binomial(5, 1 - t), high=4),
        4,
        3,
        lambda k, t: mp.binomial(5, k) * ((1 - t) / t) ** k,
    ),
}


@pytest.mark.parametrize("name", STEEP)
@pytest.mark.parametrize("t", [2.0**-14, 2.0**-40])
def test_higher_derivatives_where_a_bound_is_nearly_certain(name, t):
    make, bound, beside, weight = STEEP[name]
    counts = range(bound, 20) if beside > bound else range(bound + 1)
    middle = min(bound, beside)

    def mean_of(f, t):
        return mp.fsum(f(k) * weight(k, t) for k in counts) / mp.fsum(weight(k, t) for k in counts)

    for ours, truth in [
        (lambda d: d.log_prob(bound), lambda t: mp.log(mean_of(lambda k: k == bound, t))),
        (lambda d: d.prob(beside), lambda t: mean_of(lambda k: k == beside, t)),
        (lambda d: d.sf(middle), lambda t: mean_of(lambda k: k > middle, t)),
        (lambda d: d.log_cdf(middle), lambda t: mp.log(mean_of(lambda k: k <= middle, t))),
        (lambda d: d.mean(), lambda t: mean_of(lambda k: k, t)),
        (lambda d: d.variance(), lambda t: mean_of(lambda k: k * k, t) - mean_of(lambda k: k, t) ** 2),
    ]:
        derivative = nbops.grad(lambda t, ours=ours: ours(make(t)))
        for order in 1, 2, 3:
            with mp.workdps(60):
                expected = float(mp.diff(truth, mp.mpf(t), order))
            assert_allclose(derivative(t), expected, rtol=1e-12, atol=1e-14)
            derivative = nbops.grad(derivative)


def test_a_value_outside_the_support_has_no_slope():
    for family, values in (nd.Poisson, [0, 1.5, inf]), (nd.LogNormal, [0, 0.5, inf]):
        assert nbops.grad(lambda x: Truncated(family(x), 1).log_prob(values).sum())(2.0) == 0  # noqa: B023


def test_truncating_twice():
    assert Truncated(Truncated(nd.Normal(), 0, 3), -1, 2).log_prob(1) == Truncated(
        nd.Normal(), 0, 2
    ).log_prob(1)


def test_rows_with_different_numbers_of_classes():
    distribution = Truncated(nd.Categorical(logits=constant([[0.0, 0, 0], [0.0, 0]])), [[1], [0]])
    assert_allclose(distribution.prob(1), [[1 / 2, 1], [1 / 3, 1 / 2]], rtol=1e-15)


def test_derivatives_at_a_bound_are_those_from_inside():
    distribution = Truncated(nd.Normal(), 1, 2)
    for bound, level in (1.0, 0.0), (2.0, 1.0):
        density = distribution.prob(bound)
        assert_allclose(nbops.grad(distribution.cdf)(bound), density, rtol=1e-14)
        assert_allclose(nbops.hessian(distribution.sf)(bound), bound * density, rtol=1e-14)
        assert_allclose(nbops.grad(distribution.quantile)(level), 1 / density, rtol=1e-14)
    slopes = nbops.grad(lambda loc, low: Truncated(nd.Normal(loc), low).quantile(0), (0, 1))(0.5, 1.0)
    assert_allclose(slopes, [0, 1], rtol=1e-14)
    gamma = nd.Gamma(2, rate=1)
    assert_allclose(nbops.grad(Truncated(gamma, high=3).prob)(0.0), 1 / gamma.cdf(3), rtol=1e-14)
