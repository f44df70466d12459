"""A traced call gives NumPy's values and dtype, or NumPy's type of exception, for any arguments."""

import warnings

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices
from numpy.testing import assert_allclose

import nbops.numpy as np
from nbops import vjp
from nbops._core import NUMPY_RULES
from nbops.autodiff.tree import leaves, map_leaves


def filled(shape, dtype, seed=0):
    real, imaginary = numpy.random.default_rng(seed).uniform(0.5, 2, (2, *shape))
    return numpy.asarray(
        real + 1j * imaginary if dtype[0] == "c" else real * (3 if dtype[0] == "i" else 1), dtype
    )


def arrays(dtypes=("f8", "f4", "c16")):
    shapes = array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3) | st.sampled_from([(3,), (3, 3)])
    return st.builds(filled, shapes, st.sampled_from(dtypes), st.integers(0, 3))


SMALL = st.integers(-3, 3)
AXIS = SMALL | SMALL.map(numpy.int64)
AXES = st.none() | AXIS | st.lists(SMALL, max_size=2).map(tuple)
OPERAND = arrays(("f8", "f4", "c8", "i1", "i8")) | st.sampled_from([2, 0.5, True, [1.0, 2.0, 3.0]])
REAL_OPERAND = arrays(("f8", "f4", "i8")) | st.sampled_from([2, 0.5])
INDICES = st.builds(filled, array_shapes(min_dims=0, max_dims=3, max_side=3), st.just("i8")).map(
    lambda i: i - 3
)
SHAPE = st.lists(st.integers(-1, 4), max_size=4).map(tuple)
NORM = st.sampled_from([None, "ortho", "forward", "other"])
NONE, FLAG = st.none(), st.booleans()
MODE = st.sampled_from(["full", "same", "valid", "other"])
METHODS = [
    "inverted_cdf",
    "averaged_inverted_cdf",
    "closest_observation",
    "interpolated_inverted_cdf",
    "hazen",
    "weibull",
]
METHODS += ["linear", "median_unbiased", "normal_unbiased", "lower", "higher", "midpoint", "nearest"]
LEVELS = st.sampled_from([0, 1, 0.3, 0.5, 101, [0.0, 0.25, 1.0], [[0.9], [0.1]], numpy.float32(0.7), []])
WEIGHTS = st.sampled_from([None, None, [1, 2, 3], [0.5, 0, 2], [1, -1, 1], [2, 1], [0, 0, 0]])

SIGNATURES = {
    "quantile percentile": (LEVELS, AXES, NONE, FLAG, st.sampled_from(METHODS), FLAG),
    "cov": (st.none() | OPERAND, FLAG, FLAG, st.sampled_from([None, 0, 2, 0.5]), WEIGHTS, WEIGHTS),
    "corrcoef": (st.none() | OPERAND, FLAG),
    "insert": (SMALL | st.lists(SMALL, max_size=3) | st.just(slice(2)), OPERAND, st.none() | AXIS),
    "cross": (OPERAND, AXIS, AXIS, AXIS),
    "rot90": (SMALL, st.tuples(st.integers(-2, 1), st.integers(-2, 1))),
    "partition": (SMALL | st.lists(SMALL, min_size=1, max_size=2), st.none() | AXIS),
    "hsplit vsplit dsplit": (SMALL | st.lists(SMALL, max_size=3),),
    "add.reduceat": (st.lists(st.integers(-1, 3), max_size=5), AXIS, st.sampled_from([None, "c16"])),
    "logaddexp.reduce": (AXES, st.sampled_from([None, "f8"]), NONE, FLAG),
    "logaddexp.accumulate": (AXIS, st.sampled_from([None, "f8"])),
    "linalg.cross linalg.outer linalg.tensordot": (OPERAND,),
    "sinc real_if_close gradient cumulative_sum cumulative_prod linalg.trace linalg.diagonal": (),
    "sum prod mean": (AXES, st.sampled_from([None, "c16"]), NONE, FLAG),
    "var std": (AXES, NONE, NONE, st.integers(0, 2), FLAG),
    "min max ptp": (AXES, NONE, FLAG),
    "cumsum cumprod sort flip squeeze": (st.none() | AXIS,),
    "expand_dims": (AXIS | st.tuples(SMALL, SMALL),),
    "transpose": (st.none() | st.lists(SMALL, max_size=3),),
    "swapaxes moveaxis diff": (AXIS, AXIS),
    "diagonal trace": (SMALL, AXIS, AXIS),
    "diag triu tril round": (SMALL,),
    "reshape": (SHAPE, st.sampled_from("CFA")),
    "ravel copy": (st.sampled_from("CFAK"),),
    "broadcast_to": (SHAPE,),
    "roll": (SMALL, AXES),
    "split array_split": (SMALL | st.lists(SMALL, max_size=3), AXIS),
    "take": (INDICES, st.none() | AXIS, NONE, st.sampled_from(["raise", "clip"])),
    "take_along_axis": (INDICES, st.none() | AXIS),
    "pad": (
        SMALL | st.tuples(SMALL, SMALL),
        st.sampled_from(["constant", "edge", "wrap", "reflect", "mean", "other"]),
    ),
    "dot inner outer vdot kron matmul append polyval broadcast_arrays meshgrid full_like": (OPERAND,),
    "tensordot": (OPERAND, st.integers(0, 2) | st.tuples(SMALL, SMALL)),
    "clip": (st.none() | REAL_OPERAND, st.none() | REAL_OPERAND),
    "linspace": (OPERAND, SMALL, FLAG, FLAG, NONE, AXIS),
    "geomspace": (OPERAND, SMALL, FLAG, NONE, AXIS),
    "logspace": (OPERAND, SMALL, FLAG, REAL_OPERAND, NONE, AXIS),
    "atleast_1d atleast_2d atleast_3d real imag angle nan_to_num zeros_like array asarray": (),
    "linalg.norm": (st.sampled_from([None, 0, 1, -1, 2, 3, numpy.inf, "fro", "nuc"]), AXES, FLAG),
    "fft.fft fft.ifft fft.rfft fft.irfft": (st.none() | st.integers(-1, 5), AXIS, NORM),
    "fft.fftn fft.ifftn fft.rfftn fft.irfftn": (NONE, st.sampled_from([None, (0,), (-1, 0), (1, 2)]), NORM),
}
ERRORS = ValueError, TypeError, IndexError, ZeroDivisionError, RuntimeError
UFUNCS = [f for f in NUMPY_RULES if isinstance(f, numpy.ufunc)]


def assert_as_numpy(call, x):
    """`call(library, x)` with a traced `x`. Its pullback must run, too."""
    with warnings.catch_warnings(action="ignore"):
        try:
            expected = call(numpy, x)
        except ERRORS as error:
            with pytest.raises(tuple(kind for kind in ERRORS if isinstance(error, kind))):
                vjp(lambda x: call(np, x), x)
            return
        got, pullback = vjp(lambda x: call(np, x), x)
        assert pullback(map_leaves(numpy.ones_like, got))[0].shape == x.shape
    for ours, theirs in zip(leaves(got), leaves(expected), strict=True):
        assert_allclose(
            ours,
            theirs,
            rtol=2e-5 if x.dtype == "f4" or ours.dtype == "c8" else 1e-13,
            atol=1e-5 if x.dtype == "f4" else 1e-13,
            strict=True,
        )


@pytest.mark.parametrize(
    ("name", "signature"),
    [(n, s) for names, s in SIGNATURES.items() for n in names.split()],
    ids=lambda x: x if isinstance(x, str) else "",
)
@settings(max_examples=60)
@given(data=st.data())
def test_functions(name, signature, data):
    x, args = data.draw(arrays()), data.draw(st.tuples(*signature))
    module, _, function = name.rpartition(".")
    assert_as_numpy(
        lambda library, x: getattr(getattr(library, module) if module else library, function)(x, *args), x
    )


@settings(max_examples=600)
@given(st.sampled_from(UFUNCS), arrays(), OPERAND, FLAG)
def test_ufuncs(ufunc, x, other, reflected):
    assert_as_numpy(lambda library, x: ufunc(*[x, other][: ufunc.nin][:: -1 if reflected else 1]), x)


@pytest.mark.parametrize("name", ["concatenate", "stack", "hstack", "vstack", "dstack", "column_stack"])
@given(arrays(), OPERAND, st.none() | AXIS)
def test_joining(name, x, other, axis):
    args = (axis,) if name == "concatenate" or (name == "stack" and axis is not None) else ()
    assert_as_numpy(lambda library, x: getattr(library, name)([x, numpy.asarray(other), x], *args), x)


@given(st.data())
def test_indexing(data):
    x = data.draw(arrays())
    fancy = st.tuples(INDICES | st.just(...), INDICES | st.just(slice(1, None))) | st.just(x.real > 1)
    index = data.draw(
        basic_indices(x.shape, allow_newaxis=True) | fancy | st.sampled_from([[], [0, 0], True, 1.0])
    )
    assert_as_numpy(lambda library, x: x[index], x)


TERM = st.lists(st.sampled_from(["i", "j", "K", "..."]), max_size=3).map("".join)


@settings(max_examples=400)
@given(st.lists(TERM, min_size=1, max_size=3), st.none() | TERM, st.data())
def test_einsum(terms, output, data):
    lengths = st.sampled_from([3, 3, 3, 3, 1, 0])
    shapes = [
        [data.draw(lengths) for _ in term.replace("...", "." * data.draw(st.integers(0, 2)))]
        for term in terms
    ]
    x, *others = (filled(shape, "f8", seed) for seed, shape in enumerate(shapes))
    subscripts = ",".join(terms) + ("" if output is None else "->" + output)
    assert_as_numpy(lambda library, x: library.einsum(subscripts, x, *others), x)


@given(
    arrays(("f8", "f4")),
    st.lists(st.sampled_from([0.5, 1.0, 1.0, 1.5, 3.0]), max_size=4),
    st.sampled_from([None, 0, -1.25]),
)
def test_interp(x, knots, period):
    knots = sorted(knots if period is None else {knot % 1.25 for knot in knots})
    assert_as_numpy(
        lambda library, x: library.interp(
            library.round(x, 1), knots, numpy.arange(len(knots)) ** 2, -1, period=period
        ),
        x,
    )


def test_trapezoid_of_one_curve_over_several_grids():
    y, grids = numpy.array([1.0, 2, 4]), numpy.array([[0.0, 1, 3], [0, 2, 3]])
    assert_allclose(vjp(lambda x: numpy.trapezoid(y, x), grids)[0], [7.5, 6])


def vectors(dtypes=("f8", "f4", "c16")):
    return st.builds(filled, st.tuples(st.integers(0, 7)), st.sampled_from(dtypes), st.integers(0, 3))


@settings(max_examples=200)
@given(st.sampled_from(["convolve", "correlate"]), vectors(), vectors(("f8", "c16", "i8")) | OPERAND, MODE)
def test_convolutions(name, x, other, mode):
    assert_as_numpy(lambda library, x: getattr(library, name)(x, other, mode), x)


@settings(max_examples=150)
@given(
    arrays(), st.lists(st.sampled_from([2, 0.5, [0, 1, 3], [1.0, 3.0, 5.0], [0, 2]]), max_size=2), AXES, SMALL
)
def test_gradient(x, spacings, axis, edge_order):
    edge_order = max(edge_order, 1)
    assert_as_numpy(lambda library, x: library.gradient(x, *spacings, axis=axis, edge_order=edge_order), x)


@given(vectors(("f8", "f4")), st.data(), SMALL)
def test_bincount(x, data, minlength):
    bins = data.draw(st.lists(st.integers(-1, 5), min_size=max(len(x), 1), max_size=len(x) + 1))
    assert_as_numpy(lambda library, x: library.bincount(bins, x, minlength), x)


@given(arrays(("f8", "f4")), LEVELS, AXES, WEIGHTS | arrays(("f8",)))
def test_weighted_quantiles(x, q, axis, weights):
    assert_as_numpy(
        lambda library, x: library.quantile(x, q, axis, method="inverted_cdf", weights=weights), x
    )


@given(
    st.lists(st.sampled_from([1.0, 2.0, numpy.inf, -numpy.inf, numpy.nan]), min_size=1),
    st.sampled_from(METHODS),
)
def test_quantiles_of_values_that_are_not_finite(x, method):
    assert_as_numpy(lambda library, x: library.quantile(x, [0, 0.3, 0.5, 1], method=method), numpy.array(x))


@given(arrays(), OPERAND, st.integers(0, 5))
def test_block(x, y, choice):
    def nested(x):
        return [x, [x, y], [[x, y], [y, x]], [[[x]], [[y]]], [[x], y], [(x, y)]][choice]

    assert_as_numpy(lambda library, x: library.block(nested(x)), x)


@settings(max_examples=200)
@given(
    st.sampled_from(["r_", "c_"]),
    st.sampled_from([(), (), ("-1",), ("0,2",), ("1,2,0",), ("0,3,-2",), ("r",), ("c",), ("x",)]),
    arrays(),
    OPERAND | st.sampled_from([slice(3), slice(1, 2, 0.4), slice(0, 1, 3j)]),
)
def test_concatenators(name, directive, x, other):
    assert_as_numpy(lambda library, x: getattr(library, name)[*directive, x, other, x], x)


@given(arrays(), OPERAND, OPERAND, st.sampled_from([True, [True, False, True], 1]))
def test_select(x, other, default, condition):
    assert_as_numpy(lambda library, x: library.select([condition, x.real > 1], [other, x], default), x)
