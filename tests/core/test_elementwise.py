import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy.testing import assert_array_equal

from nbops._backend import inline, lanewise, locate
from nbops._core import OPS, batch_shape, members
from nbops._families.elementwise import apply_elementwise, elementwise

LOOP = lanewise(inline(lambda x, y: x - 2 * y), double=True)


def declare(*args, **kwargs):
    return OPS.pop(elementwise(*args, **kwargs).name)


difference = declare("difference", LOOP, cost_ns=500)


def call(x, y, out=None):
    return apply_elementwise(difference, x=x, y=y, out=out)


@given(mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=30, max_dims=3))
def test_broadcasts_as_numpy(shapes):
    x, y = (np.random.default_rng(0).integers(0, 99, shape).astype(float) for shape in shapes.input_shapes)
    assert_array_equal(call(x, y), x - 2 * y, strict=True)


@pytest.mark.parametrize(
    ("x", "y", "dtype"),
    [
        (1, True, np.float64),
        ([1, 2], 10**30, np.float64),
        (np.ones(3, "f4"), 0.5, np.float32),
        (np.ones(3, "f4"), np.float64(2), np.float64),
        (np.ones(3, "f2"), 3, np.float16),
        (np.ones(3, ">f8"), np.ones(3, "u1"), np.float64),
    ],
)
def test_promotes_as_numpy(x, y, dtype):
    assert_array_equal(
        call(x, y), (np.asarray(x, float) - 2 * np.asarray(y, float)).astype(dtype), strict=True
    )


def test_several_results_in_double_only():
    both = declare("both", lanewise(inline(lambda x: (x + 1, x * 1e300))), results=2, only_double=True)
    assert_array_equal(both(np.float32([0, 2])), np.float32([[1, 3], [0, np.inf]]), strict=True)


@pytest.mark.parametrize("bad", [1j, ["1"], [None], np.ma.ones(2), [np.ma.ones(2)], np.zeros(1, "M8[D]")])
def test_refuses_what_is_not_plain_real_numbers(bad):
    with pytest.raises(TypeError, match=r"real numbers|masked"):
        call(bad, 1.0)


def test_out_may_be_strided_larger_or_overlap_an_input():
    x = np.arange(3000.0)
    expected, out = x[::-1] - 2 * x, np.zeros((3000, 2), "f4").T
    assert call(x[::-1], x, out) is out
    assert_array_equal(out, [expected, expected])
    assert_array_equal(call(x[::-1], x, x), expected)


@pytest.mark.parametrize("out", [np.zeros(1), np.zeros(3), np.zeros(2, int), [0, 0], np.broadcast_to(0.0, 2)])
def test_bad_out(out):
    with pytest.raises((TypeError, ValueError), match=r"out|shapes"):
        call([1, 2], 3, out)


def test_a_broadcast_operand_is_not_copied():
    column, row = np.ones((2000, 1)), np.ones(2000)
    call(column[:2], row)
    tracemalloc.start()
    result = call(column, row)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * result.nbytes


@given(mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=3, max_dims=5))
def test_locate_finds_the_broadcast_member(shapes):
    batch = batch_shape("f", [(*shape, 2) for shape in shapes.input_shapes], (1, 1))
    x = np.random.default_rng(0).random((*shapes.input_shapes[0], 2))
    full = np.broadcast_to(x, (*batch, 2))
    for operand in (x, full):
        distinct, steps = members(operand, 1, batch, float)
        assert distinct.size <= x.size
        assert [list(distinct[locate(steps, i)]) for i in range(full.size // 2)] == full.reshape(
            -1, 2
        ).tolist()


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4"])
@pytest.mark.parametrize(
    "shapes",
    [((30_001, 1), (5,)), ((9000, 1, 3), (1, 4, 1)), ((1, 7), (9000, 7)), ((2, 1), (40_000,))],
    ids=str,
)
def test_broadcasting_over_many_blocks_of_rows(shapes, dtype):
    x, y = (np.random.default_rng(0).integers(1000, size=shape).astype(dtype) for shape in shapes)
    assert_array_equal(difference(x, y), x - 2 * y)
