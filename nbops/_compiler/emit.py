"""LLVM IR, as text, for a sequence of loops. No text of the user's gets into it.

A function takes the frame, a Python list of arrays or an array of addresses, and gives 1 if a guard failed.
A loop's last vector overlaps the one before it, so no load or store needs a mask.
"""

import contextlib
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nbops._compiler.builder import Builder, literal, suffix_of, type_of
from nbops._compiler.pieces import WIDTH, Piece
from nbops._compiler.plan import SPAN, Plan, Work, has_runs, inputs
from nbops._compiler.tasks import Buffer, Recurrence, Repeat, Sink, View
from nbops._compiler.terms import BOOL, FLOAT64, INT64, Term, TooLarge, in_order

# Where CPython keeps a list's items, and NumPy an array's data.
_ITEMS, _DATA = list.__basicsize__ - 2 * struct.calcsize("P"), object.__basicsize__
_MOST_RESULTS = 32
# They lie on the stack.
_MOST_TILE_BYTES = 200_000
_CASTS = ("fpext", "fptrunc", "sitofp", "uitofp", "fptosi", "fptoui", "sext", "zext", "trunc", "bitcast")
_VECTOR = f"<{WIDTH} x double>"

#: Adds each of `count` vectors to a total and its rounding error, by Knuth's two-sum, and clears it.
PRELUDE = f"""
define internal void @flush(ptr noalias %sums, ptr noalias %totals, i64 %count) noinline {{
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %at = getelementptr {_VECTOR}, ptr %sums, i64 %i
  %total.at = getelementptr [2 x {_VECTOR}], ptr %totals, i64 %i, i64 0
  %error.at = getelementptr [2 x {_VECTOR}], ptr %totals, i64 %i, i64 1
  %x = load {_VECTOR}, ptr %at
  %total = load {_VECTOR}, ptr %total.at
  %error = load {_VECTOR}, ptr %error.at
  %sum = fadd {_VECTOR} %total, %x
  %of.x = fsub {_VECTOR} %sum, %total
  %of.total = fsub {_VECTOR} %sum, %of.x
  %lost.x = fsub {_VECTOR} %x, %of.x
  %lost.total = fsub {_VECTOR} %total, %of.total
  %lost = fadd {_VECTOR} %lost.x, %lost.total
  %all.lost = fadd {_VECTOR} %error, %lost
  store {_VECTOR} %sum, ptr %total.at
  store {_VECTOR} %all.lost, ptr %error.at
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}}
define internal double @total(ptr %totals, i64 %i) noinline {{
  %total.at = getelementptr [2 x {_VECTOR}], ptr %totals, i64 %i, i64 0
  %error.at = getelementptr [2 x {_VECTOR}], ptr %totals, i64 %i, i64 1
  %total = load {_VECTOR}, ptr %total.at
  %error = load {_VECTOR}, ptr %error.at
  %corrected = fadd {_VECTOR} %total, %error
  %overflowed = fcmp uno {_VECTOR} %error, %error
  %lanes = select <{WIDTH} x i1> %overflowed, {_VECTOR} %total, {_VECTOR} %corrected
  %sum = call reassoc double @llvm.vector.reduce.fadd.v{WIDTH}f64(double 0.0, {_VECTOR} %lanes)
  ret double %sum
}}
"""


def _results_of(call: Term) -> str:
    return f"[{call.detail.results or 1} x {type_of(call.dtype, WIDTH)}]"


def _plane(partial: View, plane: int) -> View:
    """One plane of a fold's states, by part and lane."""
    parts, planes, width = partial.shape
    return View(partial.buffer, plane * width, (parts, width), (planes * width, 1))


class _Running(NamedTuple):
    """The names of what lasts from one step of a loop to the next."""

    plan: Plan
    invariants: dict[Term, str]
    states: dict[Sink, list[str]]
    tables: dict[Buffer, list[str]]
    failed: str


class Function(Builder):
    """One function: its scalar code and its loops, in the order in which they are given."""

    def __init__(self, name: str, is_in_parts: bool) -> None:
        super().__init__()
        self.name, self.is_in_parts = name, is_in_parts
        self.pieces: set[Piece] = set()
        self._scalars: dict[Term, str] = {}
        self._tile_vectors = 0
        self._failed = self._variable("i1", "false")
        self._results = self._variable(f"[{_MOST_RESULTS} x {_VECTOR}]")

    def text(self, slots: dict[Buffer, int], in_list: bool) -> str:
        """A buffer that is no constant and has no slot in the frame lies on the stack."""
        lines = [
            f"%tiles = alloca [{self._tile_vectors} x {_VECTOR}]",
            # This keeps the prologue first. Where LLVM 22 moves it, its stack probe overwrites a register.
            f"store volatile i8 0, ptr {self._results}",
        ]
        if in_list:
            lines += [
                f"%items.at = getelementptr i8, ptr %frame, i64 {_ITEMS}",
                "%items = load ptr, ptr %items.at",
            ]
        for buffer, name in self.buffers.items():
            if buffer.constant is not None:
                lines.append(f"{name} = inttoptr i64 {buffer.constant.ctypes.data} to ptr")
            elif buffer in slots and not in_list:
                lines.append(f"{name}.at = getelementptr ptr, ptr %frame, i64 {slots[buffer]}")
                lines.append(f"{name} = load ptr, ptr {name}.at")
            elif buffer in slots:
                lines.append(f"{name}.slot = getelementptr ptr, ptr %items, i64 {slots[buffer]}")
                lines.append(f"{name}.array = load ptr, ptr {name}.slot")
                lines.append(f"{name}.at = getelementptr i8, ptr {name}.array, i64 {_DATA}")
                lines.append(f"{name} = load ptr, ptr {name}.at")
            else:
                lines.append(f"{name} = alloca [{buffer.size} x {type_of(buffer.dtype, 0, True)}], align 8")
        result = [
            f"%failed = load i1, ptr {self._failed}",
            "%status = zext i1 %failed to i32",
            "ret i32 %status",
        ]
        body = "\n".join([*self._stack, *lines, "br label %body", "body:", *self._lines, *result])
        parameters = "ptr %frame" + ", i64 %first, i64 %last" * self.is_in_parts
        return f'define i32 @{self.name}({parameters}) "probe-stack"="inline-asm" {{\n{body}\n}}'

    def scalar_code(self, sinks: Sequence[Sink]) -> None:
        self._compute_scalars(x for sink in sinks for x in sink.terms)
        for sink in sinks:
            value = self._scalars[sink.term]
            if sink.target is None:
                self._update(self._failed, "i1", f"or i1 {{}}, {value}")
            elif sink.kind == "store":
                self._store(value, sink.term.dtype, 0, self._address(sink.buffer, sink.target.offset))
            else:
                at = self._address(sink.buffer, self._scalars[sink.terms[1]])
                self._update(at, "double", f"fadd double {{}}, {value}")

    def recurrence(self, task: Recurrence) -> None:
        varying = [x for x in in_order(task.updates, task.carries) if x.varies]
        used = [*task.terms, *(x for term in varying for x in term.args)]
        self._compute_scalars(x for x in used if not x.varies)
        state = [self._variable(type_of(x.dtype), self._scalars[x]) for x in task.starts]

        def current() -> list[str]:
            return [self._emit(f"load {type_of(x.dtype)}, ptr {at}") for x, at in zip(task.carries, state)]

        def keep(position: str | int) -> None:
            for carry, value in zip(task.carries, current()):
                if carry.detail.buffer in task.kept:
                    self._store(value, carry.dtype, 0, self._address(carry.detail.buffer, position))

        keep(task.length * task.reverse)
        with self._steps(task) as t:
            known = self._scalars | dict(zip(task.carries, current()))
            for term in varying:
                known[term] = self._compute(term, known, 0, [t])
            for term, at in zip(task.updates, state):
                self._lines.append(f"store {type_of(term.dtype)} {known[term]}, ptr {at}")
            keep(t if task.reverse else self._emit(f"add i64 {t}, 1"))
        for value, end in zip(current(), task.ends):
            self._store(value, end.dtype, 0, self._address(end, 0))

    @contextlib.contextmanager
    def repeating(self, task: Repeat) -> Iterator[None]:
        with self._steps(task) as t:
            for buffer, (whole, shift, period) in task.rows.items():
                row = self._emit(f"add i64 {t}, {shift}")
                row = self._emit(f"urem i64 {row}, {period}") if period < task.length + shift else row
                self._aliases[buffer] = self._address(whole, self._emit(f"mul i64 {row}, {buffer.size}"))
            yield

    @contextlib.contextmanager
    def _steps(self, task: Recurrence | Repeat) -> Iterator[str]:
        with self._counting(0, task.length) as i:
            yield self._emit(f"sub i64 {task.length - 1}, {i}") if task.reverse else i

    def loop(self, plan: Plan) -> None:
        """Its parts from `first` to `last`, or all of them."""
        width, used = plan.width, [term for items in plan.passes for item in items for term in inputs(item)]
        self._compute_scalars(term for term in used if not term.varies)
        invariants = {term: self._splat(term, width) for term in dict.fromkeys(used) if not term.varies}
        sums = [sink for sink in plan.partials if sink.kind == "sum"]
        # Those of a single span have no rounding errors to keep.
        short, sums = (sums, []) if plan.steps <= SPAN else ([], sums)
        span_sums, totals = (
            self._variable(f"[{len(sums)} x {_VECTOR}]"),
            self._variable(f"[{2 * len(sums)} x {_VECTOR}]"),
        )
        failed = self._variable(type_of(INT64, width), "zeroinitializer")
        self._tile_vectors = max(self._tile_vectors, (1 + max(plan.slots.values(), default=-1)) * plan.tile)
        if 8 * WIDTH * self._tile_vectors > _MOST_TILE_BYTES:
            raise TooLarge("a loop keeps too many values for each row")
        part_steps = -(-plan.steps // plan.parts)
        with self._counting(*(("%first", "%last") if self.is_in_parts else (0, plan.parts))) as part:
            start = self._emit(f"mul i64 {part}, {part_steps}")
            stop = self._end(start, part_steps, str(plan.steps))
            states = {sink: self._started(sink, width) for sink in plan.partials}
            self._clear(totals, 16 * WIDTH * len(sums))
            self._clear(span_sums, 8 * WIDTH * len(sums) * (width < WIDTH))
            tables = {
                buffer: self._cleared_tables(buffer, *found, part) for buffer, found in plan.tables.items()
            }
            running = _Running(plan, invariants, states, tables, failed)
            with self._counting(start, stop, SPAN) as span:
                with self._counting(span, end := self._end(span, SPAN, stop), plan.tile) as first:
                    last = self._end(first, plan.tile, end)
                    for items in plan.passes:
                        with self._counting(first, last) as step:
                            self._step(running, items, step, self._emit(f"sub i64 {step}, {first}"))
                for i, sink in enumerate(sums):
                    at = self._emit(f"getelementptr {_VECTOR}, ptr {span_sums}, i64 {i}")
                    self._store(self._load(FLOAT64, width, states[sink][0]), FLOAT64, width, at)
                    self._store("zeroinitializer", FLOAT64, width, states[sink][0])
                if sums:
                    self._lines.append(f"call void @flush(ptr {span_sums}, ptr {totals}, i64 {len(sums)})")
            for i, sink in enumerate(sums):
                total = self._emit(f"call double @total(ptr {totals}, i64 {i})")
                self._store(total, FLOAT64, 0, self._start_of(plan.partials[sink], [part]))
            for sink in short:
                total = self._across_lanes(
                    "fadd", self._load(FLOAT64, width, states[sink][0]), FLOAT64, width
                )
                self._store(total, FLOAT64, 0, self._start_of(plan.partials[sink], [part]))
            for sink, partial in ((x, partial) for x, partial in plan.partials.items() if x.merge):
                for plane, at in enumerate(states[sink]):
                    value = self._emit(f"load {type_of(sink.term.dtype, width)}, ptr {at}")
                    self._store_view(value, _plane(partial, plane), width, [part, "0"])
        lanes = self._emit(
            f"icmp slt {type_of(INT64, width)} {self._load(INT64, width, failed)}, zeroinitializer"
        )
        self._update(self._failed, "i1", f"or i1 {{}}, {self._across_lanes('or', lanes, BOOL, width)}")

    def merge(self, plan: Plan) -> None:
        """What the parts of a loop have left, into its targets."""
        states = {sink: self._started(sink, 0) for sink in plan.partials}
        with self._counting(0, plan.parts) as part:
            for sink, partial in plan.partials.items():
                if sink.merge is None:
                    term = self._load(FLOAT64, 0, self._start_of(partial, [part]))
                    self._update(states[sink][0], "double", f"fadd double {{}}, {term}")
                    continue
                with self._counting(0, plan.width) as lane:
                    planes = [
                        self._load_view(_plane(partial, i), 0, [part, lane]) for i in range(sink.buffer.size)
                    ]
                    self._fold(sink, states[sink], planes, 0, None)
        for sink, dtype in ((sink, sink.term.dtype) for sink in states):
            for plane, at in enumerate(states[sink]):
                value = self._emit(f"load {type_of(dtype)}, ptr {at}")
                self._store(value, dtype, 0, self._address(sink.buffer, plane))
        for buffer, (tables, _) in plan.tables.items():
            with self._counting(0, tables.size, buffer.size) as start, self._counting(0, buffer.size) as i:
                term = self._load(FLOAT64, 0, self._address(tables, self._emit(f"add i64 {start}, {i}")))
                self._update(self._address(buffer, i), "double", f"fadd double {{}}, {term}")

    def _step(self, running: _Running, items: list[Work], step: str, in_tile: str) -> None:
        plan = running.plan
        (*outer, length), width = plan.loop.domain, plan.width
        position: list[str] = []
        for extent in [-(-length // width), *outer[:0:-1]] if outer else []:
            position.append(self._emit(f"urem i64 {step}, {extent}"))
            step = self._emit(f"udiv i64 {step}, {extent}")
        *position, column = [step, *position[::-1]]
        wanted = self._emit(f"mul i64 {column}, {width}")
        position.append(self._least(wanted, length - width) if length % width else wanted)

        if not length % width or all(x.kind in ("store", "guard") for x in items if isinstance(x, Sink)):
            self._work(running, items, position, in_tile, None)
            return
        with self._branch(is_last := self._emit(f"icmp ugt i64 {wanted}, {length - width}")):
            new = ", ".join(f"i1 {int(lane >= width - length % width)}" for lane in range(width))
            self._work(running, items, position, in_tile, f"<{new}>")
        with self._branch(self._emit(f"xor i1 {is_last}, true")):
            self._work(running, items, [*position[:-1], wanted], in_tile, None)

    def _work(
        self, running: _Running, items: list[Work], position: list[str], in_tile: str, new: str | None
    ) -> None:
        """`new` is the mask of the lanes that the step before did not have, if it had some."""
        plan, width, vectors = running.plan, running.plan.width, dict(running.invariants)

        def tile_of(term: Term) -> str:
            at = self._emit(f"add i64 {in_tile}, {plan.slots[term] * plan.tile}")
            return self._emit(f"getelementptr {_VECTOR}, ptr %tiles, i64 {at}")

        mask, wide = type_of(BOOL, width), type_of(INT64, width)
        for item in items:
            for term in (x for x in inputs(item) if x not in vectors):
                if term not in plan.slots:
                    vectors[term] = self._load_view(term.detail, width, position)
                elif term.dtype == BOOL:  # kept as wide as a comparison gives it
                    vectors[term] = self._emit(
                        f"icmp slt {wide} {self._load(INT64, width, tile_of(term))}, zeroinitializer"
                    )
                else:
                    vectors[term] = self._load(term.dtype, width, tile_of(term))
            if isinstance(item, Term):
                vectors[item] = value = self._compute(item, vectors, width, position)
                if item in plan.slots and item.dtype == BOOL:
                    self._store(self._emit(f"sext {mask} {value} to {wide}"), INT64, width, tile_of(item))
                elif item in plan.slots:
                    self._store(value, item.dtype, width, tile_of(item))
            elif item.target is None:
                failed = self._emit(f"sext {mask} {vectors[item.term]} to {wide}")
                self._update(running.failed, wide, f"or {wide} {{}}, {failed}")
            elif item.kind == "store":
                self._store_view(vectors[item.term], item.target, width, position)
            elif item.merge:
                self._fold(item, running.states[item], [vectors[x] for x in item.terms], width, new)
            else:
                self._add(running, item, vectors, new, position)

    def _started(self, sink: Sink, width: int) -> list[str]:
        """A variable for each plane of a reduction's state."""
        start = sink.terms[len(sink.terms) // 2 :] if sink.merge else ()
        self._compute_scalars(iter(start))
        values = [self._splat(term, width) for term in start] or ["zeroinitializer"]
        return [self._variable(type_of(sink.term.dtype, width), value) for value in values]

    def _fold(self, sink: Sink, state: list[str], planes: list[str], width: int, new: str | None) -> None:
        assert sink.merge is not None
        kind = type_of(sink.term.dtype, width)
        old = [self._emit(f"load {kind}, ptr {at}") for at in state]
        known = dict(zip(sink.merge.operands, old + planes))
        for term in in_order(sink.merge.merged, known):
            known[term] = self._compute(term, known, width, [])
        for at, before, term in zip(state, old, sink.merge.merged):
            value = self._select(new, known[term], before, sink.term.dtype, width) if new else known[term]
            self._lines.append(f"store {kind} {value}, ptr {at}")

    def _add(
        self, running: _Running, sink: Sink, vectors: dict[Term, str], new: str | None, position: list[str]
    ) -> None:
        width, term, value = running.plan.width, sink.term, vectors[sink.term]
        kind = type_of(FLOAT64, width)
        if new:
            value = self._select(new, value, "zeroinitializer", FLOAT64, width)
        elif sink.kind == "sum" and term.op == "fmul" and all(x in vectors for x in term.args):
            value = self._emit(f"fmul contract {kind} {vectors[term.args[0]]}, {vectors[term.args[1]]}")
        if sink.kind == "sum":
            self._update(running.states[sink][0], kind, f"fadd contract {kind} {{}}, {value}")
            return
        bases = running.tables.get(sink.buffer) or [self._address(sink.buffer, 0)]
        for indices in self._indices(sink.terms[1], vectors, width, position):
            for lane, index in enumerate(indices):
                at = self._emit(f"getelementptr double, ptr {bases[lane % len(bases)]}, i64 {index}")
                is_whole = len(indices) < width
                x = (
                    self._across_lanes("fadd", value, FLOAT64, width)
                    if is_whole
                    else self._lane(value, FLOAT64, width, lane)
                )
                self._update(at, "double", f"fadd double {{}}, {x}")

    def _compute_scalars(self, roots: Iterator[Term]) -> None:
        for term in in_order(roots, self._scalars):
            self._scalars[term] = self._compute(term, self._scalars, 0, [])

    def _compute(self, term: Term, known: dict[Term, str], width: int, position: list[str]) -> str:
        op, dtype, kind = term.op, term.dtype, type_of(term.dtype, width)
        if op == "constant":
            return literal(np.frombuffer(term.detail, dtype)[0], width)
        if op == "load":
            return self._load_view(term.detail, width, position)
        values = [known[x] for x in term.args]
        typed = [f"{type_of(x.dtype, width)} {value}" for x, value in zip(term.args, values)]
        if op == "gather":
            result = self._variable(kind)
            for indices in self._indices(term.args[0], known, width, position):
                lanes = [self._load(dtype, 0, self._address(term.detail.buffer, i)) for i in indices]
                value = (
                    self._from_lanes(lanes, dtype, width)
                    if lanes[1:]
                    else self._resized(lanes[0], dtype, 0, width)
                )
                self._lines.append(f"store {kind} {value}, ptr {result}")
            return self._emit(f"load {kind}, ptr {result}")
        if op == "libm":
            self.declarations.add(
                f"declare double @{term.detail}({', '.join(['double'] * len(values))}) memory(none)"
            )
            calls = ([f"double {self._lane(x, dtype, width, i)}" for x in values] for i in range(width or 1))
            return self._from_lanes(
                [self._emit(f"call double @{term.detail}({', '.join(x)})") for x in calls], dtype, width
            )
        if op == "piece":
            return self._call_piece(term, values, width)
        if op == "result":
            value = self._emit(f"extractvalue {_results_of(term.args[0])} {values[0]}, {term.detail}")
            return self._resized(value, dtype, WIDTH, width)
        if op.startswith("llvm."):
            return self._call(f"{op}.{suffix_of(dtype, width)}", kind, typed)
        if op in _CASTS:
            return self._emit(f"{op} {typed[0]} to {kind}")
        return self._emit(f"{op} {', '.join(typed if op == 'select' else [typed[0], *values[1:]])}")

    def _call_piece(self, term: Term, values: list[str], width: int) -> str:
        """By Numba's convention: where the result goes, where an exception would, and then the arguments."""
        self.pieces.add(term.detail)
        (mask, *values), dtype = values, term.args[1].dtype
        with self._branch(self._across_lanes("or", mask, BOOL, width) if width else mask):
            args = [f"{type_of(dtype, WIDTH)} {self._resized(x, dtype, width, WIDTH)}" for x in values]
            self._call(term.detail.name, "i32", [f"ptr {self._results}", "ptr null", *args])
        return self._emit(f"load {_results_of(term)}, ptr {self._results}")

    def _indices(
        self, term: Term, known: dict[Term, str], width: int, position: list[str]
    ) -> Iterator[list[str]]:
        """Each lane's index as a scalar; and before that, in a branch of its own, one that all lanes have."""
        if not (width and term.op == "load" and term.varies and term.dtype == INT64):
            yield [self._lane(known[term], INT64, width, lane) for lane in range(width or 1)]
            return
        # Memory is quicker to read than the lanes of a vector.
        addresses, is_mixed = self._lane_addresses(term.detail, width, position), "true"
        if has_runs(term, width):
            first, last = (self._load(INT64, 0, addresses[i]) for i in (0, -1))
            with self._branch(is_same := self._emit(f"icmp eq i64 {first}, {last}")):
                yield [first]
            is_mixed = self._emit(f"xor i1 {is_same}, true")
        with self._branch(is_mixed):
            yield [self._load(INT64, 0, at) for at in addresses]

    def _cleared_tables(self, buffer: Buffer, tables: Buffer, copies: int, part: str) -> list[str]:
        first = self._address(tables, self._emit(f"mul i64 {part}, {copies * buffer.size}"))
        self._clear(first, 8 * copies * buffer.size)
        return [
            self._emit(f"getelementptr double, ptr {first}, i64 {i * buffer.size}") for i in range(copies)
        ]

    def _splat(self, term: Term, width: int) -> str:
        if term.op == "constant":
            return literal(np.frombuffer(term.detail, term.dtype)[0], width)
        return self._resized(self._scalars[term], term.dtype, 0, width)


def module_text(
    functions: Sequence[Function], slots: dict[Buffer, int], in_list: bool
) -> tuple[str, list[str], set[Piece]]:
    """With the names of its functions, and the pieces that they call."""
    declarations = {f"declare double @llvm.vector.reduce.fadd.v{WIDTH}f64(double, {_VECTOR})"}
    declarations.update(*(x.declarations for x in functions))
    text = "\n".join([PRELUDE, *(x.text(slots, in_list) for x in functions), *sorted(declarations)])
    return text, [x.name for x in functions], set().union(*(x.pieces for x in functions))
