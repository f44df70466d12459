"""A user's `cache=True` function runs the nbops that is installed."""

from tests.njit.upgrades import Installation

# Each function gives erf(0). The outer one is compiled only if asked, so around an inner one from the cache.
USER = """
import sys, numba, numpy as np
from nbops.special import erf

@numba.njit(cache=True)
def inner(x):
    return erf(x)

@numba.njit(cache=True)
def outer(x):
    return inner(x)

@numba.njit(cache=True)
def without_nbops(x):
    return x

@numba.guvectorize(["void(f8, f8[:])"], "()->()", cache=True)
def generalized(x, out):
    out[0] = erf(x)

for function in map(globals().get, sys.argv[1:]):
    print(int(function(0.0)), "hit" if function.stats.cache_hits else "miss", end=", ")
with np.errstate(all="ignore"):
    print(int(generalized(0.0)))
"""


def test_an_upgrade_compiles_again_and_nothing_else_does(tmp_path):
    installed = Installation(tmp_path, USER)
    assert installed.run("inner", "without_nbops") == "0 miss, 0 miss, 0"
    assert installed.run("inner", "outer") == "0 hit, 0 miss, 0"
    installed.turn_erf_into_erfc()
    assert installed.run("outer", "without_nbops") == "1 miss, 0 hit, 1"
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/**/*.nb?")}
    assert installed.run("outer", "inner") == "1 hit, 1 hit, 1"
    assert written == {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/**/*.nb?")}


def test_code_from_a_release_that_left_no_stamp_is_compiled_again(tmp_path):
    installed = Installation(tmp_path, USER)
    declare = tmp_path / "nbops/interop/_numba/declare.py"
    source = declare.read_text()
    installed.append(declare, "stamp = lambda context, module: None")
    assert installed.run("outer") == "0 miss, 0"
    declare.write_text(source)
    installed.turn_erf_into_erfc()
    assert installed.run("outer") == "1 miss, 1"
