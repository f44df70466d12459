"""Refuses a draw that torch or JAX would repeat where the user expects independent ones.

Compiled and mapped functions run their Python once, so what NumPy draws in them becomes a constant. Such a
call may have no foreign array in it, and so reach no bridge: each library is asked by an op with no data.
"""

import contextlib
import functools
import sys
from typing import Any, NoReturn

from nbops._core.dispatch import MAPPING, TRACING

_MAKE_FX = "torch.fx.experimental.proxy_tensor"
KEY_IS_SHARED = (
    'vmap has randomness="different", but all its members have one key, which gives one draw. '
    "Map `sample` over the rows of nbops.random.split(key, n), or give it a Generator and a tensor"
)


def check_generator() -> None:
    """Raises unless a Generator that is used now gives each run and each mapped member its own draw."""
    if (trace := TRACING.get()) is not None:
        trace.give_up("it draws from a Generator, which must give new numbers on each call")
    if (batch := MAPPING.get()) is not None:
        batch.diverge()
    if _has("torch.func", "debug_unwrap") and torch_draws_differ():
        raise TypeError(
            'vmap has randomness="different", but this call has no tensor, and would give every member '
            "the same draw. Use `sample` of a distribution that has a tensor as a parameter"
        )
    if _has("jax.interpreters.batching", "fancy_primitive_batchers"):
        _jax_probe().bind()


def check_shared_key(key: Any = None) -> None:
    """Raises if a `vmap` asks for different draws and does not map the key. Pass a key that is a tensor."""
    if may_be_in_vmap() and not sys.modules["torch"].compiler.is_compiling():
        mapped = 0 if key is None else _mapped_axes(key)
        # A key is not random, so it is allowed under randomness="error", where the probe raises.
        with contextlib.suppress(RuntimeError):
            probe = _torch_probe() if key is None else _torch_probe() + key.new_zeros((), device="cpu")
            if _mapped_axes(probe) > mapped:
                raise TypeError(KEY_IS_SHARED)


def torch_draws_differ() -> bool:
    """Whether a `vmap` with randomness="different" is running. Raises where no Generator may be used."""
    torch = sys.modules["torch"]
    if _torch_records_a_graph():
        raise TypeError(
            "a NumPy Generator cannot be exported or traced: every run would give the same draw. "
            "Pass a key, as a tensor, to the function and on to `sample`"
        )
    if torch.is_grad_enabled() and _torch_passes().is_bw:
        raise TypeError(
            "a NumPy Generator cannot be used in a checkpointed function, nor in any backward pass that "
            "records a graph: it would get another draw than the forward pass. Pass a key to the function"
        )
    return may_be_in_vmap() and _mapped_axes(_torch_probe()) > 0


def may_be_in_vmap() -> bool:
    """The private name only saves ordinary calls the microseconds of a probe, so it may be missing."""
    if not _has("torch.func", "debug_unwrap"):
        return False
    is_transforming = getattr(sys.modules["torch"]._C, "_are_functorch_transforms_active", None)
    return is_transforming is None or is_transforming()


def _torch_records_a_graph() -> bool:
    torch = sys.modules["torch"]
    if _has("torch.jit", "trace") and torch.jit.is_tracing():  # torch 2.16 has no `trace`
        return True
    # torch.export records by make_fx, in a mode that the whole process sees. A function mode is a thread's.
    is_recording = _has(_MAKE_FX, "get_proxy_mode") and sys.modules[_MAKE_FX].get_proxy_mode() is not None
    return is_recording and torch.overrides.has_torch_function((_torch_probe(),))


def _mapped_axes(tensor: Any) -> int:
    """How many axes of a tensor `vmap` hides."""
    return sys.modules["torch"].func.debug_unwrap(tensor).ndim - tensor.ndim


def _has(module: str, name: str) -> bool:
    """Imports nothing. A release that is too old for a bridge must not stop a call on NumPy arrays."""
    return hasattr(sys.modules.get(module), name)


def _torch_probe() -> Any:
    """`vmap` maps it, shares it or raises, as for any draw. It is empty, so torch's generator stays put."""
    return sys.modules["torch"].rand(0, device="cpu")


@functools.cache
def _torch_passes() -> Any:
    """Its `is_bw` tells whether a backward pass is running. It is never entered, so it installs no hooks."""
    from torch.utils.module_tracker import ModuleTracker

    return ModuleTracker()


@functools.cache
def _jax_probe() -> Any:
    """A primitive that does nothing when it is run or differentiated, and raises when traced or mapped."""
    from jax.extend.core import Primitive
    from jax.interpreters import batching

    def refuse(*_: object) -> NoReturn:
        raise TypeError(
            "a NumPy Generator cannot be used under JAX's jit, vmap, scan or shard_map: they would repeat "
            "one draw. Pass a jax.random.key to the function and on to `sample`, or draw outside it"
        )

    probe = Primitive("nbops_generator")
    probe.multiple_results = True
    probe.def_impl(list)
    probe.def_abstract_eval(refuse)
    batching.fancy_primitive_batchers[probe] = refuse
    return probe
