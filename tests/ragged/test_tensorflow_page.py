"""The table of TensorFlow's names stays true to ours."""

import pkgutil
import re
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "tensorflow.md").read_text("utf-8")
NAMES = {re.sub(r"^np\.", "nbops.numpy.", name) for name in re.findall(r"`((?:nbops|np)\.[\w.]+)`", PAGE)}


def test_our_names_exist():
    assert all(pkgutil.resolve_name(name) is not None for name in NAMES)
