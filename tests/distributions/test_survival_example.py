"""The censored regressions of the example, against a fit that uses SciPy alone."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.tools.numdiff import approx_hess

import nbops

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "censored_survival.py"))
TWINS = {"Weibull": (stats.weibull_min, 1), "log-normal": (stats.lognorm, -1), "gamma": (stats.gamma, 1)}


@pytest.mark.parametrize("family", EXAMPLE["FAMILIES"])
def test_the_fit(family):
    data, (twin, sign) = EXAMPLE["load"](), TWINS[family]
    low, high, is_older = data

    def loss(theta):
        given = np.exp(sign * theta[2]), 0, np.exp(theta[0] + theta[1] * is_older)
        return -np.log(twin.sf(low, *given) - twin.sf(high, *given)).sum()

    theta, errors, log_likelihood = EXAMPLE["fit"](family, data)
    best = scipy.optimize.minimize(loss, [6, 0, 0], jac="3-point")
    assert_allclose(theta, best.x, atol=1e-5)
    assert_allclose(log_likelihood, -best.fun, rtol=1e-11)
    assert_allclose(errors, np.sqrt(np.diag(np.linalg.inv(approx_hess(best.x, loss)))), rtol=1e-5)
    explained = nbops.jit(EXAMPLE["objective_for"](family, data)).explain(theta)
    assert explained.startswith("Compiled, as 1 of 1")
    assert "Calls outside the loops: 0" in explained
