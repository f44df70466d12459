"""Without x64, JAX has 32 bits. A float is rounded, as all of JAX's are, but an integer must not wrap."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from nbops._core import Array


def narrowed(x: Array, dtype: np.dtype, what: Any, exact: bool = False) -> Array:
    if x.dtype == dtype:
        return x
    with np.errstate(over="ignore"):
        narrow = x.astype(dtype)
    if (exact or x.dtype.kind in "iu") and (changed := (narrow != x) & (x == x)).any():
        raise ValueError(
            f"{what} holds {np.extract(changed, x)[0]}, which {dtype} cannot; set jax_enable_x64"
        )
    return narrow


def results_of(program: Any, dtypes: Sequence[np.dtype], *operands: Array) -> tuple[Array, ...]:
    """A program's results in these dtypes, or if there are none in those that JAX has."""
    results = [y if hasattr(y, "dtype") else np.asarray(y) for y in program(*operands)]
    dtypes = dtypes or [jax.dtypes.canonicalize_dtype(y.dtype) for y in results]
    return tuple(
        y if y.dtype == dtype else narrowed(y, dtype, f"the result of {program}", program.plan.is_exact)
        for y, dtype in zip(results, dtypes, strict=True)
    )
