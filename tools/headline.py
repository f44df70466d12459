"""Copy the headline rows of docs/performance.md into the README, and draw their chart. Needs matplotlib.

With --measure, first fill that page's tables anew. That needs the `peers` extra and a quiet machine.
"""

import argparse
import importlib
import re
from pathlib import Path
from typing import NamedTuple

from asv_bench import compare, page, whole_models
from asv_bench.peers import all_peers

ROOT = Path(__file__).resolve().parents[1]
README = ROOT / "README.md"
PERFORMANCE = ROOT / "docs" / "performance.md"
COLUMNS = ["Work", "nbops, ms", "Peers, ms", "Ratio"]
MODEL_COLUMNS = [*COLUMNS, "Without `jit`, ms", "First call, s", "JAX's, s"]
#: The page has one benchmark for each kind of work. Those with a second name are in the README too.
MODELS = {
    "Eight schools, non-centred": "`jit`: eight schools, value and gradient",
    "Logistic regression, 3020×5": "`jit`: logistic regression, 3020×5",
    "Student-t regression, 1e5 rows": "`jit`: Student-t regression, 1e5 rows",
    "Varying intercepts, 12573 rows in 386 groups": None,
    "Mixture of 5 normals, 1e5 points": None,
    "Regression on 10 classes, 2e4×8": "`jit`: regression on 10 classes, 2e4×8",
    "GARCH(1,1) by `scan`, 1000 steps": "`jit`: GARCH(1,1) by `scan`, 1000 steps",
    "Kalman filter by `scan`, 2 states, 200 steps": None,
    "Hidden Markov model by `scan`, 12 states, 500 steps": None,
}
CALLS = {
    "betainc, 1e6": "`betainc`, 1e6 elements",
    "betainc and its gradients, 1e5": "`betainc` and its three gradients, 1e5",
    "betaincinv, 1e5": None,
    "gammainc, 1e6": "`gammainc`, 1e6 elements",
    "Bernoulli.log_prob, 1000000": None,
    "Categorical.cdf, 100000×64": None,
    "linalg.solve, 100000×4×4": "`solve`, 1e5 systems of 4×4",
    "linalg.lu_factor, 500×64×64": None,
    "linalg.eigh, 100000×3×3": None,
    "linalg.expm, 20000×4×4": None,
    "solve_toeplitz, positive definite, 32768": "`solve_toeplitz`, n = 32768",
    "solve_tridiagonal, 10000×128": None,
    "top_k, 10 of 4096, 1000 rows, float32": None,
    "repeat, 1e6 values, counts 0 to 7": None,
    "nanmean, 2000², axis 1": None,
    "ragged sum, 1e5 rows of 0 to 32": None,
    "ragged to_dense, 1e5 rows of 0 to 32": "ragged `to_dense`, 1e5 rows",
    "gradient of a chain, 100 ops on 10 numbers": None,
    "softmax gradient, 16000×64": "gradient of `softmax`, 16000×64",
    "linalg.matmul, 1024×1024 @ 1024×1024": "`matmul`, 1024×1024",
    "linalg.qr, 4×256×256": "`qr`, 4 matrices of 256×256",
}
LONG_NAMES = {"TFP": "TensorFlow Probability"}


class Row(NamedTuple):
    work: str
    ms: float
    peers_ms: dict[str, float]
    ratio: float


def generated(name):
    """The pattern for the part of a page that lies between `<!-- name -->` and `<!-- end -->`."""
    return re.compile(f"(?<=<!-- {name} -->\n\n).*?(?=\n\n<!-- end -->)", re.DOTALL)


def rewrite(path, name, lines):
    text, found = generated(name).subn(lambda _: "\n".join(lines), path.read_text("utf-8"))
    if found != 1:
        raise ValueError(f"{path} must have one part named {name!r}, but has {found}")
    path.write_text(text, "utf-8")


def workloads():
    by_name = {f"{case.name}, {work.label}": (case, work) for case, work in compare.chosen_workloads()}
    return [by_name[name] for name in CALLS]


def measure():
    peers = all_peers()
    # A peer that is not installed would be left out, and flatter the ratio.
    for module in {peer.module for case, _ in workloads() for peer in peers[case.name]}:
        importlib.import_module(module)
    models = (dict(zip(whole_models.COLUMNS, whole_models.row(name))) for name in MODELS)
    calls = (
        compare.table_row(case, work, compare.measure(case, work, peers[case.name]), None)
        for case, work in workloads()
    )
    parts = {
        name: page.table(columns, ([row[column] for column in columns] for row in rows))
        for name, columns, rows in [("models", MODEL_COLUMNS, models), ("calls", COLUMNS, calls)]
    }
    for name, lines in (parts | {"machine": [f"The figures are from {page.machine()}."]}).items():
        rewrite(PERFORMANCE, name, lines)


def table_rows(text):
    """Each row of each Markdown table, by the headings of its columns."""
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        headings, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        yield from (dict(zip(headings, row)) for row in rows)


def headline_rows():
    measured = {row["Work"]: row for row in table_rows(PERFORMANCE.read_text("utf-8")) if "Work" in row}
    for row, work in ((measured[name], work) for name, work in (MODELS | CALLS).items() if work):
        peers = {
            LONG_NAMES.get(peer, peer): float(ms)
            for peer, ms in (entry.rsplit(" ", 1) for entry in row["Peers, ms"].split(", "))
        }
        yield Row(work, float(row["nbops, ms"]), peers, float(row["Ratio"]))


def times(ratio):
    return f"{ratio:.{2 if ratio < 1 else 1 if ratio < 20 else 0}f}×"


def table():
    lines = ["| Work | nbops, ms | Fastest peer | Its time over ours |", "|---|---|---|---|"]
    for work, ms, peers, ratio in headline_rows():
        lines.append(f"| {work} | {ms:g} | {min(peers, key=peers.get)} | {times(ratio)} |")
    return lines


def draw(path):
    from matplotlib.figure import Figure

    rows = list(headline_rows())
    figure = Figure((8.5, 5), layout="constrained")
    axes = figure.subplots()
    ratios = [row.ratio for row in rows]
    colours = ["#cfe3f3" if ratio > 1 else "#f6d5cd" for ratio in ratios]
    axes.barh(range(len(rows)), [ratio - 1 for ratio in ratios], 0.7, left=1, color=colours)
    for peer, marker in zip(sorted({peer for row in rows for peer in row.peers_ms}), "osD^vPX*"):
        points = [(row.peers_ms[peer] / row.ms, y) for y, row in enumerate(rows) if peer in row.peers_ms]
        axes.scatter(*zip(*points), 28, marker=marker, label=peer, zorder=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlabel("Each peer's time over ours: right of the line, nbops is faster")
    axes.set_yticks(range(len(rows)), [row.work.replace("`", "") for row in rows])
    axes.invert_yaxis()
    axes.grid(axis="x", color="0.9")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", fontsize="small")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", action="store_true", help="time every row beside its peers")
    if parser.parse_args().measure:
        measure()
    rewrite(README, "tools/headline.py", table())
    draw(ROOT / "docs" / "images" / "headline.png")
