"""The public class. The distribution that it is given supplies the formulas."""

from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, Shape, shape_of, takes, untraced
from nbops.distributions._arrays import where
from nbops.distributions._base import for_promotion, parameter
from nbops.distributions._discrete.categorical import Categorical
from nbops.distributions._domains import NUMBER, PROBABILITY, Domain, require
from nbops.distributions._truncated.restriction import OfCounts, OfReals
from nbops.distributions._univariate import Univariate

# Half the step of NumPy's uniform draws. It takes the place of 0, whose quantile may be infinite.
_LEAST_LEVEL = 2.0**-54


class Truncated(Univariate):
    """`dist`, given that low ≤ X ≤ high. It is accurate also for an interval that is narrow, or far out.

    Parameters
    ----------
    dist : distribution
        Of any family whose values are numbers.
    low, high : array_like
        The bounds, which broadcast against its batch. Both are included, so `low=1` leaves out a count of 0.
        None is no bound. An interval with no probability is a bad parameter.
    validate_args : bool
        Raise `ValueError` for a bad parameter or value. It is also on if `dist` has it.

    Raises
    ------
    TypeError
        If `dist` is no such distribution.

    Examples
    --------
    >>> from nbops.distributions import Normal
    >>> round(float(Truncated(Normal(), low=50).mean()), 6)
    50.019984
    """

    _DOMAINS: ClassVar = {"low": NUMBER, "high": NUMBER}

    # The private methods are those of the restriction, which `_call` finds by name.
    _log_prob, _prob, _tail, _between = cast(Any, ("_log_prob", "_prob", "_tail", "_between"))
    _quantile, _mean, _variance, _entropy = cast(Any, ("_quantile", "_mean", "_variance", "_entropy"))

    low, high = parameter("low"), parameter("high")

    @takes("low(), high()")
    def __init__(
        self,
        dist: Univariate,
        low: ArrayLike | None = -np.inf,
        high: ArrayLike | None = np.inf,
        *,
        validate_args: bool = False,
    ) -> None:
        if not isinstance(dist, Univariate):
            raise TypeError(f"dist must be a scalar distribution of nbops, not a {type(dist).__name__}")
        self._dist, self._DISCRETE = dist, dist._DISCRETE
        low, high = -np.inf if low is None else low, np.inf if high is None else high
        super().__init__(validate_args or dist._validate_args, low=low, high=high)

    @property
    def dist(self) -> Univariate:
        """`dist`, as it was given."""
        return self._dist

    def _call(self, method: Any, *arguments: tuple[Any, Domain], **options: Any) -> Array:
        # Made for each call, since the caller may have changed an array.
        restriction = self._restricted(*self._bounds())
        return restriction._call(getattr(restriction, method), *arguments, **options)

    def _prepare(self) -> Shape:
        bounds = self._parameters.items()
        self._promoted = [x for name, bound in bounds for x in for_promotion(bound, name, self._DISCRETE)]
        self._promoted += self._dist._promoted
        return self._broadcast({"dist": self._dist._batch_shape} | {name: shape_of(x) for name, x in bounds})

    def _bounds(self) -> list[Array]:
        return self._plain_parameters() if self._DISCRETE else self._wide_parameters()

    def _restricted(self, low: Array, high: Array) -> Univariate:
        """What has the private methods of `dist` between these bounds."""
        dist: Any = self._dist
        if isinstance(dist, Truncated):
            # At a tie the outer bound has the whole slope, which is the one from inside.
            first, last = dist._bounds()
            low = where(low >= first, low, np.maximum(low, first))
            return dist._restricted(low, where(high <= last, high, np.minimum(high, last)))
        if isinstance(dist, Categorical):
            return dist._restricted(low, high)
        return (OfCounts if self._DISCRETE else OfReals)(dist, low, high)

    def _support(self, low: Array, high: Array) -> tuple[Array, Array]:
        first, last = self._dist._support(*self._dist._plain_parameters())
        return np.maximum(low, first), np.minimum(high, last)

    def _check_parameters(self) -> None:
        self._dist._check_parameters()
        super()._check_parameters()
        low, high = self._plain_parameters()
        require(low <= high, low, "low", "at most high")
        with np.errstate(all="ignore"):
            whole = untraced(self._call(self._between, (-np.inf, NUMBER), (np.inf, NUMBER)))
        require(whole == whole, None, "the probability from low to high", "positive")

    def _sample(self, generator: np.random.Generator, size: Shape) -> Array:
        levels = np.maximum(generator.random(size), _LEAST_LEVEL)
        precision = np.dtype(np.float64) if self._DISCRETE else self._result_dtype([])
        draws = self._call(self._quantile, (levels, PROBABILITY), precision=precision)
        require(draws == draws, None, "for a sample, the log-probability from low to high", "over -1e10")
        if self._DISCRETE:
            require(draws < 2.0**63, draws, "for an int64 sample, the count drawn", "under 2**63")
        elif precision != np.float64:
            fits = untraced(draws).astype(precision) == untraced(draws)
            require(
                fits,
                None,
                "for a sample, the interval from low to high",
                f"wide enough to hold a {precision}",
            )
        return draws

    def _arguments(self) -> dict[str, Any]:
        return {"dist": self._dist} | super()._arguments()

    def _has_ragged_batch(self) -> bool:
        return self._dist._is_ragged or super()._has_ragged_batch()

    def _operands(self) -> list[tuple[Array, int]]:
        return super()._operands() + self._dist._operands()

    def _rebuilt(self, *operands: Array) -> "Truncated":
        low, high, *others = operands
        return Truncated(self._dist._rebuilt(*others), low, high, validate_args=self._validate_args)
