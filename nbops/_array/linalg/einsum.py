"""`einsum`, as a chain of matrix products: its adjoint is then theirs, and runs in BLAS."""

import math
from collections import Counter
from string import ascii_lowercase, ascii_uppercase
from typing import Any

import numpy as np

from nbops._array.linalg.matmul import product
from nbops._array.manipulation.shapes import laid_out_as, miniature
from nbops._array.protocols import deliver
from nbops._core import Array, as_array, implements

#: A letter for each axis, or for those under an ellipsis a negative position.
Labels = list[str | int]
Term = tuple[Array, Labels]


@implements(np.einsum)
def einsum(
    *operands: Any, out: Any = None, optimize: Any = False, dtype: Any = None, **options: Any
) -> Array:
    subscripts, *given = operands if isinstance(operands[0], str) else _with_letters(operands)
    arrays = [as_array(x, "an operand") for x in given]
    # NumPy checks the subscripts and the dtypes on tiny arrays, and shows its layout.
    probe = np.einsum(subscripts, *map(miniature, arrays), dtype=dtype, **options)
    dtype = probe.dtype
    inputs, arrow, output = subscripts.replace(" ", "").replace("...", ".").partition("->")
    terms = [
        (x.astype(dtype, copy=False), _labels(text, x.ndim)) for x, text in zip(arrays, inputs.split(","))
    ]
    counts = Counter(label for _, labels in terms for label in labels)
    if not arrow:
        output = "." + "".join(
            sorted(label for label in counts if isinstance(label, str) and counts[label] == 1)
        )
    wanted = _labels(output, len(output.replace(".", "")) + sum(isinstance(label, int) for label in counts))

    terms = [_without_repeats(*term) for term in terms]
    lengths = _lengths(terms)
    while len(terms) > 1:
        terms = _contract_cheapest_pair(terms, wanted, lengths)
    x, labels = _summed_to(*terms[0], set(wanted))
    x = x.transpose([labels.index(label) for label in wanted]) if wanted else x[()]
    # With one operand and nothing to sum, NumPy's result is a view too.
    return deliver(x if probe.base is not None else laid_out_as(x, probe), out)


def _with_letters(operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """The form `einsum(a, [0, 1], b, [1], [0])` as a string and arrays."""
    letters = dict(enumerate(ascii_uppercase + ascii_lowercase)) | {...: "..."}

    def spell(sublist: Any) -> str:
        if not all(label in letters for label in sublist):
            raise ValueError(f"subscripts must be from 0 to 51 or an ellipsis, not {sublist}")
        return "".join(letters[label] for label in sublist)

    output = "->" + spell(operands[-1]) if len(operands) % 2 else ""
    return ",".join(map(spell, operands[1::2])) + output, *operands[:-1:2]


def _labels(text: str, ndim: int) -> Labels:
    before, ellipsis, after = text.partition(".")
    return [*before, *range(len(before + after) - ndim if ellipsis else 0, 0), *after]


def _without_repeats(x: Array, labels: Labels) -> Term:
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first, second = [i for i, other in enumerate(labels) if other == label][:2]
            if x.shape[first] != x.shape[second]:
                raise ValueError(
                    f"einsum cannot take the diagonal {label!r} of an operand of shape {x.shape}"
                )
            x = np.diagonal(x, 0, first, second)
            labels = [other for i, other in enumerate(labels) if i not in (first, second)] + [label]
    return x, labels


def _lengths(terms: list[Term]) -> dict[str | int, int]:
    lengths: dict[str | int, int] = {}
    for x, labels in terms:
        for label, n in zip(labels, x.shape):
            if lengths.setdefault(label, n) == 1:
                lengths[label] = n
            elif n not in (1, lengths[label]):
                raise ValueError(f"einsum cannot broadcast the shapes {[x.shape for x, _ in terms]} together")
    return lengths


def _summed_to(x: Array, labels: Labels, needed: set[str | int]) -> Term:
    axes = tuple(i for i, label in enumerate(labels) if label not in needed)
    return x.sum(axes) if axes else x, [label for label in labels if label in needed]


def _contract_cheapest_pair(terms: list[Term], wanted: Labels, lengths: dict[str | int, int]) -> list[Term]:
    """Greedy: the pair that leaves the fewest elements goes first."""

    def kept(pair: tuple[int, int]) -> set[str | int]:
        later = set(wanted).union(*(labels for k, (_, labels) in enumerate(terms) if k not in pair))
        return later & {*terms[pair[0]][1], *terms[pair[1]][1]}

    pairs = [(i, j) for j in range(len(terms)) for i in range(j)]
    i, j = pair = min(pairs, key=lambda pair: math.prod(lengths[label] for label in kept(pair)))
    contracted = _contract(terms[i], terms[j], kept(pair), lengths)
    return [term for k, term in enumerate(terms) if k not in pair] + [contracted]


def _contract(left: Term, right: Term, kept: set[str | int], lengths: dict[str | int, int]) -> Term:
    a, of_a = _summed_to(*left, kept.union(right[1]))
    b, of_b = _summed_to(*right, kept.union(left[1]))
    batch = [label for label in of_a if label in of_b and label in kept]
    inner = [label for label in of_a if label not in kept]
    rows = [label for label in of_a if label not in of_b]
    columns = [label for label in of_b if label not in of_a]

    def as_matrices(x: Array, labels: Labels, *groups: Labels) -> Array:
        order = batch + groups[0] + groups[1]
        x = x.transpose([labels.index(label) for label in order])
        x = np.broadcast_to(x, [lengths[label] if label in inner else n for label, n in zip(order, x.shape)])
        split = len(batch) + len(groups[0])
        return x.reshape(
            (*x.shape[: len(batch)], math.prod(x.shape[len(batch) : split]), math.prod(x.shape[split:]))
        )

    outer = [a.shape[of_a.index(label)] for label in rows] + [b.shape[of_b.index(label)] for label in columns]
    a, b = as_matrices(a, of_a, rows, inner), as_matrices(b, of_b, inner, columns)
    result = product(a, b) if inner else a * b
    return result.reshape((*result.shape[:-2], *outer)), batch + rows + columns
