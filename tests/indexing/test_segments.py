import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose, assert_array_equal

import nbops
from nbops.indexing import segment_logsumexp, segment_max, segment_mean, segment_min, segment_sum

FUNCTIONS = [segment_sum, segment_mean, segment_min, segment_max, segment_logsumexp]
UFUNCS = {
    segment_sum: (np.add, 0),
    segment_min: (np.minimum, np.inf),
    segment_max: (np.maximum, -np.inf),
    segment_logsumexp: (np.logaddexp, -np.inf),
}


def by_numpy(function, data, ids, segments):
    with np.errstate(all="ignore"):
        if function is segment_mean:
            return np.divide(*(by_numpy(segment_sum, x, ids, segments) for x in (data, np.ones(data.shape))))
        ufunc, identity = UFUNCS[function]
        out = np.full((segments, *data.shape[ids.ndim :]), identity, float)
        ufunc.at(out, ids[ids >= 0], data[ids >= 0])
        return out


@pytest.mark.parametrize("function", FUNCTIONS)
@settings(max_examples=60)
@given(st.lists(st.integers(-2, 3), max_size=40), st.sampled_from([(), (0,), (2,), (2, 7)]), st.data())
def test_values_with_infinities_and_nan(function, ids, inner, data):
    values = st.integers(-8, 8).map(float) | st.sampled_from([np.inf, -np.inf, np.nan])
    x, ids = data.draw(hnp.arrays(float, (len(ids), *inner), elements=values)), np.array(ids, int)
    assert_allclose(function(x, ids, 5), by_numpy(function, x, ids, 5), rtol=1e-13, atol=1e-15, strict=True)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    ("shape", "segments"),
    [
        ((300_001,), 7),
        ((200_000,), 60_000),
        ((50_000,), 90_000),
        ((3000,), 500_000),
        ((40_000, 13), 9),
        ((30_000, 13), 9000),
    ],
)
def test_every_way_of_sharing_out_the_work(function, shape, segments, threads):
    rng = np.random.default_rng(0)
    x, shuffled = rng.normal(size=shape), rng.integers(-1, segments, shape[0])
    crowded = np.sort(np.where(rng.random(shape[0]) < 0.1, 3, shuffled))
    for ids in (shuffled, crowded):
        threads(1)
        alone = function(x, ids, segments)
        assert_allclose(alone, by_numpy(function, x, ids, segments), rtol=1e-11, atol=1e-11)
        threads(3)
        assert_array_equal(function(x, ids, segments), alone)
        ids[-1] = segments
        with pytest.raises(IndexError, match=f"holds {segments}, but num_segments is {segments}"):
            function(x, ids, segments)


@pytest.mark.parametrize("segments", [2, 10**6])
@pytest.mark.parametrize("inner", [(), (9,)])
def test_sums_are_right_to_an_ulp(inner, segments):
    rng = np.random.default_rng(0)
    x, ids = rng.uniform(0.1, 0.2, (100_000, *inner)), rng.integers(0, 2, 100_000)
    for data in (x, x.astype(np.float32)):
        exact = [np.apply_along_axis(math.fsum, 0, data[ids == i].astype(float)) for i in (0, 1)]
        assert_allclose(segment_sum(data, ids, segments)[:2], exact, rtol=np.finfo(data.dtype).eps)


def test_nan_propagates():
    assert np.isnan(segment_min([1, np.nan, 3], [0, 0, 0])).all()
    for place in range(33):
        x = np.where(np.arange(33) == place, np.nan, 1)
        assert all(np.isnan(function(x, np.zeros(33, int))) for function in FUNCTIONS)


@pytest.mark.parametrize(
    ("dtype", "summed", "mean", "limits"),
    [
        (bool, np.int64, float, (True, False)),
        (np.int8, np.int64, float, (127, -128)),
        (np.uint64, np.uint64, float, (2**64 - 1, 0)),
        (np.float16, np.float16, np.float16, (np.inf, -np.inf)),
        (np.longdouble, np.longdouble, np.longdouble, (np.inf, -np.inf)),
    ],
)
def test_dtypes_and_empty_segments(dtype, summed, mean, limits):
    x, ids = np.ones(200, dtype), np.ones(200, int)
    assert_array_equal(segment_sum(x, ids), np.array([0, 200], summed), strict=True)
    assert_array_equal(segment_mean(x, ids), np.array([np.nan, 1], mean), strict=True)
    for function, limit in zip((segment_min, segment_max), limits):
        assert_array_equal(function(x, ids), np.array([limit, 1], dtype), strict=True)


def test_logsumexp_neither_overflows_nor_loses_a_small_term():
    got = segment_logsumexp([1e300, 1e300, 0, -40, -1e300], [0, 0, 1, 1, 2])
    assert_allclose(got, [1e300, math.exp(-40), -1e300], rtol=1e-15)


def test_ids_of_any_shape_and_integer_type():
    assert_array_equal(segment_sum(np.ones((2, 2, 3)), np.uint8([[0, 1], [1, 1]])), [[1] * 3, [3] * 3])
    assert_array_equal(segment_sum(5.0, 1), [0, 5])
    assert segment_sum([], []).shape == segment_sum([1.0], [-5]).shape == (0,)


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        (([1.0], [0.5]), TypeError, "segment_ids must hold integers"),
        ((["a"], [0]), TypeError, "dtype <U1"),
        (([1.0, 2.0], [0]), ValueError, "must begin with"),
        (([1.0], [0], -1), ValueError, "num_segments must be at least 0"),
        (([1.0], [0], 0), IndexError, "holds 0"),
        (([1.0], np.uint64([2**64 - 1]), 3), IndexError, f"holds {2**64 - 1}, but num_segments is 3"),
        (([1.0], np.uint64([2**64 - 1])), ValueError, "too large"),
        (([1.0], [2**45]), MemoryError, "allocate"),
        ((np.ma.ones(1), [0]), TypeError, "masked"),
    ],
)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_errors(function, args, error, message):
    with pytest.raises(error, match=message):
        function(*args)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_dropped_rows_and_unused_segments_get_no_gradient(function):
    x = np.array([1.0, 2.0, np.nan, np.inf, np.nan, -np.inf])
    first = lambda x: function(x, [0, 0, -1, 1, 2, 3], 5)[0]  # noqa: E731
    assert_array_equal(nbops.grad(first)(x)[2:], 0)
    assert np.isfinite(nbops.hessian(first)(x)).all()


def test_gradients_at_ties_and_infinities():
    def gradient(function, x):
        return nbops.grad(lambda x: function(x, [0, 0, 0])[0])(np.array(x, float))

    assert_array_equal(gradient(segment_max, [2, 1, 2]), [0.5, 0, 0.5])
    assert_array_equal(gradient(segment_logsumexp, [1e300, -np.inf, 1e300]), [0.5, 0, 0.5])
    assert_array_equal(gradient(segment_logsumexp, [np.inf, 1, np.inf]), [0.5, 0, 0.5])
    assert_array_equal(gradient(segment_logsumexp, [-np.inf] * 3), [0, 0, 0])


def test_the_softmax_of_more_terms_than_float16_can_count():
    gradient = nbops.grad(lambda x: segment_logsumexp(x, np.zeros(x.size, int))[0])(np.zeros(70_000, "f2"))
    assert_array_equal(gradient, np.float16(1 / 70_000))
