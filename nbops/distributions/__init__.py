"""Probability distributions that are accurate in both tails and differentiable in their parameters."""

from nbops.distributions._continuous.beta import Beta
from nbops.distributions._continuous.exponential import Exponential
from nbops.distributions._continuous.f import F
from nbops.distributions._continuous.gamma import Gamma
from nbops.distributions._continuous.log_normal import LogNormal
from nbops.distributions._continuous.logistic import Logistic
from nbops.distributions._continuous.normal import Normal
from nbops.distributions._continuous.student_t import StudentT
from nbops.distributions._continuous.weibull import Weibull
from nbops.distributions._discrete.bernoulli import Bernoulli
from nbops.distributions._discrete.beta_binomial import BetaBinomial
from nbops.distributions._discrete.binomial import Binomial
from nbops.distributions._discrete.categorical import Categorical
from nbops.distributions._discrete.negative_binomial import NegativeBinomial
from nbops.distributions._discrete.poisson import Poisson
from nbops.distributions._multivariate.dirichlet import Dirichlet
from nbops.distributions._multivariate.normal import MultivariateNormal
from nbops.distributions._truncated.truncated import Truncated

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Dirichlet",
    "Exponential",
    "F",
    "Gamma",
    "LogNormal",
    "Logistic",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "StudentT",
    "Truncated",
    "Weibull",
]
