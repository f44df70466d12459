"""sequence_mask, cast_exact, gather_nd, scatter_nd, top_k and invert_permutation."""

import numpy as np
import pytest

from nbops import indexing
from tests.gpu.devices import HARDWARE, assert_same, to_device

MANY = 1_000_003 if HARDWARE else 9


def check(function, *args, **kwargs):
    assert_same(function(*to_device(args), **kwargs), function(*args, **kwargs), 0)


def check_error(kind, function, *args, **kwargs):
    with pytest.raises(kind) as expected:
        function(*args, **kwargs)
    with pytest.raises(kind) as got:
        function(*to_device(args), **kwargs)
    assert str(got.value) == str(expected.value)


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
