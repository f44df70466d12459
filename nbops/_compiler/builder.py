"""LLVM's instructions, loops and branches, as lines of text. A width of 0 is that of a scalar."""

import contextlib
from collections.abc import Iterator

import numpy as np

from nbops._compiler.tasks import Buffer, View
from nbops._compiler.terms import BOOL


def type_of(dtype: np.dtype, width: int = 0, in_memory: bool = False) -> str:
    bits = 1 if dtype == BOOL and not in_memory else 8 * dtype.itemsize
    scalar = {"f": "float", "d": "double"}.get(dtype.char, f"i{bits}")
    return f"<{width} x {scalar}>" if width else scalar


def suffix_of(dtype: np.dtype, width: int) -> str:
    return f"v{width}" * bool(width) + (f"f{8 * dtype.itemsize}" if dtype.kind == "f" else type_of(dtype))


def literal(value: np.generic, width: int = 0) -> str:
    text = f"0x{np.float64(value).view(np.uint64):016X}" if value.dtype.kind == "f" else str(int(value))
    return f"splat ({type_of(value.dtype)} {text})" if width else text


class Builder:
    """Each buffer that the code uses is in `buffers`, with the name of its address, unless it is an alias for
    a part of another."""

    def __init__(self) -> None:
        self.buffers: dict[Buffer, str] = {}
        self._aliases: dict[Buffer, str] = {}
        self.declarations: set[str] = set()
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._label = "body"

    @property
    def size(self) -> int:
        return len(self._lines)

    def _name(self) -> str:
        return f"%t{len(self._lines)}.{len(self._stack)}"

    def _emit(self, instruction: str) -> str:
        self._lines.append(f"{(name := self._name())} = {instruction}")
        return name

    def _begin(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._label = label

    def _variable(self, kind: str, value: str | None = None) -> str:
        self._stack.append(f"{(name := self._name() + '.at')} = alloca {kind}")
        if value is not None:
            self._lines.append(f"store {kind} {value}, ptr {name}")
        return name

    def _update(self, address: str, kind: str, instruction: str) -> None:
        """`instruction` has {} for the old value."""
        new = self._emit(instruction.format(self._emit(f"load {kind}, ptr {address}")))
        self._lines.append(f"store {kind} {new}, ptr {address}")

    @contextlib.contextmanager
    def _counting(self, start: str | int, stop: str | int, step: int = 1) -> Iterator[str]:
        """A loop that runs at least once."""
        counter, before = self._name(), self._label
        label = f"loop.{counter[1:]}"
        self._lines.append(f"br label %{label}")
        self._begin(label)
        self._lines.append(f"{counter} = phi i64 [{start}, %{before}], [{counter}.next, %{label}.latch]")
        yield counter
        self._lines += [
            f"br label %{label}.latch",
            f"{label}.latch:",
            f"{counter}.next = add nuw nsw i64 {counter}, {step}",
        ]
        more = self._emit(f"icmp slt i64 {counter}.next, {stop}")
        self._lines.append(f"br i1 {more}, label %{label}, label %{label}.done")
        self._begin(f"{label}.done")

    @contextlib.contextmanager
    def _branch(self, condition: str) -> Iterator[None]:
        label = f"if.{self._name()[1:]}"
        self._lines += [f"br i1 {condition}, label %{label}, label %{label}.done"]
        self._begin(label)
        yield
        self._lines.append(f"br label %{label}.done")
        self._begin(f"{label}.done")

    def _call(self, name: str, kind: str, args: list[str], flags: str = "") -> str:
        kinds = (arg[: arg.index(">") + 1] if arg[0] == "<" else arg.partition(" ")[0] for arg in args)
        self.declarations.add(f"declare {kind} @{name}({', '.join(kinds)})")
        return self._emit(f"call {flags}{kind} @{name}({', '.join(args)})")

    def _end(self, start: str, length: int, stop: str) -> str:
        return self._least(self._emit(f"add i64 {start}, {length}"), stop)

    def _least(self, a: str, b: str | int) -> str:
        return self._call("llvm.smin.i64", "i64", [f"i64 {a}", f"i64 {b}"])

    def _clear(self, address: str, size: int) -> None:
        self.declarations.add("declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)")
        self._lines.append(f"call void @llvm.memset.p0.i64(ptr {address}, i8 0, i64 {size}, i1 false)")

    def _address(self, buffer: Buffer, offset: str | int) -> str:
        base = self._aliases.get(buffer) or self.buffers.setdefault(buffer, f"%buffer{len(self.buffers)}")
        return self._emit(f"getelementptr {type_of(buffer.dtype, 0, True)}, ptr {base}, i64 {offset}")

    def _load(self, dtype: np.dtype, width: int, address: str) -> str:
        kind = type_of(dtype, width, True)
        value = self._emit(f"load {kind}, ptr {address}, align {dtype.itemsize}")
        return self._emit(f"icmp ne {kind} {value}, zeroinitializer") if dtype == BOOL else value

    def _store(self, value: str, dtype: np.dtype, width: int, address: str) -> None:
        kind = type_of(dtype, width, True)
        value = self._emit(f"zext {type_of(dtype, width)} {value} to {kind}") if dtype == BOOL else value
        self._lines.append(f"store {kind} {value}, ptr {address}, align {dtype.itemsize}")

    def _resized(self, value: str, dtype: np.dtype, width: int, wanted: int) -> str:
        """With its lanes repeated or cut off."""
        if width == wanted or not wanted:
            return self._lane(value, dtype, width, 0) if width != wanted else value
        if not width:
            value, width = self._from_lanes([value], dtype, 1), 1
        kind, lanes = type_of(dtype, width), ", ".join(f"i32 {lane % width}" for lane in range(wanted))
        return self._emit(f"shufflevector {kind} {value}, {kind} poison, <{wanted} x i32> <{lanes}>")

    def _lane(self, value: str, dtype: np.dtype, width: int, lane: int) -> str:
        return self._emit(f"extractelement {type_of(dtype, width)} {value}, i32 {lane}") if width else value

    def _from_lanes(self, lanes: list[str], dtype: np.dtype, width: int) -> str:
        vector = "poison"
        for i, lane in enumerate(lanes if width else ()):
            vector = self._emit(
                f"insertelement {type_of(dtype, width)} {vector}, {type_of(dtype)} {lane}, i32 {i}"
            )
        return vector if width else lanes[0]

    def _across_lanes(self, kind: str, value: str, dtype: np.dtype, width: int) -> str:
        args = ["double 0.0"] * (kind == "fadd") + [f"{type_of(dtype, width)} {value}"]
        name = f"llvm.vector.reduce.{kind}.{suffix_of(dtype, width)}"
        return self._call(name, type_of(dtype), args, "reassoc " * (kind == "fadd"))

    def _select(self, mask: str, a: str, b: str, dtype: np.dtype, width: int) -> str:
        kind = type_of(dtype, width)
        return self._emit(f"select {type_of(BOOL, width)} {mask}, {kind} {a}, {kind} {b}")

    def _start_of(self, view: View, position: list[str]) -> str:
        offset = str(view.offset)
        for i, stride in zip(position, view.strides):
            offset = (
                self._emit(f"add i64 {offset}, {self._emit(f'mul i64 {i}, {stride}')}") if stride else offset
            )
        return self._address(view.buffer, offset)

    def _lane_addresses(self, view: View, width: int, position: list[str]) -> list[str]:
        start, kind = self._start_of(view, position), type_of(view.buffer.dtype, 0, True)
        return [
            self._emit(f"getelementptr {kind}, ptr {start}, i64 {lane * view.strides[-1]}")
            for lane in range(width)
        ]

    def _load_view(self, view: View, width: int, position: list[str]) -> str:
        dtype = view.buffer.dtype
        if not width or view.strides[-1] == 1:
            return self._load(dtype, width, self._start_of(view, position))
        if not view.strides[-1]:
            return self._resized(self._load(dtype, 0, self._start_of(view, position)), dtype, 0, width)
        return self._from_lanes(
            [self._load(dtype, 0, at) for at in self._lane_addresses(view, width, position)], dtype, width
        )

    def _store_view(self, value: str, view: View, width: int, position: list[str]) -> None:
        dtype = view.buffer.dtype
        if view.strides[-1] == 1:
            self._store(value, dtype, width, self._start_of(view, position))
            return
        for lane, at in enumerate(self._lane_addresses(view, width, position)):
            self._store(self._lane(value, dtype, width, lane), dtype, 0, at)
