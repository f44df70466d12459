"""Tensors as NumPy's arrays and `Spec`s, and back."""

import numpy as np
import torch
from torch import Tensor

from nbops._core import Shape, Spec, unrepeated

TORCH_DTYPES = {np.dtype(code): getattr(torch, np.dtype(code).name) for code in "?bBhHiIqQefdFD"}
NUMPY_DTYPES = {theirs: np.dtype(ours.name) for ours, theirs in TORCH_DTYPES.items()}


def as_tensor(x: Tensor | np.ndarray) -> Tensor:
    if isinstance(x, Tensor):
        return x.float() if x.dtype == torch.bfloat16 else x
    # A copy, because torch could not tell that an ndarray has changed before the backward pass.
    return torch.from_numpy(np.array(unrepeated(x), x.dtype.name, order="C")).expand(x.shape)


def spec_of(x: Tensor) -> Spec:
    if x.dtype not in NUMPY_DTYPES or x.layout != torch.strided or x.is_nested:
        raise TypeError(
            f"nbops takes dense tensors of NumPy's dtypes or bfloat16, not {x.layout} of {x.dtype}"
        )
    return Spec(tuple(x.shape), NUMPY_DTYPES[x.dtype])


def broadcast_shapes(*shapes: Shape) -> Shape:
    """torch's function takes symbolic lengths, and is slow."""
    concrete = all(type(n) is int for shape in shapes for n in shape)
    return np.broadcast_shapes(*shapes) if concrete else torch.broadcast_shapes(*shapes)


def from_array(y: np.ndarray | np.generic, copy: bool = False) -> Tensor:
    """A contiguous tensor, on the array's memory if it may and can be."""
    y = np.asarray(y)
    # A reversed axis of length 1 counts as contiguous, but torch takes no negative stride.
    if copy or not y.flags.carray or (y.base is not None and min(y.strides, default=0) < 0):
        y = y.copy()
    return torch.from_numpy(y)
