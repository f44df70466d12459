"""Probability distributions that are accurate in both tails and differentiable in their parameters."""

from nbops.distributions._continuous.beta import Beta
from nbops.distributions._continuous.f import F
from nbops.distributions._continuous.normal import Normal
from nbops.distributions._continuous.student_t import StudentT
from nbops.distributions._discrete.bernoulli import Bernoulli
from nbops.distributions._discrete.beta_binomial import BetaBinomial
from nbops.distributions._discrete.binomial import Binomial
from nbops.distributions._discrete.categorical import Categorical
from nbops.distributions._discrete.negative_binomial import NegativeBinomial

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
