"""The example's fit, checked with dense matrices."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.linalg import toeplitz
from scipy.stats import multivariate_normal

from examples import gaussian_process as example


def test_the_fit_finds_the_solar_cycle():
    _, y = example.load()
    result, n = example.fit(y), len(y)
    assert result.success
    assert 10 < dict(zip(example.START, np.exp(result.x)))["period"] < 11.5

    def log_likelihood(log_parameters):
        return multivariate_normal.logpdf(y - y.mean(), cov=toeplitz(example.covariance(log_parameters, n)))

    assert_allclose(-result.fun, log_likelihood(result.x), rtol=1e-12)
    steps = 0.01 * np.eye(len(result.x))
    assert all(log_likelihood(result.x + step) < -result.fun for step in (*steps, *-steps))

    joint = toeplitz(example.covariance(result.x, n + example.HORIZON))
    weights = np.linalg.solve(joint[:n, :n], joint[:n, n:])
    mean, deviation = example.forecast(result.x, y)
    assert_allclose(mean, y.mean() + (y - y.mean()) @ weights)
    assert_allclose(deviation**2, np.diag(joint[n:, n:] - joint[n:, :n] @ weights))
