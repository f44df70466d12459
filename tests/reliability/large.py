"""Arrays of more than 2**31 elements: `make test-large`. It needs 10 GB of memory.

An input is zeros, whose pages take no memory until they are written, with a few values near its end. There
an index that was cut to 32 bits would miss them.
"""

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import nbops.numpy as nnp
from nbops import distributions, indexing, linalg, ragged, special

SIZE = 2**31 + 2**16
TAIL = np.float32([0.25, 0.75, 0.5])


def zeros_ending_in(tail, shape=SIZE):
    x = np.zeros(shape, tail.dtype)
    x.reshape(-1)[-tail.size :] = tail.ravel()
    return x


@pytest.mark.parametrize(("name", "shapes"), [("erf", ()), ("betainc", (2, 3))])
def test_elementwise(name, shapes):
    out = getattr(special, name)(*shapes, zeros_ending_in(TAIL))
    assert_allclose(out[-3:], getattr(scipy.special, name)(*shapes, TAIL), rtol=1e-6)
    assert not out[:-3].any()


def test_elementwise_through_buffers():
    out = special.erf(zeros_ending_in(TAIL)[::-1])
    assert_allclose(out[2::-1], scipy.special.erf(TAIL), rtol=1e-6)
    assert not out[3:].any()


def test_reductions():
    x = zeros_ending_in(TAIL)
    assert (nnp.nansum(x), nnp.nanmax(x), nnp.nansum(x[::-1])) == (1.5, 0.75, 1.5)
    assert_allclose([nnp.nanmean(x), nnp.average(x)], 1.5 / SIZE, rtol=1e-6)
    assert_allclose(nnp.nanvar(x), (TAIL**2).sum() / SIZE, rtol=1e-6)
    matrix = x.reshape(-1, 2**16)
    assert_array_equal(nnp.nansum(matrix, 0), zeros_ending_in(TAIL, 2**16))
    assert_array_equal(nnp.nansum(matrix, 1), zeros_ending_in(np.float32([1.5]), len(matrix)))


def test_softmax():
    x, total = zeros_ending_in(np.float32([22])), SIZE - 1 + np.exp(22)
    assert_allclose(special.logsumexp(x), np.log(total), rtol=1e-6)
    assert_allclose(special.softmax(x)[[0, -2, -1]], np.exp([0, 0, 22]) / total, rtol=1e-6)


def test_selection():
    x = zeros_ending_in(TAIL)
    assert indexing.top_k(x, 3)[1].tolist() == [SIZE - 2, SIZE - 1, SIZE - 3]
    assert_array_equal(indexing.gather_nd(x.reshape(-1, 2**16), np.int32([[-1, -3], [2**15, -1]])), TAIL[::2])
    assert_array_equal(
        indexing.scatter_nd(np.int32([[-1, -1]] * 3), TAIL, (2**15 + 1, 2**16))[-1, -2:], [0, 1.5]
    )
    with pytest.raises(ValueError, match=rf"x\[{SIZE - 3}\]"):
        indexing.cast_exact(x, np.int8)


def test_segments():
    x, ids = zeros_ending_in(TAIL), zeros_ending_in(np.int32([1, 2, 1]))
    assert indexing.segment_sum(x, ids).tolist() == [0, 0.75, 0.75]
    assert indexing.segment_max(x, ids, 3).tolist() == [0, 0.5, 0.75]


def test_repeat_tile_and_mask():
    values = np.uint8([1, 2, 3])
    out = nnp.repeat(values, [2**31 + 1, 5, 2])
    assert (out[:-7].min(), out[:-7].max(), out[-8:].tolist()) == (1, 1, [1, 2, 2, 2, 2, 2, 3, 3])
    out = nnp.repeat(zeros_ending_in(values), 2)
    assert (out[:-6].any(), out[-6:].tolist()) == (False, [1, 1, 2, 2, 3, 3])
    out = nnp.tile(values, SIZE // 3 + 1)
    assert (out.sum(), out[-4:].tolist()) == (2 * out.size, [3, 1, 2, 3])
    out = indexing.sequence_mask([SIZE - 2], SIZE)
    assert (np.count_nonzero(out), out[0, -3:].tolist()) == (SIZE - 2, [True, False, False])


def test_ragged():
    r = ragged.from_row_lengths(zeros_ending_in(TAIL), [SIZE - 3, 0, 3])
    assert (r.sum(1).tolist(), r.argmax(1).tolist()) == ([0, 0, 1.5], [0, -1, 1])
    r = ragged.from_row_lengths(zeros_ending_in(np.uint8([1, 2, 3])), np.int32([2**30, 2**30, 2**16]))
    assert r.row_splits.tolist() == [0, 2**30, 2**31, SIZE]
    assert r.to_dense(9)[2, 2**16 - 3 : 2**16 + 1].tolist() == [1, 2, 3, 9]


@pytest.mark.parametrize("n", [16, 64])
def test_batches_of_matrices(n):
    a, shape = np.random.default_rng(0).normal(size=(n, n)), (SIZE // n**2, n, n)
    batch = zeros_ending_in(a, shape)
    assert_allclose(linalg.det(batch)[-2:], [0, np.linalg.det(a)], rtol=1e-10)
    assert_allclose(linalg.solve(batch, a[:, 1], on_singular="nan")[-1], np.eye(n)[1], atol=1e-10)
    batch = zeros_ending_in(a.astype(np.float32), shape)
    assert_allclose(
        linalg.matmul(batch, np.tile(batch[-1, :, :4], (len(batch), 1, 1)))[-1], a @ a[:, :4], atol=1e-4
    )
    if n == 64:
        assert_allclose(linalg.lu_packed(batch)[0][-1], scipy.linalg.lu_factor(a)[0], atol=1e-3)


def test_structured_matrices():
    column = (np.arange(46_400) % 251).astype(np.uint8)
    assert_array_equal(linalg.toeplitz(column)[-1], column[::-1])
    side, diagonal = np.zeros(63, np.float32), np.full(64, 2, np.float32)
    x = linalg.solve_tridiagonal(side, diagonal, side, zeros_ending_in(TAIL, (SIZE // 64, 64, 1)))
    assert_array_equal(x[-1, -3:, 0], TAIL / 2)
    assert not x[:-1].any()


def test_categorical():
    logits = zeros_ending_in(TAIL, (SIZE // 256, 256))
    expected = scipy.special.log_softmax(logits[-2:], 1)[:, -1]
    assert_allclose(distributions.Categorical(logits=logits).log_prob(255)[-2:], expected, rtol=1e-6)
