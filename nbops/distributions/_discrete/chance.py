"""What Bernoulli and Binomial share: a chance of success, given as a probability or as a logit."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array
from nbops._core.bridge import library_of
from nbops.distributions._arrays import where
from nbops.distributions._domains import NUMBER, PROBABILITY, TRIALS, one_of
from nbops.distributions._scalar import Discrete
from nbops.special import expit, logit


class Trials(Discrete):
    _DOMAINS: ClassVar = {"n": TRIALS, "probs": PROBABILITY, "logits": NUMBER}

    def __init__(
        self, validate_args: bool, probs: ArrayLike | None, logits: ArrayLike | None, **others: ArrayLike
    ) -> None:
        self._from_logits = logits is not None
        super().__init__(validate_args, **others, **one_of(type(self).__name__, probs=probs, logits=logits))

    @property
    def probs(self) -> Array:
        """The probability of success."""
        return expit(self._parameters["logits"]) if self._from_logits else self._parameters["probs"]

    @property
    def logits(self) -> Array:
        """The log of the odds of success."""
        return self._parameters["logits"] if self._from_logits else logit(self._parameters["probs"])

    def _given(self, name: str) -> Any:
        """`n` has no part in the shape of the chance, so its other form is found without the instance."""
        other, convert = {"probs": ("logits", expit), "logits": ("probs", logit)}.get(name, (name, None))
        chance = super()._given(other)
        return convert(chance) if convert and library_of(chance) else super()._given(name)

    def _extremes(self, *parameters: Array) -> tuple[Array, Array]:
        chance, trials = parameters[-1], self._support(*parameters)[1]
        never, always = (-np.inf, np.inf) if self._from_logits else (0, 1)
        return where(chance == always, trials, 0.0), where(chance == never, 0.0, trials)

    def _probabilities(self, chance: Array) -> tuple[Array, Array]:
        """The probabilities of success and of failure."""
        return (expit(chance), expit(-chance)) if self._from_logits else (np.positive(chance), 1 - chance)
