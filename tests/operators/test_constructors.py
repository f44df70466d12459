"""What is particular to each operator."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nbops.operators import (
    Circulant,
    Dense,
    Diagonal,
    Permutation,
    Toeplitz,
    Tridiagonal,
    exponential_power_kernel,
)
from nbops.testing import check_grads


def test_toeplitz_takes_its_diagonal_from_the_column():
    assert_array_equal(Toeplitz([1j, 2j]).to_dense(), [[1j, -2j], [2j, 1j]])
    assert_array_equal(Toeplitz([1, 2], [np.nan, 3]).T.to_dense(), [[1, 2], [3, 1]])


@pytest.mark.parametrize("build", [Toeplitz, Circulant, Circulant.from_spectrum, Permutation])
def test_what_remembers_work_keeps_its_own_copy(build):
    values = np.array([3, 1, 2, 0], int if build is Permutation else float)
    operator = build(values)
    before = operator.to_dense()
    values[:] = 0
    assert_array_equal(operator.to_dense(), before)


def test_a_spectrum_is_used_as_given():
    spectrum = np.array([1, 1e-30, 1e-60, 1e-30])
    assert Circulant.from_spectrum(spectrum).dtype == np.complex128
    assert Circulant.from_spectrum(np.float32(spectrum)).dtype == np.complex64
    assert_allclose(Circulant.from_spectrum(spectrum, dtype=float).slogdet(), (1, -120 * np.log(10)))


def test_a_real_operator_from_a_complex_spectrum():
    kernel = np.random.default_rng(0).normal(size=(3, 4))
    operator = Circulant.from_spectrum(np.fft.fft2(kernel), 2, float)
    assert_allclose(operator.to_dense(), Circulant(kernel, 2).to_dense(), atol=1e-15)
    assert_allclose(operator.slogdet(), Circulant(kernel, 2).slogdet())
    check_grads(
        lambda s: Circulant.from_spectrum(s, 2, float).solve(np.arange(12)), (np.fft.fft2(kernel),), 2
    )


def test_tridiagonal_formats_ignore_what_is_unused():
    a = np.array([[1.0, 4, 0], [6, 2, 5], [0, 7, 3]])
    compact = np.array([[4, 5, np.nan], [1, 2, 3], [np.nan, 6, 7]])
    assert_array_equal(Tridiagonal.from_compact([compact]).to_dense(), [a])
    assert_array_equal(Tridiagonal.from_dense(np.where(a == 0, np.nan, a)).to_dense(), a)
    check_grads(lambda d: Tridiagonal.from_compact(d).solve([1, 2, 3]), (np.nan_to_num(compact),), order=2)
    check_grads(lambda a: Tridiagonal.from_dense(a).slogdet().logabsdet, (a,), order=2)


def test_a_permutation_only_moves_values():
    assert_array_equal(Permutation(np.uint8([2, 0, 1])) @ [np.nan, np.inf, 1], [1, np.nan, np.inf])


def test_a_rectangular_dense_operator():
    a = np.arange(6.0).reshape(2, 3)
    assert_array_equal(Dense(a).H @ [1, 1], [3, 5, 7])
    assert_array_equal(Dense(a).diagonal(), [0, 4])
    with pytest.raises(np.linalg.LinAlgError, match=r"square matrices, not the shape \(2, 3\)"):
        Dense(a).slogdet()


def test_repr():
    assert repr(Diagonal(np.ones((3, 2), "f4"))) == "<Diagonal operator of shape (3, 2, 2) and dtype float32>"


def test_exponential_power_kernel():
    assert_allclose(np.log(exponential_power_kernel(4, 1 / 3)), [0, -0.5, -2, -0.5])
    kernel = exponential_power_kernel((10, 1, 7), np.float32([0.2, 1, 0.1]), zero_inflation=0.15)
    assert (kernel.shape, kernel.dtype, kernel[0, 0, 0]) == ((10, 1, 7), np.float32, 1)
    assert np.linalg.eigvalsh(Circulant(kernel, 3).to_dense()).min() > 0
    check_grads(lambda scale, power: exponential_power_kernel((5, 4), scale, power), (0.3, 0.7), order=2)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: Toeplitz([1, 2], [1, 2, 3]), ValueError, r"\(2,\) and \(3,\)"),
        (lambda: Toeplitz(np.ones((2, 4)), np.ones((3, 4))), ValueError, "cannot broadcast"),
        (lambda: Toeplitz(1), ValueError, r"col .* not of shape \(\)"),
        (lambda: Circulant(np.ones((2, 2, 2, 2)), 4), ValueError, "1, 2 or 3, not 4"),
        (lambda: Circulant([1, 2], 2), ValueError, r"kernel .* not of shape \(2,\)"),
        (lambda: Circulant.from_spectrum([1, 2], dtype=int), TypeError, "not int"),
        (lambda: Permutation([0, 0, 1]), ValueError, "not a permutation"),
        (lambda: Permutation([0, 1], dtype=str), TypeError, "<U0"),
        (lambda: Tridiagonal([1, 1], [1, 1], [1]), ValueError, r"lower .* \(..., 1\) .* not \(2,\)"),
        (lambda: Tridiagonal.from_compact(np.ones((2, 5))), ValueError, r"not \(2, 5\)"),
        (lambda: Tridiagonal.from_dense(np.ones((2, 3))), ValueError, r"not \(2, 3\)"),
        (lambda: Diagonal(np.ones(2, np.float16)), TypeError, "float16"),
        (lambda: Dense(np.ma.masked_equal(np.eye(2), 0)), TypeError, "masked"),
        (lambda: exponential_power_kernel((4, 4), [1, 2, 3]), ValueError, r"length_scale .* \(3,\)"),
        (lambda: exponential_power_kernel((4, 0), 1), ValueError, "at least 1, not 0"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        call()
