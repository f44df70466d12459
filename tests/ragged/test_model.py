"""Every function against the same work on nested lists."""

import itertools
import math
import pickle

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import nbops
import nbops.numpy
from nbops import ragged
from tests.ragged.model import (
    assert_close,
    at_depth,
    elements,
    flattened,
    listed,
    pairs,
    reduced,
    transformed,
)

ENDS = st.none() | st.integers(-5, 5) | st.sampled_from([2**70, -(2**70)])
SLICES = st.builds(slice, ENDS, ENDS, ENDS.filter(lambda step: step != 0))


def axes_of(r):
    return st.sets(st.integers(0, r.ndim - 1)).map(tuple)


def scalars(function):
    return lambda members: function([x for _, x in members])


@given(pairs())
def test_round_trips(pair):
    r, lists = pair
    assert r.to_list() == [listed(row) for row in r] == lists
    assert ragged.stack(ragged.unstack(r)).to_list() == lists
    assert ragged.constant(lists).to_list() == lists
    assert ragged.constant(lists, ragged_rank=r.ragged_rank).to_list() == lists
    assert r.to_arrow().to_pylist() == lists
    for copy in pickle.loads(pickle.dumps(r)), ragged.from_arrow(r.to_arrow()):
        assert (copy.to_list(), copy.shape, copy.dtype) == (lists, r.shape, r.dtype)
    lengths = tuple(np.diff(splits) for splits in r.nested_row_splits)
    assert ragged.from_dense(r.to_dense(99), lengths).to_list() == lists
    lengths = tuple(r.row_lengths(axis + 1) for axis in range(r.ragged_rank))
    assert ragged.from_dense(r.to_dense(99), lengths).to_list() == lists
    assert_array_equal(r.to_sparse().toarray(), r.to_dense())
    assert r.to_sparse().nnz == r.size


@given(pairs())
def test_lengths(pair):
    r, lists = pair
    for axis in range(r.ndim):
        assert listed(r.row_lengths(axis)) == at_depth(len, axis, lists)
        longest = max(map(len, flattened([lists], axis)), default=r.shape[axis] or 0)
        assert r.bounding_shape()[axis] == longest


@settings(max_examples=300)
@given(pairs(), st.data(), st.sampled_from(["left", "right"]), st.sampled_from([np.int64, np.int8, object]))
def test_to_dense(pair, data, side, dtype):
    r, lists = pair
    shape = data.draw(st.tuples(*[st.none() | st.integers(0, 5)] * r.ndim))
    target = [bound if n is None else n for n, bound in zip(shape, r.bounding_shape())]
    inner = target[r.ragged_rank + 1 :]
    default = np.arange(20, 20 + math.prod(inner)).reshape(inner)
    expected = np.empty(target, dtype)
    expected[...] = default

    def place(node, index):
        if len(index) == r.ndim:
            expected[index] = node
            return
        kept = node[: target[len(index)]]
        offset = target[len(index)] - len(kept) if side == "left" and r.shape[len(index)] is None else 0
        for i, item in enumerate(kept, offset):
            place(item, (*index, i))

    place(lists, ())
    assert_array_equal(r.astype(dtype).to_dense(default, shape, side), expected, strict=True)


@given(st.lists(st.integers(0, 3), min_size=2, max_size=4), st.data())
def test_from_dense_strips_trailing_padding(shape, data):
    x = np.random.default_rng(data.draw(st.integers(0, 9))).choice([0, 0, 0, 1], shape)
    rank = data.draw(st.integers(1, x.ndim - 1))

    def stripped(row):
        return list(itertools.dropwhile(lambda item: not np.any(item), row[::-1]))[::-1]

    assert ragged.from_dense(x, padding=0, ragged_rank=rank).to_list() == at_depth(stripped, rank, x.tolist())


def indexed(tree, keys):
    if not keys:
        return tree
    key, *rest = keys
    if key is None:
        return [indexed(tree, rest)]
    if isinstance(key, int):
        return indexed(tree[key], rest)
    return [indexed(x, rest) for x in (tree[key] if isinstance(key, slice) else [tree[i] for i in key])]


@settings(max_examples=600)
@given(pairs(), st.data())
def test_indexing(pair, data):
    r, lists = pair
    keys = data.draw(
        st.lists(SLICES | st.just(slice(None)) | st.integers(-2, 1) | st.none(), max_size=r.ndim)
    )
    if keys and not any(isinstance(key, int) for key in keys) and data.draw(st.booleans()):
        keys[data.draw(st.integers(0, len(keys) - 1))] = data.draw(st.lists(st.integers(-1, 1), max_size=3))
    try:
        expected = indexed(lists, keys)
    except IndexError:
        with pytest.raises(IndexError, match="out of bounds"):
            r[tuple(keys)]
        return
    try:
        got = r[tuple(keys)]
    except IndexError:
        # Lists that hold no row cannot tell that an axis is too short.
        assert not elements(expected)
        return
    assert listed(got) == expected
    assert got.ndim == r.ndim + keys.count(None) - sum(isinstance(key, int) for key in keys)


def finite(function, empty):
    return scalars(lambda xs: function(xs) if xs else empty)


REDUCTIONS = {
    "sum": (np.sum, scalars(sum)),
    "prod": (np.prod, scalars(math.prod)),
    "mean": (np.mean, finite(np.mean, np.nan)),
    "var": (np.var, finite(np.var, np.nan)),
    "std": (np.std, finite(np.std, np.nan)),
    "min": (np.min, finite(min, np.inf)),
    "max": (np.max, finite(max, -np.inf)),
    "any": (np.any, scalars(any)),
    "all": (np.all, scalars(all)),
    "logsumexp": (nbops.special.logsumexp, finite(scipy.special.logsumexp, -np.inf)),
}


@pytest.mark.parametrize("name", REDUCTIONS)
@given(pairs(dtype=np.float64), st.data(), st.booleans())
def test_reductions(name, pair, data, keepdims):
    (r, lists), (function, model) = pair, REDUCTIONS[name]
    axes = data.draw(axes_of(r))
    expected = reduced(model, lists, r.shape, axes)
    for axis in sorted(axes) if keepdims else ():
        expected = at_depth(lambda x: [x], axis, expected)
    assert_close(function(r, axis=axes, keepdims=keepdims), expected)


@pytest.mark.filterwarnings("ignore:(All-NaN|Mean of empty|Degrees of freedom):RuntimeWarning")
@pytest.mark.parametrize("name", ["sum", "prod", "mean", "var", "std", "min", "max"])
@settings(max_examples=50)
@given(pairs(dtype=np.float64), st.data())
def test_nan_reductions(name, pair, data):
    r = np.where(pair.array < 0, np.nan, pair.array)
    axes, empty = data.draw(axes_of(r)), REDUCTIONS[name][1]([])
    expected = reduced(finite(getattr(np, f"nan{name}"), empty), r.to_list(), r.shape, axes)
    for module in np, nbops.numpy:
        assert_close(getattr(module, f"nan{name}")(r, axis=axes), expected)


@pytest.mark.parametrize(("function", "best"), [(np.argmax, max), (np.argmin, min)])
@given(pairs(), st.data())
def test_arg_extremes(function, best, pair, data):
    r, lists = pair
    axis = data.draw(st.integers(0, r.ndim - 1))

    def model(members):
        return best(members, key=lambda member: member[1])[0][axis] if members else -1

    assert listed(function(r, axis=axis - r.ndim)) == reduced(model, lists, r.shape, (axis,))
    assert function(r) == (function(r.flat_values) if r.size else -1)


@given(pairs(dtype=np.float64), st.data())
def test_softmax(pair, data):
    r, lists = pair
    axes = data.draw(axes_of(r))
    for name in "softmax", "log_softmax":
        expected = transformed(scalars(getattr(scipy.special, name)), lists, axes)
        assert_close(getattr(nbops.special, name)(r, axes), expected)


@given(pairs(), st.data())
def test_cumsum_and_sort(pair, data):
    r, lists = pair
    axis = data.draw(st.integers(0, r.ndim - 1))

    def order(members):
        return [index[axis] for index, _ in sorted(members, key=lambda member: member[1])]

    assert np.cumsum(r, axis).to_list() == transformed(scalars(itertools.accumulate), lists, (axis,))
    assert np.sort(r, axis).to_list() == transformed(scalars(sorted), lists, (axis,))
    assert np.argsort(r, axis).to_list() == transformed(order, lists, (axis,))


@settings(max_examples=200)
@given(pairs(), st.data())
def test_concatenate(pair, data):
    r, lists = pair
    axis = data.draw(st.integers(0, r.ndim - 1))
    keys = [slice(None)] * axis + [data.draw(SLICES)]
    expected = at_depth(lambda x, y: x + y + x, axis, lists, indexed(lists, keys))
    assert np.concatenate([r, r[tuple(keys)], r], axis).to_list() == expected
    assert np.stack([r, r], axis).to_list() == at_depth(lambda x: [x, x], axis, lists)


def broadcast(function, x, y, x_shape, y_shape):
    if not x_shape:
        return function(x, y)
    pairs = zip(x * len(y) if x_shape[0] == 1 else x, y * len(x) if y_shape[0] == 1 else y, strict=True)
    return [broadcast(function, *pair, x_shape[1:], y_shape[1:]) for pair in pairs]


@settings(max_examples=300)
@given(pairs(), st.data())
def test_broadcasting(pair, data):
    r, lists = pair
    # Axes of length 1 in place of any that come after the last that stays ragged, or of uniform ones.
    cut = data.draw(st.integers(0, r.ndim))
    axes = tuple(a for a in range(r.ndim) if a >= cut and (r.shape[a] is None or data.draw(st.booleans())))
    other = r.sum(axes, keepdims=True) if cut else np.arange(math.prod(r.shape[r.ragged_rank + 1 :]))
    other = other if cut else other.reshape((1,) * (r.ragged_rank + 1) + r.shape[r.ragged_rank + 1 :])
    expected = broadcast(lambda x, y: x - 2 * y, lists, listed(other), r.shape, other.shape)
    assert (r - 2 * other).to_list() == (-2 * other + r).to_list() == expected
    assert ragged.broadcast_to(other, r).to_list() == broadcast(
        lambda x, y: y, lists, listed(other), r.shape, other.shape
    )


@given(pairs(ranks=(1, 1)))
def test_pairwise_differences(pair):
    r, lists = pair
    expected = [[[np.subtract(x, y).tolist() for y in row] for x in row] for row in lists]
    assert (r[:, :, None] - r[:, None]).to_list() == expected


@given(pairs(), st.data())
def test_boolean_mask_and_selection_mask(pair, data):
    r, lists = pair
    axis = data.draw(st.integers(0, r.ndim - 1))
    mask = r.sum(tuple(range(axis + 1, r.ndim))) % 2 == 0
    expected = at_depth(lambda row, flags: list(itertools.compress(row, flags)), axis, lists, listed(mask))
    assert listed(ragged.boolean_mask(r, mask)) == expected
    if axis:
        counts = data.draw(st.lists(st.integers(0, 6), min_size=len(r), max_size=len(r)))
        expected = [[i < n for i in range(len(flattened(row, axis - 1)))] for row, n in zip(lists, counts)]
        assert ragged.selection_mask(r, counts, axis).to_list() == expected


@settings(max_examples=300)
@given(pairs(), pairs(ranks=(1, 2), inner_axes=(0, 1)), st.data())
def test_gather(pair, choices, data):
    r, lists = pair
    axis = data.draw(st.integers(0, r.ndim - 1))
    batch = data.draw(st.integers(0, axis))
    indices = choices.array % 2 - 1
    indices = data.draw(st.sampled_from([indices, indices.flat_values, np.array(-1)]))
    shared = at_depth(lambda row: listed(indices), batch, lists)
    batched = ragged.constant(shared, int, batch + indices.ndim - 1) if batch else indices

    def of_batch(tree, chosen):
        return at_depth(lambda row: at_depth(row.__getitem__, indices.ndim, chosen), axis - batch, tree)

    try:
        expected = at_depth(of_batch, batch, lists, shared)
    except IndexError:
        with pytest.raises(IndexError, match="out of bounds"):
            ragged.gather(r, batched, axis, batch)
    else:
        assert listed(ragged.gather(r, batched, axis, batch)) == expected


@given(pairs(), st.data(), st.sampled_from([np.int64, np.int8, object]))
def test_gather_with_default(pair, data, dtype):
    r, lists = pair
    axis = data.draw(st.integers(0, r.ndim - 1))
    chosen = at_depth(lambda row: data.draw(st.lists(st.integers(-2, 5), max_size=3)), axis, lists)
    default = np.full([1 if n is None else n for n in r.shape[axis + 1 :]], 77).tolist()
    expected = at_depth(
        lambda row, at: [row[i] if 0 <= i < len(row) else default for i in at], axis, lists, chosen
    )
    assert (
        listed(ragged.gather_with_default(r.astype(dtype), ragged.constant(chosen, int, axis), 77))
        == expected
    )


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(-9, 9), st.integers(-4, 4).filter(bool))))
def test_range(triples):
    columns = np.array(triples, int).reshape(-1, 3).T
    assert ragged.range(*columns).to_list() == [list(range(*triple)) for triple in triples]
    assert ragged.range(*columns / 4).to_list() == [np.arange(*np.divide(t, 4)).tolist() for t in triples]


@given(pairs(), st.data())
def test_group_by(pair, data):
    r, lists = pair
    keys = data.draw(st.lists(st.sampled_from("abc"), min_size=len(r), max_size=len(r)))
    distinct, groups = ragged.group_by(r, keys)
    assert distinct.tolist() == sorted(set(keys))
    assert groups.to_list() == [[row for row, k in zip(lists, keys) if k == key] for key in distinct]
    assert ragged.from_row_ids(r.values, r.row_ids(), len(r)).to_list() == lists
