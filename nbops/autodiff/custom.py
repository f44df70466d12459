"""A user's own adjoint for a function."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._array.cotangent import fit_cotangent
from nbops._core import (
    Array,
    GradientLostError,
    Gradients,
    Spec,
    Wanted,
    as_array,
    handed_back,
    is_mapped,
    is_wrapper,
    untraced,
)
from nbops.autodiff.batching import vmap
from nbops.autodiff.batching.batch import Batch
from nbops.autodiff.box import Box, carries_gradient, innermost, level_of, snapshot
from nbops.autodiff.labelled import labelled_like
from nbops.autodiff.reverse import checked_cotangent, skeleton, vjp
from nbops.autodiff.tape import Tape, new_key
from nbops.autodiff.traced import Traced
from nbops.autodiff.transformed import global_name
from nbops.autodiff.tree import leaves, map_leaves, matching_leaves, with_leaves


class custom_vjp:
    """Give a function a hand-written adjoint, as `jax.custom_vjp` does. Set the rule with `defvjp`.

    Parameters
    ----------
    f
        The function, which a call with no traced argument runs as it is.
    nondiff_argnums
        The positions of arguments that have no gradient. The backward rule gets them first.

    Examples
    --------
    >>> import nbops
    >>> clipped = custom_vjp(lambda x: x)
    >>> clipped.defvjp(lambda x: (x, None), lambda saved, g: (np.clip(g, -1, 1),))
    >>> nbops.grad(lambda x: 5 * clipped(x))(2.0)
    np.float64(1.0)
    """

    def __init__(self, f: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, f)
        self._f, self._name = f, getattr(f, "__name__", "the function")
        self._constant_positions = tuple(nondiff_argnums)
        self._rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        """Set the two halves of the rule. For second derivatives, both must be differentiable.

        Parameters
        ----------
        forward
            `forward(*args)` runs on plain arrays in place of the function, and returns `(out, saved)`.
        backward
            `backward(saved, g)` returns a tuple with a gradient for each argument, or None for zero.
        """
        self._rules = forward, backward

    def __reduce__(self) -> str | tuple[Any, ...]:
        return global_name(self) or (type(self), (self._f, self._constant_positions), self._rules)

    def __setstate__(self, rules: tuple[Callable[..., Any], Callable[..., Any]]) -> None:
        self.defvjp(*rules)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = leaves((args, kwargs))
        if innermost(given) is None and not any(map(is_wrapper, given)):
            return self._f(*args, **kwargs)
        if self._rules is None:
            raise TypeError(f"{self._name} has no rule to differentiate it by; call its defvjp first")
        if kwargs or inspect.isfunction(self._f):
            bound = inspect.signature(self._f).bind(*args, **kwargs)
            bound.apply_defaults()
            if refused := sorted(bound.kwargs.keys() & kwargs):
                raise TypeError(f"custom_vjp needs positional arguments, but {refused} are keyword-only")
            args = bound.args
        top = max(given, key=level_of)
        if is_mapped(top):
            return self._over_batch(top.batch, args, self._rules[0])
        return self._record(top.tape, args, *self._rules)

    def _over_batch(self, batch: Batch, args: tuple[Any, ...], forward: Callable[..., Any]) -> Any:
        """Under `grad(vmap(...))`, the tape must get one step for the whole batch, with the rule mapped."""
        given, structure = leaves(args), skeleton(args)
        traced = {i: x for i, x in enumerate(given) if is_wrapper(x)}
        mapped = {i: x for i, x in enumerate(given) if batch.owns(x) and i not in traced}
        fixed = {i: snapshot(x) for i, x in enumerate(given) if i not in traced and i not in mapped}
        axes = {i: 0 if batch.owns(x) else None for i, x in traced.items()}

        def joined(traced: dict[int, Any], mapped: dict[int, Any]) -> Any:
            return with_leaves(structure, [x for _, x in sorted((fixed | traced | mapped).items())])

        def pull(traced: dict[int, Any], mapped: dict[int, Any], g: Any) -> Any:
            return vjp(lambda traced: self(*joined(traced, mapped)), traced)[1](g)[0]

        def backward(parts: Any, g: Any) -> tuple[Any, None]:
            found = vmap(pull, (axes, 0, 0))(*parts, g)
            return {i: x if axes[i] == 0 else fit_cotangent(x, parts[0][i]) for i, x in found.items()}, None

        whole = custom_vjp(vmap(lambda *parts: self(*joined(*parts)), (axes, 0)))
        first_half = vmap(lambda *parts: forward(*joined(*parts))[0], (axes, 0))
        whole.defvjp(lambda *parts: (first_half(*parts), parts), backward)
        parts = map_leaves(batch.unwrap, (traced, mapped))
        with batch.suspended():
            out = whole(*parts)
        return map_leaves(batch.wrap, out)

    def _record(
        self, tape: Tape, args: tuple[Any, ...], forward: Callable[..., Any], backward: Callable[..., Any]
    ) -> Any:
        positions = sorted(range(len(args))[i] for i in self._constant_positions)
        constants = [snapshot(args[i]) for i in positions]
        variables = tuple(x for i, x in enumerate(args) if i not in positions)
        if any(map(is_wrapper, leaves(constants))):
            raise GradientLostError(
                f"a traced array was passed to {self._name} in one of its nondiff_argnums"
            )

        def is_ours(leaf: object) -> bool:
            return isinstance(leaf, Box) and leaf.tape is tape

        pair = forward(*map_leaves(lambda x: handed_back(x.value.copy("K")) if is_ours(x) else x, args))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"the forward rule of {self._name} must return the pair (out, saved)")
        if any(level_of(leaf) >= tape.level for leaf in leaves(pair)):
            raise GradientLostError(f"{self._name} closes over a traced array; pass it as an argument")
        out, saved = pair[0], map_leaves(snapshot, pair[1])
        results = [_copied(as_array(leaf, "the result")) for leaf in leaves(out)]
        keys = [leaf.key if is_ours(leaf) else None for leaf in leaves(variables)]
        inputs = [
            Spec(leaf.shape, leaf.dtype) if is_ours(leaf) else snapshot(leaf) if tape.nested else None
            for leaf in leaves(variables)
        ]

        # The tape holds the adjoint, which must not hold the tape.
        variables, out, tape.has_custom_rule = skeleton(variables), skeleton(out), True
        scans = tape.scans

        def adjoint(
            gs: tuple[Array | None, ...], ys: tuple[Array, ...], wanted: Wanted, *specs: Spec
        ) -> Gradients:
            filled = [
                handed_back(np.zeros_like(untraced(y))[()] if g is None else g.copy()) for g, y in zip(gs, ys)
            ]
            name = f"what the backward rule of {self._name} returns"
            returned = backward(*constants, saved, with_leaves(out, filled))
            gradients = tuple(
                checked_cotangent(gradient, spec, name) if want and gradient is not None else None
                for gradient, spec, want in zip(matching_leaves(variables, returned, name), specs, wanted)
            )
            # Where no cotangent arrives, a rule is not run. A compiled scan has zeros there.
            if scans and _are_zero(gs) & ~_are_zero(gradients):
                scans[0](reason=f"it has a scan, and the rule of {self._name} does not take 0 to 0")
            return gradients

        def replay(*inputs: Any) -> tuple[Array, ...]:
            given = list(with_leaves(variables, inputs))
            for position, constant in zip(positions, constants):
                given.insert(position, constant)
            return tuple(leaves(self(*given)))

        out_keys, wanted = tuple(new_key() for _ in results), tuple(key is not None for key in keys)
        tape.steps.append((replay, adjoint, out_keys, tuple(results), keys, wanted, inputs, {}))
        boxed = [
            Traced(y, tape, key) if carries_gradient(y, self._name) else y
            for y, key in zip(results, out_keys)
        ]
        return with_leaves(pair[0], map(labelled_like, leaves(pair[0]), boxed))


def _are_zero(arrays: Sequence[Array | None]) -> Any:
    return functools.reduce(np.logical_and, [np.all(x == 0) for x in arrays if x is not None], np.True_)


def _copied(result: Array) -> Array:
    """A result that no buffer of the rule's can change afterwards."""
    return result.copy("K") if result.ndim else result[()]
