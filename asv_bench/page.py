"""Measurements as Markdown: tables, and the machine that they are from."""

import importlib.metadata
import platform

import llvmlite.binding

import nbops
from nbops._backend.simd import REGISTER_BYTES


def table(header, rows):
    """The lines of a Markdown table, each printed as soon as its row is measured."""
    lines = []
    for part in ([header, ["---"] * len(header)], rows):
        for cells in part:
            lines.append("| " + " | ".join(cells) + " |")
            print(lines[-1], flush=True)
    print()
    return lines


def machine():
    """The processor, and the versions of nbops's dependencies and of the peers."""
    names = ["numba", "numpy", "scipy", "torch", "jax", "tensorflow", "tensorflow-cpu"]
    names += ["tensorflow-probability", "numbagg", "awkward"]
    installed = {
        found.name.lower().replace("_", "-"): found.version for found in importlib.metadata.distributions()
    }
    versions = ", ".join(f"{name} {installed[name]}" for name in names if name in installed)
    return (
        f"{nbops.get_num_threads()} threads of a `{llvmlite.binding.get_host_cpu_name()}` processor with "
        f"{8 * REGISTER_BYTES}-bit vectors, under {platform.system()}; "
        f"Python {platform.python_version()}, {versions}"
    )
