"""The reductions that skip NaN, and average."""

import math

import numpy as np
import pytest

import nbops
import nbops.numpy as nnp
from nbops._core import as_array
from tests.gpu.devices import large, to_device, to_host
from tests.gpu.parity import check, check_error
from tests.gpu.slices import each_layout, each_view

NAMES = ("nansum", "nanprod", "nanmean", "nanvar", "nanstd", "nanmin", "nanmax")
X = np.array([[1, np.nan, 4], [np.nan, np.nan, np.nan], [2, 3, 7.5]])
MASK = np.array([True, True, False])


def each(*names):
    return pytest.mark.parametrize("function", [getattr(nnp, name) for name in names], ids=names)


def with_gaps(shape, dtype=np.float64):
    rng = np.random.default_rng(0)
    return np.where(rng.random(shape) < 0.1, np.nan, np.exp(0.001 * rng.normal(size=shape))).astype(dtype)


@each(*NAMES)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@each_layout
def test_layouts(shape, axis, dtype, function):
    x = with_gaps(shape, dtype)
    check(function, x, axis, ulps=4 + math.sqrt(x.size) * (function is nnp.nanprod))


@each_view
@pytest.mark.parametrize("axis", [0, 2, (0, 2), (1, 2)])
def test_views(view, axis):
    x = with_gaps((2, 3, 2))
    got = nnp.nansum(view(as_array(to_device(x), "x")), axis, keepdims=True)
    np.testing.assert_allclose(got.to_host(), np.nansum(view(x), axis, keepdims=True), 1e-15, strict=True)


@each(*NAMES)
def test_warnings_and_infinities(function):
    check(function, X, 1, ulps=2)
    check(function, np.array([[np.inf, 1], [np.inf, -np.inf], [0, np.inf], [1e308, 1e308]]), 1, ulps=2)
    check(function, np.array(np.nan))
    check(function, np.ones((0, 2)), 1)
    if function in (nnp.nanmin, nnp.nanmax):
        check_error(ValueError, function, np.ones((0, 2)), 0)
    else:
        check(function, np.ones((0, 2)), 0)


@each(*NAMES)
@pytest.mark.parametrize("dtype", [np.int32, np.uint8, bool, np.float16])
def test_dtypes(dtype, function):
    check(function, np.array([[1, 0, 200], [3, 100, 2]]).astype(dtype), 1, ulps=2)


@each("nansum", "nanprod", "nanmean", "nanvar", "nanstd")
def test_complex_numbers_and_other_result_dtypes(function):
    check(function, np.array([[1 + 2j, complex(5, np.nan), 3 - 1j], [complex(np.nan, 1), 2, 1j]]), 1, ulps=4)
    check(function, X[::2].astype(np.float32), 1, np.float64, ulps=2)
    check(function, X[::2], 1, np.float32, ulps=2)
    check(function, X[::2], 1, where=MASK, ulps=2)
    check(function, np.arange(6).reshape(2, 3), 1, where=MASK, ulps=2)


@each("nansum", "nanprod", "nanmin", "nanmax")
def test_initial(function):
    check(function, X, 1, initial=2.5, where=MASK)
    check(function, np.arange(6).reshape(2, 3), 1, initial=2, where=MASK)
    check(function, np.ones((2, 0)), 1, initial=np.array(2.0))
    check(nbops.grad(lambda x, y: function(x, 1, initial=y).sum(), (0, 1)), X, np.array(2.0))


@each("nanvar", "nanstd")
def test_ddof_and_a_given_mean(function):
    check(function, X, 1, ddof=2, ulps=2)
    check(function, X, 1, ddof=0.5, mean=np.array([[2.0], [0], [1]]), ulps=2)


def test_what_is_refused():
    x = to_device(X)
    with pytest.raises(ValueError, match="needs initial"):
        nnp.nanmin(x, where=MASK)
    with pytest.raises(TypeError, match="where must hold booleans"):
        nnp.nansum(x, where=np.ones(3))
    with pytest.raises(ValueError, match="initial must be a scalar"):
        nnp.nansum(x, initial=[1, 2])
    with pytest.raises(NotImplementedError, match="complex"):
        nnp.nanmax(to_device(X + 0j))
    with pytest.raises(NotImplementedError, match="dtype int64"):
        nnp.nanvar(to_device(np.arange(3)), dtype=np.int64)


def test_out_and_a_mask_that_alone_is_on_the_device():
    out = to_device(np.zeros(3))
    assert nnp.nansum(X, 1, out=out, where=to_device(MASK)) is out
    np.testing.assert_array_equal(*to_host(out), [1, 0, 5])


def test_float32_down_a_column():
    x = np.tile(np.float32([100, -100]), (large(10**6), 1))
    np.testing.assert_array_equal(*to_host(nnp.nanstd(to_device(x), 0)), [0, 0])


def test_sums_are_as_good_as_pairwise():
    x = np.full((10**6, 2), 0.1)
    np.testing.assert_allclose(*to_host(nnp.nansum(to_device(x), 0)), math.fsum(x[:, 0]), 4e-16)


def test_a_product_overflows_only_if_its_result_does():
    check(nnp.nanprod, np.array([1e200] * 3 + [np.nan] + [1e-200] * 3), ulps=4)


def test_nan_does_not_leak_into_a_gradient():
    check(nbops.grad(nnp.nanstd), np.array([np.nan, 1, 2, 3, 4]), ulps=4)


@each_layout
def test_average(shape, axis):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, shape)
    check(nnp.average, x, axis, rng.random(shape), returned=True, ulps=8)
    check(nnp.average, x.astype(np.float32), axis, returned=True, ulps=1)


def test_average_with_shared_integer_or_no_weights():
    x = np.arange(12).reshape(2, 3, 2)
    check(nnp.average, x, (2, 0), np.array([[1, 2], [3, 5]]), keepdims=True, ulps=2)
    check(nnp.average, x, 1, returned=True, ulps=2)
    check_error(ZeroDivisionError, nnp.average, x, 1, np.array([1, -2, 1]))
    check_error(ZeroDivisionError, nnp.average, x + 0j, 1, np.array([1, -2, 1]))
