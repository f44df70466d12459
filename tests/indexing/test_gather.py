import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal

import nbops
from nbops.indexing import gather_nd, scatter_nd
from nbops.testing import check_grads


@st.composite
def problems(draw, batched=True):
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3))
    batch_dims = draw(st.integers(0, len(shape))) if batched else 0
    depth = draw(st.integers(0, len(shape) - batch_dims))
    leading = shape[:batch_dims] + draw(hnp.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3))
    elements = st.sampled_from([0, 0, -1, -1, 1, -2, 2])
    return shape, draw(hnp.arrays(np.int64, (*leading, depth), elements=elements)), batch_dims


def tuples(indices, batch_dims):
    return [(i, (*i[:batch_dims], *indices[i])) for i in np.ndindex(indices.shape[:-1])]


@given(problems(), st.sampled_from(["f8", ">i2", "U2", "M8[D]", "O"]), st.sampled_from("CF"))
def test_gather_is_indexing(problem, dtype, order):
    shape, indices, batch_dims = problem
    x = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype, order)
    expected = np.empty(indices.shape[:-1] + shape[batch_dims + indices.shape[-1] :], x.dtype)
    try:
        for i, at in tuples(indices, batch_dims):
            expected[i] = x[at]
    except IndexError:
        with pytest.raises(IndexError, match="out of range"):
            gather_nd(x, indices, batch_dims)
        return
    assert_array_equal(gather_nd(x, indices, batch_dims), expected, strict=expected.ndim > 0)


@given(problems(batched=False), st.sampled_from(["f8", "f4", "i1", "?", "c16", "m8[s]", "O"]))
def test_scatter_adds_duplicates(problem, dtype):
    shape, indices, _ = problem
    needed = indices.shape[:-1] + shape[indices.shape[-1] :]
    updates = (
        (np.arange(np.prod(needed, dtype=int)).reshape(needed) % np.array([3])).reshape(needed).astype(dtype)
    )
    expected = np.zeros(shape, dtype)
    try:
        for i, at in tuples(indices, 0):
            expected[at] += updates[i]
    except IndexError:
        with pytest.raises(IndexError, match="out of range"):
            scatter_nd(indices, updates, shape)
        return
    assert_array_equal(scatter_nd(indices, updates, shape), expected, strict=True)


def test_large_batches_on_threads():
    rng = np.random.default_rng(0)
    x, indices = rng.normal(size=(7, 50, 40)), rng.integers(-40, 40, (7, 30_001, 2), np.int32)
    assert_array_equal(gather_nd(x, indices, 1), x[np.arange(7)[:, None], indices[..., 0], indices[..., 1]])
    indices[5, 29_000, 1] = 40
    with pytest.raises(IndexError, match=r"indices\[5, 29000, 1\] = 40 .* axis 2, of length 40"):
        gather_nd(x, indices, 1)


def test_a_broadcast_table_is_not_copied():
    assert_array_equal(gather_nd(np.broadcast_to([1, 2], (10**9, 10**6, 2)), [[5, -1, 1]]), [2])


@pytest.mark.parametrize("index", [np.int64(-(2**63)), np.int64(2**63 - 1), np.uint64(2**64 - 1), 3, -4])
@pytest.mark.parametrize("depth", [1, 2])
def test_wild_indices_raise(index, depth):
    indices = np.full((1, depth), index)
    with pytest.raises(IndexError, match=f"= {index} is out of range"):
        gather_nd(np.ones((3, 3)), indices)
    with pytest.raises(IndexError, match=f"= {index} is out of range"):
        scatter_nd(indices, 1.0, (3, 3))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gather_nd([1], [[0.0]]), TypeError, "indices must hold integers"),
        (lambda: gather_nd([1], 0), ValueError, "no axis for the tuples"),
        (lambda: gather_nd([1], [[0, 0]]), IndexError, "too many"),
        (lambda: gather_nd(np.ones((2, 2)), [[0]], 1), ValueError, "must agree"),
        (lambda: scatter_nd([[0]], [1, 2], 3), ValueError, r"updates has shape \(2,\)"),
        (lambda: scatter_nd([[0]], ["a"], 3), TypeError, "updates must hold numbers"),
        (lambda: scatter_nd([[0, 0]], [1], (2**40, 2**40)), ValueError, "too large"),
        (lambda: scatter_nd([[0]], [1], (-1,)), ValueError, "at least 0"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_gradients_of_batches_and_broadcast_updates():
    check_grads(lambda x: gather_nd(x, [[[0], [0]], [[-1], [1]]], 1) ** 3, (np.arange(6.0).reshape(2, 3),), 2)
    assert nbops.grad(lambda x: scatter_nd([[0], [0], [2]], x, 3) @ np.arange(1.0, 4))(1.0) == 5
