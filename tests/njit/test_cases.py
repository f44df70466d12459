"""The case table in `@njit`, for each public function of a family that has no test of its own here."""

import inspect
import re
from pathlib import Path

import numba

from nbops._core import OPS
from nbops._core.bridge import PORTABLE
from tests import recipes
from tests.test_cases import CASES, SIZE, arguments, assert_close, each

TESTED = "".join(path.read_text("utf-8") for path in Path(__file__).parent.glob("*.py"))
#: With those of `nbops.ragged`, the public functions that belong to no family, and so need not compile.
OF_NO_FAMILY = {
    *("cast_exact", "gather_nd", "invert_permutation", "scatter_nd", "top_k"),
    *("band_part", "broadcast_batch", "eye", "matmul", "matmul_toeplitz", "set_diag", "solve_toeplitz"),
    "exponential_power_kernel",
    *("_checked_cholesky", "_least_squares"),  # the parts of cho_factor and lstsq that cross a bridge
}


def has_own_test(name):
    return bool(re.search(rf"(?<!np\.)\b{name}\(", TESTED))


def is_untested(case):
    name = getattr(case.function, "_portable_name", None)
    return case in recipes.CASES or (name in OPS and OPS[name].njit and not has_own_test(name))


@each(list(filter(is_untested, CASES)))
def test_values(case):
    function, args = case.function, arguments(case, SIZE)
    got = numba.njit(lambda args: function(*args))(tuple(args))
    assert_close(got, function(*args), case.dtypes[0], case.tolerance)


def test_every_function_of_a_family_is_compiled_by_some_test():
    in_table = {case.function for case in filter(is_untested, CASES)}
    left_out = {
        name
        for name, function in PORTABLE.items()
        if inspect.isfunction(function) and function.__module__.startswith("nbops.")
        if not (function in in_table or has_own_test(name) or function.__module__.startswith("nbops.ragged"))
    }
    assert left_out == OF_NO_FAMILY
    assert not [name for name in left_out & OPS.keys() if OPS[name].kernel or OPS[name].njit]
