import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.optimize
import scipy.stats

import nbops
from asv_bench import compare, demo
from asv_bench.limits import Limit
from asv_bench.peers import all_peers
from tests.cases import Case, Workload, all_cases


def test_the_top_coded_regression():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "top_coded_regression.py"))
    _, regressors, visits = example["load"]()
    theta, errors, log_likelihood = example["fit"](regressors, visits)
    # SciPy's optimum by finite differences.
    assert log_likelihood == pytest.approx(-39856.6113, abs=5e-5)
    assert np.exp(theta[-1]) == pytest.approx(1.15683, abs=5e-6)
    assert errors[[0, -1]] == pytest.approx([0.02486, 0.01615], abs=5e-6)
    explained = nbops.jit(example["objective_for"](regressors, visits)).explain(theta)
    assert "Calls outside the loops: 0" in explained
    n = np.exp(-theta[-1])
    peer = scipy.stats.nbinom(n, n / (n + np.exp(regressors @ theta[:-1])))
    assert np.where(visits < 10, peer.logpmf(visits), peer.logsf(9)).sum() == pytest.approx(
        log_likelihood, rel=1e-12
    )


def test_the_errors_that_the_demo_prints_are_small():
    for name, (ours, _), error in demo.errors(np.random.default_rng(0)):
        assert error(ours) < 5e-14, name


def test_every_workload_has_peers():
    assert {case.name for case in all_cases() if case.workloads} == set(all_peers())


def test_a_peer_with_another_result_does_not_set_the_ratio():
    ours = np.array([1.0, np.nan, np.inf])
    assert compare.difference(ours, ours.copy()) == 0
    assert [
        compare.difference(ours, np.array(other)) for other in ([2, np.nan, np.inf], [1, 1, np.inf], [1])
    ] == [
        1,
        np.inf,
        np.inf,
    ]
    timings = {"nbops": compare.Timing(1), "wrong": compare.Timing(2, 0.5), "right": compare.Timing(3)}
    row = compare.table_row(
        Case("f", None, None, None), Workload("w", None, 4), timings, Limit(0.25, "memory")
    )
    assert [row[column] for column in ("Ratio", "Target", "Share")] == ["3.00", "4 missed", "25%"]


def test_hamiltonian_monte_carlo(capsys):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "hamiltonian_monte_carlo.py"))
    estimates, errors, chain = example["main"](draws=4000)
    assert "needs no Python" in capsys.readouterr().out

    def log_likelihood(constant, slope, log_scale):
        t = scipy.stats.t(
            4, constant[..., None] + slope[..., None] * example["DECADES"], np.exp(log_scale)[..., None]
        )
        return np.where(example["HAS_DIED"], t.logpdf(example["LOG_DAYS"]), t.logsf(example["LOG_DAYS"])).sum(
            -1
        )

    peer = scipy.optimize.minimize(lambda x: -log_likelihood(*map(np.asarray, x)), [5, 0, 0])
    np.testing.assert_allclose(estimates, peer.x, atol=1e-4)
    assert np.all(abs(chain.mean(axis=0) - estimates) < 0.5 * errors)
    # The posterior's moments, by the trapezoidal rule.
    grid = np.array(np.meshgrid(*(estimates + errors * np.arange(-6, 7)[:, None]).T)).reshape(3, -1)
    weights = np.exp(log_likelihood(*grid) + peer.fun)
    assert np.all(abs(chain.mean(axis=0) - np.average(grid, 1, weights)) < 0.1 * errors)
    np.testing.assert_allclose(chain.var(axis=0), np.diag(np.cov(grid, aweights=weights, ddof=0)), 0.15)


def test_the_state_space_model():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "state_space.py"))
    objective, best, theirs = example["main"]()
    assert "Calls outside the loops: 0" in objective.explain(best.x)
    np.testing.assert_allclose(np.exp(best.x), theirs.params, 1e-3, 1e-6)
    value, gradient = objective(np.log(variances := np.array([0.1, 0.02, 0.01])))
    np.testing.assert_allclose(-value, theirs.model.loglike(variances), 1e-10)
    np.testing.assert_allclose(-gradient / variances, theirs.model.score(variances), 1e-7)
