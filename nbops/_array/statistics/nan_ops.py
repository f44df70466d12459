"""The ops of the reductions that skip NaN.

Each is called as `op(x, axes=..., keepdims=...)`, with NumPy's other keywords only if the user gave them.
An `initial` value, or the `mean` of a variance, is a second input. On the CPU, whatever the loops do not
cover is NumPy's to compute; the adjoints cover it all.
"""

import numbers
import sys
import warnings
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from nbops._array.math.reductions import prod_adjoint
from nbops._array.math.roots import is_in_range, may_leave_range, unit_of
from nbops._array.statistics.composites import UFUNCS, skipping_nan
from nbops._core import (
    Array,
    Axes,
    Gradients,
    Op,
    Spec,
    Wanted,
    on_first_use,
    reduced_shape,
    scale,
    untraced,
    with_axes,
)
from nbops._families.reduction import Reduction, cpu, reduction, shaped
from nbops._families.reduction.common.extrema import NANMAX, NANMIN
from nbops._families.reduction.common.products import NANPROD
from nbops._families.reduction.common.sums import NANMEAN, NANSTD, NANSUM, NANVAR
from nbops._families.reduction.task import Target, Task, work_dtype


def warn(message: str) -> None:
    """A RuntimeWarning from the line that called into nbops."""
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "nbops":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)


def _nan_op(
    function: Callable[..., Any],
    kernel: Reduction,
    adjoint: Callable[..., Any],
    warning: str = "",
    **fields: Any,
) -> Op:
    """The op that stands for NumPy's `function`."""
    name, on_flag = function.__name__, partial(warn, warning) if warning else None
    second_input = "initial" if name in UFUNCS else "mean"

    @lru_cache(maxsize=64)
    def task_for(given: np.dtype, dtype: np.dtype, ddof: float) -> Task:
        return Task(name, kernel, work_dtype(given), dtype, (ddof,) * len(kernel.parameters), on_flag)

    def on_cpu(x: np.ndarray, *second: Any, axes: Axes, keepdims: bool, **given: Any) -> Any:
        dtype, ddof = given.get("dtype", x.dtype), given.get("ddof", 0)
        is_covered = x.dtype.char in "fd" and dtype.char in "fd" and dtype.itemsize >= x.itemsize
        if second or "where" in given or not (is_covered and x.size and isinstance(ddof, numbers.Real)):
            return function(x, axes, keepdims=keepdims, **given, **dict(zip([second_input], second)))
        if not (kernel.needs_elements and cpu.numpy_keeps_up(x, axes)):
            return shaped(cpu.reduce(task_for(x.dtype, dtype, float(ddof)), (x,), axes), axes, keepdims)
        out = UFUNCS[name].reduce(x, axes, keepdims=keepdims)
        if np.count_nonzero(out != out):
            warn(warning)
        return out

    def dtype_for(x: Array, given: dict[str, Any]) -> np.dtype:
        options = {"dtype": given["dtype"]} if "dtype" in given else {}
        return function(np.ones((1, 1), x.dtype), 0, **options).dtype

    def run(target: Target, x: Array, *second: Any, axes: Axes, keepdims: bool, **given: Any) -> Any:
        task = task_for(x.dtype, dtype_for(x, given), float(given.get("ddof", 0)))
        return shaped(
            [skipping_nan(target, task, x, *second, axes=axes, where=given.get("where"))], axes, keepdims
        )

    def result(x: Array, *second: Any, axes: Axes, keepdims: bool, **given: Any) -> Spec:
        return Spec(reduced_shape(x.shape, axes, keepdims), dtype_for(x, given))

    def adjoint_where_kept(
        g: Array,
        out: Array,
        wanted: Wanted,
        x: Array,
        *second: Array,
        axes: Axes,
        keepdims: bool,
        **given: Any,
    ) -> Gradients:
        values = untraced(x)
        kept = (values == values) & given.get("where", True)
        out = out if "reads" in fields else with_axes(out, x.shape, axes)
        gradient, *rest = adjoint(
            with_axes(g, x.shape, axes), out, x, kept, axes, given.get("ddof", 0), *second
        )
        return (np.where(kept, gradient, 0), *rest)

    fields |= {
        "cpu": on_cpu,
        "result": result,
        "njit": on_first_use(f"{__package__}._njit:skipping_nan", name),
    }
    return reduction(name, "a(axes) -> ()", kernel, adjoint_where_kept, run=run, **fields)


def _count(mask: Array, axes: Axes) -> Array:
    return np.sum(mask, axes, keepdims=True)


def _divide(g: Array, count: Array) -> Array:
    return (g / count).astype(g.dtype)


def _sum_adjoint(
    g: Array, out: Array, x: Array, kept: Array, axes: Axes, ddof: float, *initial: Array
) -> Gradients:
    return (g,) * (1 + len(initial))


def _mean_adjoint(g: Array, out: Array, x: Array, kept: Array, axes: Axes, ddof: float) -> Gradients:
    return (_divide(g, np.maximum(_count(kept, axes), 1)),)


def _variance_adjoint(
    g: Array, out: Array, x: Array, kept: Array, axes: Axes, ddof: float, *mean: Array
) -> Gradients:
    count = _count(kept, axes)
    deviation = np.where(kept, x - mean[0] if mean else x, 0)
    # The second round takes out what the rounding of the mean has left.
    for _ in range(0 if mean else 2):
        total = nansum(deviation, axes=axes, keepdims=True, dtype=np.promote_types(x.dtype, "f8"))
        deviation = np.where(kept, deviation - _divide(total, np.maximum(count, 1)), 0)
    slope = np.conj(deviation) if deviation.dtype.kind == "c" else deviation
    gradient = scale(scale(g, np.where(count > ddof, 2 / (count - ddof), np.nan)), slope)
    return (gradient, -np.where(kept, gradient, 0)) if mean else (gradient,)


def _deviation_adjoint(
    g: Array, out: Array, x: Array, kept: Array, axes: Axes, ddof: float, *mean: Array
) -> Gradients:
    if not is_in_range(variance := untraced(out) ** 2).all() and may_leave_range(x, variance):
        # The gradient does not depend on the scale of a slice, and the squares are safe at a scale of 1.
        x = np.where(kept, x, np.nan)
        unit = unit_of(x, axes, keepdims=True)
        x, *mean = (y / unit for y in (x, *mean))  # type: ignore[assignment]
        is_defined = ~np.isnan(out)
        out = np.where(
            is_defined, nanstd(np.where(is_defined, x, 0), *mean, axes=axes, keepdims=True, ddof=ddof), out
        )
    # Equal elements are a kink, as 0 is for abs, and get 0 as it does.
    is_flat = untraced(out) == 0
    by_variance = scale(g, np.where(is_flat, 0, np.float64(0.5) / np.where(is_flat, 1, out)))
    return _variance_adjoint(by_variance, out, x, kept, axes, ddof, *mean)


def _extremum_adjoint(
    g: Array, out: Array, x: Array, kept: Array, axes: Axes, ddof: float, *initial: Array
) -> Gradients:
    chosen = [kept & (x == out), *(y == out for y in initial)]
    share = _divide(g, np.maximum(sum(chosen[1:], _count(chosen[0], axes)), 1))
    return tuple(np.where(mask, share, 0) for mask in chosen)


def _product_adjoint(
    g: Array, out: Array, x: Array, kept: Array, axes: Axes, ddof: float, *initial: Array
) -> Gradients:
    factors = np.where(kept, x, 1)
    (gradient,) = prod_adjoint(scale(g, initial[0]) if initial else g, out, (True,), factors, axis=axes)
    return (gradient, scale(g, nanprod(factors, axes=axes, keepdims=True))) if initial else (gradient,)


EMPTY_MEAN = "Mean of empty slice"
_NO_FREEDOM, _ALL_NAN = "Degrees of freedom <= 0 for slice.", "All-NaN slice encountered"

nansum = _nan_op(np.nansum, NANSUM, _sum_adjoint, reads="inputs")
nanprod = _nan_op(np.nanprod, NANPROD, _product_adjoint, reads="inputs")
nanmean = _nan_op(np.nanmean, NANMEAN, _mean_adjoint, EMPTY_MEAN, reads="inputs")
nanvar = _nan_op(np.nanvar, NANVAR, _variance_adjoint, _NO_FREEDOM, reads="inputs")
nanstd = _nan_op(np.nanstd, NANSTD, _deviation_adjoint, _NO_FREEDOM, kink="cone")
nanmin = _nan_op(np.nanmin, NANMIN, _extremum_adjoint, _ALL_NAN, kink="minimum")
nanmax = _nan_op(np.nanmax, NANMAX, _extremum_adjoint, _ALL_NAN, kink="maximum")
