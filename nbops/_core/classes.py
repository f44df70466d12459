"""Array classes with a meaning of their own: pandas objects, `numpy.matrix`, arrays with units, and so on."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbops._core.dispatch import ARRAY_TYPES, Array

CONVERT = "convert it to a plain array first, as with .to_numpy(), .toarray() or numpy.asarray"
# What a subclass of ndarray may define and still compute as an ndarray does.
_HARMLESS = frozenset(
    ("__new__", "__doc__", "__repr__", "__str__", "__reduce__", "__reduce_ex__", "__setstate__")
) | {"__array_finalize__", "__array_priority__"}


class StandIn:
    """A traced `array` in place of an object, such as a Series, that has the class and labels of `like`."""

    __slots__ = ()
    array: Array
    like: Any


def is_pandas(x: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(x, (pandas.Series, pandas.DataFrame, pandas.Index))


@functools.lru_cache(maxsize=256)
def redefines_arithmetic(kind: type) -> bool:
    """Whether operators, indices or methods may mean other things for `kind` than for an ndarray.

    Masked arrays are left out, since `as_array` refuses them.
    """
    if kind in ARRAY_TYPES or issubclass(kind, np.ma.MaskedArray | np.memmap):
        return False
    if not issubclass(kind, np.ndarray):
        return getattr(kind, "__array_ufunc__", None) is not None
    own = {name for base in kind.__mro__ if base not in np.ndarray.__mro__ for name in vars(base)}
    return not (own - _HARMLESS).isdisjoint(vars(np.ndarray))


def original(x: Any) -> Any:
    """`x`, or for a stand-in an object of the class and with the labels that it stands for."""
    return x.like if isinstance(x, StandIn) else x


def labels_of(x: Any) -> Sequence[Any]:
    """For each axis, the pandas index by which `x` is aligned with other operands. Empty if it is not."""
    x = original(x)
    return getattr(x, "axes", ()) if is_pandas(x) else ()


def require_same_labels(function: str, indexes: Sequence[Any]) -> None:
    if not all(index.equals(indexes[0]) for index in indexes[1:]):
        raise ValueError(
            f"{function} pairs elements by position, but its arguments differ in their labels; "
            "align them with .align() or .reindex(), or pass .to_numpy() to go by position"
        )


def require_positional(function: str, operands: Sequence[Any]) -> None:
    """Raise unless a ufunc would pair the operands' bare numbers by position, as our kernels do."""
    operands = list(map(original, operands))
    for x in operands:
        if isinstance(x, np.ndarray) and type(x).__array_ufunc__ is not np.ndarray.__array_ufunc__:
            raise TypeError(
                f"{function} would ignore what a {type(x).__name__} adds to its numbers; {CONVERT}"
            )
    named = [x for x in operands if hasattr(type(x), "dims") and hasattr(type(x), "indexes")]  # xarray's
    for axis in range(-1, -1 - max((getattr(x, "ndim", 0) for x in operands), default=0), -1):
        require_same_labels(
            function, [found[axis] for found in map(labels_of, operands) if len(found) >= -axis]
        )
        dims = {x.dims[axis] for x in named if x.ndim >= -axis}
        if len(dims) > 1:
            raise ValueError(
                f"{function} pairs axes by position, but would pair the dimensions {sorted(map(str, dims))}; "
                "call it through xarray.apply_ufunc"
            )
        require_same_labels(function, [x.indexes[dim] for dim in dims for x in named if dim in x.indexes])
