from pathlib import Path

from tests.gpu import emulator
from tests.gpu.devices import EMULATED, HARDWARE, LAUNCHES

# The tests in `compiled` need the real libraries and no GPU; the others need a GPU or the emulator.
collect_ignore_glob = [] if HARDWARE or EMULATED else [str(Path(__file__).with_name("test_*.py"))]
collect_ignore = ["compiled"] * (EMULATED or not LAUNCHES) + ["emulator"] * (not EMULATED)

if EMULATED:
    emulator.install()


def pytest_configure(config):
    if HARDWARE:
        # The extras admit releases of these that deprecate each other's names.
        for category in "DeprecationWarning", "PendingDeprecationWarning", "FutureWarning":
            config.addinivalue_line(
                "filterwarnings", rf"ignore::{category}:(cuda|cupyx?|numba|nvmath|torch)\b.*"
            )
