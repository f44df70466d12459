"""Reverse mode: `vjp`, and the gradients that are one call of it."""

import collections
import contextlib
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.cotangent import fit_cotangent
from nbops._core import (
    Array,
    GradientLostError,
    Spec,
    as_array,
    as_integer,
    device_of,
    handed_back,
    is_device_array,
    is_mapped,
    is_on_gpu,
    is_wrapper,
    native,
    on_host,
    to_device,
    untraced,
)
from nbops.autodiff.box import LARGE, Box, escaped, snapshot
from nbops.autodiff.kinks import backward_pass
from nbops.autodiff.labelled import Labelled, labelled_like
from nbops.autodiff.memory import RECYCLED_BYTES, copy_of
from nbops.autodiff.tape import Key, Tape, new_key
from nbops.autodiff.traced import Traced
from nbops.autodiff.transformed import Transformed
from nbops.autodiff.tree import leaves, map_leaves, matching_leaves, with_leaves

Argnums = int | Sequence[int]


def vjp(f: Callable[..., Any], *args: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Evaluate `f(*args)`, and return it with a function that multiplies by its Jacobian from the left.

    Parameters
    ----------
    f
        Takes and returns arrays, or nested tuples, lists and dicts of them.
    *args
        Its arguments, which must all be floating-point.
    has_aux
        `f` returns `(out, aux)`, and `aux` is passed on without being differentiated.

    Returns
    -------
    out
        What `f` returns.
    pullback : callable
        `pullback(g)`, for a `g` shaped like `out`, gives a tuple with one gradient for each argument.
        It may be called many times, and holds the saved arrays until it is dropped.
    aux
        Only with `has_aux`.

    Raises
    ------
    TypeError
        If an argument is not floating-point, or `f` does something that would lose the gradient.

    Examples
    --------
    >>> out, pullback = vjp(lambda x, y: x * y, np.array([1.0, 2.0]), 3.0)
    >>> pullback(np.ones(2))
    (array([3., 3.]), np.float64(3.0))
    """
    return vjp_on(Tape(), f, args, has_aux)


def vjp_on(tape: Tape, f: Callable[..., Any], args: tuple[Any, ...], has_aux: bool) -> tuple[Any, ...]:
    out, pull, seeds, *aux = _forward_pass(tape, lambda args: f(*args), args, has_aux)
    out_structure, structure = skeleton(out), skeleton(args)

    def pullback(g: Any) -> tuple[Any, ...]:
        cotangents: dict[Key, Array] = {}
        for (key, spec, device), part in zip(seeds, matching_leaves(out_structure, g, "the cotangent")):
            if part is not None and key is not None:
                part = to_device(checked_cotangent(part, spec, "the cotangent"), device)
                cotangents[key] = cotangents[key] + part if key in cotangents else part
        return with_leaves(structure, pull(cotangents))

    return out, pullback, *aux


def _forward_pass(tape: Tape, f: Callable[[Any], Any], tree: Any, has_aux: bool) -> tuple[Any, ...]:
    """`f(tree)`; a function from its cotangents, by key, to the gradient of each leaf of `tree`; the
    key, `Spec` and device of each of its own leaves; and any `aux`."""
    given, traced, arguments, values = leaves(tree), [], [], {}
    # An adjoint that calls this with device arrays wants device arrays back, and a user CuPy's or torch's.
    to_caller = handed_back
    for leaf in given:
        x = values[key := new_key()] = _argument(leaf)
        traced.append(labelled_like(leaf, Traced(x, tape, key)))
        arguments.append((key, Spec(x.shape, x.dtype), device_of(x)))
        if is_device_array(leaf):
            to_caller = _unchanged
    tape.start(values, given)
    try:
        out = f(with_leaves(tree, traced))
    finally:
        tape.stop()
    if has_aux:
        out, aux = _split_aux(out)
    results, detached, seeds = [], [], []
    for leaf in leaves(out):
        results.append(result := _result(leaf, tape))
        detached.append(to_caller(_detached(y := result[1])))
        seeds.append((result[0], Spec(y.shape, y.dtype), device_of(y)))
    backward = backward_pass(tape, results)

    def pull(cotangents: dict[Key, Array]) -> list[Array]:
        found = backward(cotangents)
        return [to_caller(_gradient(found, *argument)) for argument in arguments]

    out = with_leaves(out, detached, bare=(Labelled,))
    if has_aux:
        return out, pull, seeds, map_leaves(lambda leaf: to_caller(_aux(tape, leaf)), aux)
    return out, pull, seeds


def _unchanged(x: Any) -> Any:
    return x


def value_and_grad(f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that gives the value of `f` and its gradient, from one evaluation.

    Parameters
    ----------
    f, argnums, has_aux
        As in `grad`.

    Returns
    -------
    callable
        Gives `(value, gradient)`, or `((value, aux), gradient)`. It can go straight into
        `scipy.optimize.minimize(..., jac=True)`.

    Examples
    --------
    >>> value_and_grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0]))
    (np.float64(5.0), array([2., 4.]))
    """
    return Transformed(_value_and_gradient(f, argnums, has_aux), value_and_grad, f, argnums, has_aux)


def _value_and_gradient(f: Callable[..., Any], argnums: Argnums, has_aux: bool) -> Callable[..., Any]:
    # The last call's largest copies. To see that the data is unchanged takes less time than to copy it again.
    copies: collections.deque[dict[Any, np.ndarray]] = collections.deque(maxlen=1)

    def value_and_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        of_chosen, chosen = choose_arguments(f, argnums, args, kwargs)
        structure = chosen if type(chosen) is np.ndarray else skeleton(chosen)
        tape = Tape()
        if copies:
            with contextlib.suppress(IndexError):  # another thread was first
                tape.inherited = copies.pop()
        value, pull, seeds, *aux = _forward_pass(tape, of_chosen, chosen, has_aux)
        if largest := {layout: x for layout, x in tape.constants.items() if x.nbytes > RECYCLED_BYTES}:
            copies.append(largest)
        seed = as_array(value, "the result") if is_on_gpu(value) else value
        if getattr(seed, "shape", None) != () or seed.dtype.kind == "c":
            found = f"{seed.dtype} of shape {seed.shape}" if hasattr(seed, "shape") else type(value).__name__
            raise TypeError(
                f"grad needs a function that returns a real scalar, not {found}; see vjp and jacobian"
            )
        if seed is not value and not any(map(is_on_gpu, leaves(chosen))):
            value = on_host(seed)  # for an optimiser, whose parameters are on the host
        ((key, spec, device),) = seeds
        gradients = pull({} if key is None else {key: to_device(np.array(1, spec.dtype), device)})
        return (value, *aux) if has_aux else value, with_leaves(structure, gradients)

    return value_and_gradient


def grad(f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that gives the gradient of `f`.

    Parameters
    ----------
    f
        Returns a real scalar.
    argnums
        The position of the argument to differentiate by, or several, which give a tuple of gradients.
        It is an array or nested tuples, lists and dicts of arrays, and its gradient has that structure.
        The other arguments reach `f` as they are.
    has_aux
        `f` returns `(value, aux)`, and `aux` is passed on without being differentiated.

    Returns
    -------
    callable
        Takes the arguments of `f`, and gives the gradient, or `(gradient, aux)`. It raises `TypeError` if
        the chosen argument is not floating-point, or `f` does something that would lose the gradient.

    Examples
    --------
    >>> grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0]))
    array([2., 4.])
    """
    both = _value_and_gradient(f, argnums, has_aux)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, found = both(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return Transformed(gradient, grad, f, argnums, has_aux)


def stop_gradient(x: Any) -> Any:
    """The same values, through which no gradient flows.

    Parameters
    ----------
    x
        An array, or nested tuples, lists and dicts of them.

    Returns
    -------
    ndarray or container
        Like `x`, with a plain copy in place of each traced array.

    Raises
    ------
    TypeError
        If `x` holds another kind of object, in which traced arrays could hide.

    Examples
    --------
    >>> grad(lambda x: x * stop_gradient(x))(3.0)
    np.float64(3.0)
    """

    def plain(leaf: Any) -> Any:
        if is_wrapper(leaf):
            return handed_back(untraced(leaf).copy("K"))
        if not np.isscalar(leaf) and not hasattr(leaf, "__array_ufunc__"):
            raise TypeError(
                f"stop_gradient cannot look inside a {type(leaf).__name__}; apply it to the arrays"
            )
        return leaf

    return map_leaves(plain, x)


def choose_arguments(
    f: Callable[..., Any], argnums: Argnums, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Callable[[Any], Any], Any]:
    """`f` as a function of one argument, which holds those that `argnums` names; and its value."""
    if type(argnums) is int and argnums == 0 and args:
        return lambda chosen: f(chosen, *args[1:], **kwargs), args[0]
    several = isinstance(argnums, Sequence)
    positions = [as_integer(i, "argnums") for i in (argnums if isinstance(argnums, Sequence) else [argnums])]
    if not all(-len(args) <= i < len(args) for i in positions):
        raise TypeError(f"argnums={argnums} needs more than the {len(args)} positional arguments given")
    if len({i % len(args) for i in positions}) != len(positions):
        raise ValueError(f"argnums={argnums} names an argument twice")

    def of_chosen(chosen: Any) -> Any:
        merged = list(args)
        for i, value in zip(positions, chosen if several else [chosen]):
            merged[i] = value
        return f(*merged, **kwargs)

    return of_chosen, tuple(args[i] for i in positions) if several else args[positions[0]]


def _split_aux(out: object) -> tuple[Any, Any]:
    if not isinstance(out, tuple | list) or len(out) != 2:
        raise TypeError(f"with has_aux=True the function must return a pair, not a {type(out).__name__}")
    return out[0], out[1]


def checked_cotangent(g: ArrayLike, spec: Spec, name: str) -> Array:
    g = as_array(g, name)
    if g.shape != spec.shape:
        raise ValueError(f"{name} must have shape {spec.shape}, not {g.shape}")
    if g.dtype == spec.dtype:
        return g
    if not np.can_cast(g.dtype, spec.dtype, "same_kind"):
        raise TypeError(f"{name} must have dtype {spec.dtype}, not {g.dtype}")
    return fit_cotangent(g, spec)


def skeleton(tree: Any) -> Any:
    """The structure alone, which keeps no large array and no tape alive."""

    def bare(leaf: Any) -> Any:
        heavy = isinstance(leaf, Box) or is_mapped(leaf) or math.prod(getattr(leaf, "shape", ())) > LARGE
        return np.broadcast_to(0.0, leaf.shape) if heavy else leaf

    return map_leaves(bare, tree)


def _argument(leaf: object) -> Any:
    if type(leaf) is float:
        return np.float64(leaf)
    x = as_array(leaf, "an argument")
    if x.dtype.kind not in "fc":
        found = f"dtype {x.dtype}" if x.dtype.kind != "O" or x.ndim else f"a {type(leaf).__name__}"
        raise TypeError(f"only floating-point arguments can be differentiated by, not {found}")
    if type(x) is not np.ndarray:
        return snapshot(x)
    x = copy_of(x) if x.dtype.isnative else x.astype(native(x.dtype))
    return x if x.ndim or isinstance(leaf, np.ndarray) else x[()]


def _result(leaf: object, tape: Tape) -> tuple[Key | None, Any]:
    """The key of a result on this tape, or None for a constant; and its value."""
    if not isinstance(leaf, Box):
        value = as_array(leaf, "the result")
        if value.dtype.kind not in "fciub":
            raise GradientLostError(
                f"the function must return numbers or arrays, not a {type(leaf).__name__}"
            )
        return None, value if value.ndim else value[()]
    if leaf.tape is tape:
        return leaf.key, leaf.value
    if leaf.tape.level > tape.level or not leaf.tape.recording:
        raise escaped()
    return None, leaf


def _detached(value: Array) -> Array:
    """A copy that the caller may write to, with no effect on what the tape saved."""
    if type(value) is np.ndarray:
        return copy_of(value)
    return value if type(value) is np.float64 else value.copy("K") if value.ndim else snapshot(value)


def _aux(tape: Tape, leaf: Any) -> Any:
    return _detached(leaf.value) if isinstance(leaf, Box) and leaf.tape is tape else leaf


def _gradient(found: dict[Key, Array], key: Key, spec: Spec, device: Array) -> Array:
    """An array for the caller alone: a cotangent may be a broadcast view, or the same for two arguments."""
    if key not in found:
        found[key] = np.zeros_like(device, spec.dtype, shape=spec.shape)
    references: list[Any] = [to_device(found.pop(key), device), object()]
    if _is_whole_view(references[0]):  # as `scale` gives for the cotangent of a sum
        references[0] = references[0].base
    gradient = references[0] if _is_unshared(references) else references[0].copy()
    return gradient if spec.shape else gradient[()]


def _is_whole_view(x: Array) -> bool:
    if type(x) is not np.ndarray or type(base := x.base) is not np.ndarray:
        return False
    return base.flags.owndata and (base.shape, base.strides, base.dtype) == (x.shape, x.strides, x.dtype)


def _is_unshared(references: list[Any]) -> bool:
    """Whether the first item is an ordinary array that only the list refers to. The second is a new object,
    whose reference count is the one to compare with.

    NumPy reuses its own temporaries on the same evidence. A view counts as a reference to its base.
    """
    if type(references[0]) is not np.ndarray or sys.getrefcount(references[0]) != sys.getrefcount(
        references[1]
    ):
        return False
    return references[0].flags.owndata and references[0].flags.carray
