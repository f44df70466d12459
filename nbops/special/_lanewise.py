"""From a function in the SIMD vocabulary and its derivative to an elementwise op."""

from collections.abc import Callable
from typing import Any

from nbops._backend import Formula, lanewise
from nbops._core import Array, Gradients, Op, Wanted, scale
from nbops._core.op import Reads
from nbops._families.elementwise import elementwise

Lanewise = Callable[..., Any]

# Polynomials are chains of dependent steps; four registers in flight keep the multipliers busy.
_REGISTERS = 4


def loop_of(function: Lanewise, single: Lanewise | None = None, registers: int = _REGISTERS) -> Formula:
    """`function` takes float64. float32 is widened for it, unless there is a `single` to take that."""
    wide = lanewise(function, registers, double=True)
    if single is None:
        return wide
    return wide._replace(single=single, single_loop=lanewise(single, registers // 2).loop)


def native_loop(function: Lanewise) -> Formula:
    """For a `function` that is accurate enough in the precision of its arguments."""
    return lanewise(function, _REGISTERS)


def unary(
    name: str, formula: Formula, slope: Callable[[Array, Array], Array], cost_ns: float, reads: Reads
) -> Op:
    """The op whose derivative at x is `slope(x, result)`."""

    def adjoint(g: Array, out: Array, wanted: Wanted, x: Array) -> Gradients:
        return (scale(g, slope(x, out)),)

    return elementwise(name, formula, adjoint, cost_ns=cost_ns, reads=reads)
