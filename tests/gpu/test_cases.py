"""The case table on a device: values and two orders of derivatives, beside the CPU's."""

import numpy as np
import pytest

import nbops
from nbops.autodiff.tree import leaves, with_leaves
from tests.gpu.devices import LIBRARIES, assert_same, to_device, to_host
from tests.test_cases import CASES, GRADIENT_SIZE, SIZE, arguments, as_function_of_wrt

ON_GPU = [case for case in CASES if case.gpu]


def each(cases, every_dtype=True):
    """Every dtype on the first library's arrays, and the first dtype on the others'."""
    triples = [
        pytest.param(case, dtype, library, id=f"{case.name}-{dtype.__name__}-{library}")
        for case in cases
        for library in LIBRARIES
        for dtype in (case.dtypes if every_dtype and library == LIBRARIES[0] else case.dtypes[:1])
    ]
    return pytest.mark.parametrize(("case", "dtype", "library"), triples)


def moved(args, library):
    return [to_device(x, library) for x in args]


def pulled_back(function, *point):
    out, pullback = nbops.vjp(function, *point)
    rng = np.random.default_rng(0)
    is_inexact = [("float" in str(y.dtype) or "complex" in str(y.dtype)) for y in leaves(out)]
    weights = [
        rng.uniform(0.5, 1, tuple(y.shape)) if wanted else None for y, wanted in zip(leaves(out), is_inexact)
    ]
    return pullback(with_leaves(out, weights))


def gradients(case, args, order=1):
    function, point = as_function_of_wrt(case, args)
    if order == 1:
        return pulled_back(function, *point)
    return pulled_back(lambda *point: pulled_back(function, *point), *point)


@each(ON_GPU)
def test_values(case, dtype, library):
    args = arguments(case, SIZE, dtype)
    there = moved(args, library)
    assert_same(case.function(*there), case.function(*args), 2 * case.tolerance, library)
    for x, original in zip(there, args):
        if isinstance(original, np.ndarray) and x is not original:
            np.testing.assert_array_equal(*to_host(x, library), original)


@each([case for case in ON_GPU if case.empty], every_dtype=False)
def test_empty(case, dtype, library):
    args = arguments(case, 0)
    assert_same(case.function(*moved(args, library)), case.function(*args), 2 * case.tolerance, library)
    if case.wrt:
        assert_same(
            gradients(case, moved(args, library)), gradients(case, args), 16 * case.tolerance, library
        )


@each([case for case in ON_GPU if case.wrt])
def test_gradients(case, dtype, library):
    args = arguments(case, GRADIENT_SIZE, dtype)
    # As for float32 on the CPU: a gradient is a sum of a few terms, each as accurate as a value.
    assert_same(gradients(case, moved(args, library)), gradients(case, args), 16 * case.tolerance, library)


@each([case for case in ON_GPU if case.wrt and case.order > 1], every_dtype=False)
def test_second_derivatives(case, dtype, library):
    args = arguments(case, GRADIENT_SIZE, dtype)
    expected = gradients(case, args, 2)
    assert_same(gradients(case, moved(args, library), 2), expected, 256 * case.tolerance, library)


# NumPy's cases give several results, some of which depend on one argument alone.
@each([case for case in ON_GPU if not case.name.startswith("numpy.")], every_dtype=False)
def test_host_and_device_arrays_mix(case, dtype, library):
    args = arguments(case, GRADIENT_SIZE)
    there, expected = moved(args, library), case.function(*args)
    movable = [i for i, x in enumerate(args) if isinstance(x, np.ndarray) and there[i] is not x]
    for i in movable if len(movable) > 1 else ():
        got = case.function(*args[:i], there[i], *args[i + 1 :])
        assert_same(got, expected, 2 * case.tolerance, library)
