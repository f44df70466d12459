import math
import re
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import nbops
from nbops.indexing import cast_exact

TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
POWERS = [2**bits + step for bits in (0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64) for step in (-1, 0, 1)]
EDGES = [
    sign * x
    for x in (*POWERS, 2**63 - 1024, 2**31 - 128, 0.5, 0.1, 1e-50, 1e300, math.inf)
    for sign in (1, -1)
]


def holds(dtype, value):
    """Python compares its integers and floats exactly."""
    try:
        with np.errstate(all="ignore"):
            held = np.dtype(dtype).type(value).item()
    except (OverflowError, ValueError):
        return False
    return held == value or (held != held and value != value)


def check_edges(source, target, size):
    for value in (value for value in [*EDGES, math.nan] if holds(source, value)):
        x = np.zeros(size, source)
        x[-2] = value
        for nonnegative in (False, True):
            if holds(target, value) and not (nonnegative and value < 0):
                assert_array_equal(cast_exact(x, target, nonnegative), x.astype(target), strict=True)
            else:
                with pytest.raises(ValueError, match=rf"x\[{size - 2}\] = .* cannot be cast to \w+: it \w"):
                    cast_exact(x, target, nonnegative)


@pytest.mark.parametrize("source", TYPES)
def test_every_pair_of_dtypes_at_every_edge(source):
    for target in TYPES:
        check_edges(source, target, 2)


@pytest.mark.parametrize(
    "pair", ["i8 i2", "i8 u8", "u8 i8", "i1 u4", "u2 i1", "i8 f8", "u8 f4", "f8 i8", "f4 u4", "f8 f4", "f8 ?"]
)
def test_the_kernel_at_every_edge(pair):
    for size in (4096, 4101):
        check_edges(*pair.split(), size)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((32768, np.int16), "x = 32768 cannot be cast to int16: it cannot exceed 32767"),
        (
            ([[0, -32769]], np.int16),
            "x[0, 1] = -32769 cannot be cast to int16: it cannot be less than -32768",
        ),
        ((1.5, int), "must be a whole number"),
        ((-1, np.uint16), "cannot be negative"),
        ((-1.0, float, True), "cannot be negative"),
        ((2, bool), "cannot exceed 1"),
        ((2**24 + 1, np.float32), "exact only up to 16777216"),
        ((2**70, np.int64), "cannot exceed 9223372036854775807"),
        ((10**400, float), "cannot exceed 1.79"),
        (([2**53 + 1, 0.5], float), "x[0] = 9007199254740993"),
        (([Fraction(1, 3)], float), "would be rounded"),
        ((np.nan, int), "must be a number"),
        ((1 + 1j, float), "must be real"),
        ((1 + 0.1j, np.complex64), "would be rounded"),
    ],
)
def test_messages(args, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        cast_exact(*args)


def test_the_first_fault_is_named_in_any_layout():
    x = np.zeros((1000, 1000), order="F")
    x[700, 2] = x[3, 900] = 0.5
    with pytest.raises(ValueError, match=r"x\[3, 900\]"):
        cast_exact(x, np.int64)


def test_complex_objects_and_byte_orders():
    assert cast_exact(2 + 0j, np.int8) == 2
    assert cast_exact(0.5 + 2j, np.complex64) == 0.5 + 2j
    assert_array_equal(cast_exact([2**70, 1], np.float32), np.float32([2**70, 1]), strict=True)
    assert_array_equal(cast_exact([2**63, 1.0], np.uint64), np.uint64([2**63, 1]), strict=True)
    assert_array_equal(
        cast_exact(np.arange(5000, dtype=">i8"), ">i2"), np.arange(5000, dtype=">i2"), strict=True
    )


@pytest.mark.parametrize("args", [("1", int), (1, str), ([None], float), (np.ma.ones(2), int)])
def test_what_is_not_a_number_is_refused(args):
    with pytest.raises(TypeError):
        cast_exact(*args)


def test_the_result_is_a_new_array_and_passes_gradients_on():
    x = np.array([0.5, 2])
    assert not np.shares_memory(cast_exact(x, float), x)
    assert_array_equal(nbops.grad(lambda x: (cast_exact(x, np.float32) ** 2).sum())(x), 2 * x, strict=True)


@pytest.mark.parametrize(
    "x",
    [
        [2**53 + 1, 1j],
        pd.DataFrame({"a": [2**53 + 1], "b": [1.0]}),
        pd.Series([2**53 + 1, None], dtype="Int64"),
    ],
)
def test_an_integer_that_asarray_would_round(x):
    with pytest.raises(ValueError, match="9007199254740993 cannot be cast"):
        cast_exact(x, complex)
