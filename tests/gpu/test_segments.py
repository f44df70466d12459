"""The segment reductions."""

import math

import numpy as np
import pytest

import nbops
from nbops import indexing
from tests.gpu.devices import HARDWARE, large, to_device, to_host
from tests.gpu.parity import check, check_error

FUNCTIONS = [getattr(indexing, f"segment_{name}") for name in ("sum", "mean", "min", "max", "logsumexp")]
each_function = pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
LARGE = [
    ((large(10**6),), 1),
    ((large(10**6),), 1000),
    ((10**5,), 65_535),
    ((10**5,), 65_536),
    ((50,), 10**6),
    ((large(20_000), 33), 70),
]


@each_function
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(("shape", "segments"), [((70,), 2), *LARGE])
def test_sizes_and_orders(shape, segments, is_sorted, function):
    rng = np.random.default_rng(0)
    ids = rng.integers(-2, segments, shape[0])
    check(function, rng.uniform(1, 2, shape), np.sort(ids) if is_sorted else ids, segments, ulps=4)


@each_function
def test_nan_infinities_and_empty_segments(function):
    data = np.array([1, np.nan, 3, np.inf, 2, -np.inf, -np.inf, np.inf, -np.inf, np.nan, 0, -50])
    check(function, data, np.array([0, 0, 0, 2, 2, 3, 3, 4, 4, -1, 6, 6]), 8, ulps=2)


@each_function
@pytest.mark.parametrize("dtype", [np.float16, *[np.int64, bool, np.uint8, np.int32, np.uint64] * HARDWARE])
def test_dtypes(dtype, function):
    check(function, np.array([[1, 0], [0, 3], [2, 2]], dtype), np.array([2, 0, 2]), ulps=2)


def test_integers_are_exact_and_an_empty_segment_has_their_limit():
    data, ids = np.array([2**62 + 1, -3, 2]), np.array([0, 2, 2])
    check(indexing.segment_sum, data, ids)
    check(indexing.segment_max, data, ids)


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.uint64])
def test_ids_of_any_type_and_shape(dtype):
    check(indexing.segment_sum, np.arange(12.0).reshape(2, 3, 2), np.array([[2, 0, 2], [1, 1, 0]], dtype))


def test_nothing_to_reduce():
    check(indexing.segment_mean, np.ones((0, 2)), np.zeros(0, int), 3)
    check(indexing.segment_max, np.ones((2, 0)), np.array([1, 0]))
    check(indexing.segment_sum, np.ones(2), np.array([-1, -5]))
    check(nbops.grad(lambda x, ids: indexing.segment_sum(x, ids).sum()), np.ones(2), np.array([-1, -5]))


@pytest.mark.parametrize(
    "wrong", [np.int64(3), np.int64(2**16 + 1), np.int64(2**63 - 1), np.uint64(2**64 - 1)]
)
def test_an_id_that_is_too_large(wrong):
    check_error(IndexError, indexing.segment_sum, np.ones(3), np.array([0, wrong, 1], wrong.dtype), 3)


def test_too_many_segments():
    with pytest.raises(ValueError, match="too large"):
        indexing.segment_sum(to_device(np.ones(1)), [0], 2**62)


def test_ties_share_the_gradient():
    gradient = nbops.grad(lambda x, ids: indexing.segment_max(x, ids, 2).sum())
    check(gradient, np.array([2.0, 1, 2, 5, 7]), np.array([0, 0, 0, 1, -1]))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_long_sums_are_accurate_and_the_same_on_every_run(dtype):
    rng = np.random.default_rng(0)
    size = large(3_000_000)
    data, ids = rng.random(size).astype(dtype), rng.integers(0, 2, size)
    first, second = (to_host(indexing.segment_sum(*to_device((data, ids))))[0] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, [math.fsum(data[ids == i]) for i in (0, 1)], 2 * np.finfo(dtype).eps)
