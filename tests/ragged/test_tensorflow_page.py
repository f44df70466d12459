"""The table of TensorFlow's names stays true to ours, and complete."""

import importlib
import pkgutil
import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "tensorflow.md").read_text("utf-8")
NAMES = {re.sub(r"^np\.", "nbops.numpy.", name) for name in re.findall(r"`((?:nbops|np)\.[\w.]+)`", PAGE)}


def test_our_names_exist():
    assert all(pkgutil.resolve_name(name) is not None for name in NAMES)


@pytest.mark.parametrize(
    "package", ["distributions", "indexing", "linalg", "operators", "ragged", "random", "special"]
)
def test_every_public_name_is_listed(package):
    module = importlib.import_module(f"nbops.{package}")
    public = {name for name in dir(module) if not name.startswith("_")} & set(
        getattr(module, "__all__", dir(module))
    )
    assert {f"nbops.{package}.{name}" for name in public} - NAMES == set()
