"""Jacobians and Hessians, from the images of unit vectors."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._core import CONTAINERS, Array, all_members, as_array, handed_back, is_on_gpu
from nbops._core.classes import is_pandas, require_positional
from nbops.autodiff.batching.groups import attempt
from nbops.autodiff.forward import Linear, transposed
from nbops.autodiff.reverse import Argnums, choose_arguments, grad, vjp, vjp_on
from nbops.autodiff.tape import Tape
from nbops.autodiff.transformed import Transformed
from nbops.autodiff.tree import leaves, map_leaves, matching_leaves, with_leaves

# A backward pass for several vectors costs about as much Python as this many passes for one.
_FEWEST_AT_ONCE = 6
# Under `jit`, each pass through a scan is compiled anew, and so takes this many.
_THROUGH_A_SCAN = 32
# In such a pass, the most elements in one array, which should stay in the cache, and in all of them.
_LARGEST_ARRAY, _ALL_ARRAYS = 2**18, 2**23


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
        blocks = [list(map(handed_back, row)) for row in _blocks(pull, out, argument, tape)]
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


def _blocks(pull: Linear, out: Any, argument: Any, tape: Tape) -> list[list[Array]]:
    """The Jacobian's block for each leaf of the result and each leaf of the argument."""
    ys, xs, at_once = leaves(out), leaves(argument), _vectors_at_once(tape)
    fewer_columns = sum(x.size for x in xs) + 1 < sum(y.size for y in ys)
    if fewer_columns and not tape.has_custom_rule and all(x.dtype.kind == "f" for x in xs):
        # Columns trace the adjoints, which a user's rule, or that of a highest derivative, need not allow.
        with contextlib.suppress(NotImplementedError):
            columns = _on_unit_vectors(transposed(pull, out, tape)[0], argument, ys, at_once)
            return [
                [
                    np.moveaxis(column[i], 0, -1).reshape(y.shape + x.shape).astype(x.dtype)[()]
                    for x, column in zip(xs, columns)
                ]
                for i, y in enumerate(ys)
            ]
    rows = _on_unit_vectors(pull, out, xs, at_once)
    return [[block.reshape(y.shape + x.shape)[()] for x, block in zip(xs, row)] for y, row in zip(ys, rows)]


def _vectors_at_once(tape: Tape) -> int:
    """How many cotangents one backward pass should take. A user's rule was promised plain arrays."""
    if tape.has_custom_rule or tape.devices:
        return 1
    if tape.scans:
        return _THROUGH_A_SCAN
    values = (*tape.arguments.values(), *(y for step in tape.named_steps() for y in step.results))
    sizes = [1, *(all_members(y).size for y in values)]
    return min(_LARGEST_ARRAY // max(sizes), _ALL_ARRAYS // sum(sizes))


def _on_unit_vectors(linear: Linear, domain: Any, images: list[Array], at_once: int) -> list[list[Array]]:
    """For each leaf of `domain` and of the image: the images of that leaf's unit vectors, stacked."""
    parts = leaves(domain)
    edges = list(itertools.accumulate((x.size for x in parts), initial=0))

    def image_of(*unit: Array) -> list[Array]:
        return leaves(linear(with_leaves(domain, unit)))

    found: list[list[Array]] = []
    done = 0
    while done < edges[-1]:
        count = min(at_once, edges[-1] - done)
        count = count if count >= _FEWEST_AT_ONCE or at_once == _THROUGH_A_SCAN else 1
        units = [
            np.eye(count, x.size, done - start, x.dtype).reshape(count, *x.shape)
            for x, start in zip(parts, edges)
        ]
        if count == 1:
            found.append([y[None] for y in image_of(*(unit[0, ...] for unit in units))])
        else:
            batch, ys = attempt(image_of, units)
            if batch.labels is not None:  # as at a pole, which is looked for in each row
                at_once = 1
                continue
            found.append(list(map(batch.whole, ys)))
        done += count
    stacks = [np.concatenate(ys) for ys in zip(*found)] or [np.zeros((0, *y.shape), y.dtype) for y in images]
    return [[stack[start:stop] for stack in stacks] for start, stop in itertools.pairwise(edges)]
