"""Each route through the kernels of `Categorical`, element by element beside the CPU."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbops
from nbops.distributions import Categorical
from tests.gpu.devices import HARDWARE, large, to_device, to_host

inf, nan = np.inf, np.nan
#: More classes than a piece has, and more values than any kernel goes through one by one.
LONG, MANY = (5000, 200)
METHODS = [("probs", "cdf"), ("probs", "sf"), ("logits", "cdf"), ("logits", "log_prob")]
# (rows, classes, values to a row): teams of each width, rows in pieces, and running sums.
SHAPES = [
    (large(1001), classes, 1) for classes in (1, 2, 8, 9, 33, 63, 64, 65, 192, 193, 256, 257, 2048, 2049)
]
SHAPES += [(30, 37, 2), (7, large(100_000), 1), (3, 4096, 17), (1, large(5_000_001), 3)]
SHAPES += [(2, 40, MANY), (3, large(100_000), 3000), (1, 5, large(10**6)), (large(300), 2047, MANY)]
ROUTES = [(*pair, dtype, shape) for pair in METHODS for dtype in (np.float64, np.float32) for shape in SHAPES]


def fetched(x):
    return to_host(x)[0]


def assert_like_the_cpu(name, method, table, values, **options):
    def function(table, values):
        return getattr(Categorical(**{name: table}), method)(values, **options)

    there, rtol = to_device(values), 8 * np.finfo(table.dtype).eps
    expected, expected_pullback = nbops.vjp(lambda x: function(x, values), table)
    got, pullback = nbops.vjp(lambda x: function(x, there), to_device(table))
    # The relative error of a sum of probabilities is the absolute error of its log, which may be near 0.
    is_log_of_sum = (name, method) == ("probs", "log_sf")
    assert_allclose(fetched(got), expected, rtol=rtol, atol=rtol * is_log_of_sum, strict=True)
    g = np.random.default_rng(1).uniform(0.5, 1, expected.shape) * np.isfinite(expected)
    (slopes,) = expected_pullback(g)
    # Each entry is a sum of a term for each value, and they may cancel.
    largest = np.max(abs(slopes[np.isfinite(slopes)]), initial=1)
    atol = rtol * math.sqrt(values.size / len(table)) * max(largest, g.sum() / len(table))
    assert_allclose(fetched(pullback(g)), slopes, rtol=0, atol=atol, strict=True)


def random_table(name, rows, classes, dtype=np.float64):
    logits = 3 * np.random.default_rng(0).normal(size=(rows, classes))
    return (logits if name == "logits" else nbops.special.softmax(logits, -1)).astype(dtype)


@pytest.mark.parametrize(("name", "method", "dtype", "shape"), ROUTES, ids=str)
def test_routes(name, method, dtype, shape):
    rows, classes, repeats = shape
    values = np.random.default_rng(2).integers(-1, classes + 1, (repeats, rows))
    assert_like_the_cpu(name, method, random_table(name, rows, classes, dtype), values)


@pytest.mark.parametrize(("classes", "repeats"), [(4, 1), (4, 4), (40, 4), (LONG, 1), (LONG, 30)])
@pytest.mark.parametrize("name", ["probs", "logits"])
def test_values_that_are_no_class(name, classes, repeats):
    odd = [nan, -inf, -1e300, -0.5, 0.5, classes - 1, classes - 0.5, classes, 1e300, inf]
    table, values = random_table(name, 1, classes), np.tile(odd, repeats)[:, None]
    for method in ("log_prob", "cdf", "log_sf"):
        assert_like_the_cpu(name, method, table, values)
    assert_like_the_cpu(name, "cdf", table, values, inclusive=False)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.int64, np.uint64, np.float16])
def test_any_dtype_of_value(dtype):
    limits = np.iinfo(dtype) if np.dtype(dtype).kind in "iu" else None
    values = np.array([0, 1, limits.min, limits.max] if limits else [0, 1], dtype)[:, None]
    for method in ("cdf", "log_prob"):
        assert_like_the_cpu("probs", method, random_table("probs", 1, 3, np.float16), values)


@pytest.mark.parametrize(("classes", "repeats"), [(3, 1), (3, MANY), (LONG, 1), (40, MANY), (LONG, MANY)])
@pytest.mark.parametrize("method", ["log_prob", "log_cdf"])
def test_masked_infinite_and_missing_logits(method, classes, repeats):
    table = np.full((6, classes), -inf)
    table[1:, 0], table[1:, -1] = [0, -inf, inf, 0, -2000], [0, 1, inf, nan, 0]
    assert_like_the_cpu("logits", method, table, np.zeros((repeats, 6), int))


@pytest.mark.parametrize(("classes", "repeats"), [(5, 1), (LONG, 1), (40, MANY)])
def test_a_bad_probability_spoils_only_the_sums_that_need_it(classes, repeats):
    table = np.full((2, classes), 0.125)
    table[:, 2] = -1, nan
    distribution, ones = Categorical(to_device(table)), np.ones((repeats, 1))
    for got, expected in [(distribution.cdf(ones), 0.25), (distribution.sf(ones), nan)]:
        assert_array_equal(fetched(got), np.full((repeats, 2), expected))


@pytest.mark.parametrize(("classes", "repeats"), [(2, MANY), (LONG, 1)])
def test_a_dominant_class_keeps_its_digits(classes, repeats):
    logits, small = np.append(np.full(classes - 1, -50.0), 0), math.exp(-50)
    last = np.full(repeats, classes - 1)
    value, slopes = nbops.value_and_grad(lambda x: Categorical(logits=x).log_prob(last).mean())(
        to_device(logits)
    )
    assert_allclose(fetched(value), -small * (classes - 1), rtol=2e-15)
    assert_allclose(fetched(slopes), [*[-small] * (classes - 1), small * (classes - 1)], rtol=1e-14)


def test_logits_that_keep_rising():
    """Each load of a long row brings a new top."""
    logits = np.linspace(0, 5, 100_000)
    assert_like_the_cpu("logits", "log_prob", logits[None], np.array([[0]]))


def test_long_sums_are_exact_to_rounding():
    probs = np.full(large(10_000_003), 0.1)
    assert fetched(Categorical(to_device(probs)).cdf(len(probs) - 1)) == math.fsum(probs)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("classes", [40, LONG])
@pytest.mark.parametrize("name", ["probs", "logits"])
def test_one_value_gives_the_bits_that_many_do(name, classes, dtype):
    table, k = np.random.default_rng(0).dirichlet(np.ones(classes) * 9).astype(dtype), np.arange(classes - 1)
    distribution, some = (
        Categorical(**{name: to_device(table)}),
        k[-3 :: -(classes // 30)],
    )
    for method in (distribution.cdf, distribution.sf, distribution.log_prob):
        assert_array_equal(fetched(method(k))[some], [fetched(method(j)) for j in some])
    assert_array_equal(fetched(distribution.quantile(distribution.cdf(k))), k)


@pytest.mark.parametrize("name", ["probs", "logits"])
def test_empty_batches_and_values(name):
    for rows, repeats in (0, 1), (0, MANY), (2, 0):
        for method in ("log_prob", "cdf"):
            table, values = to_device(np.ones((rows, 3))), np.zeros((repeats, rows))
            got, pullback = nbops.vjp(lambda x: getattr(Categorical(**{name: x}), method)(values), table)  # noqa: B023
            assert fetched(got).shape == values.shape
            assert_array_equal(fetched(pullback(values)), np.zeros((rows, 3)), strict=True)


def test_strided_and_broadcast_tables():
    from nbops._gpu import adopt, hand_back

    table, k = random_table("probs", 3, 6), np.arange(3)
    for view in (lambda x: x[::-1, ::2], lambda x: x.T[:3], lambda x: np.broadcast_to(x[0], (3, 6))):
        got = Categorical(view(adopt(to_device(table)))).cdf(k)
        assert_allclose(fetched(hand_back(got)), Categorical(view(table)).cdf(k), rtol=1e-15)


if HARDWARE:

    @pytest.mark.parametrize(("rows", "classes"), [(40_000_001, 2), (2**25 + 3, 64)])
    def test_many_turns_and_more_entries_than_an_int32_counts(rows, classes):
        import cupy

        table = cupy.full((rows, classes), 1 / classes, np.float32)
        table[-1] = 0.25 / classes
        k = cupy.arange(rows) % classes
        assert (Categorical(table).cdf(k) == (k + 1) * table[:, 0]).all()
        assert (Categorical(logits=table).cdf(k) == (k + 1) / classes).all()
        assert cupy.allclose(Categorical(logits=table).log_prob(k), -math.log(classes))
