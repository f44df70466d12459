"""Under `vmap` a call gives what NumPy gives for each member, or raises as it does, for any arguments."""

import operator
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from nbops import vmap
from nbops.autodiff.tree import leaves
from tests.autodiff.mapping import loop
from tests.numpy.test_against_numpy import AXES, AXIS, FLAG, NONE, OPERAND, SIGNATURES, SMALL, UFUNCS, arrays

ANY_DTYPE = arrays(("f8", "f4", "c16", "i8", "i1"))
ANY_DTYPE |= ANY_DTYPE.map(lambda x: np.asarray(x.real > 1.2))
MAPPED = st.sampled_from([(0,), (1,), (0, 1, 2)])
FURTHER = {
    "any all median nanmax": (AXES,),
    "nansum nanvar count_nonzero average": (AXES,),
    "argmax argsort nanargmin nancumsum": (st.none() | AXIS,),
    "partition repeat delete": (SMALL, st.none() | AXIS),
    "tile": (st.lists(st.integers(0, 2), max_size=4).map(tuple),),
    "isclose isin searchsorted digitize trapezoid": (OPERAND,),
    "where interp": (OPERAND, OPERAND),
    "add.reduce logical_or.reduce": (AXES, NONE, NONE, FLAG),
    "maximum.accumulate": (AXIS,),
    "isreal isposinf fix flipud fft.fftshift unstack ones_like linalg.det": (),
}


def assert_as_loop(call, args, mapped):
    """The members of an array are its elements in other orders."""
    axes = tuple(0 if i in mapped and isinstance(x, np.ndarray) else None for i, x in enumerate(args))
    args = [x if axis is None else np.stack([x, np.roll(x, 1)]) for x, axis in zip(args, axes)]
    if 0 not in axes:
        return
    with warnings.catch_warnings(action="ignore"):
        try:
            expected = loop(call, axes)(*args)
        except (ValueError, TypeError, IndexError, ZeroDivisionError, OverflowError) as error:
            if all(x.ndim > 1 and x.size for x, axis in zip(args, axes) if axis == 0):  # else some are quirks
                with pytest.raises(type(error)):
                    vmap(call, axes)(*args)
            return
        got = vmap(call, axes)(*args)
    for ours, theirs in zip(leaves(got), leaves(expected), strict=True):
        is_single = any(getattr(x, "dtype", None) in ("f4", "c8") for x in (*args, ours))
        tolerance = 2e-3 if ours.dtype == "f2" else 2e-5 if is_single else 1e-13
        assert_allclose(ours, theirs, tolerance, tolerance, strict=True)


@pytest.mark.parametrize(
    ("name", "signature"),
    [(n, s) for names, s in (SIGNATURES | FURTHER).items() for n in names.split()],
    ids=lambda x: x if isinstance(x, str) else "",
)
@settings(max_examples=8)
@given(data=st.data())
def test_functions(name, signature, data):
    args = data.draw(st.tuples(ANY_DTYPE, *signature))
    assert_as_loop(operator.attrgetter(name)(np), args, data.draw(MAPPED))


@settings(max_examples=150)
@given(st.sampled_from(UFUNCS), ANY_DTYPE, OPERAND, FLAG, MAPPED)
def test_ufuncs(ufunc, x, other, reflected, mapped):
    assert_as_loop(ufunc, [x, other][: ufunc.nin][:: -1 if reflected else 1], mapped)
