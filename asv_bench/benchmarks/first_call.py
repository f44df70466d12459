"""Each case's first call in a process, which compiles its kernels or loads them."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

from tests.test_cases import arguments

from . import table

SIZE = table.SIZES[1]


def rehearse(index):
    """Fill the cache, and find the case's scale."""
    case = table.CASES[index]
    n = table.scale_for(case, SIZE)
    case.function(*arguments(case, n))
    return n


def declare(index, case):
    def track(cache):
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as elsewhere:
            args = arguments(case, elsewhere.submit(rehearse, index).result())
        if cache == "cold":
            os.environ["NBOPS_CACHE_DIR"] = os.getcwd()  # asv gives each measurement an empty folder
        start = time.perf_counter()
        case.function(*args)
        return time.perf_counter() - start

    table.declare(globals(), case.name, track, {"cache": ["cold", "warm"]}, unit="seconds")


for index, case in enumerate(table.CASES):
    declare(index, case)
