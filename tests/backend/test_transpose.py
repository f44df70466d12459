import numpy as np
import pytest

from nbops._backend import kernel, simd
from nbops._backend.simd.transpose import copy_transposed


@kernel
def transpose_by_tiles(source, target):
    like = simd.registers(source, 1)
    (m, n), width = source.shape, simd.width(like)
    for i in range(0, m, width):
        for j in range(0, n, width):
            if i + width <= m and j + width <= n:
                copy_transposed(target, j * m + i, m, source, i * n + j, n, like)
            else:
                copy_transposed(target, j * m + i, m, source, i * n + j, n, like, m - i, n - j)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (16, 16), (17, 35)])
def test_whole_and_partial_tiles_transpose_a_matrix(shape, dtype):
    source = np.arange(np.prod(shape), dtype=dtype).reshape(shape)
    padded = np.full(source.size + 32, -1, dtype)
    transpose_by_tiles(source, padded[: source.size])
    np.testing.assert_array_equal(padded, [*source.T.flat, *[-1] * 32])
