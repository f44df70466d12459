"""Large inputs that the loops cannot read in place: the same results, and no full copy."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbops.numpy as nnp
from nbops import indexing

LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: x[::-1],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
}


@pytest.fixture(params=LAYOUTS)
def laid_out(request):
    def make(*shape):
        """Small whole numbers, which give ties and exact sums."""
        return LAYOUTS[request.param](np.random.default_rng(0).integers(1, 1000, shape).astype(float))

    return make


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((300_001,), (0,)),
        ((100_001, 3), (0,)),
        ((100_001, 3), (1,)),
        ((130, 2501), (0,)),
        ((2, 150_001), (1,)),
        ((2, 150_001), ()),
        ((67, 65, 71), (0, 2)),
        ((67, 65, 71), (1,)),
        ((13, 12, 11, 14, 15), (0, 2, 4)),
    ],
)
def test_reductions(laid_out, shape, axes):
    x, weights = laid_out(*shape), np.arange(1.0, 1 + np.prod(shape)).reshape(shape) % 7 + 1
    shared = weights[tuple(slice(None) if i in axes else 0 for i in range(len(shape)))]
    for name in ("nanmean", "nanvar", "nanmax"):
        assert_allclose(getattr(nnp, name)(x, axes), getattr(np, name)(x, axes), rtol=1e-10, strict=True)
    for w in (weights, shared):
        for ours, theirs in zip(*(module.average(x, axes, w, True) for module in (nnp, np))):
            assert_allclose(ours, theirs, rtol=1e-15, strict=True)


def test_an_empty_slice_of_a_strided_array_warns():
    x = np.ones((200_000, 4), ">f4")[:, ::2]
    x[:, 1] = np.nan
    with pytest.warns(RuntimeWarning, match="Mean of empty slice"):
        assert_array_equal(nnp.nanmean(x, 0), np.float32([1, np.nan]), strict=True)


@pytest.mark.parametrize(("shape", "segments"), [((400_001,), 7), ((100_001, 3), 50), ((70_001, 9), 100_000)])
@pytest.mark.parametrize("name", ["sum", "mean", "max", "logsumexp"])
def test_segments_have_the_same_bits(laid_out, name, shape, segments):
    function, x = getattr(indexing, f"segment_{name}"), laid_out(*shape)
    if x.flags.writeable:
        x /= 300
    ids = np.sort(np.random.default_rng(0).integers(-1, segments, shape[0]))
    assert_array_equal(function(x, ids, segments), function(x.copy(), ids, segments))


@pytest.mark.parametrize(("shape", "axis"), [((600_001,), 0), ((200_001, 3), 0), ((90, 70, 101), 1)])
@pytest.mark.parametrize("largest", [True, False])
def test_top_k(laid_out, shape, axis, largest):
    x = laid_out(*shape)
    expected = np.argsort((-x if largest else x).astype(np.int16), axis, kind="stable").take(range(9), axis)
    values, indices = indexing.top_k(x, 9, axis, largest)
    assert_array_equal(indices, expected, strict=True)
    assert_array_equal(values, np.take_along_axis(x, expected, axis), strict=True)


def test_gather(laid_out):
    x, at = laid_out(3, 600, 600, 2), np.random.default_rng(0).integers(-600, 600, (3, 20_001, 2))
    assert_array_equal(indexing.gather_nd(x, at, 1), x[np.arange(3)[:, None], at[..., 0], at[..., 1]])
    assert_array_equal(indexing.gather_nd(x, np.empty((1, 0), int)), x[None])


@pytest.mark.parametrize("shape", [(30, 20), (700, 700)])
def test_a_scatter_whose_positions_are_not_kept(shape):
    at = np.random.default_rng(0).integers(-shape[1], shape[1], (1_100_000, 2))
    expected = np.bincount(np.ravel_multi_index(at.T, shape, "wrap"), minlength=np.prod(shape))
    assert_array_equal(indexing.scatter_nd(at, 1.0, shape), expected.reshape(shape))
    at[-2, 1] = shape[1]
    with pytest.raises(IndexError, match=r"indices\[1099998, 1\]"):
        indexing.scatter_nd(at, 1.0, shape)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, ids: nnp.nanstd(x, 0),
        lambda x, ids: nnp.nansum(x),
        lambda x, ids: nnp.average(x, 0, x),
        lambda x, ids: indexing.segment_mean(x, ids[: len(x), 0]),
        lambda x, ids: indexing.segment_max(x, ids[: len(x), 0]),
        lambda x, ids: indexing.top_k(x, 5, axis=0),
        lambda x, ids: indexing.top_k(x.T, 5, axis=0),
        lambda x, ids: indexing.scatter_nd(ids, 1.0, (9, 9)),
    ],
)
def test_memory_stays_within_16_megabytes(call, threads):
    threads(2)
    x, ids = np.broadcast_to(np.arange(1.0, 101), (50_000, 100)), np.zeros((2_500_000, 2), np.int32)
    call(x, ids)  # compiles
    tracemalloc.start()
    try:
        call(x, ids)
        assert tracemalloc.get_traced_memory()[1] < 16e6
    finally:
        tracemalloc.stop()
