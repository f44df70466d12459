"""The part of a JAX array's type that says how it is sharded across devices.

Inside `shard_map` that is the set of mesh axes along which it varies. With explicit sharding it is the mesh
axis that partitions each of its axes. JAX checks both, also of tangents and cotangents.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import ManualAxisType, NamedSharding

from nbops._core import Shape


def on_a_mesh(operands: Sequence[jax.Array]) -> bool:
    """A quick test: if not, the rest of this module would change nothing."""
    return not all(jax.typeof(x).sharding.mesh.empty for x in operands)


def unsharded(operands: Sequence[jax.Array]) -> list[jax.Array]:
    """The operands unpartitioned, and varying along the same mesh axes, as the primitive needs them.

    JAX differentiates both casts. So it sums the gradient of a replicated operand over the shards.
    """
    varying, cast = _varying(map(jax.typeof, operands)), []
    for x in operands:
        x = resharded(x, ()) if any(partition_of(x)) else x
        missing = varying - jax.typeof(x).manual_axis_type.varying
        cast.append(jax.lax.pcast(x, tuple(missing), to="varying") if missing else x)
    return cast


def result_type(shape: Shape, dtype: np.dtype, operands: Sequence[Any]) -> Any:
    """From the types of operands that are `unsharded`."""
    meshes = [x.sharding.mesh for x in operands if not x.sharding.mesh.empty]
    sharding = NamedSharding(meshes[0], jax.P()) if meshes else None
    manual = ManualAxisType(varying=_varying(operands))
    return jax.core.ShapedArray(shape, dtype, sharding=sharding, manual_axis_type=manual)


def placement(operands: Sequence[Any]) -> Any:
    """Where the results of an eager call belong: on a mesh that is part of a type, or on a chosen device."""
    for x in operands:
        if getattr(x, "committed", False):
            if isinstance(x.sharding, NamedSharding) and x.sharding.mesh.explicit_axes:
                return NamedSharding(x.sharding.mesh, jax.P())
            if len(x.devices()) == 1:
                return x.device
    return None


def partition_of(x: jax.Array) -> tuple[Any, ...]:
    """For each axis of `x`, the explicit mesh axes that partition it, or None."""
    return tuple(jax.typeof(x).sharding.spec)


def resharded(x: jax.Array, partition: Sequence[Any]) -> jax.Array:
    """`x` with this partition of its first axes, and the others whole."""
    mesh = (jax.typeof(x) if isinstance(x, jax.core.Tracer) else x).sharding.mesh
    return jax.sharding.reshard(x, NamedSharding(mesh, jax.P(*partition)))


def sharded_like_batch(
    results: Sequence[Any], operands: Sequence[Any], cores: Sequence[int] | None
) -> list[Any]:
    """Partition batch axes as the operands' are. With no `cores`, follow an operand of the same shape."""
    if not any(any(partition_of(x)) for x in operands):
        return list(results)
    if cores is None:
        by_shape = {x.shape: partition_of(x) for x in operands if any(partition_of(x))}
        return [resharded(y, by_shape.get(y.shape, ())) for y in results]
    batches = [partition_of(x)[: jnp.ndim(x) - core] for x, core in zip(operands, cores)]
    partition: list[Any] = [None] * max(map(len, batches))
    used: set[str] = set()
    for batch in batches:
        for axis, names in enumerate(batch, len(partition) - len(batch)):
            # A mesh axis can partition only one axis of an array.
            listed = set(names if isinstance(names, tuple) else [names])
            if names and not partition[axis] and used.isdisjoint(listed):
                partition[axis] = names
                used |= listed
    return [resharded(y, partition) for y in results]


def _varying(types: Any) -> frozenset[Any]:
    return frozenset().union(*(x.manual_axis_type.varying for x in types))
