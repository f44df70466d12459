"""Convolutions in which small terms are right too.

An FFT leaves an error of about eps times the largest term in every term. So those that come out far smaller
are found again: by direct sums if that is cheap, then by FFTs with any exponential decay scaled away, and
last by FFTs of pieces whose sizes vary less.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np

from nbops._array import fft
from nbops._backend import stop_if_abandoned
from nbops._core import Array, Gradients, Wanted, on_device_of
from nbops._core.op import Example
from nbops._families.batched import ResultRule, common_dtype
from nbops.linalg._exp2 import exact_rates, peak_bits, times_exp2
from nbops.linalg._toeplitz._cpu.convolution import add_terms, mark_small

# By the bytes of a real number: a term below this share of the largest is found again. It has kept ten
# digits in double precision and three in single, and random data has few such terms.
_SMALL = {4: 2.0**-14, 8: 2.0**-20}
# The same for a piece, where speed matters less.
_SMALL_IN_PIECE = 2.0**-10
# Direct sums of so many products for each element take as long as the FFTs of a few pieces.
_DIRECT_PRODUCTS = 1024
# Up to this length, two operands are transformed sooner in one call.
_MOST_STACKED = 2**15
_DOUBLE = np.finfo(np.float64)

Transform = Callable[[Array], Array]
#: For each operand, whether it is a cotangent: then, where it is all zero, it beats inf and NaN.
Strong = tuple[bool, bool]


@lru_cache(maxsize=256)
def transforms(length: int, dtype: np.dtype) -> tuple[Transform, Transform]:
    """The FFT along the last axis, padded to a fast length of at least `length`, and its inverse."""
    names = ("fft", "ifft") if dtype.kind == "c" else ("rfft", "irfft")
    forward, inverse = (partial(_transform, name, _fast_length(length)) for name in names)
    return forward, inverse


@lru_cache(maxsize=256)
def _fast_length(length: int) -> int:
    """Lengths with no factor above 5, which SciPy picks for real data, are the faster for complex too."""
    from scipy.fft import next_fast_len

    return next_fast_len(length, real=True)


def _transform(name: str, n: int, x: Array) -> Array:
    """A plain array goes straight to SciPy, in half the time if it is short."""
    import scipy.fft

    return getattr(scipy.fft if type(x) is np.ndarray else fft, name)(x, n)


def nonzero_span(x: Any) -> tuple[Any, Any]:
    """Where the nonzero part of each vector starts and stops; 0 and 0 if it has none."""
    ends = x[..., :: max(1, x.shape[-1] - 1)]
    if np.count_nonzero(ends) == ends.size:
        first = np.zeros(x.shape[:-1], np.intp)[()]
        return first, first + x.shape[-1]
    nonzero = x != 0
    stop = x.shape[-1] - nonzero[..., ::-1].argmax(axis=-1)
    return nonzero.argmax(axis=-1), stop * nonzero.any(axis=-1)


_result = ResultRule("convolve_terms", "a(p,m), b(p,n) -> (count)", common_dtype)


def _circular(a: Array, b: Array, start: int, count: int, strong: Strong = (False, False)) -> Array:
    """By the shortest FFT in which what wraps round lands among the terms that are not asked for."""
    lengths, dtype = (a.shape[-1], b.shape[-1]), np.result_type(a.dtype, b.dtype)
    length = max(sum(lengths) - 1 - start, start + count, *lengths)
    transform, inverse = transforms(length, dtype)
    with np.errstate(all="ignore"):
        if type(a) is np.ndarray and a.shape[:-1] == b.shape[:-1] and length <= _MOST_STACKED:
            both = np.zeros((2, *a.shape[:-1], _fast_length(length)), dtype)
            both[0, ..., : lengths[0]], both[1, ..., : lengths[1]] = a, b
            both = transform(both)
            spectra = both[0] * both[1]
        else:
            spectra = transform(a.astype(dtype, copy=False)) * transform(b.astype(dtype, copy=False))
        if any(strong) and not np.isfinite(spectra[..., 0]).all():
            for x in (x for x, wins in zip((a, b), strong) if wins):
                spectra = np.where(x.any(axis=-1, keepdims=True), spectra, 0)
        return inverse(spectra[..., 0, :] if spectra.shape[-2] == 1 else spectra.sum(axis=-2))


def _forward(a: Array, b: Array, *, start: int, count: int, strong: Strong, normwise: bool = False) -> Array:
    if not (a.size and b.size and count):
        return on_device_of(np.zeros(*_result(a, b, start=start, count=count)), a, b)
    terms = _circular(a, b, start, count, strong)
    out = terms[..., start : start + count]
    if normwise:
        return out
    real, small = abs(terms) if terms.dtype.kind == "c" else terms, np.empty(out.shape, bool)
    rows = np.ascontiguousarray(real).reshape(-1, real.shape[-1])
    if mark_small(rows, start, _SMALL[real.itemsize], small.reshape(-1, count)):
        some, dtype = small.any(axis=-1), np.promote_types(out.dtype, np.float64)
        backwards, b = (
            np.broadcast_to(x, some.shape + x.shape[-2:])[some].astype(dtype, copy=False)
            for x in (a[..., ::-1], b)
        )
        out[small] = _exact_terms(backwards[..., ::-1], b, start, small[some])[small[some]]
    return out


def _forward_on_gpu(a: Array, b: Array, normwise: bool = False, **params: Any) -> Array:
    return _forward(on_device_of(a, b), on_device_of(b, a), normwise=True, **params)


def _exact_terms(a: np.ndarray, b: np.ndarray, start: int, wanted: np.ndarray) -> np.ndarray:
    """The wanted terms, (members, count), for operands of shape (members, pairs, length)."""
    out = np.zeros(wanted.shape, a.dtype)
    for member in np.flatnonzero(~_add_if_cheap(a, b, start, wanted, out)):
        for x, y in zip(a[member], b[member]):
            # A term with no nonzero product is 0, and would stay small in every piece.
            products = _circular(1.0 * (x[None] != 0), 1.0 * (y[None] != 0), start, wanted.shape[1])
            live = wanted[member] & (products[start : start + wanted.shape[1]] > 0.5)
            with np.errstate(all="ignore"):
                floor = _peak_products(x, y, start, len(live))
                live = _add_without_decay(x, y, start, live, floor, out[member])
                _add_in_pieces(x, y, start, live, floor, out[member])
    return out


def _add_if_cheap(
    a: np.ndarray, b: np.ndarray, start: int, wanted: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """Add the wanted terms to `out` for the members where direct sums are quick, and say which those are."""
    backwards = np.ascontiguousarray(a[..., ::-1])
    spans = np.array((*nonzero_span(backwards), *nonzero_span(b)))
    products = wanted.sum(axis=-1) * np.minimum(spans[1] - spans[0], spans[3] - spans[2]).mean(axis=-1)
    cheap = products <= _DIRECT_PRODUCTS * max(a.shape[-1], b.shape[-1])
    add_terms(backwards, np.ascontiguousarray(b), spans, int(start), wanted & cheap[:, None], out)
    return cheap


def _peak_products(a: np.ndarray, b: np.ndarray, start: int, count: int) -> np.ndarray:
    """For each term, a floor under the sum of its products' sizes: the product with a peak of a or of b."""
    floor = np.full(count, _DOUBLE.tiny)
    for x, y in ((abs(a), abs(b)), (abs(b), abs(a))):
        at = np.arange(start, start + count) - x.argmax()
        floor = np.maximum(floor, x.max() * y.take(at, mode="clip") * ((at >= 0) & (at < len(y))))
    return floor


def _add_without_decay(
    a: np.ndarray, b: np.ndarray, start: int, wanted: np.ndarray, floor: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """Add the terms that an FFT finds well once a[j] and b[j] are multiplied by ρʲ; say which are left.

    That multiplies term i by ρⁱ. On each side of the peak, ρ brings the furthest term up to it.
    """
    logs, known = np.log2(floor), np.flatnonzero(wanted & (floor > _DOUBLE.tiny))
    peak, window = logs.argmax(), slice(start, start + len(out))
    for end in {*known[known < peak][:1], *known[known > peak][-1:]}:
        rate = exact_rates((logs[peak] - logs[end]) / (end - peak))
        scaled, back = [], -rate * np.arange(start, start + len(out))
        for x in (a, b):
            bits = rate * np.arange(len(x))
            top = peak_bits(x, bits)
            scaled.append(times_exp2(x, bits - top)[None])
            back += top
        sizes = _circular(abs(scaled[0]), abs(scaled[1]), start, len(out))
        least = _SMALL_IN_PIECE * sizes.max()
        found = wanted & ((sizes[window] >= least) | (logs - back >= np.log2(least)))
        if found.any():
            terms = _circular(scaled[0], scaled[1], start, len(out))[window]
            out[found] += times_exp2(terms[found], back[found])
            wanted = wanted & ~found
    return wanted


def _add_in_pieces(
    a: np.ndarray, b: np.ndarray, start: int, wanted: np.ndarray, floor: np.ndarray, out: np.ndarray
) -> None:
    """Add to `out` the terms that one FFT finds well beside their `floor`; for the rest, halve an operand."""
    stop_if_abandoned()
    first, stop = nonzero_span(wanted)
    start, wanted, floor, out = start + first, wanted[first:stop], floor[first:stop], out[first:stop]
    for _ in range(2):  # each is cut to what is not zero and reaches those terms
        low, high = nonzero_span(a)
        low, high = max(low, start - len(b) + 1), min(high, start + len(out))
        if low >= high or not len(out):
            return
        a, b, start = b, a[low:high], start - low
    reached = slice(max(-start, 0), max(len(a) + len(b) - 1 - start, 0))
    start, wanted, floor, out = max(start, 0), wanted[reached], floor[reached], out[reached]
    wanted = wanted & (abs(a).max() * abs(b).sum() >= _DOUBLE.eps * floor)
    if not wanted.any():
        return
    if _add_if_cheap(a[None, None], b[None, None], start, wanted[None], out[None]):
        return
    window = slice(start, start + len(out))
    sizes = _circular(abs(a[None]), abs(b[None]), start, len(out))
    np.maximum(floor, sizes[window] - _SMALL[8] * sizes.max(), out=floor)
    found = wanted & (floor >= _SMALL_IN_PIECE * sizes.max())
    if found.any():
        out[found] += _circular(a[None], b[None], start, len(out))[window][found]
    a, b = (a, b) if len(a) >= len(b) else (b, a)
    half, wanted = len(a) // 2, wanted & ~found
    _add_in_pieces(a[:half], b, start, wanted, floor, out)
    _add_in_pieces(a[half:], b, start - half, wanted, floor, out)


def _adjoint(
    g: Array,
    out: Array,
    wanted: Wanted,
    a: Array,
    b: Array,
    *,
    start: int,
    count: int,
    strong: Strong,
    **params: bool,
) -> Gradients:
    """Each operand's gradient is a correlation of g with the other, taken backwards."""

    def gradient(x: Array, other: Array, is_strong: bool) -> Array:
        first = start + count - x.shape[-1]
        terms = convolve(
            g[..., None, None, ::-1],
            other[..., None, :],
            start=max(first, 0),
            count=x.shape[-1] + min(first, 0),
            strong=(True, is_strong),
            **params,
        )[..., ::-1]
        if first >= 0:
            return terms
        return np.concatenate((terms, np.zeros((*terms.shape[:-1], -first), terms.dtype)), axis=-1)

    return gradient(a, b, strong[1]) if wanted[0] else None, gradient(b, a, strong[0]) if wanted[1] else None


def _examples(dtype: np.dtype) -> Iterator[Example]:
    """Terms that decay, so that the FFT loses some and they are added up one by one."""
    x = (0.5 ** np.arange(100)).astype(dtype)[None]
    yield (x, x), {"start": 0, "count": 100, "strong": (False, False)}


#: `convolve(a, b, start=, count=, strong=)` gives so many terms of the full convolution along the last axis,
#: summed over the axis before it, which has one length in both. With `normwise`, an FFT is all.
convolve = _result.op(_forward, _adjoint, reads="inputs", cuda=_forward_on_gpu, examples=_examples)
