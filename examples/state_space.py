"""A Kalman filter by `scan`, for the weekly CO₂ at Mauna Loa from 1958 to 2001.

The state is a level, its slope and a yearly cycle, and 59 of the 2,284 weeks have no measurement. The data
are those of Keeling and Whorf (2004), as statsmodels ships them. Its own filter is the check.
"""

import timeit

import numpy as np
import scipy.linalg
import scipy.optimize
from statsmodels.datasets import co2
from statsmodels.tsa.statespace.structural import UnobservedComponents

import nbops
from nbops.distributions import Normal

NAMES = ["measurement", "level", "cycle"]
WEEKS_IN_A_YEAR = 365.25 / 7

PPM = co2.load_pandas().data["co2"].to_numpy()
_cos, _sin = np.cos(2 * np.pi / WEEKS_IN_A_YEAR), np.sin(2 * np.pi / WEEKS_IN_A_YEAR)
TRANSITION = scipy.linalg.block_diag([[1, 1], [0, 1]], [[_cos, _sin], [-_sin, _cos]])
OBSERVED = np.array([1.0, 0, 1, 0])
START = np.array([315.0, 0, 0, 0]), np.diag([100.0, 1, 100, 100])


def negative_log_likelihood(log_variances):
    noise, level, cycle = np.exp(log_variances)
    shocks = level * np.diag([1.0, 0, 0, 0]) + cycle * np.diag([0.0, 0, 1, 1])

    def step(state, ppm):
        (mean, cov), log_prob = state, 0.0
        if not np.isnan(ppm):
            forecast, shared = OBSERVED @ mean, cov @ OBSERVED
            variance = OBSERVED @ shared + noise
            log_prob = Normal(forecast, np.sqrt(variance)).log_prob(ppm)
            mean, cov = (
                mean + shared * ((ppm - forecast) / variance),
                cov - np.outer(shared, shared) / variance,
            )
        return (TRANSITION @ mean, TRANSITION @ cov @ TRANSITION.T + shocks), log_prob

    return -nbops.scan(step, START, PPM)[1].sum()


def peer():
    """The same model in statsmodels."""
    cycle = [{"period": WEEKS_IN_A_YEAR, "harmonics": 1}]
    model = UnobservedComponents(
        PPM, "local linear deterministic trend", freq_seasonal=cycle, loglikelihood_burn=0
    )
    model.ssm.initialize_known(*START)
    return model


def main():
    objective, model = nbops.jit(nbops.value_and_grad(negative_log_likelihood)), peer()
    best = scipy.optimize.minimize(objective, np.full(3, -3.0), jac=True, method="L-BFGS-B", tol=1e-12)
    theirs = model.fit(np.exp(np.full(3, -3.0)), disp=False, cov_type="none")
    print(f"{'variance':16}{'nbops':>12}{'statsmodels':>14}")
    for row in zip([*NAMES, "log-likelihood"], [*np.exp(best.x), -best.fun], [*theirs.params, theirs.llf]):
        print("{:16}{:12.5f}{:14.5f}".format(*row))
    calls = lambda: objective(best.x), lambda: (model.loglike(theirs.params), model.score(theirs.params))
    print(
        "{:16}{:12.2f}{:14.2f}".format(
            "gradient, ms", *(1e3 * min(timeit.repeat(f, number=1)) for f in calls)
        )
    )
    return objective, best, theirs


if __name__ == "__main__":
    main()
