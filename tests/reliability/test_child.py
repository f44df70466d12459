"""The harness sees the faults that it is there to see."""

import ctypes
import faulthandler

import numpy as np
import pytest

from tests.reliability import child
from tests.reliability.child import assert_all_pass, fenced


def peek(at_end, offset):
    faulthandler.disable()
    x = fenced(np.ones(3), at_end)
    ctypes.string_at(x.ctypes.data + offset, 1)


def poke():
    faulthandler.disable()
    x = fenced(np.ones(3))
    ctypes.memset(x.ctypes.data, 0, 1)


def spin():
    while True:
        pass


def test_planted_faults_are_reported_and_the_rest_go_on(monkeypatch):
    monkeypatch.setattr(child, "CPU_SECONDS", 0.2)
    sound = {"first": lambda: peek(False, 0), "final": lambda: peek(True, 23)}
    faulty = {
        "before": lambda: peek(False, -1),
        "after": lambda: peek(True, 24),
        "write": poke,
        "hang": spin,
        "memory": lambda: np.empty(2 * child.SPARE_BYTES, np.uint8),
    }
    with pytest.raises(AssertionError) as report:
        assert_all_pass((faulty | sound).items())
    assert [name for name in faulty | sound if f"{name}: " in str(report.value)] == list(faulty)
