"""The record of one run of a function: its steps on arrays, and what Python read of their values."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from nbops._core import Array, Shape, is_staged, unrepeated

#: A longer trace takes seconds to compile. It comes of a Python loop.
MOST_STEPS = 5000
#: Reasons to give up that may not last: a draw may be another thread's, and a first run may fill a cache.
DRAWS = "it draws random numbers for itself; pass them, or a key of nbops.random, as an argument"
CHANGED_SURROUNDINGS = "a scan's body changes something that it closes over; put that in the carry"
_LABELLED = "pandas", "xarray"
_LIBRARIES = "nbops", "numpy", "scipy", *_LABELLED


class Uncompilable(BaseException):
    """Why a function must run as it is. Not an `Exception`, which the function might catch."""


@dataclass(eq=False, slots=True)
class Variable:
    """An array, a NumPy scalar or a Python number, by its `kind`."""

    shape: Shape
    dtype: np.dtype
    kind: type
    constant: Array | None = None

    @classmethod
    def like(cls, value: Any) -> "Variable":
        return cls(np.shape(value), np.asarray(value).dtype, type(value))

    def as_kind(self, array: Array) -> Any:
        return array if self.kind is np.ndarray else self.kind(array[()])


class Step(NamedTuple):
    """`function(*args, **kwargs)`, with a `Variable` for each array in them. `place` is the user's line."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: tuple[Variable, ...]
    place: str


class Guard(NamedTuple):
    """What follows is right only while `variable` equals the constant `seen`."""

    variable: Variable
    seen: Variable
    place: str
    is_users: bool

    @property
    def expected(self) -> Array:
        assert self.seen.constant is not None
        return self.seen.constant


class Trace:
    """That of a function, or of a loop's body within a `parent`."""

    #: Weak references to its staged arrays, if it needs them.
    arrays: list[Any] | None = None

    def __init__(self, parent: "Trace | None" = None) -> None:
        self.parent: Trace | None = parent
        self.root: Trace = parent.root if parent else self
        self.steps: list[Step | Guard] = []
        self.has_ended, self.most_steps = False, MOST_STEPS
        self.writes = self.copied = self.drafts = 0
        self.expanding: set[object] = set()
        self._is_in_step = False
        self.failure: str | None = None
        self._constants: dict[Any, list[Array]] = parent._constants if parent else {}

    @property
    def is_recording(self) -> bool:
        return not self.root.has_ended

    def lies_in(self, other: "Trace") -> bool:
        return self.parent is not None and (self.parent is other or self.parent.lies_in(other))

    def variable_of(self, x: Any) -> Variable:
        if not is_staged(x) or not x.owner.is_recording:
            return self.constant(x.peek() if is_staged(x) else x)
        return x.variable if x.owner is self else self.capture(x)

    def capture(self, x: Any) -> Variable:
        """The variable of an array that belongs to another trace."""
        self.give_up("it uses a value of another thread, or of another scan's body")

    def evaluate(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """A step's result. No guard could tell when it would not raise, so the trace ends if it does."""
        if "raise" in np.geterr().values():
            self.give_up("it has NumPy raise on floating-point errors")
        was_in_step, self._is_in_step = self._is_in_step, True
        try:
            return function(*args, **kwargs)
        except Exception as error:
            self.root.failure = (
                self.root.failure or f"a step raised {type(error).__name__} ({_users_line()[0]})"
            )
            raise
        finally:
            self._is_in_step = was_in_step

    def add_step(self, function: Callable[..., Any], args: Any, kwargs: Any, results: Any) -> None:
        self._add(Step(function, args, kwargs, tuple(results), _users_line()[0]))

    def add_guard(self, variable: Variable, value: Any) -> None:
        for frame, _ in traceback.walk_stack(None):
            if (module := frame.f_globals.get("__name__", "")) == "nbops._compiler.function":
                break
            if module.partition(".")[0] in _LABELLED:  # it would need the very same values on each call
                self.give_up("a traced value meets a pandas or xarray object; convert that with .to_numpy()")
        self._add(Guard(variable, self.constant(value), *_users_line()))

    def _add(self, step: Step | Guard) -> None:
        if self._is_in_step:
            self.give_up("a traced value is hidden in an object that it passes to NumPy")
        if len(self.steps) >= self.most_steps:
            self.give_up(
                f"it takes more than {MOST_STEPS} steps; replace Python loops by scan or array operations"
            )
        self.steps.append(step)

    def give_up(self, reason: str) -> NoReturn:
        """The failure is kept, since C code may swallow even this exception."""
        self.root.failure = self.root.failure or f"{reason} ({_users_line()[0]})"
        raise Uncompilable(self.root.failure)

    def constant(self, value: Any) -> Variable:
        """A read-only view of a copy. Arrays of equal elements share it, so a loop reads data only once."""
        array = np.asarray(value)
        order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        copy = self._copy_of(unrepeated(array.transpose(order)))
        view = np.broadcast_to(copy.transpose(np.argsort(order)), array.shape)
        return Variable(array.shape, array.dtype, type(value), view)

    def _copy_of(self, x: Array) -> Array:
        if x.dtype.hasobject or not x.size:
            return x.copy()
        sample = x.flat[:: 1 + x.size // 16].tobytes()
        candidates = self._constants.setdefault((x.size, x.dtype, sample), [])
        raw = np.ascontiguousarray(x).reshape(-1).view(f"u{np.gcd(x.itemsize, 8)}")
        found = next((old for old in candidates if np.array_equal(old.view(raw.dtype), raw)), None)
        if found is None:
            candidates.append(found := raw.view(x.dtype).copy())
        return found.reshape(x.shape)


def _users_line() -> tuple[str, bool]:
    """The innermost line outside nbops and NumPy, and whether it used the traced array itself."""
    is_direct = True
    for frame, line in traceback.walk_stack(None):
        module = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] not in _LIBRARIES:
            return f"{frame.f_code.co_filename.rpartition('/')[2]}:{line}", is_direct
        is_direct &= module.startswith(("numpy", "nbops._compiler.", "nbops.autodiff.traced"))
        if module == "nbops._compiler.function":
            break
    return "the backward pass", False


def substitute(tree: Any, change: Callable[[Any], Any]) -> Any:
    """A call's arguments, with `change(x)` for each x that is no plain tuple, list or dict."""
    if type(tree) is tuple or type(tree) is list:
        return type(tree)([substitute(x, change) for x in tree])
    if type(tree) is dict:
        return {key: substitute(x, change) for key, x in tree.items()}
    return change(tree)


def found_in(tree: Any, kind: type) -> list[Any]:
    found: list[Any] = []
    substitute(tree, lambda x: found.append(x) if issubclass(type(x), kind) else None)
    return found
