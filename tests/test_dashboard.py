"""The dashboard's measures see what they are meant to. `make bench-check` runs the benchmarks."""

import numba
import numpy as np
import pytest

from asv_bench.benchmarks import table
from asv_bench.errors import ulps
from asv_bench.scaling import peak_bytes
from tests.cases import Case


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_planted_error_is_counted_in_ulps(dtype):
    true = np.array([1.5, -1536, np.inf, np.nan])
    got = true.astype(dtype)
    assert ulps(got, true) == 0
    got[0] += 3 * np.finfo(dtype).eps
    assert ulps(got, true) == 3
    assert ulps(got, true, of_largest=True) == 3 / 1024


@pytest.mark.parametrize(
    ("got", "true"), [(np.nan, 1.0), (1.0, np.nan), (np.inf, 1.0), (1.0, np.inf), (1, 2)]
)
def test_a_result_of_another_kind_is_infinitely_wrong(got, true):
    assert ulps(np.array([got]), np.array([true])) == np.inf


@pytest.mark.parametrize(("power", "n"), [(1, 500_000), (2, 707), (3, 79)])
def test_a_size_counts_the_elements_of_arguments_and_results(power, n):
    case = Case("copy", np.copy, np.copy, lambda rng, n: [np.zeros([n] * power)])
    assert table.scale_for(case, 6) == n


def test_peak_memory_counts_a_kernels_scratch_space():
    kernel = numba.njit(lambda n: len(np.empty(n, np.uint8)[::2].copy()))
    kernel(1)
    assert peak_bytes(lambda: kernel(10**6)) == pytest.approx(1.5e6, rel=0.01)
