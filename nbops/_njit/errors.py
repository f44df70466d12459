"""Exceptions for kernels to raise, as in `raise BadValue("n is {}", n)`.

Python puts them into words when they reach it, since formatting a string would take Numba seconds to
compile. What the user catches is the plain `ValueError` or the like. Pass a shape as a copy.
"""

from typing import Any

import numpy as np


def _worded(template: str, values: tuple[Any, ...]) -> str:
    return template.format(*(tuple(x.tolist()) if isinstance(x, np.ndarray) else x for x in values))


class BadValue(Exception):
    def __new__(cls, template: str, *values: Any) -> Any:
        return ValueError(_worded(template, values))


class BadIndex(Exception):
    def __new__(cls, template: str, *values: Any) -> Any:
        return IndexError(_worded(template, values))
