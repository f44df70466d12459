import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nbops
from nbops._backend import inline, kernel


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NBOPS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def adder(term):
    @inline
    def add(x):
        return x + term

    @kernel
    def loop(x):
        return add(x[0])

    return loop


def run(term):
    """The result of a new dispatcher, and whether it came from the cache."""
    loop = adder(term)
    return loop(np.ones(1)), bool(loop.stats.cache_hits)


def test_closures_hit_and_are_kept_apart(cache):
    assert [run(1), run(2), run(1), run(2)] == [(2, False), (3, False), (2, True), (3, True)]


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-100], lambda b: b[:500] + bytes(50) + b[550:]]
)
def test_a_damaged_file_is_compiled_again_and_replaced(cache, damage):
    run(1)
    (file,) = cache.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [run(1), run(1)] == [(2, False), (2, True)]


def test_a_cache_that_cannot_be_written_costs_a_compilation(cache):
    cache.write_text("a file in the folder's place")
    assert [run(1), run(1)] == [(2, False), (2, False)]


def test_an_edit_to_an_imported_helper_is_noticed(cache, tmp_path):
    package = tmp_path / "nbops"
    shutil.copytree(Path(nbops.__file__).parent / "_backend", package / "_backend")
    (package / "__init__.py").touch()
    (package / "loop.py").write_text(
        "from nbops._backend import kernel\nfrom nbops.piece import (\n    f,\n)\nloop = kernel(lambda: f())"
    )

    def run_with(value):
        (package / "piece.py").write_text(f"from nbops._backend import inline\nf = inline(lambda: {value})")
        program = "from nbops.loop import loop; print(loop(), len(loop.stats.cache_hits))"
        command = [sys.executable, "-B", "-c", program]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    assert [run_with(1), run_with(1), run_with(2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
