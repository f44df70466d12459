"""What every distribution offers, and the handling of arguments that they share."""

import abc
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import (
    ELEMENTWISE,
    PYTHON_SCALARS,
    Array,
    GradientLostError,
    Portable,
    Shape,
    as_operand,
    as_shape,
    is_device_array,
    on_device_of,
    on_host,
    real_result_type,
    shape_of,
    takes,
    untraced,
)
from nbops.distributions._arrays import as_float64, is_traced
from nbops.distributions._domains import NUMBER, PROBABILITY, TRIALS, Domain, require
from nbops.distributions._ragged import on_flat_values, takes_ragged
from nbops.indexing._cast import checked_cast
from nbops.ragged import Ragged
from nbops.random import _generator

_FLOAT64 = np.dtype(np.float64)


class Distribution(Portable, abc.ABC):
    """A batch of distributions of one family. It refers to its parameters, and does not copy them.

    A subclass's private methods take the value, if there is one, and then the parameters in the order in
    which they were given to `__init__`.
    """

    _DOMAINS: ClassVar[dict[str, Domain]]
    _DISCRETE: ClassVar[bool]
    #: The trailing axes of a parameter that belong to one distribution.
    _PARAMETER_AXES: ClassVar[int] = 0

    @takes(ELEMENTWISE)
    def __init__(self, validate_args: bool, **parameters: ArrayLike) -> None:
        self._parameters = {name: as_operand(x, name) for name, x in parameters.items()}
        self._validate_args = bool(validate_args)
        self._is_ragged = Ragged in map(type, self._parameters.values())
        if self._is_ragged:
            self._batch_shape: Shape = on_flat_values(
                self, lambda dense: np.empty(dense.batch_shape, bool)
            ).shape
            return
        # The parameters that have a say in the dtype of results.
        self._promoted: list[Array] = []
        self._parameters_and_domains = [(x, self._domain(name)) for name, x in self._parameters.items()]
        batches = {}
        for name, (x, domain) in zip(parameters, self._parameters_and_domains):
            if x.__class__ is float or type(x) is int:
                continue
            is_count = domain is TRIALS
            if is_count and is_traced(x):
                raise TypeError(f"{name} is a count, and has no gradient; pass nbops.stop_gradient({name})")
            self._promoted += _for_promotion(x, name, is_count)
            batches[name] = shape_of(x)[: len(shape_of(x)) - self._PARAMETER_AXES]
        self._batch_shape = self._broadcast(batches) if batches else ()
        if self._validate_args:
            self._check_parameters()

    @property
    @takes("-> ()")
    def batch_shape(self) -> Shape:
        """The shape of the batch of distributions: that of the parameters, broadcast."""
        return self._batch_shape

    @takes_ragged
    def log_prob(self, value: ArrayLike) -> Array:
        """The log of the probability, or of the density, at `value`.

        Parameters
        ----------
        value
            Broadcasts against the batch.

        Returns
        -------
        ndarray or scalar
            -inf outside the support.
        """
        return self._at_value(self._log_prob, value)

    @takes_ragged
    def prob(self, value: ArrayLike) -> Array:
        """The probability, or the density, at `value`.

        Parameters
        ----------
        value
            Broadcasts against the batch.

        Returns
        -------
        ndarray or scalar
            0 outside the support.
        """
        return self._at_value(self._prob, value)

    @takes_ragged
    def cdf(self, value: ArrayLike) -> Array:
        """P(X ≤ value).

        Parameters
        ----------
        value
            Broadcasts against the batch.

        Returns
        -------
        ndarray or scalar
            0 below the support, and 1 above it.
        """
        return self._at_value(self._tail, value, upper=False, log=False)

    @takes_ragged
    def sf(self, value: ArrayLike) -> Array:
        """P(X > value), with the digits that `1 - cdf(value)` loses.

        Parameters
        ----------
        value
            Broadcasts against the batch.

        Returns
        -------
        ndarray or scalar
            1 below the support, and 0 above it.
        """
        return self._at_value(self._tail, value, upper=True, log=False)

    @takes_ragged
    def log_cdf(self, value: ArrayLike) -> Array:
        """log P(X ≤ value), also where the probability underflows.

        Parameters
        ----------
        value
            Broadcasts against the batch.

        Returns
        -------
        ndarray or scalar
            -inf below the support, and 0 above it.
        """
        return self._at_value(self._tail, value, upper=False, log=True)

    @takes_ragged
    def log_sf(self, value: ArrayLike) -> Array:
        """log P(X > value), also where the probability underflows. "c or more" is `log_sf(c - 1)`.

        Parameters
        ----------
        value
            Broadcasts against the batch.

        Returns
        -------
        ndarray or scalar
            0 below the support, and -inf above it.
        """
        return self._at_value(self._tail, value, upper=True, log=True)

    @takes_ragged
    def quantile(self, p: ArrayLike) -> Array:
        """The least value whose `cdf` reaches `p`.

        Parameters
        ----------
        p
            Probabilities, which broadcast against the batch.

        Returns
        -------
        ndarray or scalar
            Floats, also for counts. 0 and 1 give the ends of the support.
        """
        level = as_operand(p, "p")
        dtype = self._result_dtype(_for_promotion(level, "p", False), p=level)
        if self._validate_args:
            require(PROBABILITY.contains(level), level, "p", PROBABILITY.description)
        return self._evaluate(self._quantile, dtype, (level, PROBABILITY), precision=dtype)

    @takes_ragged
    def mean(self) -> Array:
        """The mean of each distribution in the batch."""
        return self._evaluate(self._mean, self._result_dtype([]))

    @takes_ragged
    def variance(self) -> Array:
        """The variance of each distribution in the batch."""
        return self._evaluate(self._variance, self._result_dtype([]))

    @takes_ragged
    def entropy(self) -> Array:
        """The entropy of each distribution in the batch, in nats."""
        return self._evaluate(self._entropy, self._result_dtype([]))

    @takes("key(...) -> ()")
    def sample(self, key: Any, shape: int | Shape = ()) -> Array:
        """Independent draws.

        The generator runs on the host, so parameters on a GPU give the same draws, which are copied there.

        Parameters
        ----------
        key
            A key from `nbops.random`, or a `numpy.random.Generator`.
        shape
            The axes that go before the batch's.

        Returns
        -------
        ndarray or scalar
            Of shape `shape + batch_shape`; int64 from a discrete distribution.

        Raises
        ------
        ValueError
            If a parameter is outside its domain, whatever `validate_args` says.
        TypeError
            If a parameter of a continuous distribution is being differentiated.
        """
        if self._is_ragged:
            if as_shape(shape, "shape"):
                raise ValueError(f"with ragged parameters, shape must be (), not {shape}")
            return on_flat_values(self, lambda dense: dense.sample(key))
        size = as_shape(shape, "shape") + self._batch_shape
        if not self._DISCRETE and any(map(is_traced, self._parameters.values())):
            raise GradientLostError(
                "sample has no gradient: pass the parameters through nbops.stop_gradient, "
                "or take the quantile of uniform draws"
            )
        self._check_parameters()
        with np.errstate(all="ignore"):
            return on_device_of(self._sample(_generator(on_host(key)), size, *self._plain_parameters()), key)

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self._arguments().items())
        return f"{type(self).__name__}({listed})"

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), **self._arguments()), ()

    def _sample(self, generator: np.random.Generator, size: Shape, *parameters: Array) -> Array:
        draws = self._draw(generator, size, *map(on_host, parameters))
        dtype = np.int64 if self._DISCRETE else self._result_dtype([])
        return on_device_of(np.asarray(draws, dtype)[()], *parameters)

    def _domain(self, name: str) -> Domain:
        return self._DOMAINS[name]

    def _arguments(self) -> dict[str, Any]:
        return self._parameters | ({"validate_args": True} if self._validate_args else {})

    def _plain_parameters(self) -> list[Array]:
        return [as_float64(untraced(x)) for x in self._parameters.values()]

    def _broadcast(self, shapes: dict[str, Shape]) -> Shape:
        distinct = set(shapes.values()) - {()}
        try:
            return np.broadcast_shapes(*distinct) if len(distinct) > 1 else max(distinct, default=())
        except ValueError:
            listed = " and ".join(f"{name} of shape {shape}" for name, shape in shapes.items())
            raise ValueError(f"{type(self).__name__} cannot broadcast {listed}") from None

    def _result_dtype(self, promoted: list[Array], **argument: Array) -> np.dtype:
        """The dtype of a result, once the method's argument is known to fit the batch."""
        for name, x in argument.items():
            if self._batch_shape and shape_of(x):
                self._broadcast({name: x.shape, "a batch": self._batch_shape})
        promoted = promoted + self._promoted
        return real_result_type(type(self).__name__, *promoted) if promoted else _FLOAT64

    def _at_value(self, method: Callable[..., Array], value: ArrayLike, **options: Any) -> Array:
        x, dtype = self._value(value)
        return self._evaluate(method, dtype, (x, NUMBER), **options)

    def _value(self, given: ArrayLike, past_the_end: int = 0) -> tuple[Array, np.dtype]:
        """A method's argument, checked, and the dtype of its result."""
        value = as_operand(given, "value")
        dtype = self._result_dtype(_for_promotion(value, "value", self._DISCRETE), value=value)
        value = untraced(value) if self._DISCRETE else value
        if self._validate_args:
            if self._DISCRETE:
                _check_count(value, "value")
            low, high = self._support(*self._plain_parameters())
            ends = f", from {low:g} to {high + past_the_end:.17g}" if np.ndim(high) == 0 else ""
            x = as_float64(untraced(value))
            require((x >= low) & (x <= high + past_the_end), value, "value", "in the support" + ends)
        return value, dtype

    def _check_parameters(self) -> None:
        for name, x in self._parameters.items():
            domain, x = self._domain(name), untraced(x)
            if domain is TRIALS:
                _check_count(x, name)
            require(domain.contains(as_float64(x)), x, name, domain.description)

    def _evaluate(
        self, method: Callable[..., Array], dtype: np.dtype, *arguments: tuple[Array, Domain], **options: Any
    ) -> Array:
        with np.errstate(all="ignore"):
            return as_result(self._call(method, *arguments, **options), dtype)

    @abc.abstractmethod
    def _call(self, method: Callable[..., Array], *arguments: tuple[Array, Domain], **options: Any) -> Array:
        """Call a private method with the arguments and the parameters, and give its result the full shape."""

    _support: Callable[..., tuple[Any, Any]]
    _log_prob: Callable[..., Array]
    _prob: Callable[..., Array]
    _tail: Callable[..., Array]
    _quantile: Callable[..., Array]
    _mean: Callable[..., Array]
    _variance: Callable[..., Array]
    _entropy: Callable[..., Array]
    _draw: Callable[..., Array]


def as_result(x: Array, dtype: np.dtype) -> Array:
    x = x if x.dtype == dtype else x.astype(dtype)
    return x[()] if type(x) is np.ndarray and not x.ndim else x


def parameter(name: str) -> Any:
    """A read-only attribute for a parameter."""
    return property(lambda self: self._parameters[name], doc=f"`{name}`, as it was given.")


def _for_promotion(x: Array, name: str, is_count: bool) -> list[Array]:
    """`[x]` if it has a say in the dtype of results: Python scalars and integer counts have none."""
    if x.__class__ in PYTHON_SCALARS and type(x) is not complex:
        return []
    real_result_type(name, x)
    return [] if is_count and x.dtype.kind != "f" else [x]


def _check_count(x: Array, name: str) -> None:
    beyond_numpy = type(x) is int and abs(x) >= 2**63
    x = x if is_device_array(x) else np.asarray(x, np.float64 if beyond_numpy else None)
    checked_cast(x, np.dtype(np.int64), True, name)
