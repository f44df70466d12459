"""A compiled function as Numba sees it. It runs the native program, and asks Python about all else.

Its source is generated for the example's tuples. That text holds only our own names and integers.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic, overload

from nbops._compiler.arguments import is_run_time_value, map_leaves
from nbops.autodiff.tree import leaves

if TYPE_CHECKING:
    from nbops._compiler.compiled import Compiled

# Numba never frees machine code, which holds the address of a program and its key in this table.
_KNOWN_TO_NUMBA: dict[int, tuple["Compiled", Any]] = {}


def numba_type(compiled: "Compiled") -> Any:
    def stub(*args: Any) -> Any:
        """Only compiled code calls it."""

    overload(stub, strict=False)(lambda *kinds: _Source(compiled).function(kinds))
    dispatcher = numba.njit(lambda *args: stub(*args))
    _KNOWN_TO_NUMBA[id(compiled)] = compiled, dispatcher
    return types.Dispatcher(dispatcher)


def _in_python(number: int, args: tuple[Any, ...]) -> Any:
    """Numba would pickle the function itself, with all that it captures."""
    compiled = _KNOWN_TO_NUMBA[number][0]
    result = _as_declared(compiled(*args))
    for y, like in zip(leaves(result), leaves(compiled.result)):
        if type(y) is not type(like) and not np.can_cast(np.asarray(y).dtype, np.asarray(like).dtype):
            raise TypeError(
                f"{compiled.__name__} gave {like!r} for its example, whose type cannot hold {y!r}"
            )
    return result


def _as_declared(result: Any) -> Any:
    return map_leaves(
        lambda y: np.require(y, requirements=("C", "A", "W")) if type(y) is np.ndarray else y, result
    )


class _Source:
    def __init__(self, compiled: "Compiled") -> None:
        self._compiled = compiled
        self._names: dict[str, Any] = {"np": np, "objmode": numba.objmode, "in_python": _in_python}
        self._conditions = ["True"]
        self._pointees: list[str] = []

    def function(self, kinds: tuple[Any, ...]) -> Callable[..., Any]:
        compiled, lines = self._compiled, ["def call(*args):"]
        self._check_containers((compiled.example, compiled.result))
        if compiled.native and self._takes(types.Tuple(kinds), compiled.example, "args"):
            program = compiled.native.program
            outputs = [f"y{i}" for i in range(len(program.results))]
            pointees = "".join(f"{x}, " for x in (*self._pointees, *outputs))
            lines.append(f"  if {' and '.join(self._conditions)}:")
            for name, (view, _) in zip(outputs, program.results):
                lines.append(f"    {name} = np.empty({view.shape}, {self._name(view.buffer.dtype)})")
            lines.append(f"    if not {self._name(_entry_at(program.entry))}(({pointees})):")
            lines.append(
                f"      return {self._result(compiled.native.outline, compiled.result, iter(outputs))}"
            )
        lines.append(f"  with objmode(result={self._name(numba.typeof(_as_declared(compiled.result)))}):")
        lines += [f"    result = in_python({id(compiled)}, args)", "  return result"]
        exec("\n".join(lines), self._names)
        return self._names["call"]

    def _name(self, value: Any) -> str:
        self._names[name := f"x{len(self._names)}"] = value
        return name

    def _check_containers(self, tree: Any) -> None:
        if isinstance(tree, tuple):
            for part in tree:
                self._check_containers(part)
        elif not isinstance(tree, np.ndarray | np.generic | int | float | complex | str | None):
            raise TypingError(
                f"in @njit, {self._compiled.__name__} takes and gives arrays, numbers and tuples of them, "
                f"not a {type(tree).__name__}; see nbops.ravel_pytree"
            )

    def _takes(self, kind: Any, example: Any, text: str) -> bool:
        """Whether the program may take an argument of this type. What it needs at run time is noted."""
        kind = types.unliteral(kind)
        if isinstance(example, tuple):
            fits = isinstance(kind, types.BaseTuple) and len(kind) == len(example)
            return fits and all(self._takes(kind[i], x, f"{text}[{i}]") for i, x in enumerate(example))
        if not is_run_time_value(example):
            self._conditions += [f"{text} == {self._name(example)}"] * (example is not None)
            return kind == numba.typeof(example)
        dtype = numba.from_dtype(np.result_type(example).newbyteorder("="))
        if not isinstance(example, np.ndarray):
            self._pointees.append(f"{self._name(dtype)}({text})")
            return kind in (dtype, types.float64) or isinstance(kind, types.Integer)
        self._conditions.append(f"{text}.shape == {example.shape}")
        self._pointees.append(f"np.ascontiguousarray({text})" if example.ndim else text)
        return isinstance(kind, types.Array) and (kind.dtype, kind.ndim, kind.aligned) == (
            dtype,
            example.ndim,
            True,
        )

    def _result(self, outline: Any, example: Any, outputs: Iterator[str]) -> str:
        if isinstance(outline, tuple):
            parts = "".join(f"{self._result(*pair, outputs)}, " for pair in zip(outline, example))
            return f"{'' if type(outline) is tuple else self._name(type(outline))}({parts})"
        if type(outline) is not np.ndarray:
            return self._name(outline)
        return next(outputs) + ("" if type(example) is np.ndarray else "[()]")


def _entry_at(address: int) -> Any:
    """An intrinsic that calls a native program on a tuple of arrays and numbers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def pointer(kind: Any, value: Any) -> Any:
            is_array = isinstance(kind, types.Array)
            at = (
                context.make_array(kind)(context, builder, value).data
                if is_array
                else cgutils.alloca_once_value(builder, value)
            )
            return builder.bitcast(at, cgutils.voidptr_t)

        pointers = list(map(pointer, signature.args[0], cgutils.unpack_tuple(builder, args[0])))
        table = cgutils.alloca_once_value(builder, cgutils.pack_array(builder, pointers, cgutils.voidptr_t))
        entry = ir.FunctionType(cgutils.int32_t, [table.type]).as_pointer()
        # This tells Numba that the code is for one process, so that `cache=True` does not keep it.
        dynamic = context.add_dynamic_addr(builder, address, info="an nbops program")
        return builder.call(builder.bitcast(dynamic, entry), [table])

    return intrinsic(lambda context, pointees: (types.int32(pointees), emit))
