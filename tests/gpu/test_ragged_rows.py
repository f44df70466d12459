"""Reductions, softmax and padding of rows on a GPU: odd values, every dtype, and rows of every size."""

import numpy as np
import pytest

import nbops
from nbops import ragged, special
from nbops._families.reduction.runs import LONGEST
from tests.gpu.devices import HARDWARE, assert_same, large, to_device, to_host

INF, NAN = np.inf, np.nan
REDUCTIONS = [np.sum, np.prod, np.mean, np.var, np.std, np.min, np.max, np.argmin, np.argmax]
SOFTMAXES = [special.logsumexp, special.softmax, special.log_softmax]
ODD = ragged.constant(
    [[], [NAN, 1], [1, NAN, NAN], [INF, 1, INF], [-INF], [-INF, 0, -50], [2, 2, 1], [7], []]
)


def names(functions):
    return pytest.mark.parametrize("function", functions, ids=lambda function: function.__name__)


def value_and_gradient(function, r):
    out, pullback = nbops.vjp(lambda r: function(r, axis=1), r)
    weights = np.linspace(1, 2, getattr(out, "flat_values", out).shape[0])
    return out, pullback(out.with_values(weights) if isinstance(out, ragged.Ragged) else weights)


@names(REDUCTIONS + SOFTMAXES)
def test_empty_rows_nan_infinities_and_ties(function):
    if function in (np.argmin, np.argmax):
        assert_same(function(to_device(ODD), axis=1), function(ODD, axis=1))
        return
    with np.errstate(all="ignore"):
        assert_same(value_and_gradient(function, to_device(ODD)), value_and_gradient(function, ODD))


@names(SOFTMAXES)
def test_the_same_beside_a_long_row(function):
    r = np.concatenate([ODD, np.zeros((1, LONGEST + 1))])
    with np.errstate(all="ignore"):
        assert_same(value_and_gradient(function, to_device(r)), value_and_gradient(function, r), 64)


def test_a_dominant_item_does_not_round_the_others_away():
    (logs,) = to_host(special.log_softmax(to_device(ragged.constant([[0.0, -50]])), axis=1))
    np.testing.assert_allclose(logs, [-np.exp(-50), -50], 1e-15)


def test_the_variance_of_equal_numbers_is_zero():
    r = ragged.from_row_lengths(np.full(7, 0.214441, np.float32), [7])
    assert to_host(np.var(to_device(r), axis=1)) == [0]


@pytest.mark.parametrize(("dtype", "large"), [(np.float64, 1e200), (np.float32, 1e38)])
def test_a_product_overflows_only_where_the_running_one_does(dtype, large):
    r = ragged.constant([[0, *[large] * 40], [*[large] * 9, -1], [2, 3]], dtype)
    assert_same(np.prod(to_device(r), axis=1), np.array([0, -INF, 6], dtype))


# Each kernel for a further dtype is one more to compile.
@pytest.mark.parametrize("dtype", "?bHiLeFD" if HARDWARE else "?F")
def test_dtypes(dtype):
    r = ragged.constant([[3, -2, 0], [], [-1, 5], [1]]).astype(dtype)
    functions = [np.sum, np.cumsum, np.prod if dtype in "FD" else np.max]
    if HARDWARE and dtype in "?LeD":
        functions += [np.mean, np.prod] if dtype == "D" else [np.prod, np.argmin]
    there = to_device(r)
    assert_same([f(there, axis=1) for f in functions], [f(r, axis=1) for f in functions])
    assert_same(there.to_dense(r.flat_values[0]), r.to_dense(r.flat_values[0]))


def test_strided_broadcast_and_misaligned_values():
    def results(r):
        views = r[..., 1:], r[..., ::-2], r[1:][..., :1], ragged.broadcast_to(r[..., :1], r)
        return [(x.to_dense(), x.sum(axis=1)) for x in (*views, r[..., 0].copy()[1:])]

    r = ragged.from_row_lengths(np.arange(18, dtype=np.float32).reshape(6, 3), [1, 3, 0, 2])
    assert_same(results(to_device(r)), results(r))


def shapes():
    rng = np.random.default_rng(0)
    return {
        "tiny rows": rng.integers(0, 3, large(1_000_000)),
        "0 to 32": rng.integers(0, 33, large(100_000)),
        "0 to 45": rng.integers(0, 46, large(10_001)),
        "long rows": rng.integers(0, 40_000, large(50)),
        "one giant row": [0, 0, large(2_200_000), 1],
    }


@pytest.mark.parametrize("inner", [(), (3,)], ids=str)
@pytest.mark.parametrize("lengths", shapes().values(), ids=shapes())
class TestSizes:
    @pytest.fixture
    def r(self, lengths, inner):
        return ragged.from_row_lengths(
            np.random.default_rng(1).normal(size=(np.sum(lengths), *inner)), lengths
        )

    @pytest.mark.parametrize(("side", "cut"), [("right", 0), ("left", 1)])
    def test_padding(self, r, side, cut):
        rows, width, *inner = r.bounding_shape()
        shape, default = (rows - cut, width - cut, *inner), np.arange(1.0, 1 + np.prod(inner))

        def there_and_back(r):
            dense, pullback = nbops.vjp(lambda r: r.to_dense(default, shape, side), r)
            return dense, pullback(dense), ragged.from_dense(r.to_dense(), r.row_lengths()), r[:, 1:]

        assert_same(there_and_back(to_device(r)), there_and_back(r), 0)

    @names([np.var, np.argmax, *SOFTMAXES, np.cumsum, np.sort])
    def test_along_rows(self, r, function):
        # The CPU's running sums add one term at a time.
        tolerance = 4096 if function is np.cumsum else 32
        assert_same(function(to_device(r), axis=1), function(r, axis=1), tolerance)
