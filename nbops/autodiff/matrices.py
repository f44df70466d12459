"""Jacobians and Hessians, a row or a column at a time."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._core import CONTAINERS, Array, as_array, handed_back, is_on_gpu, on_device_of
from nbops._core.classes import is_pandas, require_positional
from nbops.autodiff.reverse import Argnums, choose_arguments, grad, vjp, vjp_on
from nbops.autodiff.tape import Tape
from nbops.autodiff.transformed import Transformed
from nbops.autodiff.tree import leaves, map_leaves, matching_leaves, with_leaves


def jacobian(f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that gives the Jacobian of `f`, in about min(inputs, outputs) passes.

    Parameters
    ----------
    f
        Returns real arrays.
    argnums, has_aux
        As in `grad`.

    Returns
    -------
    callable
        Gives an array of shape `out.shape + argument.shape`. For nested results and arguments, each leaf of
        the result holds a tree like the argument; a `Ragged` counts as its `flat_values`.

    Examples
    --------
    >>> jacobian(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """

    def jacobian_of_f(*args: Any, **kwargs: Any) -> Any:
        of_chosen, chosen = choose_arguments(f, argnums, args, kwargs)
        tape = Tape()
        out, pullback, *aux = vjp_on(tape, of_chosen, (chosen,), has_aux)
        out = map_leaves(_adopted, out)
        if any(y.dtype.kind == "c" for y in leaves(out)):
            raise TypeError("jacobian needs real results; return the real and imaginary parts, or use vjp")

        def pull(g: Any) -> Any:
            return map_leaves(_adopted, pullback(g)[0])

        argument = pull(None)
        blocks = [list(map(handed_back, row)) for row in _blocks(pull, out, argument, tape.has_custom_rule)]
        matrix = with_leaves(out, [with_leaves(argument, row, CONTAINERS) for row in blocks], CONTAINERS)
        return (matrix, *aux) if has_aux else matrix

    return Transformed(jacobian_of_f, jacobian, f, argnums, has_aux)


def hessian(f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that gives the second derivatives of `f`.

    Parameters
    ----------
    f
        Returns real arrays; usually a scalar.
    argnums, has_aux
        As in `grad`.

    Returns
    -------
    callable
        Gives an array of shape `out.shape + 2 * argument.shape`, or a tree of them as `jacobian` does.

    Examples
    --------
    >>> hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 3.0]))
    array([[6., 2.],
           [2., 0.]])
    """
    second = jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)
    return Transformed(second, hessian, f, argnums, has_aux)


def hvp(f: Callable[..., Any], x: Any, v: Any) -> Any:
    """The Hessian of `f` at `x` times `v`, at the cost of a few gradients.

    Parameters
    ----------
    f
        A function of one argument, which returns a real scalar.
    x, v
        Arrays, or nested tuples, lists and dicts of them, of one structure.

    Returns
    -------
    ndarray or container
        With the structure of `x`.

    Examples
    --------
    >>> hvp(lambda x: np.sum(x**3), np.array([1.0, 2.0]), np.array([1.0, 1.0]))
    array([ 6., 12.])
    """
    product = vjp(grad(f), x)[1](v)[0]
    for point, direction in zip(leaves(x), matching_leaves(x, v, "v")):
        if is_pandas(direction):
            require_positional("hvp", (point, direction))
    return product


def _adopted(x: Any) -> Array:
    """A GPU array of any library, with ndarray's interface."""
    return as_array(x, "a result") if is_on_gpu(x) else x


def _blocks(pull: Callable[[Any], Any], out: Any, argument: Any, by_rows: bool) -> list[list[Array]]:
    """The Jacobian's block for each leaf of the result and each leaf of the argument."""
    ys, xs = leaves(out), leaves(argument)
    fewer_columns = sum(x.size for x in xs) + 1 < sum(y.size for y in ys)
    if fewer_columns and not by_rows and all(x.dtype.kind == "f" for x in xs):
        # Columns trace the adjoints, which a user's rule, or that of a highest derivative, need not allow.
        with contextlib.suppress(NotImplementedError):
            return _blocks_by_columns(pull, out, argument)
    rows = _on_unit_vectors(pull, out, xs)
    return [[block.reshape(y.shape + x.shape)[()] for x, block in zip(xs, row)] for y, row in zip(ys, rows)]


def _blocks_by_columns(pull: Callable[[Any], Any], out: Any, argument: Any) -> list[list[Array]]:
    """The pullback is linear, so its own pullback multiplies by the Jacobian from the right."""
    ones = map_leaves(lambda y: on_device_of(np.ones(y.shape, np.result_type(y.dtype, 0.0)), y), out)
    _, jvp = vjp(pull, ones)
    columns = _on_unit_vectors(lambda v: jvp(v)[0], argument, leaves(out))
    return [
        [
            np.moveaxis(column[i], 0, -1).reshape(y.shape + x.shape).astype(x.dtype)[()]
            for x, column in zip(leaves(argument), columns)
        ]
        for i, y in enumerate(leaves(out))
    ]


def _on_unit_vectors(linear: Callable[[Any], Any], domain: Any, images: list[Array]) -> list[list[Array]]:
    """For each leaf of `domain` and of the image: the images of that leaf's unit vectors, stacked."""
    zeros, stacks = [np.zeros(x.shape, x.dtype) for x in leaves(domain)], []
    for i, zero in enumerate(zeros):
        results = []
        for position in range(zero.size):
            unit = zero.copy()
            unit.flat[position] = 1
            results.append(leaves(linear(with_leaves(domain, [*zeros[:i], unit, *zeros[i + 1 :]]))))
        empty = [np.zeros((0, *image.shape), image.dtype) for image in images]
        stacks.append([np.stack(parts) for parts in zip(*results)] if results else empty)
    return stacks
