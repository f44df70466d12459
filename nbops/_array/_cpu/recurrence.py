"""The first-order linear recurrence behind the adjoint of a cumulative product."""

import numpy as np

from nbops._backend import kernel


@kernel
def recur(start: int, stop: int, factors: np.ndarray, terms: np.ndarray, out: np.ndarray) -> None:
    for row in range(start, stop):
        for i in range(out.shape[1]):
            # What is carried is a cotangent, so its zero beats an infinite factor.
            carries = i > 0 and out[row, i - 1] != 0
            out[row, i] = terms[row, i] + factors[row, i] * out[row, i - 1] if carries else terms[row, i]
