"""What every distribution has: parameters, a batch shape, draws and a pickle."""

import abc
import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import (
    ELEMENTWISE,
    PYTHON_SCALARS,
    Array,
    Portable,
    Shape,
    as_array,
    as_operand,
    as_shape,
    is_device_array,
    is_mapped,
    on_device_of,
    on_host,
    real_result_type,
    shape_of,
    takes,
    untraced,
)
from nbops.distributions._arrays import as_float64, is_traced
from nbops.distributions._domains import TRIALS, Domain, require
from nbops.distributions._ragged import on_flat_values
from nbops.indexing._cast import checked_cast
from nbops.ragged import Ragged
from nbops.random import _generator

_FLOAT64, _INT64 = np.dtype(np.float64), np.dtype(np.int64)


class Distribution(Portable, abc.ABC):
    """A batch of distributions of one family. It refers to its parameters, and does not copy them."""

    _DOMAINS: ClassVar[dict[str, Domain]]
    _DISCRETE: bool
    #: The trailing axes of a parameter, and of a value, that belong to one distribution.
    _PARAMETER_AXES: ClassVar[int] = 0
    _VALUE_AXES: ClassVar[int] = 0
    #: `_draw(generator, size, *parameters)`, from float64 parameters on the host. Those of a continuous
    #: family may be traced, and its draws must be differentiable in them.
    _draw: Callable[..., Array]

    @takes(ELEMENTWISE)
    def __init__(self, validate_args: bool, **parameters: ArrayLike) -> None:
        self._parameters = {name: as_operand(x, name) for name, x in parameters.items()}
        self._validate_args = bool(validate_args)
        self._is_ragged = self._has_ragged_batch()
        if self._is_ragged:
            self._batch_shape: Shape = on_flat_values(
                self, lambda dense: np.empty(dense.batch_shape, bool)
            ).shape
            return
        #: The parameters that have a say in the dtype of results.
        self._promoted: list[Array] = []
        self._batch_shape = self._prepare()
        if self._validate_args:
            self._check_parameters()

    def _prepare(self) -> Shape:
        """Take note of the parameters' domains and dtypes, and give the shape of the batch."""
        self._parameters_and_domains = [(x, self._domain(name)) for name, x in self._parameters.items()]
        batches = {}
        for name, (x, domain) in zip(self._parameters, self._parameters_and_domains):
            if x.__class__ is float or type(x) is int:
                continue
            is_count = domain is TRIALS
            if is_count and is_traced(x):
                raise TypeError(f"{name} is a count, and has no gradient; pass nbops.stop_gradient({name})")
            self._promoted += for_promotion(x, name, is_count)
            batches[name] = shape_of(x)[: len(shape_of(x)) - self._PARAMETER_AXES]
        return self._broadcast(batches) if batches else ()

    @property
    @takes("-> ()")
    def batch_shape(self) -> Shape:
        """The shape of the batch of distributions, which is that of the parameters, broadcast."""
        return self._batch_shape

    @takes("key(...) -> ()")
    def sample(self, key: Any, shape: int | Shape = ()) -> Array:
        """Independent draws. Continuous ones are differentiable in the parameters.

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
        """
        if self._is_ragged:
            if as_shape(shape, "shape"):
                raise ValueError(f"with ragged parameters, shape must be (), not {shape}")
            return on_flat_values(self, lambda dense: dense.sample(key))
        size = as_shape(shape, "shape") + self._batch_shape
        self._check_parameters()
        with np.errstate(all="ignore"):
            draws = self._sample(_generator(on_host(key)), size)
            return on_device_of(as_result(draws, _INT64 if self._DISCRETE else self._result_dtype([])), key)

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self._arguments().items())
        return f"{type(self).__name__}({listed})"

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), **self._arguments()), ()

    def _sample(self, generator: np.random.Generator, size: Shape) -> Array:
        parameters = self._plain_parameters() if self._DISCRETE else self._wide_parameters()
        draws = self._draw(generator, size, *map(on_host, parameters))
        return on_device_of(as_array(draws, "draws"), *parameters)

    def _has_ragged_batch(self) -> bool:
        return Ragged in map(type, self._parameters.values())

    def _operands(self) -> list[tuple[Array, int]]:
        """What broadcasts to the batch, each with the number of its further axes."""
        return [(x, self._PARAMETER_AXES) for x in self._parameters.values()]

    def _rebuilt(self, *operands: Array) -> Self:
        """A distribution like this one, with other `_operands`."""
        arguments: dict[str, Any] = self._arguments() | dict(zip(self._parameters, operands))
        return type(self)(**arguments)

    def _domain(self, name: str) -> Domain:
        return self._DOMAINS[name]

    def _arguments(self) -> dict[str, Any]:
        return self._parameters | ({"validate_args": True} if self._validate_args else {})

    def _wide_parameters(self) -> list[Array]:
        return [as_float64(x) for x in self._parameters.values()]

    def _plain_parameters(self) -> list[Array]:
        return [as_float64(untraced(x)) for x in self._parameters.values()]

    def _broadcast(self, shapes: dict[str, Shape]) -> Shape:
        distinct = set(shapes.values()) - {()}
        try:
            return np.broadcast_shapes(*distinct) if len(distinct) > 1 else max(distinct, default=())
        except ValueError:
            listed = " and ".join(f"{name} of shape {shape}" for name, shape in shapes.items())
            raise ValueError(f"{type(self).__name__} cannot broadcast {listed}") from None

    def _result_dtype(self, promoted: list[Array], **batches: Shape) -> np.dtype:
        """The dtype of a result, once the batch shapes of the method's arguments are known to fit."""
        if len(batches) > 1 or (self._batch_shape and any(batches.values())):
            self._broadcast(batches | {"a batch": self._batch_shape})
        promoted = promoted + self._promoted
        return real_result_type(type(self).__name__, *promoted) if promoted else _FLOAT64

    def _check_parameters(self) -> None:
        for name, x in self._parameters.items():
            domain, x = self._domain(name), untraced(x)
            if domain is TRIALS:
                check_count(x, name)
            require(domain.contains(as_float64(x)), x, name, domain.description)


def as_result(x: Array, dtype: np.dtype) -> Array:
    x = x if x.dtype == dtype else x.astype(dtype)
    return x[()] if type(x) is np.ndarray and not x.ndim else x


def parameter(name: str) -> Any:
    """A read-only attribute for a parameter."""
    return property(lambda self: self._parameters[name], doc=f"`{name}`, as it was given.")


def for_promotion(x: Array, name: str, is_count: bool) -> list[Array]:
    """`[x]` if it has a say in the dtype of results: Python scalars and integer counts have none."""
    if x.__class__ in PYTHON_SCALARS and type(x) is not complex:
        return []
    real_result_type(name, x)
    return [] if is_count and x.dtype.kind != "f" else [x]


def check_count(x: Array, name: str) -> None:
    if is_mapped(x) and np.all((x >= 0) & (x < 2.0**63) & (np.floor(x) == x)):
        return
    beyond_numpy = type(x) is int and abs(x) >= 2**63
    x = x if is_device_array(x) else np.asarray(x, np.float64 if beyond_numpy else None)
    checked_cast(x, np.dtype(np.int64), True, name)
