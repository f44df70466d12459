"""Values gathered into a row for each distinct key."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import is_device_array, on_first_use, portable, untraced
from nbops.ragged._ragged import Ragged, as_items, nest
from nbops.ragged._rows import INT64, grouped, most
from nbops.ragged._take import take

_ranks_on_gpu = on_first_use("nbops.ragged._cuda.order:ranks")


@portable
def group_by(values: Any, keys: ArrayLike) -> tuple[np.ndarray, Ragged]:
    """Gather values into a row for each distinct key.

    Parameters
    ----------
    values
        Ragged or dense, with an item for each key.
    keys
        Of any dtype that sorts; NaNs form one group. Each row of 2-D keys is one key.

    Returns
    -------
    unique_keys : ndarray
        Sorted.
    groups : Ragged
        For each of those, its values in their original order.

    Raises
    ------
    ValueError
        If there are not as many keys as values.

    Examples
    --------
    >>> keys, groups = group_by([1, 2, 3], ["b", "a", "b"])
    >>> keys.tolist(), groups.to_list()
    (['a', 'b'], [[2], [1, 3]])
    """
    items, labels = as_items(values, "values"), untraced(as_items(keys, "keys"))
    labels = labels if is_device_array(labels) else np.asarray(labels)
    if len(labels) != len(items):
        raise ValueError(f"there are {len(labels)} keys, but {len(items)} values")
    ranks = _ranks(labels)
    order, rows = grouped(ranks, most(ranks, -1) + 1)
    return labels[order[rows.starts]], nest(take(items, order), rows)


def _ranks(keys: np.ndarray) -> np.ndarray:
    """Each key's place among the distinct ones. `np.unique` parts equal keys at a NaN in a row or object."""
    if is_device_array(keys):
        return _ranks_on_gpu(keys)
    if keys.ndim > 1:
        table = keys.reshape(len(keys), math.prod(keys.shape[1:]))
        ranks = np.empty(table.shape, INT64)
        for column, out in zip(table.T, ranks.T):
            out[:] = _ranks(column)
        return np.unique(ranks, return_inverse=True, axis=0)[1].reshape(-1)
    if keys.dtype != object or (present := keys == keys).all():
        return np.unique(keys, return_inverse=True)[1]
    known = _ranks(keys[present])
    with_nan = np.full(len(keys), known.max(initial=-1) + 1)
    with_nan[present] = known
    return with_nan
