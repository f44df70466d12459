"""The time of each workload: the shapes of the speed targets, and their neighbours."""

import numpy as np

from . import table


def declare(case):
    makers = {workload.label: workload.make for workload in case.workloads}

    def prepare(label):
        return table.forward(case, makers[label](np.random.default_rng(0)))

    table.declare_timing(globals(), case.name, prepare, {"workload": list(makers)})


for case in table.CASES:
    if case.workloads:
        declare(case)
