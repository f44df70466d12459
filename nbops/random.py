"""Random numbers from explicit keys: the same key gives the same draw.

The draws come from NumPy's generators, and a `numpy.random.Generator` is accepted wherever a key is.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nbops._compiler.recording import record
from nbops._core import (
    Array,
    Call,
    GradientLostError,
    as_array,
    as_integer,
    as_operand,
    as_shape,
    handed_back,
    is_mapped,
    real_result_type,
    shape_of,
    untraced,
)
from nbops._core.bridge import Function, is_compiling, is_recorded, load_bridge
from nbops._core.dispatch import MAPPING, TRACING
from nbops._core.repeated_draws import check_generator, check_shared_key, may_be_in_vmap
from nbops.autodiff.batching import for_each_member

__all__ = ["bernoulli", "key", "normal", "split", "uniform"]

Key = ArrayLike | np.random.Generator
ShapeLike = int | Sequence[int]

# 128 bits, so that keys do not collide however often they are split.
_KEY_WORDS = 4


def _never_compiled(function: Function) -> Function:
    """torch.compile would trace the function, with its own imitation of NumPy."""

    @functools.wraps(function)
    def entry(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return load_bridge("torch").make_eagerly(Call(function, args, kwargs), lambda x: x)
        return function(*args, **kwargs)

    return cast(Function, entry)


@_never_compiled
def key(seed: int) -> np.ndarray:
    """The key for a seed.

    Parameters
    ----------
    seed
        A non-negative integer, of any size.

    Returns
    -------
    ndarray
        Four uint32, which can be stored like any other array.

    Raises
    ------
    ValueError
        If `seed` is negative.

    Examples
    --------
    >>> bool(normal(key(0)) == normal(key(0)))
    True
    """
    if operator.index(seed) < 0:
        raise ValueError(f"seed must not be negative, but is {seed}")
    return np.random.SeedSequence(operator.index(seed)).generate_state(_KEY_WORDS)


@_never_compiled
def split(key: Key, n: int = 2) -> np.ndarray:
    """New keys, whose draws are independent of each other's and of `key`'s.

    Parameters
    ----------
    key
        A key, or a `numpy.random.Generator`.
    n
        How many.

    Returns
    -------
    ndarray, shape (n, 4)
        A key in each row.

    Examples
    --------
    >>> first, second = split(key(0))
    >>> bool(normal(first) == normal(second))
    False
    """
    return _keys_from(_generator(key, stream=1), as_integer(n, "n", minimum=0))


@_never_compiled
def normal(key: Key, shape: ShapeLike = (), dtype: DTypeLike = float) -> Array:
    """Draws from the standard normal distribution.

    Parameters
    ----------
    key
        A key, or a `numpy.random.Generator`.
    shape
        That of the result.
    dtype
        float16, float32 or float64.

    Returns
    -------
    ndarray or scalar
        The same for the same key.
    """
    dtype = _float_dtype(dtype)
    drawn = np.promote_types(dtype, np.float32)
    return _generator(key).standard_normal(as_shape(shape, "shape"), drawn).astype(dtype, copy=False)[()]


@_never_compiled
def uniform(
    key: Key, shape: ShapeLike = (), dtype: DTypeLike = float, minval: ArrayLike = 0, maxval: ArrayLike = 1
) -> Array:
    """Draws from [minval, maxval).

    Parameters
    ----------
    key
        A key, or a `numpy.random.Generator`.
    shape
        That of the result, once it is broadcast with the bounds.
    dtype
        float16, float32 or float64.
    minval, maxval
        The bounds, in which the draws are differentiable.

    Returns
    -------
    ndarray or scalar
        The same for the same key.

    Raises
    ------
    ValueError
        If a bound is not finite, or `minval` exceeds `maxval`.
    TypeError
        If a bound is a torch or JAX array that is being differentiated.
    """
    dtype = _float_dtype(dtype)
    if is_recorded(minval) or is_recorded(maxval):
        raise GradientLostError(
            "uniform gives a NumPy array, so it would lose the gradient of a torch or JAX bound: "
            "draw from [0, 1), and scale the draws"
        )
    bounds = as_array(minval, "minval"), as_array(maxval, "maxval")
    real_result_type("uniform", *bounds)
    low, high = (bound.astype(dtype) for bound in bounds)
    if not np.all(np.isfinite(low) & np.isfinite(high) & (low <= high)):
        raise ValueError(f"minval and maxval must be finite and in order, not {minval!s} and {maxval!s}")
    shape = np.broadcast_shapes(as_shape(shape, "shape"), low.shape, high.shape)
    fraction = _generator(key).random(shape, np.promote_types(dtype, np.float32))
    # Unlike low + fraction * (high - low), this cannot overflow.
    draws = (low * (1 - fraction) + high * fraction).astype(dtype)
    # Rounding can reach maxval, or leave the interval. The correction does not enter the gradient.
    inside = np.clip(untraced(draws), untraced(low), np.nextafter(untraced(high), untraced(low)))
    return handed_back(draws + (inside - untraced(draws)))


@_never_compiled
def bernoulli(key: Key, mean: ArrayLike = 0.5, shape: ShapeLike | None = None) -> Array:
    """Booleans that are true with probability `mean`.

    Parameters
    ----------
    key
        A key, or a `numpy.random.Generator`.
    mean
        Probabilities.
    shape
        That of the result; by default that of `mean`.

    Returns
    -------
    ndarray or scalar
        The same for the same key.

    Raises
    ------
    ValueError
        If `mean` is outside [0, 1], or does not broadcast to `shape`.
    """
    mean = untraced(as_operand(mean, "mean"))
    real_result_type("bernoulli", mean)
    if not np.all((mean >= 0) & (mean <= 1)):
        raise ValueError(f"mean must be from 0 to 1, not {mean}")
    shape = shape_of(mean) if shape is None else as_shape(shape, "shape")
    if np.broadcast_shapes(shape, shape_of(mean)) != shape:
        raise ValueError(f"mean has shape {shape_of(mean)}, which does not broadcast to {shape}")
    return handed_back((_generator(key).random(shape) < mean)[()])


def _keys_from(generator: np.random.Generator, n: int) -> np.ndarray:
    return generator.integers(2**32, size=(n, _KEY_WORDS), dtype=np.uint32)


class _MappedGenerator:
    """Under `vmap`, a generator for each member's key. Only its draws go one member at a time."""

    def __init__(self, key: Key, stream: int) -> None:
        self._generators = for_each_member(lambda key: np.array(_generator(key, stream), object), key)

    def __getattr__(self, name: str) -> Any:
        def draw(generator: np.random.Generator, *args: Any, **kwargs: Any) -> Array:
            return getattr(generator, name)(*args, **kwargs)

        return functools.partial(for_each_member, draw, self._generators)


class _StagedGenerator:
    """Under `jit`, each draw is a step from one state of the generator to the next."""

    def __init__(self, key: Key, stream: int) -> None:
        self._state = record(_first_state, (as_array(key, "key"), stream), {})

    def __getattr__(self, name: str) -> Any:
        def draw(*args: Any, **kwargs: Any) -> Array:
            draws, self._state = record(_draw_from, (self._state, name, *args), kwargs)
            return draws

        return draw


def _first_state(key: Key, stream: int) -> np.ndarray:
    return _state_of(_seeded(key, stream))


def _state_of(generator: np.random.Generator) -> np.ndarray:
    """PCG64's two numbers of 128 bits, in halves, and the 32 bits that it may have left over."""
    state = generator.bit_generator.state
    halves = [half for name in ("state", "inc") for half in divmod(state["state"][name], 2**64)]
    return np.array([*halves, state["has_uint32"], state["uinteger"]], np.uint64)


def _draw_from(state: np.ndarray, name: str, *args: Any, **kwargs: Any) -> tuple[Array, np.ndarray]:
    bits, (*halves, has_uint32, uinteger) = np.random.PCG64(0), state.tolist()
    numbers: Any = {"state": halves[0] << 64 | halves[1], "inc": halves[2] << 64 | halves[3]}
    bits.state = {"bit_generator": "PCG64", "state": numbers, "has_uint32": has_uint32, "uinteger": uinteger}
    generator = np.random.Generator(bits)
    return getattr(generator, name)(*args, **kwargs), _state_of(generator)


def _generator(key: Key, stream: int = 0) -> np.random.Generator:
    """The generator for a key. Splitting has a stream of its own, so new keys are unrelated to draws."""
    if isinstance(key, np.random.Generator):
        check_generator()
        return key
    if is_mapped(key):
        return cast(np.random.Generator, _MappedGenerator(key, stream))
    if TRACING.get() is not None and MAPPING.get() is None:
        return cast(np.random.Generator, _StagedGenerator(key, stream))
    return _seeded(key, stream)


def _seeded(key: Key, stream: int) -> np.random.Generator:
    words = as_array(key, "key")
    if (
        words.shape != (_KEY_WORDS,)
        or words.dtype.kind not in "iu"
        or (words.astype(np.uint32) != words).any()
    ):
        raise TypeError(f"key must come from nbops.random.key or split, or be a NumPy Generator, not {key!r}")
    # Splitting draws nothing yet, and zeros stand for the key in a bridge's dry run.
    if not stream and may_be_in_vmap() and words.any():
        check_shared_key()
    seeds = np.random.SeedSequence(words.astype(np.uint32), spawn_key=(stream,))
    return np.random.Generator(np.random.PCG64(seeds))


def _float_dtype(dtype: DTypeLike) -> np.dtype:
    if np.dtype(dtype).char not in "efd":
        raise TypeError(f"dtype must be float16, float32 or float64, not {np.dtype(dtype)}")
    return np.dtype(dtype)
