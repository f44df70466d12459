"""Textbook formulas in mpmath, for 300 digits or more."""

import itertools

import mpmath as mp
import numpy as np

CONVERGED = mp.mpf(10) ** -130


def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def log_choose(n, k):
    return -mp.log(n + 1) - log_beta(k + 1, n - k + 1)


def beta_masses(a, b, x, y):
    """I_x(a, b) and its complement, by DLMF 8.17.8 where that is short, and else by DLMF 8.17.22."""
    series = (a + b) * min(x, y) < 300
    if y < x if series else x * (a + b + 2) > a + 1:
        return beta_masses(b, a, y, x)[::-1]
    if series:
        factor = mp.hyp2f1(a + b, 1, a + 1, x)
    else:
        factor, c, d = mp.mpf(1), mp.inf, mp.mpf(1)
        for i in itertools.count(1):
            m = i // 2
            term = (-(a + m) * (a + b + m) if i % 2 else m * (b - m)) * x / ((a + i - 1) * (a + i))
            c, d = 1 + term / c, 1 / (1 + term * d)
            factor *= c * d if i > 1 else d
            c = c if i > 1 else mp.mpf(1)
            if i > 2 and i % 2 and abs(c * d - 1) < CONVERGED:
                break
    mass = mp.exp(a * mp.log(x) + b * mp.log(y) - log_beta(a, b)) / a * factor
    return mass, 1 - mass


def gamma_masses(a, x):
    """P(a, x) and Q(a, x), by Kummer's series where that is short, and else by a continued fraction."""
    power = mp.exp(a * mp.log(x) - x - mp.loggamma(a))
    if x < 300:
        mass = power / a * mp.hyp1f1(1, a + 1, x)
        return mass, 1 - mass
    is_upper = x > a
    fraction = c = x + 1 - a if is_upper else a
    d = mp.mpf(0)
    for i in itertools.count(1):
        top = i * (a - i) if is_upper else -(a + i // 2) * x if i % 2 else i // 2 * x
        bottom = x + 2 * i + 1 - a if is_upper else a + i
        c, d = bottom + top / c, 1 / (bottom + top * d)
        fraction *= c * d
        if i % 2 and abs(c * d - 1) < CONVERGED:
            break
    return (power / fraction, 1 - power / fraction)[:: -1 if is_upper else 1]


# Each family gives its log-probability, and a function for the masses on both sides.
def binomial(k, n, p, q):
    log_prob = log_choose(n, k) + k * mp.log(p) + (n - k) * mp.log(q)
    return log_prob, lambda: beta_masses(n - k, k + 1, q, p)


def negative_binomial(k, n, p, q):
    log_prob = n * mp.log(p) + k * mp.log(q) - log_beta(n, k + 1) - mp.log(n + k)
    return log_prob, lambda: beta_masses(n, k + 1, p, q)


def beta_binomial(k, n, a, b):
    def log_prob(j):
        return log_choose(n, j) + log_beta(j + a, n - j + b) - log_beta(a, b)

    def masses():
        terms = [mp.exp(log_prob(0))]
        for j in range(int(n)):
            terms.append(terms[-1] * ((n - j) * (a + j)) / ((j + 1) * (b + n - j - 1)))
        return mp.fsum(terms[: int(k) + 1]), mp.fsum(terms[int(k) + 1 :])

    return log_prob(k), masses


def beta(x, a, b):
    return (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - log_beta(a, b), lambda: beta_masses(a, b, x, 1 - x)


def fisher(r, dfn, dfd):
    a, b, x, y = dfn / 2, dfd / 2, dfn * r / (dfn * r + dfd), dfd / (dfn * r + dfd)
    return a * mp.log(x) + b * mp.log(y) - log_beta(a, b) - mp.log(r), lambda: beta_masses(a, b, x, y)


def student_t(z, df):
    def masses():
        beyond = fisher(z * z, mp.mpf(1), df)[1]()[1] / 2
        return (beyond, 1 - beyond)[:: 1 if z < 0 else -1]

    return -(df + 1) / 2 * mp.log1p(z * z / df) - mp.log(df) / 2 - log_beta(df / 2, 0.5), masses


def normal(x, loc, scale):
    z = (x - loc) / scale
    return -z * z / 2 - mp.log(2 * mp.pi * scale**2) / 2, lambda: (mp.ncdf(z), mp.ncdf(-z))


def logistic(logit):
    return 1 / (1 + mp.exp(-logit)), 1 / (1 + mp.exp(logit))


def poisson(k, rate):
    return k * mp.log(rate) - rate - mp.loggamma(k + 1), lambda: gamma_masses(k + 1, rate)[::-1]


def gamma(x, a, rate):
    return a * mp.log(x * rate) - x * rate - mp.loggamma(a) - mp.log(x), lambda: gamma_masses(a, x * rate)


def weibull(x, shape, scale):
    hazard = (x / scale) ** shape
    return mp.log(shape * hazard / x) - hazard, lambda: (-mp.expm1(-hazard), mp.exp(-hazard))


def log_normal(x, loc, scale):
    log_prob, masses = normal(mp.log(x), loc, scale)
    return log_prob - mp.log(x), masses


def shifted_logistic(x, loc, scale):
    lower, upper = logistic((x - loc) / scale)
    return mp.log(lower * upper / scale), lambda: (lower, upper)


def logs(formula, point):
    """log_prob, log_cdf and log_sf."""
    log_prob, masses = formula(*point)
    lower, upper = masses()
    sides = ((lower, upper), (upper, lower))
    return np.array([log_prob, *(mp.log(mass) if mass < rest else mp.log1p(-rest) for mass, rest in sides)])


def log_between(formula, low, high, *parameters, support=(-mp.inf, mp.inf)):
    """log P(low < X ≤ high), from the tails that are small."""

    def masses(x):
        return (0, 1) if x <= support[0] else (1, 0) if x >= support[1] else formula(x, *parameters)[1]()

    (below, from_low), (up_to_high, above) = masses(low), masses(high)
    if below + above < 0.5:
        return mp.log1p(-(below + above))
    return mp.log(up_to_high - below if below < above else from_low - above)


def central_difference(function, point, argnums):
    """The derivative in these arguments, to about 30 digits."""
    steps, total = [(abs(mp.mpf(x)) or 1) * mp.mpf(2) ** -100 for x in point], 0
    for signs in itertools.product((-1, 1), repeat=len(argnums)):
        moves = [sum(sign for sign, i in zip(signs, argnums) if i == j) for j in range(len(point))]
        total += np.prod(signs) * function(
            *(x + n * h if n else mp.mpf(x) for x, n, h in zip(point, moves, steps))
        )
    return total / mp.fprod(2 * steps[i] for i in argnums)
