"""`logaddexp.reduce` of a traced array is `special.logsumexp`, which the other NumPy rules cannot import."""

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.protocols import DType
from nbops._core import Array, Axis, as_array, implements, reduction_axes
from nbops.special import logsumexp


@implements(np.logaddexp.reduce)
def logaddexp_reduce(
    array: ArrayLike,
    axis: Axis = 0,
    dtype: DType = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike = True,
) -> Array:
    x = as_array(array, "array")
    axes = reduction_axes(axis, x.ndim)
    x = x.astype(np.logaddexp.reduce(np.zeros(0, x.dtype), dtype=dtype).dtype, copy=False)
    if where is not True:
        x = np.where(np.broadcast_to(where, x.shape), x, -np.inf)
    total = logsumexp(x, axes, keepdims=keepdims) if axes else np.positive(x)
    return total if initial is None else np.logaddexp(total, as_array(initial, "initial").astype(x.dtype))
