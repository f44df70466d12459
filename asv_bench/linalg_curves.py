"""Plot the time of batched linear algebra against the order n, beside the peers.

python -m asv_bench.linalg_curves [--libraries NumPy torch] [--output FILE]
"""

import argparse
import contextlib
import time
import timeit
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from asv_bench.peers.linalg import PEERS
from nbops import linalg

# Every small order, and then both sides of the crossover and of each power of two.
ORDERS = [*range(2, 18), 20, 23, 26, 30, 31, 32, 33, 40, 48, 63, 64, 65, 90, 127, 128, 129, 180, 255, 256]
# JAX and TensorFlow compile for each shape, so peers get fewer.
PEER_ORDERS = [2, 3, 4, 8, 16, 32, 64, 128, 256]
FUNCTIONS = {"lu_factor": 1, "solve": 2, "inv": 1, "matmul": 2}
LIBRARIES = ["NumPy", "SciPy", "torch", "JAX", "TensorFlow"]
# About a million elements: enough for every thread. SciPy's loop in Python limits the members.
ELEMENTS, MOST_MEMBERS = 2**20, 30_000
SECONDS = 0.03
# Thread pools spin for a while after their work, and would take a core from the next library.
SETTLE_SECONDS = 0.2


def operands(name, n):
    count, rng = min(ELEMENTS // n**2, MOST_MEMBERS), np.random.default_rng(0)
    shapes = [(count, n, n), (count, n, 1 if name == "solve" else n)]
    return [rng.normal(size=shape) for shape in shapes[: FUNCTIONS[name]]]


def best_time(call):
    first = timeit.timeit(call, number=1)
    return min(
        [
            first,
            *timeit.repeat(
                call, number=1, repeat=int(np.clip(SECONDS / first, 1 if first > 10 * SECONDS else 2, 20))
            ),
        ]
    )


def curve(name, orders, calls):
    """Nanoseconds for one matrix, over n², at each order. `calls(args)` lists the ways to do the work."""
    time.sleep(SETTLE_SECONDS)
    return [
        min(map(best_time, calls(args))) * 1e9 / args[0].size for args in (operands(name, n) for n in orders)
    ]


def draw(axes, name, libraries):
    function = getattr(linalg, name)
    ours = curve(name, ORDERS, lambda args: [lambda: function(*args)])
    axes.plot(ORDERS, ours, "k.-", label="nbops", linewidth=2, zorder=3)
    for peer in (peer for peer in PEERS[f"linalg.{name}"] if peer.library in libraries):
        with contextlib.suppress(ModuleNotFoundError):
            color = f"C{LIBRARIES.index(peer.library)}"
            axes.plot(
                PEER_ORDERS, curve(name, PEER_ORDERS, peer.calls), ".-", label=peer.library, color=color
            )
    axes.set(title=name, xscale="log", yscale="log", xlabel="n", ylabel="ns per element of the matrix")
    axes.set_xticks(2 ** np.arange(1, 9), labels=2 ** np.arange(1, 9))
    axes.set_xticks([], minor=True)
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small", ncols=2)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--libraries", nargs="*", choices=LIBRARIES, default=LIBRARIES, help="only these peers"
    )
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "out/linalg_curves.png")
    options = parser.parse_args()
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    figure.suptitle("Batches of float64 n×n matrices (lower is faster)")
    for axes, name in zip(figure.subplots(2, 2).flat, FUNCTIONS):
        draw(axes, name, options.libraries)
    options.output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.output, dpi=100)


if __name__ == "__main__":
    main()
