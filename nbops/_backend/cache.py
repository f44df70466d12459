"""Compiled kernels on disk: one file for each kernel, signature, source text and target.

Numba's own cache misses an edit to a helper in another file, and raises on a truncated file. Here a
file's name says all that went into it, so there is no index for processes to race on.
"""

import ast
import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
import uuid
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import serialize

from nbops._backend.internals import compile_result, pickled_state

_IMPORT_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from nbops\S* import (?:\([^)]*\)|.*)", re.MULTILINE)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_directory() -> Path:
    """`NBOPS_CACHE_DIR`, or `nbops` in the user's cache folder."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("NBOPS_CACHE_DIR") or Path(user_cache, "nbops"))


class KernelCache:
    """What a Numba dispatcher asks of its cache. Any failure here costs a compilation, no more."""

    def __init__(self, name: str, modules: set[str]) -> None:
        self._name = name
        # Read at import: a file edited later is no longer the code that this process compiles.
        self._sources = [_fingerprint(module) for module in sorted(modules, key=str)]

    @property
    def cache_path(self) -> str:
        return str(cache_directory())

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        with contextlib.suppress(Exception):
            stored = self._path(signature, context).read_bytes()
            checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if hashlib.sha256(payload).digest() == checksum:
                return self._rebuild(context, pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if None in self._sources or (state := self._reduce(result)) is None:
            return
        with contextlib.suppress(Exception):
            payload = serialize.dumps(state)
            path = self._path(signature, result.target_context)
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = path.with_suffix(f".{uuid.uuid4().hex}")
            try:
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def flush(self) -> None:
        """Nothing is held in memory."""

    def _target(self, context: Any) -> Any:
        return context.codegen().magic_tuple()

    def _reduce(self, result: Any) -> Any:
        # Dynamic globals are addresses in this process.
        return None if result.library.has_dynamic_globals else pickled_state(result)

    def _rebuild(self, context: Any, state: Any) -> Any:
        return compile_result(context, state)

    def _path(self, signature: Any, context: Any) -> Path:
        versions = (sys.version, np.__version__, numba.__version__, llvmlite.__version__)
        settings = (numba.config.BOUNDSCHECK, str(numba.config.OPT), numba.config.DEBUGINFO_DEFAULT)
        key = repr((self._name, str(signature), self._sources, self._target(context), versions, settings))
        return cache_directory() / f"{hashlib.sha256(key.encode()).hexdigest()[:40]}.kernel"


@functools.cache
def _fingerprint(module: str) -> str | None:
    """A hash of a module and of all the nbops modules that it imports; None if it has no source."""
    pending, digests = [Path(getattr(sys.modules.get(module), "__file__", None) or "")], {}
    while pending:
        path = pending.pop()
        if path not in digests:
            try:
                digests[path], imported = _read(path)
            except (OSError, UnicodeDecodeError):
                return None
            pending += imported
    return hashlib.sha256("".join(sorted(digests.values())).encode()).hexdigest()


@functools.cache
def _read(path: Path) -> tuple[str, list[Path]]:
    """A file's hash, and the files that its `from nbops... import` lines name."""
    text, imported = path.read_text("utf-8"), []
    for statement in _IMPORT.findall(text):
        node: Any = ast.parse(statement).body[0]
        base = _IMPORT_ROOT.joinpath(*node.module.split("."))
        for alias in node.names:
            imported += _files_of(base / alias.name) or _files_of(base)
    return hashlib.sha256(text.encode()).hexdigest(), imported


@functools.cache
def _files_of(module: Path) -> list[Path]:
    return [path for path in (module.with_suffix(".py"), module / "__init__.py") if path.is_file()]
