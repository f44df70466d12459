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

SIGNATURES = {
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
UFUNCS = [f for f in NUMPY_RULES if isinstance(f, numpy.ufunc)]


def assert_as_numpy(call, x):
    """`call(library, x)` with a traced `x`. Its pullback must run, too."""
    with warnings.catch_warnings(action="ignore"):
        try:
            expected = call(numpy, x)
        except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
            kinds = tuple(
                kind
                for kind in (ValueError, TypeError, IndexError, ZeroDivisionError)
                if isinstance(error, kind)
            )
            with pytest.raises(kinds):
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
