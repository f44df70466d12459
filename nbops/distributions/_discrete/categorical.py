"""The categorical distribution."""

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import (
    Array,
    Shape,
    as_array,
    is_device_array,
    is_wrapper,
    on_device_of,
    shape_of,
    takes,
    unrepeated,
    untraced,
)
from nbops.distributions._arrays import (
    as_float64,
    detached_where,
    everywhere,
    masked_update,
    maybe_anywhere,
    recompute_where,
)
from nbops.distributions._base import Distribution, as_result
from nbops.distributions._discrete import class_ops as ops
from nbops.distributions._discrete import fused_class_ops  # noqa: F401  (it registers them)
from nbops.distributions._domains import NUMBER, PROBABILITY, Domain, one_of, require
from nbops.distributions._ragged import takes_ragged
from nbops.special import logsumexp, xlogy

# Under this mass a log is taken from the logits: the 1 / mass² of a second derivative must not overflow.
_TINY_MASS = 1e-100


class Categorical(Distribution):
    """One of the classes 0, 1, ..., K - 1.

    Parameters
    ----------
    probs : array_like, shape (..., K)
        The probability of each class. They are used as given, not normalised. Unless they add up to 1,
        the moments, the entropy and the quantiles are NaN.
    logits : array_like, shape (..., K)
        Their logs, up to a constant. -inf masks a class. Give either `probs` or `logits`.
    validate_args : bool
        Raise `ValueError` for a bad parameter or value, and for `probs` that do not add up to 1.

    Raises
    ------
    ValueError
        If `probs` or `logits` has no last axis, or an empty one.

    Examples
    --------
    >>> die = Categorical([0.125, 0.375, 0.5])
    >>> die.cdf([0, 1, 2])
    array([0.125, 0.5  , 1.   ])
    >>> die.cdf([0, 1, 2], inclusive=False)
    array([0.   , 0.125, 0.5  ])
    """

    _DOMAINS: ClassVar = {"probs": PROBABILITY, "logits": NUMBER}
    _DISCRETE = True
    _PARAMETER_AXES = 1

    @takes("probs(k), logits(k)")
    def __init__(
        self, probs: ArrayLike | None = None, logits: ArrayLike | None = None, *, validate_args: bool = False
    ) -> None:
        ((name, given),) = one_of("Categorical", probs=probs, logits=logits).items()
        self._table, self._from_logits = as_array(given, name), logits is not None
        if not self._table.ndim or not self._table.shape[-1]:
            raise ValueError(f"{name} must have a last axis of classes, but has shape {self._table.shape}")
        super().__init__(validate_args, **{name: self._table})

    @property
    @takes("-> (k)")
    def probs(self) -> Array:
        """The probability of each class."""
        return np.exp(self._all_log_probs()) if self._from_logits else self._table

    @property
    @takes("-> (k)")
    def logits(self) -> Array:
        """The logits as they were given, or the logs of `probs`."""
        return self._table if self._from_logits else self._all_log_probs()

    @takes_ragged
    def cdf(self, value: ArrayLike, inclusive: bool = True) -> Array:
        """P(X ≤ value), or P(X < value).

        Parameters
        ----------
        value
            Broadcasts against the batch.
        inclusive
            If false, leave out the class `value` itself: the result is the sum of `probs[..., :value]`.

        Returns
        -------
        ndarray or scalar
            0 below the first class.
        """
        k, dtype = self._value(value, past_the_end=not inclusive)
        return self._evaluate(self._tail, dtype, (k, NUMBER), upper=False, log=False, inclusive=inclusive)

    @takes_ragged
    def _all_log_probs(self) -> Array:
        classes = np.arange(self._table.shape[-1]).reshape(-1, *[1] * len(self._batch_shape))
        return np.moveaxis(self.log_prob(classes), 0, -1)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        table = untraced(self._table)
        if self._from_logits:
            greatest = table.max(axis=-1)
            require(greatest > -np.inf, greatest, "the greatest of the logits", "above -inf")
        else:
            total = table.sum(axis=-1, dtype=np.float64)
            require(self._is_one(total), total, "the sum of probs", "1")

    def _is_one(self, total: Array) -> Array:
        # Whatever their dtype, probabilities have often been through float32, or through six decimals.
        return abs(total - 1) <= max(1e-4, 4 * float(np.finfo(self._result_dtype([])).eps))

    def _plain_parameters(self) -> list[Array]:
        return [untraced(self._table)]

    def _support(self, table: Array) -> tuple[int, int]:
        return 0, table.shape[-1] - 1

    def _call(self, method: Callable[..., Array], *arguments: tuple[Array, Domain], **options: Any) -> Array:
        if not arguments:
            return method(self._table.reshape(-1, self._table.shape[-1])).reshape(self._batch_shape)
        return _row_by_row(functools.partial(method, **options), untraced(arguments[0][0]), self._table)

    def _log_prob(self, values: Array, table: Array) -> Array:
        return ops.log_prob(table, values) if self._from_logits else np.log(self._prob(values, table))

    def _prob(self, values: Array, table: Array) -> Array:
        if self._from_logits:
            return np.exp(ops.log_prob(table, values))
        indices, is_class = ops.class_indices(values, table.shape[1])
        probs = masked_update(as_float64(np.take_along_axis(table, indices, axis=1)), ~is_class, 0.0)
        return masked_update(probs, (probs < 0) | np.isnan(values), np.nan)

    def _tail(self, values: Array, table: Array, upper: bool, log: bool, inclusive: bool = True) -> Array:
        if self._from_logits:
            return _tail_from_logits(table, ops.edges_at(values, inclusive), upper, log)
        mass = ops.partial_sums(table, values, upper=upper, inclusive=inclusive, least=0.0)
        return np.log(mass) if log else mass

    def _quantile(self, levels: Array, table: Array, precision: np.dtype) -> Array:
        table, classes = untraced(table), table.shape[1]
        if classes - 1 > 2 ** (np.finfo(precision).nmant + 1):
            raise ValueError(f"{precision} cannot tell {classes} classes apart; pass p as a float64 array")
        cdf = self._tail(ops.every_class(table), table, upper=False, log=False)
        is_valid = PROBABILITY.contains(levels) & self._is_one(cdf[:, -1:])
        cdf = cdf.astype(precision, copy=False)
        # Probabilities may add up to just under a level, which must not then land on a class that has none.
        found = ops.first_reaching(cdf, np.minimum(levels, cdf[:, -1:]))
        if maybe_anywhere((levels == 0) | (levels == 1)):
            # The cdf does not show a class whose probability is lost to rounding.
            possible = self._log_prob(ops.every_class(table), table) > -np.inf
            first, from_last = (np.argmax(x, axis=1, keepdims=True) for x in (possible, possible[:, ::-1]))
            found = np.where(levels == 0, first, np.where(levels == 1, classes - 1 - from_last, found))
        return np.where(is_valid, found, np.nan)

    def _sample(self, generator: np.random.Generator, size: Shape, *parameters: Array) -> Array:
        # A table may be far larger than the draws, so on a GPU it stays there, and the levels come to it.
        def invert(uniform: np.ndarray, rows: np.ndarray) -> np.ndarray:
            cdf = self._tail(ops.every_class(rows), rows, upper=False, log=False)
            # A level in (0, total] never lands on a class of probability 0.
            return ops.first_reaching(cdf, (1 - uniform) * cdf[:, -1:])

        return as_result(_row_by_row(invert, generator.random(size), *parameters), np.dtype(np.int64))

    def _masses(self, table: Array) -> Array:
        if self._from_logits:
            return np.exp(ops.log_prob(table, ops.every_class(table)))
        total = self._tail(ops.every_class(table)[:, -1:], untraced(table), upper=False, log=False)
        probs, is_valid = as_float64(table), self._is_one(total)
        # As a factor, the NaN reaches the derivatives too.
        return probs if everywhere(is_valid) else probs * np.where(is_valid, 1, np.nan)

    def _mean(self, table: Array) -> Array:
        return np.sum(self._masses(table) * ops.every_class(table), axis=1)

    def _variance(self, table: Array) -> Array:
        masses, classes = self._masses(table), ops.every_class(table)
        return np.sum(masses * (classes - np.sum(masses * classes, axis=1, keepdims=True)) ** 2, axis=1)

    def _entropy(self, table: Array) -> Array:
        if not self._from_logits:
            probs = self._masses(table)
            return 0.0 - np.sum(xlogy(probs, probs), axis=1)
        logs = ops.log_prob(table, ops.every_class(table))
        return 0.0 - np.sum(np.exp(logs) * masked_update(logs, logs == -np.inf, 0.0), axis=1)


def _row_by_row(function: Callable[[np.ndarray, Array], Array], values: Array, table: Array) -> Array:
    """`function(values, table)` with a row for each distinct distribution, and its values side by side."""
    shape, values_shape = table.shape[:-1], shape_of(values)
    if values_shape and values_shape != shape:
        shape = np.broadcast_shapes(shape, values_shape)
    if not is_wrapper(table):
        table = unrepeated(table, table.ndim - 1)
    if is_device_array(values):
        table = on_device_of(table, values)
        values = values if values.dtype == np.int64 else as_float64(values)
    else:
        values = on_device_of(as_array(values, "value").astype(np.float64, copy=False), table)
    rows = (1,) * (len(shape) + 1 - table.ndim) + table.shape[:-1]
    table = table.reshape(-1, table.shape[-1])
    if values_shape != shape:
        values = np.broadcast_to(values, shape)
    if rows == shape:
        return function(values.reshape(-1, 1), table).reshape(shape)
    order = sorted(range(len(shape)), key=lambda axis: rows[axis] == 1)
    values = values.transpose(order)
    repeats = math.prod(length for length, count in zip(shape, rows) if count == 1)
    result = function(values.reshape(len(table), repeats), table)
    return result.reshape(values.shape).transpose([order.index(axis) for axis in range(len(shape))])


def _tail_from_logits(logits: Array, edges: np.ndarray, upper: bool, log: bool) -> Array:
    mass, rest = ops.split_softmax(logits, edges)[:: -1 if upper else 1]
    if not log:
        return mass

    def from_logs(rows: np.ndarray, edges: np.ndarray) -> Array:
        classes = ops.every_class(chosen := logits[rows])
        on_side = (classes >= edges[:, None]) == upper
        return logsumexp(np.where(on_side, ops.log_prob(chosen, classes), -np.inf), axis=1)

    has_classes = edges < logits.shape[1] if upper else edges > 0
    result = np.where(mass > 0.5, np.log1p(0.0 - rest), np.log(mass))
    result = detached_where(result, ~has_classes)
    return recompute_where(
        result, (mass < _TINY_MASS) & has_classes, from_logs, np.arange(len(edges))[:, None], edges
    )
