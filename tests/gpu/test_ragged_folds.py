"""The shared reduction over rows, on each of its routes."""

import numpy as np
import pytest

from nbops._core import as_array
from nbops._families.reduction.common.sums import SUM
from nbops._families.reduction.runs import LONGEST, PIECE, Runs
from nbops._families.segmented.rows import reduce_rows
from nbops._gpu import compute
from tests.gpu.devices import large, to_device

RNG = np.random.default_rng(0)
LENGTHS = {
    "a lane for each row": [0, 3, 1, 0, 0, 2, 4],
    "teams": [0, 33, 7, 20, 0, 64],
    "pieces": [PIECE - 1, PIECE, 0, PIECE + 1, 1, 2 * PIECE + 77, LONGEST, LONGEST + 1],
    "pieces of pieces": [3, 0, PIECE**2 + PIECE + 1, 5],
    "millions of tiny rows": RNG.integers(0, 5, large(3_000_000)),
    "one giant row": [*[0] * 1000, large(5_000_003), *[1] * 1000],
    "heavy tail": np.minimum(RNG.pareto(0.8, large(100_000)), 300_000).astype(int),
    **{f"up to {n}": RNG.integers(0, n + 1, large(2_000_000 // n)) for n in (8, 16, 32, 64, 300, 40_000)},
}


def summed(x, splits, dtype):
    there, cuts = (as_array(to_device(np.asarray(y)), "y") for y in (x, splits))
    runs = Runs(cuts, len(x))
    return compute(lambda _: reduce_rows(SUM, (there,), runs, np.dtype(dtype))[0], there).to_host()


@pytest.mark.parametrize("inner", [(), (3,), (2, 20)], ids=str)
@pytest.mark.parametrize("name", LENGTHS)
def test_each_item_is_added_once(name, inner):
    lengths = LENGTHS[name]
    if np.sum(lengths) * np.prod(inner) > large(30_000_000):
        inner = (2,)
    # Items outside the splits belong to no row.
    splits = np.cumsum([PIECE + 2, *lengths])
    x = np.random.default_rng(1).integers(-(2**40), 2**40, (splits[-1] + PIECE + 3, *inner))
    expected = np.diff(np.cumsum(x, axis=0)[splits - 1], axis=0)
    np.testing.assert_array_equal(summed(x, splits, np.int64), expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_sums_are_as_accurate_as_pairwise_ones(dtype):
    x = np.full(large(10_000_000), 0.1, dtype)
    (total,) = summed(x, [0, len(x)], np.float64)
    assert total == pytest.approx(len(x) * float(x[0]), rel=2 * np.finfo(float).eps, abs=0)
