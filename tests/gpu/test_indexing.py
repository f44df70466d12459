"""sequence_mask, cast_exact, gather_nd, scatter_nd, top_k and invert_permutation."""

import numpy as np
import pytest

from nbops import indexing
from tests.gpu.devices import HARDWARE, large
from tests.gpu.parity import check, check_error

MANY = large(1_000_003)


@pytest.mark.parametrize("dtype", [bool, np.int16, np.float16, np.float32, np.float64, np.complex128])
@pytest.mark.parametrize("maxlen", [None, 0, 1, 3, 8, 21])
def test_sequence_mask(maxlen, dtype):
    lengths = np.random.default_rng(0).integers(-2, 24, MANY)
    check(indexing.sequence_mask, lengths, maxlen, dtype)


@pytest.mark.parametrize(
    "lengths", [np.array([2**63 - 1, -(2**63), 2]), np.array(2), np.uint8([[1], [9]]), np.array([2.0, 0])]
)
def test_lengths_of_any_form(lengths):
    check(indexing.sequence_mask, lengths, 5)


def test_hostile_lengths():
    for lengths in [3e307], [1.5], [np.nan], [2**62] * 3:
        check_error(ValueError, indexing.sequence_mask, np.array(lengths))
    check(indexing.sequence_mask, np.array([-3]))
    check(indexing.sequence_mask, np.zeros(0, int))


@pytest.mark.parametrize(
    ("good", "bad", "source", "dtype"),
    [
        (-32768, 32768, np.int64, np.int16),
        (2**24, 2**24 + 1, np.int64, np.float32),
        (2**62, 2**63 - 1, np.int64, np.float32),
        (1, 2, np.int64, bool),
        (-(2.0**63), 2.0**63, np.float64, np.int64),
        (3, np.nan, np.float64, np.int64),
        (0, 1e-40, np.float32, np.int64),
        (np.nan, 0.1, np.float64, np.float32),
        (2.0**-140, 1e300, np.float64, np.float32),
        (np.inf, 0.1, np.float64, np.float16),
        (2, 2 + 1j, np.complex128, np.float32),
        (0.5j, 0.1j, np.complex128, np.complex64),
    ],
)
def test_cast_exact(good, bad, source, dtype):
    x = np.full((MANY, 2), good, source)
    check(indexing.cast_exact, x, dtype)
    x[MANY // 2 :, 1] = bad
    check_error(ValueError, indexing.cast_exact, x, dtype)
    check_error(ValueError, indexing.cast_exact, np.array(bad, source), dtype)


def test_cast_to_nonnegative():
    check_error(ValueError, indexing.cast_exact, np.array([1.0, -1]), np.int64, nonnegative=True)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128, *[bool, np.int16] * HARDWARE])
@pytest.mark.parametrize(
    ("shape", "tuples", "batch_dims"),
    [
        ((4, 5), (MANY, 2), 0),
        ((4, 5, 3), (4, 6, 1), 1),
        ((4, 5), (2,), 0),
        ((4, 2), (3, 0), 0),
        ((4, 0), (3, 1), 0),
    ],
)
def test_gather_nd(shape, tuples, batch_dims, dtype):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 9, shape).astype(dtype)
    check(indexing.gather_nd, x, rng.integers(-4, 4, tuples), batch_dims)


@pytest.mark.parametrize(
    "dtype", [np.float64, np.int64, *[bool, np.int8, np.uint16, np.complex64] * HARDWARE]
)
def test_scatter_nd(dtype):
    rng = np.random.default_rng(0)
    indices = rng.integers(-4, 4, (MANY, 2))
    check(indexing.scatter_nd, indices, rng.integers(0, 9, (MANY, 3)).astype(dtype), (4, 5, 3))
    check(indexing.scatter_nd, indices, np.ones((), dtype), (4, 5))


@pytest.mark.parametrize("index", [np.int64(5), np.int64(-6), np.int64(-(2**63)), np.uint64(2**64 - 1)])
def test_an_index_out_of_range(index):
    indices = np.zeros((MANY, 2), index.dtype)
    indices[-2, 1] = index
    check_error(IndexError, indexing.gather_nd, np.ones((4, 5)), indices)
    check_error(IndexError, indexing.scatter_nd, indices, np.ones(MANY), (4, 5))


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(
    "dtype", [np.float64, np.float32, *[np.float16, np.int32, np.uint64, bool] * HARDWARE]
)
def test_top_k_with_ties_and_nan(dtype, largest):
    x = np.random.default_rng(0).integers(-3, 3, (3, 5000)).astype(dtype)
    if x.dtype.kind == "f":
        x[0, ::4], x[1, ::3], x[2, 5], x[2, 1] = np.nan, -0.0, np.inf, -np.nan
    for k, axis in (0, 1), (4, 1), (x.shape[1], 1), (2, 0):
        check(indexing.top_k, x, k, axis, largest)
    check_error(ValueError, indexing.top_k, x, 4, 0)


def test_invert_permutation():
    perm = np.argsort(np.random.default_rng(0).random((2, MANY)))
    check(indexing.invert_permutation, perm)
    check(indexing.invert_permutation, perm.astype(np.uint32))
    for wrong in perm[1, 0], MANY, -1:
        perm[1, 3] = wrong
        check_error(ValueError, indexing.invert_permutation, perm)
