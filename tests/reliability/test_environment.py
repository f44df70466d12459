"""Fresh processes, in surroundings that are not ours to choose."""

import os
import subprocess
import sys
from pathlib import Path


def run(*arguments, **settings):
    command, root = [sys.executable, *map(str, arguments)], Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, env=os.environ | settings, capture_output=True, text=True)


def test_processes_start_together_on_an_empty_damaged_or_unwritable_cache(tmp_path):
    done = run("-m", "tests.reliability.starting_together", tmp_path)
    assert (done.returncode, done.stderr) == (0, "")


def test_kernels_refuse_to_run_as_python():
    done = run("-c", "import nbops; print(nbops.linalg.det([[[1, 2], [3, 4]]] * 20))", NUMBA_DISABLE_JIT="1")
    assert done.stderr.endswith("unset NUMBA_DISABLE_JIT\n")
