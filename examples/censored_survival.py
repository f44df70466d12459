"""Weibull, log-normal and gamma regressions of times that are censored to the right and to intervals.

The data are the days that 69 patients lived after a heart transplant (Miller, Biometrika 63, 1976), as
statsmodels ships them. A death on day d lies in (d - 1, d], and that of a patient who was alive at the end
lies later. In each model, an age of 50 or more multiplies the time by exp(effect).
"""

from pathlib import Path

import scipy.optimize
import scipy.stats
from statsmodels.datasets import heart

import nbops
import nbops.numpy as np
from nbops.distributions import Gamma, LogNormal, Weibull

#: Each family from the log of its scale, and a shape that is larger for times that spread less.
FAMILIES = {
    "Weibull": lambda log_scale, shape: Weibull(shape, np.exp(log_scale)),
    "log-normal": lambda log_scale, shape: LogNormal(log_scale, 1 / shape),
    "gamma": lambda log_scale, shape: Gamma(shape, scale=np.exp(log_scale)),
}
AGES = "under 50", "50 or older"


def load():
    """Each time lies in (low, high]."""
    table = heart.load_pandas().data
    days, has_died = table["survival"].to_numpy(), table["censors"].to_numpy() == 1
    return days - has_died, np.where(has_died, days, np.inf), table["age"].to_numpy() >= 50


def time_given(family, theta, is_older):
    """`theta` holds the constant, the effect and the log of the shape."""
    return FAMILIES[family](theta[0] + theta[1] * is_older, np.exp(theta[2]))


def negative_log_likelihood(theta, family, low, high, is_older):
    return -time_given(family, theta, is_older).log_prob_between(low, high).sum()


def objective_for(family, data):
    return nbops.value_and_grad(lambda theta: negative_log_likelihood(theta, family, *data))


def fit(family, data):
    """The estimates, their standard errors and the log-likelihood."""
    start = np.array([np.log(data[0].mean()), 0, 0])
    best = scipy.optimize.minimize(nbops.jit(objective_for(family, data)), start, jac=True, method="BFGS")
    if not best.success:
        raise RuntimeError(best.message)
    information = nbops.hessian(negative_log_likelihood)(best.x, family, *data)
    return best.x, np.sqrt(np.diag(np.linalg.inv(information))), -best.fun


def plot_survival(estimates, data, path):
    from matplotlib.figure import Figure

    (low, high, is_older), days = data, np.arange(1801.0)
    figure = Figure(figsize=(7.5, 3.2), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for older, (axes, title) in enumerate(zip(panels, AGES)):
        died, lived = (is_older == older) & (high < np.inf), (is_older == older) & (high == np.inf)
        steps = scipy.stats.ecdf(scipy.stats.CensoredData(high[died], right=low[lived])).sf
        axes.step(days, steps.evaluate(days), "gray", where="post", label="Kaplan-Meier")
        for (family, theta), style in zip(estimates.items(), ("-", "--", ":")):
            axes.plot(days, time_given(family, theta, older).sf(days), style, label=family)
        axes.set(title=title, xlabel="days after the transplant", ylim=(0, 1.02))
    panels[0].set_ylabel("share alive")
    panels[1].legend()
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path)


def main():
    data, estimates = load(), {}
    right = np.sum(data[1] == np.inf)
    print(f"{len(data[0])} times: {right} censored to the right, and the others to a day")
    print(f"{'':11}{'constant':>18}{'effect':>18}{'log shape':>18}{'log-likelihood':>16}")
    for family in FAMILIES:
        estimates[family], errors, log_likelihood = fit(family, data)
        columns = "".join(f"{x:9.4f} ({error:.4f})" for x, error in zip(estimates[family], errors))
        print(f"{family:11}{columns}{log_likelihood:16.4f}")
    path = Path("out/censored_survival.png")
    plot_survival(estimates, data, path)
    print("fitted curves:", path)


if __name__ == "__main__":
    main()
