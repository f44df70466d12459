"""Time nbops beside its peers in one run, after comparing the results, and print the ratios.

python -m asv_bench.compare [pattern] [--libraries NumPy SciPy] [--targets]
"""

import argparse
import re
import sys
import time
from typing import NamedTuple

import numpy as np

from asv_bench import page
from asv_bench.limits import limit, peak_operations
from asv_bench.peers import all_peers
from asv_bench.timing import best_time, three_digits
from tests.cases import all_cases

# Thread pools spin for a while after their work, and would take a core from the next library.
SETTLE_SECONDS = 0.12
ROUNDS = 3
# Noise moves a time by up to a half, so a peer that is this many times behind another is not timed again.
OUT_OF_THE_RACE = 2
# These compile nothing, so a first call that takes this long is as good as a second.
UNCOMPILED, LONG_SECONDS = ("NumPy", "SciPy"), 0.1
# Loose on purpose: it only shows that a peer does the same work. Accuracy is the tests' business.
SAME_WORK = 1e-3


class Timing(NamedTuple):
    seconds: float
    difference: float = 0.0


def arrays_in(result):
    if isinstance(result, tuple | list):
        return [array for part in result for array in arrays_in(part)]
    return [np.asarray(result.detach() if hasattr(result, "detach") else result)]


def difference(ours, theirs):
    """The largest difference between two results, relative to the largest element."""
    largest = 0.0
    for x, y in zip(arrays_in(ours), arrays_in(theirs), strict=True):
        if x.shape != y.shape:
            return np.inf
        differs = (x != y) & ((x == x) | (y == y))
        if differs.any():
            gap = np.max(abs(1.0 * x[differs] - 1.0 * y[differs])) / np.max(abs(1.0 * x[np.isfinite(x)]))
            largest = max(largest, np.nan_to_num(gap, nan=np.inf))
    return float(largest)


def entrants_of(case, workload, args, ours, peers):
    """For each way to do the work: the library, the call, and the `Timing` of a first round."""
    for peer in peers:
        try:
            for call in peer.calls(args):
                time.sleep(SETTLE_SECONDS)
                start = time.perf_counter()
                theirs = call()
                seconds = time.perf_counter() - start
                gap = difference(ours, peer.finish(theirs) if peer.finish else theirs)
                del theirs
                if peer.library not in UNCOMPILED or seconds < LONG_SECONDS:
                    seconds = best_time(call)
                yield peer.library, call, Timing(seconds, gap)
        except ModuleNotFoundError:
            continue
        except Exception as error:  # one that pads a giant row runs out of memory, say
            print(f"{peer.library} fails on {case.name}, {workload.label}: {error!r:.200}", file=sys.stderr)


def measure(case, workload, peers):
    """A `Timing` for nbops and for each peer that is installed. Turns alternate, so noise hits all alike."""
    args = workload.make(np.random.default_rng(0))
    ours, timings = case.function(*args), {}

    def take_turn(library, call, gap=0.0):
        time.sleep(SETTLE_SECONDS)
        timing = Timing(best_time(call), gap)
        timings[library] = min(timing, timings.get(library, timing))

    entrants = list(entrants_of(case, workload, args, ours, peers))
    for library, _, timing in entrants:
        timings[library] = min(timing, timings.get(library, timing))
    fastest = min((t.seconds for t in timings.values() if t.difference <= SAME_WORK), default=0)
    for turn in range(ROUNDS):
        take_turn("nbops", lambda: case.function(*args))
        for library, call, timing in entrants:
            if turn and timing.seconds < OUT_OF_THE_RACE * fastest:
                take_turn(library, call, timing.difference)
    return timings


def limit_of(case, workload):
    args = workload.make(np.random.default_rng(0))
    result = case.function(*args)
    time.sleep(SETTLE_SECONDS)
    return min(limit(case.name, args, result) for _ in range(ROUNDS))


def table_row(case, workload, timings, least):
    """The cells, by the names of their columns."""
    ours = timings.pop("nbops").seconds
    ranked = sorted(timings.items(), key=lambda item: item[1])
    agreeing = [timing for _, timing in ranked if timing.difference <= SAME_WORK]
    ratio = agreeing[0].seconds / ours if agreeing else np.nan
    cells = {
        "Work": f"{case.name}, {workload.label}",
        "nbops, ms": three_digits(1e3 * ours),
        "Peers, ms": ", ".join(
            f"{library} {three_digits(1e3 * t.seconds)}" + " (other result)" * (t.difference > SAME_WORK)
            for library, t in ranked
        ),
        "Ratio": f"{ratio:.2f}",
        "Difference": f"{min((timing.difference for timing in agreeing), default=np.nan):.0e}",
    }
    if least:
        cells["Target"] = f"{workload.target:g}" + " missed" * (not ratio >= workload.target)
        cells["Limit, ms"] = f"{three_digits(1e3 * least.seconds)} ({least.bound})"
        cells["Share"] = f"{least.seconds / ours:.0%}"
    return cells


def chosen_workloads(pattern="", targets_only=False):
    return [
        (case, workload)
        for case in all_cases()
        for workload in case.workloads
        if re.search(pattern, f"{case.name}, {workload.label}") and (workload.target or not targets_only)
    ]


def compare(pattern="", libraries=None, targets_only=False):
    """Print a table. With `targets_only` it has each row's target and limit."""
    columns = ["Work", "nbops, ms", "Peers, ms", "Ratio"]
    columns += ["Target", "Limit, ms", "Share"] if targets_only else ["Difference"]
    peers = all_peers()

    def rows():
        for case, workload in chosen_workloads(pattern, targets_only):
            chosen = [peer for peer in peers[case.name] if not libraries or peer.library in libraries]
            timings = measure(case, workload, chosen)
            cells = table_row(case, workload, timings, limit_of(case, workload) if targets_only else None)
            yield [cells[column] for column in columns]

    page.table(columns, rows())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the Work column")
    parser.add_argument("--libraries", nargs="+", help="only these peers")
    parser.add_argument("--targets", action="store_true", help="only the rows that have a target")
    options = parser.parse_args()
    compare(options.pattern, options.libraries, options.targets)
    print(f"On {page.machine()}.")
    if options.targets:
        print(f"The limits take the peak as {peak_operations() / 1e9:.0f} GFLOP/s in float64.")
