"""Quantiles and draws that no formula gives, differentiated through the cdf.

A point x that keeps its level F(x, θ) moves by dx/dθ = -(∂F/∂θ) / f(x, θ), where f is the density. For draws
this is known as implicit reparametrisation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbops._core import (
    ELEMENTWISE,
    Array,
    Gradients,
    Op,
    Spec,
    Wanted,
    as_array,
    broadcast_shape,
    scale,
    untraced,
)
from nbops.autodiff import vjp
from nbops.distributions._arrays import is_traced, masked_update


@dataclass(frozen=True)
class Law:
    """`cdf(x, *parameters)`, which is a log unless `is_log` is false, and `log_prob(x, *parameters)`."""

    cdf: Callable[..., Array]
    log_prob: Callable[..., Array]
    is_log: bool = True

    def quantile(self, solve: Callable[..., Array], p: Array, *parameters: Array) -> Array:
        """`solve(p, *parameters)`, which sees only plain arrays."""
        return _at_level(p, *parameters, law=self, solve=solve)

    def draws(self, plain: Any, *parameters: Array) -> Array:
        """The `plain` draws, as a function of the parameters."""
        if not any(map(is_traced, parameters)):
            return plain
        return self.quantile(lambda x, *_: x, as_array(plain, "draws")[()], *parameters)


def _compute(*inputs: Array, law: Law, solve: Callable[..., Array]) -> Array:
    with np.errstate(all="ignore"):
        return solve(*inputs)


def _adjoint(
    g: Array, x: Array, wanted: Wanted, p: Array, *parameters: Array, law: Law, solve: Callable[..., Array]
) -> Gradients:
    chosen = [i for i, want in enumerate(wanted[1:]) if want]
    with np.errstate(all="ignore"):
        log_density, slopes = law.log_prob(x, *parameters), {}
        if chosen:
            # A point that has been rounded to an end of the support stays there.
            is_stuck = (abs(untraced(log_density)) == np.inf) & (abs(untraced(x)) < np.inf)
            inside = masked_update(x, is_stuck, 0.5)

            def cdf(*some: Array) -> Array:
                given = dict(enumerate(parameters)) | dict(zip(chosen, some))
                return law.cdf(inside, *given.values())

            level, pullback = vjp(cdf, *(parameters[i] for i in chosen))
            by_level = np.exp(masked_update((level if law.is_log else 0.0) - log_density, is_stuck, 0.0))
            slopes = dict(zip(chosen, pullback(masked_update(scale(g, -by_level), is_stuck, 0.0))))
        return scale(g, np.exp(-log_density)) if wanted[0] else None, *map(slopes.get, range(len(parameters)))


def _result(*inputs: Array, **params: Any) -> Spec:
    return Spec(broadcast_shape("quantile", inputs), np.dtype(np.float64))


_at_level = Op("implicit_quantile", _compute, _adjoint, _result, signature=ELEMENTWISE, cuda=_compute)
