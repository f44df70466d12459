"""A function is its own oracle: compiled, it gives what it gives in Python, which other tests judge."""

import functools
import warnings

import numba
import numpy as np
import pytest

jitted = functools.cache(numba.njit)


def assert_same(got, expected, ulps=0):
    if isinstance(expected, tuple):
        for ours, theirs in zip(got, expected, strict=True):
            assert_same(ours, theirs, ulps)
    elif not isinstance(expected, np.ndarray):
        assert not isinstance(got, np.ndarray)
        # Numba hands back a Python number, which has no dtype but holds the value exactly.
        assert_same(np.array(got, np.result_type(got, expected)), np.array(expected), ulps)
    elif ulps and expected.dtype.kind in "fc":
        np.testing.assert_allclose(got, expected, ulps * float(np.finfo(expected.dtype).eps), strict=True)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


def agrees(function, *args, ulps=0):
    with warnings.catch_warnings(action="ignore"):
        expected = function(*args)
    assert_same(jitted(function)(*args), expected, ulps)
    assert_can_be_cached(jitted(function))


def assert_can_be_cached(compiled):
    """Numba will not store code that holds an address."""
    for overload in compiled.overloads.values():
        assert not overload.library.has_dynamic_globals


def fails_alike(function, *args, match=None):
    with pytest.raises((ValueError, IndexError, MemoryError)) as expected:
        function(*args)
    with pytest.raises(MemoryError if expected.errisinstance(MemoryError) else expected.type, match=match):
        jitted(function)(*args)


def is_refused(function, *args, match):
    with pytest.raises(numba.TypingError, match=match):
        numba.njit(function)(*args)
