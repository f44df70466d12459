"""`r_` and `c_`, which in NumPy convert their items to plain arrays."""

import inspect
from typing import Any

import numpy as np

from nbops._core import (
    ARRAY_TYPES,
    NUMPY_RULES,
    Array,
    as_array,
    as_operand,
    dtype_of,
    untraced,
)
from nbops._core.classes import StandIn
from nbops.autodiff.labelled import labelled_like


class Concatenator:
    """NumPy's object of this name, which also joins traced arrays."""

    def __init__(self, name: str) -> None:
        self._name, self._numpys = name, getattr(np, name)
        self.__doc__, self.__module__ = self._numpys.__doc__, "nbops.numpy"

    def __reduce__(self) -> str:
        return self._name

    def __getitem__(self, key: Any) -> Array:
        if isinstance(key, str):  # a block matrix, of the caller's variables
            caller = inspect.stack(0)[1].frame
            return np.bmat(key, caller.f_globals, caller.f_locals)
        items = key if isinstance(key, tuple) else (key,)
        if not _holds_ours(items):
            return self._numpys[key]
        directive, items = (items[0], items[1:]) if isinstance(items[0], str) else ("", items)
        is_matrix = directive in ("r", "c")
        layout = (directive,) if directive and not is_matrix else ()
        parts = [_range(x) if isinstance(x, slice) else as_operand(x, "an item") for x in items]
        dtype = np.result_type(*map(dtype_of, parts))
        # NumPy says where each part gets axes of length 1.
        shapes = [self._numpys[*layout, np.empty(np.shape(x), "V0")].shape for x in parts]
        parts = [as_array(x, "an item").astype(dtype, copy=False).reshape(s) for x, s in zip(parts, shapes)]
        joined = np.concatenate(parts, int(directive.split(",")[0]) if layout else self._numpys.axis)
        if not is_matrix:
            return joined
        like = self._numpys[directive, np.asarray(untraced(joined))]
        return labelled_like(like, joined.reshape(like.shape))


def _holds_ours(x: Any) -> bool:
    if isinstance(x, slice):
        return _holds_ours((x.start, x.stop, x.step))
    return (
        any(map(_holds_ours, x))
        if isinstance(x, list | tuple)
        else type(x) in ARRAY_TYPES or isinstance(x, StandIn)
    )


def _range(item: slice) -> Array:
    start, step = 0 if item.start is None else item.start, 1 if item.step is None else item.step
    if np.iscomplexobj(step):
        return NUMPY_RULES[np.linspace](start, item.stop, int(abs(step)))
    if not _holds_ours(item):
        return np.r_[item]
    count = int(np.ceil((untraced(item.stop) - untraced(start)) / untraced(step)))
    return start + step * np.arange(
        count, dtype=np.result_type(*map(dtype_of, (start, item.stop, step)), np.intp)
    )


r_, c_ = Concatenator("r_"), Concatenator("c_")
