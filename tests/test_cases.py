"""What every op must do, checked for each case in the table."""

import copy
import tempfile
import zlib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbops
from nbops._core import ARRAY_TYPES, OPS, Op
from nbops.autodiff import box
from nbops.autodiff.tree import leaves, with_leaves
from nbops.testing import check_grads
from tests import recipes
from tests.cases import all_cases

CASES = all_cases() + recipes.CASES
DIFFERENTIABLE = [case for case in CASES if case.wrt]
# Odd, and more than a vector of float64, so that there is a tail.
SIZE = 11
GRADIENT_SIZE = 3


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def each_with_dtype(cases):
    pairs = [pytest.param(c, dtype, id=f"{c.name}-{dtype.__name__}") for c in cases for dtype in c.dtypes]
    return pytest.mark.parametrize(("case", "dtype"), pairs)


def is_inexact(x):
    return isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fc"


def arguments(case, n, dtype=None):
    rng, dtype = np.random.default_rng(zlib.crc32(case.name.encode())), np.dtype(dtype or case.dtypes[0])

    def cast(x):
        if x.dtype.kind == "c":
            return x.astype(np.result_type(dtype, np.complex64))
        return (x + 0.05j * rng.normal(size=x.shape) if dtype.kind == "c" else x).astype(dtype)

    return [cast(x) if is_inexact(x) else x for x in case.make(rng, n)]


def widened(args):
    return [x.astype(np.result_type(x, np.float64)) if is_inexact(x) else x for x in args]


def assert_close(got, expected, dtype, tolerance):
    for ours, theirs in zip(leaves(got), map(np.asarray, leaves(expected)), strict=True):
        assert np.shape(ours) == theirs.shape
        if not is_inexact(theirs):
            assert_array_equal(ours, theirs)
            continue
        largest = np.max(abs(theirs[np.isfinite(theirs)]), initial=0)
        assert_allclose(ours, theirs, rtol=0, atol=tolerance * float(np.finfo(dtype).eps) * largest)


def as_function_of_wrt(case, args):
    def function(*chosen):
        given = dict(zip(case.wrt, chosen))
        return case.function(*(given.get(i, x) for i, x in enumerate(args)))

    return function, [args[i] for i in case.wrt]


def pulled_back(function, *point):
    out, pullback = nbops.vjp(function, *point)
    rng = np.random.default_rng(0)
    weights = [rng.uniform(0.5, 1, y.shape) if y.dtype.kind in "fc" else None for y in leaves(out)]
    return pullback(with_leaves(out, weights))


def test_names_are_unique():
    assert len({case.name for case in CASES}) == len(CASES)


@each_with_dtype(CASES)
def test_values(case, dtype):
    args = arguments(case, SIZE, dtype)
    before = copy.deepcopy(args)
    got = case.function(*args)
    assert_close(got, case.oracle(*widened(before)), dtype, case.tolerance)
    for x, original in zip(args, before):
        if isinstance(x, np.ndarray):
            assert_array_equal(x, original)
    for y in leaves(got):
        assert type(y) is np.ndarray or isinstance(y, np.generic)
        if is_inexact(y) and any(map(is_inexact, args)):
            assert np.finfo(y.dtype).bits == np.finfo(dtype).bits


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def unaligned(x):
    return np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)


def memory_mapped(x):
    with tempfile.TemporaryFile() as file:
        x.tofile(file)
        return np.memmap(file, x.dtype, "r", shape=x.shape)


LAYOUTS = {
    "list": lambda x: x.tolist(),
    "strided": lambda x: np.stack([x, x], -1)[..., 0],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "fortran": lambda x: np.array(x, order="F"),
    "read-only": read_only,
    "memory-mapped": memory_mapped,
    "unaligned": unaligned,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "pandas": lambda x: {1: pd.Series, 2: pd.DataFrame}.get(x.ndim, np.asarray)(x),
}


@each(CASES)
def test_layouts(case):
    def results(args):
        function, point = as_function_of_wrt(case, args)
        # To vjp, a list is a container and not an array.
        point = [np.asarray(x) if isinstance(x, list) else x for x in point]
        return case.function(*args), pulled_back(function, *point) if point else ()

    args = arguments(case, SIZE)
    value, gradients = results(args)
    for name, layout in LAYOUTS.items():
        held = [
            layout(x) if isinstance(x, np.ndarray) and x.ndim and x.dtype.kind in "biufc" else x for x in args
        ]
        try:
            got = results(held)
            assert_close(got[0], value, case.dtypes[0], case.tolerance)
            assert_close(got[1], gradients, case.dtypes[0], 16 * case.tolerance)
        except Exception as error:
            error.add_note(f"layout: {name}")
            raise


@each([case for case in CASES if case.empty])
def test_empty(case):
    args = arguments(case, 0)
    assert_close(case.function(*args), case.oracle(*args), case.dtypes[0], case.tolerance)
    if case.wrt:
        function, point = as_function_of_wrt(case, args)
        assert [np.shape(g) for g in leaves(pulled_back(function, *point))] == list(
            map(np.shape, leaves(point))
        )


@each_with_dtype(DIFFERENTIABLE)
def test_derivatives(case, dtype, monkeypatch):
    # The tape keeps small arrays whole, which would hide an adjoint that reads more than it says.
    monkeypatch.setattr(box, "LARGE", -1)
    args = arguments(case, GRADIENT_SIZE, dtype)
    function, point = as_function_of_wrt(case, args)
    assert_close(nbops.vjp(function, *point)[0], function(*point), dtype, case.tolerance)
    if np.finfo(dtype).bits == 64:
        check_grads(function, point, case.order)
        return
    single = pulled_back(function, *point)
    assert all(np.finfo(g.dtype).bits == 32 for g, x in zip(single, point) if is_inexact(x))
    function, point = as_function_of_wrt(case, widened(args))
    # A gradient is a sum of a few terms, each as accurate as a value.
    assert_close(single, pulled_back(function, *point), dtype, 16 * case.tolerance)


@each([case for case in CASES if case.threaded])
def test_same_bits_on_any_number_of_threads(case, threads):
    args, results = arguments(case, case.threaded), []
    for count in (1, 3):
        threads(count)
        outputs = [case.function(*args)]
        if case.wrt:
            function, point = as_function_of_wrt(case, args)
            outputs.append(pulled_back(function, *point))
        results.append([np.asarray(y).tobytes() for y in leaves(outputs)])
    assert results[0] == results[1]


def test_every_op_has_a_case_and_keeps_its_result_rule(monkeypatch):
    called, call = set(), Op.__call__

    def spy(op, *inputs, **params):
        out = call(op, *inputs, **params)
        called.add(op.name)
        if op.result and not any(None in np.shape(x) for x in inputs if type(x) in ARRAY_TYPES):
            specs = op.result(*inputs, **params)
            pairs = zip(out, specs, strict=True) if isinstance(out, tuple) else [(out, specs)]
            assert all((y.shape, y.dtype) == tuple(spec) for y, spec in pairs), op.name
        return out

    monkeypatch.setattr(Op, "__call__", spy)
    for case, dtype in [(c, dtype) for c in CASES for dtype in c.dtypes]:
        function, point = as_function_of_wrt(case, arguments(case, GRADIENT_SIZE, dtype))
        if not case.wrt:
            function()
        elif case.order == 1:
            pulled_back(function, *point)
        else:
            pulled_back(lambda *point, function=function: pulled_back(function, *point), *point)
    nbops.hessian(abs)(0.0)  # no case lies at a kink
    nbops.vmap(nbops.grad(nbops.distributions.Normal().cdf))(np.zeros(1))  # nor is any mapped
    # Plain arrays go straight to these two kernels, and traced ones to those of their partial derivatives.
    nbops.vmap(lambda x: nbops.special.betainc(x, x, x) + nbops.special.gammainc(x, x))(np.full(2, 0.5))
    assert {name for name, op in OPS.items() if op.module.startswith("nbops.")} - called == set()
