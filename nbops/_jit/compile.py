"""The three ways in which nbops hands a function to Numba. Each compiles on first use."""

import hashlib
import os
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from nbops._jit.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# A child forked in the middle of another thread's compilation would wait for this lock for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(function: Function) -> Function:
    """A loop that Python calls. It releases the GIL and is cached on disk.

    There is no fastmath, so NaN, inf and the order of sums survive; division by zero follows IEEE 754.
    """
    cache = cache_for(function, KernelCache)
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    compiled._cache = cache
    return compiled


def cache_for(function: Callable[..., Any], kind: type[KernelCache]) -> KernelCache:
    """The disk cache of a kernel, which is also given the name that it is stored under."""
    _name_after_closure(function)
    return kind(_full_name(function), set(_source_modules(function)))


def inline(function: Function) -> Function:
    """A piece of a kernel that LLVM always inlines, so that vectors stay in registers."""
    _name_after_closure(function)
    return register_jitable(error_model="numpy", forceinline=True)(function)


def helper(function: Function) -> Function:
    """A piece of a kernel that is large or rarely run: LLVM may leave it as a call."""
    _name_after_closure(function)
    return register_jitable(error_model="numpy", forceinline=False)(function)


def _name_after_closure(function: Callable[..., Any]) -> None:
    """Closures from one factory share a name, by which the cache and the linker would confuse them."""
    if function.__closure__:
        digest = hashlib.sha256(" ".join(map(_describe, _captured(function))).encode())
        function.__qualname__ += "_" + digest.hexdigest()[:16]


def _captured(function: Callable[..., Any]) -> Iterator[Any]:
    pending = [cell.cell_contents for cell in function.__closure__ or ()]
    while pending:
        value = pending.pop()
        if isinstance(value, tuple):
            pending += [*value, len(value)]
        else:
            yield getattr(value, "py_func", value)


def _describe(value: Any) -> str:
    if isinstance(value, FunctionType):
        return _full_name(value)
    return f"{value.dtype}{value.tolist()}" if isinstance(value, np.ndarray) else repr(value)


def _full_name(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__qualname__}:{function.__code__.co_firstlineno}"


def _source_modules(function: Callable[..., Any]) -> Iterator[str]:
    yield function.__module__
    for value in _captured(function):
        if isinstance(value, FunctionType):
            yield from _source_modules(value)
