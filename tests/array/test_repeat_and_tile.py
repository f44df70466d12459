import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose, assert_array_equal

import nbops
import nbops.numpy as nnp
from nbops._array.manipulation import repeat as repeat_module
from nbops._array.manipulation import tile as tile_module
from nbops.testing import check_grads

DTYPES = ["?", "i2", "f4", ">f8", "c16", "S3", "U11", "M8[s]", "i1,f8", "O", np.dtypes.StringDType()]
SHAPES = hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=6)


@pytest.fixture(scope="module", autouse=True)
def kernels_at_every_size():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(repeat_module, "_THREADED_BYTES", 1)
        patch.setattr(tile_module, "_SCRATCH_BYTES", 64)
        yield


def numbered(shape, dtype):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def assert_as_numpy(name, *args):
    try:
        expected = getattr(np, name)(*args)
    except (ValueError, TypeError) as error:
        with pytest.raises(type(error)):
            getattr(nnp, name)(*args)
        return
    got = getattr(nnp, name)(*args)
    assert_array_equal(got, expected, strict=True)
    assert not np.shares_memory(got, args[0])


@given(SHAPES, st.sampled_from(DTYPES), st.none() | st.integers(-4, 3), st.data())
def test_repeat_is_numpys(shape, dtype, axis, data):
    x = numbered(shape, dtype)
    length = shape[axis] if axis is not None and -x.ndim <= axis < x.ndim else x.size
    count = st.integers(0, 3) | st.integers(0, 80)
    fitting = st.lists(count, min_size=length, max_size=length)
    counts = data.draw(fitting | count | st.lists(st.integers(-1, 2), max_size=3))
    assert_as_numpy("repeat", x, counts, axis)


@given(SHAPES, st.sampled_from(DTYPES), st.integers(0, 40) | st.lists(st.integers(0, 4), max_size=4))
def test_tile_is_numpys(shape, dtype, reps):
    assert_as_numpy("tile", numbered(shape, dtype).T, reps)


@pytest.mark.parametrize(
    "counts", [2.9, [1.0, 2.0, 0.0], np.float64([1, 2, 0]), [[1, 2, 3]], [True, False, True]]
)
def test_odd_counts_are_treated_as_numpy_treats_them(counts):
    assert_as_numpy("repeat", np.arange(3), counts)


@pytest.mark.parametrize("dtype", ["u1", "f8", "S3", "S40"])
@pytest.mark.parametrize("shape", [(300_000,), (70, 5000)])
def test_threads_start_anywhere_among_uneven_counts(dtype, shape):
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 6, shape[-1])
    counts[[0, 2500, -1]], counts[1000:2400] = (0, 4000, 70), 0
    x = rng.integers(0, 200, shape).astype(dtype)
    assert_array_equal(nnp.repeat(x, counts, -1), np.repeat(x, counts, -1))


@pytest.mark.parametrize("inner", [(), (3,), (19,)])
def test_gradient_of_repeat_adds_up_each_run(inner):
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 20, 5000)
    x = np.zeros((9, 5000, *inner))
    out, pullback = nbops.vjp(lambda x: np.repeat(x, counts, 1), x)
    g = rng.integers(-9, 9, out.shape).astype(float)
    totals = np.cumulative_sum(g, axis=1, include_initial=True)[
        :, np.cumulative_sum(counts, include_initial=True)
    ]
    assert_array_equal(pullback(g)[0], np.diff(totals, axis=1))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("spread", [lambda x: np.repeat(x, 50_000, 0), lambda x: np.tile(x, (50_000, 1))])
def test_gradients_lose_nothing_to_long_sums(spread, dtype):
    out, pullback = nbops.vjp(spread, np.ones((1, 2), dtype))
    (gradient,) = pullback(np.full(out.shape, 0.1, dtype))
    assert_allclose(gradient, 50_000 * float(dtype(0.1)), rtol=np.finfo(dtype).eps)


def test_gradients_of_scalars_and_flattened_arrays():
    check_grads(lambda x: np.repeat(x, 3) ** 2, (np.float64(1.5),), 2)
    check_grads(lambda x: np.tile(x, (2, 2)) ** 2, (np.float64(1.5),), 2)
    check_grads(lambda x: x.repeat([1, 0, 2, 3]) ** 2, (np.arange(4.0).reshape(2, 2),), 2)


def test_unsigned_counts():
    assert_array_equal(nnp.repeat([1, 2, 3, 4], np.uint64([1, 0, 0, 2])), [1, 4, 4])


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([-1, -1, 2, 1], "negative, but holds -1"),
        ([2**62] * 4, "too many"),
        (2**62, "too many"),
        (2**70, "too many"),
        ([2**70, 1, 1, 1], "too large"),
        (np.uint64([2**64 - 1, 2, 0, 0]), "too many"),
        ([1, 2], "2 counts, but the axis has length 4"),
    ],
)
@pytest.mark.parametrize("x", [np.ones(4), np.ones(4, object), np.ma.ones(4)])
def test_hostile_counts_raise(x, counts, message):
    with pytest.raises(ValueError, match=message):
        nnp.repeat(x, counts)


@pytest.mark.parametrize("reps", [-1, (2**62, 4), (2**32, 2**32), 2**45, 2**70])
def test_hostile_reps_raise(reps):
    with pytest.raises((ValueError, MemoryError)):
        nnp.tile(np.ones(4), reps)


def test_empty_results_take_no_time_however_long():
    assert nnp.repeat(np.ones((4, 0)), 2**45, 0).shape == (2**47, 0)
    assert nnp.tile(np.ones((4, 0)), (2**45, 1)).shape == (2**47, 0)


def test_masked_arrays_keep_their_masks():
    x = np.ma.array([1, 2], mask=[True, False])
    assert nnp.repeat(x, np.uint64([2, 1])).tolist() == [None, None, 2]
    assert nnp.tile(x, 2).tolist() == [None, 2, None, 2]


def test_tile_builds_no_large_intermediate(monkeypatch):
    monkeypatch.setattr(tile_module, "_SCRATCH_BYTES", 100_000)
    x = np.ones((50, 1000, 2))
    nnp.tile(x, (2, 2, 2))
    tracemalloc.start()
    out = nnp.tile(x, (2, 2, 2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * out.nbytes


def test_counts_that_are_not_numbers():
    with pytest.raises(TypeError, match="repeats must hold integers, not None"):
        nnp.repeat([1, 2], None)
    with pytest.raises(ValueError, match="repeats must hold integers, not NaN"):
        nnp.repeat([1, 2], pd.Series([1, np.nan]))


def test_the_gradient_of_a_long_but_empty_result():
    assert nbops.grad(lambda x: nnp.repeat(x, 10**12, 0).sum())(np.ones((2, 0))).shape == (2, 0)
