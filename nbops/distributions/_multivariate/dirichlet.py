"""The Dirichlet distribution: that of independent gamma variables, each over their sum."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import (
    Array,
    Gradients,
    Op,
    Shape,
    Signature,
    Wanted,
    as_array,
    scale,
    takes,
    untraced,
)
from nbops.distributions._arrays import as_float64, everywhere, masked_update, maybe_anywhere, ratio_or_zero
from nbops.distributions._base import as_result, parameter
from nbops.distributions._calculus import gamma_entropy, log1pmx_of_ratio
from nbops.distributions._continuous.gamma import draw_gamma, log_density
from nbops.distributions._domains import SHAPE, require, sum_tolerance
from nbops.distributions._multivariate.base import Multivariate
from nbops.distributions._ragged import takes_ragged
from nbops.special import digamma, softmax
from nbops.special._gamma import digamma_difference


class Dirichlet(Multivariate):
    """On vectors of n shares that add up to 1, with a density proportional to the product of x^(alpha - 1).

    Parameters
    ----------
    alpha : array_like, shape (..., n)
        The positive concentrations.
    validate_args : bool
        Raise `ValueError` for a bad parameter or value.

    Raises
    ------
    ValueError
        If `alpha` has no last axis, or an empty or a ragged one.

    Examples
    --------
    >>> Dirichlet([1, 2, 5]).mean()
    array([0.125, 0.25 , 0.625])
    """

    _DOMAINS: ClassVar = {"alpha": SHAPE}

    alpha = parameter("alpha")

    @takes("alpha(n)")
    def __init__(self, alpha: ArrayLike, *, validate_args: bool = False) -> None:
        array = as_array(alpha, "alpha")
        if not array.ndim or not array.shape[-1]:
            raise ValueError(f"alpha must have a last axis of one length, but has shape {array.shape}")
        self._length = array.shape[-1]
        super().__init__(validate_args, alpha=array)

    @takes("value(n) -> ()")
    @takes_ragged
    def log_prob(self, value: ArrayLike) -> Array:
        """The log of the density at `value` over its sum.

        Parameters
        ----------
        value : array_like, shape (..., n)
            Its other axes broadcast against the batch.

        Returns
        -------
        ndarray or scalar
            -inf if a share is negative, or their sum is not 1 within 1e-4.
        """
        x, dtype = self._value(value)
        with np.errstate(all="ignore"):
            plain = untraced(x)
            total = plain.sum(-1)
            is_one = abs(total - 1) <= sum_tolerance(as_array(value, "value").dtype)
            if self._validate_args:
                require(plain >= 0, plain, "value", "a share that is not negative")
                require(is_one, total, "the sum of value", "1")
            is_outside = ~(is_one & (plain >= 0).all(-1))
            alpha = self._concentrations()
            result = _log_prob(masked_update(x, is_outside[..., None], 1 / self._length), alpha)
            if not maybe_anywhere(is_outside):
                return as_result(result, dtype)
            is_outside = is_outside & ~np.isnan(untraced(result))
            return as_result(
                masked_update(result, is_outside, -np.inf + 0 * np.sum(np.sign(plain), axis=-1)), dtype
            )

    def _concentrations(self) -> Array:
        """In float64. One that is bad makes its member NaN, with all the derivatives."""
        alpha = as_float64(self.alpha)
        is_valid = np.all(SHAPE.contains(untraced(alpha)), axis=-1, keepdims=True)
        return alpha if everywhere(is_valid) else alpha * np.where(is_valid, 1, np.nan)

    def _mean(self) -> Array:
        return _shares(self._concentrations())[0]

    def _variance(self) -> Array:
        alpha = self._concentrations()
        return np.multiply(*_shares(alpha)) / (alpha.sum(-1, keepdims=True) + 1)

    def _entropy(self) -> Array:
        alpha = self._concentrations()
        total = alpha.sum(-1)
        return (
            np.sum(gamma_entropy(alpha), axis=-1) - gamma_entropy(total) - (self._length - 1) * digamma(total)
        )

    def _draw(self, generator: np.random.Generator, size: Shape, alpha: Array) -> Array:
        # Gamma(a) is Gamma(a + 1) · U^(1/a), whose log is finite also where it underflows.
        size = (*size, self._length)
        return softmax(
            np.log(draw_gamma(generator, size, alpha + 1)) - generator.standard_exponential(size) / alpha, -1
        )


def _sum_of_others(x: Array) -> Array:
    """For each entry. A subtraction would cancel for one that has most of the sum."""
    sizes = abs(untraced(x))
    dominates = sizes > 0.75 * sizes.sum(-1, keepdims=True)
    others = np.where(dominates, 0.0, x).sum(-1, keepdims=True)
    return np.where(dominates, others, x.sum(-1, keepdims=True) - x)


def _shares(alpha: Array) -> tuple[Array, Array]:
    """Of each entry, and of all the others."""
    others, total = _sum_of_others(alpha), alpha.sum(-1, keepdims=True)
    own, rest = alpha / total, others / total
    return np.where(alpha > others, 1 - rest, own), np.where(alpha > others, rest, 1 - own)


def _excess(x: Array) -> Array:
    """Σ x - 1, with the digits of small shares beside a large one."""
    is_large = x > 0.75
    return (np.where(is_large, x, 0.0).sum(-1) - 1) + np.where(is_large, 0.0, x).sum(-1)


def _compute_log_prob(x: Array, alpha: Array) -> Array:
    """At x / Σ x, with no division to round. Gamma densities at the rate Σ alpha suit huge shapes too."""
    total, excess = alpha.sum(-1), _excess(x)
    terms = np.sum(log_density(x, alpha, total[..., None]), axis=-1)
    to_simplex = x.shape[-1] * np.log1p(excess) - total * log1pmx_of_ratio(excess, 1 + excess)
    return terms - log_density(1.0, total, total) + to_simplex


def _adjoint(g: Array, out: Array, wanted: Wanted, x: Array, alpha: Array) -> Gradients:
    g, excess, powers, by_x = g[..., None], _excess(x)[..., None], alpha - 1, None
    if wanted[0]:
        # With each entry's own term taken out of both sums, since that may be nearly all of them.
        by_x = scale(
            g, (ratio_or_zero(powers, x) * _sum_of_others(x) - _sum_of_others(powers)) / (1 + excess)
        )
    return (
        by_x,
        scale(g, (np.log(x) - np.log1p(excess)) + digamma_difference(alpha, _sum_of_others(alpha)))
        if wanted[1]
        else None,
    )


_log_prob = Op(
    "dirichlet_log_prob",
    _compute_log_prob,
    _adjoint,
    signature=Signature("x(n), alpha(n) -> ()"),
    reads="inputs",
)
