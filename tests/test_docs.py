"""The examples in docstrings and in the manual run, and generated text is up to date."""

import doctest
import importlib
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import nbops
from asv_bench import whole_models
from tools import headline, list_public

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES = [path for path in sorted((ROOT / "nbops").rglob("*.py")) if ">>>" in path.read_text("utf-8")]
#: These need torch, JAX or Dask, so tests/interop runs them.
OPTIONAL = [
    ROOT / "docs" / "interop.md",
    *(path for path in SOURCES if "interop" in path.relative_to(ROOT).parts),
]
# A fence may follow an example's output without a blank line.
FENCE = re.compile(r"^```.*$", re.MULTILINE)


def run(name, text, namespace):
    example = doctest.DocTestParser().get_doctest(text, {"np": np, "nbops": nbops} | namespace, name, name, 0)
    report = []
    doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS).run(
        example, out=report.append
    )
    assert not report, "".join(report)


def run_docstrings(path):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    module = importlib.import_module(name)
    # Read from the source, since a class that is published under its package's name is not found by doctest.
    for docstring in re.findall(r'"""(.*?)"""', path.read_text("utf-8"), re.DOTALL):
        run(name, docstring, vars(importlib.import_module(module.__package__)) | vars(module))


def run_page(page):
    run(page.name, FENCE.sub("", page.read_text("utf-8")), {})


def run_examples(path):
    (run_page if path.suffix == ".md" else run_docstrings)(path)


def each_file(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.relative_to(ROOT).as_posix())


@each_file([path for path in SOURCES + PAGES if path not in OPTIONAL])
def test_examples(path):
    run_examples(path)


@each_file(PAGES)
def test_links(path):
    for target in re.findall(r"\]\((?!http)([^)#]+)", path.read_text("utf-8")):
        assert (path.parent / target).exists(), target


def test_the_reference_has_every_public_module():
    listed = re.findall(r"^   (nbops\S*)$", (ROOT / "docs" / "api.md").read_text("utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(list_public.MODULES)


def test_the_architecture_shows_a_tested_op_and_names_real_modules():
    text = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert code in (ROOT / "tests" / "recipes" / "elementwise.py").read_text("utf-8")
    for name in re.findall(r"`((?:_(?!_)|interop\.)[a-z_.]+)`", text):
        path = ROOT.joinpath("nbops", *name.split("."))
        assert path.is_dir() or path.with_suffix(".py").exists(), name


def test_the_list_of_differentiable_functions_is_current():
    script = runpy.run_path(str(ROOT / "tools" / "list_differentiable.py"))
    listed = set(re.findall(r"\w+", script["GENERATED"].search(script["PAGE"].read_text("utf-8")).group()))
    # Another release of NumPy may lack some of the names.
    assert set(re.findall(r"\w+", script["listing"]())) <= listed


def test_the_readme_has_the_figures_of_the_performance_page():
    shown = headline.generated("tools/headline.py").search(headline.README.read_text("utf-8")).group()
    assert shown.splitlines() == headline.table(), "run python -m tools.headline"


def test_the_performance_page_has_the_benchmarks_that_its_command_measures():
    assert set(headline.MODELS) <= set(whole_models.MODELS)
    assert set(headline.MODEL_COLUMNS) <= set(whole_models.COLUMNS)
    calls = [f"{case.name}, {work.label}" for case, work in headline.workloads()]
    rows = headline.table_rows(headline.PERFORMANCE.read_text("utf-8"))
    assert [row["Work"] for row in rows if "Work" in row] == [*headline.MODELS, *calls]
