"""Tridiagonal elimination on a GPU, a thread to a system: one column of one member's right side."""

import math
from typing import Any

import numpy as np

from nbops._core import Array, Spec
from nbops._gpu import DeviceArray, empty, kernel, members
from nbops._gpu.threads import divided, first_item, item_step, locate
from nbops.linalg._tridiagonal.unbounded import solve_unbounded


def eliminate(
    b: Array, lower: Array, diag: Array, upper: Array, spec: Spec, pivots: bool = False
) -> tuple[DeviceArray, Any]:
    """The solution, or with `pivots` those, negated where rows were exchanged; and the singular members."""
    batch, (n, k), dtype = spec.shape[:-2], spec.shape[-2:], spec.dtype
    bands, count = tuple(members(x, 1, batch, dtype) for x in (lower, diag, upper)), math.prod(batch)
    # Neighbouring threads have neighbouring elements of the scratch arrays.
    x = empty((count, n, k), dtype)
    u = empty((4, n, count * k), dtype)
    powers = empty((n, count * k), np.int64)
    _solve_each.over(count * k, bands, members(b, 2, batch, dtype), x, u, powers)
    signed = u[3, :, ::k].T.reshape(*batch, n)
    return signed[..., None] if pivots else x.reshape(spec.shape), ~signed.all(axis=-1)


@kernel()
def _solve_each(bands: Any, sides: Any, x: Any, u: Any, powers: Any) -> None:
    (lower, lower_steps), (diag, diag_steps), (upper, upper_steps) = bands
    for system in range(first_item(), powers.shape[1], item_step()):
        i, column = divided(system, x.shape[2])
        own = lower[locate(lower_steps, i)], diag[locate(diag_steps, i)], upper[locate(upper_steps, i)]
        b = sides[0][locate(sides[1], i), :, column]
        solve_unbounded(own, b, x[i, :, column], u[:, :, system], powers[:, system])
