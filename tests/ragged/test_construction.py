"""Ways in and out, and what each refuses."""

import copy
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from nbops import ragged
from nbops.ragged import Ragged

LISTS = [[9, 8, 7], [], [6, 5], [4]]
R = ragged.constant(LISTS)
VALUES = np.arange(4.0)


def test_attributes():
    assert (R.shape, R.ndim, R.size, len(R), R.ragged_rank, R.dtype) == ((4, None), 2, 6, 4, 1, np.int64)
    assert R.values.tolist() == R.flat_values.tolist() == [9, 8, 7, 6, 5, 4]
    assert R.row_splits.tolist() == [0, 3, 3, 5, 6]
    assert R.bounding_shape() == (4, 3)
    assert R.to_dense().tolist() == [[9, 8, 7], [0, 0, 0], [6, 5, 0], [4, 0, 0]]
    assert R.with_values(np.ones((6, 2))).shape == (4, None, 2)
    assert R.with_values(ragged.range([1] * 6)).shape == (4, None, None)
    assert 5 in R
    assert 3 not in R


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Ragged(VALUES, []), ValueError, "must start with 0"),
        (lambda: Ragged(VALUES, [1, 4]), ValueError, r"must start with 0, not with \[1\]"),
        (lambda: Ragged(VALUES, [0, 3, 2, 4]), ValueError, r"row_splits\[2\] is 2, after 3"),
        (lambda: Ragged(VALUES, [0, -1, 4]), ValueError, r"row_splits\[1\] is -1"),
        (lambda: Ragged(VALUES, [0, 5]), ValueError, "ends at 5, but there are 4 values"),
        (lambda: Ragged(VALUES, [[0, 4]]), ValueError, "must have one axis"),
        (lambda: Ragged(VALUES, [0.0, 4.0]), TypeError, "row_splits must hold integers"),
        (lambda: Ragged(VALUES, R), TypeError, "row_splits must be a dense array"),
        (lambda: Ragged(1.0, [0, 1]), ValueError, "values must have at least one axis"),
        (lambda: Ragged(np.ma.array(VALUES), [0, 4]), TypeError, "masked"),
        (lambda: Ragged(R, [0, 1, 4], 2), ValueError, "uniform_row_length is 2"),
        (lambda: Ragged(VALUES, [0, 2, 4], 2), ValueError, "reshape"),
        (lambda: ragged.from_row_lengths(VALUES, [5, -1]), ValueError, r"lengths\[1\] is -1"),
        (lambda: ragged.from_row_lengths(VALUES, [2**62] * 4 + [4]), ValueError, "too large"),
        (lambda: ragged.from_row_lengths(VALUES, np.uint64([5, 2**64 - 1])), ValueError, str(2**64 - 1)),
        (lambda: ragged.from_row_lengths(VALUES, [1, 2]), ValueError, "add up to 3"),
        (lambda: ragged.from_row_ids(VALUES, [0, 1, 0, 1]), ValueError, "never decrease"),
        (lambda: ragged.from_row_ids(VALUES, [0, 1]), ValueError, "2 row_ids"),
        (lambda: ragged.from_row_ids(VALUES, [0, 1, 1, 3], 3), ValueError, "nrows must be at least 4"),
        (lambda: ragged.from_row_ids(VALUES, [0, 1, 1, 2**62]), ValueError, "too big"),
        (lambda: ragged.group_by(VALUES, [1, 2]), ValueError, "2 keys"),
        (lambda: ragged.constant([[1], 2]), ValueError, "one depth, but has 2"),
        (lambda: ragged.constant([[1]], ragged_rank=2), ValueError, "only 2 axes"),
        (lambda: ragged.constant([[[1], [1, 2]]], ragged_rank=1), ValueError, "inhomogeneous"),
        (lambda: ragged.constant([[1], np.ma.array([2])]), TypeError, "masked"),
        (lambda: ragged.constant([[[np.ma.array([2])]]], float, 1), TypeError, "masked"),
        (lambda: ragged.constant(3), TypeError, "must be a list"),
        (lambda: ragged.constant([[1]], row_splits_dtype=np.int16), TypeError, "int32 or int64"),
        (lambda: ragged.stack([[1], [[2]]]), ValueError, "ndim differs"),
        (lambda: ragged.range(0, 3, [1, 0]), ValueError, r"deltas\[1\] is 0"),
        (lambda: ragged.range([1.0, np.nan]), ValueError, "to nan"),
        (lambda: ragged.range(3e307), ValueError, "no usable length"),
        (lambda: ragged.range(-(2**63), 2**63 - 1), ValueError, "no usable length"),
        (lambda: ragged.range([1, 2], [1, 2, 3]), ValueError, "vectors of one length"),
        (lambda: ragged.range(2**31, row_splits_dtype=np.int32), ValueError, "cannot count"),
        (lambda: ragged.range(np.uint8([254]), 258), ValueError, "256 cannot be cast to uint8"),
        (lambda: ragged.range(1j), TypeError, "integers or floats"),
        (lambda: R.with_values([1, 2]), ValueError, "length 2, but the rows hold 6"),
        (lambda: R.to_dense(side="top"), ValueError, "side"),
        (lambda: R.to_dense(shape=(4,)), ValueError, "each of the 2 axes"),
        (lambda: R.to_dense(shape=(4, -1)), ValueError, r"shape\[1\] must be at least 0"),
        (lambda: R.to_dense(shape=(2**40, 2**40)), ValueError, "too large"),
        (lambda: R.to_dense(shape=(2**30, 2**25)), MemoryError, "allocate"),
        (lambda: R.to_dense([1, 2]), ValueError, "does not broadcast"),
        (lambda: R.to_dense(R), TypeError, "default_value must be dense"),
        (lambda: R.astype(object).to_dense(np.ma.array(1)), TypeError, "masked"),
        (lambda: R.to_dense("x"), TypeError, "cannot stand among"),
        (lambda: R.astype(np.uint8).to_dense(-1), ValueError, "default_value = -1"),
        (lambda: ragged.from_dense([[1]], [1], 0), ValueError, "not both"),
        (lambda: ragged.from_dense([[1], [2]], [1, 2]), ValueError, r"lengths\[1\] is 2, but x has length 1"),
        (lambda: ragged.from_dense([[1], [2]], [1, -1]), ValueError, r"lengths\[1\] is -1"),
        (lambda: ragged.from_dense([[[1]]], ([1], [2])), ValueError, r"lengths\[0\] is 2"),
        (
            lambda: ragged.from_dense([[[1]], [[2]]], ([0, 1], ragged.range([1, 0]))),
            ValueError,
            "same lengths",
        ),
        (lambda: ragged.from_dense(np.uint8([[1]]), padding=-1), ValueError, "padding = -1"),
        (lambda: ragged.from_dense([[1]], padding=[1, 2]), ValueError, "padding has shape"),
        (lambda: ragged.from_dense([1]), ValueError, "more than 1 axes"),
        (lambda: ragged.from_dense([[1]], [1, 1]), ValueError, "each of 1 rows"),
        (lambda: ragged.from_dense([[1]], [0.5]), TypeError, "lengths must hold integers"),
        (lambda: ragged.from_dense([[[1]]], ([1], [1]), ragged_rank=3), ValueError, "tuple of 2"),
        (lambda: ragged.from_sparse(np.eye(2)), TypeError, "sparse"),
        (lambda: ragged.from_sparse(scipy.sparse.coo_array([1])), ValueError, "at least two axes"),
        (lambda: ragged.from_sparse(scipy.sparse.coo_array(np.eye(2)[None])), ValueError, "gap"),
        (
            lambda: ragged.from_sparse(scipy.sparse.eye_array(2)),
            ValueError,
            "row 1 stores column 1 but not 0",
        ),
        (lambda: ragged.from_arrow([[1]]), TypeError, "Arrow array"),
        (lambda: ragged.from_arrow(pa.array([1])), TypeError, "must hold lists"),
        (lambda: ragged.from_arrow(pa.array([[1], None])), ValueError, "1 null lists on axis 0"),
        (lambda: ragged.from_arrow(pa.array([[1, None]])), ValueError, "1 null values on axis 1"),
        (lambda: np.asarray(R), TypeError, "to_dense"),
        (lambda: bool(R), ValueError, "ambiguous"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_caller_cannot_change_the_rows():
    values, splits, lengths = np.arange(4.0), np.array([0, 1, 4]), np.array([1, 3])
    arrays = (
        Ragged(values, splits),
        ragged.from_row_lengths(values, lengths),
        ragged.from_dense([[0.0, 9, 9], [1, 2, 3]], lengths),
    )
    splits[:] = lengths[:] = 10**9
    for r in arrays:
        r.row_lengths()[:] = 10**9
        with pytest.raises(ValueError, match="WRITEABLE"):
            r.row_splits.flags.writeable = True
        assert r.sum(axis=1).tolist() == [0, 6]
    values.resize((1, 4), refcheck=False)
    with pytest.raises(ValueError, match="there are now 1 values"):
        arrays[0].sum(axis=1)


def test_constant():
    assert ragged.constant([]).shape == (0, None)
    assert ragged.constant([[], [[]]]).shape == (2, None, None)
    assert ragged.constant([], ragged_rank=2).shape == (0, None, None)
    assert ragged.constant([1, 2]).tolist() == [1, 2]
    assert ragged.constant([["ab"], ("c", "")]).to_list() == [["ab"], ["c", ""]]
    assert ragged.constant([np.float32([1, 2]), []]).dtype == np.float32
    assert ragged.constant([np.ones((2, 3)), np.ones((1, 3))], ragged_rank=1).shape == (2, None, 3)
    assert ragged.constant([[2**64 - 1], [1]], np.uint64).to_list() == [[2**64 - 1], [1]]
    assert ragged.constant([[np.array(1), 2], range(2)]).to_list() == [[1, 2], [0, 1]]
    assert ragged.constant(pd.Series(LISTS)).to_list() == ragged.constant(R).to_list() == LISTS
    assert ragged.constant(pd.DataFrame({"a": [1, 2]})).to_list() == [[1], [2]]
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="deep"):
        ragged.constant(endless)


def test_range():
    assert ragged.range(3).to_list() == [[0, 1, 2]]
    assert ragged.range([]).shape == (0, None)
    assert ragged.range(np.uint8([2]), 0, -1).to_list() == [[2, 1]]
    assert ragged.range(np.float32([1])).dtype == np.float32
    assert ragged.range(-(2**63), 2**63 - 1, 2**63 - 1).to_list() == [[-(2**63), -1, 2**63 - 2]]


def test_group_by_keys():
    keys, groups = ragged.group_by(VALUES, [np.nan, 1, np.nan, 0])
    assert_array_equal(keys, [0, 1, np.nan])
    assert groups.to_list() == [[3], [1], [0, 2]]
    keys, groups = ragged.group_by(VALUES, [[1, 0], [0, 5], [1, 0], [1, 1]])
    assert (keys.tolist(), groups.to_list()) == ([[0, 5], [1, 0], [1, 1]], [[1], [0, 2], [3]])


@pytest.mark.parametrize("dtype", [float, object])
@pytest.mark.parametrize("columns", [None, 2])
def test_a_nan_key_parts_no_group(dtype, columns):
    keys = np.array([2, np.nan, 1, np.nan, 2], dtype)
    distinct, groups = ragged.group_by(range(5), keys if columns is None else np.stack([keys] * columns, 1))
    assert_array_equal(distinct.astype(float).reshape(3, -1)[:, 0], [1, 2, np.nan])
    assert groups.to_list() == [[2], [0, 4], [1, 3]]


def test_group_by_pandas_keys():
    table = pd.DataFrame({"name": ["b", "a", "b", "b"], "year": [2, 1, 1, 2]})
    keys, groups = ragged.group_by(VALUES, table)
    assert (keys.tolist(), groups.to_list()) == ([["a", 1], ["b", 1], ["b", 2]], [[1], [2], [0, 3]])
    assert ragged.group_by(VALUES, table.name.where(table.year == 1))[1].to_list() == [[1], [2], [0, 3]]
    assert ragged.group_by([], [])[1].shape == (0, None)


DTYPES = ["?", "i1", ">i4", "u8", "f2", "g", "c8", "U3", "S5", "T", "M8[s]", "m8[D]", "O", "i2,S3", "O,f4"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_moves(dtype):
    lengths = np.arange(60) * 7 % 41
    values = np.arange(1, lengths.sum() + 1).astype(dtype)
    r, mask = ragged.from_row_lengths(values, lengths), np.arange(40) < lengths[:, None]
    for default in None, values[2:3].reshape(()):
        expected = np.zeros(mask.shape, dtype) if default is None else np.full(mask.shape, default)
        expected[mask] = values
        assert_array_equal(r.to_dense(default), expected)
    assert r.to_dense().dtype == values.dtype
    assert_array_equal(ragged.from_dense(expected, lengths).values, values, strict=True)
    assert r[::-1].to_list() == r.to_list()[::-1]
    picked = ragged.gather_with_default(r, np.full((60, 1), 39), default)
    assert_array_equal(picked, expected[:, 39:])


def test_the_dtype_of_the_default():
    assert R.to_dense(np.nan).dtype == np.float64
    assert R.astype(np.float32).to_dense(np.array([0.1])).dtype == np.float32
    assert R.astype(np.int8).to_dense(-1).dtype == np.int8
    assert ragged.constant([["a"], []]).to_dense("<pad>").tolist() == [["a"], ["<pad>"]]
    assert ragged.constant([[b"a"], []]).to_dense("<pad>").tolist() == [[b"a"], [b"<pad>"]]
    assert np.isnat(R.astype("M8[D]").to_dense("NaT")[1]).all()
    assert np.signbit(R.astype(float).to_dense(-0.0)[1]).all()


def test_a_default_is_cut_with_the_items():
    r = Ragged(np.ones((1, 3)), [0, 0, 1])
    assert r.to_dense([7, 8, 9], (2, 1, 2)).tolist() == [[[7, 8]], [[1, 1]]]


def test_from_dense():
    x = np.array([[5, 7, 0], [0, 3, 0], [6, 0, 0]])
    assert ragged.from_dense(x).to_list() == x.tolist()
    assert ragged.from_dense(x, (1, 0, 3)).to_list() == [[5], [], [6, 0, 0]]
    assert ragged.from_dense(x, padding=0, row_splits_dtype=np.int32).row_splits.dtype == np.int32
    assert ragged.from_dense(np.where(x, x, np.nan), padding=np.nan).row_lengths().tolist() == [2, 2, 1]
    assert ragged.from_dense(x[None], padding=[6, 0, 0]).to_list() == [x[:2].tolist()]
    for lengths in [1, 0, 2], [[1, 0, 2]]:
        assert ragged.from_dense(x[None], lengths, ragged_rank=2).to_list() == [[[5], [], [6, 0]]]
    assert ragged.from_dense(R) is R
    assert ragged.to_dense(x) is x


def test_from_row_splits():
    assert ragged.from_row_splits([9, 8, 7], [0, 2, 2, 3]).to_list() == [[9, 8], [], [7]]
    with pytest.raises(ValueError, match="row_splits"):
        ragged.from_row_splits([9, 8, 7], [0, 2, 4])


def test_int32_splits_near_their_limit():
    most = 2**31 - 1
    r = Ragged(np.empty((most, 0)), np.int32([0, 1, most - 1, most]))
    assert r.row_splits.dtype == r[1:].row_splits.dtype == r.row_lengths().dtype == np.int32
    assert r.to_dense().shape == (3, most - 2, 0)
    assert r.sum(axis=1).shape == r.argmax(axis=1).shape == (3, 0)
    assert r[:, 1:].row_lengths().tolist() == [0, most - 3, 0]
    for twice in np.concatenate([r, r]), np.concatenate([r, r], axis=1), r[[0, 1, 2] * 2]:
        assert (twice.row_splits.dtype, twice.row_splits[-1]) == (np.int64, 2 * most)


def test_sparse():
    r = ragged.constant([[0.0, 1], [], [2], []])
    sparse = r.to_sparse()
    assert isinstance(sparse, scipy.sparse.coo_array)
    for form in sparse, sparse.tocsc(), scipy.sparse.csr_matrix(sparse):
        assert ragged.from_sparse(form).to_list() == r.to_list()
    unsorted = scipy.sparse.coo_array(([1, 2, 3], ([0, 0, 0], [1, 0, 1])))
    assert ragged.from_sparse(unsorted).to_list() == [[2, 4]]
    assert unsorted.data.tolist() == [1, 2, 3]
    assert ragged.from_sparse(r.astype(">f8").to_sparse()).to_list() == r.to_list()


def test_sparse_with_more_axes():
    r = ragged.constant([[[[1]], [], [[], [0, 2]]], [], [[[3]], []]])
    back = ragged.from_sparse(r.to_sparse(), np.int32)
    assert back.to_list() == [[[[1]], [], [[], [0, 2]]], [], [[[3]]]]
    assert {splits.dtype for splits in back.nested_row_splits} == {np.dtype(np.int32)}
    assert ragged.from_sparse(scipy.sparse.coo_array((2, 3, 4))).to_list() == [[], []]


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list, pa.list_view])
def test_from_arrow(kind):
    array = pa.array([None, *LISTS, [None]], kind(pa.int64()))[1:-1]
    r = ragged.from_arrow(array)
    assert r.to_list() == LISTS
    assert r.row_splits.dtype == (np.int64 if kind is pa.large_list else np.int32)
    assert ragged.from_arrow(pa.chunked_array([array[2:], array[:0], array])).to_list() == LISTS[2:] + LISTS
    assert ragged.from_arrow(pa.chunked_array([], array.type)).dtype == np.int64


def test_arrow_shares_memory():
    array = R.to_arrow()
    assert np.shares_memory(array.values.to_numpy(), R.values)
    assert np.shares_memory(array.offsets.to_numpy(), R.row_splits)
    assert np.shares_memory(ragged.from_arrow(array[2:]).values, R.values)


@pytest.mark.parametrize("dtype", ["?", ">f8", "U3", "T", "M8[s]"])
def test_arrow_dtypes(dtype):
    r = R.astype(dtype)
    assert ragged.from_arrow(r.to_arrow()).to_list() == r.to_list()


@pytest.mark.parametrize(("text", "kind"), [("a\0b", pa.string()), (b"\0c", pa.binary())])
def test_to_arrow_keeps_zero_bytes(text, kind):
    r = ragged.constant([[text]])
    assert r.to_arrow().to_pylist() == [[text]]
    assert r[:0].to_arrow().type.value_type == kind


def test_from_arrow_looks_for_nulls_in_a_dictionary():
    array = pa.ListArray.from_arrays([0, 1, 2], pa.DictionaryArray.from_arrays([0, 1], [7, None]))
    assert ragged.from_arrow(array[:1]).to_list() == [[7]]
    with pytest.raises(ValueError, match="1 null values"):
        ragged.from_arrow(array)


def test_from_arrow_takes_a_series_and_fixed_lists():
    assert ragged.from_arrow(pd.Series(LISTS)).to_list() == LISTS
    assert ragged.from_arrow(pa.array([[1, 2]], pa.list_(pa.int8(), 2))).to_list() == [[1, 2]]
    assert ragged.from_arrow(pa.array([[], []])).dtype == np.float64


def test_pickles_name_only_the_public_constructor():
    r = Ragged(R, np.int32([0, 1, 4]))
    text = pickle.dumps(r, protocol=0)
    assert b"nbops.ragged\nRagged" in text
    assert b"nbops.ragged._" not in text
    for twin in pickle.loads(text), copy.deepcopy(r):
        assert (twin.to_list(), twin.row_splits.dtype) == (r.to_list(), np.int32)


def test_repr_is_short():
    assert repr(R / 2) == "Ragged([[4.5, 4., 3.5], [], [3., 2.5], [2.]], dtype=float64)"
    assert repr(ragged.range([100])) == "Ragged([[0, 1, 2, ..., 97, 98, 99]], dtype=int64)"
    assert len(repr(ragged.from_dense(np.ones((9,) * 5), ragged_rank=3))) < 500
