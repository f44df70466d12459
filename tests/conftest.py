import sys

import pytest
from hypothesis import HealthCheck, settings

import nbops

# No deadline: the first example of a test may compile a kernel.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# They read /proc, and rely on Linux to enforce a cap on memory.
collect_ignore = [] if sys.platform == "linux" else ["reliability"]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if a test or a module is skipped")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("no_skips") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nA skip is a failure under --no-skips", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def threads():
    """`set_num_threads`, undone after the test."""
    before = nbops.get_num_threads()
    yield nbops.set_num_threads
    nbops.set_num_threads(before)
