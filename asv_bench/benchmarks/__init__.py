"""asv's benchmarks, made from the case table. docs/dashboard.md says what each module measures."""

import sys
from pathlib import Path

import numba

import nbops  # noqa: F401  (the commit that asv installed, before the checkout is on the path)

# First on the path, since another package may have installed a `tests` of its own.
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

# asv forks a process for each measurement. Numba sets itself up once, here, and not in each of them.
numba.njit(lambda: None)()
