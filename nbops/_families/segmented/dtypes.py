"""The dtypes of results, and what becomes of data for which there is no kernel."""

import numpy as np

from nbops._core import Array, kernel_input, native
from nbops._families.reduction.common.extrema import MAXIMUM, MINIMUM
from nbops._families.reduction.common.products import PLAIN_PRODUCT
from nbops._families.reduction.common.sums import MEAN, SUM
from nbops._families.reduction.task import FLOAT64, widest

#: For dtypes such as longdouble and timedelta64, NumPy does the work. A mean then divides.
UFUNCS = {SUM: np.add, MEAN: np.add, PLAIN_PRODUCT: np.multiply, MINIMUM: np.minimum, MAXIMUM: np.maximum}


def is_real(dtype: np.dtype) -> bool:
    """Whether these are real numbers that kernels can read."""
    return dtype.char in "dfe" or dtype.kind in "biu"


def sum_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype of NumPy's sum or product."""
    return widest(dtype) if dtype.kind in "biu" else native(dtype)


def mean_dtype(dtype: np.dtype) -> np.dtype:
    return FLOAT64 if dtype.kind in "biu" else native(dtype)


def identity(ufunc: np.ufunc, dtype: np.dtype) -> float | str:
    """What one of `UFUNCS` makes of no items."""
    if ufunc.identity is not None:
        return ufunc.identity
    return "NaT" if dtype.kind in "mM" else np.inf if ufunc is np.minimum else -np.inf


def rounded(x: Array, dtype: np.dtype) -> Array:
    if x.dtype == dtype:
        return x
    with np.errstate(over="ignore", under="ignore"):
        return x.astype(dtype)


def as_real_pairs(x: Array) -> Array:
    """Complex numbers with their two parts on a new last axis."""
    flat = kernel_input(x) if type(x) is np.ndarray else x.astype(x.dtype, "C", copy=False)
    return flat.reshape(-1).view(x.dtype.char.lower()).reshape(*x.shape, 2)


def from_real_pairs(pairs: Array) -> Array:
    return pairs.reshape(-1).view(pairs.dtype.char.upper()).reshape(pairs.shape[:-1])
