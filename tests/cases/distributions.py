from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special, stats

import nbops
from nbops import distributions as nd
from tests.cases import Case, Workload

AT_VALUE = {
    "log_prob": "logpdf",
    "prob": "pdf",
    "cdf": "cdf",
    "sf": "sf",
    "log_cdf": "logcdf",
    "log_sf": "logsf",
}
MOMENTS = {"mean": "mean", "variance": "var", "entropy": "entropy"}
# SciPy, the oracle, takes differences of log-gammas, and is off by up to about 100 eps on these inputs.
TOLERANCE = 256


def twin_method(twin, name):
    return getattr(twin, name, None) or getattr(twin, name.replace("pdf", "pmf"))


def summed_entropy(twin, shape):
    """SciPy cuts its own sum short, at a tolerance of 1e-10."""
    return special.entr(twin.pmf(np.arange(1000).reshape(-1, *[1] * len(shape)))).sum(0)


def family(name, ours, theirs, value, *parameters, continuous=False):
    """A case for the methods that take a value, one for the moments, and one for the quantile.

    `value` and `parameters` each draw from (rng, shape). A parameter that is a count has no derivative.
    """

    def at_value(x, *given):
        return tuple(getattr(ours(*given), method)(x) for method in AT_VALUE)

    def at_value_oracle(x, *given):
        with np.errstate(divide="ignore"):
            return tuple(twin_method(theirs(*given), method)(x) for method in AT_VALUE.values())

    def moments(*given):
        return tuple(getattr(ours(*given), method)() for method in MOMENTS)

    def moments_oracle(*given):
        twin, shape = theirs(*given), np.broadcast_shapes(*map(np.shape, given))
        if 0 in shape:
            return (np.zeros(shape),) * len(MOMENTS)
        return twin.mean(), twin.var(), twin.entropy() if continuous else summed_entropy(twin, shape)

    def batch(rng, n):
        return [draw(rng, n) for draw in parameters]

    real = [i for i, x in enumerate(batch(np.random.default_rng(0), 1)) if x.dtype.kind == "f"]
    with_value = (0,) * continuous + tuple(i + 1 for i in real)
    return [
        Case(
            f"{name} at values",
            at_value,
            at_value_oracle,
            lambda rng, n: [value(rng, (2, n)), *batch(rng, n)],
            with_value,
            tolerance=TOLERANCE,
            threaded=20_000 if "Beta" not in name else 2000,
        ),
        Case(
            f"{name} moments",
            moments,
            moments_oracle,
            batch,
            tuple(real),
            tolerance=TOLERANCE,
        ),
        Case(
            f"{name}.quantile",
            lambda p, *given: ours(*given).quantile(p),
            lambda p, *given: theirs(*given).ppf(p),
            lambda rng, n: [rng.uniform(0.05, 0.95, (2, n)), *batch(rng, n)],
            with_value if continuous else (),
            tolerance=TOLERANCE,
        ),
    ]


def uniform(low, high):
    return lambda rng, shape: rng.uniform(low, high, shape)


def counts(low, high):
    return lambda rng, shape: rng.integers(low, high, shape)


def by_logits(distribution):
    return lambda *given: distribution(*given[:-1], logits=given[-1])


def by_mean(n, mean):
    return nd.NegativeBinomial(n, mean=mean)


def truncated_mean(loc):
    ends = np.array([-1 - loc, 2 - loc])
    return loc - np.diff(stats.norm.pdf(ends), axis=0)[0] / np.diff(special.ndtr(ends), axis=0)[0]


CHANCE, LOGIT, SHAPE = uniform(0.3, 0.7), uniform(-1, 1), uniform(0.7, 5)
TIME, UNIT = uniform(0.2, 3), uniform(0.8, 1.6)
FAMILIES = [
    *family("Bernoulli(probs)", nd.Bernoulli, stats.bernoulli, counts(-1, 3), CHANCE),
    *family(
        "Bernoulli(logits)",
        by_logits(nd.Bernoulli),
        lambda logits: stats.bernoulli(special.expit(logits)),
        counts(-1, 3),
        LOGIT,
    ),
    *family("Binomial(probs)", nd.Binomial, stats.binom, counts(-1, 9), counts(5, 12), CHANCE),
    *family(
        "Binomial(logits)",
        by_logits(nd.Binomial),
        lambda n, logits: stats.binom(n, special.expit(logits)),
        counts(-1, 9),
        counts(5, 12),
        LOGIT,
    ),
    *family("NegativeBinomial(probs)", nd.NegativeBinomial, stats.nbinom, counts(-1, 9), SHAPE, CHANCE),
    *family(
        "NegativeBinomial(mean)",
        by_mean,
        lambda n, mean: stats.nbinom(n, n / (n + mean)),
        counts(-1, 9),
        SHAPE,
        SHAPE,
    ),
    *family("BetaBinomial", nd.BetaBinomial, stats.betabinom, counts(-1, 6), counts(7, 12), SHAPE, SHAPE),
    *family("Beta", nd.Beta, stats.beta, uniform(0.1, 0.9), SHAPE, SHAPE, continuous=True),
    *family("Normal", nd.Normal, stats.norm, uniform(-3, 3), LOGIT, SHAPE, continuous=True),
    *family("StudentT", nd.StudentT, stats.t, uniform(-3, 3), uniform(3, 9), LOGIT, SHAPE, continuous=True),
    *family("F", nd.F, stats.f, uniform(0.2, 4), uniform(1, 9), uniform(5, 12), continuous=True),
    *family("Poisson", nd.Poisson, stats.poisson, counts(-1, 9), SHAPE),
    *family(
        "Gamma",
        lambda a, rate: nd.Gamma(a, rate=rate),
        lambda a, rate: stats.gamma(a, scale=1 / rate),
        TIME,
        SHAPE,
        UNIT,
        continuous=True,
    ),
    *family(
        "Weibull",
        nd.Weibull,
        lambda k, scale: stats.weibull_min(k, scale=scale),
        TIME,
        UNIT,
        UNIT,
        continuous=True,
    ),
    # The moments and the quantiles of these three are plain formulas, which `test_accuracy` checks.
    family(
        "Exponential",
        lambda scale: nd.Exponential(scale=scale),
        lambda scale: stats.expon(scale=scale),
        TIME,
        UNIT,
        continuous=True,
    )[0],
    family(
        "LogNormal",
        nd.LogNormal,
        lambda loc, scale: stats.lognorm(scale, scale=np.exp(loc)),
        TIME,
        LOGIT,
        UNIT,
        continuous=True,
    )[0],
    family("Logistic", nd.Logistic, stats.logistic, uniform(-3, 3), LOGIT, SHAPE, continuous=True)[0],
    Case(
        "Truncated",
        lambda p, loc: ((d := nd.Truncated(nd.Normal(loc), -1, 2)).log_prob(p), d.quantile(p)),
        lambda p, loc: ((d := stats.truncnorm(-1 - loc, 2 - loc, loc)).logpdf(p), d.ppf(p)),
        lambda rng, n: [CHANCE(rng, n), LOGIT(rng, n)],
        (1,),
        tolerance=TOLERANCE,
    ),
    Case(
        "Truncated.mean",
        lambda loc: nd.Truncated(nd.Normal(loc), -1, 2).mean(),
        truncated_mean,
        lambda rng, n: [LOGIT(rng, n)],
        (0,),
        order=1,
    ),
    Case(
        "log_prob_between",
        lambda low, high, rate: (
            nd.Exponential(rate=rate).log_prob_between(low, high),
            nd.Poisson(rate).log_prob_between(low, high),
        ),
        lambda low, high, rate: (
            np.log(-np.expm1(rate * (low - high))) - rate * low,
            np.log(stats.poisson.sf(low, rate) - stats.poisson.sf(high, rate)),
        ),
        # Wide, far out and narrow in turn.
        lambda rng, n: [
            np.resize([0.5, 20.5, 2 - 2.0**-8], n),
            np.resize([2.5, 21.5, 2 + 2.0**-8], n),
            UNIT(rng, n),
        ],
        (2,),
        tolerance=TOLERANCE,
    ),
    Case(
        "Beta.quantile at 0 and 1",
        lambda p, a, b: nd.Beta(a, b).quantile(p),
        stats.beta.ppf,
        lambda rng, n: [np.resize([0, 0.5, 1], n), SHAPE(rng, n), SHAPE(rng, n)],
        (1, 2),
        tolerance=TOLERANCE,
    ),
    Case(
        "NegativeBinomial near the Poisson limit",
        lambda k, n, mean: by_mean(np.multiply(n, 256), mean).log_sf(k),
        lambda k, n, mean: np.log(special.betainc(k + 1, n * 256, mean / (n * 256 + mean))),
        lambda rng, n: [rng.integers(0, 4, n), rng.uniform(2, 3, n), rng.uniform(1, 4, n)],
        (1, 2),
        tolerance=TOLERANCE,
    ),
]

ENTRIES = 4
OBSERVED = np.array([True, False, True, True])


def on_simplex(rng, n):
    return [probabilities(rng, n, ENTRIES), SHAPE(rng, (n, ENTRIES))]


def dirichlet_oracle(x, alpha):
    return np.sum((alpha - 1) * np.log(x) - special.gammaln(alpha), -1) + special.gammaln(alpha.sum(-1))


def series(rng, n):
    return [
        rng.normal(size=(n, ENTRIES)),
        rng.normal(size=(n, ENTRIES)),
        UNIT(rng, (n, 1)) * 0.4 ** np.arange(ENTRIES),
    ]


def gaussian(as_covariance):
    def function(x, loc, column):
        distribution = nd.MultivariateNormal(loc, as_covariance(column))
        return distribution.log_prob(x), distribution.log_prob(x, OBSERVED)

    return function


def gaussian_oracle(x, loc, column):
    def log_prob(kept, residual):
        cov, residual = column[:, abs(kept[:, None] - kept)], residual[:, kept]
        distance = np.einsum("bi,bij,bj->b", residual, np.linalg.inv(cov), residual)
        return -(distance + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2

    every = np.arange(ENTRIES)
    return log_prob(every, x - loc), log_prob(every[OBSERVED], x - loc)


VECTORS = [
    Case(
        "Dirichlet",
        lambda x, alpha: nd.Dirichlet(alpha).log_prob(x),
        dirichlet_oracle,
        on_simplex,
        (0, 1),
        tolerance=TOLERANCE,
    ),
    Case("MultivariateNormal", gaussian(nbops.linalg.toeplitz), gaussian_oracle, series, (0, 1, 2)),
    Case(
        "MultivariateNormal(Toeplitz)", gaussian(nbops.operators.Toeplitz), gaussian_oracle, series, (0, 1, 2)
    ),
]

CLASSES = 19


def categorical(name, make, probs_of):
    def at_value(k, table):
        distribution = nd.Categorical(**{name: table})
        return *(getattr(distribution, method)(k) for method in AT_VALUE), distribution.cdf(
            k, inclusive=False
        )

    def at_value_oracle(k, table):
        probs, k, j = probs_of(table), k[..., None], np.arange(CLASSES)
        at, upto, over, under = (np.sum(probs * mask, -1) for mask in (j == k, j <= k, j > k, j < k))
        with np.errstate(divide="ignore"):
            return np.log(at), at, upto, over, np.log(upto), np.log(over), under

    def moments_oracle(table):
        probs, j = probs_of(table), np.arange(CLASSES)
        mean = probs @ j
        return mean, np.sum(probs * (j - mean[:, None]) ** 2, -1), special.entr(probs).sum(-1)

    def with_values(repeats):
        return lambda rng, n: [rng.integers(0, CLASSES, (repeats, n)), make(rng, n, CLASSES)]

    return [
        Case(
            f"Categorical({name}) at values", at_value, at_value_oracle, with_values(2), (1,), threaded=30_000
        ),
        Case(f"Categorical({name}) at many values", at_value, at_value_oracle, with_values(40), (1,)),
        Case(
            f"Categorical({name}) moments",
            lambda table: tuple(getattr(nd.Categorical(**{name: table}), method)() for method in MOMENTS),
            moments_oracle,
            lambda rng, n: [make(rng, n, CLASSES)],
            (0,),
        ),
        Case(
            f"Categorical({name}).quantile",
            lambda p, table: nd.Categorical(**{name: table}).quantile(p),
            lambda p, table: np.sum(np.cumsum(probs_of(table), -1) < p[..., None], -1).astype(float),
            lambda rng, n: [rng.uniform(0, 0.99, (2, n)), make(rng, n, CLASSES)],
        ),
    ]


def probabilities(rng, rows, classes):
    weights = rng.uniform(0.5, 1, (rows, classes))
    return weights / weights.sum(-1, keepdims=True)


def logits(rng, rows, classes):
    return rng.normal(size=(rows, classes))


def rows_of(make, rng, rows, classes=CLASSES):
    return [rng.integers(0, classes, rows), make(rng, rows, classes)]


def table_workloads(make, target):
    sizes = [(100_000, 64), (100_000, 63), (100_000, 65), (150_000, 50)]
    others = [(1_000_000, 4), (5000, 1000)]
    return tuple(
        Workload(
            f"{rows}×{classes}",
            partial(rows_of, make, rows=rows, classes=classes),
            target if (rows, classes) in sizes else None,
        )
        for rows, classes in sizes + others
    )


def outcomes(rng, n):
    return [rng.integers(0, 2, n).astype(float), rng.normal(size=n)]


def categorical_log_prob(k, logits):
    return nd.Categorical(logits=logits).log_prob(k)


def one_hot(k, classes):
    return k[:, None] == np.arange(classes)


def overdispersed(rng, n):
    return [rng.poisson(5.0, n), rng.uniform(0.5, 20, n), rng.uniform(0.2, 0.8, n)]


TIMED = [
    Case(
        "Categorical.cdf",
        lambda k, probs: nd.Categorical(probs).cdf(k, inclusive=False),
        lambda k, probs: np.sum(probs * (np.arange(CLASSES) < k[:, None]), -1),
        partial(rows_of, probabilities),
        (1,),
        workloads=table_workloads(probabilities, 9),
    ),
    Case(
        "Categorical.log_prob",
        categorical_log_prob,
        lambda k, logits: logits[one_hot(k, CLASSES)] - np.log(np.exp(logits).sum(-1)),
        partial(rows_of, logits),
        (1,),
        workloads=table_workloads(logits, 1.5),
    ),
    Case(
        "Categorical.log_prob gradient",
        lambda k, logits: nbops.grad(lambda x: categorical_log_prob(k, x).sum())(np.asanyarray(logits)),
        lambda k, logits: one_hot(k, CLASSES) - np.exp(logits) / np.exp(logits).sum(-1, keepdims=True),
        partial(rows_of, logits),
        workloads=table_workloads(logits, None)[:1],
    ),
    Case(
        "Bernoulli.log_prob",
        lambda k, logits: nd.Bernoulli(logits=logits).log_prob(k),
        lambda k, logits: special.log_expit(np.where(k == 1, logits, -logits)),
        outcomes,
        (1,),
        threaded=300_000,
        workloads=tuple(Workload(f"{n}", partial(outcomes, n=n), 1.3) for n in (10**6, 700_001, 1_500_000)),
    ),
    Case(
        "NegativeBinomial.log_prob",
        lambda k, n, p: nd.NegativeBinomial(n, p).log_prob(k),
        stats.nbinom.logpmf,
        overdispersed,
        tolerance=TOLERANCE,
        workloads=(Workload("1000000", partial(overdispersed, n=10**6)),),
    ),
]

_CASES = [
    *FAMILIES,
    *VECTORS,
    *categorical("probs", probabilities, lambda probs: probs),
    *categorical("logits", logits, lambda logits: np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)),
    *TIMED,
]
# These hand an argument to NumPy first, which would take it off the device.
_HOST_ONLY = ("NegativeBinomial near the Poisson limit", "Categorical.log_prob gradient")
# Toeplitz systems have no kernel for a GPU.
_HOST_ONLY += ("MultivariateNormal(Toeplitz)",)
CASES = [replace(case, gpu=not case.name.startswith(_HOST_ONLY)) for case in _CASES]
