import numba
import pytest

from nbops.special import erf
from tests.gpu.user_kernel import kernel


@pytest.mark.parametrize("real", [numba.float64, numba.float32], ids=str)
def test_a_users_kernel_compiles(assemble, real):
    compiled = next(assemble(kernel, (real[::1],) * 3 + (real[:, ::1],)))
    assert f"st.global.f{real.bitwidth}" in compiled.ptx or f"st.global.b{real.bitwidth}" in compiled.ptx
    assert "NRT" not in compiled.ptx


def test_an_array_is_refused(assemble):
    def on_array(x):
        erf(x)

    with pytest.raises(Exception, match="in a CUDA kernel, x must be a scalar"):
        next(assemble(on_array, (numba.float64[::1],)))
