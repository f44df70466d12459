"""The Op record and its signature, the conversion of inputs, and dispatch on their types."""

# ruff: noqa: F401
from nbops._core.axes import Axes, Axis, as_axes, as_axis, reduced_shape, reduction_axes, with_axes
from nbops._core.batch import IN_ORDER, batch_shape, members
from nbops._core.bridge import Call, Deferrable, is_on_gpu, portable, takes
from nbops._core.deferred import Portable
from nbops._core.devices import device_of, handed_back, lies_on_gpu, on_device_of, on_host, to_device
from nbops._core.dispatch import (
    ARRAY_TYPES,
    CONTAINERS,
    NUMPY_RULES,
    SCIPY_RULES,
    Array,
    ArrayType,
    Container,
    GradientLostError,
    Numeric,
    Shape,
    implements,
    is_device_array,
    is_mapped,
    is_staged,
    is_symbol,
    is_wrapper,
)
from nbops._core.inputs import (
    PYTHON_SCALARS,
    as_array,
    as_exact_array,
    as_integer,
    as_operand,
    as_shape,
    broadcast_shape,
    dtype_of,
    is_readable,
    kernel_input,
    native,
    real_result_type,
    repeated,
    shape_of,
    unrepeated,
)
from nbops._core.op import (
    OPS,
    Gradients,
    Op,
    Spec,
    Wanted,
    all_members,
    no_further_derivative,
    on_first_use,
    untraced,
)
from nbops._core.scale import has_zero, quotient, scale
from nbops._core.signature import ELEMENTWISE, OPAQUE, Signature
