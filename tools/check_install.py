"""Install the committed tree from a wheel and from its git URL, and run each outside the checkout."""

import subprocess
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = """
import importlib, importlib.resources, pkgutil, sys
import nbops, nbops.numpy as np

assert nbops.__file__.startswith(sys.prefix), nbops.__file__
assert importlib.resources.files(nbops).joinpath("py.typed").is_file()
for module in pkgutil.walk_packages(nbops.__path__, "nbops."):
    importlib.import_module(module.name)
assert abs(nbops.grad(nbops.special.betainc)(2.0, 3.0, 0.5) + 0.1952886866349624) < 1e-13
assert np.repeat([1, 2], [2, 1]).tolist() == [1, 1, 2]
"""

with tempfile.TemporaryDirectory() as folder:
    venv.create(Path(folder, "venv"), with_pip=True)
    url = f"git+{ROOT.as_uri()}"

    def python(*args):
        subprocess.run([Path(folder, "venv/bin/python"), *args], cwd=folder, check=True)

    python("-m", "pip", "wheel", "--quiet", "--no-deps", url)
    for source in (*Path(folder).glob("nbops-*.whl"), url):
        python("-m", "pip", "install", "--quiet", source)
        python("-c", PROGRAM)
        python("-m", "pip", "uninstall", "--quiet", "--yes", "nbops")
        print("runs when installed from", source)
