"""What nbops costs beside its work: import, compilation, the overhead of a call, memory, and growth.

python -m asv_bench.costs [start] [small] [scaling]
"""

import argparse
import contextlib
import statistics
import timeit

from asv_bench import page
from asv_bench.calls import PEER_SETUP, PEERS, SETUP, SMALL, peer_methods
from asv_bench.first_calls import first_calls, import_seconds
from asv_bench.scaling import scalable_cases, scaling

# The targets.
IMPORT_SECONDS, COLD_SECONDS, COLD_BETAINC_SECONDS, WARM_SECONDS = 0.3, 5, 15, 1.5
SMALL_RATIO = 3
SPARE_SHARE, SPARE_BYTES = 0.1, 16e6
GROWTH = 1.2

# A small call is timed in short bursts, so that some meet no interruption.
BURST_SECONDS = 2e-4
HEADER = ["Cost", "Target", "Met by", "Median", "Worst", "Misses, or else the worst"]


def summary(cost, target, unit, figures, digits=1):
    """A row for `figures`, a dict from a name to a number that should be at most `target`, if any."""
    ranked = sorted(figures, key=figures.get, reverse=True)
    missed = [name for name in ranked if target and figures[name] > target]
    numbers = statistics.median(figures.values()), figures[ranked[0]]
    return [
        cost,
        f"{target:g}{unit}" if target else "none",
        f"{len(ranked) - len(missed)} of {len(ranked)}" if target else "",
        *(f"{number:.{digits}f}{unit}" for number in numbers),
        ", ".join(f"{name} {figures[name]:.{digits}f}" for name in missed) or ranked[0],
    ]


def start():
    yield summary("import, after Numba's", IMPORT_SECONDS, " s", {"`nbops.numpy`": import_seconds()}, 2)
    found = first_calls()
    for field, cost in ("cold", "first call, empty cache"), ("gradient", "then its first gradient"):
        for has_betainc, target in (False, COLD_SECONDS), (True, COLD_BETAINC_SECONDS):
            figures = {
                f"`{row.call}`": getattr(row, field) for row in found if row.has_betainc == has_betainc
            }
            yield summary(cost + ", with `betainc` inside" * has_betainc, target, " s", figures)
    warm = {f"`{row.call}`": row.warm for row in found}
    yield summary("imports and first call, full cache", WARM_SECONDS, " s", warm, 2)


def microseconds(statement, names):
    timer = timeit.Timer(statement, globals=names)
    timer.timeit(1)
    number = max(1, min(50, int(BURST_SECONDS / timer.timeit(1))))
    return min(timer.repeat(30, number)) / number * 1e6


def peer_microseconds(statements, names):
    """Of the fastest that NumPy or SciPy has, or None."""
    times = []
    for statement in statements:
        for linalg in names["dense"] if "linalg." in statement else [None]:
            with contextlib.suppress(AttributeError, NameError, TypeError):
                times.append(microseconds(statement, names | {"linalg": linalg}))
    return min(times, default=None)


def small_calls(calls):
    """By name, our time and the peer's. An object is timed apart from its methods, with its factors ready."""
    ours, peers, found = {}, {}, {}
    exec(SETUP, ours)
    exec(SETUP + PEER_SETUP, peers)
    for name in ("distributions", "indexing", "operators", "ragged"):
        del peers[name]
    for call in calls:
        function, method = (call, None) if isinstance(call, str) else call
        name = function.partition("(")[0].rpartition(".")[2]
        if name not in found:
            found[name] = microseconds(function, ours), peer_microseconds([PEERS.get(name, function)], peers)
        if method:
            ours["made"], peers["made"] = eval(function, ours), eval(PEERS.get(name, "None"), peers)
            times = (
                microseconds(f"made.{method}", ours),
                peer_microseconds(peer_methods(f"made.{method}"), peers),
            )
            found[f"{type(ours['made']).__name__}.{method.partition('(')[0]}"] = times
    return found


def small():
    for subject, calls in SMALL.items():
        found = small_calls(calls)
        if ratios := {f"`{name}`": ours / peer for name, (ours, peer) in found.items() if peer}:
            yield summary(f"{subject}, over NumPy or SciPy", SMALL_RATIO, "", ratios)
        if alone := {f"`{name}`": ours for name, (ours, peer) in found.items() if not peer}:
            yield summary(f"{subject}, with no peer", None, " µs", alone, 0)


def growth_and_memory():
    found = []
    for case in scalable_cases():
        first = scaling(case)
        # Four timings go into the figure, and noise in any can make a miss: so a miss is measured again.
        found.append(first if first.growth <= GROWTH else min(first, scaling(case)))
    yield summary(
        "growth, over a copy's or the operations'", GROWTH, "", {r.name: r.growth for r in found}, 2
    )
    for exemption in (None, *sorted({row.exemption for row in found} - {None})):
        rows = [row for row in found if row.exemption == exemption]
        used = {row.name: row.extra / (SPARE_SHARE * row.output + SPARE_BYTES) for row in rows}
        cost = "extra memory, over its allowance" + f", with {exemption}" * bool(exemption)
        yield summary(cost, None if exemption else 1, "", used, 2)


# The first comes first, since it forks a process that has run no kernel.
PARTS = {"start": start, "small": small, "scaling": growth_and_memory}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; by default all")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part named {unknown.pop()}")
    for name in filter(lambda name: name in (options.parts or PARTS), PARTS):
        page.table(HEADER, PARTS[name]())
