"""Copy the headline rows of docs/performance.md into the README, and draw their chart. Needs matplotlib."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
README = ROOT / "README.md"
GENERATED = re.compile(r"(?<=<!-- tools/headline.py -->\n).*?(?=<!-- end -->)", re.DOTALL)
#: A row's name in the performance page, and in the README. The last two are where nbops does not gain.
HEADLINES = {
    "Eight schools, non-centred": "`jit`: eight schools, value and gradient",
    "Logistic regression, 3020×5": "`jit`: logistic regression, 3020×5",
    "Student-t regression, 1e5 rows": "`jit`: Student-t regression, 1e5 rows",
    "GARCH(1,1) by `scan`, 1000 steps": "`jit`: GARCH(1,1) by `scan`, 1000 steps",
    "Regression on 10 classes, 2e4×8": "`jit`: regression on 10 classes, 2e4×8",
    "betainc, 1e6": "`betainc`, 1e6 elements",
    "betainc and its gradients, 1e5": "`betainc` and its three gradients, 1e5",
    "linalg.solve, 100000×4×4": "`solve`, 1e5 systems of 4×4",
    "solve_toeplitz, positive definite, 32768": "`solve_toeplitz`, n = 32768",
    "Categorical.cdf, 100000×64": "`Categorical.cdf`, 1e5×64",
    "ragged to_dense, 1e5 rows of 0 to 32": "ragged `to_dense`, 1e5 rows",
    "repeat, 1e6 values, counts 0 to 7": "`repeat`, 1e6 values",
    "linalg.matmul, 1024×1024 @ 1024×1024": "`matmul`, 1024×1024",
    "softmax gradient, 16000×64": "gradient of `softmax`, 16000×64",
}
LONG_NAMES = {"TFP": "TensorFlow Probability"}


class Row(NamedTuple):
    work: str
    ms: float
    peers_ms: dict[str, float]
    ratio: float


def table_rows(page):
    """Each row of each Markdown table, by the headings of its columns."""
    for table in re.findall(r"(?:^\|.*\n)+", page, re.MULTILINE):
        headings, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        yield from (dict(zip(headings, row)) for row in rows)


def headline_rows():
    page = (ROOT / "docs" / "performance.md").read_text("utf-8")
    measured = {row["Work"]: row for row in table_rows(page) if "Peers, ms" in row}
    for name, work in HEADLINES.items():
        row = measured[name]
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
    return "\n".join(["", *lines, "", ""])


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
    README.write_text(GENERATED.sub(table(), README.read_text("utf-8")), "utf-8")
    draw(ROOT / "docs" / "images" / "headline.png")
