"""What a call costs from torch, from JAX and inside `@njit`.

python -m asv_bench.bridges [--write]
"""

import argparse
from functools import partial

import jax
import numba
import numpy as np
import torch

from asv_bench import page
from asv_bench.timing import seconds_of, three_digits
from nbops._backend import single_threaded
from nbops.linalg import solve
from nbops.special import betainc, gammaln

#: For a million elements, the most that a bridged call may take, over the time of the call on NumPy arrays.
TARGET = 1.2
ROUNDS = 15
ITEMS = 5000


def entrants(size):
    rng = np.random.default_rng(0)
    arrays = rng.uniform(0.5, 50, size), rng.uniform(0.5, 50, size), rng.random(size)
    tensors, variables = ([torch.tensor(x, requires_grad=grad) for x in arrays] for grad in (False, True))
    on_jax, jitted = jax.device_put(arrays), jax.jit(betainc)
    compiled = torch.compile(lambda *args: betainc(*args), fullgraph=True, backend="aot_eager")
    return {
        "NumPy": lambda: betainc(*arrays),
        "torch": lambda: betainc(*tensors),
        "torch, requires_grad": lambda: betainc(*variables),
        "torch.compile": lambda: compiled(*tensors),
        "JAX": lambda: betainc(*on_jax).block_until_ready(),
        "jax.jit": lambda: jitted(*on_jax).block_until_ready(),
    }


def best_times(calls):
    """The calls take turns, so that a slow spell of the machine falls on all of them."""
    best = dict.fromkeys(calls, np.inf)
    for _ in range(ROUNDS):
        for name, call in calls.items():
            call()
            best[name] = min(best[name], seconds_of(call))
    return best


def bridge_rows():
    jax.config.update("jax_enable_x64", True)
    large, tiny = best_times(entrants(10**6)), best_times(entrants(1))
    for name, seconds in large.items():
        ratio = seconds / large["NumPy"]
        missed = " missed" * (ratio > TARGET)
        yield [name, f"{seconds * 1e3:.1f}", f"{ratio:.2f}{missed}", f"{tiny[name] * 1e6:.0f}"]


def _loops():
    """For each call: a loop that makes it on one item after another, the same call on all, and the arrays."""

    def each_gammaln(x):
        return sum([gammaln(x[i]) for i in range(len(x))])

    def each_betainc(a, b, x):
        return sum([betainc(a[i], b[i], x[i]) for i in range(len(x))])

    def each_solve(a, b):
        return sum([solve(a[i], b[i])[0, 0] for i in range(len(a))])

    rng = np.random.default_rng(0)
    (a, b), x = rng.uniform(0.5, 50, (2, ITEMS)), rng.random(ITEMS)
    system = rng.normal(size=(ITEMS, 4, 4)), rng.normal(size=(ITEMS, 4, 1))
    yield "`gammaln`", each_gammaln, lambda x: gammaln(x), (a,)
    yield "`betainc`", each_betainc, lambda a, b, x: betainc(a, b, x), (a, b, x)
    yield "`solve`, 4×4", each_solve, lambda a, b: solve(a, b), system


def compiled_rows():
    for name, each, whole, arrays in _loops():
        ways = each, numba.njit(each), whole, numba.njit(whole)
        with single_threaded():
            times = best_times({way: partial(way, *arrays) for way in ways})
        yield [name, *(three_digits(seconds / ITEMS * 1e9) for seconds in times.values())]


TABLES = {
    "bridges": (["`betainc` on", "1e6 elements, ms", "Over NumPy", "1 element, µs"], bridge_rows),
    "njit": (
        ["ns an item", "Singly, Python", "Singly, `@njit`", "As an array, Python", "As an array, `@njit`"],
        compiled_rows,
    ),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--write", action="store_true", help="also put the tables in docs/performance.md")
    options = parser.parse_args()
    for name, (header, rows) in TABLES.items():
        lines = page.table(header, rows())
        if options.write:
            page.rewrite(name, lines)
