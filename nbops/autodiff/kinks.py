"""Second derivatives at a kink.

The slope of abs at 0 is taken as 0, the mean of -1 and 1. Its square should then count as 1, but the chain
rule makes it 0: so a smooth function that is written with kinks would get a wrong Hessian. Instead the tape
is replayed twice, with each kink on the branch that it takes a little way off, in opposite directions.
Where the function is smooth, both replays have its derivatives. The gradient is differentiated as their mean.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from nbops._array.cotangent import with_value
from nbops._array.math.ufunc_ops import or_one
from nbops._core import Array, Op, Spec, is_wrapper
from nbops.autodiff.box import raw
from nbops.autodiff.poles import Pullback
from nbops.autodiff.steps import Parts, plain_gradients
from nbops.autodiff.tape import Cotangents, Key, Step, Tape, ancestors, as_tuple
from nbops.autodiff.traced import Traced

#: By the key of a kink's result, what a replay calls in place of its op.
Branches = dict[Key, Callable[..., Array]]


def backward_pass(tape: Tape, results: list[tuple[Key | None, Array]]) -> Callable[[Cotangents], Cotangents]:
    """What turns the cotangents of the results into those of the arguments."""
    values = {key: raw(value) for key, value in results if key is not None}
    pull = Pullback(tape, values)
    if not (tape.nested or tape.has_outer_constant):
        return pull
    steps = ancestors(tape.named_steps(), values)
    with np.errstate(all="ignore"):
        kinks = [step for step in steps if is_at_kink(step)]
        if kinks and not tape.nested:
            raise NotImplementedError(
                "a second derivative at a kink cannot follow a closure into another thread; "
                "pass the traced value as an argument to differentiate by"
            )
        sides = [_branches(tape, steps, kinks, sign) for sign in (1, -1)] if kinks else []
        if not any(sides):
            return pull
        first, second = (_sided_pullback(tape, steps, branches, values) for branches in sides)
    tape.takes_sides = True

    def pull_both_sides(seeds: Cotangents) -> Cotangents:
        if not tape.takes_sides:
            return pull(seeds)
        found, one, other = pull(seeds), first(seeds), second(seeds)
        for key in found.keys() & one.keys():
            if is_wrapper(mean := (one[key] + other[key]) / 2):
                found[key] = with_value(mean, raw(found[key]))
        return found

    return pull_both_sides


def is_at_kink(step: Step) -> bool:
    if not step.reads_values or step.op.kink is None or not any(map(is_wrapper, step.inputs)):
        return False
    if step.op.kink in ("absolute", "cone"):
        return bool(_is_zero(step).any())
    if step.op.signature.is_elementwise:
        return bool(np.any(raw(step.inputs[0]) == raw(step.inputs[1])))
    return any(((slope > 0) & (slope < 1)).any() for slope in _slopes(step) if slope is not None)


def _is_zero(step: Step) -> Array:
    return np.equal(raw(step.inputs[0] if step.op.kink == "absolute" else step.out), 0)


def _slopes(step: Step, g: Array | None = None) -> Parts:
    """The gradients of all the inputs, constants too."""
    ones = np.ones_like(raw(step.inputs[0] if type(step.out) is Spec else step.out), step.out.dtype)
    every_input = (True,) * len(step.inputs)
    return plain_gradients(step._replace(adjoint=step.op.adjoint), ones if g is None else g, every_input)


def _branches(tape: Tape, steps: list[Step], kinks: list[Step], sign: int) -> Branches:
    """A replacement op for each kink that the arguments leave when they move in a random direction.

    The direction is the same for both values of `sign`, which says whether to go along it or against it.
    """
    rng = np.random.default_rng(0)
    near = {key: _displaced(raw(x), sign, rng) for key, x in tape.arguments.items()}
    _replay(ancestors(steps, [step.out_key for step in kinks]), near, {}, raw)
    branches = {}
    for step in kinks:
        inputs = [raw(x) if key is None else near[key] for key, x in zip(step.keys, step.inputs)]
        is_cone = step.op.kink == "cone" or (step.op.kink == "absolute" and np.iscomplexobj(inputs[0]))
        nearby = step._replace(out=near[step.out_key], inputs=inputs)
        if branch := (_op_at_pole if is_cone else _one_sided_op)(step, nearby):
            branches[step.out_key] = branch
    return branches


def _displaced(x: Array, sign: int, rng: np.random.Generator) -> Array:
    # Far enough that the square of the distance still shows beside 1.
    distance = np.finfo(x.dtype).eps ** (1 / 3) * or_one(abs(x)) * rng.uniform(0.5, 1, x.shape)
    turn = sign * np.exp(2j * np.pi * rng.random(x.shape))
    direction = turn if x.dtype.kind == "c" else np.sign(turn.real)
    return np.where(np.isinf(x), x, x + distance * direction).astype(x.dtype)


def _one_sided_op(step: Step, nearby: Step) -> Callable[..., Array] | None:
    """The op with the adjoint that it has nearby. Only what is at the kink may change sides."""
    op, params, slopes, side = step.op, step.params, _slopes(step), list(nearby.inputs)
    if op.kink == "absolute":
        side = [np.where(_is_zero(step), near, raw(x)) for near, x in zip(side, step.inputs)]
    else:
        losing = -np.inf if op.kink == "maximum" else np.inf
        # A reduction's further inputs are ids, or an initial value that all slices share.
        for i in range(len(side) if op.signature.is_elementwise else 1):
            is_tied = (slopes[i] > 0) | np.isnan(raw(step.inputs[i]))
            side[i] = np.where(is_tied, side[i], losing).astype(step.out.dtype)
    sided = step._replace(out=op(*side, **params), inputs=side)
    if all(old is None or (old == new).all() for old, new in zip(slopes, _slopes(sided))):
        return None
    return functools.partial(
        _on_branch,
        forward=functools.partial(op, **params),
        adjoint=lambda g, wanted: op.adjoint(g, sided.out, wanted, *side, **params),
    )


_on_branch = Op(
    "on_branch",
    lambda *inputs, forward, adjoint: forward(*inputs),
    lambda g, out, wanted, *inputs, forward, adjoint: adjoint(g, wanted),
    reads="neither",
)


def _op_at_pole(step: Step, nearby: Step) -> Callable[..., Array] | None:
    """A cone has no smooth branch, and its curvature is unbounded. So its inputs are put at a pole."""
    leaving = _is_zero(step) & (nearby.out != 0)
    if not leaving.any():
        return None
    masks = [slope != 0 for slope in _slopes(nearby, leaving.astype(nearby.out.dtype))]

    def at_pole(x: Array, mask: Array) -> Array:
        return x + np.where(mask, np.sqrt(np.where(mask, x - raw(x), 1)), 0) if is_wrapper(x) else x

    return lambda *inputs: step.op(*map(at_pole, inputs, masks), **step.params)


def _sided_pullback(
    tape: Tape, steps: list[Step], branches: Branches, results: Iterable[Key]
) -> Callable[[Cotangents], Cotangents]:
    side = Tape()
    boxes = {key: Traced(x, side, key) for key, x in tape.arguments.items()}
    side.start(tape.arguments)
    try:
        _replay(steps, boxes, branches, lambda x: x)
    finally:
        side.stop()
    renamed = {key: boxes[key].key for key in results}
    pull = Pullback(side, {renamed[key]: raw(boxes[key]) for key in results})
    return lambda seeds: pull({renamed[key]: g for key, g in seeds.items()})


def _replay(
    steps: list[Step], values: dict[Key, Any], branches: Branches, convert: Callable[[Any], Any]
) -> None:
    """Add the results of `steps` to the `values` of the arguments. Each value goes through `convert`."""
    for op, _, out_key, _, keys, _, inputs, params in steps:
        xs = [convert(x if key is None else values[key]) for key, x in zip(keys, inputs)]
        out = branches[out_key](*xs) if out_key in branches else op(*xs, **params)
        values.update(zip(as_tuple(out_key), map(convert, as_tuple(out))))
