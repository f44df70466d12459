"""The categorical distribution."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import (
    Array,
    Shape,
    as_array,
    on_device_of,
    takes,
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
from nbops.distributions._discrete import class_ops as ops
from nbops.distributions._discrete import fused_class_ops  # noqa: F401  (it registers them)
from nbops.distributions._discrete.rows import in_row_blocks, ragged_row_by_row, row_by_row, row_sums_between
from nbops.distributions._domains import NUMBER, PROBABILITY, Domain, one_of, require, sum_tolerance
from nbops.distributions._ragged import takes_ragged
from nbops.distributions._univariate import Univariate
from nbops.ragged._indexing.take import take, unflatten
from nbops.ragged._ragged import assemble, parts
from nbops.special import log_softmax, logsumexp, xlogy

# Under this mass a log is taken from the logits: the 1 / mass² of a second derivative must not overflow.
_TINY_MASS = 1e-100


class Categorical(Univariate):
    """One of the classes 0, 1, ..., K - 1.

    Parameters
    ----------
    probs : array_like, shape (..., K)
        The probability of each class. They are used as given, not normalised. Unless they add up to 1,
        the moments, the entropy and the quantiles are NaN.
    logits : array_like, shape (..., K)
        Their logs, up to a constant. -inf masks a class. Give either `probs` or `logits`.
        Either may be a `Ragged` whose rows have different numbers of classes.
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
        if not self._table.ndim or self._table.shape[-1] == 0:
            raise ValueError(f"{name} must have a last axis of classes, but has shape {self._table.shape}")
        #: How a ragged last axis is cut into rows, or None.
        self._rows: Any = parts(self._table)[1][-1] if self._table.shape[-1] is None else None
        if self._rows is not None:
            require(
                self._rows.lengths > 0, self._rows.lengths, f"the length of each row of {name}", "positive"
            )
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
        if self._rows is not None:
            with np.errstate(all="ignore"):
                return log_softmax(self._table, -1) if self._from_logits else np.log(self._table)
        classes = np.arange(self._table.shape[-1]).reshape(-1, *[1] * len(self._batch_shape))
        return np.moveaxis(self.log_prob(classes), 0, -1)

    def _for_each_row(self, x: Array) -> Array:
        """An array with an item for each ragged row, in the shape of the batch."""
        outer = parts(self._table)[1][:-1]
        return assemble(x, outer) if outer else x

    def _has_ragged_batch(self) -> bool:
        return None in self._table.shape[:-1]

    def _operands(self) -> list[tuple[Array, int]]:
        if self._rows is None:
            return super()._operands()
        return [(self._for_each_row(on_device_of(np.arange(self._rows.count), self._rows.splits)), 0)]

    def _rebuilt(self, *operands: Array) -> Any:
        if self._rows is None:
            return super()._rebuilt(*operands)
        (ids,), table = operands, assemble(parts(self._table)[0], [self._rows])
        return super()._rebuilt(unflatten(take(table, ids.ravel()), ids.shape or (1,)))

    def _restricted(self, low: Array, high: Array) -> "Categorical":
        """This distribution, given that low ≤ X ≤ high."""
        table, low, high = self._table.astype(np.float64), low[..., None], high[..., None]
        if self._rows is None:
            classes = np.arange(table.shape[-1])
        else:
            classes = assemble(self._rows.positions(), parts(table)[1])
        # A NaN anywhere, or no class that can occur, makes the whole row NaN.
        is_out = ((classes < low) | (classes > high)) & (table == table)
        table = table + np.where(low <= high, 0.0, np.nan)
        if self._from_logits:
            return Categorical(logits=np.where(is_out, -np.inf, table))
        kept = np.where(is_out & (table >= 0), 0.0, np.where(table >= 0, table, np.nan))
        with np.errstate(all="ignore"):
            return Categorical(kept / np.sum(kept, axis=-1, keepdims=True))

    def _check_parameters(self) -> None:
        ((name, table),) = self._parameters.items()
        table, domain = untraced(table), self._domain(name)
        require(domain.contains(parts(table)[0]), parts(table)[0], name, domain.description)
        if self._from_logits:
            greatest = table.max(axis=-1)
            require(greatest > -np.inf, greatest, "the greatest of the logits", "above -inf")
        else:
            total = (table if self._rows is None else table.astype(np.float64)).sum(axis=-1, dtype=np.float64)
            require(self._is_one(total), total, "the sum of probs", "1")

    def _is_one(self, total: Array) -> Array:
        return abs(total - 1) <= sum_tolerance(self._result_dtype([]))

    def _plain_parameters(self) -> list[Array]:
        return [untraced(self._table)]

    def _support(self, table: Array) -> tuple[int, Any]:
        return 0, (table.shape[-1] if self._rows is None else self._for_each_row(self._rows.lengths)) - 1

    def _call(self, method: Callable[..., Array], *arguments: tuple[Array, Domain], **options: Any) -> Array:
        with_classes = method not in (self._log_prob, self._prob, self._tail)
        function = functools.partial(in_row_blocks, functools.partial(method, **options), with_classes)
        values = [untraced(x) for x, _ in arguments]
        if self._rows is None:
            return row_by_row(function, self._table, *values)
        if arguments and arguments[0][1] is NUMBER:
            # Past the end of its own row, a value must also be past the padding.
            values = [np.where(k >= self._support(self._table)[1] + 1, np.inf, k) for k in values]
        return self._by_rows(function, self._table, *values)

    def _by_rows(self, function: Callable[..., Array], table: Array, *values: Array) -> Array:
        if self._rows is None:
            return row_by_row(function, table, *values)
        return ragged_row_by_row(function, table, -np.inf if self._from_logits else 0.0, *values)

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

    def _between(self, lows: Array, highs: Array, table: Array) -> Array:
        def from_logs(rows: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> Array:
            classes = ops.every_class(chosen := table[rows])
            is_inside = (classes >= starts[..., None]) & (classes < stops[..., None])
            return logsumexp(np.where(is_inside, ops.log_prob(chosen, classes), -np.inf), axis=-1)

        def by_sums(starts: Array, stops: Array) -> Array:
            return row_sums_between(masses, starts, stops)

        classes = table.shape[1]
        masses = self._masses(table) if self._from_logits else self._prob(ops.every_class(table), table)
        starts, stops = (np.fmin(np.fmax(ops.edges_at(x, True), 0), classes) for x in (lows, highs))
        mass, is_empty = by_sums(starts, stops), starts >= stops
        if self._from_logits:
            rest = by_sums(0 * starts, starts) + by_sums(stops, 0 * stops + classes)
            is_tiny, is_large = mass < _TINY_MASS, mass > 0.5
            result = np.where(
                is_large, np.log1p(0.0 - np.where(is_large, rest, 0.0)), np.log(np.where(is_tiny, 1.0, mass))
            )
            rows = np.arange(len(starts))[:, None]
            result = recompute_where(result, is_tiny & ~is_empty, from_logs, rows, starts, stops)
        else:
            result = np.log(np.where(is_empty, 1.0, mass))
        is_nan = np.isnan(lows) | np.isnan(highs) | np.isnan(untraced(masses).sum(axis=1, keepdims=True))
        return masked_update(masked_update(result, is_empty, -np.inf), is_nan, np.nan)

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

    def _sample(self, generator: np.random.Generator, size: Shape) -> Array:
        # A table may be far larger than the draws, so on a GPU it stays there, and the levels come to it.
        def invert(uniform: np.ndarray, rows: np.ndarray) -> np.ndarray:
            cdf = self._tail(ops.every_class(rows), rows, upper=False, log=False)
            # A level in (0, total] never lands on a class of probability 0.
            return ops.first_reaching(cdf, (1 - uniform) * cdf[:, -1:])

        levels = generator.random(size)
        return self._by_rows(functools.partial(in_row_blocks, invert, True), untraced(self._table), levels)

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
