"""The reductions that skip NaN, on a GPU. The kernels take real floats, and the rest is brought to that."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._array._cuda.sums import add_up, from_parts, real_parts
from nbops._core import OPS, Axes, on_host, shape_of
from nbops._families.reduction.cpu import Pass
from nbops._families.reduction.cuda import accumulate
from nbops._gpu import DeviceArray, on_device

_FLOAT64 = np.dtype(np.float64)
# How each reduction that takes an initial value combines two.
_UFUNCS = {"nansum": np.add, "nanprod": np.multiply, "nanmin": np.fmin, "nanmax": np.fmax}
_PLAIN: dict[str, Any] = {"nansum": np.sum, "nanprod": np.prod, "nanmin": np.min, "nanmax": np.max}


def reduce(
    name: str,
    passes: Callable[..., tuple[Pass, ...]],
    x: Any,
    *second: Any,
    axes: Axes,
    keepdims: bool,
    **given: Any,
) -> tuple[DeviceArray, Any]:
    """The result, and whether a slice is one to warn about. `second` is an initial value or a mean."""
    shape, dtype = OPS[name].result(x, axes=axes, keepdims=keepdims, **given)  # type: ignore[misc]
    where, ddof = given.pop("where", None), float(given.get("ddof", 0))
    if where is not None:
        _check_mask(name, where, bool(second))
        where = np.broadcast_to(on_device(where), x.shape)
    initial = [_as_initial(y, dtype) for y in second if name in _UFUNCS]
    if x.size == 0:
        # There is no data, so the host says what that gives, warns of or raises.
        return on_device(
            OPS[name].cpu(np.empty(x.shape, x.dtype), *initial, axes=axes, keepdims=keepdims, **given)
        ), False
    x = on_device(x)
    flagged: Any = False
    if dtype.kind in "biu" or (name == "nanprod" and x.dtype.kind == "c"):
        out = _by_cupy(name, x, where, axes, dtype, *initial)
    elif second and not initial:
        out, flagged = _about(second[0], x, where, axes, ddof, root=name == "nanstd")
    elif x.dtype.kind == "c":
        out, flagged = _of_complex(name, passes(ddof), x, where, axes)
    else:
        x = (
            x
            if where is None
            else np.where(where, x, x.dtype.type(np.nan) if x.dtype.kind == "f" else np.nan)
        )
        out, _, flagged = accumulate(passes(ddof), x, axes, dtype)
    if initial:
        out = _UFUNCS[name](out, initial[0])
        flagged = name in ("nanmin", "nanmax") and np.isnan(initial[0]) and flagged
    return out.reshape(shape).astype(dtype, copy=False), flagged


def _check_mask(name: str, where: Any, has_initial: bool) -> None:
    if where.dtype != bool:
        raise TypeError(f"where must hold booleans, not {where.dtype}")
    if name in ("nanmin", "nanmax") and not has_initial:
        raise ValueError(f"{name} has no identity, so with a where mask it needs initial")


def _as_initial(initial: Any, dtype: np.dtype) -> np.generic:
    if shape_of(initial):
        raise ValueError(f"initial must be a scalar, not of shape {initial.shape}")
    return dtype.type(on_host(initial))


def _kept(x: Any, where: Any) -> Any:
    return x == x if where is None else (x == x) & where


def _by_cupy(name: str, x: Any, where: Any, axes: Axes, dtype: np.dtype, *initial: Any) -> Any:
    """Integers are exact in any order, and a complex product has no better way."""
    if name not in _PLAIN:
        raise NotImplementedError(f"on a GPU, {name} cannot work in the dtype {dtype}")
    identity = _UFUNCS[name].identity
    if where is not None or x.dtype.kind in "fc":
        x = np.where(_kept(x, where), x, x.dtype.type(initial[0] if identity is None else identity))
    if identity is None:
        return _PLAIN[name](x, axes, keepdims=True)
    return _PLAIN[name](x, axes, dtype, keepdims=True)


def _about(mean: Any, x: Any, where: Any, axes: Axes, ddof: float, root: bool) -> tuple[Any, Any]:
    kept, deviation = _kept(x, where), x.astype(np.promote_types(x.dtype, _FLOAT64)) - mean
    if deviation.shape != x.shape:
        raise ValueError(f"mean has shape {mean.shape}, which does not broadcast to that of a, {x.shape}")
    freedom = kept.sum(axes, keepdims=True) - ddof
    variance = np.where(freedom > 0, add_up(np.where(kept, abs(deviation) ** 2, 0), axes) / freedom, np.nan)
    return np.sqrt(variance) if root else variance, (freedom <= 0).any()


def _of_complex(name: str, passes: tuple[Pass, ...], x: Any, where: Any, axes: Axes) -> tuple[Any, Any]:
    if name in ("nanmin", "nanmax"):
        raise NotImplementedError(f"on a GPU, {name} takes no complex numbers")
    parts = real_parts(np.where(_kept(x, where), x, x.dtype.type(complex(np.nan, np.nan))))
    out, _, flagged = accumulate(passes, parts, axes, _FLOAT64)
    if name in ("nansum", "nanmean"):
        return from_parts(out), flagged
    return (np.add if name == "nanvar" else np.hypot)(out[..., 0], out[..., 1]), flagged
