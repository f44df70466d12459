"""Rewrite the list of differentiable functions in docs/gradients.md from the tables in the code."""

import re
import textwrap
from pathlib import Path

import numpy as np

import nbops  # noqa: F401
from nbops._array.protocols import QUERIES
from nbops._core import NUMPY_RULES, SCIPY_RULES

PAGE = Path(__file__).resolve().parents[1] / "docs" / "gradients.md"
GENERATED = re.compile(r"(?<=<!-- tools/list_differentiable.py -->\n).*(?=<!-- end -->)", re.DOTALL)


def names_in(module, keep):
    found = {name: vars(module).get(name) for name in module.__all__}
    return [name for name, value in found.items() if callable(value) and value in NUMPY_RULES and keep(value)]


def listing():
    def has_gradient(function):
        return function not in QUERIES

    groups = {
        "Ufuncs": names_in(np, lambda f: has_gradient(f) and isinstance(f, np.ufunc)),
        "Functions": names_in(np, lambda f: has_gradient(f) and not isinstance(f, np.ufunc)),
        "`linalg`": names_in(np.linalg, has_gradient),
        "`fft`": names_in(np.fft, has_gradient),
        "Ufuncs of `scipy.special`": SCIPY_RULES,
        "With plain results": names_in(np, lambda f: not has_gradient(f)),
    }
    lines = (f"- **{title}:** {', '.join(sorted(names))}" for title, names in groups.items())
    return "".join(textwrap.fill(line, 110, subsequent_indent="  ") + "\n" for line in lines)


if __name__ == "__main__":
    PAGE.write_text(GENERATED.sub(listing(), PAGE.read_text("utf-8")), "utf-8")
