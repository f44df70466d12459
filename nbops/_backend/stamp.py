"""A mark in a user's machine code that says which nbops went into it.

Numba copies our code into the user's function, and its cache watches the user's file alone. The mark is a
global variable, named after a hash of our source. It costs no instruction, and the linker carries it to
every caller, so a cached file with our code and without today's mark is out of date.
"""

import hashlib
import re
from pathlib import Path
from typing import Any

from nbops._backend.internals import global_names
from nbops._version import __version__

# The start of the mangled name of a function of ours, of its environment, or of a mark.
_OUR_SYMBOL = re.compile(rb"_ZN(?:08NumbaEnv)?5nbops")


def _source_hash() -> str:
    """The version stands in for the source in a frozen program, which has none."""
    digest = hashlib.sha256(__version__.encode())
    for path in sorted(map(str, Path(__file__).parents[1].rglob("[!.]*.py"))):
        with open(path, "rb") as file:
            digest.update(file.read())
    return digest.hexdigest()[:32]


# Read at import: a file edited later is no longer the code that this process compiles.
_STAMP = f"_ZN5nbops39source_{_source_hash()}E"


def stamp(context: Any, module: Any) -> None:
    """An environment's variable has common linkage, so the optimiser keeps it though nothing reads it."""
    context.declare_env_global(module, _STAMP)


def is_stamped(library: Any) -> bool:
    return _STAMP in global_names(library)


def holds_our_code(cached: bytes) -> bool:
    return _OUR_SYMBOL.search(cached) is not None


def is_current(cached: bytes) -> bool:
    return _STAMP.encode() in cached
