"""The multivariate normal distribution."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import (
    Array,
    Shape,
    as_array,
    as_operand,
    real_result_type,
    shape_of,
    takes,
    untraced,
)
from nbops.distributions._arrays import as_float64, everywhere, masked_update
from nbops.distributions._base import as_result, for_promotion
from nbops.distributions._calculus import normal_entropy
from nbops.distributions._domains import FINITE, require
from nbops.distributions._multivariate.base import Multivariate
from nbops.distributions._multivariate.covariance import Matrix
from nbops.distributions._multivariate.structured import covariance_of
from nbops.operators import LinearOperator
from nbops.ragged import Ragged
from nbops.special._cpu.gamma import LOG_SQRT_2PI


class MultivariateNormal(Multivariate):
    """The Gaussian distribution of vectors with n entries.

    Parameters
    ----------
    loc : array_like, shape (..., n)
        The mean. A number stands for every entry.
    cov : array_like or LinearOperator, shape (..., n, n)
        The covariance: symmetric and positive definite. A `Diagonal`, `Tridiagonal`, `Circulant`,
        `Toeplitz`, `Kronecker` or `LowRankUpdate` is not written out. Batch axes broadcast.
    validate_args : bool
        Raise `ValueError` for a bad parameter or value.

    Raises
    ------
    ValueError
        If `cov` is not square, or `loc` does not fit it.

    Examples
    --------
    >>> from nbops.operators import Toeplitz
    >>> series = np.array([0.3, np.nan, -0.2, 0.4])
    >>> model = MultivariateNormal(0, Toeplitz(0.5 ** np.arange(4)))
    >>> round(float(model.log_prob(series, observed=~np.isnan(series))), 6)
    -2.832705
    """

    _DOMAINS: ClassVar = {"loc": FINITE}

    @takes("loc(n), cov(n,n)")
    def __init__(
        self, loc: ArrayLike, cov: ArrayLike | LinearOperator, *, validate_args: bool = False
    ) -> None:
        self._cov: Any = cov if isinstance(cov, LinearOperator) else _dense(cov, "cov")
        if len(self._cov.shape) < 2 or self._cov.shape[-1] != self._cov.shape[-2]:
            raise ValueError(f"MultivariateNormal needs cov of shape (..., n, n), not {self._cov.shape}")
        self._length, loc = self._cov.shape[-1], as_operand(loc, "loc")
        if shape_of(loc)[-1:] not in ((), (1,)):
            self._vectors(_dense(loc, "loc"), "loc")
        super().__init__(validate_args, loc=loc)

    @property
    def loc(self) -> Array:
        """`loc`, as it was given."""
        return self._parameters["loc"]

    @property
    def cov(self) -> Any:
        """`cov`, as it was given."""
        return self._cov

    @takes("value(n), observed(n) -> ()")
    def log_prob(self, value: ArrayLike, observed: ArrayLike | None = None) -> Array:
        """The log of the density at `value`, or of the marginal density of its observed entries.

        Parameters
        ----------
        value : array_like, shape (..., n)
            Its other axes broadcast against the batch.
        observed : array_like of bool, shape (..., n), optional
            Where it is false the entry is left out, whatever `value` holds there.

        Returns
        -------
        ndarray or scalar

        Raises
        ------
        TypeError
            If `observed` is not boolean.
        """
        mask = None if observed is None else self._vectors(_dense(observed, "observed"), "observed")
        if mask is not None and mask.dtype != bool:
            raise TypeError(f"observed must be boolean, not {mask.dtype}")
        x, dtype = self._value(_dense(value, "value"), **({} if mask is None else {"masks": mask.shape[:-1]}))
        with np.errstate(all="ignore"):
            x, count = (x, self._length) if mask is None else (np.where(mask, x, 0.0), np.sum(mask, axis=-1))
            if self._validate_args:
                require(np.isfinite(untraced(x)), x, "value", "finite")
            residual = x - self._centre()
            residual = residual if mask is None else np.where(mask, residual, 0.0)
            is_finite = np.isfinite(untraced(residual))
            distance, log_det = self._terms(masked_update(residual, ~is_finite, 0.0), mask)
            if not everywhere(is_finite):
                # That is inf, or else NaN with all its derivatives.
                spoilt = np.sum(np.where(np.isnan(untraced(residual)), residual, 0.0), axis=-1)
                distance = distance * np.exp(spoilt) + np.sum(
                    np.where(is_finite, 0.0, abs(untraced(residual))), axis=-1
                )
            result = -0.5 * (distance + log_det) - count * LOG_SQRT_2PI
            # With nothing observed, two determinants cancel only to rounding.
            return as_result(masked_update(result, (count == 0) & (result == result), 0.0), dtype)

    def _prepare(self) -> Shape:
        real_result_type("cov", self._cov)
        self._promoted = [*for_promotion(self.loc, "loc", False), self._cov]
        return self._broadcast(
            {"a batch of loc": shape_of(self.loc)[:-1], "one of cov": self._cov.shape[:-2]}
        )

    def _arguments(self) -> dict[str, Any]:
        return {"loc": self.loc, "cov": self._cov} | super()._arguments()

    def _covariance(self) -> Any:
        """Made for each call, since the caller may have changed an array."""
        return covariance_of(self._cov) if isinstance(self._cov, LinearOperator) else Matrix(self._cov)

    def _terms(self, residual: Array, observed: Array | None) -> tuple[Array, Array]:
        """A sum that overflows may have terms of both signs. It is then taken again, in a larger unit."""
        distance, log_det = (covariance := self._covariance()).terms(residual, observed)
        if everywhere(is_finite := np.isfinite(untraced(distance))):
            return distance, log_det
        unit = np.where(is_finite, 1.0, np.max(abs(untraced(residual)), axis=-1, initial=1.0))
        distance, log_det = covariance.terms(residual / unit[..., None], observed)
        return distance * unit * unit, log_det

    def _centre(self) -> Array:
        """`loc` in float64, with NaN for all of a member in which it is bad."""
        loc = as_float64(self.loc)
        if everywhere(is_valid := FINITE.contains(loc)):
            return loc
        return loc * np.where(np.all(np.atleast_1d(is_valid), axis=-1, keepdims=True), 1, np.nan)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        with np.errstate(all="ignore"):
            is_valid = self._covariance().is_valid()
        require(is_valid, None, "cov", "symmetric and positive definite")

    def _mean(self) -> Array:
        return self._centre() * np.where(self._covariance().is_valid(), 1, np.nan)[..., None]

    def _variance(self) -> Array:
        return self._covariance().diagonal() * (1 + 0 * untraced(self._mean()))

    def _entropy(self) -> Array:
        nan_if_bad = np.sum(0 * np.atleast_1d(untraced(self._centre())), axis=-1)
        return (self._covariance().log_det() / 2 + self._length * normal_entropy(1.0)) * (1 + nan_if_bad)

    def _sample(self, generator: np.random.Generator, size: Shape) -> Array:
        return self._centre() + self._covariance().draw(generator, size)


def _dense(x: ArrayLike, name: str) -> Array:
    if isinstance(x, Ragged):
        raise TypeError(f"MultivariateNormal cannot take a ragged {name}; pad it, and pass observed")
    return as_array(x, name)
