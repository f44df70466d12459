"""What pandas and `numpy.matrix` do differently from ndarray, written as operations on ndarrays."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._core import Array, as_operand, shape_of, untraced
from nbops._core.classes import is_pandas, labels_of, original, require_same_labels

_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
_PLAIN_ARITHMETIC = (np.add, np.subtract, np.multiply, np.divide, np.power, np.exp, np.log, np.log1p, np.sqrt)
# The reductions in which pandas skips NaN, with a value that can take the place of one.
_SKIPPING: dict[object, float] = {
    **dict.fromkeys((np.sum, np.cumsum, np.mean, np.var, np.std), 0),
    **dict.fromkeys((np.prod, np.cumprod), 1),
    **dict.fromkeys((np.min, np.amin), np.inf),
    **dict.fromkeys((np.max, np.amax), -np.inf),
}
_SKIPPING_OPTIONS = frozenset(("axis", "ddof", "skipna", "min_count", "numeric_only"))
#: Functions whose code uses `*` on its arguments, which a matrix takes for its product.
UNSAFE_FOR_MATRICES = (np.polyval, np.trapezoid)


def numbered(like: Any, start: int = 0) -> Any:
    """A pandas object that holds its own flat positions. What pandas makes of it shows where data moves."""
    return with_labels(like, np.arange(start, start + like.size, dtype=float).reshape(like.shape))


def gathered(x: Array, positions: Any) -> Array:
    """The elements of `x` at these flat positions, and NaN where a position is NaN."""
    positions = np.asarray(positions)
    missing = np.isnan(positions)
    if not missing.any():
        return np.ravel(x)[positions.astype(np.intp)]
    return np.append(x, x.dtype.type(0) * np.nan)[np.where(missing, -1, positions).astype(np.intp)]


def is_position(key: object, like: Any) -> bool:
    """Whether a key that pandas refuses can only be NumPy's index, and is no label that `like` lacks."""
    labels = (labels_of(like) or [like])[-1]
    parts = key if type(key) is tuple else (key,)
    if labels.nlevels > 1 or any(isinstance(part, str) or labels_of(part) for part in parts):
        return False
    if len(parts) > 1 or key is None or labels.inferred_type in ("string", "datetime64", "period"):
        return True
    return like.ndim == 1 and np.array_equal(labels, np.arange(len(labels)))


def with_labels(like: Any, values: np.ndarray) -> Any:
    """Plain `values` in an object of the class of `like`, with its labels."""
    if isinstance(like, np.matrix):
        return values.view(type(like))
    if not labels_of(like):
        return sys.modules["pandas"].Index(values, name=like.name, copy=False)
    return type(like)(values, *like.axes, copy=False, **({"name": like.name} if like.ndim == 1 else {}))


def dtypes_of(like: Any) -> set[Any]:
    return set(like.dtypes) if is_pandas(like) and like.ndim == 2 else {like.dtype}


def aligned(operand: Any, result: Any) -> Array:
    """The bare numbers of an operand, as pandas lines them up for an elementwise `result`."""
    x = as_operand(operand, "an operand") if hasattr(operand, "dtype") or labels_of(operand) else operand
    for axis, own, wanted in zip((-1, -2), labels_of(operand)[::-1], labels_of(result)[::-1]):
        if not own.equals(wanted):
            if not own.is_unique:
                require_same_labels("with repeated labels, a gradient", (own, wanted))
            # A label that the operand lacks has the position -1, where a NaN is appended.
            rows = np.moveaxis(x, axis, 0)
            gap = np.full((1, *rows.shape[1:]), np.nan, np.result_type(x.dtype, 0.0))
            x = np.moveaxis(np.concatenate([rows, gap])[own.get_indexer(wanted)], 0, axis)
    # pandas lets no scalar widen a float32 column.
    is_scalar = hasattr(x, "dtype") and not x.ndim
    return x.astype(_SINGLE) if is_scalar and is_pandas(result) and dtypes_of(result) == {_SINGLE} else x


def common_series(function: Any, operands: Sequence[Any]) -> Any:
    """A Series like the result, for the usual call that pandas need not be asked about: arithmetic on numbers
    and on columns of one frame, in float64. None for any other."""
    if function not in _PLAIN_ARITHMETIC or len(operands) != function.nin:
        return None
    columns = [original(x) for x in operands if is_pandas(original(x))]
    numbers = [x for x in operands if not is_pandas(original(x)) and type(x) not in (float, int)]
    if not columns or not all(getattr(x, "shape", None) == () and x.dtype == _DOUBLE for x in numbers):
        return None
    first = columns[0]
    for x in columns:
        is_column = type(x) is sys.modules["pandas"].Series and x.dtype == _DOUBLE
        if not (is_column and x.index.is_(first.index) and isinstance(x.name, str | None)):
            return None
    # pandas keeps a name only if the operands share it.
    name = first.name if first.name == columns[-1].name else None
    return type(first)(first.to_numpy(), first.index, name=name, copy=False)


def require_same_inner_labels(left: object, right: object) -> None:
    require_same_labels("under a gradient, a matrix product", [*labels_of(left)[-1:], *labels_of(right)[:1]])


def matrix_product(left: object, right: object) -> Array:
    """`left * right`, where either is a matrix."""
    x, y = as_operand(left, "an operand"), as_operand(right, "an operand")
    return np.dot(x, np.atleast_2d(y) if shape_of(y) else y)


def has_matrix(operands: Sequence[Any]) -> bool:
    return any(isinstance(original(x), np.matrix) for x in operands)


def skips_nan(function: object, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether this call is one for `skipping_nan`."""
    is_understood = function in _SKIPPING and len(args) in (1, 2) and kwargs.keys() <= _SKIPPING_OPTIONS
    return is_understood and is_pandas(original(args[0]))


def skipping_nan(
    reduce: Callable[..., Array], x: Array, result: Any, axis: Any = None, ddof: float = 0, **options: Any
) -> Array:
    """The reduction of `x` for which pandas gives `result`. Other `options` only say where that is NaN."""
    axis = None if np.ndim(result) == 0 else 1 if axis in (1, "columns") else 0
    given: dict[str, Any] = {"ddof": ddof} if reduce in (np.var, np.std) else {}
    present = ~np.isnan(untraced(x))
    if not present.all():
        x = np.where(present, x, _SKIPPING[reduce])
        if reduce in (np.mean, np.var, np.std):
            given["where"] = present
    if reduce in (np.min, np.amin, np.max, np.amax) and not x.size:
        given["initial"] = _SKIPPING[reduce]
    found, missing = reduce(x, axis, **given), np.asarray(sys.modules["pandas"].isna(result))
    return found * np.where(missing, np.nan, 1).astype(found.dtype) if missing.any() else found
