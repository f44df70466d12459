"""The order of keys that NumPy does not sort reliably: objects, rows and records, with missing values."""

import math
import sys

import numpy as np


def ranks(keys: np.ndarray) -> np.ndarray:
    """Each key's place among the distinct ones, where a key is a row of `keys`. Missing keys share the last.

    `np.unique` parts equal keys at a NaN in a row, a record or an object, and gives a missing string the
    place of another. Numbers may lie on a GPU.
    """
    if keys.ndim > 1 or keys.dtype.names:
        table = keys.reshape(len(keys), math.prod(keys.shape[1:]))
        places, bounds = np.zeros_like(keys, np.intp, shape=len(keys)), (len(keys) or 1,) * 2
        for column in [table[name] for name in keys.dtype.names] if keys.dtype.names else table.T:
            places = ranks(np.ravel_multi_index((places, ranks(column)), bounds))
        return places
    if keys.dtype != object and not hasattr(keys.dtype, "na_object"):
        return np.unique(keys, return_inverse=True)[1]
    present = _are_present(keys.astype(object, copy=False))
    distinct, known = np.unique(keys[present], return_inverse=True)
    places = np.full(len(keys), len(distinct))
    places[present] = known
    return places


def sortable(x: np.ndarray) -> np.ndarray:
    """An array that sorts as `x` should. One NaN among objects would spoil the order of the others."""
    return ranks(x.ravel()).reshape(x.shape) if x.dtype == object and not _are_present(x).all() else x


def _are_present(objects: np.ndarray) -> np.ndarray:
    """False at None, NaN, NaT and pandas' NA, which has no truth value."""
    na = getattr(sys.modules.get("pandas"), "NA", None)
    present = [x is not None and x is not na and x == x for x in objects.ravel().tolist()]
    return np.array(present, bool).reshape(objects.shape)
