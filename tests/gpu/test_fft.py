"""The real inverse transform, whose input need not be Hermitian. The emulator is held to cuFFT."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbops
from nbops._array import fft
from nbops._core import as_array
from nbops._gpu import hand_back
from tests.gpu.devices import assert_same, to_device, to_host

REAL = np.random.default_rng(0).normal(size=(2, 4, 3, 5))
SPECTRUM = REAL[0] + 1j * REAL[1]


@pytest.mark.parametrize("x", [SPECTRUM, SPECTRUM.astype(np.complex64), REAL[0]], ids=lambda x: x.dtype.name)
@pytest.mark.parametrize("axes", [(2,), (0,), (0, 2), (2, 0, 1)], ids=str)
def test_any_spectrum_gives_numpys_result(x, axes):
    there = to_device(x)
    for n, norm in zip([1, 2, 3, 4, 6, 8, 9, 12], ["backward", "ortho", "forward"] * 3):
        s = (5, 2)[: len(axes) - 1] + (n,)
        got = fft.irfftn(as_array(there, "x"), s, axes, norm)
        assert_same(hand_back(got), np.fft.irfftn(x, s, axes, norm))
    assert_array_equal(*to_host(there), x)


def test_two_orders_of_derivatives_through_both_real_transforms():
    def loss(x):
        return (np.fft.irfft2(np.fft.rfft2(x) * SPECTRUM[0, :, :3], (3, 4)) ** 3).sum()

    second = nbops.grad(lambda x: (nbops.grad(loss)(x) ** 2).sum())
    assert_same(second(to_device(REAL[0, 0, :, :4])), second(REAL[0, 0, :, :4]), 64)
