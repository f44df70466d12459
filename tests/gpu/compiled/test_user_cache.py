from tests.njit.upgrades import Installation

# numba-cuda is imported after nbops has been at work, and has a cache of its own.
USER = """
from types import SimpleNamespace
from unittest.mock import Mock
import numba
from nbops.special import erf
numba.njit(lambda: 0)()

from numba import cuda
from numba.cuda import dispatcher
from numba.cuda.cudadrv import devices
device = SimpleNamespace(compute_capability=(9, 0), id=0)
devices.get_context = lambda: Mock(device=device)
cuda.get_current_device = dispatcher.get_current_device = lambda: device
cuda.cudadrv.driver.driver.get_active_context = Mock()

@cuda.jit("void(f8[::1])", cache=True, lto=False)
def kernel(x):
    x[0] = erf(x[0])

print("hit" if kernel.stats.cache_hits else "miss")
"""


def test_a_users_cached_kernel_is_compiled_again_after_an_upgrade(tmp_path):
    installed = Installation(tmp_path, USER)
    assert [installed.run(), installed.run()] == ["miss", "hit"]
    installed.turn_erf_into_erfc()
    assert installed.run() == "miss"
