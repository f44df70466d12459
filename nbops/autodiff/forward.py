"""Forward mode, from the adjoints: a pullback is linear, so its own pullback multiplies by the Jacobian."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._array.cotangent import with_value
from nbops._core import Array, Spec, as_array, handed_back, on_device_of, scale, untraced
from nbops._core.classes import is_pandas, require_positional
from nbops._core.scale import has_nan
from nbops.autodiff.box import Box, raw
from nbops.autodiff.dependence import Dependence
from nbops.autodiff.reverse import checked_cotangent, vjp, vjp_on
from nbops.autodiff.tape import Tape
from nbops.autodiff.tree import leaves, map_leaves, matching_leaves, with_leaves

Linear = Callable[[Any], Any]


def jvp(
    f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Evaluate `f(*primals)`, and its derivative in the direction of `tangents`.

    Parameters
    ----------
    f
        Takes and returns arrays, or nested tuples, lists and dicts of them.
    primals
        A tuple or a list of its arguments, which must all be floating-point.
    tangents
        Of the same structure and shapes. None stands for zeros.
    has_aux
        `f` returns `(out, aux)`, and `aux` is passed on without being differentiated.

    Returns
    -------
    out
        What `f` returns.
    tangent
        The Jacobian times `tangents`, with the structure of `out`.
    aux
        Only with `has_aux`.

    Raises
    ------
    TypeError
        If an argument is not floating-point, or `tangents` has another structure.
    ValueError
        If a tangent has another shape than its argument.

    Examples
    --------
    >>> jvp(lambda x, y: x * y, (np.array([1.0, 2.0]), 3.0), (np.zeros(2), 1.0))
    (array([3., 6.]), array([1., 2.]))
    """
    for name, given in (("primals", primals), ("tangents", tangents)):
        if not isinstance(given, tuple | list):
            raise TypeError(
                f"{name} must be a tuple with an entry for each argument, not a {type(given).__name__}"
            )
    primals, tape = tuple(primals), Tape()
    keys: list[Any] = []
    pairs = zip(leaves(primals), matching_leaves(primals, tangents, "tangents"))

    def watched(*args: Any) -> Any:
        result = f(*args)
        keys.extend(y.key if isinstance(y, Box) else None for y in leaves(result))
        return result

    out, pullback, *aux = vjp_on(tape, watched, primals, has_aux)
    directions = [_checked(*pair, x) for pair, x in zip(pairs, tape.arguments.values())]
    with np.errstate(all="ignore"):
        found = _pushed(tape, out, pullback, directions)
        if any(map(has_nan, found)) and (singular := Dependence(tape, tape.named_steps()).singular):
            # A pole spoils every result, so those that do not follow from it get a pass of their own.
            masks, tape = [singular.get(key, False) for key in keys[: len(found)]], Tape()

            def masked(*args: Any) -> list[Array]:
                return [np.where(mask, 0, y) for mask, y in zip(masks, leaves(f(*args)))]

            rest, pullback = vjp_on(tape, masked, primals, False)
            others = _pushed(tape, rest, pullback, directions)
            found = [np.where(*choice).astype(choice[1].dtype)[()] for choice in zip(masks, found, others)]
    return out, with_leaves(out, map(handed_back, found)), *aux


def transposed(pull: Linear, out: Any, tape: Tape | None = None) -> tuple[Linear, Any, Any]:
    """The Jacobian as a function, from the pullback of the result `out`. Also a cotangent and its image.

    Any cotangent would do, but zeros take shortcuts, and equal numbers may cancel to zeros.
    """
    rng = np.random.default_rng(0)

    def generic(y: Array) -> Array:
        return on_device_of(rng.uniform(1, 2, y.shape).astype(np.result_type(y.dtype, 0.0)), y)

    image, push = vjp(pull, g := map_leaves(generic, out))
    if tape is None or not tape.takes_sides:
        return lambda v: push(v)[0], g, image
    # The sides of a kink are for higher derivatives. This is a first one, and keeps its conventional value.
    tape.takes_sides = False
    conventional = vjp(pull, g)[1]
    tape.takes_sides = True
    return (
        lambda v: with_leaves(g, map(with_value, leaves(push(v)), map(raw, leaves(conventional(v))))),
        g,
        image,
    )


def _checked(primal: Any, tangent: Any, x: Array) -> Array:
    if tangent is None:
        return np.zeros(x.shape, x.dtype)
    if is_pandas(tangent):
        require_positional("jvp", (primal, tangent))
    return checked_cotangent(tangent, Spec(x.shape, x.dtype), "a tangent")


def _pushed(tape: Tape, out: Any, pullback: Linear, directions: list[Array]) -> list[Array]:
    """The tangent of each leaf of the result."""
    results = [as_array(y, "a result") for y in leaves(out)]

    def pull(ys: list[Any]) -> list[Array]:
        return [as_array(x, "a gradient") for x in leaves(pullback(with_leaves(out, ys)))]

    if sum(y.size for y in results) > 1:
        # This traces the adjoints, which a user's rule, or that of a highest derivative, need not allow.
        with contextlib.suppress(Exception if tape.has_custom_rule else NotImplementedError):
            push, g, image = transposed(pull, results, tape)
            found = [as_array(y, "a tangent")[()] for y in push(directions)]
            if not tape.has_custom_rule or _agree(g, found, directions, image):
                return found
    return [_by_rows(pull, results, i, directions) for i in range(len(results))]


def _inner(vectors: Sequence[Array], others: Sequence[Array]) -> Any:
    """The real inner product, in which a zero of `vectors` is structural."""
    return sum(np.sum(scale(v, x)).real for v, x in zip(vectors, others))


def _agree(g: Any, found: Any, directions: Any, image: Any) -> bool:
    """Whether g · (J v) = (g J) · v, as it is for a rule that is linear in its cotangent."""
    g, found, directions, image = map_leaves(untraced, (g, found, directions, image))
    size = _inner([abs(v) for v in (*g, *directions)], [abs(x) for x in (*found, *image)])
    eps = max(float(np.finfo(x.dtype).eps) for x in (*g, *image))
    return bool(abs(_inner(g, found) - _inner(directions, image)) <= eps**0.75 * size < np.inf)


def _by_rows(pull: Linear, results: list[Array], i: int, directions: list[Array]) -> Array:
    """The tangent of one result, from a backward pass for each of its elements."""
    y, parts = results[i], []

    def along(position: int, weight: complex) -> Any:
        unit = np.zeros(y.shape, y.dtype)
        unit.flat[position] = weight
        return _inner(directions, pull([unit if j == i else None for j in range(len(results))]))

    for position in range(y.size if y.dtype.kind in "fc" and directions else 0):
        parts.append(
            along(position, 1) + 1j * along(position, -1j) if y.dtype.kind == "c" else along(position, 1)
        )
    dtype = np.result_type(y.dtype, 0.0)
    return (np.stack(parts).astype(dtype).reshape(y.shape) if parts else np.zeros(y.shape, dtype))[()]
