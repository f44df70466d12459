"""`pad`, in each of NumPy's modes, one axis after another."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.protocols import Order
from nbops._core import Array, GradientLostError, as_array, implements, untraced

_STATISTICS: dict[str, Any] = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}


@implements(np.pad)
def pad(array: ArrayLike, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Array:
    x = as_array(array, "array")
    order: Order = "F" if np.isfortran(untraced(x)) else "C"
    if callable(mode):
        raise GradientLostError("pad cannot differentiate through a function given as its mode")
    if isinstance(pad_width, dict):
        by_axis = {range(x.ndim)[axis]: np.broadcast_to(width, 2) for axis, width in pad_width.items()}
        pad_width = [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)]
    widths = np.broadcast_to(pad_width, (x.ndim, 2))
    # NumPy's own checks of the mode, the widths and the keywords' names, on a small array.
    np.pad(np.ones([min(n, 1) for n in x.shape]), np.minimum(pad_width, 1), mode, **dict.fromkeys(kwargs, 1))
    (option,) = kwargs.values() or [None]
    options = (
        [(None, None)] * x.ndim if option is None else np.broadcast_to(as_array(option, mode), (x.ndim, 2))
    )
    for axis, (ends, sides) in enumerate(zip(widths.tolist(), options)):
        x = np.moveaxis(_pad_first_axis(np.moveaxis(x, axis, 0), ends, mode, sides), 0, axis)
    return x.copy(order)


def _pad_first_axis(x: Array, widths: list[int], mode: str, options: Any) -> Array:
    if not any(widths):
        return x
    if mode in ("edge", "wrap") or (mode in ("reflect", "symmetric") and options[0] != "odd"):
        return x[np.pad(np.arange(len(x)), widths, mode)]  # type: ignore[call-overload]
    before = _continuation(x[::-1], widths[0], mode, options[0])[::-1]
    after = _continuation(x, widths[1], mode, options[1])
    return np.concatenate([before, x, after], dtype=x.dtype, casting="unsafe")


def _continuation(x: Array, width: int, mode: str, option: Any) -> Array:
    """The `width` rows that follow the last row of `x`."""
    if mode == "linear_ramp":
        return np.linspace(0 if option is None else option, x[-1], width, endpoint=False)[::-1]
    if mode in ("reflect", "symmetric"):
        rows, skip = len(x), int(mode == "reflect" and len(x) > 1)
        while len(x) < rows + width:
            x = np.concatenate([x, 2 * x[-1] - x[::-1][skip:]])
        return x[rows : rows + width]
    if mode in _STATISTICS:
        option = _STATISTICS[mode](x[::-1][: None if option is None else round(option)], axis=0)
    return np.broadcast_to(0 if option is None else option, (width, *x.shape[1:]))
