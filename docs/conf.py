"""Sphinx's settings. `make docs` builds the site, which needs no network to be built or read."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import nbops
from tools.list_public import MODULES, entries

project = "nbops"
release = nbops.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
templates_path = ["_templates"]

nitpicky = True
# Links to Python's and NumPy's exceptions would need those manuals' inventories from the web.
nitpick_ignore_regex = [("py:exc", r".*(Error|Warning)")]
myst_heading_anchors = 3
# They would turn the "..." of a shape into one character.
smartquotes = False

default_role = "literal"
# Nearly every annotation is "an array"; the docstrings give the shapes and dtypes.
autodoc_typehints = "none"
autodoc_preserve_defaults = True
napoleon_google_docstring = False
# The types are phrases, such as "array_like, shape (..., n)", and not names to link.
napoleon_use_param = napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"


def listing(module):
    """For its page: the guide, the names that are at home in it, and those that it takes from another."""
    homes = {name: value.__module__ for name, value in entries(module) if callable(value) and "." not in name}
    return {
        "guide": MODULES[module],
        "own": [name for name, home in homes.items() if home == module],
        "borrowed": [f"{home}.{name}" for name, home in homes.items() if home != module and home in MODULES],
    }


autosummary_context = {"listings": {module: listing(module) for module in MODULES}}

html_theme = "furo"
html_title = f"nbops {release}"
html_static_path = ["_static"]
html_css_files = ["tables.css"]
html_copy_source = False
html_show_copyright = False
