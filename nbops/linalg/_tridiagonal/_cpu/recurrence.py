"""A linear recurrence of the second order."""

import numpy as np

from nbops._backend import kernel, locate


@kernel
def recur(start: int, stop: int, arrays: tuple, steps: tuple, out: np.ndarray) -> None:
    """x[i] = near[i] x[i - 1] + far[i] x[i - 2] + b[i], where `arrays` are b, near and far."""
    b, near, far = arrays
    for member in range(start, stop):
        i_b, i_near, i_far = locate(steps[0], member), locate(steps[1], member), locate(steps[2], member)
        x = before = out.dtype.type(0)
        for i in range(out.shape[1]):
            x, before = near[i_near, i] * x + (far[i_far, i] * before + b[i_b, i]), x
            out[member, i] = x
