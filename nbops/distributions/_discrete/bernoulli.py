"""The Bernoulli distribution."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from nbops._backend import lanewise
from nbops._core import (
    PYTHON_SCALARS,
    Array,
    Gradients,
    Numeric,
    Op,
    Shape,
    Wanted,
    has_zero,
    is_device_array,
    scale,
    untraced,
)
from nbops._families.elementwise import VectorFunction, elementwise
from nbops.distributions._arrays import masked_update, where
from nbops.distributions._base import as_result
from nbops.distributions._cpu import bernoulli as loops
from nbops.distributions._discrete.chance import Trials
from nbops.distributions._ragged import takes_ragged
from nbops.special import expit, xlog1py, xlogy


class Bernoulli(Trials):
    """1 for a success, and 0 for a failure.

    Parameters
    ----------
    probs : array_like
        The probability of success.
    logits : array_like
        The log of the odds of success, which may be infinite. Give either `probs` or `logits`.
    validate_args : bool
        Raise `ValueError` for a bad parameter or value.

    Examples
    --------
    >>> Bernoulli(logits=[-800.0, float("inf")]).log_prob(1)
    array([-800.,    0.])
    """

    _SUPPORT = 0.0, 1.0

    def __init__(
        self, probs: ArrayLike | None = None, logits: ArrayLike | None = None, *, validate_args: bool = False
    ) -> None:
        super().__init__(validate_args, probs, logits)

    @takes_ragged
    def log_prob(self, value: ArrayLike) -> Array:
        """The log of the probability of `value`.

        Parameters
        ----------
        value
            Broadcasts against the batch.

        Returns
        -------
        ndarray or scalar
            -inf for anything but 0 and 1.
        """
        # The kernel does its own checks, in the same pass, and works in float32 too.
        k, dtype = self._value(value)
        (chance,) = self._parameters.values()
        if dtype != np.float64:
            if type(chance) in PYTHON_SCALARS or (type(k) in PYTHON_SCALARS and k not in (0, 1)):
                return super().log_prob(k)  # in float32, a probability of 1 - 1e-9 would be 1
            if type(k) is np.ndarray and k.dtype.kind in "iu":
                k = np.clip(k, -1, 2).astype(dtype)
            elif is_device_array(k):
                k = k.astype(dtype, copy=False)  # which overflows with no warning
        return as_result(self._log_prob_inside(k, chance), dtype)

    def _log_prob_inside(self, k: Numeric, chance: Array) -> Array:
        return (_from_logits if self._from_logits else _from_probs)(k, chance)

    def _prob_inside(self, k: Array, chance: Array) -> Array:
        return where(k == 1, *self._probabilities(chance))

    def _tail_inside(self, k: Array, chance: Array, upper: bool, log: bool) -> Array:
        return (self._log_prob_inside if log else self._prob_inside)(k + upper, chance)

    def _mean(self, chance: Array) -> Array:
        return self._probabilities(chance)[0]

    def _variance(self, chance: Array) -> Array:
        return np.multiply(*self._probabilities(chance))

    def _entropy(self, chance: Array) -> Array:
        if not self._from_logits:
            return 0.0 - xlogy(chance, chance) - xlog1py(1 - chance, -chance)
        (p, q), logs = self._probabilities(chance), [self._log_prob_inside(k, chance) for k in (1.0, 0.0)]
        log_p, log_q = (masked_update(log, log == -np.inf, 0.0) for log in logs)
        return 0.0 - p * log_p - q * log_q

    def _draw(self, generator: np.random.Generator, size: Shape, chance: Array) -> Array:
        return generator.random(size) < self._mean(chance)


def _fused(
    given: str, forward: VectorFunction, backward: VectorFunction, curvature: Callable[..., Array]
) -> Op:
    """A log-probability `forward(k, chance)`, whose adjoint is the one kernel `backward(g, k, chance)`."""

    def pull_back(g: Array, k: Array, chance: Array) -> Array:
        # The slope in a probability has poles. A zero cotangent must meet them in `scale`, not in the kernel.
        if given == "probs" and (is_device_array(untraced(g)) or has_zero(untraced(g))):
            return scale(g, gradient(1.0, k, chance))
        return gradient(g, k, chance)

    def second_adjoint(h: Array, out: Array, wanted: Wanted, g: Array, k: Array, chance: Array) -> Gradients:
        second = where((k == 0) | (k == 1), curvature(k, chance), 0) if wanted[2] else None
        return (
            pull_back(h, k, chance) if wanted[0] else None,
            None,
            scale(scale(h, g, either=True), second) if wanted[2] else None,
        )

    def adjoint(g: Array, out: Array, wanted: Wanted, k: Array, chance: Array) -> Gradients:
        return None, pull_back(g, k, chance)

    name = f"bernoulli_{given}_log_prob"
    gradient = elementwise(f"{name}_gradient", lanewise(backward), adjoint=second_adjoint, cost_ns=1.5)
    return elementwise(name, lanewise(forward), adjoint=adjoint, cost_ns=2)


_from_logits = _fused(
    "logits",
    loops.log_prob_from_logit,
    loops.adjoint_from_logit,
    lambda k, logits: -expit(logits) * expit(-logits),
)
_from_probs = _fused(
    "probs",
    loops.log_prob_from_prob,
    loops.adjoint_from_prob,
    lambda k, p: -1 / where(k == 0, 1 - p, p) ** 2,
)
