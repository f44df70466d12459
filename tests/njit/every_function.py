from nbops import special

RESULTS = 26


def every_function(a, b, x):
    return (
        special.betainc(a, b, x),
        special.betaincc(a, b, x),
        special.log_betainc(a, b, x),
        special.log_betaincc(a, b, x),
        special.betaincinv(a, b, x),
        special.betainccinv(a, b, x),
        special.log_gammaincc(a, x),
        special.betaln(a, x),
        special.gammaln(x),
        special.digamma(x),
        special.polygamma(1, x),
        special.polygamma(3, x),
        special.erf(x),
        special.erfc(x),
        special.ndtr(x),
        special.log_ndtr(x),
        special.ndtri(x),
        special.expit(x),
        special.log_expit(x),
        special.logit(x),
        special.xlogy(a, x),
        special.xlog1py(a, x),
    ) + special.betainc_partials(a, b, x)
