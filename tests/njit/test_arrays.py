import itertools

import numpy as np
import pytest

import nbops.numpy as nnp
from nbops.indexing import (
    segment_logsumexp,
    segment_max,
    segment_mean,
    segment_min,
    segment_sum,
    sequence_mask,
)
from tests.njit.checks import agrees, fails_alike, is_refused

rng = np.random.default_rng(0)


def repeated(x, counts, axis):
    return nnp.repeat(x, counts, axis)


@pytest.mark.parametrize("shape", [(3, 4, 5), (2, 1, 2500), (0, 2, 3), (2, 0, 1)])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_repeat(shape, axis):
    x = rng.random(shape)
    for counts in (rng.integers(12, size=shape[axis]), np.array([3]), np.array([0])):
        agrees(repeated, x, counts, axis)


def test_bad_counts():
    x = np.ones((1, 2, 4))
    fails_alike(repeated, x, np.array([1, -2]), 1, match="holds -2")
    fails_alike(repeated, x, np.array([1, 2, 3]), 1, match="3 counts, but the axis has length 2")
    fails_alike(repeated, x, np.full(4, 2**62), 2, match="too many")
    fails_alike(repeated, x, np.array([2**51]), 2, match="too many")
    fails_alike(repeated, x, np.array([2**50]), 0)
    fails_alike(repeated, x, np.array([1]), 3, match="axis 3 is out of bounds")


def tiled(x, reps):
    return nnp.tile(x, reps)


@pytest.mark.parametrize("reps", [(1, 1, 1), (2, 3, 4), (1, 2, 1), (3, 1, 1), (2, 0, 2)])
@pytest.mark.parametrize("shape", [(2, 3), (4, 1), (0, 2)])
def test_tile(shape, reps):
    agrees(tiled, rng.random(shape), reps)


def test_bad_reps():
    for reps in ((1, -1, 1), (1, 1, 2**62), (2**30, 2**30, 2**30)):
        fails_alike(tiled, np.ones((2, 4)), reps)


def test_any_dtype_and_layout_is_moved():
    records = np.array([[(1, 0.5), (2, 1.5), (3, 2.5)]] * 2, "i1,f8")
    agrees(lambda x: (nnp.repeat(x.T, 2), nnp.tile([1.0, 2.0], 2)), records)


def statistics(x, axis, ddof):
    return (
        nnp.nansum(x, axis),
        nnp.nanprod(x, axis=axis),
        nnp.nanmean(x, axis, keepdims=True),
        nnp.nanvar(x, axis, ddof=ddof),
        nnp.nanstd(x, axis, None, None, ddof, False),
    )


def extremes(x, axis):
    return nnp.nanmin(x, axis), nnp.nanmax(x, axis=axis, keepdims=True)


def with_nans(shape):
    return np.where(rng.random(shape) < 0.3, np.nan, rng.uniform(0.5, 1.6, shape))


@pytest.mark.parametrize("shape", [(2, 3, 4), (1, 1, 1), (5, 200, 3), (2, 3, 40_000), (70, 2, 600)])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_reductions_along_an_axis_known_at_run_time(shape, axis):
    agrees(statistics, with_nans(shape), axis, 1)
    agrees(extremes, with_nans(shape), axis)


def test_reductions_along_several_axes():
    def total(x, axes):
        return nnp.nansum(x, axes)

    x = with_nans((2, 3, 4, 5, 2))
    for axes in itertools.combinations(range(-5, 0), 3):
        agrees(total, x, axes, ulps=2)
    fails_alike(total, x, (0, 1, -5), match="repeated")
    fails_alike(total, x, (0, 1, 5), match="axis 5 is out of bounds")


def test_empty_reductions():
    for axis in range(3):
        agrees(statistics, np.ones((2, 0, 3)), axis, 0)
    agrees(extremes, np.ones((2, 0, 3)), 0)
    fails_alike(extremes, np.ones((2, 0, 3)), 1, match="no extreme along axis 1")


def test_integers_are_exact_unless_floats_are_asked_for():
    def calls(x):
        return nnp.nansum(x, 0), nnp.nanmax(x), nnp.nansum(x, 0, np.float64, np.empty(2))

    agrees(calls, np.array([[2**60 + 1, 2], [1, -3]]))


def mask(lengths, maxlen):
    return sequence_mask(lengths), sequence_mask(lengths, maxlen, np.float32)


def test_sequence_mask():
    for shape, maxlen in itertools.product([(3, 4), (0, 2)], [0, 5, 70]):
        agrees(mask, rng.integers(-2, 90, shape), maxlen)
    fails_alike(mask, np.ones((1, 1), int), -1, match="maxlen must be at least 0")
    fails_alike(mask, np.ones((2, 2), int), 2**62, match="too large")


def test_lengths_may_be_whole_floats():
    def calls(lengths):
        return sequence_mask(lengths, 3)

    agrees(calls, np.array([0.0, 2.0]))
    for bad in (1.5, np.nan, np.inf):
        fails_alike(calls, np.array([bad]), match="whole numbers")


def summed(x, ids, segments):
    return segment_sum(x, ids), segment_sum(x, ids, segments)


@pytest.mark.parametrize(("rows", "inner"), [(0, 2), (5, 0), (300, 1), (300, 3), (40, 21)])
def test_segment_sum(rows, inner):
    x, ids = rng.normal(size=(rows, inner)), rng.integers(-1, 6, rows)
    agrees(summed, x, ids, 8)
    agrees(summed, x, np.sort(ids), 6)


def test_segment_sum_of_other_dtypes():
    def calls(z, ids):
        return segment_sum(z, ids), segment_sum(ids, ids, 3)

    z = rng.random((2, 6)).view(complex)
    agrees(calls, z, np.uint64([[0, 2, 2], [1, 0, 2]]))
    fails_alike(calls, z, np.uint64([[0, 2, 2], [1, 0, 2**64 - 1]]), match="too large")


def test_the_other_segment_ops():
    def calls(x, ids):
        return segment_mean(x, ids, 8), segment_min(x, ids), segment_max(x, ids), segment_logsumexp(x, ids)

    x, ids = 400 * rng.normal(size=(300, 9)), rng.choice([-1, 0, 1, 2, 4, 5], 300)
    x[0], x[1, :2], ids[:2] = np.nan, (np.inf, -np.inf), (1, 2)
    agrees(calls, x, ids)
    agrees(calls, x[:, :1].copy(), np.sort(ids))
    fails_alike(calls, x, ids + 3, match="holds 8, but num_segments is 8")


def test_the_least_of_booleans():
    agrees(lambda x, ids: segment_min(x, ids), np.array([True, False, True]), np.array([0, 0, 2]))


def test_bad_ids():
    for inner in (0, 1, 2):
        fails_alike(summed, np.ones((2, inner)), np.array([0, 3]), 3, match="holds 3, but num_segments is 3")
    fails_alike(summed, np.ones((2, 1)), np.array([0, 0]), 0, match="holds 0")
    fails_alike(summed, np.ones((2, 1)), np.array([0, 0]), -1, match="at least 0")
    fails_alike(summed, np.ones((2, 1)), np.array([0]), 1, match="must begin with")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, flag: nnp.nansum(x, keepdims=flag), "keepdims must be a constant"),
        (lambda x, flag: nnp.nansum(x, flag), "axis must be None, an integer"),
        (lambda x, flag: nnp.nansum(x, where=flag), "where, initial and mean are not supported"),
        (lambda x, flag: nnp.nansum(x, dtype=np.int8), "dtype must be float64"),
        (lambda x, flag: nnp.repeat(x, x), "repeats must hold integers"),
        (lambda x, flag: nnp.tile(x, np.arange(2)), "whose length is known"),
        (lambda x, flag: segment_sum(x, x), "segment_ids must hold integers"),
        (lambda x, flag: segment_max(x * 1j, (0, 0, 1)), "cannot take data of dtype complex128"),
    ],
)
def test_wrong_types(function, message):
    is_refused(function, np.ones(3), True, match=message)


def test_other_names_of_the_front_are_numpys():
    agrees(lambda x: nnp.sum(x) * nnp.pi + nnp.sqrt(x), np.arange(3.0))
