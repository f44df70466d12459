"""How GPU arrays come in and go out: libraries, devices, `out=`, layouts and the tape."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbops
import nbops.numpy as nnp
from nbops import special
from nbops._core import as_array
from nbops._gpu import DeviceArray, hand_back
from tests.gpu.devices import HARDWARE, LIBRARIES, assert_same, library_of, to_device, to_host

each_library = pytest.mark.parametrize("library", LIBRARIES)
on_hardware = pytest.mark.skipif(not HARDWARE, reason="the emulator has no streams")
X = np.linspace(0.1, 0.9, 12).reshape(3, 4)


@each_library
@pytest.mark.parametrize("dtype", [np.float16, np.int32, np.uint8, bool])
def test_other_dtypes_are_promoted_as_on_the_host(dtype, library):
    x = (4 * X).astype(dtype)
    assert_same(special.erf(to_device(x, library)), special.erf(x), 0, library)


@each_library
def test_an_array_of_no_axes_stays_on_the_device(library):
    assert_same(special.erf(to_device(np.array(0.5), library)), special.erf(0.5), 0, library)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x[::-1, ::2],
        lambda x: x[1:, 1],
        lambda x: np.broadcast_to(x[:, :1], (2, 3, 5)),
    ],
)
def test_views(view):
    there = hand_back(special.erf(view(as_array(to_device(X), "x"))))
    assert_same(there, special.erf(view(X)), 0)


@pytest.mark.parametrize("shapes", [((3, 1), (4,)), ((2, 1, 3), (4, 1)), ((2, 1, 3, 1, 2), (2, 1, 2, 1))])
def test_broadcasting(shapes):
    x, y = (np.random.default_rng(0).uniform(1, 2, shape) for shape in shapes)
    assert_same(special.xlogy(to_device(x), to_device(y)), special.xlogy(x, y), 0)


@pytest.mark.parametrize("function", [np.max, np.min, np.sum])
@pytest.mark.parametrize("columns", [4, 0])
def test_a_reduction_takes_an_initial_value(function, columns):
    found = function(as_array(to_device(X[:, :columns]), "x"), axis=1, initial=0.5)
    assert_allclose(found.to_host(), function(X[:, :columns], axis=1, initial=0.5), 1e-15)


def test_lists_and_numbers_mix_with_device_arrays():
    x = X.astype(np.float32)
    assert_same(special.xlogy(0.1, to_device(x)), special.xlogy(0.1, x), 0)
    assert_same(special.xlogy([1, 2, 3, 4], to_device(x)), special.xlogy([1, 2, 3, 4], x), 0)


@each_library
def test_out(library):
    x = to_device(X, library)
    assert special.erf(x, out=x) is x
    assert_same(x, special.erf(X), 0, library)
    with pytest.raises(TypeError, match="out is on the host"):
        special.erf(x, out=X.copy())
    with pytest.raises(ValueError, match="out has shape"):
        special.erf(x, out=to_device(X[:1], library))
    with pytest.raises(TypeError, match="out has dtype"):
        special.erf(x, out=to_device(X.astype(int), library))


def test_two_devices_are_an_error(monkeypatch):
    monkeypatch.setattr(DeviceArray, "device", property(lambda self: self.ndim - 1))
    with pytest.raises(ValueError, match=r"different GPUs, numbers \[0, 1\]"):
        special.xlogy(to_device(X), to_device(X[0]))


def test_complex_numbers_and_absurd_sizes_are_refused():
    with pytest.raises(TypeError, match="real numbers"):
        special.erf(to_device(X + 1j))
    column = np.broadcast_to(as_array(to_device(X[:1, :1]), "x"), (2**31, 1))
    with pytest.raises((ValueError, MemoryError)):
        special.xlogy(column, column.T)


def test_a_gradient_fetches_only_whether_it_met_a_pole(monkeypatch):
    def loss(a, x):
        return nnp.sum(special.log_betainc(a, 2.0, x) ** 2)

    expected = nbops.value_and_grad(loss, (0, 1))(X + 1, X)
    with monkeypatch.context() as patch:
        fetched, fetch = [], DeviceArray.to_host
        patch.setattr(DeviceArray, "to_host", lambda x: fetched.append(x.size) or fetch(x))
        got = nbops.value_and_grad(loss, (0, 1))(to_device(X + 1), to_device(X))
    assert fetched == [1]
    assert_same(got, expected)


@each_library
def test_parameters_on_the_host_get_their_gradient_there(library):
    def loss(theta, x):
        # The factor has no GPU kernel, and needs none: its cotangent comes back to the host.
        weights = nbops.linalg.solve_toeplitz(theta, np.ones(4))
        return nnp.sum(special.erf(weights * x)) + theta[0]

    theta = np.array([4.0, 1, 0.5, 0.25])
    got, expected = (nbops.value_and_grad(loss)(theta, x) for x in (to_device(X, library), X))
    assert list(map(type, got)) == [np.float64, np.ndarray]
    assert_allclose(np.hstack(got), np.hstack(expected), rtol=1e-13)
    assert_allclose(
        nbops.hessian(loss)(theta, to_device(X, library)), nbops.hessian(loss)(theta, X), rtol=1e-12
    )


@each_library
def test_jacobian_hessian_aux_and_unused_arguments(library):
    def f(x):
        return nnp.outer(special.erf(x), x)

    there = to_device(X[0], library)
    for derivative in nbops.jacobian(f), nbops.hessian(lambda x: f(x).sum()):
        assert_same(derivative(there), derivative(X[0]), 64, library)
    both = nbops.grad(lambda x, y: (x.sum(), (x > 0.2, nbops.stop_gradient(2 * x))), (0, 1), has_aux=True)
    assert_same(both(there, there), both(X[0], X[0]), 0, library)


@each_library
def test_jvp_and_ravel_pytree_work_and_vmap_refuses(library):
    def tangent(x):
        vector, unravel = nbops.ravel_pytree({"x": x})
        return nbops.jvp(lambda vector: special.erf(unravel(vector)["x"]), [vector], [vector])[1]

    assert_same(tangent(to_device(X, library)), tangent(X), 64, library)
    with pytest.raises(TypeError, match="vmap works on NumPy arrays"):
        nbops.vmap(special.erf)(to_device(X, library))


@each_library
def test_a_custom_rule_sees_the_callers_arrays(library):
    def backward(x, g):
        assert library_of(x) == library_of(g) == library
        return (special.xlogy(g, x),)

    f = nbops.custom_vjp(lambda x: special.erf(x))
    f.defvjp(lambda x: (special.erf(x), x), backward)
    assert_same(nbops.grad(lambda x: f(x).sum())(to_device(X, library)), np.log(X), 2, library)


def test_writes_show_in_views_as_on_the_host():
    def f(x):
        a = x * 1
        row = a[1]
        a[1][2] = x[0, 0] ** 2
        a[2] += row
        a[x > 0.85] = 0
        return nnp.sum(a * row)

    assert_same(nbops.value_and_grad(f)(to_device(X)), nbops.value_and_grad(f)(X))


def written(x, index):
    a = x * 1
    a[index] = x[0] * np.arange(len(index))[:, None]
    return a


PICKS = {
    "item": lambda x, index: x[..., index, :],
    "complex": lambda x, index: abs((x * (1 + 2j))[index]),
    "take": lambda x, index: np.take(x, index, axis=0),
    "take_along_axis": lambda x, index: np.take_along_axis(x, index[:, None], axis=0),
    "write": written,
}


@pytest.mark.parametrize("pick", PICKS.values(), ids=PICKS)
@pytest.mark.parametrize("place", [np.asarray, lambda index: as_array(to_device(index), "index")])
def test_indices_repeat_and_raise_as_on_the_host(pick, place):
    """CuPy alone wraps an index around, and lets any one of several writes stay."""
    gradient, index = nbops.grad(lambda x, index: (pick(x, index) ** 2).sum()), np.tile([2, -3, 0], 30)
    assert_same(gradient(to_device(X), place(index)), gradient(X, index))
    for wrong in 3, -4:
        with pytest.raises(IndexError, match=f"index {wrong} is out of bounds for axis 0 with size 3"):
            gradient(to_device(X), place(np.array([0, wrong])))


@each_library
def test_a_reversed_axis_of_length_one_is_handed_back(library):
    _, aux = nbops.grad(lambda x: (x.sum(), x[:1][::-1]), has_aux=True)(to_device(X, library))
    assert_same(aux, X[:1], 0, library)


@each_library
def test_draws_come_back_in_the_callers_arrays(library):
    key, there = nbops.random.key(0), to_device(X, library)
    for draw in (lambda x: nbops.random.bernoulli(key, x)), (lambda x: nbops.random.uniform(key, minval=x)):
        assert_same(draw(there), draw(X), 2, library)


def test_the_tape_does_not_see_later_writes():
    x, weights = to_device(X), to_device(X)
    _, pullback = nbops.vjp(lambda x: x * x * weights, x)
    special.erf(x, out=x), special.erf(weights, out=weights)
    assert_same(pullback(np.ones_like(X)), (2 * X * X,), 2)


def test_an_op_without_a_kernel_says_so():
    with pytest.raises(NotImplementedError, match="no GPU kernel; copy its arguments to the host"):
        nbops.linalg.solve_toeplitz(to_device(np.r_[4.0, np.ones(299)] + 300 * np.eye(300)[0]), np.ones(300))


def busy_then_filled(cupy, value):
    """An array that holds `value` only once a tenth of a second's work on the current stream has ended."""
    x, matrix = cupy.zeros(1000), cupy.ones((8192, 8192))
    for _ in range(5):
        matrix @ matrix
    x += value
    return x


@on_hardware
@pytest.mark.parametrize("library", [*LIBRARIES, "interface"])
def test_the_producers_stream_is_respected(library):
    import cupy
    import torch
    from numba import cuda

    special.erf(busy_then_filled(cupy, 0.5)).get()  # compiling would hide a race
    if library == "torch":
        with torch.cuda.stream(side := torch.cuda.Stream()), cupy.cuda.Stream.from_external(side):
            got = special.erf(torch.from_dlpack(busy_then_filled(cupy, 0.5))).cpu().numpy()
    elif library == "cupy":
        with cupy.cuda.Stream(non_blocking=True):
            got = special.erf(busy_then_filled(cupy, 0.5)).get()
    else:
        with (side := cupy.cuda.Stream(non_blocking=True)):
            x = busy_then_filled(cupy, 0.5)
            foreign = type("Foreign", (), {"__cuda_array_interface__": x.__cuda_array_interface__})()
        assert not side.done
        result = special.erf(cuda.as_cuda_array(foreign, sync=False) if library == "numba" else foreign)
        (got,) = to_host(result, "numba" if library == "numba" else "cupy")
    assert_array_equal(got, np.full(1000, special.erf(0.5)))


@on_hardware
def test_a_numba_result_outlives_the_stream_that_made_it():
    import cupy

    x = to_device(np.full(1000, 0.5), "numba")
    special.erf(x)  # compiling would hide a race
    with (side := cupy.cuda.Stream(non_blocking=True)):
        busy_then_filled(cupy, 0)
        result = special.erf(x)
        assert not side.done
    del side
    assert_array_equal(result.copy_to_host(), np.full(1000, special.erf(0.5)))


@on_hardware
def test_a_cuda_graph_is_refused():
    import cupy

    x = to_device(X)
    with cupy.cuda.Stream(non_blocking=True) as side:
        side.begin_capture()
        with pytest.raises(RuntimeError, match="CUDA graph"):
            special.erf(x)
        side.end_capture()


@on_hardware
def test_threads_and_a_second_process_share_the_kernels():
    import subprocess
    import sys
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(8) as pool:
        for got in pool.map(lambda _: special.ndtr(to_device(X)), range(32)):
            assert_same(got, special.ndtr(X), 0)
    script = """
import cupy, numpy, nbops
from nbops._families.elementwise.cuda import _map
assert nbops.special.ndtr(cupy.zeros(3)).sum() == 1.5
statistics = _map("ndtr", numpy.float64, 1).compiled.dispatcher.stats
assert statistics.cache_hits and not statistics.cache_misses
"""
    subprocess.run([sys.executable, "-c", script], check=True)
