"""The normal distribution."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import ARRAY_TYPES, Array, Gradients, Shape, Wanted, lies_on_gpu, untraced
from nbops._core.dispatch import TRACING
from nbops._core.scale import has_nan
from nbops._families.elementwise import chain_rule, elementwise
from nbops.autodiff.batching import is_in_batch
from nbops.distributions._arrays import as_float64, recompute_where
from nbops.distributions._base import parameter
from nbops.distributions._calculus import normal_entropy
from nbops.distributions._cpu import log_densities
from nbops.distributions._cpu.log_densities import HUGE_SCALE
from nbops.distributions._domains import FINITE, POSITIVE, Domain
from nbops.distributions._scalar import Continuous, standardised
from nbops.special import log_ndtr, ndtr, ndtri
from nbops.special._cpu.gamma import LOG_SQRT_2PI


class Normal(Continuous):
    """The Gaussian distribution.

    Parameters
    ----------
    loc, scale : array_like
        The mean, and the positive standard deviation.
    validate_args : bool
        Raise `ValueError` for a bad parameter or value.

    Examples
    --------
    >>> round(float(Normal(100, 15).log_sf(1000)), 6)
    -1805.013561
    """

    _DOMAINS: ClassVar = {"loc": FINITE, "scale": POSITIVE}

    loc, scale = parameter("loc"), parameter("scale")

    def __init__(self, loc: ArrayLike = 0, scale: ArrayLike = 1, *, validate_args: bool = False) -> None:
        super().__init__(validate_args, loc=loc, scale=scale)

    def _call(self, method: Callable[..., Array], *arguments: tuple[Array, Domain], **options: Any) -> Array:
        """A finite log-density shows that its operands were valid, in less time than their checks take."""
        if method == self._log_prob and TRACING.get() is None and not is_in_batch():
            operands = [as_float64(x) for x, _ in (*arguments, *self._parameters_and_domains)]
            if not any(map(lies_on_gpu, operands)):
                plain = untraced(result := _log_prob(*operands))
                if math.isfinite(np.add.reduce(plain, None) if plain.ndim else plain):
                    return result
        return super()._call(method, *arguments, **options)

    def _log_prob_inside(self, x: Array, loc: Array, scale: Array) -> Array:
        def by_steps(x: Array, loc: Array, scale: Array) -> Array:
            z = standardised(x, loc, scale)
            return -0.5 * z * z - (np.log(scale) + LOG_SQRT_2PI)

        plain = untraced(scale)
        is_extreme = (plain > HUGE_SCALE) | (plain < 1 / HUGE_SCALE)
        return recompute_where(_log_prob(x, loc, scale), is_extreme, by_steps, x, loc, scale)

    def _tail_inside(self, x: Array, loc: Array, scale: Array, upper: bool, log: bool) -> Array:
        return (log_ndtr if log else ndtr)(standardised(*((loc, x) if upper else (x, loc)), scale))

    def _quantile_inside(self, p: Array, loc: Array, scale: Array) -> Array:
        return loc + scale * ndtri(p)

    def _mean(self, loc: Array, scale: Array) -> Array:
        return np.positive(loc)

    def _variance(self, loc: Array, scale: Array) -> Array:
        return scale * scale

    def _entropy(self, loc: Array, scale: Array) -> Array:
        return normal_entropy(1.0) + np.log(scale)

    def _draw(self, generator: np.random.Generator, size: Shape, loc: Array, scale: Array) -> Array:
        return loc + scale * generator.standard_normal(size)


def _partials(wanted: Wanted, x: Array, loc: Array, scale: Array) -> Gradients:
    z, reciprocal = (x - loc) / scale, 1.0 / scale
    by_loc = z * reciprocal
    return -by_loc if wanted[0] else None, by_loc, (z * z - 1.0) * reciprocal if wanted[2] else None


def _adjoint(g: Array, out: Array, wanted: Wanted, *inputs: Array) -> Gradients:
    """In one pass on plain arrays, unless a zero cotangent may have met an infinite slope."""
    if not any(type(x) in ARRAY_TYPES for x in (g, *inputs)):
        by_loc, by_scale = _pullback(g, *inputs)
        if not has_nan(by_scale):
            return -by_loc if wanted[0] else None, by_loc, by_scale
    return chain_rule(_partials)(g, out, wanted, *inputs)


_pullback = elementwise(
    "normal_pullback", log_densities.normal_pullback, cost_ns=2, results=2, only_double=True
)
_log_prob = elementwise(
    "normal_log_prob", log_densities.normal, adjoint=_adjoint, cost_ns=2, only_double=True
)
