"""logsumexp, softmax and log_softmax."""

import itertools
import math
import tracemalloc

import numpy as np
import pytest
import scipy.special as sp
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, valid_tuple_axes
from mpmath import mp, mpf
from numpy.testing import assert_allclose, assert_array_equal, assert_array_max_ulp

import nbops
from nbops import special

inf, nan = np.inf, np.nan
each_name = pytest.mark.parametrize("name", ["logsumexp", "softmax", "log_softmax"])
# Whole and in blocks, along and across the lanes, with every way of filling a panel.
LAYOUTS = [
    ((37, 3), 1),
    ((19, 100), 1),
    ((3, 1001), 1),
    ((100, 37), 0),
    ((5, 9, 7), 1),
    ((2, 300, 2), 1),
    ((70_001,), 0),
    ((2, 66_000), 1),
    ((66_000, 2), 0),
    ((2, 17_000, 19), 1),
]


def normal(shape, seed=0):
    return 3 * np.random.default_rng(seed).normal(size=shape)


def gradient(name, x, g, axis=None):
    return nbops.vjp(lambda x: getattr(special, name)(x, axis), np.asarray(x, float))[1](g)[0]


@each_name
@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
def test_values_and_gradients_in_every_layout(name, shape, axis):
    x = normal(shape)
    x[(normal(shape, 1) > 3) & (x < x.max(axis, keepdims=True))] = -inf
    expected, p = getattr(sp, name)(x, axis), sp.softmax(x, axis)
    assert_allclose(getattr(special, name)(x, axis), expected, rtol=1e-13, atol=1e-15 * (name != "softmax"))
    g = normal(expected.shape, 2)
    if name == "logsumexp":
        slope = np.expand_dims(g, axis) * p
    else:
        weighted = g * p if name == "softmax" else g
        slope = np.where(x == -inf, 0, weighted - p * weighted.sum(axis, keepdims=True))
    assert_allclose(gradient(name, x, g, axis), slope, rtol=1e-12, atol=1e-13)


@each_name
@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
def test_single_precision(name, shape, axis):
    # Log-probabilities, whose logsumexp is all cancellation.
    x = sp.log_softmax(normal(shape), axis).astype(np.float32) + np.float32(1e-5)
    function = getattr(special, name)
    assert_array_max_ulp(function(x, axis), function(x.astype(float), axis).astype(np.float32), 2)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("length", [16, 17, 63, 1030, 2**15, 2**15 + 5])
def test_dense_rows_of_float32(name, length, threads):
    """Rows of every spread and offset, with masks, ties, a dominant element, and a quiet start."""
    rng, rows = np.random.default_rng(length), max(2**19 // length, 40)
    offsets = rng.choice([0, 100, 255, -257, 1e4, -3e7, 1e38], (rows, 1))
    x = np.float32(offsets + 10 ** rng.uniform(-2, 2, (rows, 1)) * rng.normal(size=(rows, length)))
    x[::3, 1::4], x[::4, -1] = -inf, x[::4].max(1)
    x[1::5, 0] += np.float32(rng.uniform(5, 110, len(x[1::5])))
    x[2::7, : length // 2] -= 80
    function = getattr(special, name)
    assert_array_max_ulp(result := function(x, 1), np.float32(function(x.astype(float), 1)), 2)
    threads(1)
    assert_array_equal(function(x[1:].reshape(-1, 1, length), (1, 2))[:, 0], result[1:], strict=True)


@each_name
@given(st.data())
def test_any_axes_and_memory_order(name, data):
    shape = data.draw(array_shapes(max_dims=4, max_side=5))
    x = normal(shape).transpose(data.draw(st.permutations(range(len(shape)))))
    axis = data.draw(st.none() | valid_tuple_axes(x.ndim))
    assert_allclose(getattr(special, name)(x, axis), getattr(sp, name)(x, axis), 1e-13, 1e-15, strict=True)


@each_name
@pytest.mark.parametrize("length", [3, 500, 70_000])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-15), (np.float32, 2e-7)])
def test_limits_are_scipys(name, length, dtype, tolerance):
    triples = np.array(list(itertools.product([-inf, 0, 1, inf, nan], repeat=3)))
    x = np.full((len(triples), length), -inf, dtype)
    x[:, [0, length // 2, -1]] = triples
    with np.errstate(all="ignore"):
        expected = getattr(sp, name)(triples, 1)
    got = getattr(special, name)(x, 1)
    assert_allclose(got if name == "logsumexp" else got[:, [0, length // 2, -1]], expected, rtol=tolerance)


def test_huge_arguments_and_tiny_results():
    assert_array_equal(special.softmax([1.7e308, -1.7e308, 1.7e308]), [0.5, 0, 0.5])
    assert_allclose(special.log_softmax([1e300, 1e300]), -math.log(2), rtol=1e-15)
    assert_allclose(special.logsumexp([0, -700]), math.exp(-700), rtol=1e-15)
    assert_allclose(special.softmax([0, -720])[1], math.exp(-720), rtol=1e-10)
    assert special.logsumexp([0] + [-inf] * 1000) == 0


def test_a_long_sum_does_not_drift():
    x = np.r_[0, np.full(3_000_000, -0.1)]
    for given_x in (x[:65_000], x, np.broadcast_to(x[:, None], (x.size, 4))):
        total = (len(given_x) - 1) * math.exp(-0.1) + 1
        assert_allclose(special.softmax(given_x, 0)[0], 1 / total, rtol=2e-15)


@each_name
def test_two_derivatives_where_a_probability_rounds_to_one(name):
    def truth(*x):
        size = mp.log(mp.fsum(map(mp.exp, x)))
        return {"logsumexp": size, "softmax": mp.exp(x[1] - size), "log_softmax": x[1] - size}[name]

    def ours(x):
        return getattr(special, name)(x) if name == "logsumexp" else getattr(special, name)(x)[1]

    x, units = np.array([-50.0, 10, -35]), np.eye(3, dtype=int)
    with mp.workdps(100):
        point = [*map(mpf, x)]
        first = [float(mp.diff(truth, point, tuple(i))) for i in units]
        second = [[float(mp.diff(truth, point, tuple(i + j))) for i in units] for j in units]
    assert_allclose(nbops.grad(ours)(x), first, rtol=1e-14)
    assert_allclose(nbops.hessian(ours)(x), second, rtol=1e-14)


@each_name
def test_masked_elements_and_unused_slices_get_exactly_zero(name):
    x = np.array([[0.5, -inf, 2], [-inf, -inf, -inf], [nan, 1, inf]])

    def loss(x):
        used = getattr(special, name)(x, 1)[0]
        return (used if name == "logsumexp" else used[::2] * [1, 3]).sum() ** 2

    live = np.zeros((3, 3), bool)
    live[0, ::2] = True
    assert_array_equal(nbops.grad(loss)(x) != 0, live)
    assert_array_equal(nbops.hessian(loss)(x) != 0, live[:, :, None, None] & live)


def test_gradient_of_an_entropy_with_a_masked_class():
    def entropy(x):
        p = special.softmax(x)
        return -special.xlogy(p, p).sum()

    assert_allclose(nbops.grad(entropy)(np.array([0, 1, -inf])), [*nbops.grad(entropy)(np.r_[0.0, 1]), 0])


def test_gradient_of_logsumexp_at_infinities():
    x = [[-inf, -inf, -inf], [inf, 0, inf]]
    assert_array_equal(gradient("logsumexp", x, np.ones(2), 1), [[0, 0, 0], [0.5, 0, 0.5]])


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
def test_weights_in_every_layout(shape, axis):
    a = normal(shape)
    for b in (normal(shape, 1), normal(shape[-1], 1), normal((shape[0],) + (1,) * (len(shape) - 1), 1), -2):
        got = special.logsumexp(a, axis, b, keepdims=True, return_sign=True)
        assert_allclose(got, sp.logsumexp(a, axis, b, keepdims=True, return_sign=True), 1e-12, 1e-12)


@pytest.mark.parametrize("return_sign", [False, True])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([inf, 0], [0, 1]),
        ([nan, 0], [0, 1]),
        ([inf, inf], [1, -1]),
        ([inf, 0], [-1, 1]),
        ([0, 0], [1, -1]),
        ([0, 0], [0, 0]),
        ([0, 0], [inf, 1]),
        ([-inf, 0], [inf, 1]),
        ([0, 0], [nan, 1]),
        ([-inf, -inf], [1, -2]),
        ([0, -50], [-1, 1]),
        ([0, -50], [1e-300, 1e-300]),
        (2, [1, 2]),
        (2, 3),
        ([-inf, -inf], None),
        ([nan, 1], None),
        ([inf, 1], None),
        (1.5, None),
    ],
)
def test_edge_cases_of_weights_and_signs_are_scipys(a, b, return_sign):
    options = {"b": b, "keepdims": True, "return_sign": return_sign}
    assert_allclose(special.logsumexp(a, **options), sp.logsumexp(a, **options), rtol=1e-15, strict=True)


def test_an_infinite_weight_far_from_the_peak():
    a, b = np.zeros(300_000), np.ones(300_000)
    a[0], b[-1] = 1, inf
    assert special.logsumexp(a, b=b) == inf
    assert special.logsumexp(a, b=-b, return_sign=True) == (inf, -1)


def test_gradient_with_weights():
    by_a, by_b = nbops.grad(lambda a, b: special.logsumexp(a, b=b), (0, 1))(
        np.array([1e15, 1e15, inf, -inf, 1e15]), np.array([1.0, 3, 0, 5, 0])
    )
    assert_allclose(by_a, [0.25, 0.75, 0, 0, 0], rtol=1e-15)
    assert_allclose(by_b, [0.25, 0.25, inf, 0, 0.25], rtol=1e-15)


def test_gradient_with_weights_is_shared_among_infinities():
    a = np.array([[inf, inf, 0, inf], [0, 0, 0, inf]])
    slope = nbops.grad(lambda a: special.logsumexp(a, 1, [1, 3, 1, 0]).sum())(a)
    assert_allclose(slope, [[0.25, 0.75, 0, 0], [0.2, 0.6, 0.2, 0]], rtol=1e-15)


@pytest.mark.parametrize("weights", [(2, 3, 0.5), (2, -3, 0.5), (-1, 3, 0)])
def test_hessian_with_weights_where_one_term_dominates(weights):
    def truth(*v):
        return mp.log(abs(mp.fdot(map(mp.exp, v[:3]), v[3:])))

    v, units = np.array([-50.0, 10, -35, *weights]), np.eye(6, dtype=int)
    with mp.workdps(100):
        expected = [[float(mp.diff(truth, [*map(mpf, v)], tuple(i + j))) for i in units] for j in units]
    got = nbops.hessian(lambda v: special.logsumexp(v[:3], b=v[3:], return_sign=True)[0])(v)
    assert_allclose(got, expected, rtol=1e-13, atol=1e-80)


def test_a_negative_sum_has_a_gradient_only_with_its_sign():
    a, b = np.zeros((2, 2)), np.array([[1.0, 3], [1, -3]])
    signed = nbops.grad(lambda a: special.logsumexp(a, 1, b, return_sign=True)[0].sum())(a)
    assert_allclose(signed, [[0.25, 0.75], [-0.5, 1.5]], rtol=1e-15)
    assert_allclose(nbops.grad(lambda a: special.logsumexp(a, 1, b).sum())(a), [signed[0], [nan, nan]])
    assert_allclose(nbops.grad(lambda a: special.logsumexp(a, 1, b)[0])(a), [signed[0], [0, 0]])


def test_a_slice_with_no_weight_has_no_gradient_in_a():
    b = np.array([[1.0, 1], [0, 0]])
    slope = nbops.vjp(lambda a: special.logsumexp(a, 1, b), np.zeros((2, 2)))[1](np.ones(2))[0]
    assert_array_equal(slope, [[0.5, 0.5], [0, 0]])


def test_empty_slices_scalars_and_dtypes():
    assert_array_equal(special.logsumexp(np.ones((2, 0)), 1, return_sign=True), [[-inf, -inf], [0, 0]])
    assert special.softmax(np.ones((2, 0)), 1).shape == (2, 0)
    assert (special.softmax(3), special.log_softmax(3), special.logsumexp(3)) == (1, 0, 3)
    for dtype, result in [(np.float16, np.float16), (np.int8, np.float64), (bool, np.float64)]:
        assert (
            special.softmax(np.ones(2, dtype)).dtype == special.logsumexp(np.ones(2, dtype)).dtype == result
        )
    assert special.logsumexp(np.ones(2, np.float32), b=0.5).dtype == np.float32


@each_name
def test_bad_arguments(name):
    function = getattr(special, name)
    with pytest.raises(np.exceptions.AxisError):
        function(np.ones(2), 1)
    with pytest.raises(ValueError, match="repeated"):
        function(np.ones((2, 2)), (0, 0))
    with pytest.raises(TypeError, match="real numbers"):
        function(["1"])
    with pytest.raises(TypeError, match="masked"):
        function(np.ma.ones(2))


@pytest.mark.parametrize("length", [2, 300, 100_000])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([0, -800], [1e-300, 1e300]),
        ([0, 0], [1e308, 1.5e308]),
        ([0, -700], [5e-324, 1e-20]),
        ([0, -1300], [1e-300, -1e300]),
    ],
)
def test_weights_of_any_size(a, b, length):
    total = sum(mpf(weight) * mp.exp(x) for x, weight in zip(a, b))
    wide_a, wide_b = np.zeros((2, length))
    wide_a[[0, -1]], wide_b[[0, -1]] = a, b
    size, sign = special.logsumexp(wide_a, b=wide_b, return_sign=True)
    assert_allclose([size, sign], [float(mp.log(abs(total))), float(mp.sign(total))], rtol=1e-14)


def test_gradient_with_weights_of_any_size():
    gradient = nbops.grad(lambda a, b: special.logsumexp(a, b=b))
    assert_allclose(gradient(np.zeros(2), [1e308, 1.5e308]), [0.4, 0.6], rtol=1e-12)
    assert_allclose(
        gradient(np.array([0.0, -800]), [1e-300, 1e300]), [np.exp(800 - 600 * np.log(10)), 1], 1e-12
    )


def test_weights_of_a_wrong_shape():
    with pytest.raises(ValueError, match=r"\(2,\), \(3,\)"):
        special.logsumexp(np.ones(2), b=np.ones(3))


@pytest.mark.parametrize(
    ("view", "axis", "weights"),
    [
        (np.s_[:], (0, 2), None),
        (np.s_[..., 1:], 2, None),
        (np.s_[:, 1:], 0, None),
        (np.s_[:], (1, 2), 200),
        (np.s_[:], 2, 200),
    ],
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_no_layout_is_copied_whole(view, axis, weights, order, threads):
    threads(1)
    a = np.asarray(normal((70, 150, 200)), order=order)[view]
    b = None if weights is None else normal(weights, 1) + 1
    expected = sp.logsumexp(a, axis, b, keepdims=True, return_sign=True)
    assert_allclose(special.logsumexp(a, axis, b, keepdims=True, return_sign=True), expected, 1e-11, 1e-11)
    tracemalloc.start()
    special.logsumexp(a, axis, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6 < a.nbytes  # a block of each input, and panels


@each_name
@pytest.mark.parametrize("axis", [2, (0, 2, 3)])
def test_blocks_of_a_view_give_the_values_and_gradients_of_a_copy(name, axis):
    x = normal((2, 3, 710, 502))[..., ::2]
    function, copy = getattr(special, name), np.ascontiguousarray(x)
    assert_allclose(function(x, axis), function(copy, axis), rtol=1e-14)
    assert_allclose(function(copy, axis), getattr(sp, name)(copy, axis), rtol=1e-13, atol=1e-15)
    g = np.repeat(normal(function(x, axis).shape, 1), 2, -1)[..., ::2]
    assert_allclose(gradient(name, x, g, axis), gradient(name, copy, g.copy(), axis), rtol=1e-13, atol=1e-14)
