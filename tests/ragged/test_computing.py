"""Edge values, accuracy, long rows, gradients and the ways in which other code reaches a Ragged."""

import math
import tracemalloc

import mpmath
import numpy as np
import pandas as pd
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import nbops
import nbops.numpy
from nbops import ragged, special
from nbops.testing import check_grads

INF, NAN = np.inf, np.nan
R = ragged.constant([[1.0, 2], [], [6, 4, 5], []])
POINTS = ragged.from_row_lengths(np.random.default_rng(0).normal(size=(6, 2)), [3, 0, 1, 2])
NESTED = ragged.from_row_lengths(POINTS, [1, 0, 3])


def test_empty_rows():
    assert_array_equal(np.sum(R, axis=1), [3, 0, 15, 0])
    assert_array_equal(np.mean(R, axis=1), [1.5, NAN, 5, NAN])
    assert_array_equal(np.min(R, axis=1), [1, INF, 4, INF])
    assert_array_equal(np.argmax(R, axis=1), [1, -1, 0, -1])
    assert_array_equal(np.max(R.astype(np.int8), axis=1), np.int8([2, -128, 6, -128]), strict=True)
    assert_array_equal(np.var(R[:, :1], axis=1, ddof=1), [NAN] * 4)
    assert np.isnat(np.min(R.astype(int).astype("M8[D]"), axis=1)).tolist() == [False, True, False, True]


def test_variance_takes_two_passes():
    assert np.var(ragged.constant([[0.214441] * 7], np.float32), axis=1) == 0
    assert np.var(R[2:3] + 1e9, axis=1, ddof=1) == 1
    assert_array_equal(np.var(R, axis=1, ddof=2), [INF, NAN, 2, NAN])


@pytest.mark.parametrize("length", [3, 40, 700])
def test_nan_wins_and_sorts_last(length):
    x = np.tile(np.arange(length, dtype=float), (length, 1))
    np.fill_diagonal(x, NAN)
    x[:, -1] = NAN
    r = ragged.from_dense(x)
    assert np.isnan([r.min(1), r.max(1), special.logsumexp(r, 1)]).all()
    assert_array_equal(r.argmin(1), np.arange(length))
    assert_array_equal(np.argsort(r).to_dense(), x.argsort(kind="stable"))


@pytest.mark.parametrize("dtype", ["?", "u8", "f2", "g", "c16", "m8[s]", "O"])
def test_other_dtypes_reduce_as_in_numpy(dtype):
    x = np.array([[3, 1, 2, 1], [0, 2, 2, 1]]).astype(dtype)
    functions = [np.sum, np.mean, np.min, np.argmax, np.cumsum, np.sort]
    for function in functions + ([] if x.dtype.kind == "m" else [np.prod, np.var]):
        assert_array_equal(
            ragged.to_dense(function(ragged.from_dense(x), axis=1)), function(x, axis=1), strict=True
        )


def test_large_integers_stay_exact():
    r = ragged.constant([[2**64 - 2, 2**64 - 1, 0]], np.uint64)
    assert (r.max(1)[0], r.argmax(1)[0]) == (2**64 - 1, 1)
    assert ragged.constant([[2**62, 1]]).sum(1)[0] == 2**62 + 1
    assert R.astype(int).sum(1, dtype=np.int8).dtype == np.int8


@pytest.mark.parametrize("inner", [(), (3,), (19,)])
def test_one_giant_row_among_empty_ones(inner):
    lengths = np.zeros(20_000, int)
    lengths[[5, 7000, 7001]] = 257, 70_001, 1
    x = 0.1 + np.random.default_rng(0).normal(size=(lengths.sum(), *inner))
    r, giant = ragged.from_row_lengths(x, lengths), x[257:-1]
    exact = np.apply_along_axis(math.fsum, 0, giant)
    assert_allclose(r.sum(1)[7000], exact, rtol=1e-15)
    assert_allclose(r.var(1)[7000], giant.var(0), rtol=1e-13)
    assert_array_equal(r.argmax(1)[7000], giant.argmax(0))
    assert_allclose(special.softmax(r, 1)[7000], scipy.special.softmax(giant, 0), rtol=1e-13)
    assert_allclose(
        special.logsumexp(r, 1)[[5, 6, 7001]], [scipy.special.logsumexp(x[:257], 0), x[0] - INF, x[-1]]
    )
    assert_array_equal(r[::-1].values, np.concatenate([x[-1:], giant, x[:257]]))


def test_float32_adds_up_in_float64():
    r = ragged.from_dense(np.full((1, 100_000), 0.1, np.float32))
    assert r.sum(1) == np.cumsum(r, 1)[0, -1] == np.float32(100_000 * float(np.float32(0.1)))


def test_to_dense_needs_no_index_for_each_item():
    r = ragged.from_dense(np.ones((1000, 1000), np.uint8), np.arange(1000))
    r.to_dense()
    tracemalloc.start()
    try:
        out = r.to_dense(side="left")
        assert tracemalloc.get_traced_memory()[1] < 1.1 * out.nbytes
    finally:
        tracemalloc.stop()


EDGES = np.array([[0, -50, -INF], [-INF] * 3, [INF, 1, INF], [NAN, 0, 1], [1e300, 1e300, 0], [-745, 0, -700]])


@pytest.mark.parametrize("function", [special.softmax, special.log_softmax, special.logsumexp])
@pytest.mark.parametrize("x", [EDGES, np.stack([EDGES] * 2, -1)], ids=["scalars", "vectors"])
def test_softmax_edges_are_those_of_dense_arrays(function, x):
    out, pullback = nbops.vjp(lambda x: ragged.to_dense(function(ragged.from_dense(x), 1)), x)
    expected, dense_pullback = nbops.vjp(lambda x: function(x, 1), x)
    assert_allclose(out, expected, rtol=1e-14, atol=1e-320)
    assert_array_equal(pullback(np.zeros_like(out))[0], 0)
    g = np.random.default_rng(0).normal(size=out.shape)
    defined = [0, 4, 5] + [1, 2] * (function is special.logsumexp)
    assert_allclose(pullback(g)[0][defined], dense_pullback(g)[0][defined], rtol=1e-13, atol=1e-320)


def test_a_dominant_item_keeps_its_accuracy():
    r, tiny = ragged.constant([[0.0, -50]]), float(1 / (1 + mpmath.exp(50)))
    assert_allclose([special.logsumexp(r, 1)[0], -special.log_softmax(r, 1)[0, 0]], tiny, rtol=1e-14)
    for function in special.softmax, special.log_softmax:
        assert_allclose(nbops.grad(lambda r, f=function: f(r, 1)[0, 0])(r).values, [tiny, -tiny], rtol=1e-14)


@pytest.mark.parametrize(
    "function",
    [
        lambda r: r.to_dense(shape=(4, 2, 2, 3)),
        lambda r: r.to_dense(r.flat_values[0], (2, None, 2, 1), "left"),
        lambda r: ragged.from_dense(r.to_dense(), ([1, 0, 2], [2, 0, 1])),
        lambda r: ragged.stack(ragged.unstack(r)[::-1]),
        lambda r: ragged.constant([[r[0, 0, 0, 0], 1.0], [r[2, 2, 1, 1]]]),
        lambda r: r[[2, 2, 0], ::-1, :2, -1],
        lambda r: r[r.sum(-1) > 0],
        lambda r: ragged.group_by(r.flat_values, [1, 0, 1, 1, 2, 0])[1],
        lambda r: ragged.gather_with_default(r, [[0], [0], [2]], r[0, 0]),
        lambda r: ragged.broadcast_to(r.sum((1, 2), keepdims=True), r),
        lambda r: r[:, :, :, None] * r[:, :, None],
        lambda r: np.where(r > 0, r, r @ r.flat_values[:2]),
        lambda r: special.softmax(r, (0, 3)),
        lambda r: np.sort(r, 1) * np.cumsum(r, 0),
        lambda r: (r.max(0), r.prod((1, 3)), r.std((0, 1, 2)), r.mean()),
        lambda r: np.nanvar(np.where(r > 1, NAN, r), (1, 2))[2] * nbops.numpy.nanmax(np.where(r > 1, NAN, r)),
        lambda r: np.polyval(r.flat_values[0], r) * np.full_like(r, r.mean()),
        lambda r: special.betainc(np.exp(r), r.flat_values[0] ** 2, 0.3),
    ],
)
def test_gradients(function):
    check_grads(function, (NESTED,), order=2)


def test_grad_takes_and_returns_raggeds():
    gradient = nbops.grad(lambda r: np.sum(r * r))(R)
    assert np.array_equal(gradient, 2 * R)


@pytest.mark.parametrize("other", [R[::-1], ragged.from_row_lengths(R, [4])])
def test_a_cotangent_must_have_the_same_rows(other):
    with pytest.raises(ValueError, match="the cotangent"):
        nbops.vjp(lambda r: 2 * r, R)[1](other)
    total = nbops.custom_vjp(lambda r: r.sum())
    total.defvjp(lambda r: (r.sum(), None), lambda saved, g: (g * other,))
    with pytest.raises(ValueError, match="backward rule"):
        nbops.grad(total)(R)


@pytest.mark.parametrize("std", [np.std, np.nanstd])
def test_a_row_without_spread_has_no_gradient(std):
    r = ragged.constant([[3.0], [2, 2], [1, 3]])
    assert nbops.grad(lambda r: std(r, axis=1).sum())(r).to_list() == [[0], [0, 0], [-0.5, 0.5]]


def test_skipping_nan():
    r = ragged.constant([[1, NAN, 3], [NAN], []], np.float32)
    assert_array_equal(np.nanmax(r, 1), np.float32([3, NAN, -INF]), strict=True)
    assert_array_equal(np.nanvar(r, 1, ddof=2), np.float32([NAN] * 3), strict=True)
    assert np.nanvar(ragged.constant([[1j, complex(9, NAN), 2 + 3j]])) == 2
    assert nbops.grad(lambda r: np.nanmean(r, 1).sum())(r).to_list() == [[0.5, 0, 0.5], [0], []]


def test_a_product_overflows_only_if_a_running_one_does():
    r = ragged.constant([np.arange(1000.0), [], [2.0**400, 2.0**-400] * 100, [1e300, -1e300]])
    assert r.prod(1).tolist() == [0, 1, 1, -INF]


def test_a_product_underflows_only_if_a_running_one_does():
    row = np.ones(40)
    row[::16], row[1:3], row[17:19] = 2.0**-600, 2.0**400, 2.0**400
    assert ragged.constant([row, [2.0**-600] * 2, [0.0, 5]]).prod(1).tolist() == [2.0**-200, 0, 0]


def test_the_first_extreme_of_a_long_row_of_large_integers():
    x = np.full(5000, 2**62)
    x[[3000, 4000]] += 1
    r = ragged.from_row_lengths(x, [1, 0, 4999])
    assert (r.argmax(1).tolist(), r.argmin(1).tolist()) == ([0, -1, 2999], [0, -1, 0])


@pytest.mark.parametrize("inner", [(), (2,)])
def test_sorting_a_long_row(inner):
    x, g = np.random.default_rng(0).integers(0, 50, (2, 2, 300, *inner)).astype(float)
    out, pullback = nbops.vjp(lambda x: np.sort(ragged.from_dense(x), 1).to_dense(), x)
    assert_array_equal(out, np.sort(x, 1))
    assert_array_equal(np.take_along_axis(pullback(g)[0], x.argsort(1, stable=True), 1), g)


@pytest.mark.parametrize("shape", [(), (2,), (1,), (1, 2), (1, 1, 1)])
def test_the_gradient_of_the_default(shape):
    g = np.arange(16.0).reshape(4, 2, 2)
    by_values, by_default = nbops.vjp(lambda r, d: r.to_dense(d, (4, 2, 2)), POINTS, np.ones(shape))[1](g)
    assert by_values.to_list() == [[[0, 1], [2, 3], [0, 0]], [], [[8, 9]], [[12, 13], [14, 15]]]
    assert_array_equal(by_default, np.reshape([20.0, 23] if 2 in shape else 43.0, shape), strict=True)


def test_what_is_skipped_gets_zero():
    r = ragged.constant([[1.0, 3], [NAN, INF], []])
    for function in np.mean, np.var, np.prod, np.max, special.logsumexp, special.softmax, special.log_softmax:
        assert nbops.grad(lambda r, f=function: np.sum(f(r, axis=1)[0]))(r).to_list()[1] == [0, 0]


def test_ties_share_and_zeros_multiply():
    r = ragged.constant([[2.0, 0, 2], [0, 0, 3]])
    assert nbops.grad(lambda r: r.max(1).sum())(r).to_list() == [[0.5, 0, 0.5], [0, 0, 1]]
    assert nbops.grad(lambda r: r.prod(1).sum())(r).to_list() == [[0, 4, 0], [0, 0, 0]]


def test_operators_from_the_left():
    column = np.arange(4.0)[:, None]
    assert (column + R).to_list() == (pd.DataFrame(column) + R).to_list() == [[1, 2], [], [8, 6, 7], []]
    assert (R.astype(np.float32) * 2.0).dtype == np.float32
    assert [x.to_list()[0] for x in divmod(R, 2)] == [[0, 1], [1, 0]]
    assert nbops.grad(lambda c: np.sum(c * R))(column).ravel().tolist() == [3, 0, 15, 0]
    r = R
    r += 1
    assert (r[0, 0], R[0, 0]) == (2, 1)


def test_other_functions():
    assert nbops.numpy.matmul(POINTS, np.ones((2, 5))).shape == (4, None, 5)
    assert np.allclose(scipy.special.expit(R), special.expit(R))
    assert np.clip(R, 2, [[9], [9], [5], [9]]).to_list() == [[2, 2], [], [5, 4, 5], []]
    assert np.full_like(R, [[1], [2], [3], [4]]).to_list() == [[1, 1], [], [3, 3, 3], []]
    assert np.zeros_like(R, shape=(5, 2)).shape == (5, 2)
    assert np.array_equal(np.polyval([2, 1], R), 2 * R + 1)
    assert np.array_equal(np.interp(R, [0, 8], [0, 4]), R / 2)
    assert np.var(R, axis=1, correction=1)[2] == 1
    assert np.add.reduce(R).tolist() == [7, 6, 5]
    assert np.concatenate([np.zeros((4, 1)), R], axis=1).to_list() == [[0, 1, 2], [0], [0, 6, 4, 5], [0]]
    assert np.concatenate([R, [[7.0]]]).to_list()[-2:] == [[], [7]]
    assert R[[0, 2], [-1, 1]].tolist() == [2, 4]
    assert R[R.row_lengths() > 0][:, -1].tolist() == [2, 5]
    assert ragged.broadcast_to(R[..., None], (4, None, 2))[0].tolist() == [[1, 1], [2, 2]]
    assert ragged.broadcast_to(R[:1], (2, 3, None)).to_list() == [[[1, 2]] * 3] * 2
    assert ragged.broadcast_to(7, (2, [1, 0])).to_list() == [[7], []]
    assert ragged.gather_with_default(POINTS, [[-1]] * 4, [7, 8]).tolist() == [[[7, 8]]] * 4
    assert ragged.gather_with_default(
        [[1, 2]], ragged.constant([[2**64 - 1, 1]], np.uint64), 0
    ).to_list() == [[0, 2]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: R + R[::-1], ValueError, "row 0 has length 2 in one and 0 in the other"),
        (lambda: R + np.ones(4), ValueError, r"cannot broadcast the shapes \(4, None\) and \(4,\)"),
        (lambda: R + R[1:], ValueError, "cannot broadcast"),
        (lambda: R + np.ma.array(1), TypeError, "masked"),
        (lambda: ragged.broadcast_to(R, (4, 1)), ValueError, "cannot broadcast"),
        (lambda: ragged.broadcast_to(POINTS, R), ValueError, "cannot broadcast"),
        (lambda: ragged.broadcast_to(1, (2, None)), ValueError, "give the lengths"),
        (lambda: ragged.broadcast_to(1, (2, [1])), ValueError, "1 lengths"),
        (lambda: R[4], IndexError, "index 4 is out of bounds for a length of 4"),
        (lambda: R[:, 0], IndexError, "index 0 is out of bounds for a length of 0"),
        (lambda: R[:, 2**70], IndexError, "out of bounds"),
        (lambda: R[0, 0, 0], IndexError, "too many"),
        (lambda: R[..., ...], IndexError, "single ellipsis"),
        (lambda: R[0.5], IndexError, "must be a slice"),
        (lambda: R[[True]], IndexError, "does not match"),
        (lambda: R[R.astype(int)], IndexError, "gather"),
        (lambda: POINTS[[0], :, [0]], IndexError, "side by side"),
        (lambda: R[:, ::0], ValueError, "zero"),
        (lambda: ragged.gather(R, np.uint64([2**64 - 1])), IndexError, "out of bounds"),
        (lambda: ragged.gather(R, [0], batch_dims=1), ValueError, "same length"),
        (lambda: ragged.gather(R, [0], batch_dims=2), ValueError, "batch_dims is 2"),
        (lambda: ragged.gather(R, [0] * 4, 0, 1), ValueError, "batch axes"),
        (lambda: ragged.gather_with_default(R, [[0]], 0), ValueError, "same length"),
        (lambda: ragged.gather_with_default(R, R, 0), TypeError, "integers"),
        (lambda: ragged.boolean_mask(R, R), TypeError, "booleans"),
        (lambda: ragged.boolean_mask(R, R[::-1] > 0), ValueError, "same lengths"),
        (lambda: ragged.selection_mask(R, 1, 0), ValueError, "outermost"),
        (lambda: ragged.selection_mask(R, -1), ValueError, "at least 0, not -1"),
        (lambda: ragged.selection_mask(R, [1, 2]), ValueError, "one number or 4"),
        (lambda: np.concatenate([R, R[1:]], 1), ValueError, "agree off its axis"),
        (lambda: np.sum(R, axis=2), np.exceptions.AxisError, "axis 2"),
        (lambda: np.sum(R, out=np.zeros(())), TypeError, "out="),
        (lambda: np.max(R, initial=0), TypeError, "does not take initial="),
        (lambda: np.exp(R, out=R), TypeError, "immutable"),
        (lambda: R @ np.ones(3), ValueError, "uniform last axis"),
        (lambda: np.ones(4) @ R, TypeError, "left side"),
        (lambda: np.median(R), TypeError, "numpy.median does not take a Ragged"),
        (lambda: np.add.outer(R, R), TypeError, "add.outer does not take a Ragged"),
        (lambda: nbops.numpy.nansum(R, initial=1), TypeError, "does not take a Ragged"),
        (lambda: nbops.numpy.average(R, 1, R), TypeError, "does not take a Ragged"),
        (lambda: nbops.numpy.nanmean(R, where=R > 1), TypeError, "does not take where="),
        (lambda: np.var(R, ddof=1, correction=1), ValueError, "cannot both"),
        (lambda: np.full_like(R, np.arange(5)), ValueError, "cannot broadcast"),
        (lambda: np.round(R, out=np.zeros(5)), TypeError, "out="),
        (lambda: np.polyval(R, 1), TypeError, "vector of coefficients"),
        (lambda: np.interp(1, R, R), TypeError, "only as x"),
        (lambda: special.softmax(R * 1j, 1), TypeError, "real numbers"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("inner", [(), (3,)])
def test_long_rows_between_gaps_of_every_size(inner):
    lengths = np.array([2049, 3000, 0, 257, 5, 0, 2500, *[200] * 30, 4097, 256, 2048, 1, 300, 2100])
    values = np.random.default_rng(0).normal(size=(lengths.sum(), *inner))
    r, rows = ragged.from_row_lengths(values, lengths), np.split(values, lengths.cumsum()[:-1])
    filled = [row for row in rows if len(row)]
    for f, oracle in (
        (np.sum,) * 2,
        (np.var,) * 2,
        (np.argmax,) * 2,
        (special.logsumexp, scipy.special.logsumexp),
    ):
        assert_allclose(f(r, axis=1)[lengths > 0], [oracle(row, axis=0) for row in filled], 1e-13, 1e-13)
    expected = np.concatenate([scipy.special.softmax(row, 0) for row in filled])
    assert_allclose(special.softmax(r, 1).flat_values, expected, 1e-13)
