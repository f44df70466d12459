import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nbops import linalg

LAYOUTS = [lambda x: x, lambda x: x.mT.copy().mT, np.asfortranarray]


@pytest.fixture
def whole(normal):
    """Whole numbers, whose products are exact in any order."""
    return lambda *shape, dtype=np.float64: np.round(normal(*shape, dtype=dtype) * 4)


@pytest.mark.parametrize(
    "sides", [(1, 1, 1), (4, 4, 4), (3, 5, 1), (1, 9, 3), (5, 1, 7), (9, 17, 19), (33, 6, 16)]
)
def test_small_matrices_in_any_layout(whole, dtype, sides):
    m, k, n = sides
    a, b = whole(201, m, k, dtype=dtype), whole(201, k, n, dtype=dtype)
    for left in LAYOUTS:
        for right in LAYOUTS:
            assert_array_equal(linalg.matmul(left(a), right(b)), a @ b, strict=True)


@pytest.mark.parametrize("sides", [(2, 3, 4), (1, 70, 5), (5, 70, 1), (3, 70, 2), (2, 0, 2)])
@pytest.mark.parametrize(("left", "right"), [((210,), ()), ((), (210,)), ((15, 1), (14,)), ((7, 30), (30,))])
def test_batches_broadcast(whole, sides, left, right):
    m, k, n = sides
    a, b = whole(*left, m, k), whole(*right, k, n, dtype=np.float32)
    assert_array_equal(linalg.matmul(a, b), a @ b, strict=True)
    assert_array_equal(linalg.matmul(*linalg.broadcast_batch(a, b)), a @ b, strict=True)


def test_integers_and_booleans_keep_their_dtype():
    a = np.arange(1200).reshape(300, 2, 2)
    for x in (a, a > 600):
        assert_array_equal(linalg.matmul(x, x), x @ x, strict=True)


def test_a_nan_stays_in_its_row(whole):
    a, b = whole(300, 3, 3), whole(300, 3, 3)
    a[7, 2, 1] = np.nan
    assert np.argwhere(np.isnan(linalg.matmul(a, b))).tolist() == [[7, 2, 0], [7, 2, 1], [7, 2, 2]]


@pytest.mark.parametrize(
    ("left", "right"), [((64, 32, 1, 100), (32, 100, 100)), ((4096, 8, 1, 8), (8, 8, 8))]
)
@pytest.mark.parametrize("as_views", [False, True])
def test_a_broadcast_operand_is_not_copied(whole, left, right, as_views):
    a, b = whole(*left), whole(*right, dtype=np.float32 if as_views else np.float64)
    a, b = linalg.broadcast_batch(a, b) if as_views else (a, b)
    assert_array_equal(linalg.matmul(a, b), a @ b)
    tracemalloc.start()
    result = linalg.matmul(a, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.05 * result.nbytes + as_views * 8 * np.prod(right)


@pytest.mark.parametrize("count", [0, 3, 300])
def test_both_operands_repeat_along_one_axis(whole, count):
    a, b = np.broadcast_to(whole(2, 3), (count, 2, 3)), np.broadcast_to(whole(3, 4), (count, 3, 4))
    result = linalg.matmul(a, b)
    assert_array_equal(result, a @ b, strict=True)
    assert result.flags.writeable


def test_a_few_matrices_of_middling_size(whole):
    a, b = whole(17, 70, 131), whole(17, 131, 90)
    for layout in LAYOUTS:
        assert_array_equal(linalg.matmul(a, layout(b)), a @ b, strict=True)


@pytest.mark.parametrize(("sides", "dtype"), [((3, 3, 3), "f8"), ((5, 2, 1), "f4"), ((2, 4, 5), "f8")])
def test_many_tiny_matrices(whole, sides, dtype):
    m, k, n = sides
    a, b = (
        whole(101, 100, m, k, dtype=np.dtype(dtype).type),
        whole(101, 100, k, n, dtype=np.dtype(dtype).type),
    )
    for left, right in [(a, b), (a.mT.copy().mT, b), (a[:, :1], b[0]), (a, b[0, 0]), (a, b.mT.copy().mT)]:
        assert_array_equal(linalg.matmul(left, right), left @ right, strict=True)


def test_many_products_of_a_matrix_and_a_vector(whole):
    a, x = whole(150, 2, 70, 70), whole(150, 2, 70, 1, dtype=np.float32)
    assert_array_equal(linalg.matmul(a, x), a @ x, strict=True)
    assert_array_equal(linalg.matmul(x.mT, a), x.mT @ a, strict=True)
