"""The scans, repeat and its adjoint, and tile."""

import numpy as np
import pytest

import nbops
import nbops.numpy as nnp
from nbops._core import as_array
from nbops._gpu.scan import prefix_sums
from tests.gpu.devices import HARDWARE, assert_same, large, to_device
from tests.gpu.parity import check_error

LENGTHS = (2, 127, 128, 129, 1025, 100_003, large(3_000_001))
DTYPES = (np.float64, np.float32, np.complex128, np.int16, bool) if HARDWARE else (np.float64, np.float32)


def adopted(x):
    return as_array(to_device(x), "x")


def check(x, counts, axis=None):
    expected = np.repeat(x, np.asarray(counts, np.int64), axis)
    assert_same(nnp.repeat(to_device(x), to_device(counts), axis), expected, 0)


def values(shape, dtype=np.float64):
    return np.random.default_rng(0).integers(0, 2 if dtype is bool else 30_000, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.uint64, np.uint8, bool])
@pytest.mark.parametrize("length", [0, 1, *LENGTHS])
def test_prefix_sums(length, dtype):
    counts = np.random.default_rng(0).integers(0, 200, length).astype(dtype)
    splits, total = prefix_sums(adopted(counts))
    assert splits.dtype == np.int64
    np.testing.assert_array_equal(splits.to_host(), [0, *np.cumsum(counts, dtype=np.int64)])
    assert total == counts.sum()


HOSTILE = [
    np.array([-1, -1, 2]),
    np.array([3, 0, -1], np.int32),
    np.array([2**62] * 4),
    np.array([2**63 - 1, 2**63 - 1, 5]),
    np.array([2**51, 2**51, 0]),
    np.array([1, 2**64 - 1, 1], np.uint64),
    np.array([5, -(2**63), -(2**63)]),
]


@pytest.mark.parametrize("counts", [*HOSTILE, np.array([-1]), np.array(2**62)], ids=str)
def test_hostile_counts_raise_as_on_the_host(counts):
    x = np.ones(max(counts.size, 3))
    check_error(ValueError, nnp.repeat, x, counts)


def test_counts_of_the_wrong_form():
    x = to_device(np.ones(3))
    with pytest.raises(ValueError, match="2 counts, but the axis has length 3"):
        nnp.repeat(x, to_device(np.array([1, 2])))
    with pytest.raises(TypeError, match="must hold integers"):
        nnp.repeat(x, to_device(np.ones(3)))


def test_a_result_beyond_memory_raises():
    with pytest.raises(MemoryError):
        nnp.repeat(to_device(np.ones(2)), to_device(np.array([2**50, 1])))
    with pytest.raises(ValueError, match="too large"):
        nnp.tile(to_device(np.ones(2)), (2**40, 2**40))


def test_unsigned_counts():
    check(np.array([1, 2, 3, 4]), np.uint64([1, 0, 0, 2]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", LENGTHS)
def test_short_runs(length, dtype):
    check(values(length, dtype), np.random.default_rng(1).integers(0, 8, length))


@pytest.mark.parametrize("count", [1023, 1024, large(3_000_000)])
@pytest.mark.parametrize("length", LENGTHS[-2:])
def test_one_long_run_among_empty_ones(length, count):
    counts = np.zeros(length, np.int64)
    counts[length // 2], counts[-1] = count, 1
    check(values(length), counts)


@pytest.mark.parametrize("count", [0, 64, 65, 600, 1023])
def test_full_tiles(count):
    check(values(130), np.full(130, count))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((5, 3), 0),
        ((5, 3), 1),
        ((2, 4, 70), 1),
        ((0, 3), 1),
        ((3, 0), 0),
        ((large(100_000), 3), 1),
        ((large(30_000), 32), 0),
        ((7, 5000, 5), 1),
        ((3, large(200_001)), 0),
    ],
)
def test_along_an_axis(shape, axis, dtype):
    x = values(shape, dtype)
    check(x, np.random.default_rng(1).integers(0, 4, shape[axis]), axis)
    check(x, 3, axis)


def test_bits_survive():
    x = np.array([np.nan, -0.0, np.inf, 1e-40], np.float32)
    got = nnp.repeat(adopted(x), [2, 1, 0, 3]).to_host()
    assert got.tobytes() == np.repeat(x, [2, 1, 0, 3]).tobytes()


def test_views_that_are_strided_or_not_aligned_to_a_word():
    x = values(13, np.float32)
    for view in (lambda x: x[1:].reshape(6, 2), lambda x: x[::-2], lambda x: x[:12].reshape(3, 4).T):
        np.testing.assert_array_equal(nnp.repeat(view(adopted(x)), 2, 0).to_host(), view(x).repeat(2, 0))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "reps"),
    [
        ((), 3),
        ((3,), 1),
        ((3,), (1, 1)),
        ((2, 3), (2, 1)),
        ((2, 3), (2, 3, 2)),
        ((2, 3), (0, 2)),
        ((2, 3), 2),
        ((501, 499), (3, 4)),
        ((3,), large(1_000_000)),
    ],
)
def test_tile(shape, reps, dtype):
    x = np.asarray(values(shape, dtype))
    assert_same(nnp.tile(to_device(x), reps), np.tile(x, reps), 0)


@pytest.mark.parametrize("dtype", [np.float64, np.complex64, *[np.float32, np.float16] * HARDWARE])
@pytest.mark.parametrize(
    ("shape", "axis"), [((7,), 0), ((2, 3, 2), 1), ((large(100_000),), 0), ((30, 200, 33), 1)]
)
def test_gradient(shape, axis, dtype):
    rng = np.random.default_rng(0)
    x = np.ones(shape, dtype)
    for counts in rng.integers(0, 9, shape[axis]), 3, 0:
        g = rng.normal(size=np.repeat(x, counts, axis).shape).astype(dtype)

        def gradient(x, counts, g):
            return nbops.vjp(lambda x: nnp.repeat(x, counts, axis), x)[1](g)

        assert_same(gradient(*to_device((x, counts, g))), gradient(x, counts, g), 4)
