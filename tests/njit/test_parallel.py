"""An exception in a user's parallel loop reaches the caller, under each of Numba's threading layers."""

import importlib
import os
import subprocess
import sys
from pathlib import Path


def is_available(layer):
    try:
        importlib.import_module(f"numba.np.ufunc.{layer}pool")
    except ImportError:
        return False
    return True


def test_exceptions_reach_the_caller(tmp_path):
    def run(layer, program):
        settings = {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "3", "OMP_WAIT_POLICY": "passive"}
        done = subprocess.run(
            [sys.executable, "-Werror", "-c", f"from tests.njit.parallel_user import *; {program}"],
            env=os.environ | settings | {"NUMBA_CACHE_DIR": str(tmp_path)},
            cwd=Path(__file__).parents[2],
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{layer}: {done.stderr}"

    run("workqueue", "check_every_kind()")
    run("workqueue", "check_new_loops(); check_every_kind(); assert directly.stats.cache_hits")
    # Only these two let several threads start loops at once.
    for layer in filter(is_available, ["omp", "tbb"]):
        run(layer, "check_every_kind(); check_callers_do_not_mix()")
