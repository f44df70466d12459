"""NumPy in CuPy's place. It refuses a function or an argument that CuPy lacks, and a host array."""

import contextlib
import functools
import inspect
import operator
from types import ModuleType, SimpleNamespace

import cupy as real_cupy
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tests.gpu.emulator import kernels, vendor

_signature = functools.cache(inspect.signature)


def _method(function):
    """A shape or a list of axes may be a host array."""
    return lambda *args, **kwargs: _call(function, args, kwargs, np.asarray)


class ndarray(NDArrayOperatorsMixin):
    """Its memory is that of `host`."""

    __module__, __slots__ = "cupy", ("host",)
    device = SimpleNamespace(id=0)
    shape, dtype, ndim, size, itemsize, nbytes, strides, flags = (
        property(operator.attrgetter(f"host.{name}"))
        for name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "flags")
    )
    __len__, __bool__, __int__, __float__, __repr__ = map(_method, (len, bool, int, float, repr))

    def __init__(self, host):
        self.host = host

    @property
    def data(self):
        return SimpleNamespace(ptr=self.host.ctypes.data)

    @property
    def __cuda_array_interface__(self):
        return self.host.__array_interface__

    def __reduce__(self):
        return _wrapped, (self.host,)

    def get(self):
        return self.host.copy()

    def __getattr__(self, name):
        if name.startswith("__") or not hasattr(real_cupy.ndarray, name):
            raise AttributeError(name)
        found = getattr(self.host, name)
        return _method(found) if callable(found) else _wrapped(found)

    def __getitem__(self, index):
        index = _unwrapped(index if type(index) is tuple else (index,), np.asarray)
        # With an ellipsis, one element is a view too.
        return ndarray(self.host[index if any(part is ... for part in index) else (*index, ...)])

    def __setitem__(self, index, values):
        _call(operator.setitem, (self, index, values), {})

    def __array__(self, dtype=None, copy=None):
        raise TypeError("CuPy does not convert an array to NumPy's unasked")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return _call(getattr(ufunc, method), inputs, kwargs)

    def __array_function__(self, function, kinds, args, kwargs):
        module = functools.reduce(getattr, function.__module__.split(".")[1:], cupy)
        return getattr(module, function.__name__)(*args, **kwargs)


def _refuse(x):
    raise TypeError("CuPy takes no NumPy array")


def _unwrapped(x, on_host_array=_refuse):
    if type(x) in (tuple, list):
        return type(x)(_unwrapped(part, on_host_array) for part in x)
    return x.host if type(x) is ndarray else on_host_array(x) if isinstance(x, np.ndarray) else x


def _wrapped(y):
    if isinstance(y, tuple | list):
        return getattr(y, "_make", type(y))(map(_wrapped, y))
    return ndarray(np.asarray(y)) if isinstance(y, np.ndarray | np.generic) else y


def _call(function, args, kwargs, on_host_array=_refuse):
    args, kwargs = _unwrapped(args, on_host_array), {name: _unwrapped(x) for name, x in kwargs.items()}
    with np.errstate(all="ignore"):
        return _wrapped(function(*args, **kwargs))


def _assert_hermitian(a, n=None, axis=-1, norm=None):
    """cuFFT's real inverse is undefined for any other input."""
    n = n or 2 * (a.shape[axis] - 1)
    own_mirrors = [k for k in range(min(a.shape[axis], n // 2 + 1)) if 2 * k % n == 0]
    assert not np.take(a.host, own_mirrors, axis).imag.any()


class _Function:
    def __init__(self, numpys, cupys):
        self.numpys, self.cupys, self.__name__ = numpys, cupys, numpys.__name__

    def __getattr__(self, name):
        """A method of a ufunc."""
        return _Function(getattr(self.numpys, name), getattr(self.cupys, name))

    def __call__(self, *args, **kwargs):
        if inspect.isfunction(self.cupys):
            _signature(self.cupys).bind(*args, **kwargs)
        if self.__name__ == "irfft":
            _assert_hermitian(*args, **kwargs)
        uploads = self.__name__ in ("array", "asarray")
        result = _call(self.numpys, args, kwargs, np.array if uploads else _refuse)
        if self.__name__ in ("empty", "empty_like"):
            # An element that no kernel writes then shows.
            result.host.fill(np.nan if result.dtype.kind in "fc" else 99)
        return result


class _Module(ModuleType):
    """What NumPy's module and CuPy's both have."""

    def __init__(self, numpys, cupys):
        super().__init__(cupys.__name__)
        self.numpys, self.cupys, self.__spec__ = numpys, cupys, cupys.__spec__

    def __getattr__(self, name):
        ours, theirs = getattr(self.numpys, name), getattr(self.cupys, name)
        if isinstance(ours, ModuleType):
            return _Module(ours, theirs)
        return _Function(ours, theirs) if callable(ours) and not isinstance(ours, type) else theirs


cupy = _Module(np, real_cupy)
cupy.ndarray = ndarray
# One device, with only the default stream.
cupy.cuda = SimpleNamespace(
    Device=contextlib.nullcontext,
    get_current_stream=lambda: SimpleNamespace(ptr=0, is_capturing=lambda: False),
    device=SimpleNamespace(get_cublas_handle=lambda: 0, get_cusolver_handle=lambda: 0),
    driver=SimpleNamespace(launchKernel=kernels.launch_kernel),
    runtime=SimpleNamespace(getDevice=lambda: 0, setDevice=lambda number: None),
    cublas=vendor.cublas,
    cusolver=vendor.cusolver,
)
