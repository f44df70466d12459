"""Time nbops beside its peers in one run, after comparing the results, and print the ratios.

python -m asv_bench.compare [pattern] [--libraries NumPy SciPy] [--targets]
"""

import argparse
import re
import sys
import time
from typing import NamedTuple

import numpy as np

from asv_bench.peers import all_peers
from tests.cases import all_cases

# Thread pools spin for a while after their work, and would take a core from the next library.
SETTLE_SECONDS = 0.12
ROUNDS = 3
ROUND_SECONDS = 0.15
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


def best_time(call):
    time.sleep(SETTLE_SECONDS)
    times, deadline = [], time.perf_counter() + ROUND_SECONDS
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(case, workload, peers):
    """A `Timing` for nbops and for each peer that is installed. Turns alternate, so noise hits all alike."""
    args = workload.make(np.random.default_rng(0))
    ours = case.function(*args)
    entrants = [("nbops", lambda: case.function(*args), 0.0)]
    for peer in peers:
        try:
            for call in peer.calls(args):
                theirs = peer.finish(call()) if peer.finish else call()
                entrants.append((peer.library, call, difference(ours, theirs)))
        except ModuleNotFoundError:
            continue
        except Exception as error:  # one that pads a giant row runs out of memory, say
            print(f"{peer.library} fails on {case.name}, {workload.label}: {error!r:.200}", file=sys.stderr)
    timings = {}
    for _ in range(ROUNDS):
        for library, call, gap in entrants:
            timing = Timing(best_time(call), gap)
            timings[library] = min(timing, timings.get(library, timing))
    return timings


def milliseconds(seconds):
    return np.format_float_positional(seconds * 1e3, 3, fractional=False, trim="-")


def table_row(case, workload, timings):
    ours = timings.pop("nbops").seconds
    ranked = sorted(timings.items(), key=lambda item: item[1])
    agreeing = [timing for _, timing in ranked if timing.difference <= SAME_WORK]
    listed = ", ".join(
        f"{library} {milliseconds(timing.seconds)}" + " (other result)" * (timing.difference > SAME_WORK)
        for library, timing in ranked
    )
    ratio = agreeing[0].seconds / ours if agreeing else np.nan
    target = (
        "" if workload.target is None else f"{workload.target:g}" + " missed" * (not ratio >= workload.target)
    )
    gap = min((timing.difference for timing in agreeing), default=np.nan)
    cells = (
        f"{case.name}, {workload.label}",
        milliseconds(ours),
        listed,
        f"{ratio:.2f}",
        target,
        f"{gap:.0e}",
    )
    return list(cells)


def compare(pattern="", libraries=None, targets_only=False):
    """A target is for the fastest of all the peers, so it is left out beside only a few of them."""

    def show(cells):
        print("| " + " | ".join(cells[:4] + cells[5:] if libraries else cells) + " |", flush=True)

    show(["Work", "nbops, ms", "Peers, ms", "Ratio", "Target", "Difference"])
    show(["---"] * 6)
    peers = all_peers()
    for case in all_cases():
        for workload in case.workloads:
            if re.search(pattern, f"{case.name}, {workload.label}") and (workload.target or not targets_only):
                chosen = [peer for peer in peers[case.name] if not libraries or peer.library in libraries]
                show(table_row(case, workload, measure(case, workload, chosen)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the Work column")
    parser.add_argument("--libraries", nargs="+", help="only these peers")
    parser.add_argument("--targets", action="store_true", help="only the rows that have a target")
    options = parser.parse_args()
    compare(options.pattern, options.libraries, options.targets)
