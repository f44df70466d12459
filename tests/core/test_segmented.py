"""The segmented drivers, on reductions that no op of theirs uses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nbops
from nbops import ragged
from nbops._families.reduction.common.sums import VARIANCE, WEIGHTED_MEAN
from nbops._families.segmented.dtypes import FLOAT64
from nbops._families.segmented.ids import reduce_by_id
from nbops._families.segmented.rows import reduce_rows
from nbops.ragged._rows import Rows
from nbops.special import logsumexp, softmax
from nbops.testing import check_grads
from tests.njit.checks import agrees
from tests.recipes.reduction import rms
from tests.recipes.segmented import segment_rms

RNG = np.random.default_rng(0)
ROWS = Rows.from_lengths(np.array([2, 5, 300_000, 17, 300, 3]))
IDS, ORDER = ROWS.row_ids(), RNG.permutation(ROWS.total)
X, WEIGHTS = 1e6 + RNG.normal(size=(ROWS.total, 1)), RNG.uniform(1, 2, (ROWS.total, 1))


def by_rows(reduction, inputs, parameters=()):
    return reduce_rows(reduction, inputs, ROWS, FLOAT64, parameters)


def by_sorted_ids(reduction, inputs, parameters=()):
    return reduce_by_id(reduction, inputs, IDS, ROWS.count, FLOAT64, parameters)


def by_shuffled_ids(reduction, inputs, parameters=()):
    return reduce_by_id(
        reduction, tuple(x[ORDER] for x in inputs), IDS[ORDER], ROWS.count, FLOAT64, parameters
    )


each_driver = pytest.mark.parametrize("driver", [by_rows, by_sorted_ids, by_shuffled_ids])


@each_driver
def test_two_passes_and_a_parameter(driver):
    (variances,) = driver(VARIANCE, (X,), (1.0,))
    assert_allclose(variances, [np.var(X[i == IDS] - 1e6, 0, ddof=1) for i in range(ROWS.count)], rtol=1e-14)


@each_driver
def test_two_inputs_and_two_results(driver):
    expected = [np.average(X[i == IDS], 0, WEIGHTS[i == IDS], returned=True) for i in range(ROWS.count)]
    assert_allclose(np.stack(driver(WEIGHTED_MEAN, (X, WEIGHTS)), axis=1), expected, rtol=1e-14)


def test_a_new_segment_op():
    x, ids = np.array([[3.0, 1], [9, 9], [4, 7], [-2, 5]]), np.array([2, -1, 2, 0])
    assert_allclose(segment_rms(x, ids), [[2, 5], [np.nan, np.nan], [12.5**0.5, 5]], rtol=1e-15)
    check_grads(lambda x: segment_rms(x, ids // 2), (x,))
    agrees(lambda x, ids: segment_rms(x, ids), x, ids)


@pytest.mark.parametrize("axis", [0, 1, 2, (1, 2), None], ids=str)
def test_a_new_reduction_along_the_axes_of_a_ragged_array(axis):
    r = ragged.from_row_lengths(RNG.normal(size=(6, 2)), [3, 1, 2])
    got, expected = rms(r, axis, keepdims=True), np.sqrt(np.mean(r * r, axis, keepdims=True))
    assert got.shape == expected.shape
    assert np.allclose(got, expected, 1e-15, 0)
    check_grads(lambda r: rms(r, axis), (r,), order=2)


def test_a_reduction_of_two_ragged_arrays():
    a, b = RNG.normal(size=(2, 2, 3))
    out, pullback = nbops.vjp(lambda a, b: logsumexp(a, 1, b * b), a, b)
    got, ours = nbops.vjp(lambda a, b: logsumexp(ragged.from_dense(a), 1, ragged.from_dense(b * b)), a, b)
    assert_allclose(got, out, rtol=1e-14)
    assert_allclose(ours(np.ones(2)), pullback(np.ones(2)), rtol=1e-14)
    with pytest.raises(TypeError, match="does not take a Ragged"):
        logsumexp(ragged.from_dense(a), 1, ragged.from_dense(b, [3, 2]))


@pytest.mark.parametrize("inner", [(), (11,)], ids=str)
def test_a_normalisation_of_rows_that_go_in_pieces(inner):
    lengths = [3, 0, 2049, 1, 70_000, 256]
    x = RNG.normal(size=(sum(lengths), *inner))
    rows = np.split(np.exp(x), np.cumsum(lengths[:-1]))
    expected = np.concatenate([row / np.sum(row.T.copy(), -1) for row in rows])
    assert_allclose(softmax(ragged.from_row_lengths(x, lengths), 1).flat_values, expected, rtol=4e-15)
