"""Arrays of more than 2**32 elements: `make gpu-giant`. One at a time, they need 40 GB on the device."""

import cupy
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbops.numpy as nnp
from nbops import indexing, linalg, special

SIZE = 2**32 + 3


@pytest.fixture(autouse=True)
def empty_pool():
    cupy.get_default_memory_pool().free_all_blocks()


def zeros_ending_in_a_half():
    x = cupy.zeros(SIZE, np.float32)
    x[-1] = 0.5
    return x


def test_elementwise():
    assert_array_equal(special.erf(zeros_ending_in_a_half())[-2:].get(), special.erf(np.float32([0, 0.5])))


def test_reductions():
    x = zeros_ending_in_a_half()
    assert [nnp.nansum(x).item(), nnp.nanmax(x).item()] == [0.5, 0.5]


def test_repeat():
    counts = [2**31, 2**31 + 5, 2]
    out = nnp.repeat(cupy.asarray(np.uint8([1, 2, 3])), counts)
    assert out.size == sum(counts)
    assert [out[i].item() for i in (0, 2**31 - 1, 2**31, -3, -2, -1)] == [1, 1, 2, 2, 3, 3]


def test_sequence_mask():
    out = indexing.sequence_mask(cupy.asarray([SIZE - 2]), SIZE)
    assert out[0, -3:].tolist() == [True, False, False]


def test_toeplitz():
    c = np.random.default_rng(0).integers(0, 99, 70_001, np.int8)
    assert_array_equal(linalg.toeplitz(cupy.asarray(c))[-1].get(), c[::-1])
