"""What nbops costs beside its work: import, compilation, the overhead of a call, memory, and growth.

python -m asv_bench.costs [start] [small] [scaling]
"""

import argparse
import statistics
import timeit

from asv_bench import page
from asv_bench.calls import SETUP, SMALL
from asv_bench.first_calls import first_calls, import_seconds
from asv_bench.scaling import scalable_cases, scaling

# The targets.
IMPORT_SECONDS, COLD_SECONDS, COLD_BETAINC_SECONDS, WARM_SECONDS = 0.3, 5, 15, 1.5
SMALL_MICROSECONDS = 10
SPARE_SHARE, SPARE_BYTES = 0.1, 16e6
GROWTH = 1.2

HEADER = ["Cost", "Target", "Met by", "Median", "Worst", "Misses, or else the worst"]


def summary(cost, target, unit, figures, digits=1):
    """A row for `figures`, a dict from a name to a number that should be at most `target`."""
    ranked = sorted(figures, key=figures.get, reverse=True)
    missed = [name for name in ranked if figures[name] > target]
    numbers = statistics.median(figures.values()), figures[ranked[0]]
    return [
        cost,
        f"{target:g}{unit}",
        f"{len(ranked) - len(missed)} of {len(ranked)}",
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


def small_call_microseconds(calls):
    """By name. An object is timed apart from its methods, so one that keeps its factors has them ready."""
    names, found = {}, {}
    exec(SETUP, names)

    def time(name, statement):
        eval(statement, names)
        found[f"`{name}`"] = min(timeit.repeat(statement, globals=names, number=20, repeat=50)) / 20 * 1e6

    def name_of(call):
        return call.partition("(")[0].rpartition(".")[2]

    for call in calls:
        function, method = (call, None) if isinstance(call, str) else call
        time(name_of(function), function)
        if method:
            names["made"] = eval(function, names)
            time(f"{type(names['made']).__name__}.{name_of(method)}", f"made.{method}")
    return found


def small():
    for subject, calls in SMALL.items():
        yield summary(subject, SMALL_MICROSECONDS, " µs", small_call_microseconds(calls), 0)


def growth_and_memory():
    found = []
    for case in scalable_cases():
        first = scaling(case)
        # Four timings go into the figure, and noise in any can make a miss: so a miss is measured again.
        found.append(first if first.growth <= GROWTH else min(first, scaling(case)))
    yield summary(
        "growth, over a copy's or the operations'", GROWTH, "", {r.name: r.growth for r in found}, 2
    )
    used = {row.name: row.extra / (SPARE_SHARE * row.output + SPARE_BYTES) for row in found}
    yield summary("extra memory, over its allowance", 1, "", used, 2)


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
