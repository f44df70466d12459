"""The bridge to JAX: one primitive, which runs a program at once or, under `jit`, through XLA's FFI."""

import weakref
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from nbops._core import Call, Spec
from nbops.interop._dry_run import describe, outline
from nbops.interop._jax import handler, sharding, tickets
from nbops.interop._jax.float_mode import usual_arithmetic
from nbops.interop._jax.narrowing import narrowed, results_of
from nbops.interop._jax.site import Site, site_for
from nbops.interop._jax.tickets import AnyProgram, Keeping, Reusing
from nbops.interop._plan import Plan, plan_of
from nbops.interop._program import Program
from nbops.interop._recording import is_worth_recording
from nbops.random import _KEY_WORDS

#: Of a program's results; None if they depend on the data.
Specs = tuple[Spec, ...] | None
#: Its parameters are the `program` and its `specs`.
_PRIMITIVE = Primitive("nbops")
_PRIMITIVE.multiple_results = True


def run(call: Call) -> Any:
    plan, operands = _planned(call)
    if plan.sized_by:
        return _PRIMITIVE.bind(*sharding.unsharded(operands), program=Program(plan), specs=None)[0]
    found = outline(plan, _specs(operands))
    sharded = sharding.on_a_mesh(operands)
    taken = sharding.unsharded(operands) if sharded else operands
    results = _PRIMITIVE.bind(*taken, program=Program(plan), specs=found.specs)
    if sharded:
        cores = None if plan.draws else plan.core_ndims([x.ndim for x in operands])
        results = sharding.sharded_like_batch(results, operands, cores)
    return found.rebuild(_unwidened(results, operands))


def inspect(call: Call) -> Any:
    plan, operands = _planned(call)
    found = describe(plan, _specs(operands))
    return jax.dtypes.canonicalize_dtype(found) if plan.name == "dtype" else found


def _planned(call: Call) -> tuple[Plan, list[jax.Array]]:
    plan, arrays = plan_of(call)
    return plan, [_as_operand(x) for x in arrays]


def _unwidened(results: Sequence[jax.Array], operands: Sequence[jax.Array]) -> Sequence[jax.Array]:
    """A Python number that has passed through jit is a weak array, which must not widen a float32 either."""
    strong = [x.dtype for x in operands if not x.weak_type and x.dtype.kind == "f"]
    if not strong or not any(x.weak_type for x in operands):
        return results
    return [y.astype(np.result_type(*strong)) if y.dtype.kind == "f" else y for y in results]


def _as_operand(x: Any) -> jax.Array:
    if isinstance(x, np.ndarray):
        return jnp.array(narrowed(x, jax.dtypes.canonicalize_dtype(x.dtype.name), "an argument"))
    if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        return jax.random.bits(x, (_KEY_WORDS,), np.uint32)
    return x.astype(np.float32) if x.dtype == jnp.bfloat16 else x


def _specs(arrays: Sequence[Any]) -> tuple[Spec, ...]:
    return tuple(Spec(x.shape, x.dtype) for x in arrays)


@_PRIMITIVE.def_impl
def _compute(*operands: Any, program: AnyProgram, specs: Specs) -> list[jax.Array]:
    results = results_of(program, (), *map(np.asarray, operands))
    arrays = jax.device_put(list(results), sharding.placement(operands))
    if type(program) is Keeping:
        weakref.finalize(arrays[-1], tickets.discard, results[-1])
    return arrays


@_PRIMITIVE.def_abstract_eval
def _abstract(*operands: Any, program: Any, specs: Specs) -> list[Any]:
    return [
        sharding.result_type(shape, jax.dtypes.canonicalize_dtype(dtype), operands)
        for shape, dtype in specs or program.specs(_specs(operands))
    ]


def _lower_on_cpu(context: Any, *operands: Any, program: AnyProgram, specs: Specs) -> Any:
    if _is_idle(program):
        return mlir.lower_fun(_staged_elsewhere)(context, *operands, program=program, specs=specs)
    # A user's method may capture what has changed since JAX last traced it.
    site = (site_for if program.plan.is_declared else Site)(
        program, _specs(context.avals_in), _specs(context.avals_out)
    )
    # XLA never calls this one. But it keeps it as long as the executable, and JAX knows not to export that.
    context.module_context.add_host_callback(site)
    return jax.ffi.ffi_lowering(handler.TARGET)(context, *operands, key=np.uint64(site.key))


def _staged_elsewhere(*operands: Any, program: AnyProgram, specs: Specs) -> Any:
    found = _abstract(*map(jax.typeof, operands), program=program, specs=specs)
    if _is_idle(program):
        return [jnp.zeros(y.shape, y.dtype) for y in found]

    def callback(*arrays: Any) -> Any:
        with usual_arithmetic():
            return list(results_of(program, [y.dtype for y in found], *map(np.asarray, arrays)))

    return jax.pure_callback(callback, [jax.ShapeDtypeStruct(y.shape, y.dtype) for y in found], *operands)


def _is_idle(program: AnyProgram) -> bool:
    return type(program) is Keeping and not program.operands


def _jvp(
    operands: Sequence[Any], tangents: Sequence[Any], program: AnyProgram, specs: Specs
) -> tuple[Any, Any]:
    nonzero = (i for i, t in enumerate(tangents) if type(t) is not ad.Zero)
    active = tuple(i for i in nonzero if jax.typeof(tangents[i]).dtype != jax.dtypes.float0)
    inner = program if isinstance(program, Program) else program.inner
    is_innermost = inner is program and not inner.derivatives
    if is_innermost and specs and active and is_worth_recording(inner.plan, list(map(jax.typeof, operands))):
        like = (*specs, tickets.ticket_spec(specs[0].shape[: inner.levels]))
        *results, ticket = _PRIMITIVE.bind(*operands, program=Keeping(inner, active), specs=like)
    else:
        results, ticket = _PRIMITIVE.bind(*operands, program=program, specs=specs), None
    inexact = [i for i, y in enumerate(results) if y.dtype.kind in "fc"]
    found = [ad.Zero(jax.typeof(y).to_tangent_aval()) for y in results]
    if active and inexact:
        point = operands[:-1] if type(program) is Reusing else operands
        factors, like = [tangents[i] for i in active], _specs([results[i] for i in inexact])
        derivative = inner.derivative(True, active, inexact)
        for i, tangent in zip(inexact, _differentiated(derivative, [*point, *factors], ticket, like)):
            found[i] = tangent
    return results, found


def _differentiated(derivative: Program, operands: Sequence[Any], ticket: Any, specs: Specs) -> Any:
    if ticket is None:
        return _PRIMITIVE.bind(*operands, program=derivative, specs=specs)
    return _PRIMITIVE.bind(*operands, ticket, program=Reusing(derivative), specs=specs)


def _transpose(cotangents: Sequence[Any], *given: Any, program: AnyProgram, specs: Specs) -> list[Any]:
    """A derivative is linear in its last operands, and its transpose is the one in the other direction."""
    operands, ticket = (given[:-1], given[-1]) if type(program) is Reusing else (given, None)
    inner = program if isinstance(program, Program) else program.inner
    count = len(operands) - (inner.derivatives[-1].factors if inner.derivatives else 0)
    point, factors = operands[:count], operands[count:]
    if any(map(ad.is_undefined_primal, point)):
        raise NotImplementedError(f"nbops cannot transpose {program}; use jax.vjp")
    step = inner.derivatives[-1]
    taken, gives = (step.operands, step.results) if step.forwards else (step.results, step.operands)
    unknown = [i for i, x in enumerate(factors) if ad.is_undefined_primal(x)]
    used = [i for i, g in enumerate(cotangents) if type(g) is not ad.Zero]
    if not used:
        return [None] * len(given)
    sides = [taken[i] for i in unknown], [gives[i] for i in used]
    of_operands, of_results = sides if step.forwards else sides[::-1]
    transposed = inner.undifferentiated().derivative(not step.forwards, of_operands, of_results)
    like = _specs([factors[i].aval for i in unknown])
    found = _differentiated(transposed, [*point, *(cotangents[i] for i in used)], ticket, like)
    return [None] * count + list(map(dict(zip(unknown, found)).get, range(len(given) - count)))


def _without_unused(used: Sequence[bool], *rest: Any) -> tuple[list[bool], Any]:
    """JAX's rule for dead code. A tape is kept only if both the results and the ticket are used."""
    equation = rest[-1]  # JAX 0.12 passes a further argument first
    program, specs, results = equation.params["program"], equation.params["specs"], equation.outvars
    if type(program) is Keeping and any(used[:-1]) != used[-1]:
        program, kept = (
            (Keeping(program.inner, ()), slice(-1, None)) if used[-1] else (program.inner, slice(-1))
        )
        equation = equation.replace(outvars=results[kept], params={"program": program, "specs": specs[kept]})
    return [any(used)] * len(equation.invars), equation if any(used) else None


def _batched(
    operands: Sequence[Any], axes: Sequence[int | None], program: AnyProgram, specs: Specs
) -> tuple[Any, Any]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes) if axis is not None)
    moved = [
        jnp.broadcast_to(x, (1 if program.is_shared(i) else size, *jnp.shape(x)))
        if axis is None
        else jnp.moveaxis(x, axis, 0)
        for i, (x, axis) in enumerate(zip(operands, axes))
    ]
    specs = specs and tuple(Spec((size, *shape), dtype) for shape, dtype in specs)
    results = _PRIMITIVE.bind(*sharding.unsharded(moved), program=program.mapped(), specs=specs)
    if names := next(sharding.partition_of(x)[axis] for x, axis in zip(operands, axes) if axis is not None):
        results = [sharding.resharded(y, [names]) for y in results]
    return results, [0] * len(results)


mlir.register_lowering(_PRIMITIVE, _lower_on_cpu, platform="cpu")
mlir.register_lowering(_PRIMITIVE, mlir.lower_fun(_staged_elsewhere))
ad.primitive_jvps[_PRIMITIVE] = _jvp
ad.primitive_transposes[_PRIMITIVE] = _transpose
batching.primitive_batchers[_PRIMITIVE] = _batched
partial_eval.dce_rules[_PRIMITIVE] = _without_unused
