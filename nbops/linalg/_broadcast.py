"""Broadcasting of batch axes alone."""

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, batch_shape, on_device_of, portable
from nbops.linalg._dense.checks import as_matrix


@portable("*matrices(m,n) -> (m,n)")
def broadcast_batch(*matrices: ArrayLike) -> tuple[Array, ...]:
    """The matrices with their batch axes broadcast; the last two axes stay as they are.

    Parameters
    ----------
    *matrices : (..., m, n) array_like
        Each may have its own m and n.

    Returns
    -------
    tuple of ndarray
        Read-only views.

    Raises
    ------
    ValueError
        If the batch axes do not broadcast.

    Examples
    --------
    >>> a, b = broadcast_batch(np.ones((2, 3, 1, 4, 4)), np.ones((1, 3, 2, 5, 5)))
    >>> a.shape, b.shape
    ((2, 3, 2, 4, 4), (2, 3, 2, 5, 5))
    """
    arrays = [as_matrix("broadcast_batch", x, f"matrices[{i}]", square=False) for i, x in enumerate(matrices)]
    batch = batch_shape("broadcast_batch", [x.shape for x in arrays], [2] * len(arrays))
    return tuple(np.broadcast_to(on_device_of(x, *arrays), batch + x.shape[-2:]) for x in arrays)
