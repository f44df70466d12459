import pytest
from hypothesis import HealthCheck, settings

import nbops

# No deadline: the first example of a test may compile a kernel.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture
def threads():
    """`set_num_threads`, undone after the test."""
    before = nbops.get_num_threads()
    yield nbops.set_num_threads
    nbops.set_num_threads(before)
