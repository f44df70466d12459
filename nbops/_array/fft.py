"""Fourier transforms, with NumPy's signatures and SciPy's faster forward.

The DFT matrix is symmetric, so a transform is its own adjoint under JAX's convention.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from nbops._array.indexing.subscript import with_items
from nbops._array.manipulation.shapes import laid_out_as, miniature
from nbops._array.protocols import Out, deliver
from nbops._core import Array, Axes, Axis, Gradients, Op, Shape, Wanted, as_array, as_integer, implements

# The scaling that a transform has under a norm is its inverse's under this one.
_DUAL_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _transform(x: np.ndarray, *, name: str, s: Shape, axes: Axes, norm: str) -> np.ndarray:
    import scipy.fft

    return getattr(scipy.fft, name)(x, s, axes, norm)


def _transform_on_gpu(x: Array, *, name: str, s: Shape, axes: Axes, norm: Any) -> Array:
    if name != "irfftn":
        return getattr(np.fft, name)(x, s, axes, norm)
    # cuFFT's real inverse is undefined unless its input is Hermitian. So do as NumPy does: transform the
    # other axes first, and drop the imaginary part of each frequency that is its own mirror image.
    n, axis = s[-1], axes[-1]
    x = np.fft.ifftn(x, s[:-1], axes[:-1], norm) if len(axes) > 1 else x.copy()
    if x.dtype.kind == "c":
        x.imag.swapaxes(axis, 0)[:: n if n % 2 else n // 2] = 0
    return np.fft.irfft(x, n, axis, norm)


def _adjoint(
    g: Array, out: Array, wanted: Wanted, x: Array, *, name: str, s: Shape, axes: Axes, norm: str
) -> Gradients:
    if name == "irfftn":
        # A frequency counts twice if its mirror image is left out.
        counts = np.where(2 * np.arange(s[-1] // 2 + 1) % s[-1] == 0, 1, 2).astype(g.dtype)
        spectrum = _fourier(g, name="rfftn", s=s, axes=axes, norm=_DUAL_NORM[norm])
        gradient = np.conj(spectrum) * counts.reshape(-1, *[1] * (g.ndim - 1 - axes[-1]))
    else:
        # For rfftn, `s` pads the cotangent with zeros for the frequencies that were left out.
        gradient = _fourier(g, name=name.removeprefix("r"), s=s, axes=axes, norm=norm)
    if gradient.shape == x.shape:
        return (gradient,)
    used = tuple(slice(min(lengths)) for lengths in zip(x.shape, gradient.shape))
    return (with_items(np.zeros(x.shape, gradient.dtype), gradient[used], index=used),)


_fourier = Op("fourier", _transform, _adjoint, reads="neither", cuda=_transform_on_gpu)


def _along_axes(name: str, default_axes: Axis = None) -> Callable[..., Array]:
    def transform(
        a: ArrayLike, s: Any = None, axes: Any = default_axes, norm: str | None = None, out: Out = None
    ) -> Array:
        a = as_array(a, "a")
        if axes is None:
            axes = range(-(a.ndim if s is None else len(s)), 0)
        axes = normalize_axis_tuple(axes, a.ndim, allow_duplicate=True)
        if not axes and "r" not in name:
            return deliver(a, out)
        s, norm = _lengths(name, a.shape, s, axes), norm or "backward"
        if norm not in _DUAL_NORM:
            raise ValueError(f'norm must be "backward", "ortho" or "forward", not {norm!r}')
        if name == "rfftn" and a.dtype.kind == "c":
            raise TypeError(f"a real transform takes real numbers, not {a.dtype}")
        if len(set(axes)) == len(axes):
            return deliver(laid_out_as(_fourier(a, name=name, s=s, axes=axes, norm=norm), miniature(a)), out)
        # SciPy refuses a repeated axis. NumPy transforms it again: last axis first, but for irfftn.
        steps = list(zip([name.replace("r", "")] * (len(axes) - 1) + [name], s, axes))
        for step, n, axis in steps if name == "irfftn" else steps[::-1]:
            a = _fourier(a, name=step, s=(n,), axes=(axis,), norm=norm)
        return deliver(a, out)

    return transform


def _lengths(name: str, shape: Shape, s: Any, axes: Axes) -> Shape:
    s = [None] * len(axes) if s is None else s
    if len(s) != len(axes):
        raise ValueError(f"s={s} and axes={axes} have different lengths")
    if not axes:
        raise IndexError("a real transform needs an axis")
    lengths = [shape[axis] if n in (None, -1) else n for axis, n in zip(axes, s)]
    if name == "irfftn" and s[-1] is None:
        lengths[-1] = 2 * (lengths[-1] - 1)
    return tuple(as_integer(n, "the number of FFT data points", minimum=1) for n in lengths)


def _along_one_axis(several: Callable[..., Array]) -> Callable[..., Array]:
    def transform(
        a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None, out: Out = None
    ) -> Array:
        return several(a, [None if n is None else as_integer(n, "n", minimum=1)], [axis], norm, out)

    return transform


def _declare(name: str) -> tuple[Callable[..., Array], Callable[..., Array]]:
    implements(getattr(np.fft, name + "2"))(_along_axes(name + "n", (-2, -1)))
    several = implements(getattr(np.fft, name + "n"))(_along_axes(name + "n"))
    return implements(getattr(np.fft, name))(_along_one_axis(several)), several


fft, fftn = _declare("fft")
ifft, ifftn = _declare("ifft")
rfft, rfftn = _declare("rfft")
irfft, irfftn = _declare("irfft")


def _shift_rule(direction: int) -> Callable[..., Array]:
    def shift(x: ArrayLike, axes: Axis = None) -> Array:
        x = as_array(x, "x")
        axes = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim, allow_duplicate=True)
        return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)

    return shift


implements(np.fft.fftshift)(_shift_rule(1))
implements(np.fft.ifftshift)(_shift_rule(-1))
