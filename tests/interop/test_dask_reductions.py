"""Work that reaches across the chunks of a Dask array."""

import math
from fractions import Fraction
from functools import partial

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

dask = pytest.importorskip("dask")
import dask.array as da  # noqa: E402

import nbops.numpy as nnp  # noqa: E402
from nbops import indexing, special  # noqa: E402
from tests.interop.lazy import assert_as_on_numpy, chunked, computed, filtered, never_computing  # noqa: E402

RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.uniform(0.5, 2, (2, 7, 3, 4))
# No slice is all NaN, but the slices of many chunks are.
GAPPY = np.where(np.indices(X.shape).sum(axis=0) % 3 == 0, np.nan, X)
CHUNKS = (3, 3, 1)
AXES = [None, 0, 1, -1, (0, 2)]
NAN_REDUCTIONS = [nnp.nansum, nnp.nanprod, nnp.nanmean, nnp.nanvar, nnp.nanstd, nnp.nanmin, nnp.nanmax]
SEGMENTED = [getattr(indexing, name) for name in indexing.__all__ if name.startswith("segment")]
EPS, INF, NAN = np.finfo(float).eps, np.inf, np.nan


def each(functions):
    return pytest.mark.parametrize("function", functions, ids=lambda function: function.__name__)


@each([*NAN_REDUCTIONS, nnp.average, special.logsumexp])
def test_axes(function):
    x = GAPPY if function in NAN_REDUCTIONS else X
    for axis, keepdims in zip([*AXES, 0, None], [False] * 5 + [True] * 2):
        assert_as_on_numpy(partial(function, axis=axis, keepdims=keepdims), chunked(x, CHUNKS), ulps=8)
    assert_as_on_numpy(partial(function, axis=0), filtered(x[:, 0]), ulps=8)
    assert_as_on_numpy(function, chunked(1.5), ulps=1)


@each([*NAN_REDUCTIONS, nnp.average])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.uint64, bool, np.complex64])
def test_dtypes(function, dtype):
    x = (X * (1 + 0.5j * WEIGHTS if dtype is np.complex64 else 1))[:, 0].astype(dtype)
    assert_as_on_numpy(partial(function, axis=0), chunked(x), ulps=8)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, mask: nnp.nansum(x, 0, np.float32, initial=3, where=mask),
        lambda x, mask: nnp.nanprod(x, 0, initial=-2, where=mask),
        lambda x, mask: nnp.nanmean(x, (0, 1), where=mask),
        lambda x, mask: nnp.nanvar(x, 0, ddof=1, where=mask),
        lambda x, mask: nnp.nanstd(x, 0, correction=0.5, mean=X[:1]),
        lambda x, mask: nnp.nanvar(x, 0, mean=nnp.nanmean(x, 0, keepdims=True)),
        lambda x, mask: nnp.nanvar(x, 0, mean=1.0, where=True),
        lambda x, mask: nnp.nanmin(x, 0, initial=0.8, where=mask),
        lambda x, mask: nnp.nanmax(GAPPY, 0, initial=0, where=mask),
        lambda x, mask: nnp.nansum(x, 0, where=[1, 0, 1, 1]),
        lambda x, mask: nnp.nansum(x, 1, where=mask[0, 0, 0]),
    ],
)
def test_options(function):
    assert_as_on_numpy(function, chunked(GAPPY, CHUNKS), chunked(np.arange(7)[:, None, None] > 0), ulps=8)


@each([*NAN_REDUCTIONS, nnp.average])
def test_dtypes_that_no_kernel_takes(function):
    for dtype in [np.longdouble] if function is nnp.nanstd else [np.longdouble, object]:  # as NumPy can
        x = (X if function is nnp.average else GAPPY)[:, 0, 1].astype(dtype)
        assert_allclose(float(function(chunked(x)).compute()), float(function(x)), rtol=4 * EPS)


def test_kept_and_reduced_axes_of_unknown_length():
    x = filtered(X[:, 0])
    assert_as_on_numpy(partial(nnp.nanstd, axis=1), x, ulps=8)
    assert_as_on_numpy(partial(nnp.average, axis=0, returned=True), x, ulps=4)
    assert_as_on_numpy(partial(nnp.nanmin, initial=3.0), x[x[:, 0] < 0])


def test_times():
    times = np.array([3, "NaT", 1, 8, 5], "m8[s]")
    for function in (nnp.nanmin, nnp.nanmax):
        assert_as_on_numpy(function, chunked(times))
        assert_as_on_numpy(function, chunked(np.datetime64("2001-01-01") + times))
    for function in (nnp.nansum, nnp.nanmean):
        assert_as_on_numpy(function, chunked(times))
        assert_as_on_numpy(function, chunked(times[2:]))


@each(NAN_REDUCTIONS)
def test_infinities(function):
    x = np.array([[INF, 1, 2, 3], [INF, 1, -INF, NAN], [NAN, NAN, 0, -INF], [NAN, NAN, 4, 4]])
    assert_as_on_numpy(partial(function, axis=1), chunked(x), ulps=2)


@each(NAN_REDUCTIONS[2:])
def test_a_slice_with_only_nan_warns(function):
    result = function(chunked([[NAN, NAN, NAN], [NAN, NAN, 1]]), axis=1)
    with pytest.warns(RuntimeWarning, match="slice"):
        assert np.isnan(result.compute(scheduler="sync")).tolist() == [True, False]


def test_nothing_to_reduce():
    x = chunked(X[:, 0, 0])
    for function in (nnp.nansum, nnp.nanprod, special.logsumexp, special.softmax):
        assert_as_on_numpy(function, x[x < 0])
        assert_as_on_numpy(function, x[:0])
    with pytest.raises(ValueError, match="zero-size"):
        nnp.nanmin(x[x < 0]).compute()


def test_sums_over_many_chunks_are_as_accurate_as_one():
    x = RNG.uniform(0, 1, (20_000, 2))
    exact = np.array([math.fsum(column) for column in x.T])
    lazy, ids = chunked(x, (100, 2)), da.zeros(len(x), dtype=int, chunks=100)
    means = nnp.nanmean(lazy, 0), nnp.average(lazy, 0), indexing.segment_mean(lazy, ids, 1)[0]
    for total in da.compute(nnp.nansum(lazy, 0), indexing.segment_sum(lazy, ids, 1)[0]):
        assert_allclose(total, exact, rtol=EPS)
    for mean in da.compute(*means):
        assert_allclose(mean, exact / len(x), rtol=2 * EPS)
    single = np.float32(x[:, 0])
    assert nnp.nansum(chunked(single, 100)).compute() == np.float32(math.fsum(single))


def test_a_variance_far_below_the_square_of_the_mean():
    x = 1e12 + np.sort(RNG.normal(size=500))
    fractions = list(map(Fraction, x))
    mean = sum(fractions) / len(x)
    exact = float(sum((y - mean) ** 2 for y in fractions) / len(x))
    assert_allclose(nnp.nanvar(chunked(x, 7)).compute(), exact, rtol=2 * EPS)
    assert nnp.nanvar(da.full(100, 0.1, chunks=7)).compute() == 0


def test_a_product_overflows_only_if_the_whole_does():
    x = np.repeat([2.0**900, 0.5, 2.0**-900, 3], [2500, 2500, 2500, 1])
    assert nnp.nanprod(chunked(np.append(x, np.full(2500, 2.0)), 2500)).compute() == 3
    assert nnp.nanprod(chunked(x[:5000], 2500)).compute() == INF


def test_weighted_average():
    average = partial(nnp.average, returned=True)
    assert_as_on_numpy(partial(average, axis=0), chunked(X, CHUNKS), ulps=4)
    assert_as_on_numpy(lambda x, w: average(x, None, w), chunked(X, CHUNKS), chunked(WEIGHTS), ulps=4)
    assert_as_on_numpy(lambda x: average(x, (2, 0), WEIGHTS[:, 0].T), chunked(X, CHUNKS), ulps=4)
    assert_as_on_numpy(lambda x: average(x, 1, [1, 2, 3]), chunked(GAPPY, CHUNKS), ulps=4)
    assert_as_on_numpy(lambda w: average(GAPPY, 0, w), chunked([1, -1, 0, 0, 2, 1, 1]), ulps=4)
    assert_as_on_numpy(lambda x: average(x, None, x), filtered(X[:, 0]), ulps=4)
    with pytest.raises(ZeroDivisionError):
        nnp.average(chunked([1, 2, 3]), weights=[1, 1, -2]).compute()


EXTREMES = np.array(
    [
        [1000, 1000, 999, -1000],
        [-INF, -INF, 0, -50],
        [-INF, -INF, -INF, -INF],
        [INF, 0, 1, INF],
        [0, 1, NAN, 2],
        [INF, 1, NAN, -INF],
        [-1e308, 0, 1e308, 1e308],
    ]
)


@each([special.softmax, special.log_softmax])
def test_softmax(function):
    for axis in AXES:
        assert_as_on_numpy(partial(function, axis=axis), chunked(X, CHUNKS), ulps=2)
    for x in (chunked(np.float32(X[0])), chunked(np.int8(9 * X[0])), filtered(X[:, 0]), chunked(1.0)):
        assert_as_on_numpy(function, x, ulps=2)


@each([special.softmax, special.log_softmax, special.logsumexp])
def test_extremes_of_softmax_and_its_kin(function):
    got = computed(partial(function, axis=1), chunked(EXTREMES))
    assert_allclose(got, function(EXTREMES, axis=1), rtol=2 * EPS)


@pytest.mark.parametrize(
    "source",
    [
        lambda x: x.persist(),
        lambda x: da.concatenate([x, x[::-1]]).rechunk(3),
        lambda x: da.stack([da.from_delayed(dask.delayed(np.exp)(row), row.shape, float) for row in x]),
        lambda x: dask.optimize(x.cumsum(0))[0],
        lambda x: special.softmax(x) + x.T.T,
        lambda x: x * da.random.default_rng(0).random(x.shape, chunks=x.chunks),
    ],
)
def test_softmax_takes_any_graph(source):
    assert_as_on_numpy(special.softmax, source(chunked(X[:, 0])), ulps=2)


def test_softmax_refuses_chunks_that_change_between_its_passes():
    x = da.zeros(6, chunks=2).map_blocks(lambda block: block + np.random.random(2), dtype=float)
    with pytest.raises(RuntimeError, match="persist"):
        special.softmax(x).compute()
    assert_allclose(special.softmax(x.persist()).sum().compute(), 1)


def test_softmax_over_many_chunks_is_as_accurate_as_one():
    x = 1e6 + np.round(RNG.normal(size=2000) * 2**20) / 2**20
    with mpmath.workdps(30):
        total = mpmath.fsum(map(mpmath.exp, x))
        exact = [float(mpmath.exp(y) / total) for y in x]
        assert special.logsumexp(chunked(x, 20)).compute() == float(mpmath.log(total))
    assert_allclose(special.softmax(chunked(x, 20)).compute(), exact, rtol=3 * EPS)


def test_logsumexp_takes_weights_of_any_size():
    for x, weights in (([0.0, 0.0, 1.0], [1e308] * 3), ([0.0, -1000.0, -2000.0], [1e-300, 1e300, 1.0])):
        true = mpmath.log(sum(b * mpmath.exp(a) for a, b in zip(x, weights)))
        found = special.logsumexp(chunked(np.array(x), 2), b=chunked(np.array(weights), 2)).compute()
        assert found == pytest.approx(float(true), rel=1e-14)


@pytest.mark.parametrize("return_sign", [False, True])
def test_weighted_logsumexp(return_sign):
    function = partial(special.logsumexp, return_sign=return_sign)
    assert_as_on_numpy(lambda a, b: function(a, 0, b), chunked(X[0]), chunked(WEIGHTS - 1), ulps=64)
    assert_as_on_numpy(lambda a: function(a, b=2.0), chunked(np.float32(X[0])), ulps=2)
    for b in ([1, -1, 0, 0], [0, 1, 0, 0], [1, 1, 1, -1], [0, 0, 0, 0], [1, NAN, 1, 1], [-1, 2, 3, 1], None):
        assert_allclose(computed(function, chunked(EXTREMES), 1, b), function(EXTREMES, 1, b), rtol=4 * EPS)
    assert_as_on_numpy(function, chunked([1.0, 0, 0]), 0, [1, 1, INF])


@each(SEGMENTED)
def test_segments(function):
    ids = RNG.integers(-1, 4, X.shape[:2])
    for x in (X, GAPPY, np.float32(X), np.int8(50 * X)):
        assert_as_on_numpy(function, chunked(x, CHUNKS), chunked(ids[:, 0]), 5, ulps=2)
    assert_as_on_numpy(function, chunked(X), ids, ulps=2)
    assert_as_on_numpy(function, X, chunked(ids), 4, ulps=2)
    assert_as_on_numpy(function, filtered(X[:, 0]), filtered(ids[:, 0]), 4, ulps=2)
    assert_as_on_numpy(function, chunked(EXTREMES[:6].T), [0, 1, 0, 0], ulps=2)
    with pytest.raises(IndexError, match="segment_ids holds 3"):
        function(X, chunked(np.arange(7) % 4), 3).compute()


@pytest.mark.parametrize("largest", [True, False])
def test_top_k(largest):
    ties = np.round(2 * GAPPY)
    for k, axis in [(0, 0), (5, 0), (2, 1), (4, -1)]:
        assert_as_on_numpy(indexing.top_k, chunked(ties, CHUNKS), k, axis, largest)
    assert_as_on_numpy(indexing.top_k, filtered(ties.ravel()), 30, 0, largest)
    with pytest.raises(ValueError, match="only 7 elements"):
        indexing.top_k(filtered(X[:, 0, 0]), 8, largest=largest)[0].compute()


def test_gather_and_scatter():
    tuples = RNG.integers(-3, 3, (7, 5, 2))
    assert_as_on_numpy(indexing.gather_nd, X, chunked(tuples))
    assert_as_on_numpy(indexing.gather_nd, chunked(X), tuples[0])
    assert_as_on_numpy(indexing.gather_nd, chunked(X), chunked(tuples[..., :1], 3), 1)
    for updates in (chunked(RNG.random((7, 5, 4))), chunked(np.float32(X[0, 0])), 1):
        assert_as_on_numpy(indexing.scatter_nd, chunked(tuples, 4), updates, (3, 3, 4), ulps=4)
    assert_as_on_numpy(indexing.scatter_nd, tuples[:, 0], chunked(X[:, 0, 0]), (3, 3), ulps=4)


def test_repeat_and_tile():
    x, counts = chunked(X[:, 0]), np.uint8([0, 0, 200, 200, 1, 0, 2])
    for repeats, axis in [(2, None), (3, 1), ([2], 0), (0, 0), (counts, 0), (chunked(counts, 3), -2)]:
        assert_as_on_numpy(nnp.repeat, x, repeats, axis)
    assert_as_on_numpy(nnp.repeat, np.array(list("abcdefg")), chunked(counts))
    assert_as_on_numpy(nnp.repeat, filtered(counts), 2)
    assert_as_on_numpy(nnp.repeat, counts, chunked(counts > 1))
    for reps in (2, (2, 1, 3), (0, 1)):
        assert_as_on_numpy(nnp.tile, x, reps)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: nnp.nansum(x, 3), np.exceptions.AxisError, "axis 3"),
        (lambda x: nnp.nansum(x, out=np.empty(())), TypeError, "out"),
        (lambda x: nnp.nansum(x, initial=x.sum()), TypeError, "initial"),
        (lambda x: nnp.nansum(x[0], where=x > 1), ValueError, "where has shape"),
        (lambda x: nnp.nanmax(x, where=x > 1), ValueError, "initial"),
        (lambda x: nnp.nanvar(x, ddof=1, correction=1), ValueError, "both"),
        (lambda x: nnp.nanmean(da.ma.masked_less(x, 1)), TypeError, "masked"),
        (lambda x: nnp.average(x, 0, [1, 2]), ValueError, "weights has shape"),
        (lambda x: special.softmax(x + 1j), TypeError, "real numbers"),
        (lambda x: special.logsumexp(x, b=[1, 2]), ValueError, "broadcast"),
        (lambda x: indexing.segment_sum(x, x.astype(int)), TypeError, "needs num_segments"),
        (lambda x: indexing.segment_sum(x, x, 2), TypeError, "segment_ids must hold integers"),
        (lambda x: indexing.segment_sum(x, [0]), ValueError, "must begin with"),
        (lambda x: indexing.top_k(x, 5), ValueError, "only 4 elements"),
        (lambda x: indexing.scatter_nd([[0], [1]], x, (2, 3, 4)), ValueError, "updates has shape"),
        (lambda x: indexing.gather_nd(x, [0, 0, 0, 0]), IndexError, "too many"),
        (lambda x: nnp.repeat(filtered(X), 2), ValueError, "compute_chunk_sizes"),
        (lambda x: nnp.repeat(x, -1), ValueError, "negative"),
        (lambda x: nnp.repeat(x, [1, 2], 0), ValueError, "2 counts"),
        (lambda x: nnp.nanvar(X, ddof=x.min()), TypeError, "ddof.compute"),
        (lambda x: nnp.tile(x, -1), ValueError, "reps"),
    ],
)
def test_errors_come_at_once(call, error, message):
    with never_computing(), pytest.raises(error, match=message):
        call(chunked(X))
