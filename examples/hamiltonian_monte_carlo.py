"""Hamiltonian Monte Carlo in `@njit`, for the survival of 69 patients after a heart transplant.

The log of the time is Student-t about a line in the age, and 24 patients were still alive at the end. The
data are Miller's (Biometrika 63, 1976), as statsmodels ships them. The priors are flat.
"""

import time

import numba
import numpy as np
import scipy.optimize
from statsmodels.datasets import heart

import nbops
from nbops.distributions import StudentT

NAMES = ["constant", "age, in decades", "log scale"]
DEGREES_OF_FREEDOM = 4

_table = heart.load_pandas().data
LOG_DAYS, HAS_DIED = np.log(_table["survival"].to_numpy()), _table["censors"].to_numpy() == 1
DECADES = (_table["age"].to_numpy() - 45) / 10


def potential(theta):
    """Minus the log-likelihood."""
    log_days = StudentT(DEGREES_OF_FREEDOM, theta[0] + theta[1] * DECADES, np.exp(theta[2]))
    return -np.where(HAS_DIED, log_days.log_prob(LOG_DAYS), log_days.log_sf(LOG_DAYS)).sum()


@numba.njit
def sample(potential_and_gradient, theta, scales, draws, generator, step=0.3, most_steps=10):
    """With `scales` for the square roots of the inverse masses (Neal, Handbook of MCMC, 2011, chapter 5)."""
    chain = np.empty((draws, len(theta)))
    energy, gradient = potential_and_gradient(theta)
    for draw in range(draws):
        momentum = generator.standard_normal(len(theta))
        total = energy + 0.5 * np.sum(momentum**2)
        new_theta, new_energy, new_gradient = theta, energy, gradient
        for _ in range(generator.integers(1, most_steps + 1)):
            momentum -= 0.5 * step * scales * new_gradient
            new_theta = new_theta + step * scales * momentum
            new_energy, new_gradient = potential_and_gradient(new_theta)
            momentum -= 0.5 * step * scales * new_gradient
        if np.log(generator.random()) < total - new_energy - 0.5 * np.sum(momentum**2):
            theta, energy, gradient = new_theta, new_energy, new_gradient
        chain[draw] = theta
    return chain


def maximum_likelihood(objective):
    """The estimates and their standard errors."""
    best = scipy.optimize.minimize(objective, np.zeros(3), jac=True).x
    return best, np.sqrt(np.diag(np.linalg.inv(nbops.hessian(potential)(best))))


def main(draws=20_000):
    objective = nbops.jit(nbops.value_and_grad(potential)).compile(np.array([5.0, 0.0, 0.5]))
    estimates, errors = maximum_likelihood(objective)
    generator = np.random.default_rng(0)
    warm = sample(objective, estimates, errors, 500, generator)[-1]
    start = time.perf_counter()
    chain = sample(objective, warm, errors, draws, generator)
    print(f"{draws} draws in {time.perf_counter() - start:.2f} s. {objective.explain().splitlines()[-1]}")
    print(f"{'':16}{'estimate':>10}{'std. error':>12}{'posterior mean':>16}{'std. dev.':>11}")
    for row in zip(NAMES, estimates, errors, chain.mean(axis=0), chain.std(axis=0)):
        print("{:16}{:10.3f}{:12.3f}{:16.3f}{:11.3f}".format(*row))
    return estimates, errors, chain


if __name__ == "__main__":
    main()
