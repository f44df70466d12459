"""The function that runs a program's stages on a frame: in Python on a list of arrays, or natively.

Both are generated, since a loop over the stages would double the time of a small model. Their text holds only
our own names and integers.
"""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._compiler.builder import Builder
from nbops._compiler.tasks import Buffer, Call, Operand, View
from nbops._compiler.trace import found_in, substitute

Frame = list[Any]
#: `stage(frame)` is true if a guard failed.
Stage = Callable[[Frame], Any]
#: From the arguments, in C order, to the results; or to None if a guard failed.
Run = Callable[[list[np.ndarray]], list[Any] | None]


class Runner:
    def __init__(self, slots: dict[Buffer, int], arguments: int) -> None:
        self._slots = slots
        self._names: dict[str, Any] = {"empty": np.empty}
        self._lines = [f"frame = [*arguments{', None' * (len(slots) - arguments)}]"]

    def allocate(self, buffers: list[Buffer]) -> None:
        for x in buffers:
            self._lines.append(
                f"frame[{self._slots[x]}] = empty({self._name(x.shape)}, {self._name(x.dtype)})"
            )

    def free(self, buffers: list[Buffer]) -> None:
        self._lines += [f"frame[{self._slots[x]}] = None" for x in buffers]

    def stage(self, stage: Stage) -> None:
        self._lines.append(f"if {self._name(stage)}(frame): return None")

    def call(self, call: Call) -> None:
        operands = list(dict.fromkeys(found_in((call.args, call.kwargs), Operand)))
        stage = _call_stage(call, operands, [self._slots[y] for y in call.results])
        given = "".join(f", {self._read(x)}" for x in operands)
        self._lines.append(f"if {self._name(stage)}(frame{given}): return None")

    def finish(self, results: Sequence[Operand]) -> Run:
        """Each array among the results is the caller's own."""
        uses, texts = collections.Counter(y.view.buffer for y in results), []
        for y in results:
            text, writers = self._read(y), y.view.buffer.writers
            if y.kind is np.ndarray and (uses[y.view.buffer] > 1 or not writers or not y.view.is_whole):
                text += ".copy()"
            elif y.kind is np.ndarray and isinstance(writers[0], Call):  # which may give a view of anything
                text = f"(y if (y := {text}).base is None else y.copy())"
            texts.append(text)
        exec(
            "\n    ".join(["def run(arguments):", *self._lines, f"return [{', '.join(texts)}]"]), self._names
        )
        return self._names.pop("run")

    def _name(self, value: Any) -> str:
        self._names[name := f"x{len(self._names)}"] = value
        return name

    def _read(self, operand: Operand) -> str:
        """The expression for an array, a NumPy scalar or a Python number."""
        (view, kind), buffer = operand, operand.view.buffer
        if buffer.constant is not None:
            constant = view.on(buffer.constant) if buffer.size else np.empty(view.shape, buffer.dtype)
            constant.flags.writeable = False
            text = self._name(constant)
        else:
            text = f"frame[{self._slots[buffer]}]"
            if view != View.whole(buffer):
                text = f"{self._name(view.on)}({text})"
        return text if kind is np.ndarray else text + ("[()]" if issubclass(kind, np.generic) else ".item()")


class NativeRunner(Builder):
    """Its frame is an array of addresses, of which the caller gives the first."""

    def __init__(self, slots: dict[Buffer, int], given: int) -> None:
        super().__init__()
        frame = self._variable(f"[{len(slots)} x ptr]", "zeroinitializer")
        self._frame, self._own = frame, list(slots)[given:]
        self._at = {x: self._emit(f"getelementptr ptr, ptr {frame}, i64 {i}") for x, i in slots.items()}
        self._lines.append(
            f"store [{given} x ptr] {self._emit(f'load [{given} x ptr], ptr %given')}, ptr {frame}"
        )

    def stage(self, name: str, new: list[Buffer], spent: list[Buffer]) -> None:
        for x in new:
            address = self._call("malloc", "ptr", [f"i64 {max(x.size, 1) * x.dtype.itemsize}"])
            self._lines.append(f"store ptr {address}, ptr {self._at[x]}")
            self._leave_if(self._emit(f"icmp eq ptr {address}, null"))
        self._leave_if(self._emit(f"icmp ne i32 {self._emit(f'call i32 @{name}(ptr {self._frame})')}, 0"))
        self._free(spent)

    def finish(self, name: str) -> str:
        self._free(self._own)
        self._lines += ["ret i32 0", "failed:"]
        self._free(self._own)
        body = "\n".join([*self._stack, *self._lines, "ret i32 1"])
        declarations = "\n".join(["declare void @free(ptr)", *self.declarations])
        return f"\ndefine i32 @{name}(ptr %given) {{\n{body}\n}}\n{declarations}"

    def _free(self, buffers: list[Buffer]) -> None:
        for x in buffers:
            address = self._emit(f"load ptr, ptr {self._at[x]}")
            self._lines += [f"call void @free(ptr {address})", f"store ptr null, ptr {self._at[x]}"]

    def _leave_if(self, condition: str) -> None:
        label = f"passed{self.size}"
        self._lines += [f"br i1 {condition}, label %failed, label %{label}", f"{label}:"]


def _call_stage(call: Call, operands: list[Operand], slots: list[int]) -> Callable[..., bool]:
    def stage(frame: Frame, *values: Any) -> bool:
        given = dict(zip(operands, values))
        args, kwargs = substitute((call.args, call.kwargs), lambda x: given[x] if type(x) is Operand else x)
        try:
            with np.errstate(all="ignore"):
                found = call.function(*args, **kwargs)
        except Exception:  # the function itself will raise it, if it gets that far
            return True
        found = found if isinstance(found, tuple | list) else (found,)
        for y, buffer, slot in zip(map(np.asarray, found), call.results, slots):
            if y.shape != buffer.shape or y.dtype != buffer.dtype:
                return True
            # As a view, an array that was given to the call is not taken for a new one.
            y = y.view() if any(y is x for x in values) else y
            frame[slot] = y if y.flags.c_contiguous and y.flags.aligned else np.array(y, order="C")
        return len(found) != len(slots)

    return stage
