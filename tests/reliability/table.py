"""The case table, by subject, and the variants of a case's arguments."""

import importlib
import pkgutil

import numpy as np
import pytest

import tests.cases
from tests.test_cases import SIZE, arguments, as_function_of_wrt, pulled_back

SUBJECTS = {
    found.name: importlib.import_module(f"tests.cases.{found.name}").CASES
    for found in pkgutil.iter_modules(tests.cases.__path__)
}
#: The subjects in which the forward work is not NumPy's own.
OURS = sorted(set(SUBJECTS) - {"autodiff", "numpy_rules"})


def each_of(*subjects):
    return pytest.mark.parametrize("cases", [SUBJECTS[name] for name in subjects], ids=subjects)


each_subject = each_of(*SUBJECTS)


def clean(cases):
    """Each case with good arguments. It is run on them here, so that no child has to load its kernels."""
    for case in cases:
        args = arguments(case, SIZE)
        value_and_gradients(case, args)
        yield case, args


def value_and_gradients(case, args):
    function, point = as_function_of_wrt(case, args)
    return case.function(*args), pulled_back(function, *point) if point else ()


def arrays(args, kinds="biufc"):
    """The position and the value of each array of these kinds."""
    return [(i, x) for i, x in enumerate(args) if isinstance(x, np.ndarray) and x.dtype.kind in kinds]


def replaced(args, i, x):
    return [*args[:i], x, *args[i + 1 :]]
