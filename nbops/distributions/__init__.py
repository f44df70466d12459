"""Probability distributions that are accurate in both tails and differentiable in their parameters."""

from nbops.distributions._bernoulli import Bernoulli
from nbops.distributions._beta import Beta
from nbops.distributions._beta_binomial import BetaBinomial
from nbops.distributions._binomial import Binomial
from nbops.distributions._categorical import Categorical
from nbops.distributions._f import F
from nbops.distributions._negative_binomial import NegativeBinomial
from nbops.distributions._normal import Normal
from nbops.distributions._student_t import StudentT

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "F",
    "NegativeBinomial",
    "Normal",
    "StudentT",
]
