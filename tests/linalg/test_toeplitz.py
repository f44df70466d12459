"""Toeplitz and circulant matrices written out, and products with them."""

import math

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nbops
from nbops.linalg import circulant, matmul_toeplitz, toeplitz
from nbops.linalg._toeplitz import convolution
from tests.cases.structured import dense_toeplitz

DTYPES = ["?", "i1", "f2", ">i4", "u8", "c16", "g", "U3", "S5", "M8[s]", "O", "T", "i2,f8", "i4,O"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_is_moved(dtype):
    c, r = np.arange(140).reshape(2, 70).astype(dtype), np.arange(30, 97).astype(dtype)
    out = toeplitz(c, r)
    assert out.dtype == np.result_type(c)
    assert_array_equal(out, dense_toeplitz(c, r))
    assert_array_equal(circulant(r), r[np.subtract.outer(np.arange(67), np.arange(67))])


def test_the_default_row_conjugates_the_objects_that_can_be():
    assert toeplitz(np.array([None, 2j, "a"], object))[0].tolist() == [None, -2j, "a"]


def test_special_values_stay_in_place():
    out = toeplitz([np.nan, np.inf, -0.0], [np.nan, 2, 3])
    assert_array_equal(out, [[np.nan, 2, 3], [np.inf, np.nan, 2], [0, np.inf, np.nan]])
    assert np.signbit(out[2, 0])


@given(st.integers(0, 40), st.integers(0, 40), st.sampled_from([1.0, 1 + 2j]))
def test_any_shape_and_its_gradient(m, n, unit):
    rng = np.random.default_rng(0)
    c, r, g = (unit * rng.integers(-9, 9, shape) for shape in ((2, m), (2, n), (2, m, n)))
    out, pullback = nbops.vjp(toeplitz, c, r)
    assert_array_equal(out, dense_toeplitz(c, r))
    g_c, g_r = pullback(g)
    assert_array_equal(g_c.T.reshape(m, 2), np.reshape([np.trace(g, -i, 1, 2) for i in range(m)], (m, 2)))
    assert_array_equal(
        g_r.T.reshape(n, 2), np.reshape([np.trace(g, j, 1, 2) * (j > 0) for j in range(n)], (n, 2))
    )


def test_scalars_and_the_default_row_are_scipys():
    assert_array_equal(toeplitz(3), [[3]])
    assert_array_equal(toeplitz(1, [5, 2]), [[1, 2]])
    assert_array_equal(circulant(3), [[3]])
    assert_array_equal(toeplitz([1j, 2 + 3j, 4]), scipy.linalg.toeplitz([1j, 2 + 3j, 4]))


def test_diagonals_are_summed_without_loss_and_keep_inf():
    g = np.random.default_rng(0).uniform(size=(2000, 2000))
    g[5, 2] = np.inf
    (gradient, _) = nbops.vjp(toeplitz, np.zeros(2000), np.zeros(2000))[1](g)
    assert_array_equal(gradient[:9], [math.fsum(np.diagonal(g, -i)) for i in range(9)])


def test_bad_input():
    with pytest.raises(ValueError, match=r"\(2, 4\) and \(3, 4\)"):
        toeplitz(np.ones((2, 4)), np.ones((3, 4)))
    with pytest.raises(TypeError, match="masked"):
        toeplitz(np.ma.masked_equal([1, 2], 2))
    with pytest.raises((MemoryError, ValueError)):
        toeplitz(np.ones(10**7))
    with pytest.raises(ValueError, match=r"x of shape \(3,\).*not \(2,\)"):
        matmul_toeplitz(([1, 2], [1, 2, 3]), [1, 2])
    with pytest.raises(ValueError, match=r"must be \(c, r\), not 3 items"):
        matmul_toeplitz((1, 2, 3), [1, 2, 3])
    with pytest.raises(ValueError, match="x must not contain infs"):
        matmul_toeplitz([1, 2], [1, np.inf], check_finite=True)


@pytest.mark.parametrize(("m", "n"), [(1, 1), (3, 0), (0, 3), (5, 7), (300, 1), (129, 200), (257, 128)])
def test_rectangular_products(m, n):
    rng = np.random.default_rng(0)
    c, r, x = rng.integers(9, size=m), rng.integers(9, size=n), rng.normal(size=(n, 2)) * (1 + 1j)
    assert_allclose(matmul_toeplitz((c, r), x, workers=2), dense_toeplitz(c, r) @ x, atol=1e-12)


LAG = np.arange(3000)
#: Signals of one sign, so that NumPy's direct sums are right in each element.
SIGNALS = {
    "steady": 2 + np.sin(LAG**2),
    "narrow": np.pad([1.0, 2, 3], (0, len(LAG) - 3)),
    "decaying": 0.97**LAG,
    "growing": 1.05**LAG,
    "power law": (1.0 + LAG) ** -4,
    "bump": np.exp(-(((LAG - 1000) / 120) ** 2)),
    "outlier": 1 + 1e20 * (LAG == 1700),
    "every other": 1.0 * (LAG % 2),
}


@pytest.mark.parametrize("first", SIGNALS)
@pytest.mark.parametrize("direct_products", [16, 1024])
def test_each_element_of_a_widely_scaled_product_and_its_gradients(first, direct_products, monkeypatch):
    monkeypatch.setattr(convolution, "_DIRECT_PRODUCTS", direct_products)
    n, c, x = len(LAG), SIGNALS[first], np.column_stack(list(SIGNALS.values()))
    y, pullback = nbops.vjp(lambda c, x: matmul_toeplitz((c, np.zeros(n)), x), c, x)
    expected = np.column_stack([np.convolve(c, column)[:n] for column in x.T])
    assert_allclose(y, expected, rtol=1e-9)
    g = np.zeros_like(x)
    g[::-1, 2] = c
    of_c, of_x = pullback(g)
    assert_allclose(of_c[::-1], expected[:, 2], rtol=1e-9)
    assert_allclose(of_x[::-1], np.convolve(c, c)[:n, None] * (np.arange(len(SIGNALS)) == 2), rtol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, complex])
def test_a_banded_product_keeps_its_zeros_and_small_elements(dtype):
    unit = dtype(1 + 1j if np.dtype(dtype).kind == "c" else 1)
    c, x = unit * SIGNALS["narrow"][:300].astype(dtype), (0.8 ** LAG[:300] * (LAG[:300] < 250)).astype(dtype)
    expected = dense_toeplitz(c).astype(complex) @ x
    assert_allclose(matmul_toeplitz(c, x), expected, rtol=np.finfo(dtype).eps ** 0.35)
