"""The methods of a distribution whose values are vectors."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, Shape, as_array, on_device_of, takes
from nbops.distributions._arrays import as_float64
from nbops.distributions._base import Distribution, as_result, for_promotion
from nbops.distributions._ragged import takes_ragged


class Multivariate(Distribution):
    """The last axis of a value, a draw, a mean or a variance has the entries."""

    _DISCRETE = False
    _PARAMETER_AXES = _VALUE_AXES = 1
    #: The number of entries.
    _length: int
    _mean: Callable[..., Array]
    _variance: Callable[..., Array]
    _entropy: Callable[..., Array]

    @takes("-> (n)")
    @takes_ragged
    def mean(self) -> Array:
        """The mean of each entry, of shape `batch_shape + (n,)`."""
        return self._moment(self._mean, self._length)

    @takes("-> (n)")
    @takes_ragged
    def variance(self) -> Array:
        """The variance of each entry, of shape `batch_shape + (n,)`."""
        return self._moment(self._variance, self._length)

    @takes_ragged
    def entropy(self) -> Array:
        """The entropy of each distribution in the batch, in nats."""
        return self._moment(self._entropy)

    @takes("key(...) -> (n)")
    def sample(self, key: Any, shape: int | Shape = ()) -> Array:
        """Independent draws, which are differentiable in the parameters.

        Parameters
        ----------
        key
            A key from `nbops.random`, or a `numpy.random.Generator`.
        shape
            The axes that go before the batch's.

        Returns
        -------
        ndarray
            Of shape `shape + batch_shape + (n,)`.

        Raises
        ------
        ValueError
            If a parameter is outside its domain, whatever `validate_args` says.
        """
        return super().sample(key, shape)

    def _moment(self, method: Callable[[], Array], *entries: int) -> Array:
        with np.errstate(all="ignore"):
            result = method()
            zeros = on_device_of(np.broadcast_to(0.0, self._batch_shape + entries), result)
            return as_result(result + zeros, self._result_dtype([]))

    def _vectors(self, given: ArrayLike, name: str) -> Array:
        x = as_array(given, name)
        if x.shape[-1:] != (self._length,):
            raise ValueError(
                f"{type(self).__name__} needs {name} of shape (..., {self._length}), not {x.shape}"
            )
        return x

    def _value(self, given: ArrayLike, **batches: Shape) -> tuple[Array, np.dtype]:
        """A method's argument in float64, and the dtype of its result."""
        x = self._vectors(given, "value")
        dtype = self._result_dtype(
            for_promotion(x, "value", False), **{"a batch of values": x.shape[:-1]}, **batches
        )
        return as_float64(x), dtype
