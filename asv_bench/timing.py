"""The clock of the comparisons."""

import time

import numpy as np

ROUND_SECONDS = 0.08


def seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def best_time(call, seconds=ROUND_SECONDS):
    """The shortest of as many calls as begin within `seconds`."""
    deadline = time.perf_counter() + seconds
    best = seconds_of(call)
    while time.perf_counter() < deadline:
        best = min(best, seconds_of(call))
    return best


def three_digits(x):
    return np.format_float_positional(x, 3, fractional=False, trim="-")
