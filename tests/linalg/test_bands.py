"""band_part, set_diag and eye."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import nbops
from nbops.linalg import band_part, eye, set_diag

LENGTHS, WIDTHS = st.integers(0, 6), st.integers(-1, 7)


@given(LENGTHS, LENGTHS, WIDTHS, WIDTHS)
def test_any_shape(m, n, lower, upper):
    a = np.arange(1, 2 * m * n + 1, dtype=np.int8).reshape(2, m, n)
    expected = np.triu(np.tril(a, n if upper < 0 else upper), -m if lower < 0 else -lower)
    assert_array_equal(band_part(a, lower, upper), expected, strict=True)
    assert_array_equal(eye(m, n, 2, np.int8), np.stack([np.eye(m, n, dtype=np.int8)] * 2), strict=True)
    expected, diag = a.copy(), -np.arange(min(m, n), dtype=np.int8)
    expected[:, range(len(diag)), range(len(diag))] = diag
    assert_array_equal(set_diag(a, diag), expected, strict=True)


def test_what_is_dropped_leaves_no_trace():
    a = np.array([[1, np.nan], [np.inf, 2]])
    assert_array_equal(band_part(a, 0, 0), [[1, 0], [0, 2]])
    assert_array_equal(nbops.grad(lambda a: (band_part(a, 0, 0) ** 2).sum())(a), [[2, 0], [0, 4]])


def test_dtypes():
    letters = np.array([["a", "b"], ["c", "d"]])
    assert_array_equal(band_part(letters, 0, 2**62), [["a", "b"], ["", "d"]])
    assert_array_equal(set_diag(letters, ["xy", "z"]), [["xy", "b"], ["c", "z"]])
    assert set_diag(np.ones((2, 2), np.float32), 0.5).dtype == np.float32
    assert_array_equal(set_diag(np.ones((1, 2), int), 0.5), [[0.5, 1]])
    with pytest.raises(OverflowError, match="300"):
        set_diag(np.ones((2, 2), np.int8), 300)


def test_bad_input():
    with pytest.raises(ValueError, match="lower must be at least -1, not -2"):
        band_part(np.eye(2), -2, 0)
    with pytest.raises(TypeError, match="upper must be an integer"):
        band_part(np.eye(2), 0, 1.0)
    with pytest.raises(ValueError, match=r"not \(3,\)"):
        band_part(np.ones(3), 0, 0)
    with pytest.raises(ValueError, match=r"diag of shape \(..., 2\)"):
        set_diag(np.ones((2, 3)), [1, 2, 3])
    with pytest.raises(ValueError, match="batch_shape must be at least 0, not -1"):
        eye(2, batch_shape=(-1,))
    with pytest.raises((MemoryError, ValueError)):
        eye(2**40)
