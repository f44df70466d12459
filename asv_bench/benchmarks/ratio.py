"""Our time over NumPy's and SciPy's, side by side. That way up, since asv takes a rise for a regression."""

from asv_bench.compare import SAME_WORK, measure
from asv_bench.peers import all_peers

from . import table

PEERS = all_peers()


def declare(case, peers):
    workloads = {workload.label: workload for workload in case.workloads}

    def track(label, library):
        timings = measure(case, workloads[label], [peer for peer in peers if peer.library == library])
        if timings[library].difference > SAME_WORK:
            raise ValueError(f"{library} gives another result: {timings[library]}")
        return timings["nbops"].seconds / timings[library].seconds

    params = {"workload": list(workloads), "library": sorted({peer.library for peer in peers})}
    table.declare(globals(), case.name, track, params, unit="our time / the library's")


for case in table.CASES:
    peers = [peer for peer in PEERS.get(case.name, []) if peer.library in ("NumPy", "SciPy")]
    if peers and case.workloads:
        declare(case, peers)
