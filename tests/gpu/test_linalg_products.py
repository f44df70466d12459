"""Matrix products on a device, by our kernel and by CuPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbops
from nbops import linalg
from nbops._array._cuda import matmul as products
from tests.cases import INEXACT
from tests.gpu.devices import HARDWARE, assert_same, to_device, to_host

MEMBERS = 3001


@pytest.fixture(params=["kernel", "cupy"])
def route(request, monkeypatch):
    monkeypatch.setattr(products, "_FEWEST_MEMBERS", 1 if request.param == "kernel" else np.inf)


def normal(*shape, dtype=float):
    x, y = np.random.default_rng(shape).normal(size=(2, *shape))
    return (x + 1j * y if np.dtype(dtype).kind == "c" else x).astype(dtype)


@pytest.mark.parametrize("dtype", INEXACT if HARDWARE else (np.float64, np.float32, np.complex128))
def test_every_shape_of_member(route, dtype):
    for m, depth, n in (1, 1, 1), (4, 4, 4), (5, 3, 2), (1, 16, 3), (7, 1, 1), (9, 2, 16):
        a, b = normal(MEMBERS, m, depth, dtype=dtype), normal(MEMBERS, depth, n, dtype=dtype)
        assert_same(linalg.matmul(*to_device((a, b))), a @ b)


def test_views_and_broadcasts(route):
    a, b = normal(MEMBERS, 1, 5, 3), normal(2, 5, 5)
    for function in (
        lambda a, b: linalg.matmul(a.mT, b.mT),
        lambda a, b: linalg.matmul(b[::-1, ::2], a[..., ::-1]),
        lambda a, b: linalg.matmul(a.mT, b[:1]),
        lambda a, b: linalg.matmul(np.broadcast_to(a[0], (4, 1, 5, 3)).mT, np.broadcast_to(b[0], (3, 5, 5))),
        lambda a, b: linalg.matmul(np.broadcast_to(a[..., :1], (MEMBERS, 1, 5, 5)), b),
    ):
        assert_same(nbops._core.portable(None)(function)(*to_device((a, b))), function(a, b))


@pytest.mark.parametrize(("left", "right"), ["ll", "??", "bf", "ee", "fD", "iI"])
def test_dtypes_are_numpys(left, right):
    a, b = (abs(3 * normal(2, 3, 3)).round().astype(char) for char in (left, right))
    assert_same(linalg.matmul(*to_device((a, b))), a @ b)
    assert_same(linalg.matmul(*to_device((a[0], b[0, 0]))), a[0] @ b[0, 0])


def test_an_empty_inner_axis_gives_zeros():
    assert_same(linalg.matmul(to_device(np.ones((2, 3, 0))), np.ones((0, 4))), np.zeros((2, 3, 4)))


def test_a_zero_cotangent_beats_nan(route):
    a, b, g = normal(MEMBERS, 5, 3), normal(MEMBERS, 3, 2), normal(MEMBERS, 5, 2)
    a[1, 4], g[1, 4] = np.nan, 0
    b[2, 0, 1], g[2, :, 1] = np.inf, 0
    b[0, 0, 0] = np.nan
    with np.errstate(all="ignore"):
        expected = nbops.vjp(linalg.matmul, a, b)[1](g)
    got = nbops.vjp(linalg.matmul, *to_device((a, b)))[1](g)
    assert_same(got, expected)
    assert_array_equal([np.isnan(x).sum() for x in to_host(got)], [5, 0])


def test_too_large_a_product_is_refused(route):
    repeated = nbops._core.portable(None)(lambda a: linalg.matmul(np.broadcast_to(a, (2**55, 3, 3)), a))
    with pytest.raises((MemoryError, ValueError)):
        repeated(to_device(np.eye(3)))


@pytest.mark.skipif(not HARDWARE, reason="it reads CuPy's memory pool")
def test_a_broadcast_operand_is_not_copied():
    import cupy

    a, b = cupy.ones((512, 256, 1, 100), "f"), cupy.ones((256, 100, 100), "f")
    with cupy.cuda.using_allocator((pool := cupy.cuda.MemoryPool()).malloc):
        out = linalg.matmul(a, cupy.broadcast_to(b, (512, *b.shape)))
    assert (out == 100).all()
    assert pool.total_bytes() < 1.2 * out.nbytes
