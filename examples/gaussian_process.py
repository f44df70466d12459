"""Fit a stationary Gaussian process to the yearly sunspot numbers of 1700 to 2008, and forecast them.

On evenly spaced times a stationary covariance is a Toeplitz matrix, so the likelihood and its gradient
need only its first column. The data ships with statsmodels; the plot goes to out/gaussian_process.png.

    python -m examples.gaussian_process
"""

from pathlib import Path

from scipy.optimize import minimize
from statsmodels.datasets import sunspots

import nbops
import nbops.numpy as np
from nbops.linalg import toeplitz
from nbops.operators import Toeplitz

# Sizes are standard deviations, and the rest are years. The fit works on their logarithms.
START = {"cycle size": 2, "cycle memory": 20, "period": 10, "drift size": 1, "drift memory": 20}
HORIZON = 30


def load():
    """The years, and the square roots of the counts, which are closer to Gaussian."""
    table = sunspots.load_pandas().data
    return table["YEAR"].to_numpy(), np.sqrt(table["SUNACTIVITY"].to_numpy())


def covariance(log_parameters, count):
    """At lags 0 to count - 1: a cycle that slowly loses its phase, and a smooth drift in its level."""
    cycle_size, cycle_memory, period, drift_size, drift_memory = np.exp(log_parameters)
    lag = np.arange(count)
    cycle = cycle_size**2 * np.exp(-lag / cycle_memory) * np.cos(2 * np.pi * lag / period)
    drift = drift_size**2 * (1 + lag / drift_memory) * np.exp(-lag / drift_memory)
    return cycle + drift


def negative_log_likelihood(log_parameters, y):
    matrix = Toeplitz(covariance(log_parameters, len(y)))
    return (y @ matrix.solve(y) + matrix.slogdet().logabsdet + len(y) * np.log(2 * np.pi)) / 2


def fit(y):
    objective = nbops.jit(nbops.value_and_grad(negative_log_likelihood))
    return minimize(
        objective, np.log(list(START.values())), args=(y - y.mean(),), jac=True, method="L-BFGS-B"
    )


def forecast(log_parameters, y):
    """The mean and the standard deviation of each of the next HORIZON years."""
    n = len(y)
    column = covariance(log_parameters, n + HORIZON)
    cross = toeplitz(column[n:0:-1], column[n:])  # between the past and the future
    weights = Toeplitz(column[:n]).solve(cross)
    return y.mean() + (y - y.mean()) @ weights, np.sqrt(column[0] - np.sum(cross * weights, axis=0))


def plot(years, y, log_parameters, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3), layout="constrained")
    series, lags = figure.subplots(1, 2, width_ratios=(5, 2))
    future, (mean, deviation) = years[-1] + 1 + np.arange(HORIZON), forecast(log_parameters, y)
    low, middle, high = (np.maximum(mean + z * deviation, 0) ** 2 for z in (-1.645, 0, 1.645))
    series.plot(years, y**2, color="0.3", linewidth=0.8, label="observed")
    series.plot(future, middle, label="forecast median")
    series.fill_between(future, low, high, alpha=0.25, linewidth=0, label="90% interval")
    series.set(xlabel="year", ylabel="sunspot number", ylim=(0, 230))
    series.legend(frameon=False, ncols=3, loc="upper left")

    centred, count = y - y.mean(), 45
    observed = np.correlate(centred, centred, "full")[len(y) - 1 :][:count] / len(y)
    lags.plot(observed, ".", color="0.3", label="observed")
    lags.plot(covariance(log_parameters, count), label="fitted")
    lags.set(xlabel="lag, years", ylabel="covariance of square roots")
    lags.legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main():
    years, y = load()
    result = fit(y)
    print(f"log-likelihood {-result.fun:.3f} after {result.nfev} evaluations")
    for name, value in zip(START, np.exp(result.x)):
        print(f"{name:>13} {value:7.3f}")
    path = Path("out/gaussian_process.png")
    plot(years, y, result.x, path)
    print(f"saved {path}")


if __name__ == "__main__":
    main()
