"""Rewrite tests/public_names.txt: the names and signatures that users are promised.

It needs the `dask` extra.
"""

import argparse
import importlib
import inspect
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
PINNED = ROOT / "tests" / "public_names.txt"
#: The public modules, each with the page that explains it.
MODULES = {
    "nbops": "gradients",
    "nbops.numpy": "gradients",
    "nbops.numpy.linalg": "linalg",
    "nbops.numpy.fft": "gradients",
    "nbops.special": "special",
    "nbops.distributions": "distributions",
    "nbops.linalg": "linalg",
    "nbops.operators": "operators",
    "nbops.ragged": "ragged",
    "nbops.indexing": "indexing",
    "nbops.random": "random",
    "nbops.testing": "gradients",
    "nbops.interop.dask": "interop",
}


class Entry(NamedTuple):
    """A public name within its module, such as "solve" or "Toeplitz.solve"."""

    name: str
    value: Any

    @property
    def signature(self):
        """Without annotations and `self`. None for what is not called."""
        if not is_ours(self.value) or inspect.isabstract(self.value):
            return None
        parameters = inspect.signature(self.value).parameters.values()
        return inspect.Signature(
            p.replace(annotation=p.empty, default=spelled(p.default)) for p in parameters if p.name != "self"
        )

    @property
    def declaration(self):
        return f"{self.name}{self.signature or ''}"

    @property
    def doc(self):
        return inspect.getdoc(self.value) or ""


class Source(str):
    __repr__ = str.__str__


def spelled(default):
    """A default as one would write it. The repr of a class is not that."""
    if isinstance(default, tuple) and default:
        return tuple(map(spelled, default))
    is_class = isinstance(default, type) and default is not inspect.Parameter.empty
    return Source(default.__name__) if is_class else default


def is_ours(value):
    """Whether it is a function or class of nbops's own, and not one of NumPy's, bare or wrapped."""
    return callable(value) and (getattr(inspect.unwrap(value), "__module__", "") or "").startswith("nbops")


def entries(module_name):
    """Its names, each class followed by its members. Of `nbops.numpy`, those that are not NumPy's."""
    module = importlib.import_module(module_name)
    for name in sorted(module.__all__):
        value = vars(module).get(name)
        if module_name.startswith("nbops.numpy") and not is_ours(value):
            continue
        yield Entry(name, value)
        if inspect.isclass(value) and is_ours(value):
            yield from (Entry(f"{name}.{m}", getattr(value, m)) for m in dir(value) if not m.startswith("_"))


def pinned_lines(module_name):
    return [f"{module_name}: {entry.declaration}" for entry in entries(module_name)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pin", action="store_true", required=True, help="accept the present names")
    parser.parse_args()
    PINNED.write_text("".join(f"{line}\n" for name in MODULES for line in pinned_lines(name)), "utf-8")
