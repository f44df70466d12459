"""Keys and ids that NumPy's conversion would round or merge stay distinct, or are refused."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from nbops import indexing, ragged

BIG = 2**53
#: In each, the second is the least, and the third is missing or the greatest.
KEYS = [
    pd.Series([BIG + 1, BIG, None], dtype="Int64"),
    pd.Series([BIG + 1, BIG, None], dtype="int64[pyarrow]"),
    pd.Index([BIG + 1, BIG, None], dtype="UInt64"),
    pd.Categorical.from_codes([1, 0, -1], [BIG, BIG + 1]),
    pa.array([BIG + 1, BIG, None]),
    [BIG + 1, BIG, np.nan],
    [np.int64(BIG + 1), np.int64(BIG), 1e30],
    [BIG + 1, BIG, 2**63],
    ["b", "a", None],
    pd.Series(["b", "a", None], dtype="string"),
    np.array(["b", "a", np.nan], np.dtypes.StringDType(na_object=np.nan)),
    np.array([2, 1, np.nan], object),
    pd.Series(pd.to_datetime(["2021", "2020", None], utc=True)),
]


@pytest.mark.parametrize("keys", KEYS)
def test_groups_and_ranks(keys):
    assert ragged.group_by([0, 1, 2], keys)[1].to_list() == [[1], [0], [2]]
    assert indexing.top_k(keys, 3, largest=False)[1].tolist() == [1, 0, 2]
    assert indexing.top_k(keys, 3)[1].tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    "keys",
    [
        pd.DataFrame({"id": [BIG + 1, BIG, BIG + 1], "weight": 0.5}),
        pd.DataFrame({"id": pd.array([None, BIG, None]), "name": "x"}),
        [(BIG + 1, 0.5), (BIG, 0.5), (BIG + 1, 0.5)],
        np.array([(1, np.nan), (0, 1), (1, np.nan)], "i8,f8"),
        [np.nan, "nan", np.nan],
    ],
)
def test_keys_of_several_types(keys):
    assert ragged.group_by([0, 1, 2], keys)[1].to_list() == [[1], [0, 2]]


def test_the_keys_come_back_exact():
    assert ragged.group_by([0, 1, 2], KEYS[0])[0][:2].tolist() == [BIG, BIG + 1]
    assert ragged.group_by([0, 1], [1e30, float(BIG)])[0].dtype == float


def test_a_nan_among_objects_sorts_last():
    r = ragged.from_row_lengths(np.array([3, np.nan, 1, np.nan, 2, 0], object), [3, 3])
    assert np.argsort(r, axis=1).to_list() == [[2, 0, 1], [2, 1, 0]]
    assert np.sort(r, axis=1)[:, :2].to_list() == [[1, 3], [0, 2]]


def test_a_range_between_signed_and_unsigned_ends():
    assert ragged.range(np.uint64([BIG + 1]), np.int64([BIG + 3])).to_list() == [[BIG + 1, BIG + 2]]


IDS = ragged.constant([[BIG + 1, BIG], [1]])


@pytest.mark.parametrize(
    "call",
    [
        lambda: ragged.constant([[2**63 + 1, 2**63], [1]]),
        lambda: ragged.constant([np.array([BIG + 1, BIG]), np.array([])]),
        lambda: ragged.stack([IDS[0], [0.5]]),
        lambda: IDS.to_dense(np.nan),
        lambda: ragged.gather_with_default(IDS, [[0], [5]], 0.0),
        lambda: ragged.from_dense([[BIG + 1, BIG]], padding=float(BIG)),
    ],
)
def test_ids_are_not_rounded_unasked(call):
    with pytest.raises(ValueError, match="round"):
        call()


def test_a_nan_among_objects_is_the_extreme():
    r = ragged.from_row_lengths(np.array([3, np.nan, 1, 2, 0], object), [3, 2])
    np.testing.assert_array_equal(r.max(axis=1).astype(float), [np.nan, 2])
