"""What Gamma and Exponential share: a unit that is given as a rate or as a scale."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, as_operand
from nbops._core.bridge import library_of
from nbops.distributions._domains import SHAPE, one_of
from nbops.distributions._factors import Factor
from nbops.distributions._scalar import Continuous


class WaitingTime(Continuous):
    # In the range of a shape, each of the two has a finite reciprocal.
    _DOMAINS: ClassVar = {"a": SHAPE, "rate": SHAPE, "scale": SHAPE}
    _SUPPORT = 0.0, np.inf

    def __init__(
        self, validate_args: bool, rate: ArrayLike | None, scale: ArrayLike | None, **others: ArrayLike
    ) -> None:
        self._from_rate = rate is not None
        super().__init__(validate_args, **others, **one_of(type(self).__name__, rate=rate, scale=scale))

    @property
    def rate(self) -> Array:
        """1 / scale."""
        return self._parameters["rate"] if self._from_rate else _reciprocal(self._parameters["scale"])

    @property
    def scale(self) -> Array:
        """1 / rate."""
        return _reciprocal(self._parameters["rate"]) if self._from_rate else self._parameters["scale"]

    def _given(self, name: str) -> Any:
        """`a` has no part in the shape of the unit, so its other form is found without the instance."""
        other = super()._given({"rate": "scale", "scale": "rate"}.get(name, ""))
        if other is None:
            return super()._given(name)
        return 1 / other if library_of(other) else _reciprocal(as_operand(other, name))

    def _factors(self) -> list[Factor]:
        def slope(x: Array, *parameters: Array) -> Array:
            return -x if self._from_rate else x / parameters[-1] / parameters[-1]

        return [Factor(-1, lambda low, high, *given: self._standardised(high, given[-1]), slope)]

    def _as_rate(self, unit: Array) -> Array:
        return unit if self._from_rate else 1 / unit

    def _as_scale(self, unit: Array) -> Array:
        return 1 / unit if self._from_rate else unit

    def _standardised(self, x: Array, unit: Array) -> Array:
        return x * unit if self._from_rate else x / unit

    def _scaled(self, m: Array, unit: Array) -> Array:
        return m / unit if self._from_rate else m * unit


def _reciprocal(x: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.divide(1, x) if type(x) in (int, float) else 1 / x
