"""Numba's private names are used in one module, and still mean what it takes them to.

`test_cache` here, and `test_parallel` and `test_user_cache` in `tests/njit`, exercise the rest of them.
"""

import inspect
import re
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest

import nbops
from nbops._array.raw import UNSET
from nbops._backend import internals

PACKAGE = Path(nbops.__file__).parent
HOMES = {
    "_backend/internals.py": r"_cache|_compile_for_args|_nrt|_getvalue|_load_data|_data_path",
    "_gpu/toolkit.py": r"_Kernel|_reduce_states",
}


@pytest.mark.parametrize(("home", "names"), HOMES.items(), ids=HOMES)
def test_a_private_name_is_used_in_one_place(home, names):
    users = [path for path in PACKAGE.rglob("*.py") if re.search(rf"\b({names})\b", path.read_text("utf-8"))]
    assert users == [PACKAGE / home]


def test_a_name_that_has_gone_is_an_error():
    with pytest.raises(ImportError, match=f"nbops needs _cache .* Numba {numba.__version__} lacks"):
        internals.set_cache(SimpleNamespace(), None)
    with pytest.raises(ImportError, match="nbops needs _compile_for_args"):
        internals.wrap_compilation(SimpleNamespace(), None)


def test_a_call_compiles_through_the_wrapper_once():
    function, seen = numba.njit(lambda x: x + 1), []
    internals.wrap_compilation(function, lambda compile_for, *args: seen.append(args) or compile_for(*args))
    assert (function(1), function(2), seen) == (2, 3, [(1,)])


def test_allocation_can_be_enabled():
    function = numba.njit(_nrt=False)(lambda: np.empty(2))
    internals.enable_allocation(function)
    assert function().shape == (2,)


def test_numpys_mark_for_an_argument_that_was_left_out():
    assert UNSET is inspect.signature(np.sum).parameters["keepdims"].default
