import itertools
import math
import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose, assert_array_equal

import nbops
import nbops.numpy as nnp
from nbops._families.reduction import cpu as accumulate
from nbops.testing import check_grads

NAMES = ["nansum", "nanprod", "nanmean", "nanvar", "nanstd", "nanmin", "nanmax"]
SHAPES = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)
AXES = st.none() | st.integers(-3, 3) | st.lists(st.integers(-2, 2), max_size=3).map(tuple)
VALUES = st.sampled_from([np.nan, np.nan, 0.0, 0.5, 1.0, -1.25, 2.0])
DTYPES = st.sampled_from(["f8", "f8", "f4", "f4", ">f8", "f2", "c16", "i2", "?"])


@pytest.fixture(scope="module", autouse=True)
def kernels_at_every_size():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("_FEWEST_ELEMENTS", "_FEWEST_INNER_LOOPS", "_SHORTEST_COLUMN"):
            patch.setattr(accumulate, name, 0)
        yield


def outcome(function, *args, **keywords):
    """The result or the type of the exception, and the warnings about slices."""
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="ignore"):
        warnings.simplefilter("always")
        try:
            result = function(*args, **keywords)
        except (ValueError, TypeError, ZeroDivisionError) as error:
            result = type(error)
    return result, {str(warning.message) for warning in caught}


def assert_as_numpy(name, *args, **keywords):
    expected, expected_warnings = outcome(getattr(np, name), *args, **keywords)
    got, got_warnings = outcome(getattr(nnp, name), *args, **keywords)
    if isinstance(expected, type):
        assert got is expected
        return
    assert got_warnings == expected_warnings
    assert type(got) is type(expected)
    for ours, theirs in zip(got, expected) if isinstance(got, tuple) else [(got, expected)]:
        tolerance = 1e-5 if theirs.dtype == np.float32 else 1e-11
        assert_allclose(ours, theirs, tolerance, tolerance, strict=True)


@st.composite
def arrays(draw, values=VALUES, shapes=SHAPES):
    x, dtype = draw(hnp.arrays(float, shapes, elements=values, fill=st.nothing())), np.dtype(draw(DTYPES))
    return (x if dtype.kind in "fc" else np.nan_to_num(x, posinf=3, neginf=-3)).astype(
        dtype, draw(st.sampled_from("CF"))
    )


@pytest.mark.parametrize("name", NAMES)
@given(arrays(VALUES | st.sampled_from([np.inf, -np.inf])), AXES, st.booleans())
def test_values_dtypes_warnings_and_errors_are_numpys(name, x, axis, keepdims):
    assert_as_numpy(name, x, axis, keepdims=keepdims)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=60)
@given(arrays(shapes=st.just((3, 2))), st.data())
def test_other_keywords_are_numpys(name, x, data):
    options = {"where": st.sampled_from([True, False, np.array([True, False]), np.ones(5, bool)])}
    if name not in ("nanmin", "nanmax"):
        options["dtype"] = st.sampled_from([None, float, np.float32, complex, int])
    if name in ("nanvar", "nanstd"):
        options[data.draw(st.sampled_from(["ddof", "correction"]))] = st.sampled_from([-1, 0, 0.5, 1, 3])
        options["mean"] = st.just(np.ones((1, 2)))
    elif name != "nanmean":
        options["initial"] = st.just(1)
    assert_as_numpy(name, x, 0, **data.draw(st.fixed_dictionaries({}, optional=options)))


@given(arrays(), AXES, st.booleans(), st.data())
def test_average_is_numpys(x, axis, keepdims, data):
    shapes = [x.shape, (2,)]
    listed = axis if isinstance(axis, tuple) else (axis or 0,)
    if all(-x.ndim <= i < x.ndim for i in listed):
        shapes += [tuple(x.shape[i] for i in listed)] * 2
    weights = data.draw(st.none() | arrays(st.sampled_from([0.0, 1.0, 2.0, 3.5]), st.sampled_from(shapes)))
    if x.size:
        assert_as_numpy("average", x, axis, weights, True, keepdims=keepdims)


# Whole blocks and tails; rows taken several at a time; parts; bands and strips of tiles; axes that alternate.
@pytest.mark.parametrize(
    "shape",
    [(203, 67), (3, 700, 3), (200_003, 3), (140, 2, 2100), (2, 70_001, 2), (3, 2, 40_001), (3, 4, 5, 6, 2)],
)
def test_every_way_of_cutting_up_the_work(shape):
    rng = np.random.default_rng(0)
    x, weights = np.exp(0.01 * rng.normal(size=shape)), rng.uniform(1, 2, shape)
    gappy = np.where(rng.random(shape) < 0.1, np.nan, x)
    subsets = itertools.chain(*(itertools.combinations(range(x.ndim), n) for n in range(1, x.ndim + 1)))
    for axes, order in itertools.product(subsets, "CF"):
        for name in ("nanmean", "nanstd", "nanprod", "nanmax"):
            assert_as_numpy(name, np.asarray(gappy, order=order), axes)
        for w in (None, weights, rng.uniform(1, 2, [shape[i] for i in axes])):
            assert_as_numpy("average", np.asarray(x, order=order), axes, w, True)


@pytest.mark.parametrize(("shape", "axis"), [((300_000, 2), 0), ((2, 300_000), 1), ((5000, 50), 0)])
def test_sums_are_right_to_an_ulp_along_any_axis(shape, axis):
    x = np.random.default_rng(0).uniform(0.1, 0.2, shape)
    exact = np.apply_along_axis(math.fsum, axis, x)
    assert_allclose(nnp.nansum(x, axis), exact, rtol=2.3e-16)
    for mean in (nnp.nanmean(x, axis), nnp.average(x, axis), nnp.average(x, axis, np.full(shape[axis], 0.5))):
        assert_allclose(mean, exact / shape[axis], rtol=4.5e-16)


def test_float32_adds_up_in_float64():
    x = np.tile(np.float32([100, -100]), (10**6, 1))
    assert_array_equal(nnp.nanstd(x, 0), np.float32([0, 0]), strict=True)
    assert_array_equal(nnp.nanstd(x, 0, out=np.ones(2, np.float32)), [0, 0])
    assert_array_equal(nnp.average(x, 0), np.float32([100, -100]), strict=True)
    assert nnp.nanvar(np.full(7, 0.214441, np.float32)) == 0
    assert nnp.nanmean(np.full(4, 3e38, np.float32)) == np.float32(3e38)


def test_variance_survives_a_large_mean():
    assert nnp.nanvar(1e15 + np.array([np.nan, 1, 2, 3])) == 2 / 3
    x = 1e15 + np.array([np.nan, 1, 2, 4])  # the mean is rounded by 0.04
    assert_allclose(nnp.nanvar(x), 14 / 9, rtol=1e-15)
    assert_allclose(nbops.grad(nnp.nanvar)(x), np.array([0, -8, -2, 10]) / 9, rtol=1e-15)


@pytest.mark.parametrize("length", [3, 7, 1001])
def test_equal_elements_have_no_variance_and_no_gradient(length):
    x = np.tile(np.random.default_rng(0).normal(size=50), (length, 1))
    for data, axis in ((x, 0), (x.T.copy(), 1)):
        assert_array_equal(nnp.nanstd(data, axis), 0)
        assert_array_equal(nbops.grad(lambda x, axis: nnp.nanstd(x, axis).sum())(data, axis), 0)


def test_gradients_at_the_ends_of_a_narrow_dtype():
    assert_array_equal(nbops.grad(nnp.nanstd)(np.float32([1e-40, 3e-40])).round(3), [-0.5, 0.5])
    assert_array_equal(nbops.grad(nnp.average)(np.zeros(70_000, np.float16)), np.float16(1 / 70_000))


def test_where_may_be_a_series_but_not_masked():
    x = np.array([[1.0, 2], [3, 4]])
    assert_array_equal(nnp.nanmean(x, 1, where=pd.Series([True, False])), [1, 3])
    with pytest.raises(TypeError, match="where is or holds a masked"):
        nnp.nansum(x, where=np.ma.array([True, True], mask=[0, 1]))
    with pytest.raises(TypeError, match="mean is or holds a masked"):
        nnp.nanvar(x, mean=np.ma.array(1.0, mask=True))


def test_an_axis_or_a_ddof_of_the_wrong_type():
    with pytest.raises(TypeError, match=r"axis must be .* not 1\.0"):
        nnp.nanmean(np.ones((2, 2)), 1.0)
    with pytest.raises(TypeError):
        nnp.nanvar(np.ones(3), ddof="1")


@pytest.mark.parametrize(
    ("factors", "product"),
    [
        ([2.0**700, 2.0**-700] * 50, 1),
        ([2.0**1000] * 3 + [2.0**-1000] * 3, 1),
        ([5e-324, 2.0**1023, -(2.0**51)], -1),
        ([2.0**-537, 2.0**-537], 5e-324),
        ([1e200] * 50, np.inf),
        ([1e200] * 50 + [0], 0),
        ([1e-200] * 50, 0),
        ([0, np.inf], np.nan),
    ],
)
def test_a_product_leaves_the_range_only_if_its_result_does(factors, product):
    assert_array_equal(nnp.nanprod(np.array(factors, float)), product)
    assert_array_equal(nnp.nanprod(np.column_stack([factors, factors]), 0), product)


def test_warnings_name_the_callers_line():
    with pytest.warns(RuntimeWarning, match="Mean of empty slice") as caught:
        nnp.nanmean(np.full(3, np.nan))
    assert caught[0].filename == __file__


@pytest.mark.parametrize("name", [*NAMES, "average"])
def test_subclasses_and_objects_go_to_numpy(name):
    ours, theirs = getattr(nnp, name), getattr(np, name)
    masked = np.ma.array([[1.0, 50], [2, 3], [4, 5]], mask=[[0, 1], [0, 0], [0, 0]])
    assert ours(masked, 0).tolist() == theirs(masked, 0).tolist()
    assert ours(masked.data.astype(object)) == theirs(masked.data.astype(object))


def test_ddof_and_correction_exclude_each_other():
    with pytest.raises(ValueError, match="cannot both be given"):
        nnp.nanvar([1.0, 2.0], ddof=1, correction=1)


def test_a_masked_array_beside_a_traced_one_is_refused():
    with pytest.raises(TypeError, match="masked"):
        nbops.grad(lambda x: nnp.average(x, weights=np.ma.ones(2)))(np.ones(2))


def test_out():
    x = np.array([[1, np.nan], [2, 4]])
    for out in (np.empty(2), np.empty(2, np.float32)):
        assert nnp.nanmean(x, 0, out=out) is out
        assert_array_equal(out, [1.5, 4])
    with pytest.raises(ValueError, match="out has shape"):
        nnp.nansum(x, 0, out=np.empty(3))
    with pytest.raises(TypeError, match="plain array"):
        nbops.grad(lambda x: nnp.nansum(x, out=np.empty(())))(x)


@pytest.mark.parametrize("name", NAMES)
def test_nan_gets_no_gradient_and_spoils_none(name):
    function, x = getattr(np, name), np.array([np.nan, 1, 2, 3, 4])
    dense = getattr(np, name.removeprefix("nan"))
    assert_allclose(nbops.grad(function)(x), np.pad(nbops.grad(dense)(x[1:]), (1, 0)), rtol=1e-14)
    assert_allclose(nbops.hessian(function)(x), np.pad(nbops.hessian(dense)(x[1:]), (1, 0)), atol=1e-14)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", NAMES)
def test_unused_slices_get_no_gradient(name):
    x = np.array([[1, 2], [np.nan, np.nan], [np.inf, 1], [3, 3]])
    first = lambda x: getattr(np, name)(x, 1)[0]  # noqa: E731
    assert_array_equal(nbops.grad(first)(x)[1:], 0)
    assert np.isfinite(nbops.hessian(first)(x)).all()


def test_gradients_at_ties_and_zeros():
    assert_array_equal(nbops.grad(np.nanmax)(np.array([2, np.nan, 2, 1])), [0.5, 0, 0.5, 0])
    assert_array_equal(nbops.grad(np.nanprod)(np.array([0, np.nan, 2, 3])), [6, 0, 0, 0])
    assert_array_equal(nbops.grad(np.nanstd)(np.array([2, np.nan, 2])), [0, 0, 0])


KEPT = np.array([True, True, False, True])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: np.nansum(x, 1, where=KEPT, initial=y) ** 2,
        lambda x, y: np.nanprod(x, (0, 1), where=KEPT, initial=y),
        lambda x, y: np.nanmean(x * y, 1, keepdims=True, where=KEPT),
        lambda x, y: np.nanvar(x, 1, ddof=1, where=KEPT, mean=y * np.ones((2, 1))),
        lambda x, y: np.nanstd(x * y, 1, correction=1, where=KEPT),
        lambda x, y: np.nanmin(x, 1, where=KEPT, initial=y) ** 2,
        lambda x, y: np.nanmax(x * y, 1, out=np.zeros_like(y, shape=2)),
        lambda x, y: np.average(x[:, 1:].T, (1, 0), x[:, 1:] + y, keepdims=True),
        lambda x, y: np.average(x[:, 1:], 0, x[:, 1] * y, returned=True)[1] ** 2,
    ],
)
def test_gradients_with_every_keyword(function):
    x = np.array([[0.25, 1.5, 0.125, 3], [2, 0.75, 5, 1.25]])
    gap = np.array([[0, 0, 0, 0], [np.nan, 0, 0, 0]])
    check_grads(lambda x, y: function(np.where(gap == 0, x, gap), y), (x, np.float64(0.5)), 2)


def test_a_weighted_average_of_objects():
    thirds = np.array([Fraction(1, 3), Fraction(2, 3)])
    assert nnp.average(thirds, weights=[1, 3], returned=True) == (Fraction(7, 12), 4)
    assert nnp.average([3, 6], weights=thirds) == np.average([3, 6], weights=thirds) == 5
    assert nnp.average([2**70, 2**71], weights=[1, 1]) == 3 * 2**69
