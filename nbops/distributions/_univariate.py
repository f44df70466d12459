"""The methods of a distribution whose values are numbers."""

import abc
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, as_operand, shape_of, untraced
from nbops.distributions._arrays import Mask, anywhere, as_float64
from nbops.distributions._base import Distribution, as_result, check_count, for_promotion
from nbops.distributions._domains import NUMBER, PROBABILITY, Domain, require
from nbops.distributions._ragged import takes_ragged


class Univariate(Distribution):
    """Each public method checks its arguments, and hands a private one to `_call`.

    The private methods take the values, if there are any, and then the parameters in the order in which they
    were given to `__init__`.
    """

    @takes_ragged
    def log_prob(self, value: ArrayLike) -> Array:
        """The log of the probability, or of the density, at `value`.

        Parameters
        ----------
        value
            Broadcasts against the batch.

        Returns
        -------
        ndarray or scalar
            -inf outside the support.
        """
        return self._at_value(self._log_prob, value)

    @takes_ragged
    def prob(self, value: ArrayLike) -> Array:
        """The probability, or the density, at `value`.

        Parameters
        ----------
        value
            Broadcasts against the batch.

        Returns
        -------
        ndarray or scalar
            0 outside the support.
        """
        return self._at_value(self._prob, value)

    @takes_ragged
    def cdf(self, value: ArrayLike) -> Array:
        """P(X ≤ value).

        Parameters
        ----------
        value
            Broadcasts against the batch.

        Returns
        -------
        ndarray or scalar
            0 below the support, and 1 above it.
        """
        return self._at_value(self._tail, value, upper=False, log=False)

    @takes_ragged
    def sf(self, value: ArrayLike) -> Array:
        """P(X > value), with the digits that `1 - cdf(value)` loses.

        Parameters
        ----------
        value
            Broadcasts against the batch.

        Returns
        -------
        ndarray or scalar
            1 below the support, and 0 above it.
        """
        return self._at_value(self._tail, value, upper=True, log=False)

    @takes_ragged
    def log_cdf(self, value: ArrayLike) -> Array:
        """log P(X ≤ value), also where the probability underflows.

        Parameters
        ----------
        value
            Broadcasts against the batch.

        Returns
        -------
        ndarray or scalar
            -inf below the support, and 0 above it.
        """
        return self._at_value(self._tail, value, upper=False, log=True)

    @takes_ragged
    def log_sf(self, value: ArrayLike) -> Array:
        """log P(X > value), also where the probability underflows. "c or more" is `log_sf(c - 1)`.

        Parameters
        ----------
        value
            Broadcasts against the batch.

        Returns
        -------
        ndarray or scalar
            0 below the support, and -inf above it.
        """
        return self._at_value(self._tail, value, upper=True, log=True)

    @takes_ragged
    def log_prob_between(self, low: ArrayLike, high: ArrayLike) -> Array:
        """log P(low < X ≤ high), also for an interval that is narrow, or far out in a tail.

        Parameters
        ----------
        low, high
            Broadcast against the batch. They may be infinite, so one call serves for observations that are
            censored to the left, to the right and to an interval.

        Returns
        -------
        ndarray or scalar
            -inf for an empty interval. NaN between integers beyond 2⁵³ whose distance float64 would change.
        """
        ends = {"low": as_operand(low, "low"), "high": as_operand(high, "high")}
        promoted = [x for name, end in ends.items() for x in for_promotion(end, name, self._DISCRETE)]
        dtype = self._result_dtype(promoted, **{name: shape_of(end) for name, end in ends.items()})
        if self._validate_args:
            require(ends["low"] <= ends["high"], ends["low"], "low", "at most high")
        arguments = ((untraced(end) if self._DISCRETE else end, NUMBER) for end in ends.values())
        result = self._evaluate(self._between, dtype, *arguments)
        if not anywhere(is_lost := _loses_width(*ends.values())):
            return result
        return as_result(result * np.where(is_lost, np.nan, 1), dtype)

    @takes_ragged
    def quantile(self, p: ArrayLike) -> Array:
        """The least value whose `cdf` reaches `p`.

        Parameters
        ----------
        p
            Probabilities, which broadcast against the batch.

        Returns
        -------
        ndarray or scalar
            Floats, also for counts. 0 and 1 give the ends of the support.
        """
        level = as_operand(p, "p")
        dtype = self._result_dtype(for_promotion(level, "p", False), p=shape_of(level))
        if self._validate_args:
            require(PROBABILITY.contains(level), level, "p", PROBABILITY.description)
        return self._evaluate(self._quantile, dtype, (level, PROBABILITY), precision=dtype)

    @takes_ragged
    def mean(self) -> Array:
        """The mean of each distribution in the batch."""
        return self._evaluate(self._mean, self._result_dtype([]))

    @takes_ragged
    def variance(self) -> Array:
        """The variance of each distribution in the batch."""
        return self._evaluate(self._variance, self._result_dtype([]))

    @takes_ragged
    def entropy(self) -> Array:
        """The entropy of each distribution in the batch, in nats."""
        return self._evaluate(self._entropy, self._result_dtype([]))

    def _at_value(self, method: Callable[..., Array], value: ArrayLike, **options: Any) -> Array:
        x, dtype = self._value(value)
        return self._evaluate(method, dtype, (x, NUMBER), **options)

    def _value(self, given: ArrayLike, past_the_end: int = 0) -> tuple[Array, np.dtype]:
        """A method's argument, checked, and the dtype of its result."""
        value = as_operand(given, "value")
        dtype = self._result_dtype(for_promotion(value, "value", self._DISCRETE), value=shape_of(value))
        value = untraced(value) if self._DISCRETE else value
        if self._validate_args:
            if self._DISCRETE:
                check_count(value, "value")
            low, high = self._support(*self._plain_parameters())
            ends = (
                f", from {low:g} to {high + past_the_end:.17g}" if np.ndim(low) == np.ndim(high) == 0 else ""
            )
            x = as_float64(untraced(value))
            require((x >= low) & (x <= high + past_the_end), value, "value", "in the support" + ends)
        return value, dtype

    def _evaluate(
        self, method: Callable[..., Array], dtype: np.dtype, *arguments: tuple[Array, Domain], **options: Any
    ) -> Array:
        with np.errstate(all="ignore"):
            return as_result(self._call(method, *arguments, **options), dtype)

    @abc.abstractmethod
    def _call(self, method: Callable[..., Array], *arguments: tuple[Array, Domain], **options: Any) -> Array:
        """Call a private method with the arguments and the parameters, and give its result the full shape."""

    _support: Callable[..., tuple[Any, Any]]
    _log_prob: Callable[..., Array]
    _prob: Callable[..., Array]
    _tail: Callable[..., Array]
    _between: Callable[..., Array]
    _quantile: Callable[..., Array]
    _mean: Callable[..., Array]
    _variance: Callable[..., Array]
    _entropy: Callable[..., Array]


def _loses_width(low: Any, high: Any) -> Mask:
    """Whether rounding two integers to float64 changes the distance between them by more than 1e-9 of it."""
    if not all(type(x) is int or (hasattr(x, "dtype") and x.dtype.kind in "iu") for x in (low, high)):
        return False
    if not anywhere(is_huge := (low >= 2**52) | (low <= -(2**52))):
        return False
    width = as_float64(high) - as_float64(low)
    if not anywhere(is_close := is_huge & (low < high) & (width < 2.0**50)):
        return False
    return is_close & (abs(as_float64(high - low) - width) > 1e-9 * width)
