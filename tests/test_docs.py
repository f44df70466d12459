"""The examples in docstrings and in the manual run, and generated text is up to date."""

import doctest
import importlib
import pkgutil
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import nbops
from nbops._core import OPS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [found.name for found in pkgutil.walk_packages(nbops.__path__, "nbops.")]
# A fence may follow an example's output without a blank line.
FENCE = re.compile(r"^```.*$", re.MULTILINE)


def run(name, text, namespace):
    example = doctest.DocTestParser().get_doctest(text, {"np": np, "nbops": nbops} | namespace, name, name, 0)
    report = []
    doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS).run(
        example, out=report.append
    )
    assert not report, "".join(report)


@pytest.mark.parametrize(
    "name",
    [name for name in MODULES if ">>>" in Path(importlib.import_module(name).__file__).read_text("utf-8")],
)
def test_docstrings(name):
    module = importlib.import_module(name)
    # Read from the source, since a class that is published under its package's name is not found by doctest.
    for docstring in re.findall(r'"""(.*?)"""', Path(module.__file__).read_text("utf-8"), re.DOTALL):
        run(name, docstring, vars(importlib.import_module(module.__package__)) | vars(module))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages(page):
    text, known = page.read_text("utf-8"), set(OPS)
    try:
        run(page.name, FENCE.sub("", text), {})
    finally:
        for name in set(OPS) - known:
            del OPS[name]
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_the_list_of_differentiable_functions_is_current():
    script = runpy.run_path(str(ROOT / "tools" / "list_differentiable.py"))
    listed = set(re.findall(r"\w+", script["GENERATED"].search(script["PAGE"].read_text("utf-8")).group()))
    # Another release of NumPy may lack some of the names.
    assert set(re.findall(r"\w+", script["listing"]())) <= listed
