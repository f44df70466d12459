from nbops.special._incomplete_beta import betainc, betainc_partials, betaincc, log_betainc, log_betaincc
from nbops.special._inverse_beta import betainccinv, betaincinv

__all__ = [
    "betainc",
    "betainc_partials",
    "betaincc",
    "betainccinv",
    "betaincinv",
    "log_betainc",
    "log_betaincc",
]
