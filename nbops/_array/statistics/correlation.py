"""Covariance and correlation matrices."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.cotangent import with_value
from nbops._array.math.arithmetic import conjugated
from nbops._array.protocols import DType
from nbops._core import Array, as_array, implements, untraced


def _as_variables(x: ArrayLike, name: str) -> Array:
    x = as_array(x, name)
    if x.ndim > 2:
        raise ValueError(f"{name} must have at most 2 axes, not the shape {x.shape}")
    return x


class _WrongShape(ValueError, RuntimeError):
    """NumPy raises the second for weights, and nbops the first for any wrong shape."""


def _as_weights(weights: ArrayLike, name: str, count: int) -> Array:
    weights = as_array(weights, name).astype(float, copy=False)
    if name == "fweights" and not (weights == np.rint(weights)).all():
        raise TypeError("fweights must be whole numbers")
    if weights.shape != (count,):
        raise _WrongShape(f"{name} must have the shape ({count},), not {weights.shape}")
    if (weights < 0).any():
        raise ValueError(f"{name} must not be negative")
    return weights


@implements(np.cov)
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    *,
    dtype: DType = None,
) -> Array:
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"ddof must be a whole number, not {ddof}")
    ddof = int(not bias) if ddof is None else ddof
    m, y = _as_variables(m, "m"), None if y is None else _as_variables(y, "y")
    if dtype is None:
        dtype = np.result_type(m.dtype, float if y is None else y.dtype, float)
    x = np.atleast_2d(m if rowvar or m.ndim == 1 else m.T).astype(dtype, copy=False)
    if not len(x):
        return np.zeros_like(x, float, shape=(0, 0))
    if y is not None:
        y = np.atleast_2d(y).astype(dtype, copy=False)
        x = np.concatenate([x, y if rowvar or len(y) == 1 else y.T])
    count = x.shape[1]
    weights: Any = None if fweights is None else _as_weights(fweights, "fweights", count)
    if aweights is not None:
        aweights = _as_weights(aweights, "aweights", count)
        weights = aweights if weights is None else weights * aweights
    if weights is None:
        centre, freedom = np.mean(x, 1), np.float64(count - ddof)
    else:
        centre, total = np.average(x, 1, weights), weights.sum()
        freedom = total - (ddof if aweights is None else ddof * (weights * aweights).sum() / total)
    if freedom <= 0:
        warnings.warn("cov has no degrees of freedom left", RuntimeWarning, stacklevel=2)
        freedom = np.float64(0)
    deviations = (x - centre[:, None]).astype(dtype, copy=False)
    products = deviations @ conjugated(deviations if weights is None else deviations * weights).T
    return np.squeeze((products * (1 / freedom)).astype(products.dtype, copy=False))


@implements(np.corrcoef)
def corrcoef(x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, *, dtype: DType = None) -> Array:
    covariances = cov(x, y, rowvar, dtype=dtype)
    if not covariances.ndim:
        return covariances / covariances
    deviations = np.sqrt(np.diagonal(covariances).real)
    ratios = covariances / deviations[:, None] / deviations
    # NumPy clips what rounding took past ±1. That is no kink: the curvature at a perfect correlation stays.
    plain = untraced(ratios)
    clipped = np.clip(plain.real, -1, 1)
    return with_value(
        ratios, clipped + 1j * np.clip(plain.imag, -1, 1) if plain.dtype.kind == "c" else clipped
    )
