"""Values gathered into a row for each distinct key."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, as_exact_array, is_device_array, portable, untraced
from nbops.indexing._ranks import ranks
from nbops.ragged._indexing.take import take
from nbops.ragged._ragged import Ragged, as_items, nest
from nbops.ragged._rows import greatest, grouped


@portable(None)
def group_by(values: Any, keys: ArrayLike) -> tuple[np.ndarray, Ragged]:
    """Gather values into a row for each distinct key.

    Parameters
    ----------
    values
        Ragged or dense, with an item for each key.
    keys
        Of any dtype that sorts; missing keys form one group, the last. Each row of 2-D keys is one key.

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
    items, labels = as_items(values, "values"), _as_keys(keys)
    if len(labels) != len(items):
        raise ValueError(f"there are {len(labels)} keys, but {len(items)} values")
    places = ranks(labels)
    order, rows = grouped(places, greatest(places, -1) + 1)
    return labels[order[rows.starts]], nest(take(items, order), rows)


def _as_keys(keys: Any) -> Array:
    """An array in which distinct keys are still distinct."""
    labels = untraced(as_items(as_exact_array(keys, "keys"), "keys"))
    if is_device_array(labels):
        return labels
    labels = np.asarray(labels)
    if labels.dtype.kind in "SU" and isinstance(keys, list | tuple):  # NumPy writes 1 as "1" beside a string
        given = np.array(keys, object)
        if len(set(given.flat)) > len(set(labels.ravel().tolist())):
            return given
    return labels
