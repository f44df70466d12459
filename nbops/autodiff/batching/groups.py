"""A function on all the members of a batch: in one run if it can be, and else in groups that agree."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbops._core import Array
from nbops.autodiff.batching import array  # noqa: F401  (it gives `Batch` its arrays)
from nbops.autodiff.batching.batch import Batch, Diverged, batch_outermost
from nbops.autodiff.draws import Draws

# A run on mapped arrays takes about as long as this many on single members.
_FEWEST_MEMBERS = 6
# Each attempt may go over most of the batch, so their number is bounded.
_MOST_ATTEMPTS = 64


class Run(NamedTuple):
    """What the function gave for some members: for one alone, or for a `batch` of them."""

    members: Sequence[int] | np.ndarray
    batch: Batch | None
    out: Any


def runs(f: Callable[..., Any], arrays: Sequence[Array], draws: Draws) -> Iterator[Run]:
    """`f` gets copies, since it may write to them and then be run again."""
    size, attempts = len(arrays[0]), 0
    groups = [np.arange(size)]
    while groups:
        members = groups.pop()
        if attempts and (len(members) < _FEWEST_MEMBERS or attempts >= _MOST_ATTEMPTS):
            yield from (Run([i], None, _for_member(f, arrays, i)) for i in members.tolist())
            continue
        attempts += 1
        draws.start()
        batch, out = attempt(f, [x[members] if attempts > 1 else x for x in arrays])
        if size and draws.have_happened():  # which the members would share
            groups.append(members)
            attempts = _MOST_ATTEMPTS
        elif batch.labels is None:
            yield Run(members, batch, out)
        elif not size:  # the results' shapes are still needed
            stand_ins = (np.full(x.shape[1:], x.dtype.kind in "fc", x.dtype)[()] for x in arrays)
            with np.errstate(all="ignore"):
                out = f(*stand_ins)
            yield Run([], None, out)
        else:
            groups += _split(members, batch.labels)[::-1]


def attempt(f: Callable[..., Any], arrays: Sequence[Array]) -> tuple[Batch, Any]:
    """One run for all the members. It has failed if the batch has `labels`."""
    with Batch(len(arrays[0])) as batch:
        try:
            return batch, f(*(batch.wrap(batch_outermost(x)) for x in arrays))
        except Diverged:
            if batch.labels is None:  # an outer batch's
                raise
        except Exception:
            # Single members raise it again with their own values and shapes, or show that it was ours.
            batch.labels = np.arange(batch.size) if batch.labels is None else batch.labels
    return batch, None


def _split(members: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(labels, kind="stable")
    groups = np.split(members[order], np.flatnonzero(np.diff(labels[order])) + 1)
    return groups if len(groups) > 1 else list(members[:, None])


def _for_member(f: Callable[..., Any], arrays: Sequence[Array], i: int) -> Any:
    try:
        return f(*(x[i].copy("K") if x.ndim > 1 else x[i] for x in arrays))
    except Exception as error:
        error.add_note(f"This was for member {i} of the {len(arrays[0])} that vmap maps over.")
        raise
