"""The shapes and dtypes of a batched op's results, from its signature and its dtype rule."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._core import Array, Gradients, Op, Shape, Signature, Spec

#: `rule(function, *inputs)` gives the dtype of all the results, or a tuple with that of each. It reads only
#: the inputs' `dtype`, and raises a `TypeError` that names `function` for one that will not do.
DtypeRule = Callable[..., np.dtype | tuple[np.dtype, ...]]
shape_and_dtype = operator.attrgetter("shape", "dtype")


def common_dtype(function: str, *inputs: Array) -> np.dtype:
    """NumPy's promotion."""
    return np.result_type(*(x.dtype for x in inputs))


class ResultRule:
    """An op's `result`. Called as the op is, it checks the inputs' shapes and dtypes and gives the `Spec`s.

    A call may leave out the signature's last inputs. A length that no input has is the parameter of its name.
    Errors name the op, or else the parameter `function`. An array that is wrong on its own raises `error`.
    """

    def __init__(
        self, name: str, signature: str, dtype: DtypeRule, error: type[ValueError] = ValueError
    ) -> None:
        self.name, self.signature, self.dtype, self.error = name, Signature(signature), dtype, error
        given = {axis.rstrip("?") for core in self.signature.inputs.values() for axis in core}
        self.sizes = [
            x for core in self.signature.results for x in core if x.isidentifier() and x not in given
        ]

    def __call__(self, *inputs: Array, function: str = "", **params: Any) -> Any:
        sizes = tuple(map(params.__getitem__, self.sizes)) if self.sizes else ()
        specs = specs_for(self, function, sizes, *map(shape_and_dtype, inputs))[1]
        return specs if len(specs) > 1 else specs[0]

    def dtypes(self, function: str, *inputs: Array | Spec) -> tuple[np.dtype, ...]:
        dtypes = self.dtype(function, *inputs)
        return dtypes if isinstance(dtypes, tuple) else (dtypes,) * len(self.signature.results)

    def op(self, cpu: Callable[..., Any], adjoint: Callable[..., Gradients] | None, **fields: Any) -> Op:
        """The op, with a hand-written `cpu`. That calls this rule to check its inputs and to allocate."""
        return Op(self.name, cpu, adjoint, self, self.signature, **fields)


@functools.lru_cache(1024)
def specs_for(
    rule: ResultRule, function: str, sizes: Shape, *inputs: tuple[Shape, np.dtype]
) -> tuple[Shape, tuple[Spec, ...]]:
    """The batch shape and the results."""
    function = function or rule.name
    batch, lengths = rule.signature.match(function, [shape for shape, _ in inputs], rule.error)
    shapes = rule.signature.result_shapes(batch, lengths | dict(zip(rule.sizes, sizes)))
    return batch, tuple(map(Spec, shapes, rule.dtypes(function, *(Spec(*x) for x in inputs))))
