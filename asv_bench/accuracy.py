"""The errors of betainc or gammainc in nbops and its installed peers: a table by regime, and betainc's maps.

python -m asv_bench.accuracy FUNCTION [--picture out/betainc_errors.png] [--libraries SciPy] [--hunt POINTS]

The maps and the hunt compute their references with python-flint; the table's are stored.
"""

import argparse
import contextlib
import importlib
from pathlib import Path

import numpy as np

from asv_bench.peers import all_peers
from nbops import special
from tests.special.tail_errors import MEASURES, load_table, point, scaled_error

# The map has a cell for each decade of each shape, and in each the worst error at these distances from the
# middle of the mass, in standard deviations of logit x.
DECADES = np.arange(-20, 17)
DISTANCES = (-3.0, -0.4, 1.0)
# JAX's series takes about 8 √a terms, with no limit, so larger shapes would take it from minutes to years.
LARGEST_SHAPES = {("gammainc", "JAX"): 1e10}


def entrants(name, libraries):
    """The function in nbops and in each peer that is installed, by name."""
    found = {"nbops": getattr(special, name)}
    for peer in all_peers()[name]:
        if not libraries or peer.library in libraries:
            with contextlib.suppress(ModuleNotFoundError):
                importlib.import_module(peer.module)
                found[peer.library] = lambda *args, peer=peer: np.asarray(peer.calls(args)[0]())
    return found


def errors_of(function, rows, upper=False):
    return scaled_error(function(*map(np.ascontiguousarray, point(rows))), rows, upper)


def cell(rows, lower, upper):
    """The median and the worst error: of the smaller tail, or if there is no `upper`, of the lower one."""
    errors = errors_of(lower, rows)
    if upper:
        errors = np.where(rows["upper"], errors_of(upper, rows, upper=True), errors)
    # A value that rounds to 0 or 1 is right in every library, and would only flatter the median.
    telling = rows["tail"] > np.where(rows["upper"] & (not upper), 1e-16, 0)
    return f"{np.median(errors[telling]):.0e} / {errors.max():.0e}".replace("0e+00", "0").replace(
        "inf", "NaN"
    )


def print_table(name, functions):
    # The peers of betainc have no complement.
    uppers = entrants(name + "c", functions) if name + "c" in all_peers() else {}
    print("| Regime | " + " | ".join(functions) + " |\n" + "|---" * (len(functions) + 1) + "|")
    for regime, rows in load_table(name).items():
        cells = [
            cell(rows[rows["a"] <= LARGEST_SHAPES.get((name, library), np.inf)], lower, uppers.get(library))
            for library, lower in functions.items()
        ]
        print(f"| {regime} | " + " | ".join(cells) + " |", flush=True)


def draw_maps(functions, path):
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure

    from tools.betainc_reference import references
    from tools.betainc_tables import from_switch

    b, a, z = np.meshgrid(10.0**DECADES, 10.0**DECADES, DISTANCES, indexing="ij")
    x = from_switch(a, b, z * np.sqrt(1 / (a + 1) + 1 / (b + 1)))
    rows = references(a.ravel(), b.ravel(), x.ravel())
    figure = Figure((2.6 * len(functions) + 0.9, 3), layout="constrained")
    (panels,) = figure.subplots(1, len(functions), sharey=True, squeeze=False)
    for panel, (library, function) in zip(panels, functions.items()):
        worst = np.clip(errors_of(function, rows).reshape(a.shape).max(axis=-1), 1e-16, 1)
        image = panel.pcolormesh(DECADES, DECADES, worst, norm=LogNorm(1e-16, 1), cmap="magma_r")
        panel.set(title=library, xlabel="log₁₀ a", aspect="equal")
    panels[0].set_ylabel("log₁₀ b")
    figure.colorbar(image, ax=panels, label="worst relative error", shrink=0.8)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)
    print(f"\nThe maps are in {path}")


def hunt(name, points, seed):
    """The worst of fresh random points in each regime, as a fraction of each budget."""
    tables = importlib.import_module(f"tools.{name}_tables")
    for regime in tables.REGIMES:
        rows = tables.sample(regime, np.random.default_rng(seed), points)
        print(regime)
        for quantity, measure in MEASURES.items():
            errors = measure(rows)
            worst = tuple(map(float, point(rows[errors.argmax()])))
            print(f"  {quantity:9} {errors.max():6.3f} at {worst}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("function", choices=["betainc", "gammainc"])
    parser.add_argument("--picture", type=Path, default="out/betainc_errors.png", help="where the maps go")
    parser.add_argument("--libraries", nargs="+", help="only these peers")
    parser.add_argument(
        "--hunt", type=int, metavar="POINTS", help="instead, try so many new points per regime"
    )
    parser.add_argument("--seed", type=int, default=1, help="for the hunt")
    options = parser.parse_args()
    if options.hunt:
        hunt(options.function, options.hunt, options.seed)
    else:
        chosen = entrants(options.function, options.libraries)
        print_table(options.function, chosen)
        if options.function == "betainc":
            draw_maps(chosen, options.picture)
