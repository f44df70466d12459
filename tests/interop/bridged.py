"""The part of the case table that crosses a bridge, and what the tests of torch and JAX share."""

import dataclasses

import numpy as np
import pytest

from nbops.autodiff.tree import leaves
from nbops.operators import Permutation
from tests import recipes
from tests.cases import (
    betainc,
    distributions,
    indexing,
    linalg,
    numpy_kernels,
    operators,
    special,
    spectral,
    structured,
)
from tests.test_cases import GRADIENT_SIZE, arguments, assert_close

# These call private ops, nbops's own `grad`, or NumPy on their arguments; `eye` takes no array.
NOT_BRIDGED = (
    "gradient",
    "stirling",
    "log1pmx",
    "both ends",
    "np.full",
    "Poisson limit",
    "eye",
)
MODULES = (
    special,
    betainc,
    linalg,
    spectral,
    structured,
    indexing,
    operators,
    distributions,
    numpy_kernels,
    recipes,
)
CASES = [case for module in MODULES for case in module.CASES if not any(map(case.name.count, NOT_BRIDGED))]
DIFFERENTIABLE = [case for case in CASES if case.wrt]
COMPLEX = [case for case in DIFFERENTIABLE if np.complex128 in case.dtypes]
#: torch's own modules set these off.
TORCH_WARNS = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning:torch", "ignore:`torch.jit.:FutureWarning"
)


def named(*names):
    by_name = {case.name: case for case in CASES}
    return [by_name[name] for name in names]


#: For the checks that compile: each kind of role, of result and of owner.
SAMPLE = named(
    "betainc",
    "softmax of columns",
    "logsumexp with weights",
    "linalg.lu_factor",
    "linalg.solve(vector)",
    "linalg.slogdet",
    "linalg.broadcast_batch",
    "solve_toeplitz with a row",
    "segment_mean",
    "gather_nd",
    "top_k",
    "repeat",
    "nanvar",
    "StudentT.quantile",
    "Categorical(logits) moments",
    *(case.name for case in recipes.CASES),
)


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


class Bridged:
    """A case as a function from arrays, which `convert` makes, to a tuple. The rest stay as they are."""

    def __init__(self, case, convert, dtype=None, only_wrt=False):
        self.case, self.args = case, arguments(case, GRADIENT_SIZE, dtype)
        # That case hands its argument's dtype to a constructor that sees no tensor.
        self.function = (
            (lambda perm, x: Permutation(perm) @ x) if case.name == "Permutation" else case.function
        )
        if case.name.startswith("repeat"):  # its counts decide a shape, and so must be constants
            self.args[1] = np.asarray(self.args[1]).tolist()
        arrays = [i for i, x in enumerate(self.args) if isinstance(x, np.ndarray)]
        self.places = case.wrt if only_wrt else arrays
        self.convert, self.plain = convert, [np.asarray(self.args[i]) for i in self.places]
        self.point = tuple(map(convert, self.plain))

    def __call__(self, *arrays):
        given = dict(zip(self.places, arrays))
        result = self.function(*[given.get(i, x) for i, x in enumerate(self.args)])
        return tuple(result) if isinstance(result, (tuple, list)) else (result,)

    def inexact(self, *arrays):
        results = tuple(y for y in self(*arrays) if "float" in str(y.dtype) or "complex" in str(y.dtype))
        # At the top of a support log_sf is -inf, of which a checker can take no differences.
        return tuple(y.clip(-1e9) for y in results) if self.case.name.endswith("values") else results

    def assert_equal(self, got, expected):
        got, expected = [np.asarray(y) for y in leaves(got)], [np.asarray(y) for y in leaves(expected)]
        assert [y.dtype for y in got] == [y.dtype for y in expected]
        assert_close(got, expected, np.float64, self.case.tolerance)

    def mappings(self):
        """Axes, arguments and the expected result, with all the arrays mapped and with each one alone."""
        other = arguments(dataclasses.replace(self.case, name="another seed"), GRADIENT_SIZE)
        count = len(self.places)
        for mapped in {tuple(range(count)), *((i,) for i in range(count))}:
            second = [other[self.places[i]] if i in mapped else x for i, x in enumerate(self.plain)]
            stacks = [np.stack(pair, -1) for pair in zip(self.plain, second)]
            axes = tuple(-1 if i in mapped else None for i in range(count))
            point = [self.convert(stacks[i]) if i in mapped else x for i, x in enumerate(self.point)]
            yield axes, point, [np.stack(pair) for pair in zip(self(*self.plain), self(*second))]
