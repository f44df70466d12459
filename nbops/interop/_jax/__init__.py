"""The bridge to JAX: one primitive, which runs a program at once or, under `jit`, in a callback."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from nbops._core import Call, Spec
from nbops.interop._dry_run import describe, outline
from nbops.interop._jax import sharding
from nbops.interop._jax.float_mode import usual_arithmetic
from nbops.interop._plan import Plan, plan_of
from nbops.interop._program import Program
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
        return jnp.array(_narrowed(x, jax.dtypes.canonicalize_dtype(x.dtype.name), "an argument"))
    if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        return jax.random.bits(x, (_KEY_WORDS,), np.uint32)
    return x.astype(np.float32) if x.dtype == jnp.bfloat16 else x


def _narrowed(x: Any, dtype: np.dtype, what: str, exact: bool = False) -> np.ndarray:
    """Without x64, JAX has 32 bits. A float is rounded, as all of JAX's are, but an integer must not wrap."""
    x = np.asarray(x)
    if x.dtype == dtype:
        return x
    with np.errstate(over="ignore"):
        narrow = x.astype(dtype)
    if (exact or x.dtype.kind in "iu") and (changed := (narrow != x) & (x == x)).any():
        raise ValueError(f"{what} holds {x[changed][0]}, which {dtype} cannot; set jax_enable_x64")
    return narrow


def _results(program: Program, operands: Sequence[Any], dtypes: Sequence[np.dtype] = ()) -> list[np.ndarray]:
    """In these dtypes, or else in those that JAX has."""
    results = program(*map(np.asarray, operands))
    dtypes = dtypes or [jax.dtypes.canonicalize_dtype(y.dtype) for y in results]
    what, exact = f"the result of {program}", program.plan.is_exact
    return [_narrowed(y, dtype, what, exact) for y, dtype in zip(results, dtypes, strict=True)]


def _specs(arrays: Sequence[Any]) -> tuple[Spec, ...]:
    return tuple(Spec(x.shape, x.dtype) for x in arrays)


@_PRIMITIVE.def_impl
def _compute(*operands: Any, program: Program, specs: Specs) -> list[jax.Array]:
    return jax.device_put(_results(program, operands), sharding.placement(operands))


@_PRIMITIVE.def_abstract_eval
def _abstract(*operands: Any, program: Program, specs: Specs) -> list[Any]:
    return [sharding.result_type(y.shape, y.dtype, operands) for y in _structs(program, specs, operands)]


def _structs(program: Program, specs: Specs, operands: Sequence[Any]) -> list[jax.ShapeDtypeStruct]:
    found = specs or program.specs(_specs(operands))
    return [jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype)) for shape, dtype in found]


def _run_into(program: Program, outputs: Sequence[Any], *operands: Any) -> Sequence[Any]:
    with usual_arithmetic():
        results = _results(program, operands, [output.dtype for output in outputs])
    for output, result in zip(outputs, results):
        np.asarray(output)[...] = result
    return outputs


def _staged_on_cpu(*operands: Any, program: Program, specs: Specs) -> Any:
    """On XLA's own buffers: `pure_callback` would copy the operands, which slows betainc by a third."""
    like = _structs(program, specs, operands)

    def callback(context: Any, outputs: Sequence[Any], *buffers: Any) -> None:
        _run_into(program, outputs, *buffers)

    return buffer_callback(callback, like)(*operands)


def _staged_elsewhere(*operands: Any, program: Program, specs: Specs) -> Any:
    like = _structs(program, specs, operands)

    def callback(*arrays: Any) -> Any:
        return _run_into(program, [np.empty(y.shape, y.dtype) for y in like], *arrays)

    return jax.pure_callback(callback, like, *operands)


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], program: Program, specs: Specs) -> tuple[Any, Any]:
    results = _PRIMITIVE.bind(*operands, program=program, specs=specs)
    nonzero = (i for i, t in enumerate(tangents) if type(t) is not ad.Zero)
    active = [i for i in nonzero if jax.typeof(tangents[i]).dtype != jax.dtypes.float0]
    inexact = [i for i, y in enumerate(results) if y.dtype.kind in "fc"]
    found = [ad.Zero(jax.typeof(y).to_tangent_aval()) for y in results]
    if active and inexact:
        factors, like = [tangents[i] for i in active], _specs([results[i] for i in inexact])
        derivative = program.derivative(True, active, inexact)
        for i, tangent in zip(inexact, _PRIMITIVE.bind(*operands, *factors, program=derivative, specs=like)):
            found[i] = tangent
    return results, found


def _transpose(cotangents: Sequence[Any], *operands: Any, program: Program, specs: Specs) -> list[Any]:
    """A derivative is linear in its last operands, and its transpose is the one in the other direction."""
    count = len(operands) - (program.derivatives[-1].factors if program.derivatives else 0)
    point, factors = operands[:count], operands[count:]
    if any(map(ad.is_undefined_primal, point)):
        raise NotImplementedError(f"nbops cannot transpose {program}; use jax.vjp")
    step = program.derivatives[-1]
    taken, given = (step.operands, step.results) if step.forwards else (step.results, step.operands)
    unknown = [i for i, x in enumerate(factors) if ad.is_undefined_primal(x)]
    used = [i for i, g in enumerate(cotangents) if type(g) is not ad.Zero]
    if not used:
        return [None] * len(operands)
    sides = [taken[i] for i in unknown], [given[i] for i in used]
    of_operands, of_results = sides if step.forwards else sides[::-1]
    transposed = program.undifferentiated().derivative(not step.forwards, of_operands, of_results)
    like = _specs([factors[i].aval for i in unknown])
    found = _PRIMITIVE.bind(*point, *(cotangents[i] for i in used), program=transposed, specs=like)
    return [None] * count + list(map(dict(zip(unknown, found)).get, range(len(factors))))


def _batched(
    operands: Sequence[Any], axes: Sequence[int | None], program: Program, specs: Specs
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


mlir.register_lowering(_PRIMITIVE, mlir.lower_fun(_staged_on_cpu), platform="cpu")
mlir.register_lowering(_PRIMITIVE, mlir.lower_fun(_staged_elsewhere))
ad.primitive_jvps[_PRIMITIVE] = _jvp
ad.primitive_transposes[_PRIMITIVE] = _transpose
batching.primitive_batchers[_PRIMITIVE] = _batched
