"""Install the committed tree from a wheel and from its git URL, and run each outside the checkout."""

import subprocess
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FILES = subprocess.check_output(["git", "ls-files"], cwd=ROOT / "nbops", text=True).split()
PROGRAM = """
import importlib, importlib.resources, re, sys
import nbops, nbops.numpy as np

assert nbops.__file__.startswith(sys.prefix), nbops.__file__
for file in sys.argv[1:]:
    assert importlib.resources.files(nbops).joinpath(file).is_file(), file
    try:
        if file.endswith(".py"):
            importlib.import_module(f"nbops/{file[:-3]}".removesuffix("/__init__").replace("/", "."))
    except ImportError as error:  # only a module for an extra may need that
        assert re.search("gpu|cuda|teams|dask|torch|jax", file), (file, error)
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
        python("-c", PROGRAM, *FILES)
        python("-m", "pip", "uninstall", "--quiet", "--yes", "nbops")
        print("runs when installed from", source)
