import subprocess
import sys

import numpy as np
import pytest

import nbops


def run(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True).split()


def test_import_compiles_nothing_and_loads_nothing_heavy():
    program = """
import sys, numba.core.event
with numba.core.event.install_recorder("numba:compile") as recorder:
    import nbops.numpy
heavy = "scipy.special scipy.linalg scipy.fft scipy.sparse pandas pyarrow".split()
heavy += "torch jax dask cupy numba.cuda".split()
print(len(recorder.buffer), *(name for name in heavy if name in sys.modules))
"""
    assert run(program) == ["0"]


def test_a_second_process_compiles_nothing_after_precompile(capsys):
    nbops.precompile(dtypes=[np.float64])
    assert " betainc float64" in capsys.readouterr().err
    program = """
import numba.core.event, nbops, nbops.numpy as np
x = np.random.default_rng(1).random((5000, 6, 6))
with numba.core.event.install_recorder("numba:compile") as recorder:
    nbops.grad(lambda x: np.nanmean(nbops.special.betainc(x, 2, x)) + np.linalg.inv(x).sum())(x)
print(len(recorder.buffer))
"""
    assert run(program) == ["0"]


def test_a_gpu_array_says_what_to_install():
    program = """
import sys, nbops
sys.modules["cupy"] = None
class OnGpu:
    __cuda_array_interface__ = {"shape": (3,), "typestr": "<f8", "data": (256, False), "version": 3}
for function in nbops.special.erf, nbops.grad(sum), nbops.distributions.Beta(1, 2).cdf:
    try:
        function(OnGpu())
    except ImportError as error:
        print("nbops[cuda12] or nbops[cuda13]" in str(error))
"""
    assert run(program) == ["True"] * 3


def test_precompile_names_a_bad_argument():
    with pytest.raises(ValueError, match="specal"):
        nbops.precompile("specal")
    with pytest.raises(ValueError, match=r"each subject .* not \['special'\]"):
        nbops.precompile(["special"])
    with pytest.raises(TypeError, match="dtypes"):
        nbops.precompile(dtypes=[np.int32])


@pytest.mark.parametrize("dtype", ["float64", np.float64, np.dtype(float), float])
def test_precompile_takes_one_dtype(dtype, capsys):
    nbops.precompile("indexing", dtypes=dtype)
    assert {line.split()[2] for line in capsys.readouterr().err.splitlines()} == {"float64"}


def test_show_config(capsys, threads):
    threads(3)
    nbops.show_config()
    lines = capsys.readouterr().out.splitlines()
    assert {f"nbops      {nbops.__version__}", "threads    3"} <= set(lines)
