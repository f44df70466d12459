"""asv's benchmarks, made from the case table. docs/dashboard.md says what each module measures."""

import sys
from pathlib import Path

import numba

# Last on the path, so that nbops is the commit that asv installed and not the checkout.
sys.path.append(str(Path(__file__).resolve().parents[2]))

# asv forks a process for each measurement. Numba sets itself up once, here, and not in each of them.
numba.njit(lambda: None)()
