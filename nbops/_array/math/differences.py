"""`gradient`: the slope of the parabola through each three neighbouring samples."""

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.cotangent import with_value
from nbops._core import Array, Axis, Numeric, as_array, as_axes, as_operand, implements, is_wrapper, untraced


@implements(np.gradient)
def gradient(
    f: ArrayLike, *varargs: ArrayLike, axis: Axis = None, edge_order: int = 1
) -> Array | tuple[Array, ...]:
    f = as_array(f, "f")
    f = f.astype(float) if f.dtype.kind in "iu" else f
    axes = range(f.ndim) if axis is None else as_axes(axis, f.ndim)
    spacings = [as_operand(x, "a spacing") for x in varargs or [1.0]]
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(
            f"gradient needs one spacing, or one for each of {len(axes)} axes, not {len(spacings)}"
        )
    if edge_order > 2:
        raise ValueError(f"edge_order must be 1 or 2, not {edge_order}")
    slopes = tuple(
        np.moveaxis(_along_last_axis(np.moveaxis(f, i, -1), x, edge_order).astype(f.dtype, copy=False), -1, i)
        for i, x in zip(axes, spacings)
    )
    return slopes[0] if len(slopes) == 1 else slopes


def _along_last_axis(f: Array, x: Array, edge_order: int) -> Array:
    n = f.shape[-1]
    if n <= edge_order:
        raise ValueError(f"gradient needs at least {edge_order + 1} samples along an axis, not {n}")
    if np.shape(x) not in ((), (n,)):
        raise ValueError(f"a spacing must be a number or {n} coordinates, not of shape {x.shape}")
    if not np.ndim(x):
        return _evenly_spaced(f, x, edge_order)
    steps = np.diff(x.astype(float) if x.dtype.kind in "iu" else x)
    if not (steps == steps[0]).all():
        return _unevenly_spaced(f, steps, edge_order)
    # Even steps give the middle sample no weight, even if it is NaN. But each coordinate may move alone.
    even = _evenly_spaced(f, steps[0], edge_order)
    return with_value(_unevenly_spaced(f, steps, edge_order), untraced(even)) if is_wrapper(x) else even


def _evenly_spaced(f: Array, step: Numeric, edge_order: int) -> Array:
    return _with_ends((f[..., 2:] - f[..., :-2]) / (2.0 * step), f, [step] * 2, edge_order)


def _unevenly_spaced(f: Array, steps: Array, edge_order: int) -> Array:
    before, after = steps[:-1], steps[1:]
    width = before + after
    interior = (
        -after / (before * width) * f[..., :-2]
        + (after - before) / (before * after) * f[..., 1:-1]
        + before / (after * width) * f[..., 2:]
    )
    return _with_ends(interior, f, steps, edge_order)


def _with_ends(interior: Array, f: Array, steps: Array | list[Numeric], edge_order: int) -> Array:
    def at_start(f: Array, steps: Array | list[Numeric]) -> Array:
        slope = (f[..., 1:2] - f[..., :1]) / steps[0]
        if edge_order == 1:
            return slope
        return slope + (slope - (f[..., 2:3] - f[..., 1:2]) / steps[1]) * (steps[0] / (steps[0] + steps[1]))

    return np.concatenate([at_start(f, steps), interior, -at_start(f[..., ::-1], steps[::-1])], -1)
