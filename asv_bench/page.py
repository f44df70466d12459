"""The measured parts of docs/performance.md. Each lies between `<!-- name -->` and `<!-- end -->`."""

import importlib.metadata
import platform
import re
from pathlib import Path

import llvmlite.binding

import nbops
from nbops._backend.simd import REGISTER_BYTES

PAGE = Path(__file__).parents[1] / "docs/performance.md"


def table(header, rows):
    """The lines of a Markdown table, each printed as soon as its row is measured."""
    lines = []
    for part in ([header, ["---"] * len(header)], rows):
        for cells in part:
            lines.append("| " + " | ".join(cells) + " |")
            print(lines[-1], flush=True)
    print()
    return lines


def rewrite(name, lines, page=PAGE):
    part = re.compile(f"^(<!-- {re.escape(name)} -->\n).*?^(<!-- end -->)$", re.MULTILINE | re.DOTALL)
    text, found = part.subn(lambda m: m[1] + "\n".join(["", *lines, "", m[2]]), page.read_text("utf-8"))
    if found != 1:
        raise ValueError(f"{page} must have one part named {name!r}, but has {found}")
    page.write_text(text, "utf-8")


def machine():
    """The processor, and the versions of nbops's dependencies and of the peers."""
    names = ["numba", "numpy", "scipy", "torch", "jax", "tensorflow", "tensorflow-cpu", "numbagg", "awkward"]
    installed = {
        found.name.lower().replace("_", "-"): found.version for found in importlib.metadata.distributions()
    }
    versions = ", ".join(f"{name} {installed[name]}" for name in names if name in installed)
    return (
        f"{nbops.get_num_threads()} threads of a `{llvmlite.binding.get_host_cpu_name()}` processor with "
        f"{8 * REGISTER_BYTES}-bit vectors, under {platform.system()}; "
        f"Python {platform.python_version()}, {versions}"
    )
