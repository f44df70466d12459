import argparse
import importlib
import os
import pkgutil
import re
import statistics
import sys
import time

import cupy
import torch

import asv_bench.gpu
from nbops.autodiff.tree import leaves

BUDGET_S = 0.15


def seconds(function, args):
    """The median time from the call until the device is idle."""
    times = []
    while len(times) < 4 or (sum(times[1:]) < BUDGET_S and len(times) < 200):
        cupy.cuda.runtime.deviceSynchronize()
        start = time.perf_counter()
        function(*args)
        cupy.cuda.runtime.deviceSynchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def copy_bandwidth():
    """Bytes read and written in a second."""
    source = cupy.random.default_rng(0).random(2**28)
    return 2 * source.nbytes / seconds(cupy.copyto, (cupy.empty_like(source), source))


def finite_norm(x):
    return cupy.linalg.norm(cupy.where(cupy.isfinite(x), x, 0).ravel())


def check(row, ours, theirs):
    for x, y in zip(leaves(ours), leaves(theirs), strict=True):
        x, y = (cupy.from_dlpack(z).astype(float, copy=False) for z in (x, y))
        if x.shape != y.shape:
            raise AssertionError(f"{row.label}: the shapes are {x.shape} and {y.shape}")
        error = finite_norm(x - y) / finite_norm(y)
        are_comparable = cupy.isfinite(x - y) | (x == y) | (cupy.isnan(x) & cupy.isnan(y))
        if not (error <= row.tolerance and are_comparable.all()):
            raise AssertionError(f"{row.label}: the results differ by {error}, or in what is not finite")


def measure(row, bandwidth):
    args = row.make(cupy.random.default_rng(0))
    tensors = [torch.from_dlpack(x) if isinstance(x, cupy.ndarray) else x for x in args]
    ours, cells = seconds(row.ours, args), []
    for peer, theirs in (row.cupy, args), (row.torch, tensors):
        if peer:
            check(row, row.ours(*args), peer(*theirs))
        cells.append(f"{seconds(peer, theirs) / ours:.2f}" if peer else "")
    share = f"{row.moved(*args) / ours / bandwidth:.0%}" if row.moved else ""
    return row.label, f"{1e3 * ours:.3f}", *cells, share, row.target


def rows(pattern):
    """Those with a target come first, in case time runs out."""
    modules = [found.name for found in pkgutil.iter_modules(asv_bench.gpu.__path__) if found.name[0] != "_"]
    named = [(name, row) for name in modules for row in importlib.import_module(f"asv_bench.gpu.{name}").ROWS]
    chosen = [row for name, row in named if re.search(pattern, f"{name} {row.label}")]
    return sorted(chosen, key=lambda row: not row.target)


def main(pattern, journal):
    bandwidth = copy_bandwidth()
    print(f"{torch.cuda.get_device_name()}, CuPy {cupy.__version__}, torch {torch.__version__}")
    print(f"A device copy moves {bandwidth / 1e12:.2f} TB/s. A ratio is the peer's time over ours.\n")
    print("| Work | ms | CuPy | torch | Of a copy's bandwidth | Target |\n|---|---|---|---|---|---|")
    journal.seek(0)
    # The journal has a row's label once it is begun, and then its line of the table.
    lines, failed = journal.read().splitlines(), False
    done = {line.split(" | ")[0].removeprefix("| "): line for line in lines if line.startswith("| ")}
    # A row that hung or broke the device would do so again, so the least tried go first.
    for row in sorted(rows(pattern), key=lambda row: 0 if row.label in done else lines.count(row.label)):
        if row.label in done:
            print(done[row.label])
            continue
        print(row.label, file=journal, flush=True)
        try:
            cells = measure(row, bandwidth)
        except Exception as error:  # time on a GPU is too dear to lose the other rows
            print(f"| {row.label} | failed: {error!r} |", flush=True)
            failed = True
            cupy.cuda.runtime.deviceSynchronize()  # raises if a fault has left the device unusable
        else:
            for file in sys.stdout, journal:
                print("|", " | ".join(cells), "|", file=file, flush=True)
        cupy.get_default_memory_pool().free_all_blocks()
        torch.cuda.empty_cache()
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m asv_bench.gpu")
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the rows to time")
    parser.add_argument(
        "--journal", default=os.devnull, help="a file of finished rows, which are not timed again"
    )
    options = parser.parse_args()
    with open(options.journal, "a+", encoding="utf-8") as journal:
        sys.exit(main(options.pattern, journal))
