import numpy as np
import pytest
from numba import cuda

from nbops._gpu import Kernel, adopt
from tests.gpu.devices import HARDWARE, to_device
from tests.gpu.user_kernel import kernel
from tests.njit.every_function import RESULTS, every_function


@pytest.mark.filterwarnings("ignore:.*Grid size")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_thread_gets_the_bits_of_the_cpu(dtype):
    rng = np.random.default_rng(0)
    x = np.r_[0, 1, -1, -2.5, 1e-30, 30, np.inf, -np.inf, np.nan, rng.random(31)].astype(dtype)
    a, b = (10 ** rng.uniform(-2, 4, (2, len(x)))).astype(dtype)
    arrays = to_device((a, b, x, np.zeros((RESULTS, len(x)), dtype)))
    if HARDWARE:
        cuda.jit(kernel)[2, 32](*arrays)
    else:
        Kernel(kernel, 32, 1).launch(2, *map(adopt, arrays))
    np.testing.assert_array_equal(arrays[-1].get(), every_function(a, b, x), strict=True)
