"""A pytest plugin for runs that may be cut short: `-p tests.gpu.journal --journal FILE`, under xdist.

It notes each test that is done, and leaves out those that the file already has. A failure is shown at once.
"""

import os
import sys
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--journal", type=Path, required=True, help="the file of the tests that are done")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Journal(config))


def pytest_collection_modifyitems(config, items):
    done = set(config.workerinput["done"])
    items[:] = [item for item in items if item.nodeid not in done]


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown():
    """After a fault in a kernel every call of the process fails, so let xdist start another."""
    cupy = sys.modules.get("cupy")
    if cupy and cupy.cuda.is_available():
        try:
            cupy.cuda.runtime.deviceSynchronize()
        except cupy.cuda.runtime.CUDARuntimeError as error:
            print(error, file=sys.__stderr__, flush=True)
            os._exit(1)


class Journal:
    def __init__(self, config):
        self.config, self.path, self.failed = config, config.getoption("journal"), set()
        # Read once: a worker that replaces another must collect the same tests.
        self.done = self.path.read_text("utf-8").splitlines() if self.path.exists() else []

    def pytest_report_header(self):
        return f"{len(self.done)} tests were done in earlier runs; to repeat them, delete {self.path}"

    def pytest_configure_node(self, node):
        node.workerinput["done"] = self.done

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self.failed.add(report.nodeid)
            self.config.get_terminal_writer().line(f"\nFAILED {report.nodeid}\n{report.longreprtext}")
        elif report.when == "teardown" and report.nodeid not in self.failed:
            with self.path.open("a", encoding="utf-8") as file:
                print(report.nodeid, file=file)

    def pytest_sessionfinish(self, session, exitstatus):
        if self.done and exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
