"""The Op record, the families that put a bare loop behind one, and the dispatch tables."""

from nbops._core.batched import batch_shape, members
from nbops._core.dispatch import (
    ARRAY_TYPES,
    CONTAINERS,
    NUMPY_RULES,
    SCIPY_RULES,
    Array,
    ArrayType,
    Container,
    GradientLostError,
    implements,
    is_device_array,
    is_wrapper,
)
from nbops._core.elementwise import apply_elementwise, broadcast_shape, chain_rule, elementwise
from nbops._core.foreign import Call, Deferrable, is_on_gpu, portable
from nbops._core.holder import Holder
from nbops._core.inputs import (
    PYTHON_SCALARS,
    as_array,
    as_integer,
    as_operand,
    dtype_of,
    kernel_input,
    real_result_type,
    shape_of,
    unrepeated,
)
from nbops._core.op import OPS, Gradients, Op, Spec, Wanted, no_further_derivative, on_first_use, untraced
from nbops._core.reduction import Axes, Shape, fold_axes, reduced_shape, reduction_axes, with_axes
from nbops._core.scale import has_zero, quotient, scale

__all__ = [
    "ARRAY_TYPES",
    "CONTAINERS",
    "NUMPY_RULES",
    "OPS",
    "PYTHON_SCALARS",
    "SCIPY_RULES",
    "Array",
    "ArrayType",
    "Axes",
    "Call",
    "Container",
    "Deferrable",
    "GradientLostError",
    "Gradients",
    "Holder",
    "Op",
    "Shape",
    "Spec",
    "Wanted",
    "apply_elementwise",
    "as_array",
    "as_integer",
    "as_operand",
    "batch_shape",
    "broadcast_shape",
    "chain_rule",
    "dtype_of",
    "elementwise",
    "fold_axes",
    "has_zero",
    "implements",
    "is_device_array",
    "is_on_gpu",
    "is_wrapper",
    "kernel_input",
    "members",
    "no_further_derivative",
    "on_first_use",
    "portable",
    "quotient",
    "real_result_type",
    "reduced_shape",
    "reduction_axes",
    "scale",
    "shape_of",
    "unrepeated",
    "untraced",
    "with_axes",
]
