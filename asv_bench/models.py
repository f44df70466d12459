"""Whole models, each written once for nbops and its peers: `model(lib)` gives the loss, a start and the data.

`lib` has `np`, and the log-densities that the models use.
"""

from types import SimpleNamespace

import numpy

import nbops
from nbops import distributions, special

NBOPS = SimpleNamespace(
    np=nbops.numpy,
    scan=nbops.scan,
    logsumexp=special.logsumexp,
    log_softmax=special.log_softmax,
    categorical=lambda y, logits: distributions.Categorical(logits=logits).log_prob(y),
    normal=lambda y, loc, scale: distributions.Normal(loc, scale).log_prob(y),
    student_t=lambda y, df, loc, scale: distributions.StudentT(df, loc, scale).log_prob(y),
    bernoulli=lambda y, logits: distributions.Bernoulli(logits=logits).log_prob(y),
    negative_binomial=lambda y, n, mean: distributions.NegativeBinomial(n, mean=mean).log_prob(y),
)


def jax_library():
    import jax
    from jax.scipy import stats

    jax.config.update("jax_enable_x64", True)
    return SimpleNamespace(
        np=jax.numpy,
        scan=jax.lax.scan,
        logsumexp=jax.scipy.special.logsumexp,
        log_softmax=jax.nn.log_softmax,
        categorical=lambda y, logits: (jax.nn.one_hot(y, logits.shape[1]) * jax.nn.log_softmax(logits)).sum(
            1
        ),
        normal=stats.norm.logpdf,
        student_t=stats.t.logpdf,
        bernoulli=lambda y, logits: y * logits - jax.nn.softplus(logits),
        negative_binomial=lambda y, n, mean: stats.nbinom.logpmf(y, n, n / (n + mean)),
    )


def torch_library():
    """It has no `scan`. Its distributions check no argument, and a number becomes float64, as with ours."""
    import torch
    from torch import distributions as d

    torch.set_default_dtype(torch.float64)
    d.Distribution.set_default_validate_args(False)
    return SimpleNamespace(
        np=torch,
        logsumexp=torch.logsumexp,
        log_softmax=lambda x: torch.log_softmax(x, 0),
        categorical=lambda y, logits: d.Categorical(logits=logits).log_prob(y),
        normal=lambda y, loc, scale: d.Normal(loc, scale).log_prob(y),
        student_t=lambda y, df, loc, scale: d.StudentT(df, loc, scale).log_prob(y),
        bernoulli=lambda y, logits: d.Bernoulli(logits=logits).log_prob(y),
        negative_binomial=lambda y, n, mean: d.NegativeBinomial(n, logits=(mean / n).log()).log_prob(y),
    )


def eight_schools(lib, rng):
    def loss(t, y, sigma):
        mu, tau, z = t[0], lib.np.exp(t[1]), t[2:]
        prior = lib.normal(z, 0.0, 1.0).sum() + lib.normal(mu, 0.0, 5.0) - lib.np.log1p((tau / 5) ** 2) + t[1]
        return -(prior + lib.normal(y, mu + tau * z, sigma).sum())

    y, sigma = [28.0, 8, -3, 7, -1, 1, 18, 12], [15.0, 10, 16, 11, 9, 11, 10, 18]  # Rubin (1981)
    return loss, rng.normal(size=10), (numpy.array(y), numpy.array(sigma))


def logistic(rows, columns):
    def model(lib, rng):
        def loss(w, x, y):
            return -lib.bernoulli(y, x @ w).sum()

        data = rng.normal(size=(rows, columns)), 1.0 * (rng.random(rows) < 0.5)
        return loss, 0.3 * rng.normal(size=columns), data

    return model


def mixture(count, rows):
    def model(lib, rng):
        def loss(t, y):
            weights, loc, log_scale = t.reshape(3, count)
            parts = lib.log_softmax(weights) + lib.normal(y[:, None], loc, lib.np.exp(log_scale))
            return -lib.logsumexp(parts, axis=1).sum()

        return loss, 0.5 * rng.normal(size=3 * count), (2 * rng.normal(size=rows),)

    return model


def varying_intercepts(lib, rng):
    def loss(t, group, x, y):
        mu, slope, spread, noise, intercepts = t[0], t[1], lib.np.exp(t[2]), lib.np.exp(t[3]), t[4:]
        fit = lib.normal(y, intercepts[group] + slope * x, noise).sum()
        return -(fit + lib.normal(intercepts, mu, spread).sum())

    group = numpy.sort(rng.integers(386, size=12573))
    return loss, 0.3 * rng.normal(size=390), (group, *rng.normal(size=(2, 12573)))


def negative_binomial(lib, rng):
    def loss(t, x, y):
        return -lib.negative_binomial(y, lib.np.exp(t[0]), lib.np.exp(x @ t[1:])).sum()

    data = rng.normal(size=(20190, 10)), 1.0 * rng.negative_binomial(1, 0.25, 20190)
    return loss, 0.1 * rng.normal(size=11), data


def student_t(lib, rng):
    def loss(t, x, y):
        return -lib.student_t(y, lib.np.exp(t[0]), t[1] + t[2] * x, lib.np.exp(t[3])).sum()

    return loss, numpy.array([1.3, 0.1, 0.2, 0.1]), (rng.normal(size=10**5), rng.standard_t(4, 10**5))


def garch(lib, rng):
    def loss(t, y):
        level, news, memory = lib.np.exp(t)

        def step(variance, y):
            return level + news * y**2 + memory * variance, lib.normal(y, 0.0, lib.np.sqrt(variance))

        return -lib.scan(step, 1.0, y)[1].sum()

    return loss, numpy.log([0.1, 0.1, 0.7]), (rng.normal(size=1000),)


def hidden_markov(states, steps):
    def model(lib, rng):
        def loss(t, y):
            moves = lib.log_softmax(t[2 * states :].reshape(states, states), axis=1)
            loc, scale = t[:states], lib.np.exp(t[states : 2 * states])

            def step(forward, y):
                return lib.logsumexp(forward[:, None] + moves, axis=0) + lib.normal(y, loc, scale), None

            return -lib.logsumexp(lib.scan(step, lib.np.full(states, -numpy.log(states)), y)[0])

        return loss, 0.5 * rng.normal(size=states * (states + 2)), (2 * rng.normal(size=steps),)

    return model


def kalman(states, series, steps):
    def model(lib, rng):
        np, observe = lib.np, rng.normal(size=(series, states))

        def loss(t, y):
            move, variances = t[: states**2].reshape(states, states), np.exp(t[states**2 :])
            shocks, noise = np.diag(variances[:states]), np.diag(variances[states:])

            def step(state, y):
                mean, cov = move @ state[0], move @ state[1] @ move.T + shocks
                error, spread = y - observe @ mean, observe @ cov @ observe.T + noise
                gain = np.linalg.solve(spread, observe @ cov).T
                misfit = np.linalg.slogdet(spread)[1] + error @ np.linalg.solve(spread, error)
                return (mean + gain @ error, cov - gain @ observe @ cov), misfit

            return 0.5 * lib.scan(step, (np.zeros(states), np.eye(states)), y)[1].sum()

        return loss, 0.3 * rng.normal(size=states**2 + states + series), (rng.normal(size=(steps, series)),)

    return model


def crossed_effects(lib, rng):
    def loss(t, person, item, y):
        ability, difficulty = t[:1000], t[1000:]
        prior = lib.normal(t, 0.0, 1.0).sum()
        return -(prior + lib.bernoulli(y, ability[person] - difficulty[item]).sum())

    data = rng.integers(1000, size=50_000), rng.integers(100, size=50_000), 1.0 * (rng.random(50_000) < 0.5)
    return loss, rng.normal(size=1100), data


def weibull_survival(lib, rng):
    def loss(t, x, log_time, died):
        z = lib.np.exp(t[0]) * (log_time - x @ t[1:])
        return -lib.np.sum(lib.np.where(died, t[0] + z - log_time, 0.0) - lib.np.exp(z))

    data = rng.normal(size=(20_000, 6)), rng.normal(size=20_000), rng.random(20_000) < 0.7
    return loss, 0.1 * rng.normal(size=7), data


def many_classes(lib, rng):
    def loss(w, x, y):
        return -lib.categorical(y, x @ w.reshape(8, 10)).sum()

    data = rng.normal(size=(20_000, 8)), rng.integers(10, size=20_000)
    return loss, 0.1 * rng.normal(size=80), data


def censored_student_t(lib, rng):
    """JAX has no gradient of this tail in the degrees of freedom."""

    def loss(t, y):
        family = distributions.StudentT(lib.np.exp(t[0]), t[1])
        return -lib.np.where(y < 2, family.log_prob(y), family.log_sf(y)).sum()

    return loss, numpy.array([1.4, 0.9]), (numpy.minimum(1 + rng.standard_t(4, 400), 2),)


def prepared(model, lib=NBOPS, is_captured=True):
    """The loss, points near the start, and the arguments that follow a point."""
    loss, start, data = model(lib, numpy.random.default_rng(0))
    points = start + 0.02 * numpy.random.default_rng(1).normal(size=(8, len(start)))
    return (lambda t: loss(t, *data), list(points), ()) if is_captured else (loss, list(points), data)


#: Each model, and the ratio to `jax.jit` that it is to reach.
MODELS = {
    "Eight schools, non-centred": (eight_schools, 3),
    "Logistic regression, 3020×5": (logistic(3020, 5), 4),
    "Mixture of 2 normals, 1000 points": (mixture(2, 1000), 3),
    "Varying intercepts, 12573 rows in 386 groups": (varying_intercepts, 3),
    "Negative binomial regression, 20190×10": (negative_binomial, 3),
    "Student-t regression, 1e5 rows": (student_t, 3),
    "Mixture of 5 normals, 1e5 points": (mixture(5, 10**5), 3),
    "Logistic regression, 5e5×20": (logistic(500_000, 20), 3),
    "GARCH(1,1) by `scan`, 1000 steps": (garch, 5),
    "Hidden Markov model by `scan`, 3 states, 500 steps": (hidden_markov(3, 500), 2),
    "Kalman filter by `scan`, 2 states, 200 steps": (kalman(2, 2, 200), 5),
    "Hidden Markov model by `scan`, 12 states, 500 steps": (hidden_markov(12, 500), None),
    "Kalman filter by `scan`, 4 states and 3 series, 200 steps": (kalman(4, 3, 200), None),
    "Crossed effects, 5e4 answers of 1000 people to 100 items": (crossed_effects, None),
    "Weibull survival regression, 2e4×6": (weibull_survival, None),
    "Regression on 10 classes, 2e4×8": (many_classes, None),
}
