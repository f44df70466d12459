"""The case table in `@njit`, for each public function of a family that has no test of its own here."""

from pathlib import Path

import numba

from nbops._core import OPS
from tests import recipes
from tests.test_cases import CASES, SIZE, arguments, assert_close, each

TESTED = "".join(path.read_text("utf-8") for path in Path(__file__).parent.glob("*.py"))


def is_untested(case):
    name = getattr(case.function, "_portable_name", None)
    return case in recipes.CASES or (name in OPS and OPS[name].njit and f"{name}(" not in TESTED)


@each(list(filter(is_untested, CASES)))
def test_values(case):
    function, args = case.function, arguments(case, SIZE)
    got = numba.njit(lambda args: function(*args))(tuple(args))
    assert_close(got, function(*args), case.dtypes[0], case.tolerance)
