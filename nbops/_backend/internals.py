"""The only module that knows Numba's private names.

`setup.cfg` caps Numba's version at the newest that has them all, and `tests/backend/test_internals.py`
notices when one changes.
"""

import functools
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler import CompileResult

#: numba-cuda has its own copy of Numba's cache.
_CACHE_MODULES = ("numba.core.caching", "numba.cuda.core.caching")


def _existing(owner: Any, name: str) -> Any:
    """To set a name that Numba no longer reads would do nothing, in silence."""
    if not hasattr(owner, name):
        raise ImportError(
            f"nbops needs {name} from {owner!r}, which Numba {numba.__version__} lacks. "
            "Install a version that nbops admits (see `pip check`), or upgrade nbops"
        )
    return getattr(owner, name)


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """From now on `owner.name(...)` is `wrapper(original, ...)`."""
    original = _existing(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)


def set_cache(dispatcher: Any, cache: Any) -> None:
    _existing(dispatcher, "_cache")
    dispatcher._cache = cache


def wrap_compilation(dispatcher: Any, wrapper: Callable[..., Any]) -> None:
    """A call that finds no machine code for its arguments goes to `wrapper(compile_for, *args)`."""
    _wrap(dispatcher, "_compile_for_args", wrapper)


def enable_allocation(dispatcher: Any) -> None:
    """Let it make arrays, also when its caller was compiled without Numba's runtime."""
    dispatcher.targetoptions["_nrt"] = True


def pickled_state(result: CompileResult) -> tuple[Any, ...]:
    return result._reduce()


def compile_result(context: Any, state: tuple[Any, ...]) -> CompileResult:
    return CompileResult._rebuild(context, *state)


def struct_value(struct: Any) -> Any:
    """The LLVM value of an array or another struct that a context has made."""
    return struct._getvalue()


def screen_cached_code(accept: Callable[[bytes], bool]) -> None:
    """A file of a `cache=True` function counts as missing unless `accept(its bytes)`.

    It reaches the caches whose modules have been imported, and may be called again for later ones.
    """
    for name in _CACHE_MODULES:
        if name in sys.modules:
            _screen(_existing(sys.modules[name], "IndexDataCacheFile"), accept)


@functools.cache
def _screen(cache_file: type, accept: Callable[[bytes], bool]) -> None:
    path_of = _existing(cache_file, "_data_path")

    def load(original: Callable[..., Any], self: Any, name: str) -> Any:
        return original(self, name) if accept(Path(path_of(self, name)).read_bytes()) else None

    _wrap(cache_file, "_load_data", load)


def wrap_parallel_loops(
    raise_error: Callable[..., Any], build_launcher: Callable[..., Any], call_launcher: Callable[..., Any]
) -> None:
    """Wrap the three functions that write a parallel loop's IR. Each wrapper first gets the original."""
    for module, name, wrapper in (
        ("numba.np.ufunc.parallel", "build_gufunc_kernel", build_launcher),
        ("numba.parfors.parfor_lowering", "call_parallel_gufunc", call_launcher),
    ):
        _wrap(importlib.import_module(module), name, wrapper)
    _wrap(numba.core.callconv.CPUCallConv, "raise_error", raise_error)


def call_status(call_conv: Any, builder: Any, code: Any, exception: Any) -> Any:
    """The status of a call that returned `code` and left this record of its exception."""
    return call_conv._get_return_status(builder, code, exception)


def global_names(library: Any) -> list[str]:
    """The global variables of a library, compiled or loaded, with those of all that it links."""
    return [variable.name for variable in library._get_module_for_linking().global_variables]
