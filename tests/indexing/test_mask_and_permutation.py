import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal

from nbops.indexing import invert_permutation, sequence_mask


@given(
    hnp.arrays(
        st.sampled_from(["i8", "i1", "f4"]),
        hnp.array_shapes(min_dims=0, max_dims=2, min_side=0),
        elements=st.integers(-3, 100),
    ),
    st.none() | st.integers(0, 140),
    st.sampled_from(["?", "i2", "f4", ">f8", "c16", np.clongdouble]),
)
def test_mask_is_the_comparison(lengths, maxlen, dtype):
    positions = np.arange(lengths.max(initial=0) if maxlen is None else maxlen)
    expected = (positions < lengths[..., None]).astype(dtype)
    assert_array_equal(sequence_mask(lengths, maxlen, dtype), expected, strict=True)


def test_lengths_far_beyond_the_mask():
    assert_array_equal(sequence_mask([2**63 - 1, -(2**63)], 2, float), [[1, 1], [0, 0]])


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        (([3e307],), ValueError, r"lengths\[0\] = 3e\+307"),
        (([1, np.nan], 3), ValueError, r"lengths\[1\] = nan"),
        (([1.5],), ValueError, "whole number"),
        (([2**62] * 4,), ValueError, "too large"),
        (([2**50],), MemoryError, "allocate"),
        (([1], -1), ValueError, "maxlen must be at least 0"),
        (([1], 2.0), TypeError, "maxlen must be an integer"),
        ((["1"],), TypeError, "lengths must hold"),
        (([1], 2, str), TypeError, "dtype must be"),
    ],
)
def test_mask_errors(args, error, message):
    with pytest.raises(error, match=message):
        sequence_mask(*args)


@pytest.mark.parametrize("dtype", ["i8", "i4", "u8"])
@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 3), (1,), (2, 3, 7), (3000, 5), (3, 5000), (2, 270_000)])
def test_inverse_is_argsort(shape, dtype):
    perm = np.argsort(np.random.default_rng(0).random(shape)).astype(dtype)
    assert_array_equal(invert_permutation(perm), np.argsort(perm).astype(dtype), strict=True)


@given(st.lists(st.integers(-1, 4), min_size=1, max_size=4))
def test_only_permutations_are_accepted(perm):
    if sorted(perm) == list(range(len(perm))):
        assert_array_equal(invert_permutation(perm)[perm], range(len(perm)))
    else:
        with pytest.raises(ValueError, match="perm is not a permutation"):
            invert_permutation(perm)


@pytest.mark.parametrize("length", [5, 270_000])
@pytest.mark.parametrize(("value", "fault"), [(2, "2 more than once"), (2**62, "outside"), (-1, "-1, which")])
def test_the_faulty_row_is_named(length, value, fault):
    perm = np.tile(np.arange(length), (3, 1))
    perm[1, -1] = value
    with pytest.raises(ValueError, match=rf"perm\[1\] is not a permutation.*{fault}"):
        invert_permutation(perm)


def test_scalars_and_floats_are_refused():
    with pytest.raises(ValueError, match=r"perm to have shape \(..., n\), not \(\)"):
        invert_permutation(0)
    with pytest.raises(TypeError, match="perm must hold integers"):
        invert_permutation([0.0])
