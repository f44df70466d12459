"""Exceptions for kernels to raise, as in `raise BadValue("n is {}", n)`.

Python puts them into words when they reach it, since formatting a string would take Numba seconds to
compile. What the user catches is the plain `ValueError` or the like. Pass a shape as a copy.
"""

from typing import Any

import numpy as np

from nbops.linalg._dense.checks import which_matrix


def _worded(template: str, values: tuple[Any, ...]) -> str:
    return template.format(*(tuple(x.tolist()) if isinstance(x, np.ndarray) else x for x in values))


class BadValue(Exception):
    def __new__(cls, template: str, *values: Any) -> Any:
        return ValueError(_worded(template, values))


class BadIndex(Exception):
    def __new__(cls, template: str, *values: Any) -> Any:
        return IndexError(_worded(template, values))


class BadMatrix(Exception):
    def __new__(cls, template: str, *values: Any) -> Any:
        return np.linalg.LinAlgError(_worded(template, values))


class Singular(Exception):
    def __new__(cls, member: int, batch: np.ndarray) -> Any:
        culprit = which_matrix(member, tuple(batch.tolist()))
        return np.linalg.LinAlgError(f"Singular matrix: {culprit} has a pivot that is exactly zero")
