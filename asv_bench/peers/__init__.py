"""The same work in other libraries.

Each module here has a dict `PEERS`, from a case's name to a list of `Peer`. A library that is not
installed is left out of a comparison.
"""

import importlib
import os
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Peer:
    """`function(module, *args)` does a case's work with the named module.

    Arrays become the library's own before the clock starts. So does whatever `prepare(module, *args)`
    makes of the arguments, and `finish(result)` brings the result to our form after it stops. JAX runs
    under `jit`; TensorFlow runs eagerly and as a graph, and the faster counts.
    """

    module: str
    function: Callable
    prepare: Callable | None = None
    finish: Callable | None = None

    @property
    def library(self):
        return _LIBRARIES[self.module.partition(".")[0]]

    def calls(self, args):
        """Functions without arguments, each of which does the work and waits for it."""
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        module = importlib.import_module(self.module)
        if self.prepare:
            args = self.prepare(module, *args)
        bind = _BINDERS.get(self.library, lambda function, args: [lambda: function(*args)])
        return bind(lambda *args: self.function(module, *args), args)


def _converted(convert, args):
    return [convert(arg) if isinstance(arg, np.ndarray) else arg for arg in args]


def _bind_torch(function, args):
    import torch

    tensors = _converted(torch.tensor, args)
    return [lambda: function(*tensors)]


def _bind_jax(function, args):
    import jax

    jax.config.update("jax_enable_x64", True)
    arrays = _converted(jax.numpy.asarray, args)
    static = [i for i, arg in enumerate(args) if isinstance(arg, int | str | tuple | None)]
    compiled = jax.jit(function, static_argnums=static)
    return [lambda: jax.block_until_ready(compiled(*arrays))]


def _bind_tensorflow(function, args):
    import tensorflow as tf

    tensors, graph = _converted(tf.constant, args), tf.function(function, autograph=False)
    return [lambda: function(*tensors), lambda: graph(*tensors)]


_LIBRARIES = {
    "awkward": "Awkward",
    "jax": "JAX",
    "numbagg": "numbagg",
    "numpy": "NumPy",
    "scipy": "SciPy",
    "tensorflow": "TensorFlow",
    "tensorflow_probability": "TFP",
    "torch": "torch",
}
_BINDERS = {"JAX": _bind_jax, "TensorFlow": _bind_tensorflow, "TFP": _bind_tensorflow, "torch": _bind_torch}


def all_peers():
    modules = [
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    ]
    return {name: peers for module in modules for name, peers in module.PEERS.items()}
