"""Every workload of the case table, for asv."""

import sys
from pathlib import Path

import numpy as np

# Last on the path, so that nbops is the commit that asv installed and not the checkout.
sys.path.append(str(Path(__file__).resolve().parents[2]))

from tests.cases import all_cases

WORK = {
    f"{case.name}, {workload.label}": (case, workload) for case in all_cases() for workload in case.workloads
}


class Workloads:
    params = (list(WORK),)
    param_names = ("work",)
    timeout = 300

    def setup(self, name):
        case, workload = WORK[name]
        self.function, self.args = case.function, workload.make(np.random.default_rng(0))
        self.function(*self.args)  # compiles

    def time_call(self, name):
        self.function(*self.args)
