from types import SimpleNamespace

import numba
import pytest
from numba import cuda
from numba.cuda import dispatcher

from nbops.special import erf
from tests.gpu.user_kernel import kernel


@pytest.fixture
def ptx_of(monkeypatch):
    # A device function asks for the current device as it is compiled.
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: SimpleNamespace(compute_capability=(9, 0)))
    return lambda function, *types: cuda.compile_ptx(function, types, cc=(9, 0))[0]


@pytest.mark.parametrize("real", [numba.float64, numba.float32], ids=str)
def test_a_users_kernel_compiles(ptx_of, real):
    ptx = ptx_of(kernel, real[::1], real[::1], real[::1], real[:, ::1])
    assert f"st.global.f{real.bitwidth}" in ptx or f"st.global.b{real.bitwidth}" in ptx
    assert "NRT" not in ptx


def test_an_array_is_refused(ptx_of):
    def on_array(x):
        erf(x)

    with pytest.raises(Exception, match="in a CUDA kernel, x must be a scalar"):
        ptx_of(on_array, numba.float64[::1])
