"""Special functions: SIMD, threaded, accurate in the tails and differentiable twice."""

from nbops.special._bessel import i0, i0e, i1, i1e
from nbops.special._error_function import erf, erfc, erfcinv, erfcx, erfinv, log_ndtr, ndtr, ndtri, ndtri_exp
from nbops.special._gamma import beta, betaln, digamma, gamma, gammaln, multigammaln, polygamma
from nbops.special._incomplete_beta import betainc, betainc_partials, betaincc, log_betainc, log_betaincc
from nbops.special._incomplete_gamma import gammainc, gammaincc, log_gammainc, log_gammaincc
from nbops.special._inverse_beta import betainccinv, betaincinv
from nbops.special._inverse_gamma import gammainccinv, gammaincinv
from nbops.special._logistic import expit, log_expit, logit
from nbops.special._logsumexp import logsumexp
from nbops.special._softmax import log_softmax, softmax
from nbops.special._xlogy import xlog1py, xlogy

__all__ = [
    "beta",
    "betainc",
    "betainc_partials",
    "betaincc",
    "betainccinv",
    "betaincinv",
    "betaln",
    "digamma",
    "erf",
    "erfc",
    "erfcinv",
    "erfcx",
    "erfinv",
    "expit",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammainccinv",
    "gammaincinv",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "log_betainc",
    "log_betaincc",
    "log_expit",
    "log_gammainc",
    "log_gammaincc",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "ndtri",
    "ndtri_exp",
    "polygamma",
    "softmax",
    "xlog1py",
    "xlogy",
]
