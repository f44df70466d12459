"""Rewrite docs/reference.md from the docstrings. It needs the `dask` extra.

With --pin, also rewrite tests/public_names.txt: the names and signatures that users are promised.
"""

import argparse
import collections
import importlib
import inspect
import re
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "reference.md"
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
INTRODUCTION = """\
# API reference

<!-- Written by tools/list_public.py from the docstrings. -->

These are the public names. Any other, such as those under `nbops.autodiff`, may change without notice.
`help(name)` adds the types and examples.

Everywhere, an array argument is anything that `numpy.asarray` takes, and is never changed. A value outside
a function's domain gives NaN. A wrong shape, dtype or index raises `ValueError`, `TypeError` or `IndexError`,
and a result too large to allocate `ValueError` or `MemoryError`. For an argument that is traced, ragged or
[another library's](interop.md), "ndarray" stands for that kind of array.
"""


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


def sections(doc):
    """A NumPy-style docstring by its headings, with the summary under ""."""
    summary, *rest = re.split(r"^(\w+)\n-{3,}\n", doc, flags=re.MULTILINE)
    return {heading: text.strip("\n") for heading, text in zip(["", *rest[::2]], [summary, *rest[1::2]])}


def items(section):
    """The (names, type, description) of each item in a section such as Parameters."""
    for head, description in re.findall(r"^(\S.*)((?:\n    .*)*)", section, re.MULTILINE):
        names, _, kind = head.partition(" : ")
        yield names, kind, " ".join(description.split())


def described(entry, heading):
    parts = sections(entry.doc)
    blocks = [f"{heading} `{entry.declaration}`", parts.pop("")]
    if "Notes" in parts:
        blocks.append(parts.pop("Notes"))
    lines = []
    for title, section in parts.items():
        for names, kind, description in items(section) if title != "Examples" else ():
            label = "" if title == "Parameters" else f"**{title}** "
            lines.append(f"- {label}`{names}`{kind and f', {kind}'}{description and f': {description}'}")
    return [*blocks, "\n".join(lines)] if lines else blocks


def shared_members(listed):
    """The members that most of a module's classes have alike, by `alike`. They are described once."""
    members = [entry for entry in listed if "." in entry.name]
    classes = len({entry.name.partition(".")[0] for entry in members})
    counts = collections.Counter(map(alike, members))
    return {alike(entry): entry for entry in members if counts[alike(entry)] > max(1, classes // 2)}


def alike(entry):
    return entry.declaration.partition(".")[2], entry.doc


def chapter(module_name):
    module, listed = importlib.import_module(module_name), list(entries(module_name))
    shared, borrowed = shared_members(listed), []
    blocks = [f"## `{module_name}`", f"{inspect.getdoc(module)}\nSee [the guide]({MODULES[module_name]}.md)."]
    for entry in listed:
        if "." in entry.name:
            blocks += [] if alike(entry) in shared else described(entry, "####")
        elif callable(entry.value) and entry.value.__module__ != module_name:
            borrowed.append(f"`{entry.value.__module__}.{entry.name}`")
        elif callable(entry.value):
            blocks += described(entry, "###")
    if borrowed:
        blocks.insert(2, f"It also holds {', '.join(borrowed)}.")
    if shared:
        blocks.append(f"### Members of every class in `{module_name}`")
    for _, entry in sorted(shared.items()):
        blocks += described(entry._replace(name=entry.name.partition(".")[2]), "####")
    return "\n\n".join(blocks) + "\n"


def front_matter():
    links = (f"[`{name}`](#{name.replace('.', '')})" for name in MODULES)
    return f"{INTRODUCTION}\n" + " ·\n".join(links) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pin", action="store_true", help="accept the present names and signatures")
    if parser.parse_args().pin:
        PINNED.write_text("".join(f"{line}\n" for name in MODULES for line in pinned_lines(name)), "utf-8")
    PAGE.write_text("\n".join([front_matter(), *map(chapter, MODULES)]), "utf-8")
