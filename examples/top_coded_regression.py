"""A top-coded negative binomial regression of doctor visits in the RAND Health Insurance Experiment.

The mean is exp(Xβ) and the variance μ + αμ². A count of 10 or more is known only as "10 or more", so its
likelihood is an incomplete beta function with 1/α as a shape, and the fit needs the gradient in that shape.
"""

import time
import timeit
from pathlib import Path

import scipy.optimize
from statsmodels.datasets import randhie

import nbops
import nbops.numpy as np
from nbops.distributions import NegativeBinomial

TOP = 10


def load():
    data = randhie.load_pandas()
    regressors = data.exog.copy()
    regressors.insert(0, "const", 1.0)
    return list(regressors), regressors.to_numpy(float), np.minimum(data.endog.to_numpy(), TOP)


def visits_given(theta, regressors):
    """`theta` holds β and then log α."""
    return NegativeBinomial(np.exp(-theta[-1]), mean=np.exp(regressors @ theta[:-1]))


def negative_log_likelihood(theta, regressors, visits):
    exact = visits < TOP
    of_exact = visits_given(theta, regressors[exact]).log_prob(visits[exact])
    of_top_coded = visits_given(theta, regressors[~exact]).log_sf(TOP - 1)
    return -(of_exact.sum() + of_top_coded.sum())


def objective_for(regressors, visits):
    return nbops.value_and_grad(lambda theta: negative_log_likelihood(theta, regressors, visits))


def fit(regressors, visits):
    """The estimates, their standard errors and the log-likelihood."""
    start, objective = np.zeros(regressors.shape[1] + 1), nbops.jit(objective_for(regressors, visits))
    best = scipy.optimize.minimize(objective, start, jac=True, method="BFGS", options={"gtol": 1e-3})
    if not best.success:
        raise RuntimeError(best.message)
    information = nbops.hessian(negative_log_likelihood)(best.x, regressors, visits)
    return best.x, np.sqrt(np.diag(np.linalg.inv(information))), -best.fun


def plot_counts(theta, regressors, visits, path):
    from matplotlib.figure import Figure

    model, counts = visits_given(theta, regressors), np.arange(TOP + 1)
    fitted = np.append(model.prob(counts[:-1, None]).sum(axis=1), model.sf(TOP - 1).sum())
    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.bar(counts, np.bincount(visits), color="lightsteelblue", label="observed")
    axes.plot(counts, fitted, "o", color="darkred", label="fitted")
    axes.set_xticks(counts, [*map(str, range(TOP)), f"{TOP}+"])
    axes.set(xlabel="visits to a doctor in a year", ylabel="person-years")
    axes.legend()
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path)


def milliseconds(f, theta):
    return 1e3 * min(timeit.repeat(lambda: f(theta), number=1, repeat=50))


def main():
    names, regressors, visits = load()
    print(f"Top-coded negative binomial regression: {len(visits)} rows, {np.sum(visits == TOP)} top-coded")
    start = time.perf_counter()
    theta, errors, log_likelihood = fit(regressors, visits)
    print(f"fit and Hessian, with compilation: {time.perf_counter() - start:.2f} s")
    objective = objective_for(regressors, visits)
    plain, jitted = (milliseconds(f, theta) for f in (objective, nbops.jit(objective)))
    print(f"value and gradient: {plain:.2f} ms, with jit {jitted:.2f} ms; a gain of {plain / jitted:.1f}×")
    print(f"{'':10}{'estimate':>10}{'std. error':>12}")
    for name, estimate, error in zip([*names, "log alpha"], theta, errors):
        print(f"{name:10}{estimate:10.5f}{error:12.5f}")
    print(f"log-likelihood {log_likelihood:.4f}, alpha {np.exp(theta[-1]):.5f}")
    path = Path("out/top_coded_regression.png")
    plot_counts(theta, regressors, visits, path)
    print("observed and fitted counts:", path)


if __name__ == "__main__":
    main()
