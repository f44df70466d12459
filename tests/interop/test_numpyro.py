"""NumPyro's NUTS on a censored Student-t, whose tail JAX cannot differentiate in the degrees of freedom."""

import numpy as np
import pytest
import scipy.special
import scipy.stats

from nbops.distributions import StudentT

jax = pytest.importorskip("jax")
numpyro = pytest.importorskip("numpyro")
jnp = jax.numpy

LIMIT = 2.5
DRAWS = 1 + 2 * np.random.default_rng(0).standard_t(4, 200)
SEEN, CENSORED = DRAWS[DRAWS < LIMIT], np.count_nonzero(DRAWS >= LIMIT)
#: Of normal priors on ln df, loc and ln scale.
MEANS, WIDTHS = np.array([1.5, 0.0, 0.0]), np.array([0.5, 5.0, 1.0])


def model():
    log_df, loc, log_scale = numpyro.sample("theta", numpyro.distributions.Normal(MEANS, WIDTHS))
    noise = StudentT(jnp.exp(log_df), loc, jnp.exp(log_scale))
    numpyro.factor("likelihood", noise.log_prob(SEEN).sum() + CENSORED * noise.log_sf(LIMIT))


def moments_by_quadrature():
    """On a grid that reaches about six standard deviations each way, with SciPy's distribution."""
    grid = np.mgrid[-0.5:4:31j, 0:2:21j, 0:1.4:21j].reshape(3, -1)
    noise = scipy.stats.t(np.exp(grid[0]), grid[1], np.exp(grid[2]))
    log_density = noise.logpdf(SEEN[:, None]).sum(0) + CENSORED * noise.logsf(LIMIT)
    log_density += scipy.stats.norm(MEANS, WIDTHS).logpdf(grid.T).sum(1)
    weights = scipy.special.softmax(log_density)
    mean = grid @ weights
    return mean, np.sqrt((grid - mean[:, None]) ** 2 @ weights)


@pytest.mark.usefixtures("x64")
def test_nuts_finds_the_posterior(python_calls):
    sampler = numpyro.infer.MCMC(
        numpyro.infer.NUTS(model), num_warmup=500, num_samples=4000, progress_bar=False
    )
    sampler.run(jax.random.key(0), extra_fields=["num_steps"])
    theta, details = np.asarray(sampler.get_samples()["theta"]), sampler.get_extra_fields()
    mean, width = moments_by_quadrature()
    effective = numpyro.diagnostics.effective_sample_size(theta[None])
    assert np.all(abs(theta.mean(0) - mean) < 4 * width / np.sqrt(effective))
    np.testing.assert_allclose(theta.std(0), width, rtol=0.08)
    # A wrong gradient would leave the posterior right, but make the steps short and the draws alike.
    assert effective.min() > 1200
    assert details["num_steps"].mean() < 10
    assert not details["diverging"].any()
    assert len(python_calls) < details["num_steps"].sum() / 20
